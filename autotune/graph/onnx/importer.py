"""The importer converts a model's nodes in order, and infers every shape afresh.

It goes on past a node that it can't convert, so that it can list them all.
"""

import inspect
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from autotune.graph.errors import ModelError, UnknownValueError, listed_failures
from autotune.graph.ir import Graph, Node, placeholder
from autotune.graph.sizes import Shape, Size
from tensorc import TensorcError, dtypes

from . import schemas
from .files import MissingDataError, ModelFile, Source
from .inputs import read_inputs
from .operators.converters import (
    CONVERTERS,
    TAKE_ANY_DTYPE,
    Converter,
    dtype_of,
    ints_in,
    stored,
    supported,
)
from .schemas import domain_of, op_type_of, opsets_of
from .scopes import Scope, in_order, initializer_names, names_read, subgraphs

UNKNOWN_SHAPE = "a shape is unknown"
NO_CONVERTER = "the operator isn't supported"
_UNKNOWN = placeholder("unknown", "bool", ())  # stands for any tensor whose type is unknown
_MAX_SHAPE_ELEMENTS = 8  # A missing tensor that is no larger may be a shape, so it isn't made up.
_OBSOLETE_ATTRIBUTES = ("broadcast", "consumed_inputs")  # Opset 7 and later act the same without.


class Skipped(NamedTuple):
    """A Skipped is a node that wasn't converted."""

    op_type: str
    name: str
    reason: str
    needs: tuple[str, ...] | None = None  # If it lacks only a value, the inputs that decide that.


class Survey(NamedTuple):
    """A Survey is as much of a model as can be converted."""

    graph: Graph
    skipped: list[Skipped]
    op_types: dict[str, str]  # of the model's own nodes, by the names that `Node.sources` has


def import_model(model: Source | ModelFile, dims: Mapping[str, object] | None = None) -> Graph:
    """Returns a model's graph.

    Args:
        model: The path of an ONNX file, or a model in memory.
        dims: The lengths of some free dimensions, and the values of some inputs of one element.
            A dimension that is left out, or is given a range, stays dynamic.

    Raises:
        UnknownValueError: Shapes or axes depend on data, and nothing else is in the way.
        ModelError: The file is damaged, or some nodes aren't supported. It lists them all.
    """
    file = model if isinstance(model, ModelFile) else ModelFile(model)
    file.proto = schemas.in_supported_opset(file.proto, file.name)
    graph, skipped, _ = _Importer(file, is_lenient=False).survey(dims or {})
    if not skipped:
        return graph
    causes = [one for one in skipped if one.reason != UNKNOWN_SHAPE] or skipped
    count = f"{len(causes)} nodes" if len(causes) > 1 else "a node"
    listed = listed_failures(one[:3] for one in causes)
    message = f"{file.name} has {count} that can't be compiled:\n{listed}"
    if all(one.needs is not None for one in causes):
        needed = dict.fromkeys(name for one in causes for name in one.needs or ())
        for name in (name for name in needed if set(graph.inputs[name].shape) <= {1}):
            message += f"\n{_how_to_fix(name, graph.inputs[name].dtype)} (in Python, dims=)"
        raise UnknownValueError(message, tuple(needed))
    raise ModelError(message)


def survey_model(model: Source | ModelFile, dims: Mapping[str, object] | None = None) -> Survey:
    """Returns all of a model that can be converted, as a graph for finding workloads.

    It takes any opset, and makes up weights that are missing. A node that is skipped leaves its
    inputs as outputs, and its outputs as inputs if their types can be told. Dead nodes are kept.
    """
    file = model if isinstance(model, ModelFile) else ModelFile(model)
    return _Importer(file, is_lenient=True).survey(dims or {})


def _how_to_fix(name: str, dtype: str) -> str:
    if dtype == "bool":
        return f"To use both branches, compile it twice: with --dim {name}=0 and --dim {name}=1"
    return f"To fix the value in {name}, give --dim {name}=N"


