"""A tensor intrinsic is the instruction or microkernel that `tensorize` replaces loops with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorc import ir
from tensorc.errors import DefinitionError

from .expr import Expr, ExprLike, IndexLike, as_index, as_list, to_node
from .tensor import ComputeOp, Operation, PlaceholderOp, Tensor


class Tile:
    """A Tile is the part of a tensor that one use of an intrinsic works on, indexed from 0."""

    def __init__(self, locate: Callable[[list[ir.Index]], ir.Load], lane: ir.Index) -> None:
        self._locate = locate
        self.lane = Expr(ir.FromIndex(lane, "int32"))  # this thread's index in its warp

    def __getitem__(self, index: IndexLike | Sequence[IndexLike]) -> Expr:
        return Expr(self._element(index))

    def store(self, index: IndexLike | Sequence[IndexLike], value: ExprLike) -> ir.Stmt:
        """Returns the statement `tile[index] = value`."""
        to = self._element(index)
        return ir.Store(to.buffer, to.indices, ir.cast(to_node(value, beside=to.dtype), to.dtype))

    def address(self, *index: IndexLike) -> ir.Address:
        """Returns the address of an element, for an instruction that accesses memory itself."""
        element = self._element(index)
        return ir.Address(element.buffer, element.indices)

    def _element(self, index: IndexLike | Sequence[IndexLike]) -> ir.Load:
        return self._locate([as_index(i) for i in as_list(index)])


Statements: TypeAlias = ir.Stmt | Sequence[ir.Stmt]
# The statements of an intrinsic, or a reduction's (body, reset, update).
Emitted: TypeAlias = Statements | tuple[Statements | None, Statements | None, Statements | None]
Emitter: TypeAlias = Callable[[list[Tile], list[Tile]], Emitted]


@dataclass(frozen=True, eq=False)
class TensorIntrinsic:
    """A TensorIntrinsic is a small compute, and a function that emits the same result."""

    name: str
    op: ComputeOp
    emit: Emitter
    # The memory that each of the compute's tensors must be in, where that matters.
    scopes: Mapping[Tensor, str]
    capability: int = 0  # the lowest CUDA compute capability that has it
    # For `wgmma`: which axis of each input is K.
    k_axes: tuple[int, ...] = ()

    @property
    def inputs(self) -> Sequence[Tensor]:
        return self.op.input_tensors


def decl_tensor_intrin(
    op: Operation, fcompute: Emitter, name: str = "intrinsic"
) -> TensorIntrinsic:
    """Returns a tensor intrinsic, for `Stage.tensorize`.

    Args:
        op: The operation of a compute that says what the intrinsic means. It has constant sizes,
            and reads only placeholders.
        fcompute: A function that takes the lists of input and of output `Tile`s, and returns a
            list of statements such as `tile.store(index, value)`. For a reduction it may return
            `(body, reset, update)`: the whole reduction, setting the outputs to the identity, and
            accumulating into them. A body of None is the other two in turn.
        name: Its name in errors.
    """
    if not isinstance(op, ComputeOp) or not callable(fcompute):
        raise DefinitionError("decl_tensor_intrin takes a compute's op and a function")
    if not all(isinstance(tensor.op, PlaceholderOp) for tensor in op.input_tensors):
        raise DefinitionError(f"the compute of {name!r} may read only placeholders")
    if any(axis.length.value is None for axis in (*op.axis, *op.reduce_axis)):
        raise DefinitionError(f"the compute of {name!r} must have constant lengths")
    return TensorIntrinsic(name, op, fcompute, {})
