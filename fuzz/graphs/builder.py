"""A builder writes a graph node by node, and now and then gets a node slightly wrong on purpose.

That makes a near miss of whatever pattern is being written, which a pass must not mistake for it.
Each node is run at two probes, which shows whether it is valid, and which lengths are dynamic.
"""

import itertools
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from .case import random_array
from .reference import NoAnswer, run_node

# The dynamic dimensions: a batch, a sequence, its past, and an image's height. Halving,
# doubling or cropping one mustn't give the values of another, or its own.
PROBES = ({"B": 3, "S": 3, "P": 5, "H": 7}, {"B": 2, "S": 8, "P": 2, "H": 10})
MAX_ELEMENTS = 30_000
SIBLINGS = (
    ("Add", "Sub", "Mul"),
    ("Mul", "Div"),
    ("Max", "Min"),
    ("Erf", "Tanh", "Sigmoid"),
    ("Relu", "Abs", "Neg"),
    ("Sqrt", "Abs"),
    ("Softmax", "LogSoftmax"),
    ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
    ("ReduceMean", "ReduceMax"),
)


class Value(NamedTuple):
    """A Value's dynamic lengths are the names of dimensions, or else their values at the probes."""

    name: str
    dtype: str
    shape: tuple[int | str | tuple[int, int], ...]

    @property
    def rank(self):
        return len(self.shape)


