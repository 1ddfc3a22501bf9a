"""A direct convolution's microkernel sums a register tile over c, r and q, in one of two orders."""

import math
from collections.abc import Callable
from typing import TypeAlias

from tensorc import nn, te
from tensorc import script as T
from tensorc.frontend import BufferView

from ..shapes import Index, Indices, ceildiv, unravel
from .images import PaddedImage

UNROLL = 8  # channels, in NHWC
MAX_UNROLLED_ROWS = 3  # of a kernel

_Range: TypeAlias = tuple[Index, Index]  # a start and a stop
_Pixel: TypeAlias = Callable[[Index, Index, Index, Index], te.Expr]  # by a tile's row, c, r and q
_Weight: TypeAlias = Callable[..., te.Expr]  # by an index within `panel_shape`, and a tile's column
_Prefetch: TypeAlias = Callable[[Index], None]  # It is called at each step, with the step's number.


@T.macro
def _add_products(
    acc: BufferView, pixel: _Pixel, crq: Indices, weight: _Weight, *packed: Index
) -> None:
    for i in T.unroll(acc.shape[0]):
        for j in T.vectorized(acc.shape[1]):
            acc[i, j] += pixel(i, *crq) * weight(*packed, j)


class ChannelsInside:
    """A ChannelsInside has the order r, q, c. It takes `steps` steps, of `unroll` channels each."""

    def __init__(self, image: PaddedImage) -> None:
        self.image, (C, KH, KW) = image, image.conv.kernel_shape
        self.panel_shape = KH, KW, C
        # NCHW would need more registers for the addresses of more channels.
        self.unroll = nn.channel_block(image.layout) or (1 if image.layout == "NCHW" else UNROLL)
        self.steps = KH * KW * (C // self.unroll)

    def unpacked(self, index: Indices) -> Indices:
        """Returns c, r and q from an index within `panel_shape`."""
        r, q, c = index
        return c, r, q

    def multiply(
        self,
        acc: BufferView,
        pixel: _Pixel,
        kernel_rows: _Range,
        weight: _Weight,
        prefetch: _Prefetch,
    ) -> None:
        (_, KW, C), unroll = self.panel_shape, self.unroll
        whole = C // unroll

        @T.macro
        def loops() -> None:
            for r in T.serial(*kernel_rows):
                for q, k in T.grid(KW, whole):
                    for lane in T.unroll(unroll):
                        c = k * unroll + lane
                        _add_products(acc, pixel, (c, r, q), weight, r, q, c)
                    prefetch((r * KW + q) * whole + k)
            if whole * unroll < C:
                for r in T.serial(*kernel_rows):
                    for q in T.serial(KW):
                        for c in T.serial(whole * unroll, C):
                            _add_products(acc, pixel, (c, r, q), weight, r, q, c)

        loops()


class KernelInside:
    """A KernelInside has the order c, r, q. It is unrolled for a square kernel of one `side`."""

    def __init__(self, image: PaddedImage, side: int) -> None:
        self.image, self._side = image, side
        self.panel_shape = (math.prod(image.conv.kernel_shape),)
        # Without blocks, LLVM finds every row's addresses afresh in each step, and spills them.
        is_whole = side <= MAX_UNROLLED_ROWS and nn.channel_block(image.layout)
        self._rows = side if is_whole else 1  # in a step
        self.unroll, self.steps = self._rows * side, image.conv.channels * (side // self._rows)

    def unpacked(self, index: Indices) -> Indices:
        """Returns c, r and q from an index within `panel_shape`."""
        return unravel(index[0], self.image.conv.kernel_shape)

    def multiply(
        self,
        acc: BufferView,
        pixel: _Pixel,
        kernel_rows: _Range,
        weight: _Weight,
        prefetch: _Prefetch,
    ) -> None:
        (C, KH, KW), side, rows = self.image.conv.kernel_shape, self._side, self._rows
        block = nn.channel_block(self.image.layout) or 1

        @T.macro
        def loops() -> None:
            if side == KH and side == KW:
                for k in T.serial(ceildiv(C, block)):
                    for lane, top in T.grid(T.min(block, C - k * block), side // rows):
                        c = k * block + lane
                        for i in T.unroll(rows):
                            for q in T.unroll(side):
                                r = top * rows + i
                                _add_products(
                                    acc, pixel, (c, r, q), weight, (c * side + r) * side + q
                                )
                        prefetch(c * (side // rows) + top)
            else:
                for c in T.serial(C):
                    for r in T.serial(*kernel_rows):
                        for q in T.serial(KW):
                            _add_products(acc, pixel, (c, r, q), weight, (c * KH + r) * KW + q)

        loops()


Microkernel: TypeAlias = ChannelsInside | KernelInside
