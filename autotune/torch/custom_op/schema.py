"""A schema is an operator's signature, as PyTorch's dispatcher spells it."""

import json
from collections.abc import Mapping, Sequence

from autotune.workloads.literals import parse_value
from registry.operator import Operator
from registry.params import plain
from registry.tracing import JitOperator
from registry.variant import Variant

MAX_VARIADIC_INPUTS = 32  # that a schema lists for a jit function's `*arrays`


class Schema:
    """A Schema is the op's signature in PyTorch. Inputs that some variants lack are optional."""

    def __init__(self, op: Operator, variants: Sequence[Variant]) -> None:
        self._listed: dict[str, list[object]] = {}
        for template in op.templates:
            for name in template.attrs:
                self._listed.setdefault(name, []).extend(template.axes[name])
        self._types = {name: _schema_type(listed) for name, listed in self._listed.items()}
        counts = self.output_counts = {len(variant.outputs) for variant in variants}
        if isinstance(op, JitOperator):
            # Its variants are those of its calls so far, and there may have been none.
            counts.update(() if counts else [op.traced.guess_result_count()])
            self._types |= {n: "Scalar" for n, listed in self._listed.items() if listed == [None]}
        self.outputs = "Tensor[]" if len(counts) > 1 else ", ".join(["Tensor"] * max(counts))
        self.inputs = (
            _jit_inputs(op, variants) if isinstance(op, JitOperator) else _inputs(variants)
        )
        self.declared_attrs = [self._declaration(name) for name in self._listed]

    def lists(self, name: str) -> bool:
        return name in self._listed

    def attrs(self, given: Mapping[str, object]) -> dict[str, object]:
        """Returns attrs as a call takes them, without the defaults, which PyTorch may drop."""
        attrs = {}
        for name, value in given.items():
            listed, value = self._listed[name], plain(name, value)
            if self._types[name] is None and isinstance(value, str):
                value = parse_value(value)
            elif isinstance(value, tuple) and len(value) == 1 and int in map(type, listed):
                value = value[0]
            if value != listed[0]:
                attrs[name] = value
        return attrs

    def _declaration(self, name: str) -> str:
        kind, default = self._types[name], self._listed[name][0]
        if kind is None and default is not None:
            default = str(default)
        if isinstance(default, tuple):
            default = list(default)
        spelled = json.dumps(default) if isinstance(default, str) else repr(default)
        return f"{kind or 'str'}? {name}={spelled}"


def schema_text(inputs: Sequence[str], attrs: Sequence[str], outputs: str) -> str:
    return f"({', '.join([*inputs, '*', *attrs] if attrs else inputs)}) -> ({outputs})"


def _inputs(variants: Sequence[Variant]) -> list[str]:
    required = min(len(variant.inputs) for variant in variants)
    longest = max((variant.inputs for variant in variants), key=len)
    kinds = ["Scalar" if param.shape is None else "Tensor" for param in longest]
    return _declared(kinds, required)


def _jit_inputs(op: JitOperator, variants: Sequence[Variant]) -> list[str]:
    """An argument is a number if its annotation, its default or an earlier call says so."""
    parameters = op.traced.positional
    kinds = []
    for one in parameters:
        is_number = one.annotation in (int, float, bool, "int", "float", "bool")
        is_number |= isinstance(one.default, int | float)
        is_number |= any("[" not in variant.params.get(one.name, "[") for variant in variants)
        kinds.append("Scalar" if is_number else "Tensor")
    kinds += ["Tensor"] * MAX_VARIADIC_INPUTS if op.traced.variadic else []
    return _declared(kinds, sum(one.default is one.empty for one in parameters))


def _declared(kinds: Sequence[str], required: int) -> list[str]:
    return [
        f"{kind} input{at}" if at < required else f"{kind}? input{at}=None"
        for at, kind in enumerate(kinds)
    ]


def _schema_type(listed: Sequence[object]) -> str | None:
    """Returns PyTorch's type for an attr's values, or None if they must be passed as text."""
    values = [value for value in listed if value is not None]
    parts = {type(p) for value in values for p in (value if type(value) is tuple else [value])}
    tuples = [type(value) is tuple for value in values]
    if parts == {int}:
        return "int[]" if all(tuples) else "int[1]"  # the second takes a lone int too
    if parts and parts <= {int, float} and len(set(tuples)) == 1:
        return "float[]" if all(tuples) else "float"
    if parts in ({bool}, {str}) and not any(tuples):
        return parts.pop().__name__
    return None
