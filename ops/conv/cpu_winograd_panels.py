"""With vectors of channels, Winograd's algorithm takes any layout. It is mainly for constants.

A task transforms a chunk of patches, multiplies them by each panel of the transformed filters, and
transforms the products back, so all but the filters stay in its cache. A small image has too few
chunks for the threads, which then share each chunk: first by its channels, and then by panels.

Indices are `at` for a patch, (a, b) for a position in it once transformed, and (i, j) for one of
its outputs. With a dilation, the pixels of a patch lie that far apart, and so do its outputs.
"""

from collections.abc import Callable
from typing import TypeVar

from tensorc import nn, te
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.nn import Conv2d, Ints
from tensorc.schedules import register_tile, vector_lanes

from ..schedules import Scheduled, knob
from ..shapes import Index, ceildiv, round_up, unravel
from . import panels
from .winograd import Matrix, Winograd, matvec, transform

MIN_TASKS = 8  # for threads to share
CHUNK_TILES = 5
FEW_FILTERS = 128  # So few don't pay for reading the patches that another core has transformed.
MIN_CHANNELS, MIN_FILTERS = 16, 8  # With fewer, the transforms cost more than they save.
MAX_KERNELS_PER_PIXEL = 64  # for filters that each call transforms
MAX_EXACT_CHANNELS = 512  # Beyond that, F(4×4)'s sums of small integers may round.

_Length = TypeVar("_Length", int, Index)


def _has_patches(
    step: int, least: int, C: int, H: int, W: int, F: int, dilation: Ints, **sizes: object
) -> bool:
    """With fewer patches, the time goes in reading the filters, which a transform makes larger."""
    if not (sizes["KH"] == 3 and sizes["KW"] == 3 and C >= MIN_CHANNELS and F >= MIN_FILTERS):
        return False
    # Each phase of a dilation is a small image of its own, which may leave much of a patch spare.
    gaps = zip((H, W), nn.repeat(dilation, 2), strict=True)
    fills_patches = all(gap == 1 or 3 * step * _patches(n, step, gap) <= 4 * n for n, gap in gaps)
    return fills_patches and ceildiv(H, step) * ceildiv(W, step) >= least


def _patches(length: _Length, m: int, dilation: int) -> _Length:
    """Returns how many patches of `m` outputs cover an axis."""
    return ceildiv(length, m * dilation) * dilation


def _first_output(patch: Index, m: int, dilation: int) -> Index:
    return patch // dilation * m * dilation + patch % dilation


def suits_2x2(**sizes: int) -> bool:
    return _has_patches(2, 9, **sizes)


def suits_4x4(**sizes: int) -> bool:
    return _has_patches(4, 9, **sizes) and sizes["C"] <= MAX_EXACT_CHANNELS


def suits_strided(**sizes: int) -> bool:
    return _has_patches(4, 25, **sizes)


def suits_strided_plain(**sizes: int) -> bool:
    """Each call transforms the filters, which only more patches pay for, the more there are."""
    return _has_patches(4, 49, **sizes) and (
        sizes["C"] * sizes["F"] <= MAX_KERNELS_PER_PIXEL * sizes["H"] * sizes["W"]
    )


def _inside(first: Index, gap: int, count: int, length: Index) -> tuple[Index, Index]:
    """Returns the range of the `count` pixels from `first`, `gap` apart, that an axis has."""
    return te.max(ceildiv(-first, gap), 0), te.min(count, ceildiv(length - first, gap))


def schedule_winograd_panels(conv: Conv2d, winograd: Winograd) -> Scheduled:
    panels.check_as_direct_sum(conv)
    lanes = nn.channel_block(conv.layout) or vector_lanes(conv.acc_dtype)
    blocks, U = ceildiv(conv.channels, lanes), _transform_filters(conv, winograd.G, lanes)
    image = conv.X
    if conv.layout == "NCHW":  # Patches overlap, so transposing them would cost more.
        shape = conv.batch, blocks, conv.h.in_size, conv.w.in_size, lanes
        image = te.compute(
            shape,
            lambda n, b, y, x, c: te.if_then_else(
                b * lanes + c < conv.channels, conv.X[n, b * lanes + c, y, x], 0
            ),
            "blocked",
        )
    Y = _convolve(conv, winograd, image, U, lanes)
    s = te.create_schedule(Y.op)
    _schedule_filters(s, U)
    if image is not conv.X:
        n, b, y, x, c = image.op.axis
        s[image].parallel(s[image].fuse(n, b))
        s[image].unroll(s[image].split(s[image].fuse(y, x), lanes)[1])
        s[image].vectorize(c)
    return s, [*conv.inputs, Y]


