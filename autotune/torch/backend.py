"""`torch.compile` finds this back end by its entry point, under the name "autotune"."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from functorch.compile import make_boxed_func
from torch import fx
from torch._dynamo.backends.common import aot_autograd

from autotune.graph.fx.decompositions import decompositions
from autotune.graph.fx.importer import overload_name

from .partition import Partition
from .region import Region

_log = logging.getLogger("autotune.torch")


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[object],
    options: Mapping[str, object] | None = None,
) -> Callable[..., object]:
    """Compiles a graph that Dynamo has captured."""
    weights = _weights_of(module, example_inputs)
    compiler = aot_autograd(
        fw_compiler=partial(compile_aten, is_weight=lambda _: False),
        inference_compiler=partial(compile_aten, is_weight=lambda x: id(x) in weights),
        decompositions=decompositions(),
    )
    return compiler(module, example_inputs)


def compile_aten(
    module: fx.GraphModule,
    example_inputs: Sequence[object],
    is_weight: Callable[[torch.Tensor], bool],
) -> Callable[..., object]:
    """Returns a functional graph of ATen calls, with regions in place of those that we support."""
    partition = Partition(module)
    for node, why in partition.fallbacks.items():
        _log.info("%s stays in PyTorch: %s", overload_name(node), why)
    regions = [Region(part, is_weight) for part in partition.parts]
    rest = partition.module(region.run for region in regions)
    return make_boxed_func(torch.no_grad()(rest.forward))


def _weights_of(module: fx.GraphModule, example_inputs: Sequence[object]) -> set[int]:
    """Returns the ids of the parameters and the buffers that a graph reads.

    PyTorch 2.4 leaves them in the module. Later ones make them inputs, and mark them as static.
    """
    static = [
        one
        for one in example_inputs
        if isinstance(one, torch.nn.Parameter) or getattr(one, "_dynamo_static_input_type", None)
    ]
    return set(map(id, [*module.parameters(), *module.buffers(), *static]))
