"""A program's weights are its constants, in just the layouts that its kernels read."""

from collections.abc import Callable, Hashable
from mmap import mmap

import numpy as np

from autotune.graph.folding import Array
from autotune.graph.plan import Buffer, Call
from tensorc.runtime import Packer, Packing, address, evaluate_dim, load, to_host


class Weights:
    """Weights collects arrays, and makes each only once. Its methods return their positions."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._positions: dict[Hashable, int] = {}
        self._packers: dict[str, Packer] = {}

    def plain(self, buffer: Buffer) -> int:
        return self._add(_identity(buffer), lambda: _in_memory(_contiguous(buffer)))

    def packed(self, packing: Packing, call: Call) -> int:
        """Adds what a packing for this machine makes of a call's constants."""
        fixed = {name: size for name, size in call.sizes.items() if isinstance(size, int)}
        params = call.variant.signature.params
        sizes = tuple(fixed[name] for name in packing.sizes)
        shapes = {
            at: tuple(evaluate_dim(length, fixed) for length in params[at].shape or ())
            for at in packing.inputs
        }
        sources = tuple((call.operands[at], shape) for at, shape in shapes.items())
        assert all(one.offset == 0 and one.strides is None for one, _ in sources)

        def pack() -> Array:
            if packing.key not in self._packers:
                self._packers[packing.key] = Packer(packing, load(packing.artifact), False)
            arrays = [_contiguous(one.buffer).reshape(shape) for one, shape in sources]
            return to_host(self._packers[packing.key].pack(arrays, sizes, is_kept=True))

        given = tuple((_identity(one.buffer), shape) for one, shape in sources)
        return self._add((packing.key, sizes, given), pack)

    def _add(self, key: Hashable, make: Callable[[], Array]) -> int:
        if key not in self._positions:
            self.arrays.append(make())
            self._positions[key] = len(self.arrays) - 1
        return self._positions[key]


def _identity(buffer: Buffer) -> Hashable:
    """Returns the same for equal views of one array, as each use of a shared weight has its own."""
    assert buffer.value is not None
    return address(buffer.value), buffer.value.shape, buffer.value.strides, buffer.dtype


def _contiguous(buffer: Buffer) -> Array:
    assert buffer.value is not None
    return np.require(buffer.value, requirements=["C", "A"])


def _in_memory(array: Array) -> Array:
    """Copies a view of a mapped file, which may be rewritten while the model still runs."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return array.copy() if isinstance(owner, mmap) else array
