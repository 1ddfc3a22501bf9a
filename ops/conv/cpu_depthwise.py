"""A depthwise convolution in a blocked layout has a vector of groups at each pixel.

It does too little arithmetic to pay for a padded copy, so it reads the image in place.
"""

from tensorc import nn, te
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.nn import Conv2d

from ..schedules import Scheduled, knob
from ..shapes import Index, ceildiv, unravel
from . import panels


def schedule_depthwise_blocked(conv: Conv2d) -> Scheduled:
    """Takes groups that have one channel and one filter."""
    panels.check_as_direct_sum(conv)
    X, h, w, dtype, lanes = conv.X, conv.h, conv.w, conv.acc_dtype, nn.channel_block(conv.layout)
    assert lanes
    pixels, lines = knob("pixels", [7, 4, 8]), knob("lines", [32, 8])
    unroll = panels.kernel_row_unroll()
    blocks, bands = ceildiv(conv.groups, lanes), ceildiv(h.out_size, lines)

    def weight(block: Index, r: Index, q: Index, lane: Index) -> te.Expr:
        g = block * lanes + lane
        return te.if_then_else(g < conv.groups, conv.weight(g, 0, r, q).astype(dtype), 0)

    packed = te.compute((blocks, h.kernel_size, w.kernel_size, lanes), weight, "packed")

    @T.macro
    def add_tap(
        acc: BufferView, n: Index, block: Index, row: Index, left: Index, r: Index, q: Index
    ) -> None:
        for i in T.unroll(pixels):
            column = w.padded_index(left + i, q) - w.padding[0]
            for g in T.vectorized(lanes):
                pixel = X[n, block, row, column, g].astype(dtype) if 0 <= column < w.in_size else 0
                acc[i, g] += pixel * packed[block, r, q, g]

    @T.macro
    def run_tile(Y: BufferView, n: Index, block: Index, y: Index, left: Index) -> None:
        acc = T.alloc_buffer((pixels, lanes), dtype, scope="local")
        panels.clear(acc)
        for r in T.serial(h.kernel_size):
            row = h.padded_index(y, r) - h.padding[0]
            if 0 <= row < h.in_size:
                for q in T.serial(w.kernel_size // unroll):
                    for step in T.unroll(unroll):
                        add_tap(acc, n, block, row, left, r, q * unroll + step)
                for q in T.serial(w.kernel_size // unroll * unroll, w.kernel_size):
                    add_tap(acc, n, block, row, left, r, q)
        sums = T.alloc_buffer((pixels, lanes), dtype, scope="local")
        panels.copy(sums, acc)
        for i in T.unroll(pixels):
            if left + i < w.out_size:
                for g in T.vectorized(lanes):
                    panels.store(conv, Y, sums[i, g], n, block * lanes + g, y, left + i)

    @T.macro
    def run_all(Y: BufferView) -> None:
        assert conv.channels == 1 and conv.filters == 1, "a group must have one channel and filter"
        for task in T.parallel(conv.batch * blocks * bands):
            n, block, band = unravel(task, (conv.batch, blocks, bands))
            if n < conv.batch and block < X.shape[1]:
                for y in T.serial(band * lines, T.min((band + 1) * lines, h.out_size)):
                    for left in T.serial(0, w.out_size, pixels):
                        run_tile(Y, n, block, y, left)

    Y = panels.scripted_output(conv, [X, packed], run_all, X.dtype)
    return te.create_schedule(Y.op), [*conv.inputs, Y]
