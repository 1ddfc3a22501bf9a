"""A depthwise convolution in a blocked layout has a vector of groups at each pixel."""

from collections.abc import Callable

from tensorc import nn, te
from tensorc.nn import Conv2d
from tensorc.schedules import register_tile

from ..schedules import Scheduled, knob
from ..shapes import Index, ceildiv


def schedule_depthwise_blocked(conv: Conv2d) -> Scheduled:
    """Takes groups that have one channel and one filter."""
    h, w, channels = conv.h, conv.w, conv.groups
    block = nn.channel_block(conv.out_layout)
    assert block
    blocks = ceildiv(channels, block)

    def in_blocks(name: str, *sizes: Index, value: Callable[..., te.Expr]) -> te.Tensor:
        def element(n: Index, b: Index, y: Index, x: Index, lane: Index) -> te.Expr:
            g = b * block + lane
            return te.if_then_else(g < channels, value(n, g, y, x).astype(conv.acc_dtype), 0)

        return te.compute((sizes[0], blocks, *sizes[1:], block), element, name)

    def weight(_: Index, g: Index, r: Index, q: Index) -> te.Expr:
        # Counted from the far end, so that more channels or filters fail the bounds check.
        return conv.weight(g + (1 - conv.filters) * channels, 1 - conv.channels, r, q)

    packed = in_blocks("packed", 1, h.kernel_size, w.kernel_size, value=weight)
    image = in_blocks("padded", conv.batch, h.padded_size, w.padded_size, value=conv.padded)
    _, r, q = conv.reduce_axes()

    def element(n: Index, b: Index, y: Index, x: Index, lane: Index) -> te.ExprLike:
        pixel = image[n, b, h.padded_index(y, r), w.padded_index(x, q), lane]
        return te.sum(pixel * packed[0, b, r, q, lane], [r, q])

    acc = te.compute((conv.batch, blocks, h.out_size, w.out_size, block), element, "sums")
    Y = conv.output(lambda n, o, y, x: acc[n, o // block, y, x, o % block])
    s = te.create_schedule(Y.op)
    n, b, y, x, lane = Y.op.axis
    y_block, y = s[Y].split(y, knob("lines", [16, 4, 64]))
    x_tile, x = s[Y].split(x, knob("pixels", [7, 4, 8, 14]))
    register_tile(s[Y], [n, b, y_block, y, x_tile], [x], lane)
    s[Y].parallel(task := s[Y].fuse(n, b, y_block))
    s[image].compute_at(s[Y], task)
    s[image].vectorize(image.op.axis[-1])
    s[acc].compute_at(s[Y], x_tile)
    register_tile(s[acc], [r, q], [acc.op.axis[3]], acc.op.axis[4])
    return s, [*conv.inputs, Y]
