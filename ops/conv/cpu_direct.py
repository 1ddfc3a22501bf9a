"""The direct convolution for any layout has register tiles of some pixels by a panel of filters.

    for each chunk of pixels, and each run of panels:     threads share these
      for each tile of pixels:                            it prefetches its share of the next run
        for each panel of the run:
          for each block of channels, r and q:            the microkernel, and then the epilogue

Pixels are broadcast one at a time, so a stride costs nothing, and a tile runs on across the ends of
rows, however short those are.
"""

from dataclasses import replace

from tensorc import dtypes, nn, te
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.nn import Conv2d

from ..schedules import Scheduled, knob
from ..shapes import Index, ceildiv, unravel
from . import panels

CHANNEL_BLOCK = 16  # in a layout that has no blocks of its own
UNROLL = 8


def schedule_panels(conv: Conv2d) -> Scheduled:
    return _schedule(conv, nn.channel_block(conv.layout) or CHANNEL_BLOCK)


def schedule_few_channels(conv: Conv2d) -> Scheduled:
    """Has the kernel's row as its inner loop, for a first layer whose channels are too few."""
    return _schedule(conv, 1)


def _schedule(conv: Conv2d, block: int) -> Scheduled:
    panels.check_as_direct_sum(conv)
    h, w, layout = conv.h, conv.w, conv.layout
    # A block of channels may lie across groups, so those go through NHWC at both ends.
    is_grouped = conv.groups > 1
    core = conv
    if is_grouped:
        wide = te.placeholder((), conv.acc_dtype)
        core = replace(conv, X=wide, bias=None, activation=None, residual=None, out_layout="NHWC")
        layout = "NHWC"

    image, nr = conv.X, panels.panel_width(core)
    if is_grouped or conv.X.dtype != conv.acc_dtype or any(h.padding + w.padding):
        sizes = conv.batch, conv.channels * conv.groups, h.padded_size, w.padded_size
        image = nn.compute_image(
            layout, sizes, lambda *i: conv.padded(*i).astype(conv.acc_dtype), "padded"
        )
    counts = conv.groups, ceildiv(conv.filters, nr), ceildiv(conv.channels, block)
    packed = te.compute(
        (*counts, h.kernel_size, w.kernel_size, block, nr),
        lambda g, panel, b, r, q, c, f: panels.padded_weight(
            conv, g, panel * nr + f, b * block + c, r, q
        ),
        "packed",
    )
    sums = _convolve(core, image, layout, packed)
    Y = conv.output(lambda n, o, y, x: sums[n, y, x, o]) if is_grouped else sums

    s = te.create_schedule(Y.op)
    for copy in (packed, image, Y):
        if copy is not conv.X and copy is not sums:
            *outer, inner = copy.op.axis
            s[copy].parallel(s[copy].fuse(*outer[: 2 if len(outer) == 3 else 3]))
            s[copy].vectorize(inner)
    return s, [*conv.inputs, Y]


