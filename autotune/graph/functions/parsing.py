"""`parse` builds the tensors of a formula. The top of `formula.py` has the syntax."""

import ast
import math
from collections.abc import Mapping, Sequence

import numpy as np

from autotune.graph.sizes import as_shape, from_dim
from tensorc import dtypes, ir, te
from tensorc import numpy as tnp
from tensorc.runtime import Dim
from tensorc.tracing import kernel_outputs

from .arrays import as_expr
from .table import FUNCTIONS, apply

_FUNCTIONS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_ON_SIZES = {ast.Add: "+", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
NUMBERS = {"inf": math.inf, "nan": math.nan}


def parse(formula: str) -> list[te.Tensor]:
    """Returns a formula's arguments, and then its results."""
    return _Reader().arguments(ast.parse(formula).body)


class _Reader:
    """A _Reader builds the tensors of a formula. It raises ValueError at what is no part of one."""

    def __init__(self) -> None:
        self._tensors: dict[str, te.Tensor] = {}
        self._sizes: dict[str, ir.Var] = {}

    def arguments(self, statements: Sequence[ast.stmt]) -> list[te.Tensor]:
        inputs: list[te.Tensor] = []
        for statement in statements:
            match statement:
                case ast.AnnAssign(ast.Name(name), type_, None) if name == f"x{len(inputs)}":
                    inputs.append(tensor := self._placeholder(name, type_))
                case ast.Assign([ast.Name(name)], value) if name not in self._tensors:
                    tensor = self._tensor(value)
                case _:
                    raise _unexpected(statement)
            self._tensors[name] = tensor
        names = [f"y{at}" for at in range(sum(name[0] == "y" for name in self._tensors))]
        if not names or not self._tensors.keys() >= set(names):
            raise ValueError("it must assign y0, and number any other results from there")
        results = [self._tensors[name] for name in names]
        # A result is computed whole, before any that reads it. With a copy as the result, both are
        # stored by one loop instead, in whose tiles the original stays.
        shape = results[-1].buffer.shape
        for at, result in enumerate(results[:-1]):
            results[at] = (
                tnp.broadcast_to(result, shape) if result.buffer.shape == shape else result
            )
        return [*inputs, *kernel_outputs(results, inputs)]

    def _placeholder(self, name: str, type_: ast.expr) -> te.Tensor:
        match type_:
            case ast.Name(dtype) if dtype in dtypes.ALL:
                return te.placeholder((), dtype, name)
            case ast.Subscript(ast.Name(dtype), lengths) if dtype in dtypes.ALL:
                listed = lengths.elts if isinstance(lengths, ast.Tuple) else [lengths]
                shape = as_shape(from_dim(self._dim(one), self._sizes) for one in listed)
                return te.placeholder(tuple(map(as_expr, shape)), dtype, name)
        raise _unexpected(type_)

    def _tensor(self, node: ast.expr) -> te.Tensor:
        match node:
            case ast.Name(name) if name in self._tensors:
                return self._tensors[name]
            case ast.BinOp(left, op, right) if type(op) in _FUNCTIONS:
                return self._call(_FUNCTIONS[type(op)], [left, right], {})
            case ast.Call(ast.Name(dtype), [number], []) if dtype in dtypes.ALL:
                return _scalar(number, dtype)
            case ast.Call(ast.Name(op), operands, keywords) if op in FUNCTIONS:
                attrs = {str(one.arg): self._attr(one.value) for one in keywords}
                return self._call(op, operands, attrs)
        raise _unexpected(node)

    def _call(
        self, op: str, operands: Sequence[ast.expr], attrs: Mapping[str, object]
    ) -> te.Tensor:
        given = [
            one for one in operands if not (isinstance(one, ast.Constant) and one.value is None)
        ]
        tensors = {one: self._tensor(one) for one in given if _number(one) is None}
        dtype = next((one.dtype for one in reversed(tensors.values())), "")
        tensors |= {one: _scalar(one, dtype) for one in given if one not in tensors}
        return apply(op, list(map(tensors.get, operands)), attrs)

    def _attr(self, node: ast.expr) -> object:
        if (number := _number(node)) is not None:
            return number
        match node:
            case ast.Constant(str() | None as value):
                return value
            case ast.Name(name) if name.islower():
                return name
            case ast.Tuple(parts):
                return tuple(map(self._attr, parts))
        return from_dim(self._dim(node), self._sizes)

    def _dim(self, node: ast.expr) -> Dim:
        if type(number := _number(node)) is int:
            return number
        match node:
            case ast.Name(name) if name.isupper():
                self._sizes.setdefault(name, ir.Var.new(name))
                return name
            case ast.BinOp(left, op, right) if type(op) in _ON_SIZES:
                return _ON_SIZES[type(op)], self._dim(left), self._dim(right)
            case ast.Call(ast.Name("min" | "max" as name), [left, right], []):
                return name, self._dim(left), self._dim(right)
        raise _unexpected(node)


def _number(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Name(name):
            return NUMBERS.get(name)
        case ast.UnaryOp(ast.USub(), operand) if (size := _number(operand)) is not None:
            return -size
    return None


def _scalar(node: ast.expr, dtype: str) -> te.Tensor:
    if (number := _number(node)) is None or not dtype:
        raise _unexpected(node)
    return tnp.asarray(np.array(number, dtypes.to_numpy(dtype)))


def _unexpected(node: ast.AST) -> ValueError:
    return ValueError(f"`{ast.unparse(node):.60}` has no meaning there")
