"""`dense` is a matmul with a layer's weights, whose bias and activation are its epilogue."""

import math
from collections.abc import Callable

import numpy as np

from registry import get_config
from tensorc import te
from tensorc.dtypes import HALVES
from tensorc.schedules import Blocking, schedule_macrokernel, vector_lanes

from ..arguments import FLOATS
from ..schedules import Scheduled, knob
from ..spec import Array, Attrs, Inputs, OperatorSpec
from . import cpu
from .compute import Matmul
from .gpu import (
    has_mma,
    has_wgmma,
    schedule_mma,
    schedule_simt,
    schedule_split_k,
    schedule_tma,
    schedule_wgmma,
    suits_split_k,
)

ACTIVATIONS: dict[str | None, Callable[[te.Expr], te.Expr] | None] = {
    None: None,
    "relu": lambda x: te.max(x, 0),
    "gelu": lambda x: x * (te.erf(x * math.sqrt(0.5)) * 0.5 + 0.5),
}


def _compute(dtype: str, activation: str | None, bias: bool) -> Matmul:
    M, K, N = (te.size_var(name) for name in "MKN")
    X, W = te.placeholder((M, K), dtype, "X"), te.placeholder((N, K), dtype, "W")
    offsets = te.placeholder((N,), dtype, "offsets") if bias else None
    function = ACTIVATIONS[activation]
    get_config().add_flop(2 * M * K * N)
    return Matmul(X, W, (), M, K, N, dtype, trans_b=True, bias=offsets, activation=function)


def _suits_dot_products(M: int, K: int, **_: object) -> bool:
    return M <= cpu.MAX_NARROW_SIZE and K >= cpu.MIN_DOT_PRODUCT_K


def _suits_transposed(M: int, N: int, **_: object) -> bool:
    return cpu.MAX_NARROW_SIZE < M <= min(N, 512)


def _schedule_transposed(dense: Matmul) -> Scheduled:
    """Computes the transpose, W Xᵀ, so that the weights are read in place and only X is packed."""
    tile, panels = knob("tile", cpu.short_tiles(dense.acc_dtype)), knob("n_panels", [1, 2, 4])
    blocking = Blocking(
        tile,
        kc=knob("kc", [768, 256, 384, 1024]),
        pack_a=dense.B.dtype != dense.acc_dtype,
        pack_b="block",
        unroll=knob("unroll", [4, 2]),
        inner="columns" if knob("inner", ["rows", "columns"]) == "rows" else "rows",  # Y's rows
        threads="rows",
    )
    s, args, contraction, Y = dense.plain()
    sums = contraction.along(contraction.rows[0]).cache_write(s)
    if dense.has_epilogue:
        contraction.stage.compute_inline()

    # The epilogue transposes a block of N back while it is in the cache.
    panel = vector_lanes(dense.acc_dtype) * 6
    n_block, j = s[Y].split(Y.op.axis[1], panel * panels)
    s[Y].reorder(n_block, Y.op.axis[0], j)
    s[Y].vectorize(s[Y].split(j, panel)[1])
    s[Y].parallel(n_block)
    sums.stage.compute_at(s[Y], n_block)
    schedule_macrokernel(s, sums, blocking, a_at=(s[Y], n_block))
    return s, args


def _reference(x: Array, w: Array, *bias: Array, activation: str | None) -> object:
    y = x.astype(np.float64) @ w.astype(np.float64).T + sum(b.astype(np.float64) for b in bias)
    if activation == "gelu":
        return y * (1 + np.vectorize(math.erf, "d")(y * math.sqrt(0.5))) / 2
    return np.maximum(y, 0) if activation else y


def _prepare(inputs: Inputs, out: object, attrs: Attrs) -> tuple[Inputs, Attrs]:
    """In a call `bias=` is an array or None. As an attr, it says whether there is one."""
    bias = attrs.get("bias", True)
    if len(inputs) == 2 and (bias is None or len(getattr(bias, "shape", ())) > 0):
        inputs, attrs = (*inputs, bias), {n: value for n, value in attrs.items() if n != "bias"}
    if len(inputs) == 2 or (len(inputs) == 3 and inputs[2] is None):
        return inputs[:2], {"bias": False, **attrs}
    return inputs, attrs


_SPEC = OperatorSpec(
    "dense",
    """Returns `activation(x @ w.T + bias)`, as a Linear layer and its activation do.

    Args:
        x: An M×K array of floats.
        w: The N×K weights, in the dtype of `x`.
        bias: N values in the dtype of `x`, or None. Where a workload is given by its sizes, it is
            True or False.
        activation: None, "relu" or "gelu", which is the exact form with erf.
        out: The M×N array to write to. By default a new one is returned.
    """,
    _compute,
    _reference,
    axes={"dtype": FLOATS, "activation": list(ACTIVATIONS), "bias": [True, False]},
    attrs=["activation", "bias"],
    attrs_valid=lambda activation, bias, **_: activation in ACTIVATIONS and type(bias) is bool,
    prepare=_prepare,
)
dense = _SPEC.add_algorithm("packed", "cpu", cpu.schedule_packed)
_SPEC.add_algorithm("dot_products", "cpu", cpu.schedule_dot_products, suits=_suits_dot_products)
_SPEC.add_algorithm("transposed", "cpu", _schedule_transposed, suits=_suits_transposed)
_SPEC.add_algorithm("tiled", "gpu", schedule_simt)
_SPEC.add_algorithm("split_k", "gpu", schedule_split_k, suits=suits_split_k)
_SPEC.add_algorithm("warpgroups", "cuda", schedule_wgmma, requires=has_wgmma, dtype=HALVES)
_SPEC.add_algorithm("tma", "cuda", schedule_tma, requires=has_wgmma, dtype=HALVES)
_SPEC.add_algorithm("tensor_cores", "cuda", schedule_mma, requires=has_mma, dtype=HALVES)
