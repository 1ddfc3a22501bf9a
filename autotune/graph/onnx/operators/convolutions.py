"""These converters spell convolutions of any rank, and transposed ones, with `conv2d`."""

from collections.abc import Sequence

import numpy as np

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, call, constant
from autotune.graph.sizes import Size, as_size

from .converters import check_choice, converts, fixed
from .windows import Window, as_2d, per_axis, per_channel, windows_of, with_fixed_padding


@converts("Conv")
def conv(
    x: Node,
    w: Node,
    bias: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    kernel = kernel_of(x, w, kernel_shape, group)
    windows = windows_of(x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    x = assume_shape(x, [x.shape[0], w.shape[1] * group, *x.shape[2:]])
    return _convolved(x, w, bias, windows, group)


def kernel_of(x: Node, w: Node, kernel_shape: Sequence[int], group: int) -> list[int]:
    """Returns the kernel's lengths, once the weights are known to fit the attributes."""
    if x.ndim != w.ndim or x.ndim < 3:
        raise ModelError(f"the input and the weights should have one rank, from 3 up: {x}, {w}")
    first, _, *kernel = [fixed(length, "the weights' shape") for length in w.shape]
    if kernel_shape and list(kernel_shape) != kernel:
        raise ModelError(f"kernel_shape is {list(kernel_shape)}, but the weights have {kernel}")
    if group < 1 or first % group:
        raise ModelError(f"{first} channels don't make {group} groups")
    return kernel


def _convolved(x: Node, w: Node, bias: Node | None, windows: list[Window], group: int) -> Node:
    if len(windows) > 2:  # The first axis's places join the batch, and its taps the channels.
        (N, C, _, *image), first = x.shape, windows[0]
        taps = shapes.transpose(first.slide(x, 2), [0, 2, 1, x.ndim, *range(3, x.ndim)])
        x = shapes.reshape(taps, [N * first.count, C * first.size, *image])
        w = shapes.reshape(w, [w.shape[0], w.shape[1] * first.size, *w.shape[3:]])
        y = _convolved(x, w, bias, windows[1:], group)
        return shapes.swapaxes(shapes.reshape(y, [N, first.count, *y.shape[1:]]), 1, 2)
    x, windows = with_fixed_padding(x, windows)
    w = w if w.ndim == 4 else shapes.expand_dims(w, [2])
    return as_2d(x, windows, lambda x, **how: call("conv2d", x, w, bias, None, **how, groups=group))


@converts("ConvTranspose")
def conv_transpose(
    x: Node,
    w: Node,
    bias: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    """Returns the interleaved results of a plain filter for each phase of the stride."""
    check_choice("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    kernel, rank = kernel_of(x, w, kernel_shape, group), x.ndim - 2
    strides = per_axis("strides", strides, rank, 1)
    windows = list(map(Window, kernel, strides, per_axis("dilations", dilations, rank, 1)))
    pads = per_axis("pads", pads if auto_pad == "NOTSET" else (), 2 * rank, 0)
    extras = per_axis("output_padding", output_padding, rank, 0)
    wanted = per_axis("output_shape", output_shape[-rank:], rank, 0)
    plain_pads, crops = [], []
    for at, (length, window) in enumerate(zip(x.shape[2:], windows, strict=True)):
        stride, before, after = window.stride, pads[at], pads[rank + at]
        whole = as_size((length - 1) * stride + window.span + extras[at])
        if output_shape or auto_pad.startswith("SAME"):
            excess = whole - (wanted[at] if output_shape else length * stride)
            total = fixed(as_size(excess), "the padding")
            if total < 0 and auto_pad.startswith("SAME"):
                raise ModelError(f"{auto_pad} would need a negative padding")
            before = (max(total, 0) + (auto_pad != "SAME_UPPER")) // 2
            after = total - before
        # As many of the convolution's results are kept as the crop needs.
        plain_pads.append(
            ((window.span - 1) // stride, (window.span + extras[at] - after - 1) // stride)
        )
        crops.append((before, as_size(whole - before - after)))
    sides = [max(pair[side], 0) for side in (0, 1) for pair in plain_pads]
    y = conv(x, _phase_filters(w, windows, group), group=group, pads=sides)
    y = interleaved(shapes.reshape(y, [y.shape[0], w.shape[1] * group, *strides, *y.shape[2:]]))
    for axis, (start, length) in enumerate(crops, 2):
        if isinstance(length, int) and length < 0:
            raise ModelError(f"the pads {list(pads)} are longer than the output")
        y = shapes.narrow(y, axis, start, length)
    return y + per_channel(bias, y) if bias else y


def _phase_filters(w: Node, windows: Sequence[Window], group: int) -> Node:
    """Returns a transposed convolution's weights as `[outputs × phases, inputs, *taps]`."""
    rank, (C, F) = len(windows), w.shape[:2]
    lengths: list[int] = []
    for axis, window in enumerate(windows, 2):
        taps = -(-window.span // window.stride)
        spread = _extended(shapes.expand_dims(w, [axis + 1]), axis + 1, window.dilation)
        w = shapes.reshape(spread, [*w.shape[:axis], -1, *w.shape[axis + 1 :]])
        w = _extended(shapes.narrow(w, axis, 0, window.span), axis, taps * window.stride)
        lengths += taps, window.stride
    w = shapes.reshape(w, [group, -1, F, *lengths])
    w = shapes.transpose(w, [0, 2, *range(4, w.ndim, 2), 1, *range(3, w.ndim, 2)])
    for axis in range(w.ndim - rank, w.ndim):
        w = shapes.narrow(w, axis, w.shape[axis] - 1, w.shape[axis], -1)
    return shapes.reshape(w, [-1, C // group, *lengths[::2]])


def _extended(w: Node, axis: int, length: int) -> Node:
    """Returns weights with zeros appended. Unlike padding, this is folded at any size."""
    shape = [fixed(one, "the weights' shape") for one in w.shape]
    shape[axis] = length - shape[axis]
    return shapes.concatenate([w, constant(np.zeros(shape, np.uint8), w.dtype)], axis)


def interleaved(x: Node) -> Node:
    """Returns `[N, C, *phases, *image]` as one image, in which each pixel is a block of phases."""
    rank = x.ndim // 2 - 1
    x = shapes.transpose(x, [0, 1, *[2 + at + side for at in range(rank) for side in (rank, 0)]])
    image: list[Size] = [a * b for a, b in zip(x.shape[2::2], x.shape[3::2], strict=True)]
    return shapes.reshape(x, [*x.shape[:2], *image])
