"""This is scaled dot-product attention as a plain compute, which stores its scores."""

import math

from tensorc import ir, te
from tensorc.dtypes import FLOATS, HALVES, float_info
from tensorc.errors import DefinitionError
from tensorc.numpy import sizes
from tensorc.numpy.stages import shape_of


def attention(
    q: te.Tensor,
    k: te.Tensor,
    v: te.Tensor,
    mask: te.Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> te.Tensor:
    """Returns `softmax(q @ k.T * scale + mask) @ v` for each head. `ops.attention` is it fused.

    A query that sees no key gives zeros.

    Args:
        q: The queries, as `[B, H, M, D]` floats: batch, heads, length and size.
        k: The keys, as `[B, Hkv, N, D]`. Query head `h` uses KV head `h // (H // Hkv)`.
        v: The values, as `[B, Hkv, N, Dv]`.
        mask: The last dimensions of `[B, H, M, N]`, of which any may be the constant 1. Bools are
            true where a query sees a key, and floats are added to the scores.
        causal: Whether query `i` sees only the keys up to `i + N - M`, so that the last sees all.
        scale: The factor of the scores. By default it is `1 / sqrt(D)`.
    """
    _check(q, k, v, mask)
    (B, H, M, D), (_, Hkv, N, Dv) = q.shape, v.shape
    wide, group = "float32" if q.dtype in HALVES else q.dtype, te.max(H // te.max(Hkv, 1), 1)
    factor = 1 / te.sqrt(te.max(te.const(1, wide), D)) if scale is None else scale
    hidden, d = te.const(-math.inf, wide), te.reduce_axis((0, D), "d")

    def product(b: te.Expr, h: te.Expr, i: te.Expr, j: te.Expr) -> te.Expr:
        return te.sum(q[b, h, i, d].astype(wide) * k[b, h // group, j, d].astype(wide), d)

    def score(*index: te.Expr) -> te.Expr:
        value: te.Expr = products[index] * factor
        if mask is not None:
            places = zip(index[4 - mask.ndim :], mask.shape, strict=True)
            element = mask[tuple(0 if _is_one(length) else at for at, length in places)]
            if mask.dtype == "bool":
                value = te.if_then_else(element, value, hidden)
            else:
                bias = narrowed_bias(element, wide)
                value = te.if_then_else(bias == hidden, hidden, value + bias)
        return te.if_then_else(index[3] <= index[2] + N - M, value, hidden) if causal else value

    def weighted(b: te.Expr, h: te.Expr, i: te.Expr, column: te.Expr) -> te.Expr:
        j = te.reduce_axis((0, N), "j")
        return te.sum(weights[b, h, i, j] * v[b, h // group, j, column].astype(wide), j)

    def normalized(*index: te.Expr) -> te.Expr:
        divisor = total[index[:3]]
        return te.if_then_else(divisor == 0, 0, sums[index] / divisor).astype(q.dtype)

    j, lowest = te.reduce_axis((0, N), "j"), te.min_value(wide)  # finite, for a fully masked row
    products = te.compute((B, H, M, N), product, "products")
    scores = te.compute(products.shape, score, "scores")
    peak = te.compute((B, H, M), lambda *i: te.max(scores[(*i, j)], axis=j, init=lowest), "peak")
    weights = te.compute(scores.shape, lambda *i: te.exp(scores[i] - peak[i[:3]]), "weights")
    total = te.compute((B, H, M), lambda *i: te.sum(weights[(*i, j)], j), "total")
    sums = te.compute((B, H, M, Dv), weighted, "sums")
    result: te.Tensor = te.compute(sums.shape, normalized, "attention")
    return result


def narrowed_bias(element: te.Expr, dtype: str) -> te.Expr:
    """Converts a mask's float to the scores' dtype. A finite one stays so, and hides no key."""
    if element.dtype == "float64" and dtype != "float64":
        limit = float(float_info(dtype).max)
        clamped = te.max(te.min(element, limit), -limit)
        element = te.if_then_else(abs(element) == math.inf, element, clamped)
    return element.astype(dtype)


def _is_one(length: int | te.Expr) -> bool:
    return isinstance(length, int) and length == 1


def _check(q: te.Tensor, k: te.Tensor, v: te.Tensor, mask: te.Tensor | None) -> None:
    """Refuses ranks, dtypes and sizes that don't go together."""
    given = ", ".join(repr(one) for one in (q, k, v, mask) if one is not None)
    if not q.ndim == k.ndim == v.ndim == 4 or (mask is not None and mask.ndim > 4):
        raise DefinitionError(f"attention takes [batch, heads, length, size], not {given}")
    if q.dtype not in FLOATS or (mask is not None and mask.dtype not in ("bool", *FLOATS)):
        raise DefinitionError(f"attention takes floats, and a mask of bools or floats, not {given}")
    (B, H, M, D), keys = shape_of(q), shape_of(k)
    pairs = [(B, keys[0]), (D, keys[3]), *zip(keys[:3], shape_of(v)[:3], strict=True)]
    heads, kv_heads = q.shape[1], k.shape[1]
    are_grouped = True  # With symbolic heads, the kernel checks its reads.
    if isinstance(heads, int) and isinstance(kv_heads, int):
        are_grouped = heads // max(kv_heads, 1) * kv_heads == heads
    if mask is not None:
        aligned = zip(shape_of(mask)[::-1], (keys[2], M, H, B), strict=False)
        pairs += [(length, full) for length, full in aligned if length is not ir.ONE]
    if not are_grouped or not all(sizes.match(a, b) for a, b in pairs):
        raise DefinitionError(f"the shapes of attention's tensors don't go together: {given}")
