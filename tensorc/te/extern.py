"""An extern is a stage that is given as statements, or that a library runs."""

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from tensorc import dtypes, ir
from tensorc.dtypes import DTypeLike
from tensorc.errors import DefinitionError

from .expr import AxisVar, ExprLike, Operand, Shape, as_index, as_list
from .tensor import Operation, Tensor, as_shape

HostArgument: TypeAlias = ir.Buffer | ExprLike | str | None


class ExternOp(Operation):
    """An ExternOp has a `body` that reads its inputs, and reads and writes its outputs."""

    def __init__(self, name: str, inputs: Sequence[Tensor], tag: str = "") -> None:
        super().__init__(name)
        self.inputs, self.tag = list(dict.fromkeys(inputs)), tag
        self.body: ir.Stmt = ir.NOTHING

    @property
    def input_tensors(self) -> list[Tensor]:
        return self.inputs


def extern(
    shape: Shape | Sequence[Shape],
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Tensor], list[Tensor]], ir.Stmt],
    name: str = "extern",
    dtype: DTypeLike | Sequence[DTypeLike] | None = None,
    tag: str = "",
) -> Any:
    """Returns a tensor that a given statement fills, with no loops to schedule.

    Args:
        shape: The shape of the output, or a list of shapes for several outputs.
        inputs: The tensors that the statement reads.
        fcompute: A function that takes the lists of inputs and of outputs. It returns a
            `call_packed(...)`, or a script's `inlined(...)`.
        name: Its name in printed loops and in errors.
        dtype: The element type, or a list with one for each output. By default it is the inputs'.
        tag: A label for your own use, kept as `op.tag`.

    Returns:
        A tensor, or a list of tensors if there are several shapes.
    """
    if not isinstance(inputs, Sequence) or not all(isinstance(one, Tensor) for one in inputs):
        raise DefinitionError(f"the inputs of {name!r} must be a list of tensors, not {inputs!r}")
    is_nested = isinstance(shape, Sequence) and bool(shape) and isinstance(shape[0], Sequence)
    shapes = cast(list[Shape], as_list(shape) if is_nested else [shape])
    if dtype is None:
        if len(found := {one.dtype for one in inputs}) != 1:
            raise DefinitionError(f"{name!r} needs dtype=, as its inputs don't have just one")
        dtype = found.pop()
    output_dtypes = list(dtype) if isinstance(dtype, list | tuple) else [dtype] * len(shapes)
    if len(output_dtypes) != len(shapes):
        raise DefinitionError(f"{name!r} has {len(shapes)} shapes, but {len(output_dtypes)} dtypes")

    op = ExternOp(str(name), inputs, tag)
    names = [f"{name}.v{at}" for at in range(len(shapes))] if len(shapes) > 1 else [op.name]
    op.outputs = tuple(
        Tensor(op, label, dtypes.canonical(kind), as_shape(lengths, label))
        for label, kind, lengths in zip(names, output_dtypes, shapes, strict=True)
    )
    op.body = _checked(op, fcompute(list(inputs), list(op.outputs)))
    return list(op.outputs) if len(shapes) > 1 else op.outputs[0]


def call_packed(name: str, *args: HostArgument) -> ir.Stmt:
    """Returns a statement that calls a Python function on the host, for `extern`.

    Args:
        name: The name that the function was given in `tensorc.register_function`.
        *args: Whole tensors, expressions of sizes, and plain numbers and strings.
    """
    if not isinstance(name, str):
        raise DefinitionError(f"call_packed takes a function's name first, not {name!r}")
    return ir.HostCall(name, tuple(_host_argument(name, arg) for arg in args))


def written_buffers(body: ir.Stmt) -> set[ir.Buffer]:
    """Returns the buffers that the body writes. A host function's writes don't show."""
    return {element.buffer for element in ir.writes(body)}


def _host_argument(name: str, arg: HostArgument) -> ir.BufferArgument | ir.Index | str:
    if isinstance(arg, Tensor):
        arg = arg.buffer
    if isinstance(arg, ir.Buffer):
        return ir.BufferArgument(ir.start_of(arg), arg.shape)
    if isinstance(arg, Operand):
        node = arg.as_node()
        if isinstance(node, ir.Const):
            return json.dumps(bool(node.value) if node.dtype == "bool" else node.value)
        if isinstance(node, ir.FromIndex) and not ir.contains(node, AxisVar, ir.FromValue):
            return as_index(arg)
    elif isinstance(arg, bool | int | float | str | np.number | np.bool_ | None):
        return json.dumps(arg.item() if isinstance(arg, np.generic) else arg)
    raise DefinitionError(
        f"{name} can take tensors, sizes, and plain numbers and strings, but not `{arg}`"
    )


def _checked(op: ExternOp, body: object) -> ir.Stmt:
    if not isinstance(body, ir.Stmt):
        raise DefinitionError(f"the function of {op.name!r} must give a statement, not {body!r}")
    written = written_buffers(body)
    for buffer in [*written, *(load.buffer for load in ir.find(body, ir.Load))]:
        if buffer.owner is None or buffer.owner.op is op:
            continue
        if not any(buffer is tensor.buffer for tensor in op.inputs):
            raise DefinitionError(f"{op.name!r} uses {buffer.name!r}, which isn't among its inputs")
        if buffer in written:
            raise DefinitionError(f"{op.name!r} writes its input {buffer.name!r}")
    return body
