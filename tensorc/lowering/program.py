"""A Program is lowering's first IR: the stages of a schedule, and what each computes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tensorc import ir
from tensorc.arith.facts import Facts
from tensorc.errors import DefinitionError
from tensorc.target import Gpu, Target
from tensorc.te.definition import Definition
from tensorc.te.expr import AxisVar
from tensorc.te.extern import ExternOp
from tensorc.te.schedule import Schedule
from tensorc.te.stage import Stage
from tensorc.te.tensor import PlaceholderOp, Tensor

from .arguments import Arguments


@dataclass(frozen=True)
class Program:
    """A Program holds the stages that a function needs, with any fixed sizes filled in."""

    name: str
    target: Target
    fast_math: bool
    arguments: Arguments
    fixed: Mapping[ir.Var, ir.Index]
    stages: tuple[Stage, ...]  # producers first
    definitions: Mapping[Stage, Definition]  # of the stages that aren't extern or inlined
    facts: Facts  # what holds of the sizes, once the requirements are met
    requirements: tuple[ir.Require, ...] = ()  # which a call checks before any work
    notes: tuple[str, ...] = ()  # where the schedule wasn't followed

    @property
    def gpu(self) -> Gpu | None:
        return self.target.gpu

    def shape(self, buffer: ir.Buffer) -> tuple[ir.Index, ...]:
        return tuple(ir.substitute(length, self.fixed) for length in buffer.shape)

    def __str__(self) -> str:
        lines = [f"# {note}" for note in self.notes] + [str(one) for one in self.requirements]
        for stage in self.stages:
            if stage in self.definitions:
                lines.append(describe_stage(stage, self.definitions[stage]))
            elif isinstance(stage.op, ExternOp):
                lines.append(f"{stage.op.name} = extern(...)")
        return "\n".join(lines)


def describe_stage(stage: Stage, definition: Definition) -> str:
    """Returns a stage's compute as one line of a dump."""
    op, value = stage.compute_op("lower"), ", ".join(map(str, definition.values))
    if definition.reducer:
        axes = [axis.index for axis in op.reduce_axis]
        where = "" if definition.where is ir.TRUE else f", where={definition.where}"
        value = f"reduce({value}, axis={axes}, by={list(definition.reducer.result)}{where})"
    return f"{op.name}{[axis.index for axis in op.axis]} = {value}"


class Requirements:
    """Requirements collect conditions on the sizes, for a pass that adds some to a program."""

    def __init__(self, program: Program) -> None:
        self.program, self.checks, self.facts = program, program.requirements, program.facts

    def add(self, condition: ir.Expr, message: str) -> None:
        """Adds a check unless it always passes. Raises DefinitionError if it never does."""
        if self.facts.proves(ir.negate(condition)):
            raise DefinitionError(message)
        if not self.facts.proves(condition):
            self.checks += (ir.Require(condition, message),)
            self.facts = self.facts.assume(condition)

    def updated_program(self) -> Program:
        return replace(self.program, requirements=self.checks, facts=self.facts)


def read_program(
    schedule: Schedule,
    arguments: Arguments,
    name: str,
    target: Target,
    sizes: Mapping[str, int],
    fast_math: bool = False,
) -> Program:
    """Returns the input of the first pass. `sizes` gives values to some of the symbolic sizes."""
    by_name = dict(zip(arguments.signature.sizes, arguments.sizes, strict=True))
    for size, value in sizes.items():
        if size not in by_name or value < 0:
            raise DefinitionError(f"can't fix {size}={value}: the sizes are {list(by_name)}")
    fixed = {by_name[size]: ir.as_index(int(value)) for size, value in sizes.items()}

    passed = [param for param in arguments.params if isinstance(param, ir.Buffer)]
    stages, definitions = tuple(_needed_stages(schedule, passed)), {}
    for stage in stages:
        if isinstance(stage.op, ExternOp):
            _check_at_root(schedule, stage.op.inputs, f"the extern {stage.op.name!r} takes it")
            _check_variables(stage, stage.op.body, arguments)
            continue
        definition = stage.compute_op("lower").definition
        _check_variables(stage, definition, arguments)
        definitions[stage] = ir.substitute(definition, fixed)

    lengths = [ir.substitute(length, fixed) for buffer in passed for length in buffer.shape]
    facts = Facts.of_sizes([*arguments.sizes, *lengths])
    program = Program(name, target, fast_math, arguments, fixed, stages, definitions, facts)

    requirements = Requirements(program)
    for (buffer, at), own in arguments.broadcast.items():
        full, own = program.shape(buffer)[at], ir.substitute(own, fixed)
        message = f"dimension {at} of {buffer.name!r} must be {full} or 1"
        requirements.add(ir.any_of(ir.equal(own, full), ir.equal(own, 1)), message)
    for buffer in [tensor.buffer for stage in stages for tensor in stage.op.outputs]:
        for at, length in enumerate(program.shape(buffer)):
            message = f"the length `{buffer.shape[at]}` of {buffer.name!r} is negative"
            requirements.add(ir.non_negative(length), message)
    return requirements.updated_program()


def _check_at_root(schedule: Schedule, tensors: list[Tensor], why: str) -> None:
    for stage in [schedule[tensor] for tensor in tensors if tensor.is_computed]:
        if stage.is_inlined or (stage.attached_at and not stage.own_region):
            action = "inline" if stage.is_inlined else "compute_at"
            raise stage.error(action, None, f"{why}, so all of it must be stored")


def _needed_stages(schedule: Schedule, passed: list[ir.Buffer]) -> list[Stage]:
    _check_at_root(schedule, [buffer.owner for buffer in passed], "it is an argument")
    needed, stages = set(passed), []
    for stage in reversed(schedule.stages):
        buffers = [tensor.buffer for tensor in stage.op.outputs]
        is_input = isinstance(stage.op, PlaceholderOp)
        is_needed = not needed.isdisjoint(buffers)
        is_missing = is_input and is_needed and buffers[0] not in passed
        if is_missing or (stage.is_output and not is_needed):
            role = "input" if is_input else "output"
            raise DefinitionError(f"the {role} {stage.op.name!r} isn't among the arguments")
        if is_needed and not is_input:
            stages.append(stage)
            needed |= {tensor.buffer for tensor in stage.op.input_tensors}
    return stages[::-1]


def _check_variables(stage: Stage, definition: Definition | ir.Stmt, arguments: Arguments) -> None:
    known: set[object] = {*arguments.sizes, *arguments.params}
    known |= {param.index for param in arguments.params if isinstance(param, ir.FromIndex)}
    known |= {loop.var for loop in ir.find(definition, ir.For)}
    if isinstance(definition, Definition) and definition.reducer:
        known |= {*definition.reducer.lhs, *definition.reducer.rhs}
    lengths = [axis.length for axis in stage.leaf_iter_vars]
    buffers = [tensor.buffer for tensor in stage.op.outputs]
    buffers += [one.buffer for one in ir.find(definition, ir.Allocate)]
    for part in (definition, *[n for buffer in buffers for n in buffer.shape], *lengths):
        for node in ir.walk(part):
            is_named = isinstance(node, ir.Var | ir.Scalar) and not isinstance(node, AxisVar)
            if is_named and node not in known:
                raise DefinitionError(
                    f"{stage.op.name!r} uses `{node}`, which is neither an argument "
                    "nor in the shape of one"
                )
