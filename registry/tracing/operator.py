"""`jit` wraps a function in a template that returns its trace, and in an operator for that."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import overload

import numpy as np

from registry.captured import CapturedVariables, Limits
from registry.catalog import define, namespace_of
from registry.dispatch import Call
from registry.errors import OperatorError
from registry.operator import Operator
from registry.params import Params
from registry.template import Template
from registry.variant import Sizes, Variant
from registry.warm_calls import Arguments, CallKey, Plan
from tensorc import ArgumentError, DefinitionError, Target, dtypes
from tensorc.analysis import compute_ops, compute_properties
from tensorc.tracing import inlined, is_traced

from .dispatch import Examples, TracingDispatcher, argument_kind
from .function import TracedFunction, innermost

MAX_BROADCAST_BYTES = 256 << 20  # for NumPy to store, at each of a reference's many runs
# What a trace reads is compiled in, and nothing else would notice that it has changed.
WATCHED = Limits(values=4096, items=1024, array_bytes=math.inf)

_Function = Callable[..., object]


@overload
def jit(function: _Function, /, *, name: str | None = ...) -> Operator: ...
@overload
def jit(*, name: str | None = ...) -> Callable[[_Function], Operator]: ...
def jit(
    function: _Function | None = None, /, *, name: str | None = None
) -> Operator | Callable[[_Function], Operator]:
    """Returns an operator that computes a NumPy function, with a generated schedule.

    The function is traced at its first call with some dtypes and ranks, and is itself the reference
    that tuning checks against. It stays available as the operator's `__wrapped__`.

    Args:
        function: A function of arrays and numbers that returns an array, or a tuple of arrays. Its
            keyword-only parameters are attrs. Without it, `jit` returns a decorator.
        name: The operator's name, by default the function's.

    Raises:
        OperatorError: If the name isn't text, or the function has `**` or an `out` parameter.
    """
    if function is None:
        return partial(jit, name=name)
    if isinstance(function, JitOperator):
        function = function.__wrapped__
    inner = innermost(function)
    if isinstance(function, Operator) or not inspect.isfunction(inner):
        raise OperatorError(f"jit takes a Python function, not {function!r}")
    name = inner.__name__.strip("<>") if name is None else name
    if not isinstance(name, str) or not name.strip():
        raise OperatorError(f"jit needs a name that is text, not {name!r}")
    namespace, path = namespace_of(inner)
    return define(path, JitOperator(namespace, [_template(TracedFunction(function, name), inner)]))


@dataclass(frozen=True, eq=False)
class TracedTemplate(Template):
    """A TracedTemplate has an axis for each argument, whose values aren't listed."""

    traced: TracedFunction = field(kw_only=True)

    def accepts(self, params: Params) -> bool:
        return True  # It is the only one.

    def reference_for(self, params: Params, sizes: Sizes) -> _Function | None:
        """Returns the function, unless NumPy may differ from a right kernel, or exhaust memory."""
        trace = self.traced.for_params(params)
        args = [*trace.inputs.values(), *trace.outputs]
        found = compute_properties(args, sizes)
        has_scan = any(op.tag == "scan" for op in compute_ops(trace.outputs))
        sums_otherwise = found.accumulators and (has_scan or found.floats & set(dtypes.HALVES))
        differs = sums_otherwise or found.truncates or (found.has_ties and found.has_functions)
        return None if differs or found.broadcast_bytes > MAX_BROADCAST_BYTES else self.reference

    def in_symbol(self, value: object) -> object:
        """Returns `float32[M,N+2]` as `float32_MxNp2`."""
        text = str(value).replace("[]", "_0d").replace("//", "d")
        return text.translate(str.maketrans("[(,+-*", "__xpmt", '])"'))


def _template(traced: TracedFunction, inner: _Function) -> TracedTemplate:
    def generated(**params: object) -> object:
        return traced.for_params(params).new_arguments()

    def reference(*inputs: object, **params: object) -> object:
        return traced.reference(inputs, params)

    # The user's module decides how the operator is pickled, and what is sent to workers.
    generated.__module__ = reference.__module__ = inner.__module__
    generated.__doc__ = inner.__doc__
    axes: dict[str, tuple[object, ...]] = {p.name: ("SHAPE",) for p in traced.positional}
    axes |= {attr: (default,) for attr, default in traced.defaults.items()}
    identity = traced.name, "generated", generated, "any", axes, tuple(traced.defaults)
    return TracedTemplate(*identity, None, reference, False, None, None, traced=traced)


class JitOperator(Operator):
    """A JitOperator is an operator whose variants are the traces of a NumPy function."""

    _dispatcher: TracingDispatcher

    def __setstate__(self, state: tuple[str, Sequence[Template]]) -> None:
        (template,) = state[1]
        assert isinstance(template, TracedTemplate)
        self.traced, self.__wrapped__ = template.traced, template.traced.__wrapped__
        self._examples: Examples = {}  # which outlive the traces, for `variants`
        super().__setstate__(state)

    def output_types(
        self, inputs: Sequence[object], attrs: Params, target: Target
    ) -> list[tuple[str, list[int]]]:
        self._refresh()
        return self._dispatcher.output_types(Call(inputs, None, attrs), target)

    def is_shape(self, name: str) -> bool:
        return self.traced.is_argument(name)

    def _new_dispatcher(self) -> TracingDispatcher:
        self.traced.forget(after_tracing=self._check_side_effects)
        return TracingDispatcher(self.namespace, self.templates[0], self.traced, self._examples)

    def _check_side_effects(self) -> None:
        stand_ins = filter(is_traced, self._capture().values)
        if any(isinstance(x, np.ndarray | np.generic) for x in stand_ins):
            raise DefinitionError(
                f"{self.name} keeps a traced array in a variable that outlives the call, which "
                "later calls wouldn't update; pass such state as an argument, and return it"
            )
        super()._accept_side_effects()

    def _accept_side_effects(self) -> None:
        """Accepts nothing after a compilation. Only tracing runs the function."""

    def _capture(self) -> CapturedVariables:
        return CapturedVariables(self.templates[0].functions, WATCHED)

    def _call_in_python(
        self, inputs: Arguments, out: object, attrs: Params, key: CallKey
    ) -> object:
        if not any(map(is_traced, (*inputs, *attrs.values(), out))):
            return super()._call_in_python(inputs, out, attrs, key)
        # Another function is being traced, and this one becomes a part of it.
        if out is not None:
            raise ArgumentError(f"{self.name}: out= can't be traced; use the result")
        return inlined(self.__wrapped__)(*inputs, **attrs)

    def _make_plan(self, call: Call) -> Plan:
        returns_tuple = self._dispatcher.traced(call).trace.returns_tuple
        return super()._make_plan(call)._replace(returns_tuple=returns_tuple)

    def _dispatch(self, call: Call, target: Target | None = None) -> tuple[Variant, dict[str, int]]:
        return self._dispatcher.match_call(call, target)  # a trace is kept, so it can't go stale

    _argument_key = staticmethod(argument_kind)
