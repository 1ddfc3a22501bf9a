"""`softmax` and `layer_norm`: reductions along one axis, and then a pass that applies them.

A row is finished while it is in the cache, so memory is read and written once.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from registry import defop
from tensorc import Target, te

from .arguments import FLOATS, RANKS, accumulator, from_the_end, is_axis, rank_of, sizes_of_rank
from .scheduling import (
    block_threads,
    grain,
    knob,
    lanes_of,
    reduce_in_block,
    reduce_in_columns,
    reduce_in_lanes,
    share_out,
)
from .softmax_rows import larger, overlapped, suits_rows

_larger = te.comm_reducer(larger, lambda _: -math.inf, "larger")


def _softmax_reference(x: np.ndarray, axis: int) -> np.ndarray:
    wide = x.astype(np.float64)
    weights = np.exp(wide - wide.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(weights / weights.sum(axis, keepdims=True))


def _prepare_softmax(inputs: Sequence[Any], out: Any, attrs: Mapping[str, Any]) -> Any:
    return inputs, {**attrs, "axis": from_the_end(attrs.get("axis", -1), rank_of(inputs, attrs))}


_SHARED: dict[str, Any] = {"dtype": FLOATS, "ndim": [rank for rank in RANKS if rank]}
_SOFTMAX: dict[str, Any] = {
    "attrs": ["axis"],
    "attrs_valid": lambda ndim, axis, **_: is_axis(axis, ndim),
    "reference": _softmax_reference,
    "options": {"prepare": _prepare_softmax},
    "axis": [-1],
    **_SHARED,
}


@defop("softmax", "gpu", **_SOFTMAX)
@defop("softmax", "cpu", **_SOFTMAX)
def softmax(dtype: str, ndim: int, axis: int) -> Any:
    """exp(x) over its sum along an axis, with no overflow."""
    X, wide, at = te.placeholder(sizes_of_rank(ndim), dtype, "X"), accumulator(dtype), axis % ndim
    outer = [*X.shape[:at], *X.shape[at + 1 :]]

    def along(tensor: te.Tensor, reducer: Any, name: str) -> Any:
        k = te.reduce_axis((0, X.shape[at]), "k")
        return te.compute(
            outer, lambda *i: reducer(tensor(*i[:at], k, *i[at:]).astype(wide), k), name
        )

    peak = along(X, _larger, "peak")
    weight = te.compute(X.shape, lambda *i: te.exp(X(*i) - peak(*i[:at], *i[at + 1 :])), "weight")
    total = along(weight, te.sum, "total")
    scale = te.compute(outer, lambda *i: 1 / total(*i), "scale")
    Y = te.compute(
        X.shape, lambda *i: (weight(*i) * scale(*i[:at], *i[at + 1 :])).astype(dtype), "Y"
    )
    return _schedule(X, Y, at, [peak, total], [scale], kept=weight), [X, Y]


_ALONG_ROWS: dict[str, Any] = {
    "attrs_valid": lambda ndim, axis, **_: ndim > 1 and axis == -1,
    "options": {"prepare": _prepare_softmax, "suits": suits_rows},
    "dtype": ["float32", "float64"],
}
defop("softmax", "cpu", **_SOFTMAX | _ALONG_ROWS)(overlapped)


def _layer_norm_reference(x: np.ndarray, gamma: np.ndarray, beta: np.ndarray, eps: float) -> Any:
    wide, length = x.astype(np.float64), max(x.shape[-1], 1)
    centred = wide - wide.sum(-1, keepdims=True) / length
    spread = np.sqrt((centred**2).sum(-1, keepdims=True) / length + eps)
    return centred / spread * gamma.astype(np.float64) + beta.astype(np.float64)


_LAYER_NORM: dict[str, Any] = {
    "attrs": ["eps"],
    "attrs_valid": lambda eps, **_: type(eps) in (int, float) and 0 <= eps < math.inf,
    "reference": _layer_norm_reference,
    "eps": [1e-5],
    **_SHARED,
}


@defop("layer_norm", "gpu", **_LAYER_NORM)
@defop("layer_norm", "cpu", **_LAYER_NORM)
def layer_norm(dtype: str, ndim: int, eps: float) -> Any:
    """Each row along the last axis, with mean 0 and variance 1, times gamma plus beta."""
    X, wide = te.placeholder(sizes_of_rank(ndim), dtype, "X"), accumulator(dtype)
    *outer, length = X.shape
    gamma, beta = (te.placeholder((length,), dtype, name) for name in ("gamma", "beta"))
    j, k = te.reduce_axis((0, length), "j"), te.reduce_axis((0, length), "k")
    count = length.astype(wide)  # type: ignore[union-attr]

    total = te.compute(outer, lambda *i: te.sum(X(*i, j).astype(wide), j), "total")
    mean = te.compute(outer, lambda *i: total(*i) / count, "mean")

    def centred(*i: Any) -> Any:
        return X(*i) - mean(*i[:-1])

    # From the mean, since the mean square less the squared mean would cancel.
    squares = te.compute(outer, lambda *i: te.sum(centred(*i, k) * centred(*i, k), k), "squares")
    scale = te.compute(outer, lambda *i: te.rsqrt(squares(*i) / count + eps), "scale")
    Y = te.compute(
        X.shape,
        lambda *i: (centred(*i) * scale(*i[:-1]) * gamma[i[-1]] + beta[i[-1]]).astype(dtype),
        "Y",
    )
    return _schedule(X, Y, ndim - 1, [total, squares], [mean, scale]), [X, gamma, beta, Y]


def _schedule(
    X: te.Tensor,
    Y: te.Tensor,
    at: int,
    reductions: Sequence[te.Tensor],
    scalars: Sequence[te.Tensor],
    kept: te.Tensor | None = None,
) -> te.Schedule:
    """`scalars` have a value for each row, and `kept` a whole row that is used twice."""
    s = te.create_schedule(Y.op)
    stage, along, others = s[Y], Y.op.axis[at], [*Y.op.axis[:at], *Y.op.axis[at + 1 :]]
    stage.reorder(*others, along)
    if Target.current().gpu:
        threads, row = block_threads(), stage.fuse(*others)
        stage.bind(row, te.thread_axis("blockIdx.x"))
        stage.bind(stage.split(along, threads)[1], te.thread_axis("threadIdx.x"))
        for tensor in reductions:
            reduce_in_block(s, tensor, threads, (stage, row))
        for tensor in [*scalars, *filter(None, [kept])]:
            s[tensor].compute_inline()
        return s

    width = lanes_of(reductions[0].dtype) * knob("vectors", [4, 2, 8, 1])
    if at == Y.ndim - 1:
        row = share_out(stage, others, along.extent, grain())
        stage.vectorize(stage.split(along, width)[1])
        if ahead := knob("prefetch_rows", [1, 0, 2]):
            stage.prefetch(X, row, ahead)
        for tensor in reductions:
            reduce_in_lanes(s, tensor, width, (stage, row))
    else:
        tile, lane = stage.split(others[-1], width)
        stage.reorder(tile, along, lane)
        stage.vectorize(lane)
        row = share_out(stage, [*others[:-1], tile], along.extent * width, grain())
        for tensor in reductions:
            reduce_in_columns(s, tensor, (stage, row))
    for tensor in scalars:
        s[tensor].compute_at(stage, row)
    if kept:
        s[kept].compute_at(stage, row)
        s[kept].vectorize(s[kept].split(kept.op.axis[-1], width)[1])
    return s
