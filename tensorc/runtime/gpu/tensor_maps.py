"""A plan's tensor maps are evaluated for a call's sizes, and then encoded for its addresses."""

import itertools
import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tensorc import dtypes
from tensorc.errors import ArgumentError
from tensorc.runtime.abi import ALIGNMENT, TensorMap
from tensorc.runtime.sizes import evaluate_dim

MAP_BYTES = 128
_MAX_LENGTH = 2**31  # A box's coordinates are int32.

# These are values of cuda.h's enums. A copy only moves bits, so any dtype counts as unsigned.
_DATA_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # by bytes
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}  # by bytes
_NO_INTERLEAVE = 0
_L2_PROMOTION_256_BYTES = 3
_FILL_WITH_ZEROS = 0


class TiledMap(NamedTuple):
    """A TiledMap is a tensor map in the terms of `cuTensorMapEncodeTiled`, but for its address."""

    data_type: int
    dims: tuple[int, ...]  # innermost first, as the next two are
    strides: tuple[int, ...]  # in bytes, of each dimension but the innermost
    box: tuple[int, ...]
    swizzle: int


def evaluate_map(tensor_map: TensorMap, sizes: Mapping[str, int]) -> TiledMap | None:
    """Returns the map for these sizes, or None if the tensor is empty or has unaligned rows."""
    dims = tuple(evaluate_dim(dim, sizes) for dim in reversed(tensor_map.shape))
    itemsize = dtypes.itemsize(tensor_map.dtype)
    if min(dims) <= 0 or dims[0] * itemsize % ALIGNMENT:
        return None
    if max(dims) > _MAX_LENGTH:
        raise ArgumentError(
            f"TMA takes lengths of at most {_MAX_LENGTH}, and a tensor has shape {dims[::-1]}"
        )
    strides = tuple(itemsize * count for count in itertools.accumulate(dims[:-1], operator.mul))
    swizzle = _SWIZZLES[tensor_map.swizzle_bytes]
    return TiledMap(_DATA_TYPES[itemsize], dims, strides, tensor_map.box[::-1], swizzle)


def encode_map(encode_tiled: Callable[..., bytes], tiled: TiledMap | None, address: int) -> bytes:
    """Returns what a kernel receives for a tensor map, which for None is zeros.

    `encode_tiled` is the driver's `cuTensorMapEncodeTiled` or the emulator's. It returns the map,
    and takes the other arguments as integers and tuples.
    """
    if tiled is None:
        return bytes(MAP_BYTES)
    rank = len(tiled.dims)
    element_strides = (1,) * rank
    return encode_tiled(
        tiled.data_type, rank, address, tiled.dims, tiled.strides, tiled.box, element_strides,
        _NO_INTERLEAVE, tiled.swizzle, _L2_PROMOTION_256_BYTES, _FILL_WITH_ZEROS,
    )  # fmt: skip
