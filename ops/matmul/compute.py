"""`Matmul` says what `dot`, `gemm`, `batch_matmul` and `dense` compute, for any algorithm."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from registry import AllTypes, get_config
from tensorc import te
from tensorc.dtypes import HALVES
from tensorc.nn import dense_epilogue
from tensorc.schedules import Contraction

from ..arguments import FLOATS, accumulator_dtype
from ..schedules import Scheduled
from ..shapes import Index, Indices
from ..spec import Array, OperatorSpec


@dataclass(frozen=True)
class Matmul:
    """A Matmul is `C[*batch, i, j] = sum(A[*batch, i, k] * B[*batch, k, j] for k)`.

    Its epilogue adds `bias[j]`, applies `activation`, adds `residual` and converts to `out_dtype`.
    If it is only a part of an operator, `consumer` takes C, defines and schedules the rest, and
    returns that. If `B` is a packed copy of an argument, `unpacked` is that argument.
    """

    A: te.Tensor
    B: te.Tensor
    batch: tuple[Index, ...]
    M: Index
    K: Index
    N: Index
    out_dtype: str
    trans_a: bool = False
    trans_b: bool = False
    bias: te.Tensor | None = None
    activation: str | None = None
    residual: te.Tensor | None = None
    unpacked: te.Tensor | None = None
    consumer: Callable[[te.Tensor], Scheduled] | None = None
    has_small_weights: bool = False  # a hint, for `short_sums`

    @property
    def acc_dtype(self) -> str:
        # Narrow integers wrap to the same result at the end, and vectors multiply 32 bits best.
        is_narrow = self.A.dtype in ("int8", "int16", "uint8", "uint16")
        return "int32" if is_narrow else accumulator_dtype(self.A.dtype)

    @property
    def has_epilogue(self) -> bool:
        adds = self.bias or self.residual
        return self.out_dtype != self.acc_dtype or bool(adds or self.activation)

    @property
    def inputs(self) -> list[te.Tensor]:
        epilogue = self.bias, self.residual
        return [self.A, self.unpacked or self.B, *(tensor for tensor in epilogue if tensor)]

    def a(self, n: Indices, i: Index, k: Index) -> te.Expr:
        return self.A(*n, k, i) if self.trans_a else self.A(*n, i, k)

    def b(self, n: Indices, k: Index, j: Index) -> te.Expr:
        return self.B(*n, j, k) if self.trans_b else self.B(*n, k, j)

    def epilogue(self, total: te.Expr, *at: Index) -> te.Expr:
        """Returns C's element at these indices, from its sum."""
        value = dense_epilogue(total, at, self.bias, self.activation, self.residual)
        return value.astype(self.out_dtype)

    def output(self, acc: Callable[..., te.Expr]) -> te.Tensor:
        """Defines C, as the epilogue of `acc(*batch, i, j)`."""
        shape = (*self.batch, self.M, self.N)
        return batched_compute(shape, lambda n, i, j: self.epilogue(acc(*n, i, j), *n, i, j), "C")

    def plain(self) -> tuple[te.Schedule, list[te.Tensor], Contraction, te.Tensor]:
        """Returns the plain compute's default schedule, its arguments, its contraction and C.

        Without an epilogue, C is the contraction's own tensor.
        """
        k, dtype = te.reduce_axis((0, self.K), "k"), self.acc_dtype

        def element(n: Indices, i: Index, j: Index) -> te.ExprLike:
            return te.sum(self.a(n, i, k).astype(dtype) * self.b(n, k, j).astype(dtype), axis=k)

        name = "sums" if self.has_epilogue else "C"
        sums = batched_compute((*self.batch, self.M, self.N), element, name)
        C = self.output(sums) if self.has_epilogue else sums
        s, args = self.create_schedule(C)
        contraction = Contraction.of(s[sums])
        assert contraction
        return s, args, contraction, C

    def create_schedule(self, C: te.Tensor) -> Scheduled:
        """Returns a new schedule that includes C, and the kernel's arguments."""
        if self.consumer:
            return self.consumer(C)
        return te.create_schedule(C.op), [*self.inputs, C]


def batched_compute(
    shape: Indices, body: Callable[[Indices, te.Expr, te.Expr], te.ExprLike], name: str
) -> te.Tensor:
    """Calls `te.compute` with a body that takes all but its last two indices as one tuple."""
    by_rank: dict[int, Callable[..., te.ExprLike]] = {  # the parameters name the loops
        2: lambda i, j: body((), i, j),
        3: lambda n, i, j: body((n,), i, j),
        4: lambda n, m, i, j: body((n, m), i, j),
    }
    return te.compute(shape, by_rank[len(shape)], name)


def plain_arguments(matmul: Matmul) -> list[te.Tensor]:
    return matmul.plain()[1]


def _gemm(dtype: str, trans_a: bool, trans_b: bool, out_dtype: str | None) -> Matmul:
    M, K, N = (te.size_var(name) for name in "MKN")
    A = te.placeholder((K, M) if trans_a else (M, K), dtype, "A")
    B = te.placeholder((N, K) if trans_b else (K, N), _b_dtype(dtype), "B")
    get_config().add_flop(2 * M * K * N)
    return Matmul(A, B, (), M, K, N, out_dtype or _default_out_dtype(dtype), trans_a, trans_b)


