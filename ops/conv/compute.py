"""This is `conv2d` as an operator: its tensors, its attrs and its NumPy reference."""

import math

import numpy as np

from registry import get_config
from tensorc import nn, te
from tensorc.nn import Conv2d, Ints

from ..arguments import FLOATS, shortest_spelling
from ..spec import Array, Attrs, Inputs, OperatorSpec, activated

_OPTIONAL = ["bias", "activation", "residual", "out_layout", "negative_slope"]


def _compute(
    dtype: str,
    layout: str,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    bias: bool,
    activation: str | None,
    residual: bool,
    out_layout: str | None,
    negative_slope: float,
) -> Conv2d:
    N, C, H, W, F, KH, KW = (te.size_var(name) for name in ("N", "C", "H", "W", "F", "KH", "KW"))
    X = te.placeholder(nn.image_shape(layout, N, C * groups, H, W), dtype, "X")
    shape = (KH, KW, C, F * groups) if layout == "NHWC" else (F * groups, C, KH, KW)
    weights, out_layout = te.placeholder(shape, dtype, "weights"), out_layout or layout
    h, w = nn.spatial_dims((H, W), (KH, KW), stride, padding, dilation)
    out_shape = nn.image_shape(out_layout, N, F * groups, h.out_size, w.out_size)
    offsets = te.placeholder((F * groups,), dtype, "offsets") if bias else None
    shortcut = te.placeholder(out_shape, dtype, "shortcut") if residual else None
    epilogue = offsets, activation, shortcut, out_layout, negative_slope
    conv = Conv2d(X, weights, layout, groups, N, C, F, h, w, *epilogue)
    get_config().add_flop(2 * math.prod([*conv.nchw_out_shape, *conv.kernel_shape]))
    return conv


def _attrs_valid(dtype: str, bias: object, residual: object, **others: object) -> bool:
    return type(bias) is bool and type(residual) is bool and not nn.invalid_attr(**others)


def _prepare(inputs: Inputs, out: object, attrs: Attrs) -> tuple[Inputs, Attrs]:
    """Gives each attr its shortest spelling, so that 2 and (2, 2) share their records.

    In a call, `bias=` and `residual=` are arrays or None. As attrs, they say which inputs follow w.
    """
    attrs = shortest_spelling(attrs, "stride", "dilation", "padding")
    if isinstance(layout := attrs.get("out_layout"), str) and layout == attrs.get("layout", "NCHW"):
        del attrs["out_layout"]
    if isinstance(slope := attrs.get("negative_slope"), int | np.integer) and slope is not True:
        attrs["negative_slope"] = float(slope)

    addends = [one for one in inputs[2:] if one is not None]
    for one in addends:
        name = "bias" if _rank(one) == 1 else "residual"
        if attrs.get(name) is None:
            attrs[name] = True
    for name in ("bias", "residual"):
        if _rank(given := attrs.get(name)):
            addends.insert(0 if name == "bias" else len(addends), given)
            attrs[name] = True
        elif given is None:
            attrs.pop(name, None)
    return (*inputs[:2], *addends), attrs


def _rank(value: object) -> int:
    return len(getattr(value, "shape", ()))


def _to_nchw(x: Array, layout: str, channels: int) -> Array:
    if block := nn.channel_block(layout):
        n, blocks, height, width, _ = x.shape
        return np.moveaxis(x, 4, 2).reshape(n, blocks * block, height, width)[:, :channels]
    return x.transpose(0, 3, 1, 2) if layout == "NHWC" else x


def _from_nchw(x: Array, layout: str) -> Array:
    if block := nn.channel_block(layout):
        x = np.pad(x, [(0, 0), (0, -x.shape[1] % block), (0, 0), (0, 0)])
        return np.moveaxis(x.reshape(len(x), x.shape[1] // block, block, *x.shape[2:]), 2, 4)
    return x.transpose(0, 2, 3, 1) if layout == "NHWC" else x


def _reference(
    x: Array,
    w: Array,
    *addends: Array,
    layout: str,
    groups: int,
    stride: Ints,
    dilation: Ints,
    padding: Ints,
    activation: str | None = None,
    out_layout: str | None = None,
    negative_slope: float = 0,
) -> Array:
    w, out_layout = w.transpose(3, 2, 0, 1) if layout == "NHWC" else w, out_layout or layout
    x = _to_nchw(x, layout, w.shape[1] * groups)
    (sh, sw), (dh, dw) = nn.repeat(stride, 2), nn.repeat(dilation, 2)
    top, left, bottom, right = nn.repeat(padding, 4)
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (top, bottom), (left, right)])
    (n, _, height, width), (o, c, kh, kw) = padded.shape, w.shape
    oh, ow = (height - dh * (kh - 1) - 1) // sh + 1, (width - dw * (kw - 1) - 1) // sw + 1
    y = np.zeros((n, groups, o // groups, oh * ow))
    for r, q in np.ndindex(kh, kw):
        pixels = padded[:, :, r * dh :: sh, q * dw :: sw][:, :, :oh, :ow]
        filters = w[:, :, r, q].astype(np.float64).reshape(groups, o // groups, c)
        y += filters @ pixels.reshape(n, groups, c, oh * ow)
    y = y.reshape(n, o, oh, ow)
    for addend in addends:
        is_bias = addend.ndim == 1
        y += (addend[:, None, None] if is_bias else _to_nchw(addend, out_layout, o)).astype(y.dtype)
    y = np.where(y < 0, y * negative_slope, y) if negative_slope else activated(y, activation)
    return _from_nchw(y, out_layout)


CONV2D = OperatorSpec(
    "conv2d",
    """Returns `activation(conv(x, w) + bias + residual)`, where conv is a 2-D cross-correlation.

    The sizes `C` and `F` count the channels and the filters of each group, so a depthwise
    convolution has `C=1 F=1`.

    Args:
        x: The images, an array of floats in `layout`.
        w: The weights, in the dtype of `x`. They are HWIO for "NHWC", and otherwise OIHW.
        stride: A number, or one for H and one for W. By default 1.
        padding: How many zeros go on each side: a number, one for H and one for W, or
            `(top, left, bottom, right)`. By default 0.
        dilation: A number, or one for H and one for W. By default 1.
        groups: How many groups the channels and the filters are divided into. By default 1.
        layout: "NCHW", the default, "NHWC", or with channels in blocks "NCHW8c" or "NCHW16c".
        bias: A value for each output channel, or None. Where a workload is given by its sizes, it
            is True or False.
        activation: None, "relu", "relu6", "hard_swish", "silu", "gelu", "gelu_tanh" or
            "quick_gelu".
        residual: An array of the result's shape, or None. Like `bias`, it may be True or False.
        out_layout: The result's layout, which is one of those of `layout`. By default the same.
        negative_slope: A finite number, by which "relu" multiplies negative sums to make a leaky
            ReLU. With any other activation it must be 0, the default.
        out: The array to write to. By default a new one is returned.
    """,
    _compute,
    _reference,
    axes={
        "dtype": FLOATS,
        "layout": ["NCHW", "NHWC"],
        "stride": [1],
        "padding": [0],
        "dilation": [1],
        "groups": [1],
        "bias": [False],
        "activation": [None],
        "residual": [False],
        "out_layout": [None],
        "negative_slope": [0],
    },
    attrs=["stride", "padding", "dilation", "groups", "layout", *_OPTIONAL],
    optional=_OPTIONAL,
    attrs_valid=_attrs_valid,
    prepare=_prepare,
    plain=lambda conv: [*conv.inputs, conv.output(conv.sums())],
)
