"""These motifs are the layers of transformers, as exporters spell them.

Each takes a builder and a tensor whose last length is fixed, and gives such a tensor.
"""

import math

import numpy as np
from onnx import TensorProto

LOWEST = float(np.finfo(np.float32).min)


def either_way(g, op, a, b):
    return g.node(op, *g.pick((a, b), (b, a)))


def _product(g, *factors):
    first, *others = g.rng.sample(factors, len(factors))
    for factor in others:
        first = g.Mul(first, factor)
    return first


def activation(g, x):
    match g.pick("relu", "relu", "relu6", "silu", "hard", "gelu", "quick", "gelu_tanh", "other"):
        case "relu":
            return g.Relu(x) if g.chance(0.7) else either_way(g, "Max", x, 0.0)
        case "relu6":
            return g.Clip(x, 0.0, 6.0) if g.chance(0.6) else g.Min(g.Relu(x), 6.0)
        case "silu":
            return either_way(g, "Mul", x, g.Sigmoid(x))
        case "hard" if g.chance(0.5):
            return either_way(g, "Mul", x, g.HardSigmoid(x, alpha=g.pick(1 / 6, 1 / 6, 0.2)))
        case "hard":
            return _product(g, x, g.Clip(g.Add(x, 3.0), 0.0, 6.0), 1 / 6)
        case "quick":
            return either_way(g, "Mul", x, g.Sigmoid(g.Mul(x, 1.702)))
        case "gelu":
            scaled = g.Div(x, math.sqrt(2)) if g.chance(0.6) else g.Mul(x, math.sqrt(0.5))
            return _product(g, x, either_way(g, "Add", g.Erf(scaled), 1.0), 0.5)
        case "gelu_tanh":
            cube = g.Pow(x, 3.0) if g.chance(0.5) else _product(g, x, x, x)
            inner = g.Mul(g.Add(x, g.Mul(cube, 0.044715)), math.sqrt(2 / math.pi))
            return _product(g, x, either_way(g, "Add", g.Tanh(inner), 1.0), 0.5)
    return g.node(g.pick("Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid"), x)


def _linear(g, x, width):
    if x.rank == 2 and g.chance(0.6):
        w, scales = g.weight([width, x.shape[-1]]), g.pick({}, {"alpha": 0.5, "beta": 2.0})
        return g.Gemm(x, w, g.weight([width]), transB=1, **scales)
    y = g.MatMul(x, g.weight([x.shape[-1], width]))
    return either_way(g, "Add", y, g.weight([width])) if g.chance(0.7) else y


def _epilogue(g, y):
    for step in g.rng.choices(["activation", "residual", "scale", "bias"], k=g.pick(0, 1, 2, 3)):
        if step == "activation":
            y = activation(g, y)
        elif step == "residual":
            y = either_way(g, "Add", y, g.like(y))
        else:
            y = g.node("Mul" if step == "scale" else "Add", y, g.pick(0.7, g.weight(y.shape[-1:])))
    return y


def dense(g, x):
    return _epilogue(g, _linear(g, x, g.pick(x.shape[-1], 4, 7, 16)))


def one_token(g, x):
    """Returns the first or the last row of each matrix, as a classifier keeps."""
    if x.rank < 2:
        return x
    x, at = dense(g, x), g.pick(0, -1)
    return g.Slice(x, [at], [1 if at == 0 else 2**31], [x.rank - 2])


def gated(g, x):
    width = g.pick(4, 8, 12)
    return g.Mul(activation(g, _linear(g, x, width)), _linear(g, x, width))


def quantized(g, x):
    width, dtype = g.pick(x.shape[-1], 16), g.pick("int8", "uint8")
    w, zero = g.weight([x.shape[-1], width], dtype), g.constant(g.pick(0, 0, 100), dtype)
    if g.chance(0.5):
        q, scale, own_zero = g.DynamicQuantizeLinear(x, results=3)
        sums = g.Cast(g.MatMulInteger(q, w, own_zero, zero), to=TensorProto.FLOAT)
        return _epilogue(g, g.Mul(sums, g.Mul(scale, 0.01)))
    scale, own_zero = g.constant(0.03), g.constant(g.pick(0, 120), g.pick("int8", "uint8"))
    x = g.DequantizeLinear(g.QuantizeLinear(x, scale, own_zero), scale, own_zero)
    return _epilogue(g, g.MatMul(x, g.DequantizeLinear(w, g.constant(0.01), zero)))


