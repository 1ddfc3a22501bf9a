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

from .partition import partition
from .region import Region

_log = logging.getLogger("autotune.torch")


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[object],
    options: Mapping[str, object] | None = None,
) -> Callable[..., object]:
    """Compiles a graph that Dynamo has captured."""
    compiler = aot_autograd(
        fw_compiler=partial(compile_aten, is_inference=False),
        inference_compiler=partial(compile_aten, is_inference=True),
        decompositions=decompositions(),
    )
    return compiler(module, example_inputs)


def compile_aten(
    module: fx.GraphModule, example_inputs: Sequence[object], is_inference: bool
) -> Callable[..., object]:
    """Returns a functional graph of ATen calls, with regions in place of those that we support."""
    rest, fallbacks = partition(module, partial(Region, packs=is_inference))
    for node, why in fallbacks.items():
        _log.info("%s stays in PyTorch: %s", overload_name(node), why)
    return make_boxed_func(torch.no_grad()(rest.forward))
