"""For weights that may change, Winograd's F(2×2, 3×3) runs in NCHW with vectors of patches.

Each call transforms the filters, a few at a time. The transforms only add, subtract and halve.
"""

from collections.abc import Sequence
from dataclasses import replace

from tensorc import te
from tensorc.nn import Conv2d
from tensorc.schedules import microkernel_tiles, register_tile, vector_lanes

from ..schedules import Scheduled, knob
from ..shapes import Index, ceildiv, round_up
from .cpu_nchw import FlatImage
from .winograd import F2, transform

# With fewer channels or pixels, the transforms cost more than they save.
MIN_CHANNELS = 16
MIN_PIXELS = 144


def suits_winograd(C: int, H: int, W: int, F: int, KH: int, KW: int, **_: object) -> bool:
    return KH == KW == 3 and min(C, F) >= MIN_CHANNELS and H * W >= MIN_PIXELS


def schedule_winograd(conv: Conv2d) -> Scheduled:
    mr, nr = knob("tile", microkernel_tiles(conv.acc_dtype))
    # Patches overlap: they are 4 wide at every second pixel, and the last may overhang the end.
    h, w = (
        replace(dim, kernel_size=4, stride=2, halo=3, out_size=ceildiv(dim.out_size, 2))
        for dim in (conv.h, conv.w)
    )
    image = FlatImage(conv, h, w, overrun=0)
    num_patches = round_up(image.length, nr)

    # (a, b) is a position in a transformed patch, (i, j) one in its outputs, and `at` the patch.
    def input_transform(n: Index, a: Index, b: Index, c: Index, at: Index) -> te.Expr:
        value = transform(F2.B_T, a, b, lambda r, q: image.read(n, c, r, q, at))
        return te.if_then_else(at < image.length, value, 0)

    V = te.compute((conv.batch, 4, 4, conv.channels, num_patches), input_transform, "patches")
    # Counted from the far end, so that any other kernel size fails the bounds check.
    top, left = 3 - conv.h.kernel_size, 3 - conv.w.kernel_size
    kernel = te.compute(
        (conv.filters, conv.channels, 3, 3),
        lambda f, c, r, q: conv.weights[f, c, top + r, left + q],
    )
    U = te.compute(
        (4, 4, conv.filters, conv.channels),
        lambda a, b, f, c: transform(F2.G, a, b, lambda r, q: kernel[f, c, r, q]),
        "filters",
    )
    c = te.reduce_axis((0, conv.channels), "c")
    acc = te.compute(
        (conv.batch, 4, 4, conv.filters, num_patches),
        lambda n, a, b, f, at: te.sum(U[a, b, f, c] * V[n, a, b, c, at], c),
        "products",
    )
    tiles = te.compute(
        (conv.batch, conv.filters, 2, image.length, 2),
        lambda n, f, i, at, j: transform(F2.A_T, i, j, lambda a, b: acc[n, a, b, f, at]),
        "squares",
    )
    row_pairs = te.compute(
        (conv.batch, conv.filters, 2, h.out_size, w.out_size * 2),
        lambda n, f, i, y, x: tiles[n, f, i, y * image.pitch + x // 2, x % 2],
        "pairs",
    )
    Y = conv.output(lambda n, f, y, x: row_pairs[n, f, y % 2, y // 2, x])
    s = te.create_schedule(Y.op)
    s[kernel].compute_inline()
    s[row_pairs].compute_inline()

    n, f, _, x = Y.op.axis
    f_block, f_inner = s[Y].split(f, mr * knob("filter_tiles", [2, 1, 4, 8]))
    s[Y].parallel(f_block)
    s[Y].vectorize(x)
    image.schedule(s, (s[Y], n), parallel=True)

    s[V].compute_at(s[Y], n)
    _, a, b, channel, patch = V.op.axis
    _schedule_transform(s[V], channel, patch, [a, b])
    s[V].parallel(channel)
    s[U].compute_at(s[Y], f_block)
    a, b, f, channel = U.op.axis
    _schedule_transform(s[U], f, channel, [a, b])
    s[tiles].compute_at(s[Y], f_inner)
    _, f, i, patch, j = tiles.op.axis
    _schedule_transform(s[tiles], f, patch, [i, j])

    s[acc].compute_at(s[Y], f_block)
    _, a, b, f, patch = acc.op.axis
    f_tile, patch_tile, row, lane = s[acc].tile(f, patch, mr, nr)
    c_group, c_step = s[acc].split(c, knob("unroll", [4, 2]))
    register_tile(s[acc], [a, b, patch_tile, f_tile, c_group], [c_step, row], lane)
    return s, [*conv.inputs, Y]


def _schedule_transform(
    stage: te.Stage, outer: te.IterVar, vectorized: te.IterVar, unrolled: Sequence[te.IterVar]
) -> None:
    vector, lane = stage.split(vectorized, vector_lanes(stage.op.output(0).dtype))
    register_tile(stage, [outer, vector], unrolled, lane)
