"""A stage that only copies tiles between global and shared memory can be left to Hopper's TMA.

One thread then issues a copy for each panel of the tile. TMA itself pads or clips the tile at the
tensor's edges, so the copies have none of the stage's guards on elements.
"""

from collections.abc import Iterator

from tensorc import dtypes, ir
from tensorc.arith.simplify import simplify
from tensorc.errors import ScheduleError
from tensorc.lowering.program import Requirements
from tensorc.lowering.schedule.loop_nest import AttachPoint, LoopNest

from .loops import LoopEmitter
from .storage import Storage

MAX_BOX_ROWS = 256


def emit_tma_load(storage: Storage, nest: LoopNest, requirements: Requirements) -> ir.Stmt:
    """Returns the loads that fill the region of a shared stage."""
    shared, readers = nest.outputs[0], storage.nests.readers(nest.outputs[0])
    if nest.scope != "shared" or not all(reader.uses_warpgroups for reader in readers):
        raise _error(nest, "it must be in shared memory, and only wgmma may read it")
    if storage.num_stages(nest) == 1:
        raise _error(nest, "it needs double_buffer(), and to be computed at a serial loop")
    _check_is_alone(storage, nest, 0)
    sizes = set(storage.program.arguments.sizes)

    def loads(value: ir.Expr, case: ir.Expr, is_read: ir.Expr) -> ir.Stmt:
        """Returns the loads for the sizes of one `case`. The value is zero unless it `is_read`."""
        match value:
            case ir.Select(test, then, otherwise) if otherwise is ir.const(0, shared.dtype):
                return loads(then, case, ir.all_of(is_read, test))
            case ir.Select(test, then, otherwise) if (
                test.vars <= sizes and ir.Load not in test.kinds
            ):
                first = loads(then, ir.all_of(case, test), is_read)
                second = loads(otherwise, ir.all_of(case, ir.negate(test)), is_read)
                return ir.when(test, first, second)
            case ir.Load() if _is_padded_copy(storage, nest, value, case, is_read):
                bases = {
                    x.index: part.base for x, part in zip(nest.op.axis, nest.region, strict=True)
                }
                tile = _Tile(storage, nest, nest, ir.substitute(value, bases))
                _require_map(requirements, nest, case, tile.corner.buffer)
                return ir.block(*tile.loads())
        raise _error(nest, f"`{value}` isn't a copy of a tile, with zeros outside its tensor")

    return loads(nest.definition.values[0], ir.TRUE, ir.TRUE)


def emit_tma_store(emitter: LoopEmitter, nest: LoopNest, store: ir.Stmt) -> tuple[ir.Stmt, int]:
    """Returns the stores of a tile, and how many of the nest's loops are left to put round them."""
    storage, value = emitter.storage, nest.definition.values[0]
    own = tuple(axis.index for axis in nest.op.axis)
    source = (
        storage.nest(value.buffer) if isinstance(value, ir.Load) and value.indices == own else None
    )
    at = source.attach_point if source and source.scope == "shared" else None
    if not (source and at and at.nest is nest) or nest.stage.store_predicate is not ir.TRUE:
        raise _error(
            nest, "it must copy all of a shared stage that is computed at one of its loops"
        )
    levels = range(at.level + 1, len(nest.loops))
    _check_is_alone(storage, nest, levels.start)

    corner = ir.Load(nest.outputs[0], tuple(part.base for part in source.region))
    tile, threads = _Tile(storage, nest, source, corner), nest.threads
    width = ir.PANEL_BYTES // dtypes.itemsize(corner.dtype)
    if tile.columns % width and source.region[-1] != (ir.ZERO, tile.corner.buffer.shape[-1]):
        raise _error(nest, f"a tile's rows must be multiples of {ir.PANEL_BYTES} bytes")
    if not all(source.outer_facts.lower_bound(index) >= 0 for index in corner.indices):
        raise _error(nest, "a tile may start before the tensor does")

    inner = {*[nest.loops[level].var for level in levels], *threads.of_block, *threads.virtual}
    guards = [guard.condition for guard in nest.guards if guard.level == nest.store_level]
    tests = [test for guard in guards for test in ir.conjuncts(guard) if not test.vars & inner]
    is_issuer = ir.all_of(*tests, *[ir.less(var, 1) for var in threads.of_block])
    stores = ir.when(is_issuer, ir.block(*tile.stores(), ir.Commit(ir.AsyncKind.TENSOR_STORE)))
    loops = emitter.loops(nest, levels, store, nest.guards)
    return ir.when(_has_map(tile.corner.buffer), stores, loops), levels.start


