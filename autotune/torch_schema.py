"""An operator's signature, as PyTorch's dispatcher spells it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from registry.operator import Operator
from registry.params import plain
from registry.variant import Variant

from .workloads.values import parse_value


class Schema:
    """Inputs go by position, and those that some variants lack are optional. Attrs go by name."""

    def __init__(self, op: Operator, variants: Sequence[Variant]) -> None:
        self._listed: dict[str, list[Any]] = {}
        for template in op.templates:
            for name in template.attrs:
                self._listed.setdefault(name, []).extend(template.axes[name])
        self._types = {name: _type_of(listed) for name, listed in self._listed.items()}
        counts = {len(variant.outputs) for variant in variants}
        self.has_one_output, self.gives_list = counts == {1}, len(counts) > 1
        outputs = "Tensor[]" if self.gives_list else ", ".join(["Tensor"] * max(counts))
        attrs = [self._declaration(name) for name in self._listed]
        arguments = [*_inputs(variants), *["*"] * bool(attrs), *attrs]
        self.text = f"({', '.join(arguments)}) -> ({outputs})"

    def attrs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """As a call takes them. Defaults are left out, since PyTorch may drop them anyway."""
        attrs = {}
        for name, value in given.items():
            listed, value = self._listed[name], plain(name, value)
            if self._types[name] is None and value is not None:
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


def _inputs(variants: Sequence[Variant]) -> list[str]:
    required = min(len(variant.inputs) for variant in variants)
    longest = max((variant.inputs for variant in variants), key=len)
    kinds = ["Scalar" if param.shape is None else "Tensor" for param in longest]
    return [
        f"{kind} input{at}" if at < required else f"{kind}? input{at}=None"
        for at, kind in enumerate(kinds)
    ]


def _type_of(listed: Sequence[Any]) -> str | None:
    """None where PyTorch has no type for them all. Then a value is passed as text."""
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
