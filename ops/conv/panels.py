"""The CPU algorithms for any layout multiply a few pixels by a panel of filters, in registers.

A panel's weights are packed with its filters last, whatever the knobs are, so constant weights are
packed once.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from registry import get_config
from tensorc import dtypes, nn, te
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.nn import Conv2d
from tensorc.schedules import CACHE_LINE_BYTES as CACHE_LINE_BYTES
from tensorc.schedules import microkernel_tiles, vector_lanes
from tensorc.schedules import prefetch as prefetch

from ..schedules import knob, scripted
from ..shapes import Index, ceildiv

Sizes: TypeAlias = Mapping[str, int]
_T = TypeVar("_T", int, str)

MIN_TILE_ROWS = 4  # with fewer, a multiply waits for the last one into its accumulator
ROW_WIDTHS = [1, 3, 5, 7]  # of the kernels whose rows can be unrolled


def panel_width(conv: Conv2d) -> int:
    """Returns the filters in a panel, which are whole blocks of a blocked result."""
    return max(microkernel_tiles(conv.acc_dtype)[0][1], nn.channel_block(conv.out_layout) or 1)


def most_rows(conv: Conv2d) -> int:
    """Returns the rows of the tallest register tile for a panel."""
    tallest, width = microkernel_tiles(conv.acc_dtype)[0]
    return tallest * width // panel_width(conv)


def output_lanes(conv: Conv2d) -> int:
    return nn.channel_block(conv.out_layout) or vector_lanes(conv.acc_dtype)


def sized_knob(name: str, values: Sequence[_T], default: Callable[[Sizes], _T]) -> _T:
    """Declares a knob whose untuned value depends on the call's sizes."""
    config = get_config()
    others = config.presets
    config.presets = lambda sizes: [{**others(sizes)[0], name: default(sizes)}]
    return knob(name, values)


def kernel_row_unroll() -> int:
    """Declares the knob for the taps that are unrolled, which by default are a usual row's."""
    return sized_knob("unroll", ROW_WIDTHS, lambda s: s["KW"] if s["KW"] in ROW_WIDTHS else 1)


def output_size(conv: Conv2d, sizes: Sizes) -> list[int]:
    """Returns the output's height and width at a call's sizes."""
    return [
        (sizes[name] + sum(dim.padding) - dim.dilation * (sizes[f"K{name}"] - 1) - 1) // dim.stride
        + 1
        for name, dim in (("H", conv.h), ("W", conv.w))
    ]


def tile_rows(conv: Conv2d, count: Callable[[int, int], int]) -> int:
    """Declares the knob for a register tile's rows, whose default leaves the fewest spare.

    `count` gives the number of rows to cover, from the output's height and width.
    """
    most = most_rows(conv)
    choices = range(most, max(min(most, MIN_TILE_ROWS), most // 2) - 1, -1)

    def default(sizes: Sizes) -> int:
        total = count(*output_size(conv, sizes))
        # A shorter tile loads more for each multiply.
        return min(choices, key=lambda rows: ceildiv(total, rows) * (4 * rows + 1))

    return sized_knob("rows", list(choices), default)


def even_share(index: Index, parts: Index, total: Index) -> tuple[Index, Index]:
    """Returns the first and the count of one of several nearly equal parts."""
    first = index * total // parts
    return first, (index + 1) * total // parts - first


def cache_lines(elements: int, dtype: str) -> int:
    return ceildiv(elements * dtypes.itemsize(dtype), CACHE_LINE_BYTES)


def schedule_copy(stage: te.Stage) -> None:
    """Gives a copy's outer axes to threads, and its last to vectors."""
    *outer, inner = stage.op.axis
    stage.parallel(stage.fuse(*outer[: 2 if len(outer) == 3 else 3]))
    stage.vectorize(inner)


@T.macro
def clear(tile: BufferView) -> None:
    for i in T.unroll(tile.shape[0]):
        for j in T.vectorized(tile.shape[1]):
            tile[i, j] = 0


@T.macro
def copy(to: BufferView, tile: BufferView) -> None:
    """Copies a tile out of its registers, where it can stay only while its indices are constant."""
    for i in T.unroll(tile.shape[0]):
        for j in T.vectorized(tile.shape[1]):
            to[i, j] = tile[i, j]


@T.macro
def store(
    conv: Conv2d, Y: BufferView, total: te.Expr, n: Index, o: Index, y: Index, x: Index
) -> None:
    """Stores the epilogue of a sum, or the 0 of a spare lane, or past the last block nothing."""
    channels, at = conv.filters * conv.groups, nn.image_index(conv.out_layout, n, o, y, x)
    if nn.channel_block(conv.out_layout):
        if at[1] < Y.shape[1]:
            Y[at] = conv.epilogue(total, n, o, y, x) if o < channels else 0
    elif o < channels:
        Y[at] = conv.epilogue(total, n, o, y, x)


def scripted_output(
    conv: Conv2d, reads: Sequence[te.Tensor], script: Callable[[BufferView], None], dtype: str
) -> te.Tensor:
    """Defines the result as what a macro writes, from these tensors and those of the epilogue."""
    shape = nn.image_shape(conv.out_layout, *conv.nchw_out_shape)
    return scripted(shape, [*reads, *conv.inputs[2:]], script, "Y", dtype)


def check_as_direct_sum(conv: Conv2d) -> None:
    """Has the tuner hold all algorithms to a direct sum's tolerance, when this one is the first."""
    get_config().checked_as = [*conv.inputs, conv.output(conv.sums())]
