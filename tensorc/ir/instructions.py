"""A GPU's instructions are statements that declare their effects, so that passes can order them.

A front end uses the copies and the tensor cores as if each finished at once. The passes of the
`synchronize` phase add the fences, the waits and the mbarriers that make it so.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from tensorc import dtypes

from .buffer import Buffer
from .expr import Address, Load
from .index import ZERO, Index
from .layout import CHUNK_BYTES, OPERAND_A, PANEL_BYTES, WARP_SIZE
from .node import Node, find
from .stmt import Stmt, Store

AMPERE, HOPPER = 80, 90
WARPS_PER_WARPGROUP = 4
WARPGROUP_SIZE = WARPS_PER_WARPGROUP * WARP_SIZE
K_STEP_BYTES = 32  # how much of K one tensor-core instruction multiplies


class Instruction(Stmt):
    """An Instruction touches memory only through the addresses in its `reads` and `writes`.

    Its class gives the lowest CUDA `capability` that has it, how many `threads` must run it
    together, and whether it reaches shared memory through the async proxy, which sees ordinary
    stores only after a `ProxyFence`.
    """

    capability = 0
    threads = 1
    uses_async_proxy = False

    @property
    def reads(self) -> tuple[Address, ...]:
        return ()

    @property
    def writes(self) -> tuple[Address, ...]:
        return ()


def reads(root: Node) -> list[Load]:
    """Returns each element that is read under `root`, or where an instruction's reads start."""
    loads: list[Load] = [one for one in find(root, Load) if not isinstance(one, Address)]
    return loads + [address for one in find(root, Instruction) for address in one.reads]


def writes(root: Node) -> list[Load]:
    """Returns each element that is written under `root`, or where an instruction's writes start."""
    stores = [Load(one.buffer, one.indices) for one in find(root, Store)]
    return stores + [address for one in find(root, Instruction) for address in one.writes]


# Copies


class Move(Instruction):
    """A Move is an instruction that reads only `source`, and writes only `to`."""

    to: Address
    source: Address

    @property
    def reads(self) -> tuple[Address, ...]:
        return (self.source,)

    @property
    def writes(self) -> tuple[Address, ...]:
        return (self.to,)


class Copy(Move):
    """A Copy moves `count` elements in one aligned access. A later `Wait` ends an async one."""

    count: int
    is_asynchronous: bool


@dataclass(frozen=True)
class TensorMap:
    """A TensorMap is TMA's view of a dense tensor. The host makes it, so no pass rewrites it."""

    shape: tuple[Index, ...]
    box: tuple[int, ...]  # what one copy moves: rows of 128 bytes, in the layout `Panels`


class TensorCopy(Move):
    """A TensorCopy has TMA move the box at `coordinates` of the tensor that one address starts."""

    tensor_map: TensorMap
    coordinates: tuple[Index, ...]

    capability = HOPPER
    uses_async_proxy = True

    @property
    def tensor(self) -> Address:
        return self.source if isinstance(self, TensorLoad) else self.to

    @property
    def nbytes(self) -> int:
        return self.tensor_map.box[-2] * PANEL_BYTES


class TensorLoad(TensorCopy):
    """A TensorLoad fills shared memory, with zeros where the box is outside the tensor.

    With several `receivers` it is a multicast, to the same address in each block of the cluster.
    In each, it completes all the bytes of a box at `mbarrier`, which pipelining supplies.
    """

    receivers: int
    mbarrier: Address | None

    def completing(self, mbarrier: Address) -> TensorLoad:
        where = self.to, self.source, self.tensor_map, self.coordinates
        return TensorLoad(*where, self.receivers, mbarrier)


class TensorStore(TensorCopy):
    """A TensorStore writes what of its box is inside the tensor. A later `Wait` ends its reads."""


# Tensor cores. An address of a fragment is that of its corner.


