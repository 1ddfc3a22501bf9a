"""What every BLAS here multiplies, and how row-major arrays become its column-major matrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import ArgumentError

LONGEST = 2**31 - 1  # the libraries take a C int

# The operands' dtype and the result's, with the dtype that is summed in. Defaults come first.
SUMS = {
    ("float16", "float16"): "float32",
    ("float16", "float32"): "float32",
    ("bfloat16", "bfloat16"): "float32",
    ("bfloat16", "float32"): "float32",
    ("float32", "float32"): "float32",
    ("float64", "float64"): "float64",
    ("int8", "int32"): "int32",
}


class Matrix(NamedTuple):
    array: Any
    is_transposed: bool
    leading: int  # elements from one column to the next
    stride: int  # elements from one matrix of the batch to the next


class Gemm(NamedTuple):
    """`c = op(a) @ op(b)`, `batch` times, where `op(a)` is m by k and `op(b)` is k by n."""

    m: int
    n: int
    k: int
    batch: int
    a: Matrix
    b: Matrix
    c: Matrix
    sum_dtype: str

    @property
    def is_empty(self) -> bool:
        return 0 in (self.m, self.n, self.batch)


def dtype_problem(lhs: str, rhs: str, out: str) -> str | None:
    if lhs == rhs and (lhs, out) in SUMS:
        return None
    known = ", ".join(f"{operands} to {result}" for operands, result in SUMS)
    return f"can't multiply {lhs} by {rhs} to give {out}; it takes {known}"


def column_major(name: str, lhs: Any, rhs: Any, out: Any, transa: bool, transb: bool) -> Gemm:
    """Read by columns, a row-major array is its own transpose. So we ask for outᵀ = rhsᵀ lhsᵀ:
    the operands change places, and nothing is copied.
    """
    if problem := dtype_problem(lhs.dtype.name, rhs.dtype.name, out.dtype.name):
        raise ArgumentError(f"{name} {problem}")
    shapes = f"{lhs.shape}{'ᵀ' * bool(transa)} by {rhs.shape}{'ᵀ' * bool(transb)}"
    mismatch = ArgumentError(f"{name} can't multiply {shapes} to give {out.shape}")
    if {len(lhs.shape), len(rhs.shape), len(out.shape)} not in ({2}, {3}):
        raise mismatch
    left, rows, k = _lengths(lhs.shape, transa)
    right, other_k, columns = _lengths(rhs.shape, transb)
    count = right if left == 1 else left
    if k != other_k or right not in (1, count) or _lengths(out.shape) != (count, rows, columns):
        raise mismatch
    if max(count, rows, columns, k) > LONGEST:
        raise ArgumentError(f"{name} can't multiply {shapes}: no length may exceed {LONGEST}")
    a, b, c = _matrix(rhs, transb), _matrix(lhs, transa), _matrix(out, False)
    if count == 1:  # some libraries check that results don't overlap, even where there is one
        c = c._replace(stride=rows * columns)
    return Gemm(columns, rows, k, count, a, b, c, SUMS[lhs.dtype.name, out.dtype.name])


def _lengths(shape: Sequence[int], is_transposed: bool = False) -> tuple[int, int, int]:
    count, rows, columns = (1, *shape)[-3:]
    return (count, columns, rows) if is_transposed else (count, rows, columns)


def _matrix(array: Any, is_transposed: bool) -> Matrix:
    """With a stride of 0, one matrix serves the whole batch."""
    count, rows, columns = _lengths(array.shape)
    return Matrix(array, bool(is_transposed), max(columns, 1), 0 if count == 1 else rows * columns)
