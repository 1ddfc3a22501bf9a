"""These motifs are single operators. Each takes a builder and any tensor of floats."""

from onnx import TensorProto

_UNARY = "Abs Neg Relu Sigmoid Tanh Erf Exp Floor Sin Softplus Sign Identity"


def _axis(g, x):
    return g.rng.randrange(-x.rank, x.rank) if x.rank else 0


def _other(g, x):
    """Returns something that broadcasts with x."""
    if g.chance(0.25):
        return g.pick(0.0, 1.0, -1.0, 0.5, 2.0)
    shape = [g.pick(length, length, 1) for length in x.shape[g.rng.randint(0, x.rank) :]]
    return g.pick(g.like, lambda _: g.weight(shape), lambda _: g.input(shape))(x)


def unary(g, x):
    return g.node(g.pick(*_UNARY.split()), x)


def binary(g, x):
    operands = g.rng.sample([x, _other(g, x)], 2)
    return g.node(g.pick("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min"), *operands)


def select(g, x):
    condition = g.node(g.pick("Less", "Greater", "Equal"), x, _other(g, x))
    if g.chance(0.3):
        return g.Cast(condition, to=TensorProto.FLOAT)
    return g.Where(condition, _other(g, x), x)


def cast(g, x):
    """Returns x after a trip through another dtype, which mustn't be cancelled if it loses bits."""
    to = g.pick(TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BOOL)
    return g.Cast(g.Cast(x, to=to), to=TensorProto.FLOAT)


def reduction(g, x):
    axes = sorted({_axis(g, x) % max(x.rank, 1) for _ in range(g.pick(1, 1, 2))})
    y = g.reduce(g.pick("ReduceSum", "ReduceMean", "ReduceMax"), x, axes, keep := g.pick(0, 1, 1))
    return g.Sub(x, y) if keep and g.chance(0.5) else y


def along_an_axis(g, x):
    if g.chance(0.3):
        return g.CumSum(x, _axis(g, x))
    return g.node(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=_axis(g, x))


def product(g, x):
    if x.rank >= 2 and g.chance(0.5):
        swapped = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        return g.MatMul(x, g.Transpose(g.like(x), perm=swapped))
    return g.MatMul(x, g.input([*x.shape[-1:], g.pick(1, 3, 8)]))


def transpose(g, x):
    return g.Transpose(x, perm=g.rng.sample(range(x.rank), x.rank)) if x.rank else x


def reshape(g, x):
    match g.pick("shuffle", "flatten", "unsqueeze", "halve", "expand"):
        case "shuffle" if x.rank:
            return g.Reshape(x, g.lengths(g.rng.sample(x.shape, x.rank)))
        case "flatten":
            return g.Flatten(x, axis=_axis(g, x))
        case "halve" if x.rank and isinstance(last := x.shape[-1], int):
            return g.Reshape(x, [*[0] * (x.rank - 1), 2, last // 2])
        case "expand":
            return g.Expand(g.Unsqueeze(x, [0]), [2, *[1] * x.rank])
    return g.Unsqueeze(x, [_axis(g, x)])


def part(g, x):
    axis = _axis(g, x)
    length = x.shape[axis] if x.rank else None
    if isinstance(length, int) and length > 1 and g.chance(0.5):
        if g.chance(0.5):
            return g.Gather(x, g.pick(-1, [1, 0, 1], g.input([3], "int64")), axis=axis)
        first, second = g.Split(x, [length // 2, length - length // 2], axis=axis, results=2)
        return g.Mul(first, second) if first.shape == second.shape else second
    start, stop, step = g.pick((1, 2**62, 1), (0, -1, 1), (-2, 99, 1), (0, 99, 2), (-1, -99, -1))
    return g.Slice(x, [start], [stop], [axis], [step])


def grow(g, x):
    match g.pick("join", "join", "pad", "tile"):
        case "pad" if x.rank:
            return g.Pad(x, [g.pick(0, 0, 1, 2) for _ in range(2 * x.rank)], g.pick(0.0, 1.5))
        case "tile" if x.rank:
            return g.Tile(x, [g.pick(1, 1, 2) for _ in x.shape])
    return g.Concat(x, g.like(x), axis=_axis(g, x))


def sizes(g, x):
    """Returns x with its own lengths as data."""
    length = g.length(g.pick(*x.shape or [2]))
    if x.rank and g.chance(0.5):
        return g.Add(x, g.Cast(g.Range(0, g.length(x.shape[-1]), 1), to=TensorProto.FLOAT))
    return g.Mul(x, g.Cast(g.Div(g.Sub(length, 3), 2), to=TensorProto.FLOAT))


def top_k(g, x):
    """Returns the best values along an axis, or the positions of the best signs, which tie."""
    axis = _axis(g, x)
    k = g.lengths([g.pick(0, 1, 2, *x.shape[axis:][:1] * 2)])
    if g.chance(0.6):
        return g.TopK(x, k, axis=axis, largest=g.pick(0, 1), results=2)[0]
    _, positions = g.TopK(g.Sign(x), k, axis=axis, largest=g.pick(0, 1), results=2)
    return g.Cast(positions, to=TensorProto.FLOAT)


def scatter(g, x):
    """Returns x with updates at places that repeat, and that may count from the end."""
    attrs = {"reduction": g.pick("none", "add", "max")} if g.opset >= 18 else {}
    count, sign = g.pick(1, 3, "S"), g.pick(1, -1)
    if g.chance(0.5):
        depth = g.pick(1, 2)
        places = g.Mul(g.input([count, depth], "int64"), sign)
        return g.ScatterND(x, places, g.input([count, *x.shape[depth:]]), **attrs)
    axis = _axis(g, x) % max(x.rank, 1)
    shape = [count if at == axis else length for at, length in enumerate(x.shape)]
    places = g.Mul(g.input(shape, "int64"), sign)
    return g.ScatterElements(x, places, g.input(shape), axis=axis, **attrs)


def recurrence(g, x):
    """Returns a result of a forward layer with no lengths, which is all that the reference has."""
    while x.rank < 3:
        x = g.Unsqueeze(x, [g.pick(0, 1) if x.rank > 1 else 0])
    (op, gates), H = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), g.pick(2, 8, 13)
    weights = g.weight([1, gates * H, x.shape[2]]), g.pick(g.weight, g.input)([1, gates * H, H])
    bias = g.weight([1, 2 * gates * H]) if g.chance(0.7) else None
    attrs = {"linear_before_reset": g.pick(0, 1)} if op == "GRU" else {}
    return g.pick(*g.node(op, x, *weights, bias, hidden_size=H, results=2, **attrs))


VIEWS = (transpose, transpose, reshape, reshape, part, part)
MOTIFS = (
    unary,
    binary,
    binary,
    select,
    cast,
    reduction,
    along_an_axis,
    product,
    grow,
    sizes,
    top_k,
    scatter,
    recurrence,
    *VIEWS,
)
