"""The direct convolution for any layout has register tiles of some pixels by a panel of filters.

    for each chunk of pixels, and each run of panels:     threads share these
      pack the run, unless a stage has packed them all
      for each tile of pixels:                            it prefetches its share of the next run
        for each panel of the run:
          for r, q and c:                                 the microkernel, and then the epilogue

Pixels are broadcast one at a time, so a stride costs nothing, and a tile runs on across the ends of
rows, however short those are. An NCHW result is transposed at the end of its chunk.
"""

import math
from dataclasses import replace
from functools import partial

from tensorc import dtypes, nn, te
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.nn import Conv2d
from tensorc.schedules import vector_lanes

from ..schedules import Scheduled, knob
from ..shapes import Index, ceildiv, unravel
from . import panels
from .images import PaddedImage
from .microkernels import ChannelsInside, KernelInside, Microkernel
from .panels import Sizes

MIN_USES_TO_TRANSPOSE = 64  # multiplies of each pixel of an NCHW image
MIN_TASKS: Index = 16  # They can be short, so that a thread that is late delays little.
MIN_TILES = 4  # in a chunk
MAX_TRANSPOSED_PANELS = 8  # in a run, whose sums must stay in the cache until the chunk's end


def schedule_panels(conv: Conv2d) -> Scheduled:
    return _schedule(conv, ChannelsInside(PaddedImage(conv, _image_layout(conv))))


def schedule_few_channels(conv: Conv2d) -> Scheduled:
    """Has the kernel as its inner loops, for a first layer whose channels are too few."""
    # In NHWC each tap of each pixel would need a register for its address.
    layout = "NCHW" if conv.layout == "NHWC" else conv.layout
    image = PaddedImage(conv, "NHWC" if conv.groups > 1 else layout)
    # With fixed sizes, LLVM keeps the pixels that an unrolled row's windows share, and spills sums.
    return _schedule(conv, KernelInside(image, knob("unroll", panels.ROW_WIDTHS)))


def schedule_packing_tasks(conv: Conv2d) -> Scheduled:
    """Has each task pack the panels that it needs, which then never leave its cache."""
    image = PaddedImage(conv, _image_layout(conv))
    return _schedule(conv, KernelInside(image, panels.kernel_row_unroll()), packs_in_tasks=True)


def _image_layout(conv: Conv2d) -> str:
    """Returns the layout to read in. NCHW has a cache line for each channel of a pixel."""

    def default(sizes: Sizes) -> str:
        uses = sizes["F"] * sizes["KH"] * sizes["KW"]
        return "NCHW8c" if uses >= MIN_USES_TO_TRANSPOSE and sizes["C"] >= 8 else "NCHW"

    if conv.groups > 1:
        return "NHWC"
    if conv.layout == "NCHW":
        return panels.sized_knob("image", ["NCHW8c", "NCHW"], default)
    return conv.layout


def _schedule(conv: Conv2d, microkernel: Microkernel, packs_in_tasks: bool = False) -> Scheduled:
    panels.check_as_direct_sum(conv)
    # A block of channels may lie across groups, so those go through NHWC at both ends.
    is_grouped = conv.groups > 1
    core = conv
    if is_grouped:
        wide = te.placeholder((), conv.acc_dtype)  # gives the sums their dtype, and is never read
        core = replace(conv, X=wide, bias=None, activation=None, residual=None, out_layout="NHWC")
    nr = panels.panel_width(core)

    def weight(*index: Index) -> te.Expr:
        g, panel, *step, f = index
        c, r, q = microkernel.unpacked(step)
        value = conv.weight(g * conv.filters + panel * nr + f, c, r, q).astype(conv.acc_dtype)
        return te.if_then_else(panel * nr + f < conv.filters, value, 0)

    shape = conv.groups, ceildiv(conv.filters, nr), *microkernel.panel_shape, nr
    packed = None if packs_in_tasks else te.compute(shape, weight, "packed")
    sums = _convolve(core, microkernel, packed)
    Y = conv.output(lambda n, o, y, x: sums[n, y, x, o]) if is_grouped else sums

    s = te.create_schedule(Y.op)
    microkernel.image.schedule(s)
    for copy in (packed, Y):
        if copy is not None and copy is not sums:
            panels.schedule_copy(s[copy])
    return s, [*conv.inputs, Y]


