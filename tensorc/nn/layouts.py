"""A layout says where a batch of images keeps channel c of pixel (y, x) of image n.

"NCHW" and "NHWC" name their dimensions in order. A blocked layout such as "NCHW8c" keeps it at
`[n, c // 8, y, x, c % 8]`, so that one vector holds several channels of a pixel. Where the channels
don't fill the last block, a convolution ignores its spare lanes, and writes them as 0.
"""

from collections.abc import Callable
from typing import TypeAlias

from tensorc import te

Index: TypeAlias = int | te.Expr  # an index or a size

_BLOCKS = {"NCHW8c": 8, "NCHW16c": 16}
LAYOUTS = ("NCHW", "NHWC", *_BLOCKS)


def channel_block(layout: str) -> int | None:
    """Returns how many channels a layout's blocks hold, or None if it has no blocks."""
    return _BLOCKS.get(layout)


def image_shape(layout: str, N: Index, C: Index, H: Index, W: Index) -> tuple[Index, ...]:
    """Returns the shape of N images of C channels and H×W pixels."""
    if block := channel_block(layout):
        return N, (C + block - 1) // block, H, W, block
    return image_index(layout, N, C, H, W)


def image_index(layout: str, n: Index, c: Index, y: Index, x: Index) -> tuple[Index, ...]:
    """Returns where channel c of pixel (y, x) of image n is."""
    if block := channel_block(layout):
        return n, c // block, y, x, c % block
    return (n, c, y, x) if layout == "NCHW" else (n, y, x, c)


def compute_image(
    layout: str,
    sizes: tuple[Index, Index, Index, Index],
    value: Callable[[Index, Index, Index, Index], te.Expr],
    name: str,
) -> te.Tensor:
    """Defines images from their sizes (N, C, H, W) and their `value(n, c, y, x)`."""
    shape, block = image_shape(layout, *sizes), channel_block(layout)
    if block:

        def element(n: Index, o: Index, y: Index, x: Index, lane: Index) -> te.Expr:
            channel = o * block + lane
            return te.if_then_else(channel < sizes[1], value(n, channel, y, x), 0)

        return te.compute(shape, element, name)
    if layout == "NCHW":
        return te.compute(shape, lambda n, o, y, x: value(n, o, y, x), name)
    return te.compute(shape, lambda n, y, x, o: value(n, o, y, x), name)
