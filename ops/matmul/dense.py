"""`dense` is a matmul with a layer's weights, and an epilogue that does the rest of the layer."""

import numpy as np

from registry import get_config
from tensorc import ArgumentError, te
from tensorc.dtypes import HALVES
from tensorc.nn import ACTIVATIONS
from tensorc.runtime import is_array
from tensorc.schedules import Blocking, schedule_macrokernel, vector_lanes

from ..arguments import FLOATS
from ..schedules import Scheduled, knob
from ..spec import Array, Attrs, Inputs, OperatorSpec, activated
from . import cpu
from .compute import Matmul, plain_arguments
from .constant import add_constant_algorithms, unless_constant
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


def _compute(
    dtype: str, activation: str | None, bias: bool, residual: bool, weight_dtype: str | None
) -> Matmul:
    M, K, N = (te.size_var(name) for name in "MKN")
    X, W = te.placeholder((M, K), dtype, "X"), te.placeholder((N, K), weight_dtype or dtype, "W")
    offsets = te.placeholder((N,), dtype, "offsets") if bias else None
    R = te.placeholder((M, N), dtype, "R") if residual else None
    get_config().add_flop(2 * M * K * N)
    return Matmul(X, W, (), M, K, N, dtype, False, True, offsets, activation, R)


def _attrs_valid(dtype: str, activation: object, weight_dtype: str | None, **flags: object) -> bool:
    has_valid_attrs = activation in ACTIVATIONS and all(type(one) is bool for one in flags.values())
    return has_valid_attrs and (weight_dtype is None or dtype == "float32")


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


def _reference(
    x: Array, w: Array, *added: Array, activation: str | None, residual: bool = False
) -> object:
    terms = [one.astype(np.float64) for one in added]
    last = terms.pop() if residual else 0
    product = x.astype(np.float64) @ w.astype(np.float64).T
    return activated(product + sum(terms), activation) + last


def _prepare(inputs: Inputs, out: object, attrs: Attrs) -> tuple[Inputs, Attrs]:
    """In a call `bias` and `residual` are arrays or None. As attrs, they say if there is one."""
    if not inputs:
        return inputs, attrs
    inputs, rest, attrs = list(inputs[:2]), list(inputs[2:]), dict(attrs)
    for name in ("bias", "residual"):
        if isinstance(attrs.get(name), bool | np.bool_):
            array = rest.pop(0) if rest and (attrs[name] or rest[0] is None) else None
        else:
            if rest and name in attrs:
                raise ArgumentError(f"dense: {name} is given both by position and by name")
            array = rest.pop(0) if rest else attrs.get(name)
            if array is not None and not hasattr(array, "shape") and not is_array(array):
                raise ArgumentError(f"dense: {name} is an array or None, not {array!r:.60}")
            attrs[name] = array is not None
        inputs += [] if array is None else [array]
    return [*inputs, *[one for one in rest if one is not None]], attrs


_SPEC = OperatorSpec(
    "dense",
    """Returns `activation(x @ w.T + bias) + residual`, as a Linear layer and what follows it do.

    Args:
        x: Floats, of shape `[..., K]`. The leading dimensions together count as M.
        w: The N×K weights, in the dtype of `x`, or in float16 or bfloat16 beside float32. Where a
            workload is given by its sizes, `weight_dtype` names such a narrower dtype.
        bias: N values in the dtype of `x`, or None. Where a workload is given by its sizes, it is
            True or False.
        activation: None, "relu", "relu6", "hard_swish", "silu", "gelu", which is the exact form
            with erf, "gelu_tanh", or "quick_gelu", which is `x * sigmoid(1.702 * x)`.
        residual: An array like the result, given by name, or None. Where a workload is given by
            its sizes, it is True or False.
        out: The array of shape `[..., N]` to write to. By default a new one is returned.
    """,
    _compute,
    _reference,
    axes={
        "dtype": FLOATS,
        "activation": list(ACTIVATIONS),
        "bias": [True, False],
        "residual": [False, True],
        "weight_dtype": [None, *HALVES],
    },
    attrs=["activation", "bias", "residual"],
    optional=["residual", "weight_dtype"],
    attrs_valid=_attrs_valid,
    prepare=_prepare,
    leading=lambda attrs: [0, -1] if attrs.get("residual") else [0],
    plain=plain_arguments,
)
dense = _SPEC.add_algorithm("packed", "cpu", cpu.schedule_packed)
_SPEC.add_algorithm(
    "dot_products",
    "cpu",
    cpu.schedule_dot_products,
    suits=unless_constant("W", _suits_dot_products),
)
_SPEC.add_algorithm(
    "transposed",
    "cpu",
    _schedule_transposed,
    suits=unless_constant("W", _suits_transposed),
)
_SPEC.add_algorithm("tiled", "gpu", schedule_simt)
_SPEC.add_algorithm("split_k", "gpu", schedule_split_k, suits=suits_split_k)
_SPEC.add_algorithm("warpgroups", "cuda", schedule_wgmma, requires=has_wgmma, dtype=HALVES)
_SPEC.add_algorithm("tma", "cuda", schedule_tma, requires=has_wgmma, dtype=HALVES)
_SPEC.add_algorithm("tensor_cores", "cuda", schedule_mma, requires=has_mma, dtype=HALVES)
add_constant_algorithms(_SPEC, "W", HALVES)