def _task_sizes(conv: Conv2d, tiles: Index, packs_in_tasks: bool) -> tuple[int, Index, Index]:
    """Returns the most tiles in a chunk, the number of chunks, and the panels in a run."""
    nr, images = panels.panel_width(conv), te.max(conv.batch * conv.groups, 1)
    count = te.max(ceildiv(conv.filters, nr), 1)
    panel_bytes = te.max(math.prod(conv.kernel_shape), 1) * nr * dtypes.itemsize(conv.acc_dtype)
    run_length = te.min(te.max(knob("run_kb", [128, 32, 256]) * 1024 // panel_bytes, 1), count)
    if conv.out_layout == "NCHW":
        run_length = te.min(run_length, MAX_TRANSPOSED_PANELS)

    # A chunk that packs its own panels must be long, to pay for that. So where threads need more
    # tasks, its runs are cut. Otherwise the chunks are, as each run finds a tile's pixels again.
    most_tiles = knob("tiles", [72, 24, 144] if packs_in_tasks else [24, 8, 72])
    chunks = ceildiv(tiles, most_tiles)
    if packs_in_tasks:
        wanted = ceildiv(MIN_TASKS, images * te.max(chunks, 1))
        run_length = te.min(run_length, te.max(count // wanted, 2))
    else:
        wanted = ceildiv(MIN_TASKS, images * ceildiv(count, run_length))
        chunks = te.max(chunks, te.min(wanted, tiles // MIN_TILES))
    return most_tiles, te.derived_size(chunks, "chunks"), te.derived_size(run_length, "run_length")


def _convolve(conv: Conv2d, microkernel: Microkernel, packed: te.Tensor | None) -> te.Tensor:
    """Returns the result. Without `packed` weights, each task packs its own."""
    h, w, F, dtype, image = conv.h, conv.w, conv.filters, conv.acc_dtype, microkernel.image
    groups, nr, lanes = conv.groups, panels.panel_width(conv), panels.output_lanes(conv)
    count, depth = ceildiv(F, nr), math.prod(conv.kernel_shape)
    mr = panels.tile_rows(conv, lambda height, width: height * width)
    is_transposed = conv.out_layout == "NCHW"

    pixels = h.out_size * w.out_size
    tiles = te.derived_size(ceildiv(pixels, mr), "tiles")
    most_tiles, chunks, run_length = _task_sizes(conv, tiles, packs_in_tasks=packed is None)
    runs = te.derived_size(ceildiv(count, run_length), "runs")
    # So many addresses, `pace` elements apart, take a chunk's tiles through the next run once.
    lines = ceildiv(panels.cache_lines(microkernel.unroll * nr, dtype), 4)
    pace = te.derived_size(
        ceildiv(microkernel.unroll * nr * chunks, te.max(tiles * lines, 1)), "pace"
    )

    def weight(own: BufferView, g: Index, first: Index, at: Index, *index: Index) -> te.Expr:
        return own[at, *index] if packed is None else packed(g, first + at, *index)

    @T.macro
    def prefetch(g: Index, ahead: Index, turn: Index, step: Index) -> None:
        for line in T.unroll(lines):
            offset = ((turn * microkernel.steps + step) * lines + line) * pace
            if packed is None:
                panels.prefetch(conv.weights[ahead * nr, 0, 0, offset])
            else:
                panels.prefetch(packed(g, ahead, *[0] * (packed.ndim - 3), offset))

    @T.macro
    def prefetch_tile(Y: BufferView, n: Index, first: Index, top: Index) -> None:
        """Fetches what a tile's epilogue will touch, in a blocked result and its residual."""
        for i in T.unroll(
            0, mr, max(panels.CACHE_LINE_BYTES // (lanes * dtypes.itemsize(Y.dtype)), 1)
        ):
            for vector in T.unroll(nr // lanes):
                at = n, first // lanes + vector, 0, top + i, 0
                panels.prefetch(Y[at])
                if conv.residual is not None:
                    panels.prefetch(conv.residual[at])

    @T.macro
    def finish(Y: BufferView, total: te.Expr, n: Index, g: Index, f: Index, at: Index) -> None:
        if at < pixels and (groups == 1 or f < F):
            panels.store(conv, Y, total, n, g * F + f, at // w.out_size, at % w.out_size)

    @T.macro
    def finish_tile(
        Y: BufferView, acc: BufferView, n: Index, g: Index, panel: Index, top: Index
    ) -> None:
        sums = T.alloc_buffer((mr, nr), dtype, scope="local")
        panels.copy(sums, acc)
        for vector in T.serial(nr // lanes):
            first = vector * lanes
            for i in T.unroll(mr):
                for j in T.vectorized(lanes):
                    finish(Y, sums[i, first + j], n, g, panel * nr + first + j, top + i)

    @T.macro
    def finish_chunk(
        Y: BufferView,
        sums: BufferView,
        at: Index,
        n: Index,
        panel: Index,
        top: Index,
        length: Index,
    ) -> None:
        for vector in T.serial(nr // lanes):
            lane, f = vector * lanes, panel * nr + vector * lanes
            if length >= lanes and f + lanes <= F:
                for step in T.serial(ceildiv(length, lanes)):
                    # The last vector overlaps the one before, as a masked store is slow.
                    first = T.min(step * lanes, length - lanes)
                    for j in T.unroll(lanes):
                        for i in T.vectorized(lanes):
                            finish(Y, sums[at, first + i, lane + j], n, 0, f + j, top + first + i)
            else:
                for j, i in T.grid(lanes, length):
                    finish(Y, sums[at, i, lane + j], n, 0, f + j, top + i)

    @T.macro
    def run_task(Y: BufferView, n: Index, chunk: Index, g: Index, run: Index) -> None:
        first_tile, length = panels.even_share(chunk, chunks, tiles)
        top, length = T.max(first_tile, 0) * mr, T.min(length, most_tiles)
        first, ahead = run * run_length, (run + 1) % runs * run_length
        share = T.min(run_length, count - first)
        own = T.alloc_buffer((run_length if packed is None else 0, depth, nr), dtype)
        sums = T.alloc_buffer((run_length if is_transposed else 0, most_tiles * mr, nr), dtype)
        if packed is None:
            for at in T.serial(share):
                _pack(conv, own, at, (first + at) * nr)
        for tile, at in T.grid(length, share):
            acc = T.alloc_buffer((mr, nr), dtype, scope="local")
            panels.clear(acc)
            if nn.channel_block(conv.out_layout):
                prefetch_tile(Y, n, (first + at) * nr, top + tile * mr)
            look_ahead = partial(prefetch, g, ahead, tile * run_length + at)
            microkernel.multiply(
                acc,
                partial(image.pixel, n, g, top + tile * mr),
                image.kernel_rows(top + tile * mr, mr),
                partial(weight, own, g, first, at),
                look_ahead,
            )
            if is_transposed:
                for i in T.unroll(mr):
                    for j in T.vectorized(nr):
                        sums[at, tile * mr + i, j] = acc[i, j]
            else:
                finish_tile(Y, acc, n, g, first + at, top + tile * mr)
        if is_transposed:
            for at in T.serial(share):
                finish_chunk(Y, sums, at, n, first + at, top, T.min(length * mr, pixels - top))

    @T.macro
    def run_all(Y: BufferView) -> None:
        if image.has_windows:
            for task in T.parallel(conv.batch * chunks * groups * runs):
                n, chunk, g, run = unravel(task, (conv.batch, chunks, groups, runs))
                if n < conv.batch:
                    run_task(Y, n, chunk, g, run)

    weights = conv.weights if packed is None else packed
    return panels.scripted_output(conv, [image.tensor, weights], run_all, conv.X.dtype)


def _weight(conv: Conv2d, f: Index, k: Index) -> te.Expr:
    return conv.weight(f, *unravel(k, conv.kernel_shape)).astype(conv.acc_dtype)


@T.macro
def _pack(conv: Conv2d, run: BufferView, at: Index, first: Index) -> None:
    """Fills `run[at]` with the panel from filter `first`. Its rows keep OIHW's order c, r, q."""
    depth, width, lanes = run.shape[1], run.shape[2], vector_lanes(conv.acc_dtype)
    if first + width <= conv.filters and conv.h.kernel_size > 0 and conv.w.kernel_size > 0:
        for square in T.serial(depth // lanes):
            for vector in T.unroll(width // lanes):
                for i in T.unroll(lanes):
                    for j in T.vectorized(lanes):
                        k, f = square * lanes + i, vector * lanes + j
                        run[at, k, f] = _weight(conv, first + f, k)
        _gather(conv, run, at, first, depth // lanes * lanes)
    else:
        _gather(conv, run, at, first, 0)


@T.macro
def _gather(conv: Conv2d, run: BufferView, at: Index, first: Index, start: Index) -> None:
    for k in T.serial(start, run.shape[1]):
        for f in T.serial(run.shape[2]):
            run[at, k, f] = _weight(conv, first + f, k) if first + f < conv.filters else 0
