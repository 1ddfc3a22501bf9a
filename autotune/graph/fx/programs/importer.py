"""The importer traces a program down to the calls that the back end gets, and converts them all.

It goes on past a call that it can't convert, so that it can list them all.
"""

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

import sympy
import torch
from torch import fx
from torch._functorch.aot_autograd import aot_export_module
from torch.fx.traceback import preserve_node_meta

from autotune.errors import headline
from autotune.graph.errors import ModelError, listed_failures
from autotune.graph.fx.decompositions import decompositions
from autotune.graph.fx.importer import Importer, Value, example, examples, formula, overload_name
from autotune.graph.fx.operators.converters import CONVERTERS
from autotune.graph.ir import Graph, Node, assume_shape, constant, placeholder
from autotune.graph.sizes import Size
from tensorc import ir

from .conditions import at_most, requirements
from .lengths import Lengths
from .program import Program, as_tensor, to_numpy

_SYMBOLIC = torch.SymInt | torch.SymBool | torch.SymFloat
# These check only what tracing has checked, or what its guards hold.
_SETTLED = ("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")
_UPDATED = "it is updated in place; return its new value instead, or call eval() before exporting"
_DEPENDS_ON_DATA = "it gives a size or a number that depends on data"


def import_program(program: Program, dims: Mapping[str, object]) -> Graph:
    """Returns a program's graph.

    Args:
        program: The program.
        dims: The lengths of some dimensions. One that is left out, or has a range, stays dynamic.

    Raises:
        ModelError: Some calls aren't supported, update an input or a buffer, or give a size that
            depends on data. It lists them all.
    """
    return _Importer(program, Lengths(program, dims)).graph()


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """A _Flat is a program as a function of tensors alone, which is what AOTAutograd traces."""

    def __init__(self, program: Program, fakes: Mapping[fx.Node, object]) -> None:
        super().__init__()
        self.program, self.fakes = program, fakes
        self.nodes = [node for node, one in fakes.items() if isinstance(one, torch.Tensor)]

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        program = self.program
        arguments = program.arguments({**self.fakes, **dict(zip(self.nodes, tensors, strict=True))})
        with preserve_node_meta():  # so that an error can name a call's module
            run = fx.Interpreter(program.exported.graph_module)
            results = run.run(*arguments, enable_io_processing=False)
        return [as_tensor(results[at]) for at in program.outputs.values()]


