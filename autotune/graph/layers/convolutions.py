"""Convolutions of any rank, and transposed ones, are spelled with `conv2d`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autotune.graph import shapes, sizes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, call, constant, fixed
from autotune.graph.sizes import Size, as_size

from .windows import Window, as_2d, per_channel, with_fixed_padding


def convolved(x: Node, w: Node, bias: Node | None, windows: list[Window], group: int) -> Node:
    """Returns a convolution, whose weights are `[outputs, inputs of a group, *kernel]`."""
    if len(windows) > 2:  # The first axis's places join the batch, and its taps the channels.
        (N, C, _, *image), first = x.shape, windows[0]
        taps = shapes.transpose(first.slide(x, 2), [0, 2, 1, x.ndim, *range(3, x.ndim)])
        x = shapes.reshape(taps, [N * first.count, C * first.size, *image])
        w = shapes.reshape(w, [w.shape[0], w.shape[1] * first.size, *w.shape[3:]])
        y = convolved(x, w, bias, windows[1:], group)
        return shapes.swapaxes(shapes.reshape(y, [N, first.count, *y.shape[1:]]), 1, 2)
    x, windows = with_fixed_padding(x, windows)
    w = w if w.ndim == 4 else shapes.expand_dims(w, [2])
    return as_2d(x, windows, lambda x, **how: call("conv2d", x, w, bias, None, **how, groups=group))


def convolved_transposed(
    x: Node, w: Node, bias: Node | None, windows: Sequence[Window], group: int
) -> Node:
    """Returns the interleaved results of a plain filter for each phase of the stride.

    The weights are `[inputs, outputs of a group, *kernel]`. A window's padding is cropped from the
    result, and a negative `after` lengthens that.
    """
    # With a stride of 1 there is one phase, whose filter can keep its dilation.
    gaps = [one.dilation if one.stride == 1 else 1 for one in windows]
    spread = [replace(one, dilation=1) if one.stride == 1 else one for one in windows]
    filters, plain, starts = _phase_filters(w, spread, group), [], []
    for length, taps, gap, one in zip(x.shape[2:], filters.shape[2:], gaps, windows, strict=True):
        window = Window(fixed(taps, "the weights' shape"), 1, gap)
        # As many of the convolution's results are computed as the crop needs.
        skipped = sizes.minimum(sizes.quotient(one.before, one.stride), window.span - 1)
        after = sizes.maximum(sizes.quotient(one.span - one.after - 1, one.stride), 0)
        plain.append(window.placed(length, window.span - 1 - skipped, after))
        starts.append(one.before - skipped * one.stride)
    x = assume_shape(x, [x.shape[0], w.shape[0], *x.shape[2:]])
    y, strides = convolved(x, filters, None, plain, group), [one.stride for one in windows]
    y = interleaved(shapes.reshape(y, [y.shape[0], w.shape[1] * group, *strides, *y.shape[2:]]))
    for axis, (one, start) in enumerate(zip(windows, starts, strict=True), 2):
        length = as_size((x.shape[axis] - 1) * one.stride + one.span - one.before - one.after)
        if isinstance(length, int) and length < 0:
            raise ModelError(f"the pads {[one.before, one.after]} are longer than the output")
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
