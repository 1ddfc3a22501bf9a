"""These operators have templates that pack a constant."""

from registry import defop, get_config
from tensorc import te
from tensorc.schedules import bind_elementwise

PANEL = 8


def _operands(dtype):
    M, K, N = (te.size_var(name) for name in "MKN")
    return te.placeholder((M, K), dtype, "X"), te.placeholder((N, K), dtype, "W")


def _product(X, N, weight):
    k = te.reduce_axis((0, X.shape[1]), "k")
    return te.compute((X.shape[0], N), lambda i, j: te.sum(X[i, k] * weight(j, k), k), "Y")


def _in_panels(dtype):
    X, W = _operands(dtype)
    N, K = W.shape

    def element(panel, k, lane):
        return te.if_then_else(panel * PANEL + lane < N, W[panel * PANEL + lane, k], 0)

    P = te.compute(((N + PANEL - 1) // PANEL, K, PANEL), element, "panels")
    Y = _product(X, N, lambda j, k: P[j // PANEL, k, j % PANEL])
    return te.create_schedule(Y), X, W, P, Y


_AXES = {"dtype": ["float32", "float16", "uint8"]}


@defop(name="layer", target="any", **_AXES)
def in_place(dtype):
    X, W = _operands(dtype)
    return [X, W, _product(X, W.shape[0], lambda j, k: W[j, k])]


@defop(name="layer", options={"constant": ["W"]}, **_AXES)
def panels(dtype):
    s, X, W, _, Y = _in_panels(dtype)
    get_config().define_knob("rows", [1, 2])
    s[Y].split(Y.op.axis[0], get_config()["rows"].val)
    return s, [X, W, Y]


@defop(name="layer", target="gpu", options={"constant": ["W"]}, **_AXES)
def layer(dtype):
    s, X, W, P, Y = _in_panels(dtype)
    bind_elementwise(s[P], 32)
    s[Y].bind(Y.op.axis[0], te.thread_axis("blockIdx.y"))
    s[Y].bind(Y.op.axis[1], te.thread_axis("blockIdx.x"))
    return s, [X, W, Y]
