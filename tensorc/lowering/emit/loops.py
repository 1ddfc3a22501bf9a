"""A LoopEmitter wraps statements in a nest's loops, with its guards, producers and prefetches."""

from collections.abc import Iterable, Iterator, Sequence

from tensorc import dtypes, ir
from tensorc.lowering.loop_utils import allocate
from tensorc.lowering.schedule.infer_bounds import accessed_region
from tensorc.lowering.schedule.loop_nest import AttachPoint, Guard, GuardKind, LoopNest, guard_at

from .storage import Storage

CACHE_LINE_BYTES = 64
MAX_UNROLLED_PREFETCHES = 16


class LoopEmitter:
    """A LoopEmitter emits loops, and holds the nests that are emitted for their consumers."""

    def __init__(self, storage: Storage) -> None:
        self.storage, self.nests, self.program = storage, storage.nests, storage.program
        self.emitted: dict[LoopNest, ir.Stmt] = {}

    def loops(
        self,
        nest: LoopNest,
        levels: Iterable[int],
        body: ir.Stmt,
        guards: Sequence[Guard],
        with_producers: bool = True,
    ) -> ir.Stmt:
        """Wraps `body` in some of the nest's loops, each with those of `guards` at its level."""
        for level in sorted(levels, reverse=True):
            loop, point, is_pipelined = nest.loops[level], AttachPoint(nest, level), False
            if with_producers:
                body = self._with_producers(point, body)
                is_pipelined = any(self.storage.num_stages(x) > 1 for x in self.nests.at(point))
            body = ir.when(guard_at(guards, level), body)
            if loop.is_emitted or is_pipelined:
                body = ir.For(loop.var, ir.ZERO, loop.length, loop.kind, body)
        return body

    def for_each_element(
        self, nest: LoopNest, levels: range, store: ir.Stmt, guards: Sequence[Guard]
    ) -> ir.Stmt:
        """Wraps a store in only the spatial loops among `levels`, as a reduction's init needs."""
        spatial = [at for at in levels if not nest.loops[at].axis.is_reduction]
        guards = [guard for guard in guards if guard.kind is not GuardKind.REDUCTION]
        store = guard_store(nest, store, guards)
        return self.loops(nest, spatial, store, guards, with_producers=False)

    def allocate(self, nests: Sequence[LoopNest], body: ir.Stmt) -> ir.Stmt:
        for nest in reversed(nests):
            body = allocate(self.storage.temporaries[nest], body)
        return body

    def _with_producers(self, point: AttachPoint, body: ir.Stmt) -> ir.Stmt:
        """Returns the body after what is computed here, of which the pipelined part comes first."""
        producers = self.nests.at(point)
        ahead = [nest for nest in producers if self.storage.num_stages(nest) > 1]
        steps: list[ir.Stmt] = []
        if ahead:
            fetch = ir.block(*[self.emitted[nest] for nest in ahead])
            steps.append(ir.Producer.rebuild(self.storage.num_stages(ahead[0]), fetch))
        for nest in [nest for nest in producers if nest not in ahead]:
            emitted = self.emitted[nest]
            steps.append(ir.Producer.rebuild(1, emitted) if nest.scope == "shared" else emitted)
        if not self.program.gpu:
            steps += _prefetches(self.storage, point)
        return self.allocate(producers, ir.block(*steps, body))


def guard_store(nest: LoopNest, store: ir.Stmt, guards: Sequence[Guard]) -> ir.Stmt:
    return ir.when(guard_at(guards, nest.store_level), store)


def _prefetches(storage: Storage, point: AttachPoint) -> Iterator[ir.Stmt]:
    stage, loop = point.nest.stage, point.loop
    for request in stage.prefetches:
        if stage.position(request.axis, "prefetch at") != point.level:
            continue
        tensor = request.tensor.buffer
        action = f"prefetch {tensor.name!r} at"
        inside = [nest for nest in storage.nests if nest.is_inside(point)]
        users = [nest for nest in inside if tensor in nest.inputs + nest.outputs]
        if not users:
            raise stage.error(action, loop.axis, "it isn't used in that loop, or is inlined")
        if any(tensor in user.outputs and user is not point.nest for user in users):
            raise stage.error(action, loop.axis, "it is computed inside that loop")

        region = accessed_region(storage.program, [tensor], users, point)
        steps = [ir.Var.new(f"line{at}") for at in range(len(region))]
        strides = [1] * (len(region) - 1) + [CACHE_LINE_BYTES // dtypes.itemsize(tensor.dtype)]
        ahead = {loop.var: loop.var + request.offset}
        indices = [
            ir.substitute(part.base, ahead) + step * stride
            for part, step, stride in zip(region, steps, strides, strict=False)
        ]
        element = storage.element(tensor, indices)
        hint: ir.Stmt = ir.Prefetch(element.buffer, element.indices)
        counts = [ir.ceildiv(n, stride) for (_, n), stride in zip(region, strides, strict=False)]
        is_small = 0 < (ir.product(counts).value or 0) <= MAX_UNROLLED_PREFETCHES
        kind = ir.LoopKind.UNROLLED if is_small else ir.LoopKind.SERIAL
        for step, count in reversed(list(zip(steps, counts, strict=True))):
            hint = ir.For(step, ir.ZERO, count, kind, hint)
        yield hint
