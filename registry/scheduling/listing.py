"""A listing is a schedule written as the `te` calls that would make it, with the rules' reasons."""

import itertools
import keyword
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tensorc import ir, te
from tensorc.analysis import compute_ops, read_arguments
from tensorc.frontend import ComputeOp, Definition, Insertion, Operation, Split, Var

_PRIMITIVE_OF_KIND = {
    ir.LoopKind.PARALLEL: "parallel",
    ir.LoopKind.UNROLLED: "unroll",
    ir.LoopKind.VECTORIZED: "vectorize",
}


class Listing:
    """A Listing is Python that takes a new schedule `s` to the state of a given one.

    The primitives that add stages come first, and then each stage's own, from the outputs back.
    A stage that was written with `te.compute`, such as a packed copy, has its formula in a comment.
    """

    def __init__(
        self,
        schedule: te.Schedule,
        args: Sequence[te.Tensor | Var],
        sizes: Mapping[str, int],
        decisions: Mapping[te.Stage, str],
    ) -> None:
        self._schedule, self._decisions = schedule, decisions
        self._sizes = read_arguments(args).values_of(sizes)
        tensors = [arg for arg in args if isinstance(arg, te.Tensor)]
        # The reader knows these definitions, from the template or from an earlier line.
        self._known: set[Operation] = set(compute_ops(tensors))
        self._scopes = {one.added.outputs[0]: one.scope for one in schedule.insertions}
        names = ir.NameSupply()
        for reserved in ("s", "te"):
            names(reserved, reserved)
        tensors += [tensor for stage in schedule.stages for tensor in stage.op.outputs]
        self.tensor_names = {tensor: names(tensor, _identifier(tensor.name)) for tensor in tensors}
        self._attach_points = {s.attached_at[1].index for s in schedule.stages if s.attached_at}
        self._loop_names: dict[ir.Var, str] = {}
        self._used_loops: set[ir.Var] = set()  # by the lines of the current stage
        # Each stage reuses the loops' names, except where a later line puts a stage at the loop.
        self._kept_names: dict[ir.Var, str] = {}
        self.lines = list(self._all_lines())

    def _all_lines(self) -> Iterator[str]:
        stages = [stage for stage in self._schedule.stages if stage.op.outputs[0].is_computed]
        for insertion in self._schedule.insertions:
            yield from self._insertion(insertion)
        inlined: dict[str | None, list[str]] = {}  # by their reason
        for stage in stages:
            if stage.is_inlined and stage.op in self._known:
                inlined.setdefault(self._decisions.get(stage), []).append(self._name(stage))
        for reason, names in inlined.items():
            if reason:
                yield f"# {', '.join(names)}: {reason}"
            yield "; ".join(f"s[{name}].compute_inline()" for name in names)
        for stage in reversed(stages):
            if not (stage.is_inlined and stage.op in self._known):
                yield from self._stage(stage)

    def _insertion(self, insertion: Insertion) -> Iterator[str]:
        for before in insertion.before:
            yield from self._formula(before.op)
        if insertion.primitive == "cache_read":
            readers = ", ".join(map(self._name, insertion.before))
            yield self._call(insertion, f'"{insertion.scope}", [{readers}]')
        else:
            yield from self._with_axes(insertion.before[0].op, self._restructuring(insertion))
        self._known.update([insertion.added, *insertion.after])

    def _restructuring(self, insertion: Insertion) -> Iterator[str]:
        yield from self._loops(insertion.before[0])
        if insertion.axis is None:
            yield self._call(insertion, f'"{insertion.scope}"')
        else:
            yield self._call(insertion, f"{self._loop(insertion.axis)}, {insertion.factor_axis}")

    def _call(self, insertion: Insertion, arguments: str) -> str:
        tensor = self.tensor_names[insertion.tensor]
        if insertion.primitive == "cache_write" and insertion.added.num_outputs > 1:
            tensor = f"[{self._outputs(insertion.tensor.op)}]"
        return f"{self._outputs(insertion.added)} = s.{insertion.primitive}({tensor}, {arguments})"

    def _stage(self, stage: te.Stage) -> Iterator[str]:
        name = self._name(stage)
        if decision := self._decisions.get(stage):
            yield f"# {name}: {decision}"
        yield from self._formula(stage.op)
        calls = itertools.chain(self._placement(stage), self._annotations(stage))
        lines = itertools.chain(self._loops(stage), (f"s[{name}].{call}" for call in calls))
        points = self._attach_points & {loop.index for loop in stage.leaf_iter_vars}
        yield from self._with_axes(stage.op, lines, points)
        self._kept_names |= {loop: self._loop_names[loop] for loop in points}

    def _with_axes(
        self, op: Operation, lines: Iterator[str], needed: Iterable[ir.Var] = ()
    ) -> Iterator[str]:
        """Yields a stage's `lines`, which are lazy, after any that name the axes they use."""
        self._loop_names = dict(self._kept_names)
        names = {"axis": self._list(op.axis), "reduce_axis": self._list(op.reduce_axis)}
        self._used_loops = set(needed)
        body = list(lines)
        for attribute, axes in (("axis", op.axis), ("reduce_axis", op.reduce_axis)):
            if any(axis.index in self._used_loops for axis in axes):
                targets = names[attribute] if len(axes) > 1 else f"[{names[attribute]}]"
                yield f"{targets} = s[{self.tensor_names[op.outputs[0]]}].op.{attribute}"
        yield from body

    def _loops(self, stage: te.Stage) -> Iterator[str]:
        """Yields the lines that split, fuse and reorder a stage's loops."""
        at, loops = f"s[{self._name(stage)}]", [*stage.op.axis, *stage.op.reduce_axis]

        def reorder(order: Sequence[te.IterVar]) -> Iterator[str]:
            if moved := _reordered(loops, order):
                yield f"{at}.reorder({self._list(moved)})"
            loops[:] = order

        for relation in stage.relations:
            if isinstance(relation, Split):
                parent, parts = relation.parent, [relation.outer, relation.inner]
                yield f"{self._list(parts)} = {at}.{self._split(relation)}"
                place = _place(loops, parent)
                loops[place : place + 1] = parts
                continue
            places = [_place(loops, part) for part in relation.parts]
            first = min(places, default=0)
            rest = [loop for place, loop in enumerate(loops) if place not in places]
            yield from reorder([*rest[:first], *relation.parts, *rest[first:]])
            yield f"{self._loop(relation.fused)} = {at}.fuse({self._list(relation.parts)})"
            loops[first : first + len(places)] = [relation.fused]
        yield from reorder(stage.leaf_iter_vars)

    def _split(self, split: Split) -> str:
        """Returns the call, with the value that its amount has at the listing's sizes."""
        name, amount = ("nparts=", split.nparts) if split.factor is None else ("", split.factor)
        assert amount is not None
        known = {var: value for var, value in self._sizes.items() if var in amount.vars}
        call = f"split({self._loop(split.parent)}, {name}{ir.substitute(amount, known)})"
        sizes = ", ".join(sorted(size.name for size in known))
        return f"{call}  # follows from {sizes}" if known else call

    def _placement(self, stage: te.Stage) -> Iterator[str]:
        if stage.is_inlined:
            yield "compute_inline()"
        if stage.attached_at and not stage.own_region:  # no primitive places an output
            parent, loop = stage.attached_at
            yield f"compute_at(s[{self._name(parent)}], {self._loop(loop)})"
        if stage.scope != self._scopes.get(stage.op.outputs[0], "global"):
            yield f'set_scope("{stage.scope}")'
        for dimension, factor, offset in dict.fromkeys(stage.alignments):
            yield f"storage_align({self._loop(stage.op.axis[dimension])}, {factor}, {offset})"
        if stage.is_swizzled:
            yield "swizzle()"
        if stage.buffer_stages > 1:
            yield f"double_buffer({stage.buffer_stages})"
        if stage.tma:
            yield f"tma_{stage.tma}()"

    def _annotations(self, stage: te.Stage) -> Iterator[str]:
        for loop in stage.leaf_iter_vars:
            thread = stage.bindings.get(loop.index)
            if thread is not None and thread.tag == "blockIdx.x" and stage.has_cluster:
                yield f"bind_cluster({self._loop(loop)})"
            elif thread is not None:
                yield f'bind({self._loop(loop)}, te.thread_axis("{thread.tag}"))'
            elif kind := stage.kinds.get(loop.index):
                yield f"{_PRIMITIVE_OF_KIND[kind]}({self._loop(loop)})"
            if (steps := stage.unroll_steps.get(loop.index)) is not None:
                yield f'pragma({self._loop(loop)}, "auto_unroll_max_step", {steps})'
        for one in stage.prefetches:
            yield f"prefetch({self.tensor_names[one.tensor]}, {self._loop(one.axis)}, {one.offset})"
        if stage.store_predicate is not ir.TRUE:
            yield f"set_store_predicate({stage.store_predicate})"
        if stage.tensorized:
            loop, intrinsic = stage.tensorized
            yield f"tensorize({self._loop(loop)}, ...)  # {intrinsic.name}"

    def _formula(self, op: Operation) -> Iterator[str]:
        """Yields what an operation computes, unless that is known."""
        if op in self._known or not isinstance(op, ComputeOp):
            return
        printer = ir.Printer()
        for tensor in (*op.outputs, *op.input_tensors):
            printer.names(tensor.buffer, self.tensor_names.get(tensor, tensor.name))
        axes = [printer.names(axis.index, _identifier(axis.name)) for axis in op.axis]
        steps = [printer.names(axis.index, _identifier(axis.name)) for axis in op.reduce_axis]
        shape = ", ".join(printer.text(axis.length) for axis in op.axis)
        value = _value_text(printer, op.definition, steps)
        yield f"# {self._outputs(op)} = te.compute([{shape}], lambda {', '.join(axes)}: {value})"

    def _name(self, stage: te.Stage) -> str:
        return self.tensor_names[stage.op.outputs[0]]

    def _outputs(self, op: Operation) -> str:
        return ", ".join(self.tensor_names[tensor] for tensor in op.outputs)

    def _list(self, loops: Sequence[te.IterVar]) -> str:
        return ", ".join(map(self._loop, loops))

    def _loop(self, loop: te.IterVar) -> str:
        self._used_loops.add(loop.index)
        if loop.index not in self._loop_names:
            # i.outer.inner is i_oi.
            short = re.sub(
                r"(\.outer|\.inner)+", _initials, re.sub(r"\.(fused|v)\b", "", loop.name)
            )
            stem = _identifier(short)
            taken = {"s", "te", *self._loop_names.values(), *self.tensor_names.values()}
            names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
            self._loop_names[loop.index] = next(name for name in names if name not in taken)
        return self._loop_names[loop.index]


