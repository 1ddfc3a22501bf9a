"""These converters spell convolutions of any rank, and transposed ones, with `conv2d`."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, fixed
from autotune.graph.layers.convolutions import convolved, convolved_transposed
from autotune.graph.layers.windows import Window
from autotune.graph.sizes import as_size

from .converters import check_choice, converts
from .windows import per_axis, windows_of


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
    return convolved(x, w, bias, windows, group)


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
    check_choice("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    kernel, rank = kernel_of(x, w, kernel_shape, group), x.ndim - 2
    strides = per_axis("strides", strides, rank, 1)
    windows = list(map(Window, kernel, strides, per_axis("dilations", dilations, rank, 1)))
    pads = per_axis("pads", pads if auto_pad == "NOTSET" else (), 2 * rank, 0)
    extras = per_axis("output_padding", output_padding, rank, 0)
    wanted = per_axis("output_shape", output_shape[-rank:], rank, 0)
    placed = []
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
        placed.append(replace(window, before=before, after=after - extras[at]))
    return convolved_transposed(x, w, bias, placed, group)
