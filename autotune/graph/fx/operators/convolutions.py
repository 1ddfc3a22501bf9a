"""These converters are for ATen's convolutions and pools, which slide a window over an image."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, fixed
from autotune.graph.layers.convolutions import convolved, convolved_transposed
from autotune.graph.layers.pools import average_pooled, max_pooled
from autotune.graph.layers.windows import Window
from autotune.graph.sizes import Size
from tensorc import dtypes

from .converters import CONVERTERS, Result, converts


@converts("convolution")
def convolution(
    out: Result,
    x: Node,
    w: Node,
    bias: Node | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
) -> Node:
    if not out.is_on_cpu:
        raise ModelError("on a GPU, convolutions are left to cuDNN")
    if x.dtype not in dtypes.FLOATS or any(one and one.dtype != x.dtype for one in (w, bias)):
        raise ModelError("only floats of one dtype are convolved")
    if 0 in (*x.shape, *w.shape):
        raise ModelError("it is empty")
    _, channels, *kernel = [fixed(length, "the weights' shape") for length in w.shape]
    rank, groups = len(kernel), fixed(groups, "the number of groups")
    windows, pads = _windows(rank, kernel, stride, dilation), _per_axis(padding, rank)
    if transposed:
        if any(one.stride > 1 and one.dilation > 1 for one in windows):
            raise ModelError("with both a stride and a dilation, PyTorch's kernel is faster")
        crops = zip(windows, pads, _per_axis(output_padding, rank), strict=True)
        windows = [replace(one, before=pad, after=pad - extra) for one, pad, extra in crops]
        return convolved_transposed(x, w, bias, windows, groups)
    x = assume_shape(x, [x.shape[0], channels * groups, *x.shape[2:]])
    return convolved(x, w, bias, list(map(Window.placed, windows, x.shape[2:], pads, pads)), groups)


def max_pool(
    rank: int,
    out: Result,
    x: Node,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> list[Node | None]:
    windows = _windows(rank, kernel, stride or kernel, dilation)
    return [_pooled(max_pooled, x, windows, padding, ceil_mode), None]


def average_pool(
    rank: int,
    out: Result,
    x: Node,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Node:
    if divisor_override is not None or x.dtype not in dtypes.FLOATS:
        raise ModelError("only plain means of floats are supported")
    windows = _windows(rank, kernel, stride or kernel, [1])
    pool = partial(average_pooled, counts_padding=count_include_pad)
    return _pooled(pool, x, windows, padding, ceil_mode)


def adaptive_max_pool(rank: int, out: Result, x: Node, _: Sequence[Size]) -> list[Node | None]:
    if set(out.shape[-rank:]) == {1}:
        return [shapes.reduce("max", x, range(-rank, 0), True), None]
    return max_pool(rank, out, x, _even_kernel(rank, out, x), [], [0], [1], False)


def adaptive_average_pool(rank: int, out: Result, x: Node, _: Sequence[Size]) -> Node:
    return average_pool(rank, out, x, _even_kernel(rank, out, x), [], [0], False, True, None)


for _rank in (2, 3):  # PyTorch spells the 1-D pools with the 2-D ones.
    CONVERTERS[f"max_pool{_rank}d_with_indices"] = partial(max_pool, _rank)
    CONVERTERS[f"avg_pool{_rank}d"] = partial(average_pool, _rank)
    CONVERTERS[f"adaptive_max_pool{_rank}d"] = partial(adaptive_max_pool, _rank)
    CONVERTERS[f"_adaptive_avg_pool{_rank}d"] = partial(adaptive_average_pool, _rank)


def _even_kernel(rank: int, out: Result, x: Node) -> list[int]:
    """Returns the kernel of an adaptive pool, whose windows must tile the image."""
    old, new = ([fixed(n, "the window") for n in one.shape[-rank:]] for one in (x, out))
    if 0 in (*old, *new) or any(a % b for a, b in zip(old, new, strict=True)):
        raise ModelError("its windows overlap, or differ in size")
    return [a // b for a, b in zip(old, new, strict=True)]


def _pooled(
    pool: Callable[[Node, list[Window]], Node],
    x: Node,
    windows: Sequence[Window],
    padding: Sequence[int],
    ceil_mode: bool,
) -> Node:
    """Returns a pool of images, or of one image that has no batch."""
    rank = len(windows)
    images = x if x.ndim == rank + 2 else shapes.expand_dims(x, [0])
    axes = zip(windows, x.shape[-rank:], _per_axis(padding, rank), strict=True)
    placed = []
    for one, length, pad in axes:
        # With `ceil_mode`, a global pool may be spelled as a window far larger than the image.
        if isinstance(length, int) and not pad and one.dilation == 1:
            one = replace(one, size=min(one.size, length))
        placed.append(one.placed(length, pad, pad, ceil_mode))
    y = pool(images, placed)
    return y if images is x else shapes.squeeze(y, [0])


def _windows(
    rank: int, kernel: Sequence[Size], stride: Sequence[Size], dilation: Sequence[Size]
) -> list[Window]:
    return list(map(Window, *[_per_axis(one, rank) for one in (kernel, stride, dilation)]))


def _per_axis(values: Sequence[Size], rank: int) -> list[int]:
    """Returns a number for each axis. A single one stands for all."""
    numbers = [fixed(one, "the window") for one in values]
    return numbers * rank if len(numbers) == 1 else numbers
