"""An importer converts the calls of an FX graph one by one, and holds each to PyTorch's types."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from inspect import signature
from typing import TypeAlias

import sympy
import torch
from torch import fx

from autotune.graph import sizes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, placeholder
from autotune.graph.sizes import Shape, Size, as_size
from tensorc import ArgumentError, DefinitionError, dtypes, ir

from . import operators  # noqa: F401
from .operators.converters import CONVERTERS, Result

Value: TypeAlias = Node | Sequence[Node | None]

# These say where and how a result is stored, which its own type tells too.
_STORAGE = frozenset({"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"})
_SIZE_FUNCTIONS = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": sizes.quotient,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": sizes.maximum,
    "Min": sizes.minimum,
}
# These round a quotient whose divisor isn't negative.
_ROUNDINGS: dict[str, Callable[[Size, Size], Size]] = {
    "FloorToInt": sizes.quotient,
    "CeilToInt": lambda a, b: sizes.quotient(as_size(a + b - 1), b),
    "TruncToInt": sizes.truncated_quotient,
}
# A float whose ratio has terms up to this, such as 1.5, scales any length with no rounding.
_MAX_EXACT_TERM = 2**10


def example(node: fx.Node) -> object:
    """Returns what tracing knows of a node's value: fake tensors, or a symbolic number."""
    return node.meta.get("val")


def example_tensor(node: fx.Node) -> torch.Tensor:
    """Returns the fake tensor of a node that is known to give one."""
    return node.meta["val"]


def examples(node: fx.Node) -> list[object]:
    """Returns what tracing knows of each of a node's results."""
    value = example(node)
    return list(value) if isinstance(value, list | tuple) else [value]


def formula(size: int | torch.SymInt) -> sympy.Expr:
    """Returns a size in the symbols that tracing gave to the dynamic lengths."""
    return sympy.Integer(size) if isinstance(size, int) else size.node.expr


def bounds(size: torch.SymInt, symbol: sympy.Symbol | None = None) -> tuple[float, float]:
    """Returns the least and the greatest that tracing allows a size, or one of its symbols."""
    found = size.node.shape_env.bound_sympy(symbol or formula(size))
    return float(found.lower), float(found.upper)


def overload_name(node: fx.Node) -> str:
    """Returns a call's target as `CONVERTERS` spells it."""
    return str(node.target).removeprefix("aten.").removesuffix(".default")


def dtype_of(dtype: torch.dtype) -> str:
    if (name := str(dtype).removeprefix("torch.")) not in dtypes.ALL:
        raise ModelError(f"the dtype {name} isn't supported")
    return name


