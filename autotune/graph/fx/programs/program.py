"""A program is read as a function from named inputs to named outputs, with its weights inside."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar, cast

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from autotune.graph.errors import ModelError
from autotune.graph.folding import Array
from autotune.graph.fx.importer import dtype_of, example
from tensorc import dtypes

from .files import load_program

_WEIGHTS = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR
_Value = TypeVar("_Value")


class Program:
    """A Program is an exported program, with a snapshot of its weights.

    Attributes:
        name: What errors call it.
        weights: The parameters, buffers and constants, by their placeholders.
        inputs: The placeholders of the tensors and dynamic integers that it takes, by name.
        outputs: The position of each output among the graph's results, by name.
        labels: What the user calls each of those weights and inputs.
    """

    def __init__(self, source: str | os.PathLike[str] | ExportedProgram) -> None:
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self.name = os.path.basename(path) if path else "the program"
        self.exported = cast(ExportedProgram, load_program(path) if path else source)
        signature, call = self.exported.graph_signature, self.exported.call_spec
        self._placeholders = [one for one in self.exported.graph.nodes if one.op == "placeholder"]
        stored = {**self.exported.state_dict, **self.exported.constants}
        self.weights: dict[fx.Node, torch.Tensor] = {}
        self.labels: dict[fx.Node, str] = {}
        self._given: list[fx.Node] = []
        for node, spec in zip(self._placeholders, signature.input_specs, strict=True):
            if spec.kind in _WEIGHTS:
                weight = self._checked(stored[spec.target], spec.target).detach()
                self.weights[node] = weight.clone() if node.users and not path else weight
                self.labels[node] = spec.target
            elif spec.kind is InputKind.USER_INPUT:
                self._given.append(node)
            else:
                raise ModelError(f"{self.name} has a script object or an operator with an effect")
        self._named_specs = self._arguments_specs()
        self.inputs = _unique(self._named_inputs())
        for name, node in self.inputs.items():
            self.labels[node] = name
            if isinstance(example(node), torch.Tensor):
                self._checked(example(node), name)
        results = self.exported.graph_module.graph.find_nodes(op="output")[0].args[0]
        kinds = [spec.kind for spec in signature.output_specs]
        places = [at for at, kind in enumerate(kinds) if kind is OutputKind.USER_OUTPUT]
        named = zip(map(_output_name, _paths(call.out_spec)), places, strict=True)
        kept = ((name, at) for name, at in named if not isinstance(results[at], str | None))
        self.outputs = _unique((name + "_out" * (name in self.inputs), at) for name, at in kept)
        if not self.outputs:
            raise ModelError(f"{self.name} has no outputs")

    def arguments(self, values: Mapping[fx.Node, object]) -> list[object]:
        """Returns the graph's arguments: these, and else its weights and its constants."""
        known = {**self.weights, **values}
        return [known[node] if node in known else example(node) for node in self._placeholders]

    def forward_arguments(self, values: Mapping[fx.Node, object]) -> dict[str, object]:
        """Returns the module's own arguments by name, and all their leaves as "flat_args"."""
        leaves = [values.get(node, example(node)) for node in self._given]
        args, kwargs = pytree.tree_unflatten(leaves, self.exported.call_spec.in_spec)
        named = zip(self._named_specs, (*args, *kwargs.values()), strict=True)
        return {"flat_args": leaves} | {name: value for (name, _), value in named}

    def _arguments_specs(self) -> list[tuple[str, pytree.TreeSpec]]:
        """Returns the name and the structure of each argument. PyTorch 2.4 saves no names."""
        args, kwargs = _children(self.exported.call_spec.in_spec)
        root = self.exported.module_call_graph[0].signature
        names = getattr(root, "forward_arg_names", None)
        names = names or self.exported.graph_module.meta.get("forward_arg_names")
        positional = (names or [""] * args.num_children)[: args.num_children]
        specs = [*_children(args), *_children(kwargs)]
        return list(zip([*positional, *kwargs.context], specs, strict=True))

    def _named_inputs(self) -> Iterator[tuple[str, fx.Node]]:
        """Yields each input. A placeholder's name is its path, but in lower case."""
        names = [n * spec.is_leaf() for n, spec in self._named_specs for _ in _paths(spec)]
        for name, node in zip(names, self._given, strict=True):
            if isinstance(example(node), torch.Tensor | torch.SymInt):
                yield name or node.name, node

    def _checked(self, tensor: torch.Tensor, name: str) -> torch.Tensor:
        is_plain = type(tensor).__name__ in ("Tensor", "Parameter", "FakeTensor")
        if not is_plain or tensor.layout != torch.strided or tensor.is_nested:
            raise ModelError(f"in {self.name}, {name} isn't a plain, dense tensor")
        if tensor.device.type != "cpu":
            raise ModelError(
                f"in {self.name}, {name} is on {tensor.device}; export it on the CPU, "
                "and name a target to compile for"
            )
        return tensor


def as_tensor(output: object) -> torch.Tensor:
    """Returns an output as a tensor. A number becomes one of no axes, and keeps all its bits."""
    if isinstance(output, torch.Tensor):
        return output
    if isinstance(output, bool | torch.SymBool):
        return torch.full((), output, dtype=torch.bool)
    is_integer = isinstance(output, int | torch.SymInt)
    return torch.full((), output, dtype=torch.int64 if is_integer else torch.float64)


def empty_as_traced(traced: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Returns a tensor whose axes lie in memory in the traced order, which views rely on."""
    strides = [one if isinstance(one, int) else one.node.hint or 0 for one in traced.stride()]
    order = sorted(range(traced.ndim), key=lambda axis: -strides[axis])
    return torch.empty_permuted(shape, order, dtype=traced.dtype)


def to_numpy(tensor: torch.Tensor) -> Array:
    """Returns a dense array of a tensor's values, even in a dtype that `numpy()` refuses."""
    dense = tensor.resolve_neg().contiguous().view(-1)
    dtype = dtypes.to_numpy(dtype_of(tensor.dtype))
    if not dense.numel():
        return np.empty(tensor.shape, dtype)
    array: Array = dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()
    return array.view(dtype).reshape(tensor.shape)


def _children(spec: pytree.TreeSpec) -> Sequence[pytree.TreeSpec]:
    return list(spec.children() if hasattr(spec, "children") else spec.children_specs)


def _paths(spec: pytree.TreeSpec) -> Iterator[tuple[object, ...]]:
    """Yields the keys that lead to each leaf."""
    if spec.is_leaf():
        yield ()
    for key, child in zip(_keys(spec), _children(spec), strict=True):
        yield from ((key, *rest) for rest in _paths(child))


def _keys(spec: pytree.TreeSpec) -> Sequence[object]:
    """Returns the keys of a dict, a named tuple or a dataclass, or else positions."""
    context = getattr(spec.context, "_fields", spec.context)
    for keys in [context, *context] if isinstance(context, list | tuple) else ():
        is_flat = isinstance(keys, list | tuple) and all(isinstance(k, str | int) for k in keys)
        if is_flat and len(keys) == spec.num_children:
            return list(keys)
    return range(spec.num_children)


def _output_name(path: Sequence[object]) -> str:
    return "_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))


def _unique(pairs: Iterable[tuple[str, _Value]]) -> dict[str, _Value]:
    named: dict[str, _Value] = {}
    for name, value in pairs:
        while name in named:
            name += "_"
        named[name] = value
    return named
