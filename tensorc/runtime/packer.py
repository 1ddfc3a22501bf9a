"""A Packer runs a packing kernel, and can undo one that only moves elements."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tensorc import dtypes
from tensorc.errors import ArgumentError

from .abi import Packing
from .arrays import Array
from .constant import AnyArray, Constant, allocate
from .devices import cpu, describe_array, to_host
from .gpu.device import Device
from .kernel import Kernel
from .sizes import Shape, bind_sizes, evaluate_dim

MIN_RELEASED_BYTES = 1 << 16  # A smaller plain copy isn't worth the check.
MAX_RELEASED_ELEMENTS = 1 << 31

# For each element size, a run of bit patterns that are ordinary numbers in every dtype, and not 0.
_PATTERNS = {1: (1, 255), 2: (1 << 10, 1 << 14), 4: (1 << 23, 1 << 30), 8: (1 << 52, 1 << 31)}
_CHUNK = 1 << 18  # elements at a time, since NumPy widens an array of indices

# Whether a packing keeps every element, by its key and its constant's shape.
_is_lossless: dict[tuple[str, tuple[int, ...]], bool] = {}


class Packer:
    """A Packer makes one of a kernel's inputs from constants, whose `sizes` are the packing's."""

    def __init__(self, packing: Packing, kernel: Kernel, may_release: bool) -> None:
        self.packing, self._kernel = packing, kernel
        self._signature = packing.artifact.signature
        self._may_release = may_release

    def key(self, sizes: Sequence[int]) -> str:
        return " ".join(map(str, [self.packing.key, *sizes])) if sizes else self.packing.key

    def packed(self, sources: Sequence[object], sizes: Sequence[int]) -> AnyArray:
        """Returns the packed copy. It is made only once if all the sources are `Constant`s."""
        constants = [source for source in sources if isinstance(source, Constant)]
        if len(constants) < len(sources):
            return self.pack(sources, sizes)
        pack = partial(self._pack_constants, constants, sizes)
        return constants[0].packed(self.key(sizes), constants[1:], pack)

    def _pack_constants(self, constants: Sequence[Constant], sizes: Sequence[int]) -> AnyArray:
        packed, first = self.pack(constants, sizes, is_kept=True), constants[0]
        is_large = MIN_RELEASED_BYTES <= first.nbytes < MAX_RELEASED_ELEMENTS * first.dtype.itemsize
        if self._may_release and first.may_release and is_large and first.dtype != bool:
            what = first.shape, first.dtype, sizes
            if self._keeps_all(*what):
                first.release(packed, partial(self._unpack, packed, *what))
        return packed

    def pack(
        self, sources: Sequence[object], sizes: Sequence[int], is_kept: bool = False
    ) -> AnyArray:
        """Returns a new packed copy. One that `is_kept` may be put in huge pages."""
        device: Device | None = None
        shapes: list[Shape] = []
        for param, source in zip(self._signature.params, sources, strict=False):
            if (described := describe_array(source)) is None:
                raise ArgumentError(f"{param.name}: expected an array, got {type(source).__name__}")
            device = device or described[0]
            shapes.append(described[2])
        known = bind_sizes(self._signature, [*shapes, *sizes, None])
        output = self._signature.params[-1]
        shape = tuple(max(evaluate_dim(dim, known), 0) for dim in output.shape or ())
        packed = allocate(shape, dtypes.to_numpy(output.dtype), device or cpu(), is_kept)
        inputs = [x.values(keep=False) if isinstance(x, Constant) else x for x in sources]
        self._kernel(*inputs, *sizes, packed)
        return packed

    def _keeps_all(
        self, shape: tuple[int, ...], dtype: np.dtype[np.generic], sizes: Sequence[int]
    ) -> bool:
        key = self.key(sizes), shape
        if key not in _is_lossless:
            origins, seen = self._origins(shape, dtype, sizes), np.zeros(math.prod(shape) + 1, bool)
            for at in range(0, origins.size, _CHUNK):
                seen[origins[at : at + _CHUNK]] = True
            _is_lossless[key] = bool(seen[:-1].all())
        return _is_lossless[key]

    def _unpack(
        self,
        packed: AnyArray,
        shape: tuple[int, ...],
        dtype: np.dtype[np.generic],
        sizes: Sequence[int],
    ) -> Array:
        origins, elements = self._origins(shape, dtype, sizes), _bits(packed, dtype)
        plain = np.empty(math.prod(shape) + 1, elements.dtype)
        for at in range(0, origins.size, _CHUNK):
            plain[origins[at : at + _CHUNK]] = elements[at : at + _CHUNK]
        return plain[:-1].view(dtype).reshape(shape)

    def _origins(
        self, shape: tuple[int, ...], dtype: np.dtype[np.generic], sizes: Sequence[int]
    ) -> NDArray[np.uint32]:
        """Returns where each packed element comes from, or for padding the number of elements.

        It packs the elements' own positions, a digit at a time if they don't fit in the dtype.
        """
        count, (first, base) = math.prod(shape), _PATTERNS[dtype.itemsize]
        bits, origins, place = f"u{dtype.itemsize}", None, 1
        while origins is None or place < count:
            digits = np.arange(first, first + min(base, -(-count // place)), dtype=bits)
            if digits.size < count:
                digits = np.resize(digits.repeat(place), count)
            moved = _bits(self.pack([digits.view(dtype).reshape(shape)], sizes), dtype)
            padding = moved == 0
            moved -= first  # in place, as a large array's temporaries would double the memory
            part = moved.astype(np.uint32, copy=False)
            origins = part if origins is None else origins + part * np.uint32(place)
            place *= base
        origins[padding] = count
        return origins


def _bits(packed: AnyArray, dtype: np.dtype[np.generic]) -> Array:
    return to_host(packed).reshape(-1).view(f"u{dtype.itemsize}")