class Importer:
    """An Importer converts the nodes of one graph, whose symbols become dynamic dimensions."""

    def __init__(self) -> None:
        self.dimensions: dict[str, ir.Index] = {}  # by the names of their symbols

    def dimension(self, name: str) -> ir.Index:
        if name not in self.dimensions:
            self.dimensions[name] = ir.Var.new(name)
        return self.dimensions[name]

    def size(self, value: int | torch.SymInt) -> Size:
        if isinstance(value, int):
            return value
        for symbol in formula(value).free_symbols:
            if not symbol.is_nonnegative and bounds(value, symbol)[0] < 0:
                raise ModelError("it takes an integer that changes, and may be negative")
        return self.size_of(formula(value))

    def shape(self, tensor: torch.Tensor) -> Shape:
        return tuple(map(self.size, tensor.shape))

    def stand_in(self, node: fx.Node) -> Node:
        """Returns an input with the type of a node's tensor."""
        tensor = example(node)
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
            raise ModelError("an argument isn't a dense tensor")
        return placeholder(node.name, dtype_of(tensor.dtype), self.shape(tensor))

    def convert(self, node: fx.Node, values: Mapping[fx.Node, Value]) -> Value:
        """Returns a call's results, given its tensor arguments. Raises ModelError if it can't."""
        if node.target is operator.getitem:
            results, at = values[node.args[0]], int(node.args[1])
            if isinstance(results, Node) or (result := results[at]) is None:
                raise ModelError(f"its result {at} isn't supported")
            return result
        if (converter := CONVERTERS.get(overload_name(node))) is None:
            raise ModelError("the operator isn't supported")
        tensors = examples(node)
        first: torch.Tensor = next(one for one in tensors if one is not None)
        args, options = self._arguments(node, values)
        types = tuple(str(getattr(one, "dtype", "")).removeprefix("torch.") for one in tensors)
        args.insert(0, Result(dtype_of(first.dtype), self.shape(first), types, first.is_cpu))
        if unknown := options.keys() - signature(converter).parameters.keys():
            raise ModelError(f"{min(unknown)}= isn't supported")
        try:
            converted = converter(*args, **options)
        except (ArgumentError, DefinitionError) as error:
            raise ModelError(str(error)) from None
        if isinstance(converted, Node):
            return self._checked(converted, first, node)
        pairs = zip(converted, tensors, strict=True)
        return [one and self._checked(one, tensor, node) for one, tensor in pairs]

    def _arguments(
        self, node: fx.Node, values: Mapping[fx.Node, Value]
    ) -> tuple[list[object], dict[str, object]]:
        def converted(arg: object) -> object:
            if isinstance(arg, list | tuple):
                return list(map(converted, arg))
            if isinstance(arg, fx.Node):
                arg = values[arg] if arg in values else example(arg)
            if isinstance(arg, torch.SymFloat | torch.SymBool | complex):
                raise ModelError(f"an argument is a {type(arg).__name__}")
            return self.size(arg) if isinstance(arg, torch.SymInt) else arg

        args, options = [], {}
        for at, one in enumerate(node.target._schema.arguments):
            given = node.args[at] if at < len(node.args) else node.kwargs.get(one.name)
            if not one.kwarg_only:
                is_given = at < len(node.args) or one.name in node.kwargs
                args.append(converted(given if is_given else one.default_value))
            elif one.name not in _STORAGE and given not in (None, one.default_value):
                options[one.name] = converted(given)
        return args, options

    def _checked(self, result: Node, tensor: torch.Tensor, node: fx.Node) -> Node:
        shape = self.shape(tensor)
        if (result.dtype, result.ndim) != (dtype_of(tensor.dtype), len(shape)):
            raise ModelError(f"it would give {result}, where PyTorch gives {tensor.dtype}")
        result = assume_shape(result, shape)
        unnamed = [result]
        while unnamed:
            if (one := unnamed.pop()).inputs and not one.sources:
                one.sources[node.name] = None
                unnamed += one.operands
        return result

    def size_of(self, expr: sympy.Expr) -> Size:
        if expr.is_Integer:
            return int(expr)
        if expr.is_Symbol and expr.is_integer:
            return self.dimension(expr.name)
        if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
            return sizes.product([self.size_of(expr.base)] * int(expr.exp))
        if (rounding := _ROUNDINGS.get(type(expr).__name__)) and (
            ratio := self._ratio(expr.args[0])
        ):
            return rounding(*ratio)
        if (function := _SIZE_FUNCTIONS.get(type(expr).__name__)) is None:
            raise ModelError(f"the size {expr} isn't supported")
        return as_size(reduce(function, map(self.size_of, expr.args)))

    def _ratio(self, expr: sympy.Expr) -> tuple[Size, Size] | None:
        """Returns a float as a quotient of sizes, if it rounds to the integer that they do."""
        match type(expr).__name__, expr.args:
            case "IntTrueDiv", (above, below):
                ratio = self.size_of(above), self.size_of(below)
                return ratio if sizes.at_least(ratio[1], 0) else None
            case ("Mul", (scale, value)) | ("FloatTrueDiv", (value, scale)):
                if scale.is_Float and scale > 0 and type(value).__name__ == "ToFloat":
                    terms = float(scale).as_integer_ratio()
                    top, bottom = terms if expr.is_Mul else terms[::-1]
                    if max(terms) <= _MAX_EXACT_TERM:
                        return as_size(self.size_of(value.args[0]) * top), bottom
        return None