class LoadMatrix(Move):
    """A LoadMatrix is `ldmatrix`, which fills an operand's fragment from shared memory.

    Each lane's `source` is 16 bytes that go to the place that `chunk` gives. They run along K,
    unless it `is_transposed`.
    """

    is_transposed: bool

    capability = AMPERE
    threads = WARP_SIZE

    @classmethod
    def of_tile(cls, to: Address, corner: Address, lane: Index, is_transposed: bool) -> LoadMatrix:
        """Returns the load of the tile that has this corner in shared memory."""
        i, k = cls.chunk(to, lane, is_transposed)
        row = moved(corner, k, i) if is_transposed else moved(corner, i, k)
        return cls(to, row, is_transposed)

    @staticmethod
    def chunk(to: Address, lane: Index, is_transposed: bool) -> tuple[Index, Index]:
        """Returns the row and the K, within the fragment, at which a lane's 16 bytes start."""
        # Each 8 lanes give the rows of one of four matrices, in the order of the registers.
        fast, slow = lane // 8 % 2, lane // 16
        i, k = (fast, slow) if to.buffer.scope == OPERAND_A else (slow, fast)
        i, k = i * 8, k * (CHUNK_BYTES // dtypes.itemsize(to.dtype))
        return (i, k + lane % 8) if is_transposed else (i + lane % 8, k)


class Regroup(Move):
    """A Regroup copies 16×32 of an accumulator to the scope `mma.rows`, by shuffles."""

    capability = AMPERE
    threads = WARP_SIZE


class Mma(Instruction):
    """An Mma adds `a[i, k] * b[j, k]` to 16×16 of an accumulator, in two `mma.sync`."""

    accumulator: Address
    a: Address
    b: Address

    capability = AMPERE
    threads = WARP_SIZE

    @property
    def reads(self) -> tuple[Address, ...]:
        return self.accumulator, self.a, self.b

    @property
    def writes(self) -> tuple[Address, ...]:
        return (self.accumulator,)


class MatrixDescriptor(Node):
    """A MatrixDescriptor is an operand of `wgmma`: a tile of a shared buffer in `Panels`."""

    corner: Address
    is_transposed: bool  # whether K is its first dimension
    panel_bytes: int

    @classmethod
    def of_tile(cls, corner: Address, is_transposed: bool) -> MatrixDescriptor:
        panel = corner.buffer.strides[-3].const
        return cls(corner, is_transposed, panel * dtypes.itemsize(corner.dtype))


class WarpgroupMma(Instruction):
    """A WarpgroupMma is `wgmma`. It multiplies 64 rows of A by `columns` of B, for a step of K.

    Warp `w` of the four adds the product's rows from `16 * w` to its own accumulator.
    """

    accumulator: Address
    a: MatrixDescriptor
    b: MatrixDescriptor
    columns: int

    capability = HOPPER
    threads = WARPGROUP_SIZE
    uses_async_proxy = True

    @property
    def reads(self) -> tuple[Address, ...]:
        return self.accumulator, self.a.corner, self.b.corner

    @property
    def writes(self) -> tuple[Address, ...]:
        return (self.accumulator,)


def start_of(buffer: Buffer) -> Address:
    return Address(buffer, (ZERO,) * len(buffer.shape))


def moved(corner: Address, rows: Index | int, columns: Index | int) -> Address:
    """Returns the address that is so many rows and columns further on."""
    *outer, row, column = corner.indices
    return Address(corner.buffer, (*outer, row + rows, column + columns))


# Ordering


class AsyncKind(StrEnum):
    """A thread keeps a queue of groups for each AsyncKind of instruction."""

    COPY = "copy"
    WGMMA = "wgmma"
    TENSOR_STORE = "tensor_store"


class Commit(Instruction):
    """A Commit makes a group of the thread's instructions of this kind that are in none yet."""

    kind: AsyncKind


class Wait(Instruction):
    """A Wait returns when at most `pending` of the thread's latest groups are unfinished."""

    kind: AsyncKind
    pending: int


class WarpgroupFence(Instruction):
    """A WarpgroupFence orders earlier accesses of an accumulator before the next `wgmma`."""


class WarpgroupDrain(Instruction):
    """A WarpgroupDrain waits for every `wgmma`. No use of these `count` registers crosses it."""

    accumulator: Address
    count: int


class ProxyFence(Instruction):
    """A ProxyFence, and then a barrier, show a thread's shared stores to the async proxy."""


class MbarrierInit(Instruction):
    """An MbarrierInit starts an mbarrier, whose phases each end after `arrivals`."""

    mbarrier: Address
    arrivals: int


class MbarrierInitFence(Instruction):
    """An MbarrierInitFence, and then a barrier, show a thread's new mbarriers to the cluster."""


class MbarrierArrive(Instruction):
    """An MbarrierArrive arrives at this block's mbarrier, or at that of a cluster's `block`."""

    mbarrier: Address
    block: Index | None


class MbarrierExpect(Instruction):
    """An MbarrierExpect arrives, and makes the phase wait for TMA to complete `nbytes` too."""

    mbarrier: Address
    nbytes: int


class MbarrierWait(Instruction):
    """An MbarrierWait returns once the current phase doesn't have this parity. The first has 0."""

    mbarrier: Address
    parity: Index


class NamedBarrier(Instruction):
    """A NamedBarrier is a barrier for `count` of the block's threads."""

    count: int


class ClusterBarrier(Instruction):
    """A ClusterBarrier is a barrier for all the threads of a cluster."""


class SetMaxRegisters(Instruction):
    """A SetMaxRegisters is `setmaxnreg`, by which warpgroups trade the registers of a block."""

    count: int
    is_increase: bool