class _Tile:
    """A _Tile is the region of a `shared` nest, whose `corner` is an element of a global tensor."""

    def __init__(self, storage: Storage, nest: LoopNest, shared: LoopNest, corner: ir.Load) -> None:
        self.corner = storage.element(corner.buffer, corner.indices)
        self.shared, self.threads = storage.buffer(shared.outputs[0]), nest.threads
        tensor, broadcast = self.corner.buffer, storage.program.arguments.broadcast
        if (
            tensor.scope != "global"
            or tensor.layout != ir.ROW_MAJOR
            or any((corner.buffer, len(tensor.shape) - back) in broadcast for back in (1, 2))
        ):
            raise _error(nest, f"{tensor.name!r} isn't made of dense matrices in global memory")
        *outer, rows, columns = (part.length.value or 0 for part in shared.region)
        if any(length != 1 for length in outer) or not (0 < rows <= MAX_BOX_ROWS and columns):
            shape = list(self.shared.shape)
            raise _error(nest, f"its tile {shape} isn't a matrix of up to {MAX_BOX_ROWS} rows")
        first_byte = self.corner.indices[-1] * dtypes.itemsize(tensor.dtype)
        if simplify(first_byte % ir.CHUNK_BYTES, shared.outer_facts) is not ir.ZERO:
            raise _error(nest, "its tile doesn't start a multiple of 16 bytes into a row")
        self.rows, self.columns = rows, columns

    def loads(self) -> Iterator[ir.Stmt]:
        """Yields the loads. Where a cluster needs the same tile, each block fetches some rows."""
        receivers, block = 1, ir.ZERO
        for var in self.threads.cluster - self.corner.vars:
            blocks = self.threads.lengths[var].const
            if self.rows % (blocks * ir.PANEL_PERIOD) == 0:
                receivers, block = blocks, var
        rows = self.rows // receivers
        for shared, tensor, tensor_map, at in self._boxes(block * rows, rows):
            yield ir.TensorLoad(shared, tensor, tensor_map, at, receivers, None)

    def stores(self) -> Iterator[ir.Stmt]:
        for shared, tensor, tensor_map, at in self._boxes(ir.ZERO, self.rows):
            yield ir.TensorStore(tensor, shared, tensor_map, at)

    def _boxes(
        self, first_row: ir.Index, rows: int
    ) -> Iterator[tuple[ir.Address, ir.Address, ir.TensorMap, tuple[ir.Index, ...]]]:
        """Yields a box for each panel. The tensor's outer dimensions count as one."""
        tensor, (*outer, row, column) = self.corner.buffer, self.corner.indices
        width, matrices = ir.PANEL_BYTES // dtypes.itemsize(tensor.dtype), tensor.shape[:-2]
        matrix = ir.Buffer("", tensor.dtype, matrices).offset(tuple(outer))
        rank = 2 if ir.product(matrices) is ir.ONE else 3
        shape = (ir.product(matrices), *tensor.shape[-2:])
        tensor_map = ir.TensorMap(shape[-rank:], (1, rows, width)[-rank:])
        for start in range(0, self.columns, width):
            at = (matrix, row + first_row, column + start)[-rank:]
            yield (
                ir.moved(ir.start_of(self.shared), first_row, start),
                ir.start_of(tensor),
                tensor_map,
                at,
            )


def _is_padded_copy(
    storage: Storage, nest: LoopNest, load: ir.Load, case: ir.Expr, is_read: ir.Expr
) -> bool:
    """Returns whether a load follows the last two axes, and is read wherever it is in bounds."""
    program, axes = storage.program, [axis.index for axis in nest.op.axis]
    if len(load.indices) < 2 or ir.contains(load, ir.FromValue):
        return False
    *outer, row, column = load.indices
    offsets = (*outer, row - axes[-2], column - axes[-1])
    facts = program.facts.assume(case)
    for axis, length in zip(axes, program.shape(nest.outputs[0]), strict=True):
        facts = facts.in_loop(axis, ir.ZERO, length)
    for index, length in zip((row, column), program.shape(load.buffer)[-2:], strict=True):
        facts = facts.assume(ir.within(index, length))
    return all(offset.vars.isdisjoint(axes[-2:]) for offset in offsets) and facts.proves(is_read)


def _has_map(tensor: ir.Buffer) -> ir.Expr:
    """Returns the condition under which the host can make a tensor map."""
    chunk = ir.CHUNK_BYTES // dtypes.itemsize(tensor.dtype)
    is_aligned = ir.less(tensor.shape[-1] % chunk, 1)
    return ir.all_of(is_aligned, *[ir.less(0, length) for length in tensor.shape])


def _require_map(
    requirements: Requirements, nest: LoopNest, case: ir.Expr, tensor: ir.Buffer
) -> None:
    """Has a call check that a tensor has a map, if its sizes bring the kernel to the load."""
    sizes = set(requirements.program.arguments.sizes)
    lengths = [x.length for at in nest.attach_points() for x in at.nest.loops[: at.level + 1]]
    runs = [ir.less(0, n) for n in lengths if n.vars <= sizes and ir.FromValue not in n.kinds]
    is_reached = ir.all_of(case, *runs)
    facts = requirements.facts.assume(is_reached)
    if rest := [part for part in ir.conjuncts(_has_map(tensor)) if not facts.proves(part)]:
        message = f"TMA loads {tensor.name!r}, which must have rows of a multiple of 16 bytes"
        requirements.add(ir.any_of(ir.negate(is_reached), ir.all_of(*rest)), message)


def _check_is_alone(storage: Storage, nest: LoopNest, first_level: int) -> None:
    inside = [AttachPoint(nest, level) for level in range(first_level, len(nest.loops))]
    if len(nest.outputs) > 1 or nest.definition.reducer or nest.stage.tensorized:
        raise _error(nest, "it isn't a plain copy of one tensor")
    if any(map(storage.nests.at, inside)):
        raise _error(nest, "another stage is computed inside the loops that TMA replaces")


def _error(nest: LoopNest, reason: str) -> ScheduleError:
    return nest.stage.error(f"use TMA for the {nest.stage.tma}s of", None, reason)