def norm(g, x):
    """Returns a layer norm or an RMS norm, whose eps is large enough to matter."""
    eps, row = g.pick(1e-5, 0.1, 0.5), x.shape[-1:]
    x = g.Add(x, g.like(x)) if g.chance(0.3) else x
    if g.opset >= 17 and g.chance(0.25):
        return g.LayerNormalization(x, g.weight(row), g.weight(row), axis=-1, epsilon=eps)
    if g.chance(0.6):
        x = g.Sub(x, g.reduce("ReduceMean", x, [-1]))
    squares = g.Pow(x, 2.0) if g.chance(0.6) else g.Mul(x, x)
    root = g.Sqrt(either_way(g, "Add", g.reduce("ReduceMean", squares, [-1]), eps))
    if g.chance(0.5):
        y = g.Div(x, root)
    else:
        y = g.Mul(x, g.Reciprocal(root) if g.chance(0.5) else g.Div(1.0, root))
    y = either_way(g, "Mul", y, g.weight(row)) if g.chance(0.8) else y
    return g.Add(y, g.weight(row)) if g.chance(0.6) else y


def _rotated(g, x, cos, sin):
    size = x.shape[-1]
    first, second = g.Slice(x, [0], [size // 2], [3]), g.Slice(x, [size // 2], [size], [3])
    return g.Add(g.Mul(x, cos), g.Mul(g.Concat(g.Neg(second), first, axis=-1), sin))


def _angles(g, length, size):
    if g.chance(0.3):  # Their halves differ.
        return g.input([length, size]), g.input([length, size])
    half = g.input([1, 1, length, size // 2])
    angles = g.Concat(half, half, axis=-1)
    return g.Cos(angles), g.Sin(angles)


def _repeated(g, x, count):
    batch, heads, length, size = x.shape
    if g.chance(0.2):  # which isn't the order of grouped heads
        return g.Concat(*[x] * count, axis=1)
    copies = g.Expand(g.Unsqueeze(x, [2]), [1, 1, count, 1, 1])
    return g.Reshape(copies, g.lengths([batch, heads * count, length, size]))


def _masked(g, scores):
    batch, _, queries, keys = scores.shape
    low = g.pick(LOWEST, -math.inf, -10000.0, -3.0)
    match g.pick("none", "bias", "padding", "where", "causal", "causal"):
        case "bias":
            return either_way(g, "Add", scores, g.like(scores))
        case "padding" if not isinstance(keys, tuple):
            kept = g.Cast(g.input([batch, keys], "int64"), to=TensorProto.FLOAT)
            return g.Add(scores, g.Mul(g.Sub(1.0, g.Unsqueeze(kept, [1, 2])), max(low, LOWEST)))
        case "where" if not isinstance(keys, tuple):
            kept = g.input(g.pick([batch, 1, 1, keys], [queries, keys]), "bool")
            return g.Where(kept, scores, low)
        case "causal":
            first = g.Sub(g.length(keys), g.length(queries)) if g.chance(0.7) else 0
            rows = g.Unsqueeze(g.Add(g.Range(0, g.length(queries), 1), first), [1])
            is_future = g.Greater(g.Range(0, g.length(keys), 1), rows)
            if g.chance(0.5):
                return g.Where(is_future, low, scores)
            return g.Add(scores, g.Where(is_future, low, 0.0))
    return scores


def attention(g, x):
    """Returns attention, which may have grouped heads, rotary embeddings, a cache and a mask."""
    if x.rank != 3:
        return x
    batch, length, _ = x.shape
    size, (heads, shared) = g.pick(4, 4, 8), g.pick((1, 1), (2, 2), (4, 4), (4, 4), (4, 2), (2, 1))

    def split(count):
        shape = batch, length, count, size
        y = _linear(g, x, count * size) if g.chance(0.5) else g.input([*shape[:2], count * size])
        rows = g.Reshape(y, g.lengths(shape) if g.chance(0.5) else [0, 0, count, size])
        return g.Transpose(rows, perm=[0, 2, 1, 3])

    q, k, v = split(heads), split(shared), split(shared)
    if g.chance(0.25):
        angles = _angles(g, length, size)
        q, k = _rotated(g, q, *angles), _rotated(g, k, *angles)
    if g.chance(0.25):
        k, v = (g.Concat(g.input([batch, shared, "P", size]), one, axis=2) for one in (k, v))
        g.leaks += [k, v]
    if shared < heads:
        k, v = _repeated(g, k, heads // shared), _repeated(g, v, heads // shared)
    k = g.Transpose(k, perm=[0, 1, 3, 2])
    if g.chance(0.4):
        scores = g.MatMul(g.Mul(q, size**-0.25), g.Mul(k, size**-0.25))
    else:
        scores = g.Div(g.MatMul(q, k), math.sqrt(size))
    weights = g.Softmax(_masked(g, scores), axis=-1)
    weights = g.Where(g.IsNaN(weights), 0.0, weights) if g.chance(0.2) else weights
    y = g.Transpose(g.MatMul(weights, v), perm=[0, 2, 1, 3])
    return g.Reshape(y, [0, 0, heads * size])


MOTIFS = (activation, dense, dense, gated, quantized, norm, norm, attention, attention, one_token)
