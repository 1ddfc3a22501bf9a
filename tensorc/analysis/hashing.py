"""The compute hash identifies what a template computes, whatever its schedule, names and packing.

Records are stored under it, so its value for a given compute may never change. It therefore takes
nothing from the compiler's own forms. A few elements of each output are traced back to the inputs,
at made-up sizes: each index counts as the number that it comes to, and each operation by a word
that is fixed here.

The hash has two parts. The first is all that release 0.1 stored: it is taken at round sizes, and a
condition on indices counts only as true or false. The second is taken at odd sizes, where a dropped
tail shows, and a condition counts by its margin, which tells `i > 1` from `i > 2`.
"""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorc import ir
from tensorc.lowering.arguments import read_arguments
from tensorc.te.expr import Var
from tensorc.te.extern import ExternOp
from tensorc.te.tensor import ComputeOp, Tensor

_Param = ir.Buffer | ir.Scalar | ir.FromIndex
_Values = Mapping[Any, int | str]  # an index's number, or a scalar's digest

_FIRST, _LAST, _SAMPLES = 0, 1, 4  # the other samples lie in between
_ROUND_SIZE = 2**10 * 3**2 * 5 * 7  # so that padding to a usual tile changes nothing
_MAX_TRACED = 2048  # elements in a sample; one output of an FFT, say, depends on millions
_INDEX_OPS: dict[str, Callable[[int, int], int]] = {
    "//": lambda a, b: b and a // b,
    "%": lambda a, b: b and a % b,
    "min": min,
    "max": max,
}


def compute_hash(args: Sequence[Tensor | Var]) -> str:
    """Returns the hash of what a kernel with these arguments computes."""
    arguments = read_arguments(args)
    sizes = list(enumerate(arguments.sizes))
    odd = {size: 10_007 - 102 * i for i, size in sizes}
    round_sizes = {size: _ROUND_SIZE * (len(sizes) + 1 - i) for i, size in sizes}
    with ir.recursion_limit("the compute"):
        interface = _Sample(arguments.params, odd, _FIRST).interface()
        coarse = [_Sample(arguments.params, round_sizes, n).outputs() for n in range(_SAMPLES)]
        fine = [_Sample(arguments.params, odd, n, is_fine=True).outputs() for n in range(_SAMPLES)]
    return f"{_digest(interface, coarse)[:16]}-{_digest(fine)[:16]}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _number(digest: str) -> int:
    return int(digest[:8], 16)


_FALSE, _TRUE = _digest("number", "bool", 0), _digest("number", "bool", 1)


class _Sample:
    """A _Sample traces one element of each output, through one step of each reduction or loop."""

    def __init__(
        self, params: Sequence[_Param], sizes: _Values, number: int, is_fine: bool = False
    ) -> None:
        self._params, self._number, self.is_fine = params, number, is_fine
        scalars = {p: _digest("scalar", i) for i, p in enumerate(params) if type(p) is ir.Scalar}
        integers = {p.index: i + 2 for i, p in enumerate(params) if type(p) is ir.FromIndex}
        self._globals = _Scope(self, {**scalars, **integers, **sizes})
        self._buffers = {param: i for i, param in enumerate(params)}
        self._elements: dict[object, list[str]] = {}
        self._first_elements: dict[ComputeOp, list[str]] = {}
        self._externs: dict[ExternOp, str | None] = {}

    def interface(self) -> list[object]:
        return [
            (p.dtype, self._shape(p), p.owner.is_computed) if type(p) is ir.Buffer else p.dtype
            for p in self._params
        ]

    def outputs(self) -> list[str]:
        return [
            self.element(p, [self.pick(n, "axis", i) for i, n in enumerate(self._shape(p))])
            for p in self._params
            if type(p) is ir.Buffer and p.owner.is_computed
        ]

    def pick(self, length: int, *what: object) -> int:
        if length <= 1 or self._number == _FIRST:
            return 0
        if self._number == _LAST:
            return length - 1
        return _number(_digest(self._number, *what)) % length

    def element(self, buffer: ir.Buffer, indices: list[int]) -> str:
        op = getattr(buffer.owner, "op", None)
        if isinstance(op, ComputeOp):
            if (key := (op, *indices)) not in self._elements:
                self._elements[key] = self._traced(op, indices)
            return self._elements[key][[output.buffer for output in op.outputs].index(buffer)]
        writer = self._extern(op) if isinstance(op, ExternOp) else None
        number = self._buffers.setdefault(buffer, len(self._buffers))
        return _digest("element", number, buffer.dtype, indices, writer)

    def _shape(self, buffer: ir.Buffer) -> list[int]:
        return [self._globals.index(length) for length in buffer.shape]

    def _traced(self, op: ComputeOp, indices: list[int]) -> list[str]:
        """Traces an element. Past the limit, a compute's first element stands for its others."""
        if len(self._elements) >= _MAX_TRACED and op in self._first_elements:
            return [_digest("like", first, indices) for first in self._first_elements[op]]
        digests = self._computed(op, indices)
        self._first_elements.setdefault(op, digests)
        return digests

    def _computed(self, op: ComputeOp, indices: list[int]) -> list[str]:
        definition, reducer = op.definition, op.definition.reducer
        variables = [axis.index for axis in op.axis]
        scope = self._globals.bind(dict(zip(variables, indices, strict=True)))
        if reducer is None:
            return scope.digests(definition.values)
        initial, ranges = scope.digests(definition.initial), []
        axes = zip(op.reduce_axis, definition.starts, definition.lengths, strict=True)
        for i, (axis, start, length) in enumerate(axes):
            first, count = scope.index(start), scope.index(length)
            scope = scope.bind({axis.index: first + self.pick(count, "reduction", i)})
            ranges.append((first, count))
        operands = enumerate((*reducer.lhs, *reducer.rhs))
        scope = scope.bind({scalar: _digest("operand", i) for i, scalar in operands})
        parts = (*definition.values, definition.where, *reducer.result, *reducer.identity)
        whole = _digest("reduction", ranges, initial, scope.digests(parts))
        return [_digest(whole, i) for i in range(len(op.outputs))]

    def _extern(self, op: ExternOp) -> str | None:
        """Returns the digest of an extern's statements, or None from inside them."""
        if op not in self._externs:
            self._externs[op] = None
            self._externs[op] = self._globals.digest(op.body)
        return self._externs[op]