def _transform_filters(conv: Conv2d, G: Matrix, lanes: int) -> te.Tensor:
    """Defines a matrix for each panel and position, with a row for each channel of whole blocks."""
    size, nr, C = len(G), panels.panel_width(conv), conv.channels
    count, last = ceildiv(conv.filters, nr), te.max(C - 1, 0)

    def tap(panel: Index, c: Index, r: Index, q: Index, f: Index) -> te.Expr:
        value = conv.weight(panel * nr + f, c, r, q).astype(conv.acc_dtype)
        return te.if_then_else(panel * nr + f < conv.filters, value, 0)

    packed = te.compute((count, *conv.kernel_shape, nr), tap, "packed")
    # Unlike a read under a condition, this one has its bounds checked once, before the work.
    kernels = te.compute((count, last + 1, 3, 3, nr), lambda *index: packed[index], "kernels")

    def transformed(panel: Index, at: Index, c: Index, f: Index) -> te.Expr:
        c = te.min(c, last)  # The last block's spare channels are multiplied by zeros.
        return transform(G, at // size, at % size, lambda r, q: kernels[panel, c, r, q, f])

    return te.compute((count, size * size, round_up(C, lanes), nr), transformed, "filters")


def _schedule_filters(s: te.Schedule, U: te.Tensor) -> None:
    """Schedules `_transform_filters`, for weights that aren't constant."""
    (kernels,) = U.op.input_tensors
    (packed,) = kernels.op.input_tensors
    s[kernels].compute_inline()
    panel, at, c, f = U.op.axis
    lanes = vector_lanes(U.dtype)
    vector, lane = s[U].split(f, lanes)
    register_tile(s[U], [panel, c], [at, vector], lane)
    s[U].parallel(panel)
    panel, *taps, f = packed.op.axis
    square, vector, row, lane = s[packed].tile(s[packed].fuse(*taps), f, lanes, lanes)
    register_tile(s[packed], [panel, square, vector], [row], lane)
    s[packed].parallel(panel)


def _column(matrix: Matrix, i: Index, source: BufferView, j: Index, *rest: Index) -> te.Expr:
    """Returns element (i, j) of `matrix @ source`."""
    return matvec(matrix, i, lambda k: source[k, j, *rest])


def _row(matrix: Matrix, i: Index, source: BufferView, j: Index, lane: Index) -> te.Expr:
    """Returns element (i, j) of `source @ matrix.T`."""
    return matvec(matrix, j, lambda k: source[i, k, lane])


def _shares_panels(conv: Conv2d, patches: Callable[[int, int], int]) -> bool:
    """Declares the knob for what threads share, whose default is chunks if there are enough."""

    def default(sizes: panels.Sizes) -> str:
        tiles = ceildiv(patches(*panels.output_size(conv, sizes)), panels.most_rows(conv))
        chunks = sizes["N"] * ceildiv(tiles, CHUNK_TILES)
        is_worth_it = chunks < MIN_TASKS and sizes["F"] > FEW_FILTERS
        return "panels" if chunks == 1 or is_worth_it else "chunks"

    return panels.sized_knob("threads", ["chunks", "panels"], default) == "panels"


def _convolve(
    conv: Conv2d, winograd: Winograd, image: te.Tensor, U: te.Tensor, lanes: int
) -> te.Tensor:
    """Returns the result, from an image with `lanes` channels together and transformed filters."""
    (B_T, _, A_T, scale), h, w, dtype = winograd, conv.h, conv.w, conv.acc_dtype
    m, size, C, out_lanes = len(A_T), len(B_T), conv.channels, panels.output_lanes(conv)
    count, blocks, nr = U.shape[0], ceildiv(C, lanes), panels.panel_width(conv)
    dy, dx = h.dilation, w.dilation

    def patches(height: int, width: int) -> int:
        return _patches(height, m, dy) * _patches(width, m, dx)

    mr, shares_panels = panels.tile_rows(conv, patches), _shares_panels(conv, patches)
    each_chunk, each_panel = (T.serial, T.parallel) if shares_panels else (T.parallel, T.serial)
    down, across = (te.derived_size(_patches(d.out_size, m, d.dilation), "patches") for d in (h, w))
    tiles = te.derived_size(ceildiv(down * across, mr), "tiles")
    most = knob("tiles", [CHUNK_TILES, 3, 10])
    needed = ceildiv(tiles, most)
    even = te.min(round_up(needed, 2), needed * 2 - 1)  # or 1
    chunks = te.derived_size(needed if shares_panels else even, "chunks")
    # So many addresses, `pace` elements apart, take a chunk's tiles through the next matrix once.
    lines = ceildiv(panels.cache_lines(lanes * nr, dtype), 2)
    pace = te.derived_size(ceildiv(lanes * nr * chunks, te.max(tiles * lines, 1)), "pace")

    def corner(at: Index) -> tuple[Index, Index]:
        return _first_output(at // across, m, dy), _first_output(at % across, m, dx)

    def pixel(n: Index, block: Index, y: Index, x: Index, lane: Index) -> te.Expr:
        at = (n, y, x, block * lanes + lane) if conv.layout == "NHWC" else (n, block, y, x, lane)
        return image[at].astype(dtype)

    @T.macro
    def transform_patch(V: BufferView, n: Index, block: Index, row: Index, at: Index) -> None:
        y, x = corner(at)
        top, left = y * h.stride - h.padding[0], x * w.stride - w.padding[0]
        d = T.alloc_buffer((size, size, lanes), dtype, scope="local")
        is_inside = 0 <= top < h.in_size - (size - 1) * dy
        is_inside = is_inside and 0 <= left < w.in_size - (size - 1) * dx
        if is_inside and (block + 1) * lanes <= C:
            for r in T.unroll(size):
                for q in T.unroll(size):
                    for c in T.vectorized(lanes):
                        d[r, q, c] = pixel(n, block, top + r * dy, left + q * dx, c)
        else:
            for r in T.unroll(size):
                for q in T.unroll(size):
                    for c in T.vectorized(lanes):
                        d[r, q, c] = 0
            for r in T.serial(*_inside(top, dy, size, h.in_size)):
                for q in T.serial(*_inside(left, dx, size, w.in_size)):
                    for c in T.vectorized(lanes):
                        if block * lanes + c < C:
                            d[r, q, c] = pixel(n, block, top + r * dy, left + q * dx, c)
        half = T.alloc_buffer((size, size, lanes), dtype, scope="local")
        for q in T.unroll(size):
            for a in T.unroll(size):
                for c in T.vectorized(lanes):
                    half[a, q, c] = _column(B_T, a, d, q, c)
        for a in T.unroll(size):
            for b in T.unroll(size):
                for c in T.vectorized(lanes):
                    V[a * size + b, block, row, c] = _row(B_T, a, half, b, c)

    @T.macro
    def multiply(M: BufferView, V: BufferView, panel: Index, at: Index, tile: Index) -> None:
        acc = T.alloc_buffer((mr, nr), dtype, scope="local")
        panels.clear(acc)
        for block in T.serial(blocks):
            for c in T.unroll(lanes):
                for i in T.unroll(mr):
                    for f in T.vectorized(nr):
                        weight = U[panel, at, block * lanes + c, f]
                        acc[i, f] += V[at, block, tile * mr + i, c] * weight
            for line in T.unroll(lines):
                offset = ((tile * blocks + block) * lines + line) * pace
                panels.prefetch(U[panel, at + 1, 0, offset])
        for i in T.unroll(mr):
            for f in T.vectorized(nr):
                M[at // size, at % size, tile * mr + i, f] = acc[i, f]

    @T.macro
    def transform_products(
        Y: BufferView, M: BufferView, row: Index, first: Index, n: Index, o: Index, at: Index
    ) -> None:
        half = T.alloc_buffer((m, size, out_lanes), dtype, scope="local")
        for b in T.unroll(size):
            for i in T.unroll(m):
                for f in T.vectorized(out_lanes):
                    half[i, b, f] = _column(A_T, i, M, b, row, first + f)
        sums = T.alloc_buffer((m, m, out_lanes), dtype, scope="local")
        for i in T.unroll(m):
            for j in T.unroll(m):
                for f in T.vectorized(out_lanes):
                    sums[i, j, f] = _row(A_T, i, half, j, f) / scale
        top, left = corner(at)
        for i in T.serial(T.min(m, ceildiv(h.out_size - top, dy))):
            y = top + i * dy
            if conv.out_layout == "NCHW":
                for f in T.unroll(out_lanes):
                    for j in T.vectorized(m):
                        if left + j * dx < w.out_size:
                            panels.store(conv, Y, sums[i, j, f], n, o + f, y, left + j * dx)
            else:
                for j in T.unroll(m):
                    for f in T.vectorized(out_lanes):
                        if left + j * dx < w.out_size:
                            panels.store(conv, Y, sums[i, j, f], n, o + f, y, left + j * dx)

    @T.macro
    def run_chunk(Y: BufferView, n: Index, chunk: Index) -> None:
        first_tile, length = panels.even_share(chunk, chunks, tiles)
        first, length = T.max(first_tile, 0) * mr, T.min(length, most)
        # The spare block and row keep a patch's positions from sharing the sets of the L1 cache.
        V = T.alloc_buffer((size * size, blocks + 1, most * mr + 1, lanes), dtype)
        if shares_panels:
            for block in T.parallel(blocks):
                for row in T.serial(length * mr):
                    transform_patch(V, n, block, row, first + row)
        else:
            for row, block in T.grid(length * mr, blocks):
                transform_patch(V, n, block, row, first + row)
        for panel in each_panel(count):
            M = T.alloc_buffer((size, size, most * mr + 1, nr), dtype)
            for position, tile in T.grid(size * size, length):
                multiply(M, V, panel, position, tile)
            for row, vector in T.grid(length * mr, nr // out_lanes):
                lane = vector * out_lanes
                if first + row < down * across:
                    transform_products(Y, M, row, lane, n, panel * nr + lane, first + row)

    @T.macro
    def run_all(Y: BufferView) -> None:
        assert h.kernel_size == 3 and w.kernel_size == 3, "this algorithm needs a 3×3 kernel"
        if down > 0 and across > 0 and chunks > 0:
            for task in each_chunk(conv.batch * chunks):
                n, chunk = unravel(task, (conv.batch, chunks))
                if n < conv.batch:
                    run_chunk(Y, n, chunk)

    return panels.scripted_output(conv, [image, U], run_all, conv.X.dtype)