class Builder:
    """A Builder has a method for each ONNX operator, as in `g.Add(x, 1.0)`.

    An operand may be a float, an int or a list of ints, which becomes a constant.
    """

    def __init__(self, rng, seed, opset):
        self.rng, self.opset, self._seed = rng, opset, seed
        self.lines, self.inputs, self.weights = [], {}, {}
        self.values = []  # but the constants
        self.leaks = []  # the values inside patterns that are outputs too
        self.misses = 0
        self._probes, self._numbers, self._miss_rate = ({}, {}), itertools.count(), 0.0

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.node, op)

    def chance(self, share):
        return self.rng.random() < share

    def pick(self, *choices):
        return self.rng.choice(choices)

    @contextmanager
    def missing(self, rate):
        """Gets this share of the nodes wrong."""
        old, self._miss_rate = self._miss_rate, rate
        try:
            yield
        finally:
            self._miss_rate = old

    def input(self, shape, dtype="float32"):
        if any(isinstance(length, tuple) for length in shape):
            raise NoAnswer("an input's lengths must be dimensions")
        self.values.append(value := self._tensor("x", self.inputs, dtype, shape))
        return value

    def weight(self, shape, dtype="float32"):
        """Returns an initializer, with a length of 1 for each of these that is dynamic."""
        shape = [length if isinstance(length, int) else 1 for length in shape]
        return self._tensor("w", self.weights, dtype, shape)

    def like(self, x):
        """Returns another value of the same type, or else one that broadcasts to it."""
        if (same := [one for one in self.values if one[1:] == x[1:] != one]) and self.chance(0.6):
            return self.rng.choice(same)
        with suppress(NoAnswer):
            return self.input(x.shape, x.dtype)
        return self.weight(x.shape, x.dtype)

    def constant(self, value, dtype="float"):
        """Returns a Constant node of a dtype as ONNX spells it."""
        array = np.asarray(value)
        shape = f"[{', '.join(map(str, array.shape))}]" if array.ndim else ""
        items = ", ".join(map(repr, array.ravel().tolist()))
        return self._write(f"Constant <value = {dtype}{shape} {{{items}}}> ()", 1, "c")[0]

    def lengths(self, shape):
        """Returns a shape as a vector, whose dynamic lengths come from other values' shapes."""
        if all(isinstance(length, int) for length in shape):
            return list(shape)
        with self.missing(0):
            return self.Concat(*[self.Unsqueeze(self.length(n), [0]) for n in shape], axis=0)

    def length(self, length):
        if isinstance(length, int):
            return length
        owner = next(one for one in self.values if length in one.shape)
        with self.missing(0):
            return self.Gather(self.Shape(owner), owner.shape.index(length))

    def reduce(self, op, x, axes, keepdims=1):
        if self.opset >= 18 or op == "ReduceSum":
            return self.node(op, x, list(axes), keepdims=keepdims)
        return self.node(op, x, axes=list(axes), keepdims=keepdims)

    def node(self, op, *operands, results=1, **attrs):
        """Returns a node's result, or a list of several."""
        values = self._node(op, operands, attrs, results)
        for _ in range(6 if self.chance(self._miss_rate) else 0):
            with suppress(NoAnswer), self.missing(0):
                missed = self._near_miss(op, list(operands), dict(attrs), values)
                if missed and [one[1:] for one in missed] == [one[1:] for one in values]:
                    values, self.misses = missed, self.misses + 1
                    break
        self.values += values
        return values if results > 1 else values[0]

    def _near_miss(self, op, operands, attrs, values):
        """Returns the results of a node that differs in one way, or None if that way can't be."""
        rng, x, at = self.rng, values[0], self.rng.randrange(len(operands))
        match rng.choice(["op", "order", "operand", "operand", "attr", "attr", "leak", "between"]):
            case "op" if siblings := [one for row in SIBLINGS if op in row for one in row]:
                op = rng.choice([one for one in siblings if one != op])
            case "order" if op in ("Sub", "Div", "MatMul", "Concat", "Where", "Less", "Greater"):
                operands[-2:] = operands[-2:][::-1]
            case "operand" if operands[at] is not None:
                operands[at] = self._other_operand(op, operands[at], x)
            case "attr" if names := sorted(attrs.keys() & {"axis", "axes", "perm", "epsilon"}):
                name = rng.choice(names)
                attrs[name] = self._other_number(attrs[name])
            case "leak":
                self.leaks.append(x)
                return values
            case "between" if x.dtype == "float32":
                return [self._between(x), *values[1:]]
            case _:
                return None
        return self._node(op, operands, attrs, len(values))

    def _between(self, x):
        """Returns a node that interrupts a pattern, of a kind that passes often look through."""
        match op := self.pick("Neg", "Relu", "Identity", "Transpose", "Mul", "Add", "Cast"):
            case "Transpose" if x.rank > 1:
                return self.Transpose(x, perm=self.rng.sample(range(x.rank), x.rank))
            case "Mul" | "Add":
                return self.node(op, x, self.weight([self.pick(n, 1, 1) for n in x.shape]))
            case "Cast":
                return self.Cast(self.Cast(x, to=TensorProto.DOUBLE), to=TensorProto.FLOAT)
        return self.node(op, x)

    def _other_operand(self, op, operand, result):
        is_arithmetic = op in ("Add", "Sub", "Mul", "Div")
        if isinstance(operand, float) and is_arithmetic and self.chance(0.3):
            return self.weight([self.pick(length, 1) for length in result.shape])
        if not isinstance(operand, Value):
            return self._other_number(operand)
        if operand.name in self.weights and is_arithmetic and self.chance(0.7):  # on another axis
            axis = self.rng.randrange(max(result.rank, 1))
            return self.weight([n if at == axis else 1 for at, n in enumerate(result.shape)])
        if operand.name.startswith("c") or operand.dtype not in ("float32", "bool"):
            raise NoAnswer("another value may be an invalid shape or scale")
        return self.like(operand)

    def _other_number(self, number):
        if isinstance(number, float):
            return self.pick(number * 1.05, number / 2, -number, number + 1, 0.0)
        if isinstance(number, int):
            return number + self.pick(-1, 1)
        if len(number) > 1:
            return self.rng.sample(number, len(number))
        return [self._other_number(one) for one in number]

    def _node(self, op, operands, attrs, results):
        inputs = [self._as_value(one) for one in operands]
        settings = ", ".join(f"{name} = {one!r}".replace("'", '"') for name, one in attrs.items())
        names = ", ".join(one.name if one else '""' for one in inputs)
        return self._write(f"{op} {f'<{settings}> ' if attrs else ''}({names})", results, "v")

    def _as_value(self, operand):
        if operand is None or isinstance(operand, Value):
            return operand
        return self.constant(operand, "float" if isinstance(operand, float) else "int64")

    def _write(self, text, results, prefix):
        names = [f"{prefix}{next(self._numbers)}" for _ in range(results)]
        line = f"{', '.join(names)} = {text}"
        for probe in self._probes:
            probe |= run_node(line, self.opset, probe)
            if probe[names[0]].size > MAX_ELEMENTS:
                raise NoAnswer("too large")
        self.lines.append(line)
        return list(map(self._value, names))

    def _tensor(self, prefix, table, dtype, shape):
        name = f"{prefix}{next(self._numbers)}"
        table[name] = dtype, tuple(shape)
        for probe, dims in zip(self._probes, PROBES, strict=True):
            probe[name] = random_array(self._seed, name, dtype, [dims.get(n, n) for n in shape])
        return self._value(name)

    def _value(self, name):
        first, second = (probe[name] for probe in self._probes)
        used = {length for _, shape in self.inputs.values() for length in shape}
        dims = {(PROBES[0][dim], PROBES[1][dim]): dim for dim in used & PROBES[0].keys()}
        pairs = zip(first.shape, second.shape, strict=True)
        shape = tuple(a if a == b else dims.get((a, b), (a, b)) for a, b in pairs)
        return Value(name, first.dtype.name, shape)
