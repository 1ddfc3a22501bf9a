"""These functions read the windows of a convolution or a pool from ONNX's attributes."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.graph import sizes
from autotune.graph.errors import ModelError
from autotune.graph.layers.windows import Window
from autotune.graph.sizes import Size, as_size

from .converters import check_choice


def per_axis(name: str, values: Sequence[int], count: int, least: int) -> Sequence[int]:
    """Returns an attribute that has `count` numbers, each of which is by default the least."""
    if values and (len(values) != count or min(values) < least):
        raise ModelError(f"{name} should be {count} numbers from {least} up, not {list(values)}")
    return values or [least] * count


def windows_of(
    image: Sequence[Size],
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Window]:
    """Returns the window for each of an image's lengths, from ONNX's attributes."""
    check_choice("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if not (rank := len(image)):
        raise ModelError("the input should have a batch, channels and at least one more axis")
    pads = per_axis("pads", pads if auto_pad == "NOTSET" else (), 2 * rank, 0)
    given = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations}
    windows = map(Window, *[per_axis(name, values, rank, 1) for name, values in given.items()])

    def placed(window: Window, length: Size, before: Size, after: Size) -> Window:
        stride, span = window.stride, window.span
        if auto_pad.startswith("SAME"):
            count = sizes.quotient(length + stride - 1, stride)
            total = sizes.maximum(as_size((count - 1) * stride + span - length), 0)
            before = sizes.quotient(total + (auto_pad == "SAME_LOWER"), 2)
            return replace(window, before=before, after=as_size(total - before), count=count)
        return window.placed(length, before, after, bool(ceil_mode))

    return list(map(placed, windows, image, pads[:rank], pads[rank:]))
