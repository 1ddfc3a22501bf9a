"""Makes the extern stage for a library's product."""

from typing import Any

from .. import dtypes, ir, te
from ..errors import DefinitionError
from ..te.expr import from_index
from ..te.tensor import Tensor
from .layout import LONGEST, SUMS, dtype_problem


def product(
    function: str, lhs: Tensor, rhs: Tensor, transa: bool, transb: bool, dtype: Any, name: str
) -> Tensor:
    """`function` is as in "cblas.matmul". Symbolic lengths are compared when it is called."""
    rank = 3 if function.endswith(".batch_matmul") else 2
    for operand in (lhs, rhs):
        if not isinstance(operand, Tensor) or operand.ndim != rank:
            raise DefinitionError(f"{function} takes tensors of {rank} dimensions, not {operand!r}")
    if not all(isinstance(flag, int) or flag is None for flag in (transa, transb)):
        raise DefinitionError(f"{function} takes True or False for transa and transb")
    default = next((result for operands, result in SUMS if operands == lhs.dtype), lhs.dtype)
    dtype = default if dtype is None else dtypes.canonical(dtype)
    if problem := dtype_problem(lhs.dtype, rhs.dtype, dtype):
        raise DefinitionError(f"{function} {problem}")

    left, right = lhs.buffer.shape, rhs.buffer.shape
    if any((length.value or 0) > LONGEST for length in (*left, *right)):
        raise DefinitionError(f"{function} takes no length beyond {LONGEST}")
    rows, k = left[-2:][:: -1 if transa else 1]
    other_k, columns = right[-2:][:: -1 if transb else 1]
    if (k - other_k).value:
        raise DefinitionError(f"{function} sums over {k} of {lhs!r}, but {other_k} of {rhs!r}")
    batch = [_broadcast(function, left[0], right[0])] if rank == 3 else []

    def call(_: list[Tensor], outputs: list[Tensor]) -> ir.Stmt:
        flags = bool(transa), bool(transb)
        return te.call_packed(f"tensorc.contrib.{function}", lhs, rhs, outputs[0], *flags)

    shape = [from_index(length) for length in (*batch, rows, columns)]
    result: Tensor = te.extern(shape, [lhs, rhs], call, name=name, dtype=dtype)
    return result


def _broadcast(function: str, a: ir.Index, b: ir.Index) -> ir.Index:
    if a is b or ir.ONE in (a, b):
        return b if a is ir.ONE else a
    if a.value is not None and b.value is not None:
        raise DefinitionError(f"{function} has batches of {a} and {b}; one must match, or be 1")
    if a.value is not None or b.value is not None:
        return b if a.value is None else a
    return ir.minimum(ir.maximum(a, b), a * b)  # the product, since 0 and 1 give 0