def _value_text(printer: ir.Printer, definition: Definition, steps: Sequence[str]) -> str:
    values = ", ".join(map(printer.text, definition.values))
    values = f"({values})" if len(definition.values) > 1 else values
    if (reducer := definition.reducer) is None:
        return values
    match reducer.result:
        case (ir.Binary("min" | "max" as name),):
            function = f"te.{name}"
        case _:
            function = "te.sum" if reducer.is_sum else "reducer"
    arguments = [values, f"axis=[{', '.join(steps)}]"]
    if definition.where is not ir.TRUE:
        arguments.append(f"where={printer.text(definition.where)}")
    if definition.initial != reducer.identity:
        arguments.append(f"init={', '.join(map(printer.text, definition.initial))}")
    return f"{function}({', '.join(arguments)})"


def _initials(suffixes: re.Match[str]) -> str:
    return "_" + "".join(word[0] for word in suffixes[0].split(".")[1:])


def _identifier(name: str) -> str:
    text = re.sub(r"\W", "_", name)
    return text if text.isidentifier() and not keyword.iskeyword(text) else f"_{text}"


def _place(loops: Sequence[te.IterVar], loop: te.IterVar) -> int:
    return [one.index for one in loops].index(loop.index)  # `==` on axes builds an expression


def _reordered(old: Sequence[te.IterVar], new: Sequence[te.IterVar]) -> Sequence[te.IterVar]:
    """Returns the new order's loops from the first that has moved to the last."""
    moved = [at for at, (a, b) in enumerate(zip(old, new, strict=True)) if a is not b]
    return new[moved[0] : moved[-1] + 1] if moved else []
