"""`take` looks tokens up in a table, and `rotary` encodes their positions."""

import math
from typing import NamedTuple

import numpy as np

from tensorc import nn, te
from tensorc import script as T
from tensorc.frontend import PrimFunc, remember_sources

from .arguments import FLOATS, accumulator_dtype
from .schedules import generated, grain_size
from .shapes import symbolic_shape, unravel
from .spec import Array, OperatorSpec


def _take(dtype: str, index_dtype: str, ndim: int, index_ndim: int) -> list[te.Tensor]:
    table = te.placeholder([te.size_var(name) for name in "VDE"[:ndim]], dtype, "table")
    indices = te.placeholder(symbolic_shape(index_ndim), index_dtype, "indices")
    return [table, indices, nn.take(table, indices)]


take = OperatorSpec(
    "take",
    """Returns `table[indices]`, as an embedding does.

    An index that is out of bounds raises `ArgumentError`, and leaves `out` undefined.

    Args:
        table: An array of 1 to 3 dimensions, whose first is indexed.
        indices: An int64 or int32 array of 1 to 3 dimensions. A negative index counts from the end.
        out: The array to write to. By default a new one is returned.
    """,
    _take,
    lambda table, indices: table[indices],
    axes={
        "dtype": [*FLOATS, "int8", "uint8", "int32", "int64"],
        "index_dtype": ["int64", "int32"],
        "ndim": [2, 1, 3],
        "index_ndim": [1, 2, 3],
    },
).add_algorithm("generated", "any", generated)


class _Rotary(NamedTuple):
    tensors: list[te.Tensor]
    interleaved: bool


def _rotary(dtype: str, ndim: int, angles_ndim: int, interleaved: bool) -> _Rotary:
    leading = [te.size_var(name) for name in "BH"[: ndim - 2]]
    M, P, R = (te.size_var(name) for name in "MPR")
    X = te.placeholder((*leading, M, 2 * P + R), dtype, "X")
    angles = (*leading[: angles_ndim - 2], M, P)
    cos, sin = (te.placeholder(angles, dtype, name) for name in ("cos", "sin"))
    return _Rotary([X, cos, sin, nn.rotary(X, cos, sin, interleaved)], interleaved)


def _schedule_pairs(rotary: _Rotary) -> PrimFunc:
    """Loops over a row's pairs, where the plain compute asks each element which part it is in."""
    shape, angles = (tensor.shape for tensor in rotary.tensors[:2])
    (*leading, size), pairs, dtype = shape, angles[-1], rotary.tensors[0].dtype
    wide = accumulator_dtype(dtype)
    step, apart = (2, 1) if rotary.interleaved else (1, pairs)
    num_rows = te.derived_size(math.prod(leading), "rows")
    rows_per_task = te.derived_size(grain_size() // te.max(size, 1) + 1, "share")
    is_nonempty = te.all(*[length > 0 for length in leading])

    @T.prim_func
    def rotate(  # type: ignore[no-untyped-def]
        X: T.Buffer(shape, dtype),  # type: ignore[valid-type]
        cos: T.Buffer(angles, dtype),  # type: ignore[valid-type]
        sin: T.Buffer(angles, dtype),  # type: ignore[valid-type]
        Y: T.Buffer(shape, dtype),  # type: ignore[valid-type]
    ):
        for task in T.parallel(T.ceildiv(num_rows, rows_per_task)):
            T.where(is_nonempty)
            for at in T.serial(task * rows_per_task, min((task + 1) * rows_per_task, num_rows)):
                # The extra dimension wraps the first index too, so that it is provably in bounds.
                row = unravel(at, [1, *leading])[1:]
                position = (*row[: len(angles) - 2], row[-1])
                for i in T.vectorized(pairs):
                    first, second = (*row, i * step), (*row, i * step + apart)
                    a, b = T.cast(X[first], wide), T.cast(X[second], wide)
                    c, s = T.cast(cos[(*position, i)], wide), T.cast(sin[(*position, i)], wide)
                    Y[first] = T.cast(a * c - b * s, dtype)
                    Y[second] = T.cast(b * c + a * s, dtype)
                for j in T.vectorized(2 * pairs, size):
                    Y[(*row, j)] = X[(*row, j)]

    return rotate


remember_sources(_schedule_pairs)  # its script is parsed later, when this file may have changed


def _rotary_reference(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    y, pairs = x.astype(np.float64), cos.shape[-1]
    heads = tuple(range(cos.ndim - 2, x.ndim - 2))
    c, s = (np.expand_dims(one.astype(np.float64), heads) for one in (cos, sin))
    rotated = y[..., : 2 * pairs]
    a, b = (rotated[..., ::2], rotated[..., 1::2]) if interleaved else np.split(rotated, 2, -1)
    a[...], b[...] = a * c - b * s, b * c + a * s
    return y


_ROTARY = OperatorSpec(
    "rotary",
    """Applies a rotary position embedding, as ONNX's RotaryEmbedding does.

    Each pair `(a, b)` in a row becomes `(a * cos - b * sin, b * cos + a * sin)`. A row has P pairs,
    and then R elements, usually none, that are left as they are.

    Args:
        x: Floats, as `[B, H, M, 2 * P + R]`: batch, heads, length and size. It may lack H, or
            B and H.
        cos: The cosine for each position and pair, as `[M, P]` or `[B, M, P]` in the dtype of `x`.
        sin: The sines, in the shape and dtype of `cos`.
        interleaved: If True, pair `i` is at `2 * i` and `2 * i + 1`. If False, the default, it is
            at `i` and `P + i`.
        out: The array to write to. By default a new one is returned.
    """,
    _rotary,
    _rotary_reference,
    axes={"dtype": FLOATS, "ndim": [4, 3, 2], "angles_ndim": [2, 3], "interleaved": [False, True]},
    attrs=["interleaved"],
    attrs_valid=lambda ndim, angles_ndim, interleaved, **_: (
        angles_ndim <= ndim and type(interleaved) is bool
    ),
    plain=lambda rotary: rotary.tensors,
)
rotary = _ROTARY.add_algorithm("pairs", "cpu", _schedule_pairs)
_ROTARY.add_algorithm("generated", "gpu", lambda rotary: generated(rotary.tensors))
