"""These intrinsics give `tensorize` NVIDIA's tensor cores: `ldmatrix`, `mma.sync` and `wgmma`.

A fragment is a matrix tile that is spread over the registers of a warp, the 32 values of
threadIdx.x. One warp multiplies 16 rows of A by 16 columns of B, over 32 bytes of K. The fragments
of both operands are K-major: they are indexed `[row or column, k]`.
"""

from dataclasses import replace

from tensorc import dtypes, ir
from tensorc.errors import DefinitionError

from .axis import IterVar, reduce_axis
from .expr import as_index
from .intrinsic import Emitted, TensorIntrinsic, Tile, decl_tensor_intrin
from .reduction import Reduced, sum
from .tensor import Tensor, compute, placeholder

__all__ = ["load", "multiply", "multiply_shared", "regroup"]

ACCUMULATOR_DTYPES = {"float16": "float32", "bfloat16": "float32", "int8": "int32"}


def load(scope: str, dtype: str, transposed: bool = False) -> TensorIntrinsic:
    """Returns the `ldmatrix` intrinsic, which fills an operand's fragment from shared memory.

    Args:
        scope: `"mma.a"` or `"mma.b"`.
        dtype: `"float16"`, `"bfloat16"` or `"int8"`.
        transposed: Whether K is the first dimension in shared memory. It needs a 16-bit dtype.
    """
    _check_dtype(dtype)
    if scope not in (ir.OPERAND_A, ir.OPERAND_B) or (transposed and dtypes.bits(dtype) != 16):
        raise DefinitionError("mma.load fills 'mma.a' or 'mma.b', and transposes only 16-bit types")
    shape = _tile_shape(scope, dtype)
    source = placeholder(shape[::-1] if transposed else shape, dtype)
    fragment = compute(shape, lambda i, k: source[k, i] if transposed else source[i, k])

    def emit(inputs: list[Tile], outputs: list[Tile]) -> Emitted:
        to, corner = outputs[0].address(0, 0), inputs[0].address(0, 0)
        return ir.LoadMatrix.of_tile(to, corner, as_index(inputs[0].lane), bool(transposed))

    scopes = {source: "shared", fragment: scope}
    intrinsic = decl_tensor_intrin(fragment.op, emit, "ldmatrix")
    return replace(intrinsic, scopes=scopes, capability=ir.AMPERE)


def multiply(dtype: str) -> TensorIntrinsic:
    """Returns the `mma.sync` intrinsic, which adds `a[i, k] * b[j, k]` to a 16×16 accumulator.

    The operands are in the scopes `"mma.a"` and `"mma.b"`, and the result in `"mma.accumulator"`.

    Args:
        dtype: The operands' dtype. `"float16"` and `"bfloat16"` accumulate in float32, and
            `"int8"` in int32.
    """
    _check_dtype(dtype)
    a, b, c = _matmul(dtype, 16)

    def emit(inputs: list[Tile], outputs: list[Tile]) -> Emitted:
        update = ir.Mma(*[tile.address(0, 0) for tile in (*outputs, *inputs)])
        return None, _zeroed(outputs[0], 16), update

    scopes = {a: ir.OPERAND_A, b: ir.OPERAND_B, c: ir.MMA_ACCUMULATOR}
    intrinsic = decl_tensor_intrin(c.op, emit, "mma.sync")
    return replace(intrinsic, scopes=scopes, capability=ir.AMPERE)


