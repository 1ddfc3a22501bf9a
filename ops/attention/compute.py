"""This is what attention's templates share: its arguments, its reference and its masking rules."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import NamedTuple, TypeGuard

import numpy as np

from registry import get_config
from tensorc import ArgumentError, nn, te
from tensorc import script as T
from tensorc.frontend import BufferView, PrimFunc, remember_sources
from tensorc.runtime import describe_array, is_array

from ..arguments import FLOATS, accumulator_dtype
from ..shapes import Index
from ..spec import Array, Attrs, Inputs, OperatorSpec

NO_MASK = "none"
MASK_DTYPES = ("bool", *FLOATS)
SCORE_DIMS = "BHMN"
REFERENCE_SCORES = 1 << 22  # the most that the reference holds at once


class Arrays(NamedTuple):
    """Arrays are the arguments of an attention script."""

    Q: BufferView
    K: BufferView
    V: BufferView
    Mask: BufferView | None
    Y: BufferView


@dataclass(frozen=True)
class Attention:
    """An Attention is one variant of the operator, with its symbolic sizes."""

    B: te.Expr
    H: te.Expr
    Hkv: te.Expr
    M: te.Expr  # queries
    N: te.Expr  # keys
    D: int
    Dv: int
    dtype: str
    mask: str
    mask_dims: str  # such as "B11N"
    causal: bool
    scale: float

    @property
    def acc_dtype(self) -> str:
        return accumulator_dtype(self.dtype)

    @property
    def has_mask(self) -> bool:
        return self.mask != NO_MASK

    @property
    def group(self) -> Index:
        """The group is the number of query heads that share a KV head."""
        return te.derived_size(te.max(self.H // self.Hkv, 1), "group")

    @property
    def group_rows(self) -> Index:
        """These are the queries of all the heads in a group."""
        return te.derived_size(self.group * self.M, "rows")

    @property
    def has_rows(self) -> te.Expr:
        return te.all(self.B > 0, self.H > 0, self.Hkv > 0, self.M > 0)

    @property
    def hidden(self) -> te.Expr:
        """This is the score of a key that a query doesn't see."""
        return te.const(-math.inf, self.acc_dtype)

    @property
    def lowest(self) -> te.Expr:
        """A row's max starts here. It is finite, so a fully masked row has weights of 0."""
        return te.min_value(self.acc_dtype)

    def head_and_query(self, kv_head: Index, row: Index) -> tuple[Index, Index]:
        """Finds one of `group_rows`, which are in order of query. Spare rows repeat the last."""
        head = kv_head * self.group + row % self.group
        return te.min(head, self.H - 1), te.min(row // self.group, self.M - 1)

    def kv_head(self, head: Index) -> Index:
        return te.min(head // self.group, self.Hkv - 1)

    def visible_keys(self, query: Index) -> Index:
        """Returns how many of the first keys a query may see. It can be negative."""
        return te.min(query + 1 + self.N - self.M, self.N) if self.causal else self.N

    def mask_shape(self) -> list[Index]:
        sizes = dict(zip(SCORE_DIMS, (self.B, self.H, self.M, self.N), strict=True))
        return [sizes.get(dim, 1) for dim in self.mask_dims]

    def mask_index(self, *index: Index) -> list[Index]:
        """Returns where the mask has a batch, head, query and key."""
        named = dict(zip(SCORE_DIMS, index, strict=True))
        return [named.get(dim, 0) for dim in self.mask_dims]

    def bias(self, arrays: Arrays, *index: Index) -> te.Expr:
        """Returns what the mask adds to the score of a batch, head, query and key."""
        assert arrays.Mask is not None
        element: te.Expr = arrays.Mask[self.mask_index(*index)]
        if self.mask == "bool":
            return te.if_then_else(element, 0, self.hidden)
        return nn.narrowed_bias(element, self.acc_dtype)

    def biased(self, score: te.Expr, bias: te.Expr) -> te.Expr:
        """Adds a bias. One of -inf hides any score, even NaN."""
        return te.if_then_else(bias == self.hidden, bias, score + bias)

    def normalized(self, weighted_sum: te.Expr, total: te.Expr) -> te.Expr:
        return te.if_then_else(total == 0, 0, weighted_sum / total)

    def plain(self) -> list[te.Tensor]:
        """Returns the kernel's arguments, with the output as a compute that stores the scores."""
        B, H, Hkv, M, N = self.B, self.H, self.Hkv, self.M, self.N
        shapes = {"Q": (B, H, M, self.D), "K": (B, Hkv, N, self.D), "V": (B, Hkv, N, self.Dv)}
        Q, K, V = (te.placeholder(shape, self.dtype, name) for name, shape in shapes.items())
        mask = te.placeholder(self.mask_shape(), self.mask, "Mask") if self.has_mask else None
        Y = nn.attention(Q, K, V, mask, self.causal, self.scale)
        return [Q, K, V, Y] if mask is None else [Q, K, V, mask, Y]

    def script(self, body: Callable[..., object], *args: object) -> PrimFunc:
        """Returns the script whose statements are the macro `body(self, arrays, *args)`."""
        B, H, Hkv, M, N, dtype = self.B, self.H, self.Hkv, self.M, self.N, self.dtype
        query, output = T.Buffer((B, H, M, self.D), dtype), T.Buffer((B, H, M, self.Dv), dtype)
        key, value = T.Buffer((B, Hkv, N, self.D), dtype), T.Buffer((B, Hkv, N, self.Dv), dtype)
        mask = T.Buffer(self.mask_shape(), self.mask) if self.has_mask else None
        # An exported library doesn't run `prepare`, so the kernel checks this too.
        are_heads_grouped, problem = H // Hkv * Hkv >= H, "H must be a multiple of Hkv"

        if mask is None:

            @T.prim_func
            def attention(Q: query, K: key, V: value, Y: output) -> None:  # type: ignore[valid-type]
                assert are_heads_grouped, problem
                body(self, Arrays(Q, K, V, None, Y), *args)

            return attention

        @T.prim_func
        def masked_attention(Q: query, K: key, V: value, Mask: mask, Y: output) -> None:  # type: ignore[valid-type]
            assert are_heads_grouped, problem
            body(self, Arrays(Q, K, V, Mask, Y), *args)

        return masked_attention


remember_sources(Attention.script)  # its scripts are parsed later, when this file may have changed


def _compute(
    dtype: str, mask: str, causal: bool, scale: float | None, D: int, Dv: int | None, mask_dims: str
) -> Attention:
    B, H, Hkv, M, N = (te.size_var(name) for name in ("B", "H", "Hkv", "M", "N"))
    Dv, scale = D if Dv is None else Dv, max(D, 1) ** -0.5 if scale is None else scale
    seeing = te.min(M, N)
    pairs = seeing * N - seeing * (seeing - 1) // 2 if causal else M * N
    get_config().add_flop(2 * B * H * pairs * (D + Dv))
    return Attention(B, H, Hkv, M, N, D, Dv, dtype, mask, mask_dims, causal, scale)


def _reference(
    q: Array, k: Array, v: Array, *masks: Array, causal: bool, scale: float | None
) -> object:
    (B, H, M, D), (Hkv, N, Dv) = q.shape, v.shape[1:]
    scale = max(D, 1) ** -0.5 if scale is None else scale
    y, step = np.empty((B, H, M, Dv)), REFERENCE_SCORES // (N + 1) + 1
    for b, h in np.ndindex(B, H):
        keys, values = (x[b, h // (H // Hkv)].astype(np.float64) for x in (k, v))
        for rows in (slice(top, top + step) for top in range(0, M, step)):
            scores = q[b, h, rows].astype(np.float64) @ keys.T * scale
            for mask in (np.broadcast_to(mask, (B, H, M, N))[b, h, rows] for mask in masks):
                bias = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
                scores = np.where(bias == -np.inf, bias, scores + bias)
            if causal:
                scores[np.arange(N) > np.arange(M)[rows, None] + N - M] = -np.inf
            weights = np.exp(scores - scores.max(1, keepdims=True, initial=np.finfo(float).min))
            totals = weights.sum(1, keepdims=True)
            y[b, h, rows] = np.where(totals == 0, 0, weights @ values / np.maximum(totals, 1))
    return y


def _array_type(array: object) -> tuple[str, Sequence[int]] | None:
    """Returns the dtype and shape of an array, or of a framework's tensor that has no data."""
    if is_array(array) and hasattr(array, "dtype") and hasattr(array, "shape"):
        return _dtype_name(array.dtype), array.shape
    described = describe_array(array)
    return described and (described[1].name, described[2])


@cache  # NumPy takes microseconds over a name, and each new length of a cache asks for four
def _dtype_name(dtype: object) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


def _shape_attrs(inputs: Inputs) -> Attrs:
    """Checks that the arrays go together, and returns the attrs that they imply."""
    types = [found for found in map(_array_type, inputs) if found]
    if len(types) != len(inputs) or len(types) not in (3, 4):
        raise ArgumentError("attention takes the arrays q, k and v, and may take a mask")
    q, k, v = (shape for _, shape in types[:3])
    if not len(q) == len(k) == len(v) == 4:
        raise ArgumentError(
            "attention: q, k and v must each be [batch, heads, length, size], "
            f"not {list(q)}, {list(k)} and {list(v)}"
        )
    if len(names := {dtype for dtype, _ in types[:3]}) > 1 or not names <= set(FLOATS):
        listed = ", ".join(dtype for dtype, _ in types[:3])
        raise ArgumentError(f"attention: q, k and v must be of the same floats, not {listed}")
    if q[1] % k[1] if k[1] else q[1]:
        raise ArgumentError(f"attention: q's {q[1]} heads aren't a multiple of k's {k[1]}")
    attrs = {"D": int(q[3]), "Dv": int(v[3])}
    if len(types) == 3:
        return {**attrs, "mask": NO_MASK}
    (dtype, shape), scores = types[3], (*q[:3], k[2])
    if dtype not in MASK_DTYPES:
        raise ArgumentError(f"attention: a mask is of bools, or of floats to add, not of {dtype}")
    aligned = list(zip(shape[::-1], scores[::-1], SCORE_DIMS[::-1], strict=False))[::-1]
    if len(shape) > 4 or any(length not in (1, full) for length, full, _ in aligned):
        raise ArgumentError(
            f"attention: a mask of shape {list(shape)} doesn't broadcast to "
            f"[batch, heads, queries, keys], which is {list(scores)}"
        )
    # A batch of one, or a cache's first key, isn't taken for a broadcast. So a padding mask is
    # "B11N" at all sizes, with one kernel and one set of records.
    dims = "".join(
        dim if n != 1 or (full == 1 and dim in "BN") else "1" for n, full, dim in aligned
    )
    return {**attrs, "mask": dtype, "mask_dims": dims}


def _is_finite(number: object) -> TypeGuard[Real]:
    return isinstance(number, Real) and not isinstance(number, bool) and math.isfinite(number)


def _prepare(inputs: Inputs, out: object, attrs: Attrs) -> tuple[Inputs, Attrs]:
    """In a call `mask=` is an array or None. As an attr, it is the mask's dtype."""
    given = dict(attrs)
    if not isinstance(given.get("mask", NO_MASK), str):
        mask = given.pop("mask")
        inputs = inputs if mask is None else (*inputs, mask)
    if len(inputs) == 4 and inputs[3] is None:
        inputs = inputs[:3]
    if inputs:
        given = {**_shape_attrs(inputs), **given}
    if not isinstance(causal := given.get("causal", False), bool | np.bool_):
        raise ArgumentError(f"attention: causal is True or False, not {causal!r}")
    if (scale := given.get("scale")) is not None:
        if not _is_finite(scale):
            raise ArgumentError(f"attention: scale is a finite number or None, not {scale!r}")
        given["scale"] = float(scale)
    if "D" in given and given.get("Dv") == given["D"]:
        given["Dv"] = None
    return inputs, given


def _attrs_valid(
    mask: object,
    causal: object,
    scale: object,
    D: object,
    Dv: object,
    mask_dims: object,
    **_: object,
) -> bool:
    if not all(type(size) is int and size >= 0 for size in (D, D if Dv is None else Dv)):
        return False
    if not isinstance(causal, bool | np.bool_) or not (scale is None or _is_finite(scale)):
        return False
    if mask == NO_MASK:
        return mask_dims == SCORE_DIMS
    if not isinstance(mask_dims, str) or len(mask_dims) > len(SCORE_DIMS):
        return False
    pairs = zip(mask_dims[::-1], SCORE_DIMS[::-1], strict=False)
    return mask in MASK_DTYPES and all(dim in ("1", full) for dim, full in pairs)


ATTENTION = OperatorSpec(
    "attention",
    """Returns `softmax(q @ k.T * scale + mask) @ v` for each head, without storing the scores.

    A query that sees no key gives zeros. Half types are accumulated in float32.

    Args:
        q: The queries, as `[B, H, M, D]` floats: batch, heads, length and size.
        k: The keys, as `[B, Hkv, N, D]`. Query head `h` uses KV head `h // (H // Hkv)`.
        v: The values, as `[B, Hkv, N, Dv]`.
        mask: None, or an array that broadcasts to `[B, H, M, N]`. Bools are true where a query
            sees a key, and floats are added to the scores. Where a workload is given by its sizes,
            it is the mask's dtype.
        causal: Whether query `i` sees only the keys up to `i + N - M`, so that the last sees all.
        scale: The factor of the scores, a finite number. By default it is `1 / sqrt(D)`.
        D: The size of a query and a key, an integer from 0. A call finds it from its arrays.
        Dv: The size of a value, or None if that is D. A call finds it too.
        mask_dims: The shape of the mask, if there is one: the last letters of "BHMN", with "1" for
            each that is broadcast, as in "MN" or "B11N". A call finds it too.
        out: The `[B, H, M, Dv]` array to write to. By default a new one is returned.
    """,
    _compute,
    _reference,
    axes={
        "dtype": FLOATS,
        "mask": [NO_MASK, "bool"],
        "causal": [False, True],
        "scale": [None],
        "D": [64],
        "Dv": [None],
        "mask_dims": [SCORE_DIMS],
    },
    attrs=["mask", "causal", "scale", "D", "Dv", "mask_dims"],
    attrs_valid=_attrs_valid,
    prepare=_prepare,
    plain=Attention.plain,
)
