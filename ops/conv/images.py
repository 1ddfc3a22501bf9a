"""A direct convolution reads its windows from a padded copy of the image, if it needs one."""

from collections.abc import Callable

from tensorc import nn, te
from tensorc import script as T
from tensorc.frontend import BufferView, ComputeOp
from tensorc.nn import Conv2d

from ..schedules import scripted
from ..shapes import Index, ceildiv, unravel
from . import panels


class PaddedImage:
    """A PaddedImage is the input with its padding, in a layout and in the dtype of the sums."""

    def __init__(self, conv: Conv2d, layout: str) -> None:
        self.conv, self.layout = conv, layout
        h, w = conv.h, conv.w
        self.tensor = conv.X
        self._pitch: Index = h.stride  # the rows between two outputs
        self._width = te.derived_size(te.max(w.out_size, 1), "width")  # a divisor with no sign
        # This holds wherever there are outputs, and spares each read its bounds check.
        self.has_windows = te.all(h.out_size > 0, w.out_size > 0)
        if layout != conv.layout or conv.X.dtype != conv.acc_dtype or any(h.padding + w.padding):
            self._copy()
        else:
            ends = (d.padded_index(d.out_size - 1, d.kernel_size - 1) < d.in_size for d in (h, w))
            self.has_windows = te.all(self.has_windows, *ends)

    def _copy(self) -> None:
        conv, h, block = self.conv, self.conv.h, nn.channel_block(self.layout)
        if h.stride > 1 and not any(h.padding):  # The stride may skip rows, as a 1×1 kernel's does.
            self._pitch = te.derived_size(te.max(te.min(h.halo + 1, h.stride), 1), "pitch")
        pitch = self._pitch
        rows = te.max((h.out_size - 1) * pitch + h.halo + 1, 0)

        def source_row(y: Index) -> Index:
            return y // pitch * h.stride + y % pitch

        def pixel(n: Index, c: Index, y: Index, x: Index) -> te.Expr:
            return conv.padded(n, c, source_row(y), x).astype(conv.acc_dtype)

        if block and conv.layout == "NCHW":
            self.tensor = _transposed(conv, block, rows, source_row)
        else:
            sizes = conv.batch, conv.channels * conv.groups, rows, conv.w.padded_size
            self.tensor = nn.compute_image(self.layout, sizes, pixel, "padded")

    def pixel(
        self, n: Index, g: Index, top: Index, i: Index, c: Index, r: Index, q: Index
    ) -> te.Expr:
        """Returns what a weight of group g multiplies, for the output at flat position top + i."""
        h, w, at = self.conv.h, self.conv.w, top + i
        # With the limits, the spare rows of the last tile read inside the image too.
        y, x = te.min(at // self._width, h.out_size - 1), te.min(at % self._width, w.out_size - 1)
        row, column = y * self._pitch + r * h.dilation, w.padded_index(x, q)
        return self.tensor[nn.image_index(self.layout, n, g * self.conv.channels + c, row, column)]

    def kernel_rows(self, top: Index, count: int) -> tuple[Index, Index]:
        """Returns the range of r outside which these outputs read only padding."""
        h = self.conv.h
        if not any(h.padding):
            return 0, h.kernel_size
        first, last = (at // self._width * h.stride - h.padding[0] for at in (top, top + count - 1))
        start, stop = (ceildiv(rows, h.dilation) for rows in (-last, h.in_size - first))
        return te.max(start, 0), te.min(stop, h.kernel_size)

    def schedule(self, s: te.Schedule) -> None:
        if isinstance(self.tensor.op, ComputeOp):
            panels.schedule_copy(s[self.tensor])


def _transposed(
    conv: Conv2d, block: int, rows: Index, source_row: Callable[[Index], Index]
) -> te.Tensor:
    """Defines these rows of a padded NCHW image, in blocks of channels."""
    X, C, h, w, dtype = conv.X, conv.channels, conv.h, conv.w, conv.acc_dtype
    W, (left, right), blocks = w.in_size, w.padding, ceildiv(C, block)

    @T.macro
    def copy_row(to: BufferView, n: Index, b: Index, y: Index, row: Index) -> None:
        if block <= W and (b + 1) * block <= C:
            for square in T.serial(ceildiv(W, block)):
                x = T.min(square * block, W - block)  # The last overlaps the one before.
                for i in T.unroll(block):
                    for c in T.vectorized(block):
                        to[n, b, y, left + x + i, c] = X[n, b * block + c, row, x + i].astype(dtype)
        else:
            for x, c in T.grid(W, T.min(block, C - b * block)):
                to[n, b, y, left + x, c] = X[n, b * block + c, row, x].astype(dtype)

    @T.macro
    def clear(to: BufferView, n: Index, b: Index, y: Index, start: Index, stop: Index) -> None:
        for x in T.serial(start, stop):
            for c in T.vectorized(block):
                to[n, b, y, x, c] = 0

    @T.macro
    def copy(to: BufferView) -> None:
        for task in T.parallel(conv.batch * blocks):
            n, b = unravel(task, (conv.batch, blocks))
            for y in T.serial(rows):
                row = source_row(y) - h.padding[0]
                if 0 <= row < h.in_size:
                    clear(to, n, b, y, 0, left)
                    copy_row(to, n, b, y, row)
                    clear(to, n, b, y, left + W, left + W + right)
                else:
                    clear(to, n, b, y, 0, left + W + right)

    shape = conv.batch, blocks, rows, te.max(left + W + right, w.padded_size), block
    return scripted(shape, [X], copy, "padded", dtype)