def multiply_shared(
    dtype: str, columns: int, transposed_a: bool = False, transposed_b: bool = False
) -> TensorIntrinsic:
    """Returns sm_90's `wgmma` intrinsic, which multiplies operands that are in shared memory.

    Each warp adds to 16 rows of an accumulator. The four warps of threadIdx.y take consecutive
    rows of A.

    Args:
        dtype: The operands' dtype, as for `multiply`.
        columns: The accumulator's width: a multiple of 16, up to 256.
        transposed_a: Whether K is A's first dimension. It needs a 16-bit dtype.
        transposed_b: Whether K is B's first dimension. It needs a 16-bit dtype.
    """
    _check_dtype(dtype)
    if columns not in range(16, 257, 16):
        raise DefinitionError(f"the columns must be a multiple of 16 up to 256, not {columns!r}")
    if (transposed_a or transposed_b) and dtypes.bits(dtype) != 16:
        raise DefinitionError("mma.multiply_shared transposes only 16-bit types")
    a, b, c = _matmul(dtype, columns, transposed_a, transposed_b)

    def emit(inputs: list[Tile], outputs: list[Tile]) -> Emitted:
        left = ir.MatrixDescriptor.of_tile(inputs[0].address(0, 0), bool(transposed_a))
        right = ir.MatrixDescriptor.of_tile(inputs[1].address(0, 0), bool(transposed_b))
        update = ir.WarpgroupMma(outputs[0].address(0, 0), left, right, int(columns))
        return None, _zeroed(outputs[0], int(columns)), update

    scopes = {a: "shared", b: "shared", c: ir.MMA_ACCUMULATOR}
    k_axes = 0 if transposed_a else 1, 0 if transposed_b else 1
    intrinsic = decl_tensor_intrin(c.op, emit, "wgmma")
    return replace(intrinsic, scopes=scopes, capability=ir.HOPPER, k_axes=k_axes)


def regroup(dtype: str) -> TensorIntrinsic:
    """Returns an intrinsic that copies a 16×32 accumulator tile to the scope `"mma.rows"`.

    There a thread holds 8 neighbours in a row instead of 2, so it can store them in wide vectors.

    Args:
        dtype: The accumulator's dtype: `"float32"` or `"int32"`.
    """
    if dtype not in ACCUMULATOR_DTYPES.values():
        raise DefinitionError(f"tensor cores sum in float32 or int32, not {dtype}")
    accumulator = placeholder(_tile_shape(ir.MMA_ROWS, dtype), dtype)
    rows = compute(accumulator.shape, lambda i, j: accumulator[i, j])

    def emit(inputs: list[Tile], outputs: list[Tile]) -> Emitted:
        return ir.Regroup(outputs[0].address(0, 0), inputs[0].address(0, 0))

    intrinsic = decl_tensor_intrin(rows.op, emit, "regroup")
    return replace(
        intrinsic, scopes={accumulator: ir.MMA_ACCUMULATOR, rows: ir.MMA_ROWS}, capability=ir.AMPERE
    )


def _tile_shape(scope: str, dtype: str) -> tuple[int, int]:
    return ir.Fragments(scope, dtypes.itemsize(dtype)).tile


def _zeroed(accumulator: Tile, columns: int) -> ir.Stmt:
    """Has each lane zero what it holds of 16 rows of an accumulator."""
    corner, (i, j, step) = accumulator.address(0, 0), map(ir.Var.new, ("i", "j", "step"))
    layout = corner.buffer.layout
    assert isinstance(layout, ir.Fragments)
    held = ir.moved(corner, *layout.element(as_index(accumulator.lane), i, j, step))
    body = ir.assign([held], [ir.const(0, corner.dtype)])
    for var, length in ((step, layout.run), (i, 2), (j, columns // (4 * layout.run))):
        body = ir.For(var, ir.ZERO, ir.as_index(length), ir.LoopKind.UNROLLED, body)
    return body


def _matmul(
    dtype: str, columns: int, transposed_a: bool = False, transposed_b: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the operands and the result of the matmul that one instruction computes."""
    wide, (rows, k_length) = ACCUMULATOR_DTYPES[dtype], _tile_shape(ir.OPERAND_A, dtype)
    a = placeholder((k_length, rows) if transposed_a else (rows, k_length), dtype)
    b = placeholder((k_length, columns) if transposed_b else (columns, k_length), dtype)
    k = reduce_axis((0, k_length))

    def element(i: IterVar, j: IterVar) -> Reduced:
        left, right = a[k, i] if transposed_a else a[i, k], b[k, j] if transposed_b else b[j, k]
        return sum(left.astype(wide) * right.astype(wide), axis=k)

    return a, b, compute((rows, columns), element)


def _check_dtype(dtype: str) -> None:
    if dtype not in ACCUMULATOR_DTYPES:
        raise DefinitionError(f"tensor cores take {', '.join(ACCUMULATOR_DTYPES)}, not {dtype}")
