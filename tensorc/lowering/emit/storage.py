"""Storage gives each tensor a buffer and a layout, and finds its elements in that buffer."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorc import dtypes, ir
from tensorc.errors import ScheduleError
from tensorc.lowering.loop_utils import rewrite_each
from tensorc.lowering.schedule.loop_nest import LoopNest, LoopNests
from tensorc.te.extern import ExternOp


class _Allocation(NamedTuple):
    buffer: ir.Buffer
    nest: LoopNest | None = None  # for a scheduled temporary


class Storage:
    """Storage maps a tensor's indices to those of its argument, or of its temporary buffer."""

    def __init__(self, nests: LoopNests) -> None:
        self.nests = nests
        self.program = program = nests.program
        self._allocations: dict[ir.Buffer, _Allocation] = {}
        self._broadcast = broadcast = program.arguments.broadcast
        for param in program.arguments.params:
            if isinstance(param, ir.Buffer):
                passed = [broadcast.get((param, at), n) for at, n in enumerate(param.shape)]
                shape = tuple(ir.substitute(length, program.fixed) for length in passed)
                self._allocations[param] = _Allocation(ir.Buffer(param.name, param.dtype, shape))

        self.extern_temporaries: list[ir.Buffer] = []
        externs = [stage.op for stage in program.stages if isinstance(stage.op, ExternOp)]
        for own in [tensor.buffer for op in externs for tensor in op.outputs]:
            if own not in self._allocations:
                buffer = ir.Buffer(own.name, own.dtype, program.shape(own))
                self._allocations[own] = _Allocation(buffer)
                self.extern_temporaries.append(buffer)

        self.temporaries: dict[LoopNest, list[ir.Buffer]] = {nest: [] for nest in nests}
        for nest in nests:
            for tensor in nest.outputs:
                if tensor not in self._allocations:
                    buffer = self._temporary(nest, tensor)
                    self._allocations[tensor] = _Allocation(buffer, nest)
                    self.temporaries[nest].append(buffer)

    def buffer(self, tensor: ir.Buffer) -> ir.Buffer:
        return self._allocations[tensor].buffer

    def nest(self, tensor: ir.Buffer) -> LoopNest | None:
        return self._allocations[tensor].nest

    def is_tensor(self, buffer: ir.Buffer) -> bool:
        return buffer in self._allocations

    def check_dense(self, tensor: ir.Buffer, user: str) -> None:
        """Refuses a padded tensor for a host function, which knows only an address and a shape."""
        if tensor in self._allocations:
            buffer = self.buffer(tensor)
            if buffer.layout != ir.ROW_MAJOR or buffer.shape != self.program.shape(tensor):
                raise ScheduleError(
                    f"{user!r} takes {tensor.name!r}, which can't be padded or broadcast"
                )

    def num_stages(self, nest: LoopNest) -> int:
        """Returns the depth of a nest's pipeline. All at one attach point have the same."""
        if nest.scope != "shared" or nest.stage.buffer_stages == 1 or not nest.attach_point:
            return 1
        loop = nest.attach_point.loop
        if nest.definition.reducer:
            return 1  # it reads its own results, so its stores can't be left in flight
        repeats = loop.is_emitted or nest.stage.tma  # TMA's pipeline goes on round outer loops
        if not repeats or loop.kind not in (ir.LoopKind.SERIAL, ir.LoopKind.UNROLLED):
            return 1
        return max(other.stage.buffer_stages for other in self.nests.at(nest.attach_point))

    def element(self, tensor: ir.Buffer, indices: Sequence[ir.Index]) -> ir.Load:
        """Returns the place in storage of a tensor's element."""
        buffer, nest = self._allocations[tensor]
        if nest is None:
            at = [
                ir.minimum(index, length - 1) if (tensor, dim) in self._broadcast else index
                for dim, (index, length) in enumerate(zip(indices, buffer.shape, strict=True))
            ]
            return ir.Load(buffer, tuple(at))
        return ir.Load(buffer, tuple(self.in_region(tensor, indices)))

    def in_region(self, tensor: ir.Buffer, indices: Sequence[ir.Index]) -> list[ir.Index]:
        nest = self.nest(tensor)
        bases = [part.base for part in nest.region] if nest else [ir.ZERO] * len(indices)
        return [index - base for index, base in zip(indices, bases, strict=True)]

    def in_bounds(self, read: ir.Load) -> ir.Expr:
        """Returns the condition that a read is inside both its tensor and the stored region."""
        tensor, indices = read.buffer, read.indices
        nest, shape = self.nest(tensor), self.program.shape(tensor)
        lengths = [part.length for part in nest.region] if nest else shape
        pairs = zip((*indices, *self.in_region(tensor, indices)), (*shape, *lengths), strict=True)
        return ir.all_of(*[ir.within(*pair) for pair in pairs])

    def rewrite_reads(self, root: ir.NodeT) -> ir.NodeT:
        """Turns every read of a tensor into a read of its storage."""
        return rewrite_each(root, self._read, ir.Load)

    def _read(self, read: ir.Load) -> ir.Expr:
        """Reads an element, with a select where the last dimension may broadcast.

        That is cheaper than a clamped index: a whole vector is either contiguous or one element.
        """
        tensor, indices = read.buffer, read.indices
        if not self.is_tensor(tensor):
            return read
        load, own = self.element(tensor, indices), self._broadcast.get((tensor, len(indices) - 1))
        if own is None or own is tensor.shape[-1]:  # An unshared size has no full length to equal.
            return load
        first = ir.Load(load.buffer, (*load.indices[:-1], ir.ZERO))
        same = ir.Load(load.buffer, (*load.indices[:-1], indices[-1]))
        return ir.select(ir.less(1, load.buffer.shape[-1]), same, first)

    def _temporary(self, nest: LoopNest, tensor: ir.Buffer) -> ir.Buffer:
        shape = tuple(part.length for part in nest.region)
        layout = self._layout(nest, tensor, shape)
        return ir.Buffer(tensor.name, tensor.dtype, shape, nest.scope, layout=layout)

    def _layout(self, nest: LoopNest, tensor: ir.Buffer, shape: Sequence[ir.Index]) -> ir.Layout:
        stage, itemsize = nest.stage, dtypes.itemsize(tensor.dtype)
        if nest.scope in ir.FRAGMENT_SCOPES:
            fragments = ir.Fragments(nest.scope, itemsize)
            rows, columns = fragments.tile
            if len(shape) < 2 or {shape[-2] % rows, shape[-1] % columns} != {ir.ZERO}:
                reason = f"its part {list(shape)} isn't made of {rows}×{columns} tiles"
                raise stage.error("set the scope of", None, reason)
            return fragments
        readers = self.nests.readers(tensor) if nest.scope == "shared" else []
        if any(reader.uses_warpgroups or reader.stage.tma == "store" for reader in readers):
            if len(shape) < 2 or stage.alignments:
                reason = "wgmma and TMA read matrices, in a layout of their own"
                raise stage.error("align", None, reason)
            return ir.Panels(itemsize)
        alignments = tuple((at - len(shape), step, rest) for at, step, rest in stage.alignments)
        if stage.is_swizzled:
            return ir.Rotated(itemsize, alignments=alignments)
        return ir.Layout(alignments=alignments)