class _Scope:
    """A _Scope has a value for each variable that is in scope."""

    def __init__(self, sample: _Sample, values: _Values) -> None:
        self._sample, self._values = sample, values
        self._indices: dict[ir.Index, int] = {}
        self._digests: dict[ir.Node, str] = {}

    def bind(self, more: _Values) -> "_Scope":
        return _Scope(self._sample, {**self._values, **more})

    def index(self, index: ir.Index) -> int:
        if index not in self._indices:
            self._indices[index] = self._index(index)
        return self._indices[index]

    def digest(self, node: ir.Node) -> str:
        if node not in self._digests:
            self._digests[node] = self._digest(node)
        return self._digests[node]

    def digests(self, nodes: Sequence[ir.Node]) -> list[str]:
        return [self.digest(node) for node in nodes]

    def _index(self, index: ir.Index) -> int:
        match index:
            case ir.Var():
                return int(self._values.get(index, 0))  # lowering refuses a stray one
            case ir.Named():
                return self.index(index.formula)
            case ir.FromValue():
                return _number(self.digest(index.expr))
            case ir.IndexOp():
                return _INDEX_OPS[index.op](self.index(index.a), self.index(index.b))
        terms = [c * math.prod([self.index(atom) for atom in atoms]) for atoms, c in index.terms]
        return index.const + sum(terms)

    def _margin(self, index: ir.Index) -> str:
        """Digests an index with each division's operands, since two remainders often agree."""
        operands = [(x.op, self.index(x.a), self.index(x.b)) for x in ir.find(index, ir.IndexOp)]
        return _digest("margin", self.index(index), sorted(operands))

    def _is_unread_padding(self, select: ir.Select) -> bool:
        """Returns whether a select only keeps a read inside its tensor, and this one is."""
        if not self._sample.is_fine:
            return self.digest(select.condition) == _TRUE
        margins = {
            margin
            for load in ir.find(select.then, ir.Load)
            for index, length in zip(load.indices, load.buffer.shape, strict=True)
            for margin in (self.index(index), self.index(length - 1 - index))
            if margin >= 0
        }
        return all(
            isinstance(part, ir.NonNegative) and self.index(part.index) in margins
            for part in ir.conjuncts(select.condition)
        )

    def _digest(self, node: ir.Node) -> str:
        match node:
            case ir.Const():
                value = node.value
                return _digest("number", node.dtype, value.hex() if type(value) is float else value)
            case ir.Scalar():
                return str(self._values.get(node))
            case ir.Index():
                return _digest("index", self.index(node))
            case ir.Load():
                return self._sample.element(node.buffer, [self.index(i) for i in node.indices])
            case ir.NonNegative() if not ir.contains(node, ir.FromValue):
                if self._sample.is_fine:
                    return self._margin(node.index)
                return _TRUE if self.index(node.index) >= 0 else _FALSE
            case ir.And() | ir.Or():
                word, neutral = ("all", _TRUE) if isinstance(node, ir.And) else ("any", _FALSE)
                parts = sorted(set(self.digests(node.parts)) - {neutral}) or [neutral]
                return parts[0] if len(parts) == 1 else _digest(word, parts)
            case ir.Select(otherwise=ir.Const(value=0)) if self._is_unread_padding(node):
                return self.digest(node.then)
            case ir.Store():
                target = self.digest(ir.Load(node.buffer, node.indices))
                return _digest("store", target, self.digest(node.value))
            case ir.For():
                first, stop = self.index(node.start), self.index(node.stop)
                step = first + self._sample.pick(stop - first, "loop", len(self._values))
                return _digest("loop", first, stop, self.bind({node.var: step}).digest(node.body))
        return _digest(_opcode(node), self.digests(node.children))


def _opcode(node: ir.Node) -> list[object]:
    """Returns fixed words that describe a node, without its operands."""
    match node:
        case ir.Binary() | ir.Compare():
            return [node.op]
        case ir.Call() | ir.Intrinsic():
            return [node.name, node.dtype]
        case ir.Cast() | ir.FromIndex():
            return ["convert", node.dtype]
        case ir.Reinterpret():
            return ["reinterpret", node.dtype]
        case ir.PackedDot():
            return ["dot" if node.a.dtype == "int32" else "unsigned dot", node.group]
        case ir.Not():
            return ["not"]
        case ir.Select() | ir.If():
            return ["if"]
        case ir.LoadMatrix():
            return ["ldmatrix", node.to.buffer.scope, node.is_transposed]
        case ir.Mma():
            return ["mma"]
        case ir.WarpgroupMma():
            return ["wgmma", node.columns]
        case ir.MatrixDescriptor():
            return ["matrix", node.is_transposed]
        case ir.Shuffle():
            return ["shuffle", node.width]
        case ir.HostCall():
            return ["host", node.name, *(arg for arg in node.args if isinstance(arg, str))]
    return []
