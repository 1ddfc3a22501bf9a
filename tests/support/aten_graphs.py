"""Checks ATen's converters without compiling, by running their optimized graph in NumPy."""

import operator

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from autotune.graph.fx.decompositions import decompositions
from autotune.graph.fx.importer import Importer
from autotune.graph.ir import Graph, constant
from autotune.graph.passes import optimize
from tensorc import Target
from tensorc.runtime import from_torch

from .graph_passes import evaluate


def imported(function, *tensors, constants=()):
    """Returns the optimized graph of a function. The tensors at some positions are constants."""
    module = make_fx(function, decompositions(), tracing_mode="fake")(*tensors)
    module.graph.eliminate_dead_code()
    importer, values, inputs = Importer(), {}, {}
    for at, node in enumerate(module.graph.nodes):
        if at in constants:
            values[node] = constant(from_torch(tensors[at]))
        elif node.op == "placeholder":
            values[node] = inputs[node.name] = importer.stand_in(node)
        elif node.op == "call_function" and (node.users or node.target is not operator.getitem):
            values[node] = importer.convert(node, values)
    outputs = {f"y{at}": values[one] for at, one in enumerate(_listed(node.args[0]))}
    return optimize(Graph.of(inputs, outputs), Target())


def agrees(function, *tensors, constants=(), reference=None):
    """Returns the optimized graph of a function, which must give what PyTorch gives."""
    graph = imported(function, *tensors, constants=constants)
    variable = [from_torch(one) for at, one in enumerate(tensors) if at not in constants]
    results = evaluate(graph, dict(zip(graph.inputs, variable, strict=True)), {})
    expected = _listed((reference or function)(*tensors))
    for got, wanted in zip(results, expected, strict=True):
        assert got.dtype == from_torch(wanted).dtype
        tolerance = 5e-2 if got.itemsize == 2 else 1e-4
        np.testing.assert_allclose(got.astype(float), wanted.double(), tolerance, tolerance)
    return graph


def randn(*shape, dtype=torch.float32):
    """Returns a random tensor, which differs from the last one."""
    return torch.randn(shape, generator=_GENERATOR).to(dtype)


_GENERATOR = torch.Generator().manual_seed(0)


def _listed(results):
    return results if isinstance(results, list | tuple) else [results]
