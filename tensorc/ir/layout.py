"""A layout says where each element of a buffer is in its memory.

Indices stay logical until `flatten_buffers` applies the layout. The layouts for GPUs rearrange only
the last two dimensions, so a pass may add a first one, as pipelining does for its stages.
"""

from dataclasses import dataclass

from .index import ONE, ZERO, Index, as_index, ceildiv

Indices = tuple[Index, ...]

WARP_SIZE = 32
CHUNK_BYTES = 16  # the unit that a swizzle moves, and the widest access of a thread
PANEL_BYTES = 128  # as wide as all the banks of shared memory
PANEL_PERIOD = PANEL_BYTES // CHUNK_BYTES  # the rows after which a swizzle repeats
FRAGMENT_SCOPES = ("mma.a", "mma.b", "mma.accumulator", "mma.rows")
OPERAND_A, OPERAND_B, MMA_ACCUMULATOR, MMA_ROWS = FRAGMENT_SCOPES
FRAGMENT_ROWS = 16


@dataclass(frozen=True, kw_only=True)
class Layout:
    """A plain Layout is row-major. A subclass first maps indices to those of another shape."""

    # (dimension, factor, offset): its stride is padded until `stride % factor == offset`.
    # Dimensions count back from the last, which is -1.
    alignments: tuple[tuple[int, int, int], ...] = ()

    def stored_shape(self, shape: Indices) -> Indices:
        return shape

    def position(self, indices: Indices, shape: Indices) -> Indices:
        """Returns an element's indices in `stored_shape`."""
        return indices

    def strides(self, shape: Indices) -> Indices:
        """Returns the strides of `stored_shape`."""
        strides, stride = [], ONE
        for at, length in enumerate(reversed(self.stored_shape(shape)), 1):
            for dimension, factor, offset in self.alignments:
                if dimension == -at:
                    stride += (offset - stride) % factor
            strides.append(stride)
            stride *= length
        return tuple(reversed(strides))

    def size(self, shape: Indices) -> Index:
        """Returns how many elements the memory has room for."""
        return self.stored_shape(shape)[0] * self.strides(shape)[0] if shape else ONE


@dataclass(frozen=True)
class Strided(Layout):
    """A Strided layout is that of a caller's view, which isn't empty and has contiguous rows."""

    outer: Indices  # the strides of all dimensions but the last

    def strides(self, shape: Indices) -> Indices:
        return (*self.outer, ONE)

    def size(self, shape: Indices) -> Index:
        pairs = zip(shape, self.strides(shape), strict=True)
        return sum(((length - 1) * stride for length, stride in pairs), ONE)


@dataclass(frozen=True)
class Rotated(Layout):
    """A Rotated layout turns each row by some chunks, which avoids bank conflicts."""

    itemsize: int

    def stored_shape(self, shape: Indices) -> Indices:
        chunk = CHUNK_BYTES // self.itemsize
        return (*shape[:-1], ceildiv(shape[-1], chunk) * chunk)

    def position(self, indices: Indices, shape: Indices) -> Indices:
        *outer, row, column = indices
        chunk = CHUNK_BYTES // self.itemsize
        chunks = ceildiv(shape[-1], chunk)
        rows_per_rotation = max(1, PANEL_PERIOD // (chunks.value or PANEL_PERIOD))
        rotation = row % PANEL_PERIOD // rows_per_rotation
        return (*outer, row, (column // chunk + rotation) % chunks * chunk + column % chunk)


@dataclass(frozen=True)
class Panels(Layout):
    """Panels are the 128-byte swizzle, in which `wgmma` and TMA address shared memory.

    A matrix is cut into panels of 128-byte rows. The number of each chunk of a row is XORed with
    that of the row, modulo 8.
    """

    itemsize: int

    @property
    def width(self) -> int:
        """This is the number of columns in a panel."""
        return PANEL_BYTES // self.itemsize

    def stored_shape(self, shape: Indices) -> Indices:
        *outer, rows, columns = shape
        rows = ceildiv(rows, PANEL_PERIOD) * PANEL_PERIOD
        return (*outer, ceildiv(columns, self.width), rows, as_index(self.width))

    def position(self, indices: Indices, shape: Indices) -> Indices:
        *outer, row, column = indices
        chunk = CHUNK_BYTES // self.itemsize
        bits = [(column // chunk // bit + row // bit) % 2 * bit for bit in (1, 2, 4)]
        return (*outer, column // self.width, row, sum(bits, ZERO) * chunk + column % chunk)


@dataclass(frozen=True)
class Fragments(Layout):
    """Fragments spread a matrix over the registers of a warp, as tensor cores take and give it.

    Quad `q` of the 8 quads of lanes holds the rows `q`, `q + 8` and so on, and its four lanes take
    turns at runs of columns. An offset picks one of a lane's own values. Both operands are indexed
    `[row or column, k]`.
    """

    scope: str  # one of FRAGMENT_SCOPES
    itemsize: int

    @property
    def run(self) -> int:
        """This is how many neighbours in a row a lane holds."""
        return {MMA_ACCUMULATOR: 2, MMA_ROWS: 8}.get(self.scope, 4 // self.itemsize)

    @property
    def tile(self) -> tuple[int, int]:
        """This is the shape of one fragment."""
        return FRAGMENT_ROWS, self.run * (4 if self.scope == MMA_ROWS else 8)

    def lane(self, row: Index, column: Index) -> Index:
        """Returns the lane that holds an element."""
        return row % 8 * 4 + column // self.run % 4

    def element(self, lane: Index, i: Index, j: Index, step: Index) -> tuple[Index, Index]:
        """Returns the row and the column of a step of a lane's run `j`, in its row `i`."""
        return i * 8 + lane // 4, (j * 4 + lane % 4) * self.run + step

    def stored_shape(self, shape: Indices) -> Indices:
        (*outer, rows, columns), (height, width) = shape, self.tile
        per_lane = as_index(height * width // WARP_SIZE)
        return (*outer, ceildiv(rows, height), ceildiv(columns, width), per_lane)

    def position(self, indices: Indices, shape: Indices) -> Indices:
        (*outer, row, column), (height, width) = indices, self.tile
        i, j, runs = row % height // 8, column % width // (4 * self.run), width // (4 * self.run)
        # B's registers advance along K first, which makes them those of two instructions in turn.
        number = i * runs + j if self.scope == OPERAND_B else j * 2 + i
        return (*outer, row // height, column // width, number * self.run + column % self.run)


ROW_MAJOR = Layout()