def _convolve(conv: Conv2d, image: te.Tensor, layout: str, packed: te.Tensor) -> te.Tensor:
    """Returns the result, from the padded image in this layout and the packed weights."""
    h, w, C, F, dtype = conv.h, conv.w, conv.channels, conv.filters, conv.acc_dtype
    groups, count, blocks, KH, KW, block, nr = packed.shape
    assert isinstance(block, int) and isinstance(nr, int)
    mr, lanes = (
        panels.tile_rows(conv, lambda height, width: height * width),
        panels.output_lanes(conv),
    )
    # In NCHW each channel has addresses of its own, for which there aren't enough registers.
    unroll = 1 if layout == "NCHW" else min(block, UNROLL)

    pixels = h.out_size * w.out_size
    tiles = te.derived_size(ceildiv(pixels, mr), "tiles")
    chunks = te.derived_size(ceildiv(tiles, knob("tiles", [24, 8, 72])), "chunks")
    steps = blocks * KH * KW
    panel_bytes = te.max(steps, 1) * block * nr * dtypes.itemsize(dtype)
    most = te.max(knob("run_kb", [32, 8, 128]) * 1024 // panel_bytes, 1)
    run_length = te.derived_size(te.min(most, te.max(count, 1)), "run_length")
    runs = te.derived_size(ceildiv(count, run_length), "runs")
    # So many addresses, `pace` elements apart, take a chunk's tiles through the next run once.
    lines = panels.cache_lines(block * nr, dtype) // 4
    pace = te.derived_size(ceildiv(block * nr * chunks, te.max(tiles * lines, 1)), "pace")
    # This holds wherever there are outputs, and spares each read its bounds check.
    fits = te.all(h.out_size > 0, w.out_size > 0)
    if image is conv.X:
        last_y, last_x = (dim.padded_index(dim.out_size - 1, dim.kernel_size - 1) for dim in (h, w))
        fits = te.all(fits, last_y < h.in_size, last_x < w.in_size)

    def pixel(n: Index, c: Index, r: Index, q: Index, at: Index) -> te.Expr:
        # With the limit, the spare rows of the last tile read inside the image too.
        y, x = te.min(at // w.out_size, h.out_size - 1), at % w.out_size
        return image[nn.image_index(layout, n, c, h.padded_index(y, r), w.padded_index(x, q))]

    @T.macro
    def add_products(acc: BufferView, n: Index, top: Index, *position: Index) -> None:
        g, panel, b, r, q, c = position
        for i in T.unroll(mr):
            for j in T.vectorized(nr):
                value = pixel(n, g * C + b * block + c, r, q, top + i)
                acc[i, j] += value * packed[g, panel, b, r, q, c, j]

    @T.macro
    def multiply(
        acc: BufferView, n: Index, top: Index, g: Index, panel: Index, ahead: Index, turn: Index
    ) -> None:
        panels.clear(acc)
        for b, r, q in T.grid(C // block, KH, KW):
            for group in range(block // unroll):
                for c in T.unroll(unroll):
                    add_products(acc, n, top, g, panel, b, r, q, group * unroll + c)
            for line in T.unroll(lines):
                step = turn * steps + (b * KH + r) * KW + q
                panels.prefetch(packed[g, ahead, 0, 0, 0, 0, (step * lines + line) * pace])
        for b in range(C // block, blocks):
            for r, q, c in T.grid(KH, KW, T.min(block, C - b * block)):
                add_products(acc, n, top, g, panel, b, r, q, c)

    @T.macro
    def finish(Y: BufferView, total: te.Expr, n: Index, g: Index, f: Index, at: Index) -> None:
        if at < pixels and (groups == 1 or f < F):
            panels.store(conv, Y, total, n, g * F + f, at // w.out_size, at % w.out_size)

    @T.macro
    def run_tile(
        Y: BufferView, n: Index, top: Index, g: Index, panel: Index, ahead: Index, turn: Index
    ) -> None:
        acc = T.alloc_buffer((mr, nr), dtype, scope="local")
        multiply(acc, n, top, g, panel, ahead, turn)
        sums = T.alloc_buffer((mr, nr), dtype, scope="local")
        for i in T.unroll(mr):
            for j in T.vectorized(nr):
                sums[i, j] = acc[i, j]
        for vector in range(nr // lanes):
            first = vector * lanes
            if conv.out_layout == "NCHW":
                for j in T.unroll(lanes):
                    for i in T.vectorized(mr):
                        finish(Y, sums[i, first + j], n, g, panel * nr + first + j, top + i)
            else:
                for i in T.unroll(mr):
                    for j in T.vectorized(lanes):
                        finish(Y, sums[i, first + j], n, g, panel * nr + first + j, top + i)

    @T.macro
    def run_all(Y: BufferView) -> None:
        if fits:
            for task in T.parallel(conv.batch * chunks * groups * runs):
                n, chunk, g, run = unravel(task, (conv.batch, chunks, groups, runs))
                first, length = panels.even_share(chunk, chunks, tiles)
                ahead = (run + 1) % runs * run_length
                if n < conv.batch:
                    for tile in range(length):
                        for at in range(T.min(run_length, count - run * run_length)):
                            top, panel = (first + tile) * mr, run * run_length + at
                            run_tile(Y, n, top, g, panel, ahead, tile * run_length + at)

    return panels.scripted_output(conv, [image, packed], run_all, conv.X.dtype)