class _Importer:
    def __init__(self, program: Program, lengths: Lengths) -> None:
        self._program, self._lengths, self._importer = program, lengths, Importer()
        self._variables = {name: ir.Var.new(name) for name in lengths.symbols}
        for name, symbol in lengths.symbols.items():
            self._importer.dimensions[symbol.name] = self._variables[name]
        self._values: dict[fx.Node, Value] = {}
        self._inputs: dict[str, Node] = {}
        self._asserted: list[sympy.Basic] = []
        self._failures: list[tuple[str, str, str]] = []  # what kind of thing, its name, and why

    def graph(self) -> Graph:
        flat = _Flat(self._program, self._lengths.fakes)
        module = self._traced(flat)
        for node, source in zip(module.graph.find_nodes(op="placeholder"), flat.nodes, strict=True):
            try:
                self._argument(node, source)
            except ModelError as error:
                self._fail(self._program.labels[source], str(error))
        for node in module.graph.nodes:
            try:
                if node.op == "get_attr":
                    if isinstance(value := operator.attrgetter(node.target)(module), torch.Tensor):
                        self._values[node] = constant(to_numpy(value))
                elif node.op == "call_function":
                    self._call(node)
            except ModelError as error:
                self._failures.append((overload_name(node), _place(node), str(error)))
            if node not in self._values and not self._depends_on_data(node):
                with suppress(ModelError):  # so that the calls after a failure are tried too
                    self._values[node] = self._importer.stand_in(node)
        required = self._required()
        if self._failures:
            listed = listed_failures(self._failures)
            if "SymFloat" in listed or "SymBool" in listed:
                names = ", ".join(self._lengths.symbols)
                listed += f"\nA SymFloat or a SymBool comes from a dynamic dimension; fix {names}"
            raise ModelError(f"{self._program.name} can't be compiled, because of these:\n{listed}")

        # A node's assumptions matter even where only its shape is used.
        nodes = {node.name: one for node, one in self._values.items() if isinstance(one, Node)}
        whole = Graph.of(self._inputs, nodes)
        results = [nodes[one.name] for one in module.graph.find_nodes(op="output")[0].args[0]]
        required += [
            at_most(self._lengths.least(n), self._variables[n]) for n in self._lengths.symbols
        ]
        stated = dict.fromkeys(((a, b) for a, b in required if a != b), "")
        outputs = dict(zip(self._program.outputs, results, strict=True))
        return replace(whole, outputs=outputs, requirements={**stated, **whole.requirements})

    def _traced(self, flat: _Flat) -> fx.GraphModule:
        """Returns a functional graph, and notes what the program updates."""
        program, signature = self._program, self._program.exported.graph_signature
        updated = [*signature.buffers_to_mutate.values(), *signature.user_inputs_to_mutate.values()]
        updated += getattr(signature, "parameters_to_mutate", {}).values()
        tensors = [flat.fakes[node] for node in flat.nodes]
        try:
            with (
                self._lengths.mode,
                torch.no_grad(),
                torch.autocast("cpu", enabled=False),
                _without_libraries(),
            ):
                module, new = aot_export_module(
                    flat, tensors, trace_joint=False, decompositions=decompositions()
                )
        except Exception as error:  # Its errors have no base class of their own.
            why = headline(error).partition("\n")[0]
            raise ModelError(
                f"PyTorch can't trace {program.name} at these lengths: {why}"
            ) from error
        labels = dict(zip(new.user_inputs, map(program.labels.get, flat.nodes), strict=True))
        updated += [labels[name] for name in new.user_inputs_to_mutate.values()]
        for name in dict.fromkeys(updated):
            self._fail(name, _UPDATED)
        return module

    def _fail(self, name: str, why: str) -> None:
        self._failures.append(("input" if name in self._program.inputs else "weight", name, why))

    def _argument(self, node: fx.Node, source: fx.Node) -> None:
        if source in self._program.weights:
            if node.users:
                self._values[node] = constant(to_numpy(self._program.weights[source]))
            return
        name, traced = self._program.labels[source], self._importer.stand_in(node)
        shape = [
            self._variables.setdefault(one, ir.Var.new(one)) if isinstance(one, str) else one
            for one in self._lengths.declared(name)
        ]
        self._inputs[name] = placeholder(name, traced.dtype, shape)
        self._values[node] = assume_shape(self._inputs[name], traced.shape)

    def _call(self, node: fx.Node) -> None:
        name, read = overload_name(node), node.all_input_nodes
        is_picked = node.target is operator.getitem
        if any(self._depends_on_data(one) or self._lacks_value(one) for one in read):
            if _has_tensors(node) and not is_picked and name not in CONVERTERS:
                raise ModelError("the operator isn't supported")
        elif self._depends_on_data(node):
            raise ModelError(_DEPENDS_ON_DATA)
        elif name == "_assert_scalar":
            self._asserted += [
                formula(example(one)) for one in read if isinstance(example(one), _SYMBOLIC)
            ]
        elif name in _SETTLED or isinstance(example(node), _SYMBOLIC | int | float):
            pass
        elif node.users or not is_picked:
            self._values[node] = self._importer.convert(node, self._values)

    def _lacks_value(self, node: fx.Node) -> bool:
        return _has_tensors(node) and node not in self._values

    def _depends_on_data(self, node: fx.Node) -> bool:
        sizes = [n for one in examples(node) for n in getattr(one, "shape", [one])]
        found = (formula(size).free_symbols for size in sizes if isinstance(size, _SYMBOLIC))
        return not set().union(*found) <= set(self._lengths.symbols.values())

    def _required(self) -> list[tuple[Size, Size]]:
        """Returns what the guards require, but for those on sizes that depend on data."""
        required, names = [], {symbol: name for name, symbol in self._lengths.symbols.items()}
        for guard in (*self._lengths.guards(), *self._asserted):
            if guard.free_symbols <= names.keys():
                try:
                    required += requirements(guard, self._importer.size_of)
                except ModelError:
                    shown = guard.xreplace({one: sympy.Symbol(names[one]) for one in names})
                    to_fix = ", ".join(sorted(names[one] for one in guard.free_symbols))
                    self._failures.append(
                        ("guard", str(shown), f"it can't be checked; fix {to_fix}")
                    )
        return required


@contextmanager
def _without_libraries() -> Iterator[None]:
    """Stops PyTorch from choosing a library for each convolution, which adds guards on sizes."""
    mkldnn = torch.backends.mkldnn
    was_enabled, mkldnn.enabled = mkldnn.enabled, False  # Its `flags` would reset others too.
    try:
        with torch.backends.nnpack.flags(enabled=False):
            yield
    finally:
        mkldnn.enabled = was_enabled


def _has_tensors(node: fx.Node) -> bool:
    return any(isinstance(one, torch.Tensor) for one in examples(node))


def _place(node: fx.Node) -> str:
    """Returns a call's name, after the path of the innermost module that makes it."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return "/".join(filter(None, [*paths[-1:], node.name]))