class _Importer:
    def __init__(self, file: ModelFile, is_lenient: bool, names_nodes: bool = True) -> None:
        self._file, self._is_lenient, self._names_nodes = file, is_lenient, names_nodes
        self._functions = {(f.domain, f.name, f.overload): f for f in file.proto.functions}
        self._skipped: list[Skipped] = []
        self._op_types: dict[str, str] = {}
        self._results: list[Node] = []
        self._stand_ins: dict[str, Node] = {}  # for the outputs of skipped nodes
        self._loose_ends: dict[str, Node] = {}  # which those nodes read, or no node does
        self._sizes: dict[str, Size] = {}  # the free dimensions

    def survey(self, dims: Mapping[str, object]) -> Survey:
        graph = self._file.proto.graph
        weights = set(initializer_names(graph))
        declared = [one for one in graph.input if one.name not in weights]
        given = read_inputs(declared, dims, self._file.name)
        for one in declared:
            lengths = zip(one.type.tensor_type.shape.dim, given[one.name].shape, strict=True)
            self._sizes |= {dim.dim_param: length for dim, length in lengths if dim.dim_param}
        if not graph.output:
            raise ModelError(f"{self._file.name} has no outputs")
        scope = Scope(ChainMap(dict(given)), opsets_of(self._file.proto))
        results = zip(graph.output, self._graph(graph, scope), strict=True)
        outputs = {one.name: node for one, node in results if node}
        if self._is_lenient:
            outputs = {
                n: x for n, x in (self._loose_ends | outputs).items() if x.dtype in dtypes.ALL
            }
        else:
            for name, node in outputs.items():
                if node.dtype not in dtypes.ALL:
                    raise ModelError(f"the output {name!r}: the dtype {node.dtype} isn't supported")
        inputs = {name: node for name, node in given.items() if not node.is_constant}
        # A node's assumptions matter even where only its shape is used.
        whole = Graph.of(self._stand_ins | inputs, {str(n): x for n, x in enumerate(self._results)})
        return Survey(replace(whole, outputs=outputs), self._skipped, self._op_types)

    def _graph(self, graph: GraphProto, scope: Scope) -> list[Node | None]:
        scope = replace(scope, values=scope.values.new_child())
        outputs = [one.name for one in graph.output]
        read = {*outputs, *(name for node in graph.node for name in names_read(node))}
        tensors = [*graph.initializer, *graph.sparse_initializer]
        for name, tensor in zip(initializer_names(graph), tensors, strict=True):
            if name in read:
                scope.values[name] = self._initializer(scope.prefix + name, tensor)
        return self._nodes(graph.node, outputs, scope)

    def _initializer(self, name: str, tensor: onnx.TensorProto) -> Node:
        try:
            return stored(self._file.array(tensor))
        except MissingDataError:
            if not self._is_lenient or isinstance(tensor, onnx.SparseTensorProto):
                raise
        shape = tuple(tensor.dims)
        if np.prod(shape) <= _MAX_SHAPE_ELEMENTS:
            return self._stand_in(name, dtype_of(tensor.data_type), shape)
        one = np.ones((), onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
        return stored(np.broadcast_to(one, shape))

    def _nodes(
        self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: Scope
    ) -> list[Node | None]:
        """Converts some nodes, and returns these outputs, with None for one that is unknown."""
        made = dict.fromkeys(name for node in nodes for name in node.output if name)
        order = in_order(nodes, made if self._is_lenient else outputs)
        read = dict.fromkeys([*outputs, *(name for at in order for name in names_read(nodes[at]))])
        if missing := [name for name in read if name not in made and name not in scope.values]:
            raise ModelError(f"{self._file.name} is damaged: nothing gives {missing[0]!r}")
        scope.values.update(dict.fromkeys(made, _UNKNOWN))
        for at in order:
            node = scope.bound(nodes[at])
            name = scope.prefix + (node.name or f"{node.op_type}_{at}")
            for output, result in zip(node.output, self._node(node, name, scope), strict=False):
                if output and result:
                    scope.values[output] = result
                    self._results.append(result)
                    if output not in read and result.inputs:
                        self._loose_ends[scope.prefix + output] = result
        return [None if scope.values[name] is _UNKNOWN else scope.values[name] for name in outputs]

    def _node(self, node: NodeProto, name: str, scope: Scope) -> Sequence[Node | None]:
        inputs = [scope.values[one] if one else None for one in node.input]
        self._op_types[name] = op_type = op_type_of(node)
        if (key := (node.domain, node.op_type, node.overload)) in self._functions:
            if key in scope.callers:
                raise ModelError(f"{self._file.name} is damaged: {op_type} calls itself")
            inner = replace(scope, prefix=f"{name}/", callers=(*scope.callers, key))
            return self._call(self._functions[key], node, inputs, inner, {})
        try:
            branch = self._branch(node, inputs) if op_type == "If" else None
            results = () if branch else self._operator(node, inputs, scope)
        except MissingDataError:
            raise
        except ModelError as error:
            return self._skip(node, name, inputs, scope, error)
        if branch:
            return self._graph(branch, replace(scope, prefix=f"{name}/"))
        for result in filter(None, results if self._names_nodes else ()):
            _name_new_nodes(result, name)
        return results

    def _branch(self, node: NodeProto, inputs: Sequence[Node | None]) -> GraphProto:
        branches = {one.name: one.g for one in node.attribute}
        if _UNKNOWN in inputs:
            raise ModelError(UNKNOWN_SHAPE)
        match [ints_in(one, "the condition") for one in inputs if one]:
            case [[condition]]:
                branch = branches.get("then_branch" if condition else "else_branch")
                if branch and len(branch.output) == len(node.output):
                    return branch
        raise ModelError("it is malformed: it needs one condition, and branches for its outputs")

    def _operator(
        self, node: NodeProto, inputs: Sequence[Node | None], scope: Scope
    ) -> Sequence[Node | None]:
        """Converts a node by its converter, or failing that by ONNX's function body."""
        domain, op_type = domain_of(node.domain), op_type_of(node)
        converter, opset = CONVERTERS.get(op_type), scope.opsets.get(domain, 1)
        schema = schemas.schema_of(node.op_type, domain, opset)
        has_body = schema and (schema.has_function or schema.has_context_dependent_function)
        if not (converter or has_body):
            raise ModelError(NO_CONVERTER)
        if _UNKNOWN in inputs:
            if converter and not has_body:
                _check_attributes(converter, node)
            raise ModelError(UNKNOWN_SHAPE)
        for one in filter(None, inputs if op_type not in TAKE_ANY_DTYPE else ()):
            supported(one.dtype)
        if schema and inputs:
            schemas.check_node(schema, node, inputs)
        failure = None
        if converter:
            try:
                return self._convert(converter, node, inputs, opset)
            except ModelError as error:
                if isinstance(error, UnknownValueError):
                    raise
                failure = error
        if not (schema and (body := schemas.function_body(schema, node, inputs, opset))):
            raise failure or ModelError(NO_CONVERTER)
        # Another importer keeps the body's own nodes out of this one's lists.
        inner = _Importer(self._file, is_lenient=False, names_nodes=False)
        defaults = {name: one.default_value for name, one in schema.attributes.items()}
        results = inner._call(body, node, inputs, scope, defaults)
        if not inner._skipped:
            self._results += inner._results
            return results
        cause = inner._skipped[0]
        if cause.needs is not None and not failure:
            raise UnknownValueError(cause.reason, cause.needs)
        raise failure or ModelError(f"in its definition, {cause.op_type}: {cause.reason}")

    def _convert(
        self, converter: Converter, node: NodeProto, inputs: Sequence[Node | None], opset: int
    ) -> Sequence[Node | None]:
        _check_attributes(converter, node)
        attrs = {one.name: self._attribute(one) for one in _attributes(node)}
        context = {"opset": opset, "outputs": list(map(bool, node.output))}
        attrs |= {name: value for name, value in context.items() if name in _parameters(converter)}
        try:
            given = converter(*inputs, **attrs)
        except ModelError:
            raise
        except (TensorcError, ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise ModelError(f"its inputs or attributes don't fit it: {error}") from error
        results = [given] if isinstance(given, Node) else given
        for at, name in enumerate(node.output):
            if name and (at >= len(results) or not results[at]):
                raise ModelError(f"its output number {at + 1} isn't supported")
        return results

    def _attribute(self, attribute: AttributeProto) -> object:
        try:
            value = onnx.helper.get_attribute_value(attribute)
        except ValueError:
            raise ModelError(f"its attribute {attribute.name} is damaged") from None
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self._file.array(value)
        if attribute.type == AttributeProto.STRINGS:
            return [one.decode(errors="replace") for one in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Node | None],
        scope: Scope,
        defaults: Mapping[str, AttributeProto],
    ) -> list[Node | None]:
        attributes = {name: one for name, one in defaults.items() if one.type}
        attributes |= {one.name: one for one in (*function.attribute_proto, *node.attribute)}
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**scope.opsets, **opsets_of(function)}
        scope = replace(scope, values=ChainMap(values), opsets=opsets, attributes=attributes)
        if any(node.output[len(function.output) :]):
            raise ModelError(f"{op_type_of(node)} has more outputs than its function gives")
        pairs = list(zip(node.output, function.output, strict=False))
        results = iter(self._nodes(function.node, [own for name, own in pairs if name], scope))
        return [next(results) if name else None for name, _ in pairs]

    def _skip(
        self,
        node: NodeProto,
        name: str,
        inputs: Sequence[Node | None],
        scope: Scope,
        error: ModelError,
    ) -> list[Node | None]:
        """Notes a node that can't be converted, and returns stand-ins for its outputs."""
        needs = error.inputs if isinstance(error, UnknownValueError) else None
        is_consequence = any(one in self._stand_ins for one in needs or ())
        reason = UNKNOWN_SHAPE if is_consequence else str(error)
        self._skipped.append(Skipped(op_type_of(node), name, reason, needs))
        for one in names_read(node):
            if (read := scope.values[one]) and read.inputs:
                self._loose_ends[scope.prefix + one] = read
        types: dict[str, tuple[str, Shape]] = {}
        if _UNKNOWN not in inputs:
            domain = domain_of(node.domain)
            schema = schemas.schema_of(node.op_type, domain, scope.opsets.get(domain, 1))
            if self._is_lenient and not scope.prefix:
                types |= self._recorded_types(node, scope)
            if schema and not subgraphs(node):
                types |= schemas.inferred_types(schema, node, inputs)
        return [
            self._stand_in(scope.prefix + one, *types[one]) if one in types else None
            for one in node.output
        ]

    def _recorded_types(self, node: NodeProto, scope: Scope) -> dict[str, tuple[str, Shape]]:
        """Returns the types that the file has for a node's outputs, unless they look stale."""
        graph = self._file.proto.graph
        records = {one.name: one.type for one in (*graph.output, *graph.value_info, *graph.input)}
        types = {name: schemas.read_type(one, self._sizes) for name, one in records.items()}

        def is_dynamic(name: str) -> bool:
            return any(dim.dim_param for dim in records[name].tensor_type.shape.dim)

        read = {
            name: x for name in names_read(node) if (x := scope.values[name]) and x.value is None
        }
        if self._sizes and any(types.get(name) != (x.dtype, x.shape) for name, x in read.items()):
            return {}
        must_be_dynamic = bool(self._sizes) and any(map(is_dynamic, read))
        found = {name: both for name in node.output if (both := types.get(name))}
        return {name: both for name, both in found.items() if is_dynamic(name) >= must_be_dynamic}

    def _stand_in(self, name: str, dtype: str, shape: Shape) -> Node:
        return self._stand_ins.setdefault(name, placeholder(name, dtype, shape))


@cache
def _parameters(converter: Converter) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(converter).parameters


def _attributes(node: NodeProto) -> list[AttributeProto]:
    is_onnx = not domain_of(node.domain)
    return [one for one in node.attribute if not (is_onnx and one.name in _OBSOLETE_ATTRIBUTES)]


def _check_attributes(converter: Converter, node: NodeProto) -> None:
    taken = _parameters(converter)
    if any(one.kind is one.VAR_KEYWORD for one in taken.values()):
        return
    if unknown := sorted(one.name for one in _attributes(node) if one.name not in taken):
        raise ModelError(f"the attribute {unknown[0]} isn't supported")


def _name_new_nodes(result: Node, name: str) -> None:
    unnamed = [result]
    while unnamed:
        if (node := unnamed.pop()).inputs and not node.sources:
            node.sources[name] = None
            unnamed += node.operands
