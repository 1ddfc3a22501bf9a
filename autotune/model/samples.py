"""A model is checked and timed on made-up inputs, whose indices stay within its tables."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from autotune.graph.folding import Array
from autotune.workloads.dimensions import BATCH, Dimensions, Dims, is_mask
from tensorc import ArgumentError, dtypes
from tensorc.runtime import evaluate_dim, total_memory

from .executor import Executor, kernel_at

# What an input of integers may hold, the most telling first. It may be a divisor or an index.
_INTEGERS = (range(1, 100), range(1, 4), range(2), range(1))
MAX_MEMORY_SHARE = 1 / 32  # for one tensor, at the far end of a range
REFUSED = "the model refuses made-up inputs; fix its dimensions, or pass inputs= in Python"

_Run: TypeAlias = Callable[[Mapping[str, Array]], object]


class SampleInputs:
    """SampleInputs makes inputs for a program, after trying which integers it takes."""

    def __init__(self, executor: Executor, dimensions: Dimensions) -> None:
        self._executor, self._dimensions = executor, dimensions
        self._inputs = executor.program.plan.inputs
        dims = next((one for one in dimensions.samples if all(one.values())), dimensions.usual)
        names = [one.name for one in self._inputs if "int" in one.dtype and not is_mask(one)]
        self._integers = dict.fromkeys(names, _INTEGERS[-1])
        for name in names:
            for values in _INTEGERS[:-1]:
                # An index fails at its greatest value, which a few random ones might miss.
                if self._runs(self._made(dims, {**self._integers, name: values[-1:]})):
                    self._integers[name] = values
                    break

    def at(self, dims: Dims) -> dict[str, Array]:
        return self._made(dims, self._integers)

    def are_taken(self, dims: Dims) -> bool:
        """Says whether the inputs at these dimensions run. A position table may be too short."""
        dimensions = self._dimensions
        fits = dimensions.largest_tensor_bytes(dims) <= MAX_MEMORY_SHARE * total_memory()
        is_tried = dimensions.is_valid(dims) and (fits or dims == dimensions.usual)
        return is_tried and self._runs(self.at(dims))

    def covering(self, peer: _Run | None = None) -> list[dict[str, Array]]:
        """Returns a few inputs, which between them run every kernel that is likely to run.

        After the first, those that the `peer` refuses are left out. ONNX Runtime's
        GroupQueryAttention, for one, takes no batch of long prompts that follow a past.
        """
        dimensions = self._dimensions
        likely, ranges = [dimensions.usual, *dimensions.samples], dimensions.ranges.items()
        batches = [
            dimensions.completed({n: 2 if ends == BATCH else dims[n] for n, ends in ranges})
            for dims in likely
        ]
        found: list[Dims] = []
        seen: set[int] = set()
        for dims in filter(dimensions.is_valid, [*likely, *batches]):
            kernels = {id(kernel_at(step, dims)) for step in self._executor.program.steps}
            if found and (kernels <= seen or (peer and _refuses(peer, self.at(dims)))):
                continue
            if self.are_taken(dims):
                found.append(dims)
                seen |= kernels
        if not found:
            raise ArgumentError(REFUSED)
        return list(map(self.at, found))

    def _runs(self, inputs: Mapping[str, Array]) -> bool:
        try:
            self._executor.run(inputs)
        except ArgumentError:
            return False
        return True

    def _made(self, dims: Dims, integers: Mapping[str, range]) -> dict[str, Array]:
        random = np.random.default_rng(0)
        made = {}
        for one in self._inputs:
            shape = [evaluate_dim(length, dims) for length in one.shape]
            values: Array
            if is_mask(one):
                values = np.ones(shape)
                if shape and shape[-1] > 2:
                    values[..., -1] = 0
            elif one.name in integers:
                values = random.integers(integers[one.name].start, integers[one.name].stop, shape)
            else:
                values = random.standard_normal(shape, np.float32)
                values = values > 0 if one.dtype == "bool" else values
            made[one.name] = np.asarray(values).astype(dtypes.to_numpy(one.dtype))
        return made


def _refuses(peer: _Run, inputs: Mapping[str, Array]) -> bool:
    try:
        peer(inputs)
    except Exception:  # Its errors have no base class of their own.
        return True
    return False
