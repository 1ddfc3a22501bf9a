"""`scale` is X[m, n] * W[n] + B[n], by templates that read its constants in different ways."""

import numpy as np

from registry import defop, get_config
from tensorc import Target, te


def _scheduled(X, W, B, weight):
    Y = te.compute(X.shape, lambda m, n: X[m, n] * weight(n) + B[n], name="Y")
    schedule = te.create_schedule(Y)
    config = get_config()
    config.define_knob("step", [1, 2, 4])
    outer, _ = schedule[Y].split(Y.op.axis[0], config["step"].val)
    if Target.current().gpu:
        schedule[Y].bind(outer, te.thread_axis("blockIdx.x"))
    return schedule, [X, W, B, Y]


def _inputs():
    M, N = te.size_var("M"), te.size_var("N")
    shapes = {"X": (M, N), "W": (N,), "B": (N,)}
    return [te.placeholder(shape, "float32", name) for name, shape in shapes.items()]


@defop(name="scale", target="any")
def plain():
    X, W, B = _inputs()
    return _scheduled(X, W, B, lambda n: W[n])


@defop(name="scale", target="cpu", options={"suits": lambda sizes: sizes["M"] <= 4})
def few_rows():
    X, W, B = _inputs()
    return _scheduled(X, W, B, lambda n: W[n])


@defop(name="scale", target="any", options={"constant": ["W"]})
def scale():
    """Packs W backwards and twice as long, so no other layout can pass for it."""
    X, W, B = _inputs()
    (N,) = W.shape
    packed = te.compute((N, 2), lambda n, _: W[N - 1 - n], name="packed")
    return _scheduled(X, W, B, lambda n: packed[N - 1 - n, 1])


def inputs(M, N):
    """Returns X, W and B, and the exact result."""
    random = np.random.default_rng([M, N])
    x, w, b = (random.integers(-9, 9, shape).astype("float32") for shape in ((M, N), N, N))
    return x, w, b, x * w + b
