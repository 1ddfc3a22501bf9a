"""A case is a graph in ONNX's text syntax, with the values of its dimensions for a few runs."""

import math
import zlib
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import helper, numpy_helper

from fuzz.programs.case import as_script

from .reference import parsed

Tensors = dict[str, tuple[str, tuple[int | str, ...]]]  # the dtype and the shape of each


def random_array(seed, name, dtype, shape):
    """Returns the data of an input or a weight. Those of int64 serve as masks and as indices."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    if dtype in ("bool", "int64"):
        is_kept = rng.random((*shape[:-1], 1)[: len(shape)]) < 0.8  # Some rows are all 0.
        return np.asarray((rng.random(shape) < 0.7) & is_kept, dtype)
    if dtype in ("int8", "uint8"):
        return np.asarray(rng.integers(0, 256, shape)).astype(dtype)
    # A weight keeps a product's results about as large as its inputs.
    scale = (math.prod(shape) or 1) ** -0.25 if name.startswith("w") else 1.5
    return np.asarray(rng.standard_normal(shape) * scale, dtype)


@dataclass(frozen=True)
class RandomModel:
    source: str  # a node on each line
    inputs: Tensors = field(default_factory=dict)
    weights: Tensors = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    runs: tuple[dict[str, int], ...] = ()  # the dimensions of each
    fixed: tuple[str, ...] = ()  # the dimensions that it is compiled for, at their first values
    opset: int = 20
    target: str = "cpu"
    has_nans: bool = False
    seed: int = 0  # for the data
    motifs: tuple[str, ...] = ()  # what it was made from

    @property
    def lines(self):
        return self.source.strip().splitlines()

    @property
    def dims(self):
        return {n for _, shape in self.inputs.values() for n in shape if isinstance(n, str)}

    def initializers(self):
        return {name: random_array(self.seed, name, *one) for name, one in self.weights.items()}

    def feeds(self, dims):
        arrays = {}
        for name, (dtype, shape) in self.inputs.items():
            array = random_array(self.seed, name, dtype, [dims.get(n, n) for n in shape])
            if self.has_nans and array.dtype.kind == "f" and array.size:
                array.flat[zlib.crc32(name.encode(), self.seed) % array.size] = np.nan
            arrays[name] = array
        return arrays

    def proto(self, results):
        """Returns the model, whose outputs have the dtypes and the ranks of these arrays."""
        outputs = {name: (one.dtype, [None] * one.ndim) for name, one in results.items()}
        weights = [numpy_helper.from_array(one, name) for name, one in self.initializers().items()]
        nodes = list(map(parsed, self.lines))
        graph = helper.make_graph(nodes, "fuzzed", _infos(self.inputs), _infos(outputs), weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])

    def pruned(self, lines, outputs):
        """Returns the case with these nodes and outputs, less all that the outputs don't need."""
        kept, needed = [], set(outputs)
        for line in reversed(lines):
            if needed.intersection(parsed(line).output):
                kept.insert(0, line)
                needed.update(parsed(line).input)
        inputs, weights = (
            {name: one for name, one in tensors.items() if name in needed}
            for tensors in (self.inputs, self.weights)
        )
        outputs = tuple(dict.fromkeys(outputs))
        return replace(
            self, source="\n".join(kept), inputs=inputs, weights=weights, outputs=outputs
        )

    def __str__(self):
        return as_script(self, "fuzz.graphs.check")


def _infos(tensors):
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in tensors.items()
    ]
