"""The direct convolution for any layout has register tiles of some pixels by a panel of filters.

    for each chunk of pixels, and each run of panels:     threads share these
      for each tile of pixels:                            it prefetches its share of the next run
        for each panel of the run:
          for r, q and c:                                 the microkernel, and then the epilogue

Pixels are broadcast one at a time, so a stride costs nothing, and a tile runs on across the ends of
rows, however short those are.
"""

from dataclasses import replace

from tensorc import dtypes, nn, te
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.nn import Conv2d

from ..schedules import Scheduled, knob
from ..shapes import Index, Indices, ceildiv, unravel
from . import panels
from .panels import Sizes

UNROLL = 8  # channels, in a layout that has no blocks of its own
MIN_USES_TO_TRANSPOSE = 256  # multiplies of each pixel of an NCHW image


def schedule_panels(conv: Conv2d) -> Scheduled:
    layout = conv.layout
    if layout == "NCHW" and conv.groups == 1:
        # In NCHW each channel of a pixel is in another cache line.
        def default(sizes: Sizes) -> str:
            pays = sizes["F"] * sizes["KH"] * sizes["KW"] >= MIN_USES_TO_TRANSPOSE
            return "NCHW8c" if pays else "NCHW"

        layout = panels.sized_knob("image", ["NCHW8c", "NCHW"], default)
    elif conv.groups > 1:
        layout = "NHWC"
    # NCHW would need more registers for the addresses of more channels.
    unroll = nn.channel_block(layout) or (1 if layout == "NCHW" else UNROLL)
    return _schedule(conv, layout, "rqc", unroll)


def schedule_few_channels(conv: Conv2d) -> Scheduled:
    """Has the kernel's row as its inner loop, for a first layer whose channels are too few."""
    unroll = panels.kernel_row_unroll()
    return _schedule(conv, "NHWC" if conv.groups > 1 else conv.layout, "crq", unroll)


def _schedule(conv: Conv2d, layout: str, order: str, unroll: int) -> Scheduled:
    """Reads the image in `layout`, and sums over c, r and q in this `order`."""
    panels.check_as_direct_sum(conv)
    h, w = conv.h, conv.w
    # A block of channels may lie across groups, so those go through NHWC at both ends.
    is_grouped = conv.groups > 1
    core = conv
    if is_grouped:
        wide = te.placeholder((), conv.acc_dtype)  # gives the sums their dtype, and is never read
        core = replace(conv, X=wide, bias=None, activation=None, residual=None, out_layout="NHWC")

    pitch: Index = h.stride
    image, nr = conv.X, panels.panel_width(core)
    if layout != conv.layout or conv.X.dtype != conv.acc_dtype or any(h.padding + w.padding):
        image, pitch = _padded_image(conv, layout)

    def weight(g: Index, panel: Index, i: Index, j: Index, k: Index, f: Index) -> te.Expr:
        c, r, q = _in_order("crq", order, (i, j, k))
        value = conv.weight(g * conv.filters + panel * nr + f, c, r, q).astype(conv.acc_dtype)
        return te.if_then_else(panel * nr + f < conv.filters, value, 0)

    lengths = _in_order(order, "crq", conv.kernel_shape)
    packed = te.compute((conv.groups, ceildiv(conv.filters, nr), *lengths, nr), weight, "packed")
    sums = _convolve(core, image, pitch, layout, packed, order, unroll)
    Y = conv.output(lambda n, o, y, x: sums[n, y, x, o]) if is_grouped else sums

    s = te.create_schedule(Y.op)
    for copy in (packed, image, Y):
        if copy is not conv.X and copy is not sums:
            *outer, inner = copy.op.axis
            s[copy].parallel(s[copy].fuse(*outer[: 2 if len(outer) == 3 else 3]))
            s[copy].vectorize(inner)
            if copy is image and (conv.layout, layout) == ("NCHW", "NCHW8c"):
                s[copy].unroll(s[copy].split(outer[-1], UNROLL)[1])  # a transpose in registers
    return s, [*conv.inputs, Y]


