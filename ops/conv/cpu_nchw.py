"""The direct NCHW convolution on a CPU has register tiles of some filters by some pixel vectors.

The weights are read in place, and the result needs no change of layout.
"""

from tensorc import Target, te
from tensorc.nn import Conv2d, SpatialDim
from tensorc.schedules import register_tile, vector_lanes

from ..matmul.cpu import short_tiles
from ..schedules import AttachPoint, Scheduled, knob
from ..shapes import Index, ceildiv

UNBLOCKED = 0  # a block that is as long as its axis


class FlatImage:
    """A FlatImage is a copy of the input in which each kernel position reads one contiguous run.

    The image is padded, and split by its stride into phases. With each phase's rows laid end to
    end, output (y, x) stands at `y * pitch + x`, and a kernel position only adds an offset. So
    vectors run on across the ends of rows, however short those are, at the cost of a few columns
    that are thrown away. A tile may read `overrun` elements past the last output.
    """

    def __init__(self, conv: Conv2d, h: SpatialDim, w: SpatialDim, overrun: int) -> None:
        self._h, self._w = h, w
        self._halos = halo_h, halo_w = [
            te.derived_size(te.max(dim.halo, 0) // dim.stride, "reach") for dim in (h, w)
        ]
        self._phases = [te.min(te.max(dim.halo + 1, 1), dim.stride) for dim in (h, w)]
        # One row's right padding can be the next row's left.
        shared_padding = min(w.padding) if w.stride == 1 else 0
        extra_columns = te.derived_size(te.max(halo_w - shared_padding, 0), "extra_columns")
        self.pitch = pitch = te.max(w.out_size + extra_columns, halo_w + 1)
        self.length = h.out_size * pitch
        spare_rows = te.derived_size(te.max(ceildiv(halo_w + overrun, pitch), 1), "spare_rows")
        rows = h.out_size + halo_h + spare_rows
        planes = conv.batch, conv.channels * conv.groups

        self._padded = te.compute(
            (*planes, rows * h.stride, pitch * w.stride),
            lambda n, c, y, x: conv.padded(n, c, y, x).astype(conv.acc_dtype),
            "padded",
        )
        self._by_phase = te.compute(
            (*planes, *self._phases, rows, pitch),
            lambda n, c, a, b, y, x: self._padded[n, c, y * h.stride + a, x * w.stride + b],
            "planes",
        )
        self._flat = te.compute(
            (*planes, *self._phases, rows * pitch),
            lambda n, c, a, b, at: self._by_phase[n, c, a, b, at // pitch, at % pitch],
            "flat",
        )

    def read(self, n: Index, c: Index, r: Index, q: Index, position: Index) -> te.Expr:
        """Returns the input at kernel position (r, q), for the output at this flat position."""
        h, w = self._h, self._w
        y, x = r * h.dilation, q * w.dilation
        # The limits change nothing, but show the compiler that every read is in bounds.
        row, column = te.min(y // h.stride, self._halos[0]), te.min(x // w.stride, self._halos[1])
        phase_h = te.min(y % h.stride, self._phases[0] - 1)
        phase_w = te.min(x % w.stride, self._phases[1] - 1)
        return self._flat[n, c, phase_h, phase_w, position + row * self.pitch + column]

    def schedule(self, s: te.Schedule, at: AttachPoint, parallel: bool) -> None:
        s[self._flat].compute_inline()
        stage = s[self._by_phase]
        stage.compute_at(*at)
        _, c, phase_h, phase_w, y, x = stage.op.axis
        stage.reorder(c, y, phase_h, phase_w, x)
        stage.vectorize(x)
        # Whole vectors of a row are cheaper to pad than every other element of it.
        if self._w.stride > 1 and any(self._w.padding):
            s[self._padded].compute_at(stage, c)
            s[self._padded].vectorize(self._padded.op.axis[-1])
        else:
            s[self._padded].compute_inline()
        if parallel:
            stage.parallel(c)


def schedule_nchw(conv: Conv2d) -> Scheduled:
    # The wide tile is for images of few vectors, such as 7×7.
    wide_tile = (Target.current().vector_registers - 1) // 5, 4 * vector_lanes(conv.acc_dtype)
    tile = knob("tile", [*short_tiles(conv.acc_dtype), wide_tile])
    return _schedule(
        conv,
        tile,
        block_f=tile[0] * knob("filter_tiles", [6, 2, 4, 8, 11, 22]),
        block_h=knob("rows", [28, 7, 14, 56, UNBLOCKED]),
        block_c=knob("channels", [64, 16, 32, 128, UNBLOCKED]),
        threads=knob("threads", ["blocks", "images"] if conv.groups == 1 else ["images", "blocks"]),
    )


def schedule_depthwise_nchw(conv: Conv2d) -> Scheduled:
    """Takes one filter at a time, for groups with too few filters to fill a tile."""
    tile = 1, vector_lanes(conv.acc_dtype) * knob("vectors", [4, 8, 2, 12])
    block_h = knob("rows", [UNBLOCKED, 16])
    return _schedule(conv, tile, UNBLOCKED, block_h, UNBLOCKED, threads="images")


def _schedule(
    conv: Conv2d, tile: tuple[int, int], block_f: int, block_h: int, block_c: int, threads: str
) -> Scheduled:
    (tile_filters, tile_pixels), lanes = tile, vector_lanes(conv.acc_dtype)
    image = FlatImage(conv, conv.h, conv.w, overrun=lanes)
    weights = te.compute(
        conv.weights.shape, lambda *i: conv.weights[i].astype(conv.acc_dtype), "widened"
    )
    c, r, q = conv.reduce_axes()

    def element(n: Index, g: Index, f: Index, at: Index) -> te.ExprLike:
        pixel = image.read(n, g * conv.channels + c, r, q, at)
        return te.sum(weights[g * conv.filters + f, c, r, q] * pixel, [c, r, q])

    acc = te.compute((conv.batch, conv.groups, conv.filters, image.length), element, "sums")
    Y = conv.output(lambda n, o, y, x: acc(n, *conv.group_and_filter(o), y * image.pitch + x))
    s = te.create_schedule(Y.op)
    if weights.dtype == conv.weights.dtype:
        s[weights].compute_inline()

    n, o, y, x = Y.op.axis
    g, f = s[Y].split(o, nparts=conv.groups)
    f_block, f_inner = s[Y].split(f, block_f or f.extent)
    y_block, y_inner = s[Y].split(y, block_h or y.extent)
    s[Y].reorder(n, g, y_block, f_block, f_inner, y_inner, x)
    images, blocks = s[Y].fuse(n, g), s[Y].fuse(y_block, f_block)
    s[Y].parallel(images if threads == "images" else blocks)
    s[Y].vectorize(x)
    image.schedule(s, (s[Y], images), parallel=threads == "blocks")

    s[acc].compute_at(s[Y], blocks)
    f_tile, row = s[acc].split(acc.op.axis[2], tile_filters)
    pixel_tile, pixel = s[acc].split(acc.op.axis[3], tile_pixels)
    vector, lane = s[acc].split(pixel, lanes)
    c_block, c_inner = s[acc].split(c, block_c or c.extent)
    # The kernel's loops can be unrolled only where the code is made for one shape.
    match knob("innermost", ["channels", "kernel", "kernel_row"]):
        case "channels":
            c_group, c_step = s[acc].split(c_inner, 2)
            serial, unrolled = [r, q, c_group], [c_step]
        case "kernel":
            serial, unrolled = [c_inner], [r, q]
        case _:
            serial, unrolled = [c_inner, r], [q]
    # The inner loop's operands stay in registers, so the shorter of these two goes inside.
    unrolled += [row, vector] if tile_filters * lanes >= tile_pixels else [vector, row]
    register_tile(s[acc], [c_block, pixel_tile, f_tile, *serial], unrolled, lane)
    return s, [*conv.inputs, Y]
