"""This pass refuses tensor-core code that a GPU would get wrong, from a schedule or a script."""

from tensorc import dtypes, ir
from tensorc.arith.facts import Facts
from tensorc.arith.simplify import simplify
from tensorc.errors import ScheduleError
from tensorc.lowering.loop_program import LoopProgram
from tensorc.lowering.loop_utils import allocations, descend
from tensorc.target import Gpu


def check_instructions(program: LoopProgram) -> LoopProgram:
    """Checks that the GPU has each instruction, and that operands are where it expects them."""
    assert program.target.gpu
    for launch in ir.find(program.body, ir.Launch):
        _Checker(launch).check(program.target.gpu, program.facts)
    return program


def spans(instruction: ir.Instruction) -> list[tuple[ir.Address, ir.Address]]:
    """Returns the first and the last element of each operand, as one lane's instruction has it."""

    def span(first: ir.Address, rows: int, columns: int) -> tuple[ir.Address, ir.Address]:
        return first, ir.moved(first, rows - 1, columns - 1)

    def tile(corner: ir.Address) -> tuple[ir.Address, ir.Address]:
        assert isinstance(corner.buffer.layout, ir.Fragments)
        return span(corner, *corner.buffer.layout.tile)

    def matrix(operand: ir.MatrixDescriptor, rows: int) -> tuple[ir.Address, ir.Address]:
        k = ir.K_STEP_BYTES // dtypes.itemsize(operand.corner.dtype)
        return span(operand.corner, *(k, rows) if operand.is_transposed else (rows, k))

    match instruction:
        case ir.LoadMatrix(to, row):
            return [tile(to), span(row, 1, ir.CHUNK_BYTES // dtypes.itemsize(row.dtype))]
        case ir.Mma():
            return [tile(corner) for corner in instruction.reads]
        case ir.WarpgroupMma(sums, a, b, columns):
            rows = ir.FRAGMENT_ROWS
            left = matrix(a, rows * ir.WARPS_PER_WARPGROUP)
            return [span(sums, rows, columns), left, matrix(b, columns)]
    assert not instruction.reads, f"a script can't have `{instruction}`"
    return []


class _Checker:
    def __init__(self, launch: ir.Launch) -> None:
        self.launch = launch
        self.lane, self.warp = launch.threads[3:5]

    def check(self, gpu: Gpu, facts: Facts) -> None:
        launch, instructions = self.launch, ir.find(self.launch, ir.Instruction)
        lanes, warps = (length.value for length in launch.lengths[3:5])
        if ir.WarpgroupMma in launch.kinds:
            self._require(gpu.capability == ir.HOPPER, "wgmma needs CUDA at exactly sm_90")
            self._require(warps == ir.WARPS_PER_WARPGROUP, "wgmma needs 4 warps along threadIdx.y")
            # Only products of one shape may share registers with no fence between them.
            widths = {(x.accumulator.buffer, x.columns) for x in ir.find(launch, ir.WarpgroupMma)}
            self._require(
                len(widths) == len(dict(widths)), "an accumulator's wgmma differ in width"
            )
        needed = max(
            [ir.HOPPER if launch.has_cluster else 0, *(x.capability for x in instructions)]
        )
        self._require(gpu.capability >= needed, f"it needs CUDA at sm_{needed} or later")
        if any(isinstance(one.layout, ir.Fragments) for one in allocations(launch)):
            reason = f"fragments need a loop of length {ir.WARP_SIZE} to be bound to threadIdx.x"
            self._require(lanes == ir.WARP_SIZE, reason)
            self._visit(launch, facts)

    def _require(self, holds: bool, reason: str) -> None:
        if not holds:
            raise ScheduleError(f"can't launch {self.launch.name!r}: {reason}")

    def _visit(self, stmt: ir.Stmt, facts: Facts) -> ir.Stmt:
        elements = [load for part in stmt.operands for load in ir.find(part, ir.Load)]
        if isinstance(stmt, ir.Store | ir.TupleStore):
            elements += ir.writes(stmt)
        for element in elements:
            if isinstance(layout := element.buffer.layout, ir.Fragments):
                self._check_fragment(element, layout, facts)
        if isinstance(stmt, ir.LoadMatrix):
            row = stmt.source
            nbytes = row.buffer.offset(row.indices) * dtypes.itemsize(row.dtype)
            reason = f"the rows of {row.buffer.name!r} aren't aligned to 16 bytes"
            self._require(_is_multiple(nbytes, ir.CHUNK_BYTES, facts), reason)
        if isinstance(stmt, ir.WarpgroupMma):
            self._check_descriptor(stmt.a, facts)
            self._check_descriptor(stmt.b, facts)
        return descend(stmt, facts, self._visit)

    def _check_fragment(self, element: ir.Load, layout: ir.Fragments, facts: Facts) -> None:
        name, (*_, row, column) = element.buffer.name, element.indices
        if isinstance(element, ir.Address):
            is_common = all(self.lane not in simplify(at, facts).vars for at in element.indices)
            is_corner = all(map(_is_multiple, (row, column), layout.tile, (facts, facts)))
            self._require(
                is_common and is_corner, f"an instruction straddles the tiles of {name!r}"
            )
        else:
            is_own = simplify(layout.lane(row, column), facts) is self.lane
            self._require(is_own, f"a thread accesses values of {name!r} that others hold")

    def _check_descriptor(self, operand: ir.MatrixDescriptor, facts: Facts) -> None:
        corner = operand.corner
        *_, row, column = corner.indices
        step = ir.PANEL_BYTES if operand.is_transposed else ir.K_STEP_BYTES
        used = {var for index in corner.indices for var in simplify(index, facts).vars}
        self._require(
            used.isdisjoint({self.lane, self.warp})
            and _is_multiple(row, ir.PANEL_PERIOD, facts)
            and _is_multiple(column * dtypes.itemsize(corner.dtype), step, facts),
            f"the four warps' parts of {corner.buffer.name!r} aren't one aligned tile",
        )


def _is_multiple(index: ir.Index, step: int, facts: Facts) -> bool:
    return simplify(simplify(index, facts) % step, facts) is ir.ZERO