def _padded_image(conv: Conv2d, layout: str) -> tuple[te.Tensor, Index]:
    """Returns a padded copy of the image, and how many of its rows lie between two outputs."""
    h = conv.h
    pitch: Index = h.stride
    if h.stride > 1 and not any(h.padding):  # The stride may skip rows, as a 1×1 kernel's does.
        pitch = te.derived_size(te.max(te.min(h.halo + 1, h.stride), 1), "pitch")
    rows = te.max((h.out_size - 1) * pitch + h.halo + 1, 0)

    def pixel(n: Index, c: Index, y: Index, x: Index) -> te.Expr:
        return conv.padded(n, c, y // pitch * h.stride + y % pitch, x).astype(conv.acc_dtype)

    sizes = conv.batch, conv.channels * conv.groups, rows, conv.w.padded_size
    return nn.compute_image(layout, sizes, pixel, "padded"), pitch


def _in_order(wanted: str, given: str, values: Indices) -> list[Index]:
    return [values[given.index(name)] for name in wanted]


def _convolve(
    conv: Conv2d,
    image: te.Tensor,
    pitch: Index,
    layout: str,
    packed: te.Tensor,
    order: str,
    unroll: int,
) -> te.Tensor:
    """Returns the result, from the padded image in this layout and the packed weights."""
    h, w, C, F, dtype = conv.h, conv.w, conv.channels, conv.filters, conv.acc_dtype
    (groups, count, outer, middle, inner, _), nr = packed.shape, panels.panel_width(conv)
    mr = panels.tile_rows(conv, lambda height, width: height * width)
    lanes, whole = panels.output_lanes(conv), inner // unroll

    pixels = h.out_size * w.out_size
    tiles = te.derived_size(ceildiv(pixels, mr), "tiles")
    chunks = te.derived_size(ceildiv(tiles, knob("tiles", [24, 8, 72])), "chunks")
    steps = outer * middle * whole
    panel_bytes = te.max(outer * middle * inner, 1) * nr * dtypes.itemsize(dtype)
    most = te.max(knob("run_kb", [32, 8, 128]) * 1024 // panel_bytes, 1)
    run_length = te.derived_size(te.min(most, te.max(count, 1)), "run_length")
    runs = te.derived_size(ceildiv(count, run_length), "runs")
    # So many addresses, `pace` elements apart, take a chunk's tiles through the next run once.
    lines = panels.cache_lines(unroll * nr, dtype) // 4
    pace = te.derived_size(ceildiv(unroll * nr * chunks, te.max(tiles * lines, 1)), "pace")
    # This holds wherever there are outputs, and spares each read its bounds check.
    fits = te.all(h.out_size > 0, w.out_size > 0)
    if image is conv.X:
        last_y, last_x = (dim.padded_index(dim.out_size - 1, dim.kernel_size - 1) for dim in (h, w))
        fits = te.all(fits, last_y < h.in_size, last_x < w.in_size)

    def pixel(n: Index, c: Index, r: Index, q: Index, at: Index) -> te.Expr:
        # With the limit, the spare rows of the last tile read inside the image too.
        y, x = te.min(at // w.out_size, h.out_size - 1), at % w.out_size
        return image[nn.image_index(layout, n, c, y * pitch + r * h.dilation, w.padded_index(x, q))]

    @T.macro
    def add_products(
        acc: BufferView, n: Index, top: Index, g: Index, panel: Index, *step: Index
    ) -> None:
        c, r, q = _in_order("crq", order, step)
        for i in T.unroll(mr):
            for j in T.vectorized(nr):
                acc[i, j] += pixel(n, g * C + c, r, q, top + i) * packed(g, panel, *step, j)

    @T.macro
    def multiply(
        acc: BufferView, n: Index, top: Index, g: Index, panel: Index, ahead: Index, turn: Index
    ) -> None:
        panels.clear(acc)
        for i, j in T.grid(outer, middle):
            for k in T.serial(whole):
                for part in T.unroll(unroll):
                    add_products(acc, n, top, g, panel, i, j, k * unroll + part)
                for line in T.unroll(lines):
                    step = turn * steps + (i * middle + j) * whole + k
                    panels.prefetch(packed[g, ahead, 0, 0, 0, (step * lines + line) * pace])
        if whole * unroll < inner:
            for i, j in T.grid(outer, middle):
                for k in T.serial(whole * unroll, inner):
                    add_products(acc, n, top, g, panel, i, j, k)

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
        panels.copy(sums, acc)
        for vector in T.serial(nr // lanes):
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
                    for tile in T.serial(length):
                        for at in T.serial(T.min(run_length, count - run * run_length)):
                            top, panel = (first + tile) * mr, run * run_length + at
                            run_tile(Y, n, top, g, panel, ahead, tile * run_length + at)

    return panels.scripted_output(conv, [image, packed], run_all, conv.X.dtype)
