"""The direct NHWC convolution on a CPU has register tiles of some pixels by some filter vectors."""

from collections.abc import Callable

from tensorc import te
from tensorc.nn import Conv2d
from tensorc.schedules import microkernel_tiles, register_tile, vector_lanes

from ..schedules import Scheduled, knob
from ..shapes import Index, ceildiv


def schedule_nhwc(conv: Conv2d) -> Scheduled:
    mr, nr = knob("tile", microkernel_tiles(conv.acc_dtype))

    def packed_weight(g: Index, panel: Index, r: Index, q: Index, c: Index, lane: Index) -> te.Expr:
        f = panel * nr + lane
        value = conv.weight(g * conv.filters + f, c, r, q).astype(conv.acc_dtype)
        return te.if_then_else(f < conv.filters, value, 0)

    shape = (conv.groups, ceildiv(conv.filters, nr), *conv.weights.shape[:3], nr)
    packed = te.compute(shape, packed_weight, "packed")
    s, Y, acc = _convolve(conv, lambda g, f, c, r, q: packed[g, f // nr, r, q, c, f % nr])

    n, y, x, o = Y.op.axis
    g, f = s[Y].split(o, nparts=conv.groups)
    x_tile, panel, _, lane = s[Y].tile(x, f, mr, nr)
    s[Y].reorder(g, panel, n, y, x_tile)
    panels = s[Y].fuse(g, panel)
    s[Y].parallel(panels if knob("threads", ["filters", "rows"]) == "filters" else s[Y].fuse(n, y))
    s[Y].vectorize(lane)
    s[packed].compute_at(s[Y], panels)
    s[packed].vectorize(packed.op.axis[-1])

    s[acc].compute_at(s[Y], x_tile)
    (_, _, x, g, f), (c, r, q) = acc.op.axis, acc.op.reduce_axis
    c_group, c_step = s[acc].split(c, knob("unroll", [4, 2, 1]))
    register_tile(s[acc], [g, r, q, c_group], [c_step, x], f)
    return s, [*conv.inputs, Y]


def schedule_depthwise_nhwc(conv: Conv2d) -> Scheduled:
    """Vectorizes across groups, which have too few filters to fill a vector."""
    s, Y, acc = _convolve(conv, lambda g, f, c, r, q: conv.weight(g * conv.filters + f, c, r, q))

    n, y, x, o = Y.op.axis
    g, f = s[Y].split(o, nparts=conv.groups)
    width = vector_lanes(conv.acc_dtype) * knob("vectors", [2, 1, 4])
    x_tile, g_tile, pixel, lane = s[Y].tile(x, g, knob("pixels", [4, 2, 7]), width)
    s[Y].reorder(x_tile, g_tile, f, pixel, lane)
    s[Y].parallel(s[Y].fuse(n, y))
    s[Y].vectorize(lane)

    s[acc].compute_at(s[Y], f)
    (_, _, x, g, f), (c, r, q) = acc.op.axis, acc.op.reduce_axis
    register_tile(s[acc], [f, c, r, q], [x], g)
    return s, [*conv.inputs, Y]


def _convolve(
    conv: Conv2d, weight: Callable[[Index, Index, Index, Index, Index], te.Expr]
) -> tuple[te.Schedule, te.Tensor, te.Tensor]:
    """Returns a schedule, Y, and the accumulator `[n, y, x, g, f]` of `weight(g, f, c, r, q)`."""
    (c, r, q), h, w = conv.reduce_axes(), conv.h, conv.w
    padded = te.compute(
        (conv.batch, h.padded_size, w.padded_size, conv.channels * conv.groups),
        lambda n, y, x, c: conv.padded(n, c, y, x).astype(conv.acc_dtype),
        "padded",
    )

    def element(n: Index, y: Index, x: Index, g: Index, f: Index) -> te.ExprLike:
        pixel = padded[n, h.padded_index(y, r), w.padded_index(x, q), g * conv.channels + c]
        return te.sum(pixel * weight(g, f, c, r, q), [c, r, q])

    shape = conv.batch, h.out_size, w.out_size, conv.groups, conv.filters
    acc = te.compute(shape, element, "sums")
    Y = conv.output(lambda n, o, y, x: acc(n, y, x, *conv.group_and_filter(o)))
    s = te.create_schedule(Y.op)
    s[padded].parallel(s[padded].fuse(*padded.op.axis[:2]))
    s[padded].vectorize(padded.op.axis[-1])
    return s, Y, acc
