"""These algorithms are for a constant B, which they pack once, in a layout that serves every M."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tensorc import Target, dtypes, ir, te
from tensorc.schedules import (
    PanelTiling,
    bind_elementwise,
    column_panels,
    in_words,
    multiply_panels,
    parallelize,
)

from ..arguments import FLOATS
from ..schedules import Scheduled, knob
from ..shapes import ceildiv, round_up
from ..spec import OperatorSpec, Predicate
from . import cpu, gpu, short_sums
from .compute import Matmul

COPY_GRAIN = 1 << 14
COPY_THREADS = 128
VECTOR_BYTES = 16  # a GPU's widest load


def schedule_panels(matmul: Matmul) -> Scheduled:
    """Multiplies by panels of B on a CPU. Half types stay narrow until they are in registers."""
    if matmul.has_small_weights and short_sums.are_faster_on(Target.current()):
        return short_sums.schedule(matmul)
    (mr, nr), group = cpu.register_tiles(matmul)[0], cpu.dot_group(matmul)
    l2, dtype = Target.current().cache_bytes[1], matmul.acc_dtype
    tiling = PanelTiling(
        rows=knob("rows", [mr, mr - 1]),
        block_bytes=knob("block_bytes", [l2 // 2, l2 // 4, 2 * l2]),
        unroll=knob("unroll", [4, 2] if group == 1 else [2, 1, 4]),
        streams=knob("streams", [2, 1, 4, 0]),
    )
    M, K, N, steps = matmul.M, matmul.K, matmul.N, ceildiv(matmul.K, group)
    a_dtype = {1: dtype, 2: "int16", 4: matmul.A.dtype}[group]
    # Pairs of bytes are widened only in registers, since reading B bounds a product of few rows.
    b_word = "int16" if group == 2 and matmul.B.dtype == "int8" else "int32"

    def a(i: te.Expr, k: te.Expr) -> te.Expr:
        return te.if_then_else(k < K, matmul.a((), i, k), 0).astype(a_dtype)

    def b(step: te.Expr, j: te.Expr) -> te.Expr:
        return in_words(lambda k: matmul.b((), k, j), K, step, group, b_word)

    def product(x: te.Expr, y: te.Expr) -> te.Expr:
        if group == 1:
            return x * y.astype(dtype)
        return te.Expr(ir.PackedDot(x.as_node(), y.as_node(), group))

    needs_copy = matmul.trans_a or matmul.A.dtype != dtype
    A = te.compute((M, steps * group), a, f"packed_{matmul.A.name}") if needs_copy else matmul.A
    B = column_panels(b, steps, N, nr, f"packed_{matmul.B.name}")
    C = multiply_panels(A, B, N, product, matmul.epilogue, matmul.inputs[2:], tiling, group=group)
    s, args = matmul.create_schedule(C)
    if needs_copy:
        row, step = s[A].op.axis
        s[A].vectorize(step)
        parallelize(s[A], [row], steps, COPY_GRAIN)
    return s, args


def unless_constant(name: str, suits: Predicate) -> Predicate:
    """Keeps an algorithm from competing with `panels`, as it needs an unpacked copy besides."""
    return lambda constant=(), **values: name not in constant and suits(**values)


def suits_aligned(M: int, K: int, N: int, dtype: str, trans_b: bool = True, **axes: object) -> bool:
    """Says whether a GPU reads B better from a copy, as it can't fetch B's rows in vectors."""
    if gpu.suits_split_k(M, K, N) and dtype in FLOATS:
        return False
    lanes = VECTOR_BYTES // dtypes.itemsize(str(axes.get("weight_dtype") or dtype))
    return (dtype == "int8" and not trans_b) or (K if trans_b else N) % lanes != 0


def aligned(schedule: Callable[[Matmul], Scheduled]) -> Callable[[Matmul], Scheduled]:
    """Returns a GPU's algorithm for a copy of B whose rows are whole vectors.

    The copy of int8 is K-major too, since tensor cores transpose only 16-bit elements.
    """

    def schedule_aligned(matmul: Matmul) -> Scheduled:
        is_k_major = matmul.trans_b or matmul.A.dtype == "int8"
        rows, length = (matmul.N, matmul.K) if is_k_major else (matmul.K, matmul.N)

        def element(row: te.Expr, column: te.Expr) -> te.Expr:
            k, j = (column, row) if is_k_major else (row, column)
            return te.if_then_else(column < length, matmul.b((), k, j), 0)

        shape = rows, round_up(length, VECTOR_BYTES // dtypes.itemsize(matmul.B.dtype))
        B = te.compute(shape, element, f"aligned_{matmul.B.name}")
        s, args = schedule(replace(matmul, B=B, trans_b=is_k_major, unpacked=matmul.B))
        bind_elementwise(s[B], COPY_THREADS)
        return s, args

    return schedule_aligned


def add_constant_algorithms(spec: OperatorSpec[Matmul], name: str, narrow: Sequence[str]) -> None:
    """Adds the algorithms for the constant input `name`. Tensor cores take the `narrow` dtypes."""
    add = partial(spec.add_algorithm, constant=[name])
    add("panels", "cpu", schedule_panels)
    add("tiled_aligned", "gpu", aligned(gpu.schedule_simt), suits=suits_aligned)
    for template, schedule, requires in (
        ("warpgroups_aligned", gpu.schedule_wgmma, gpu.has_wgmma),
        ("tensor_cores_aligned", gpu.schedule_mma, gpu.has_mma),
    ):
        add(
            template,
            "cuda",
            aligned(schedule),
            suits=suits_aligned,
            requires=requires,
            dtype=narrow,
        )