def _dot(dtype: str) -> Matmul:
    M, K, N = (te.size_var(name) for name in "MKN")
    A, B = te.placeholder((M, K), dtype, "A"), te.placeholder((K, N), dtype, "B")
    get_config().add_flop(2 * M * K * N)
    return Matmul(A, B, (), M, K, N, dtype)


def _batch_matmul(dtype: str, out_dtype: str | None, trans_a: bool, trans_b: bool) -> Matmul:
    B, M, K, N = (te.size_var(name) for name in "BMKN")
    lhs = te.placeholder((B, K, M) if trans_a else (B, M, K), dtype, "lhs")
    rhs = te.placeholder((B, N, K) if trans_b else (B, K, N), _b_dtype(dtype), "rhs")
    get_config().add_flop(2 * B * M * K * N)
    return Matmul(lhs, rhs, (B,), M, K, N, out_dtype or _default_out_dtype(dtype), trans_a, trans_b)


def _b_dtype(dtype: str) -> str:
    """Returns the dtype of B. Unsigned activations meet signed weights, as in a quantized model."""
    return "int8" if dtype == "uint8" else dtype


def _default_out_dtype(dtype: str) -> str:
    return "int32" if dtype in ("int8", "uint8") else dtype


def _attrs_valid(
    dtype: str, out_dtype: object, trans_a: object = False, trans_b: object = False
) -> bool:
    is_default = out_dtype in (None, _default_out_dtype(dtype))
    is_widened = dtype in HALVES and out_dtype == "float32"
    return (is_default or is_widened) and isinstance(trans_a, bool) and isinstance(trans_b, bool)


def _reference(a: Array, b: Array, trans_a: bool = False, trans_b: bool = False) -> object:
    a, b = (a.swapaxes(-1, -2) if trans_a else a), (b.swapaxes(-1, -2) if trans_b else b)
    is_integer = a.dtype.kind in "iu"
    if is_integer and a.itemsize > 2:
        return np.matmul(a, b)
    if is_integer and a.shape[-1] >= 2**21:
        return a.astype(np.int64) @ b.astype(np.int64)
    # float64 is exact for shorter sums of 8-bit and 16-bit integers, and NumPy does it quickly.
    product = a.astype(np.float64) @ b.astype(np.float64)
    return product.astype(np.int64) if is_integer else product


DOT = OperatorSpec(
    "dot",
    """Returns the matrix product `a @ b`, in the inputs' dtype. Integers wrap.

    Args:
        a: An M×K array of any dtype in `AllTypes`.
        b: A K×N array of the same dtype.
        out: The M×N array to write to. By default a new one is returned.
    """,
    _dot,
    _reference,
    axes={"dtype": AllTypes},
    plain=plain_arguments,
)
GEMM = OperatorSpec(
    "gemm",
    """Returns the matrix product of two operands, each of which may be stored transposed.

    float16 and bfloat16 accumulate in float32. Bytes accumulate in int32, and never saturate.

    Args:
        a: An M×K array of float32, float64, float16, bfloat16, int8 or uint8.
        b: A K×N array of the same dtype, or of int8 if `a` is uint8.
        trans_a: Whether `a` is K×M instead.
        trans_b: Whether `b` is N×K instead.
        out_dtype: The result's dtype, which for float16 and bfloat16 may be "float32". By default
            floats keep their dtype, and bytes give int32.
        out: The M×N array to write to. By default a new one is returned.
    """,
    _gemm,
    _reference,
    axes={
        "dtype": [*FLOATS, "int8", "uint8"],
        "trans_a": [False, True],
        "trans_b": [False, True],
        "out_dtype": [None, "float32"],
    },
    attrs=["trans_a", "trans_b", "out_dtype"],
    attrs_valid=_attrs_valid,
    plain=plain_arguments,
)
BATCH_MATMUL = OperatorSpec(
    "batch_matmul",
    """Returns the matrix product of each pair in a batch. A batch of 1 on either side broadcasts.

    Args:
        a: A B×M×K array of any dtype that `gemm` takes.
        b: A B×K×N array of the dtype that `gemm` takes beside it.
        out_dtype: The result's dtype, as for `gemm`.
        trans_a: Whether `a` is B×K×M instead.
        trans_b: Whether `b` is B×N×K instead.
        out: The B×M×N array to write to. By default a new one is returned.
    """,
    _batch_matmul,
    _reference,
    axes={
        "dtype": [*FLOATS, "int8", "uint8"],
        "out_dtype": [None, "float32"],
        "trans_a": [False, True],
        "trans_b": [False, True],
    },
    attrs=["out_dtype", "trans_a", "trans_b"],
    optional=["trans_a", "trans_b"],
    attrs_valid=_attrs_valid,
    broadcast=["B"],
    plain=plain_arguments,
)
