"""These motifs are the layers of CNNs. Each takes a builder and NCHW images, and gives such."""

import math

from .tokens import activation, either_way, norm

CHANNELS = (8, 8, 16, 16, 15, 4)


def _conv(g, x, filters, size, groups=1, **attrs):
    w = g.weight([filters, x.shape[1] // groups, size, size])
    bias = [g.weight([filters])] if g.chance(0.7) else []
    return g.Conv(x, w, *bias, group=groups, **{"pads": [size // 2] * 4} | attrs)


def _any_conv(g, x):
    C, attrs = x.shape[1], g.pick({}, {}, {"strides": [2, 2]}, {"strides": [1, 2]})
    if g.chance(0.3):
        return _conv(g, x, C * g.pick(1, 1, 2), 3, groups=g.pick(C, C, math.gcd(C, 2)), **attrs)
    if g.chance(0.2):
        return _conv(g, x, g.pick(*CHANNELS), 2, pads=[0, 1, 2, 1], dilations=[1, 2], **attrs)
    if g.chance(0.1):
        return _conv(g, x, g.pick(*CHANNELS), 3, pads=[2] * 4, dilations=[2, 2], **attrs)
    return _conv(g, x, g.pick(*CHANNELS), g.pick(1, 1, 3), **attrs)


def _epilogue(g, y):
    C = y.shape[1]
    for step in g.rng.choices(["norm", "channels", "residual", "relu"], k=g.pick(0, 1, 2, 3)):
        if step == "norm" and g.opset > 13:  # The reference updates older ones' statistics.
            scale, offset, mean = (g.weight([C]) for _ in range(3))
            y = g.BatchNormalization(y, scale, offset, mean, g.Exp(g.weight([C])))
        elif step == "channels":
            y = g.node(g.pick("Add", "Sub", "Mul", "Div"), y, g.pick(1.5, g.weight([C, 1, 1])))
        elif step == "residual":
            y = either_way(g, "Add", y, g.like(y))
        elif g.chance(0.15):
            y = g.LeakyRelu(y, alpha=g.pick(0.1, -2.0, 0.0))
        else:
            y = g.Relu(y) if g.chance(0.8) else activation(g, y)
    return y


def convolution(g, x):
    return _epilogue(g, _any_conv(g, x))


def quantized_convolution(g, x):
    """Returns a convolution of a round trip through bytes, with quantized filters."""
    filters, size, dtype = g.pick(*CHANNELS), g.pick(1, 1, 2, 3), g.pick("int8", "uint8")
    scale, zero = g.constant(0.05), g.constant(g.pick(0, 100), dtype)
    x = g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)
    w = g.QuantizeLinear(g.weight([filters, x.shape[1], size, size]), scale, zero)
    attrs = {"pads": [g.pick(0, 1), 0, size // 2, size // 2], "strides": [g.pick(1, 2), 1]}
    return _epilogue(g, g.Conv(x, g.DequantizeLinear(w, scale, zero), **attrs))


def residual_block(g, x):
    x = pool(g, x) if g.chance(0.5) else x
    return _epilogue(g, either_way(g, "Add", _conv(g, x, x.shape[1], g.pick(1, 3)), x))


def padded_convolution(g, x):
    widths = g.pick([0, 0, 1, 1, 0, 0, 1, 1], [0, 0, 0, 0, 0, 0, 1, 1])
    padded = g.Pad(x, widths, 0.0) if g.chance(0.8) else g.Pad(x, widths, mode="edge")
    return _conv(g, padded, g.pick(*CHANNELS), 3, pads=[0] * 4)


def channels_last(g, x):
    """Returns a convolution, and then some nodes in NHWC."""
    y = g.Transpose(_any_conv(g, x), perm=[0, 2, 3, 1])
    for step in g.rng.choices(["bias", "residual", "relu", "pad", "join", "mean", "norm"], k=2):
        if step in ("bias", "residual"):
            y = g.Add(y, g.weight(y.shape[-1:]) if step == "bias" else g.like(y))
        elif step == "pad":
            y = g.Pad(y, [0, 1, 0, 0, 0, 0, 2, 0])
        elif step == "join":
            y = g.Concat(y, g.Neg(y), axis=g.pick(1, 2, 3))
        elif step == "mean":
            y = g.Sub(y, g.reduce("ReduceMean", y, [1, 2]))
        else:
            y = g.Relu(y) if step == "relu" else norm(g, y)
    return g.Transpose(y, perm=[0, 3, 1, 2])


def patches(g, x):
    """Returns a patch embedding, which goes through rows of tokens."""
    y = _conv(g, x, g.pick(*CHANNELS), 2, strides=[2, 2], pads=[0] * 4)
    rows = g.Transpose(g.Reshape(y, [0, 0, -1]), perm=[0, 2, 1])
    rows = g.Add(rows, g.weight(rows.shape[1:]))
    return g.Reshape(g.Transpose(rows, perm=[0, 2, 1]), g.lengths(y.shape))


def convolution_1d(g, x):
    """Returns a convolution of each image's pixels as one row."""
    filters = g.pick(*CHANNELS)
    y = g.Conv(g.Reshape(x, [0, 0, -1]), g.weight([filters, x.shape[1], 3]), pads=[1, 1])
    y = g.Relu(g.Add(g.Mul(y, g.weight([filters, 1])), g.like(y)))
    return g.Unsqueeze(y, [g.pick(2, 2, 3)])


def pool(g, x):
    window = g.pick({"kernel_shape": [2, 2]}, {"kernel_shape": [3, 3], "pads": [1] * 4})
    return g.node(g.pick("MaxPool", "AveragePool"), x, strides=[2, 2], **window)


def gate(g, x):
    """Returns images scaled for each channel, as by squeeze-and-excite, or for each pixel."""
    if g.chance(0.3):
        scale = g.reduce("ReduceMean", x, [1]) if g.chance(0.5) else _conv(g, x, 1, 1)
    elif g.chance(0.5):
        scale = g.GlobalAveragePool(x)
    else:
        means = g.reduce("ReduceMean", x, [2, 3], keepdims=0)
        scale = g.Unsqueeze(g.MatMul(means, g.weight([x.shape[1]] * 2)), [2, 3])
    return either_way(g, "Mul", x, g.Sigmoid(scale))


def channels(g, x):
    """Returns some of the channels, or more of them."""
    if g.chance(0.5):
        return g.Concat(x, g.Sigmoid(x) if g.chance(0.5) else g.like(x), axis=1)
    start = g.pick(*[n for n in (0, 2, 8, 8) if n < x.shape[1]])
    return g.Slice(x, [start], [start + g.pick(4, 8)], [1])


def resize(g, x):
    scales = g.constant([1.0, 1.0, g.pick(1.0, 2.0), 2.0])
    return g.Resize(x, None, scales, mode=g.pick("nearest", "linear"))


CONVOLUTIONS = (
    convolution,
    convolution,
    quantized_convolution,
    residual_block,
    padded_convolution,
    channels_last,
    patches,
    convolution_1d,
)
BETWEEN = (pool, gate, gate, channels, channels, resize)
