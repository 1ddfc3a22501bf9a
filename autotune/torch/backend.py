"""`torch.compile` finds this back end by its entry point, under the name "autotune"."""

import inspect
import logging
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch import fx
from torch._dynamo.backends.common import aot_autograd

from autotune.graph.fx.decompositions import decompositions
from tensorc import ArgumentError
from tensorc.runtime import share_with_torch

from .fallbacks import is_work
from .memory import has_memory
from .mutations import final_copies, update_in_place
from .partition import Partition
from .region import Region
from .report import report
from .resizing import keep_resize_gradients
from .tuning import SharedBudget

# The options that each of `torch.compile`'s modes stands for.
MODES: dict[str, dict[str, object]] = {
    "default": {},
    "reduce-overhead": {},
    "max-autotune": {"time": 60},
    "max-autotune-no-cudagraphs": {"time": 60},
}

_log = logging.getLogger("autotune.torch")
_modules: dict[int, "_Module"] = {}  # by the id of the object that `torch.compile` made for each


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[object],
    *,
    options: Mapping[str, object] | None = None,
    mode: str = "default",
    name: str | None = None,
) -> Callable[..., object]:
    """Compiles a graph that Dynamo has captured. The keywords are those of `torch.compile`."""
    if mode not in MODES:
        raise ArgumentError(f"there is no mode {mode!r}; there are {', '.join(MODES)}")
    share_with_torch()
    whole = _module_of_caller({**MODES[mode], **(options or {})})
    reason = getattr(module, "compile_subgraph_reason", None)
    _assume_not_negative(example_inputs)
    keep_resize_gradients(module)
    origin = _Origin(whole, name or "autotune", bool(reason and reason.graph_break))
    weights = _weights(module, example_inputs)
    frozen = [one for one in weights if not one.requires_grad]
    compiler = aot_autograd(
        inference_compiler=partial(_Graph, origin, "inference", _identities(weights)),
        fw_compiler=partial(_Graph, origin, "forward", _identities(frozen)),
        bw_compiler=partial(_Graph, origin, "backward", set()),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    compiled: Callable[..., object] = compiler(module, example_inputs)
    return compiled


class _Module:
    """A _Module holds what the graphs of one `torch.compile` share."""

    def __init__(self, options: Mapping[str, object]) -> None:
        if unknown := [name for name in options if name not in ("time", "explain")]:
            raise ArgumentError(f"there is no option {unknown[0]!r}; there are time and explain")
        self.explains, seconds = options.get("explain", False), options.get("time")
        if not isinstance(self.explains, bool):
            raise ArgumentError(f"explain must be True or False, not {self.explains!r}")
        if not isinstance(seconds, int | float | None):
            raise ArgumentError(f"time must be a number of seconds above 0, not {seconds!r}")
        self.budget = None if seconds is None else SharedBudget(seconds)
        self.numbers = count(1)


def _module_of_caller(options: Mapping[str, object]) -> _Module:
    """Returns the same object for each graph of one `torch.compile`.

    PyTorch passes nothing that tells modules apart, as two may be given one dict of options. But
    it calls a back end from an object that it makes for each.
    """
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), torch._TorchCompileWrapper):
        frame = frame.f_back
    if frame is None:
        return _Module(options)
    if id(wrapper := frame.f_locals["self"]) not in _modules:
        _modules[id(wrapper)] = _Module(options)
        weakref.finalize(wrapper, _modules.pop, id(wrapper))
    return _modules[id(wrapper)]


def _assume_not_negative(example_inputs: Sequence[object]) -> None:
    """Has Dynamo guard the sign of each integer that changes, so that most can be dimensions."""
    for one in example_inputs:
        if isinstance(one, torch.SymInt) and one.node.hint is not None:
            bool(one >= 0)


def _weights(module: fx.GraphModule, example_inputs: Sequence[object]) -> list[torch.Tensor]:
    """Returns the parameters and the buffers that a graph reads.

    PyTorch 2.4 leaves them in the module. Later ones make them inputs, and mark them as static.
    """
    static = [
        one
        for one in example_inputs
        if isinstance(one, torch.nn.Parameter) or getattr(one, "_dynamo_static_input_type", None)
    ]
    return [*module.parameters(), *module.buffers(), *static]


def _identities(tensors: Iterable[torch.Tensor]) -> set[int]:
    """Returns the ids of some tensors' storages, which a detached tensor shares."""
    return {id(one.untyped_storage()) for one in tensors if has_memory(one)}


@dataclass(frozen=True)
class _Origin:
    """An _Origin is what Dynamo knew of a graph, before AOTAutograd traced it again."""

    module: _Module
    name: str
    has_break: bool


class _Graph:
    """A _Graph runs a functional graph of ATen calls, with regions for those that we support.

    `weights` identifies the tensors that may be compiled in, unless the graph updates them.
    """

    def __init__(
        self,
        origin: _Origin,
        kind: str,
        weights: set[int],
        module: fx.GraphModule,
        example_inputs: Sequence[object],
    ) -> None:
        self._origin, self._kind, self._weights = origin, kind, weights
        inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
        self._updated = [inputs.index(copy.args[0]) for copy in final_copies(module.graph)]
        try:
            update_in_place(module.graph)
            partition = Partition(module)
            self._regions = [Region(part, self._is_weight) for part in partition.parts]
            self._forward = partition.module(region.run for region in self._regions).forward
            self._fallbacks = partition.fallbacks
        except Exception as error:  # Whatever it was, the module must still work.
            why = f"partitioning it raised {type(error).__name__}: {error}"
            warnings.warn(f"PyTorch runs a whole graph, as {why}", RuntimeWarning, stacklevel=2)
            self._regions, self._forward = [], fx.GraphModule(module, module.graph).forward
            self._fallbacks = {node: why for node in module.graph.nodes if is_work(node)}
        self._boxed_call = True  # AOTAutograd then passes one list. Its wrappers copy this.
        self._is_new, self._claimed = True, threading.Lock()

    def __call__(self, args: list[object]) -> object:
        if not self._is_new:
            return self._forward(*args)
        self._weights -= _identities(args[at] for at in self._updated)
        outputs = self._forward(*args)
        if self._claimed.acquire(blocking=False):
            self._is_new = False
            self._after_first_run()
        return outputs

    def _is_weight(self, tensor: torch.Tensor) -> bool:
        return not self._weights.isdisjoint(_identities([tensor]))

    def _after_first_run(self) -> None:
        """Reports and tunes, now that each region has been compiled."""
        origin, module = self._origin, self._origin.module
        if module.explains or _log.isEnabledFor(logging.INFO):
            title = f"{origin.name}: graph {next(module.numbers)} ({self._kind})"
            self._say(report(title, self._regions, self._fallbacks))
        if not module.budget:
            return
        try:
            notes = module.budget.tune(self._regions, origin.has_break, self._kind == "forward")
        except Exception as error:  # The graph runs as well as it did before.
            notes = [f"A graph wasn't tuned, as that raised {type(error).__name__}: {error}"]
            warnings.warn(notes[0], RuntimeWarning, stacklevel=2)
        for note in notes:
            self._say(note)

    def _say(self, text: str) -> None:
        _log.info("%s", text)
        if self._origin.module.explains:
            print(text, file=sys.stderr)
