"""A traced operator lists no variants. Dispatch makes one from each trace that a call needs."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from registry.dispatch import (
    Call,
    Dispatcher,
    as_outputs,
    is_size,
    match,
    tensor_type,
    with_constants_of,
)
from registry.params import Params, params_key
from registry.template import Template
from registry.variant import Variant
from tensorc import ArgumentError, Target, TensorcError, dtypes
from tensorc.runtime import describe_array, evaluate_dim, is_array
from tensorc.tracing import ArrayType

from .arguments import example_of, parse_argument
from .function import Traced, TracedFunction

MAX_KNOWN_CALLS = 4096

# The arguments and attrs of one call of each variant, by the key of its params.
Examples = dict[str, tuple[Mapping[str, object], Params]]


class TracingDispatcher(Dispatcher):
    """A TracingDispatcher matches calls to the traces of one function."""

    def __init__(
        self, namespace: str, template: Template, function: TracedFunction, examples: Examples
    ) -> None:
        super().__init__(namespace, [template])
        self._function, self._examples = function, examples
        # Of each kind of call, the names and places of the arguments that were last compiled in.
        self._constants: dict[Hashable, dict[str, int]] = {}
        # The `_call_key` of each call that has been read. Its other numbers' values don't matter.
        self._known_calls: set[Hashable] = set()

    @cached_property
    def likely_output_count(self) -> int:
        return self._function.guess_result_count()

    def unlisted(self) -> Dispatcher:
        return TracingDispatcher(self._namespace, self._templates[0], self._function, {})

    def prepare_call(
        self, inputs: Sequence[object], out: object, attrs: Params, target: Target | None = None
    ) -> Call:
        """Returns the call with the kernel's inputs. The other arguments join the attrs."""
        outputs, function = as_outputs(self._op, out), self._function
        kind = None
        if attrs.keys() <= function.defaults.keys():  # every argument is given by position
            if all(map(is_array, inputs)):
                return Call(inputs, outputs, attrs)
            kind = *map(argument_kind, inputs), repr(attrs)
            places = self._constants.get(kind, {})
            if _call_key(kind, places, inputs) in self._known_calls:
                return _split_call(inputs, places, outputs, attrs)
        names = [parameter.name for parameter in function.positional[: len(inputs)]]
        if twice := [name for name in names if name in attrs]:
            raise ArgumentError(f"{self._op}: {twice[0]} is given twice")
        arguments, all_attrs = function.bind(inputs, attrs)
        if all(map(is_array, arguments.values())):
            return Call(list(arguments.values()), outputs, all_attrs)
        examples = {name: example_of(name, value) for name, value in arguments.items()}
        taken = function.for_examples(examples, all_attrs).trace.inputs
        places = {name: at for at, name in enumerate(arguments) if name not in taken}
        if kind and len(self._known_calls) < MAX_KNOWN_CALLS:
            self._constants[kind] = places
            self._known_calls.add(_call_key(kind, places, inputs))
        return _split_call(list(arguments.values()), places, outputs, attrs if kind else all_attrs)

    def match_call(self, call: Call, target: Target | None) -> tuple[Variant, dict[str, int]]:
        target = target or self._target_of(call.inputs, call.outputs)
        variant = self._variant_of(self.traced(call), target)
        variant, sizes = match([variant], call.inputs, call.outputs)
        return with_constants_of(call, variant), sizes

    def traced(self, call: Call) -> Traced:
        arguments, attrs = self._function.bind(call.inputs, call.attrs)
        return self._traced({name: example_of(name, x) for name, x in arguments.items()}, attrs)

    def match_values(self, values: Params, target: Target) -> tuple[Variant, dict[str, int]]:
        """Takes each argument's shape or type, the sizes that those name, attrs and a `dtype`."""
        function = self._function
        named = {
            k: v for k, v in values.items() if function.is_argument(k) or k in function.defaults
        }
        rest = {name: value for name, value in values.items() if name not in named}
        dtype = dtypes.canonical(rest.pop("dtype", "float32"))
        texts = " ".join(str(value) for value in named.values())
        sizes = {k: int(n) for k, n in rest.items() if is_size(n) and k.isupper() and k in texts}
        given, attrs = function.bind((), named | {k: rest[k] for k in rest.keys() - sizes.keys()})
        try:
            arguments = {
                name: parse_argument(name, x, sizes, dtype)
                if name in named
                else example_of(name, x)
                for name, x in given.items()
            }
        except ArgumentError as error:
            raise ArgumentError(f"{self._op}: {error}") from None
        traced = self._traced(arguments, attrs)
        for name, text in given.items():
            if text in ("int", "float") and name not in traced.trace.inputs:
                raise ArgumentError(f"{self._op} reads the value of {name}: write {name}=const(3)")
        found = traced.trace.sizes_for(arguments)
        assert found is not None
        return self._variant_of(traced, target), found

    def output_types(self, call: Call, target: Target) -> list[tuple[str, list[int]]]:
        """Takes a call as it was made, since `read_call` would look at its tensors' memory."""
        arguments, attrs = self._function.bind(call.inputs, call.attrs)
        examples = {name: _example_type(x) if is_array(x) else x for name, x in arguments.items()}
        traced = self._traced(examples, attrs)
        variant, taken = self._variant_of(traced, target), map(arguments.get, traced.trace.inputs)
        _, sizes = match([variant], [tensor_type(x) if is_array(x) else x for x in taken], None)
        return [
            (p.dtype, [evaluate_dim(dim, sizes) for dim in p.shape or ()]) for p in variant.outputs
        ]

    def list_variants(self, target: Target) -> Iterator[tuple[Params, Variant]]:
        """Yields the variants of the calls so far, as the function is now."""
        found = {}
        for arguments, attrs in list(self._examples.values()):
            with suppress(TensorcError):  # it has changed, and no longer takes that call
                traced = self._function.for_examples(arguments, attrs)
                found[params_key(traced.params)] = traced
        for traced in found.values():
            yield traced.params, self._variant_of(traced, target)

    def name_variants(self, given: Params, target: Target) -> Iterator[tuple[Params, Variant]]:
        variant, _ = self.match_values(given, target)
        yield variant.params, variant

    def has_stale_variant(self) -> bool:
        return False

    def _traced(self, arguments: Mapping[str, object], attrs: Params) -> Traced:
        traced = self._function.for_examples(arguments, attrs)
        self._examples.setdefault(params_key(traced.params), (arguments, attrs))
        return traced

    def _variant_of(self, traced: Traced, target: Target) -> Variant:
        key = params_key(traced.params), target
        if key not in self._variants:
            variant = Variant(self._namespace, self._templates, traced.params, target)
            self._variants.setdefault(key, variant)
        return self._variants[key]


def _call_key(kind: Hashable, constants: Mapping[str, int], inputs: Sequence[object]) -> Hashable:
    return kind, *[(at, repr(inputs[at])) for at in constants.values()]


def _split_call(
    inputs: Sequence[object],
    constants: Mapping[str, int],
    outputs: Sequence[object] | None,
    attrs: Params,
) -> Call:
    """Returns a call in which the arguments that are compiled in have joined the attrs."""
    taken = [x for at, x in enumerate(inputs) if at not in constants.values()]
    return Call(taken, outputs, {name: inputs[at] for name, at in constants.items()} | dict(attrs))


def argument_kind(arg: object) -> object:
    """Returns an array's dtype, shape and device. Of a number, only the type decides anything."""
    if type(arg) is np.ndarray:
        return arg.dtype, arg.shape
    if type(arg) is int:
        return int, abs(arg) < 2**63  # a larger one is compiled in
    return type(arg), describe_array(arg)


def _example_type(tensor: object) -> ArrayType:
    """Returns a tensor's type, where PyTorch's symbolic lengths have their present values."""
    dtype, shape, _ = tensor_type(tensor)
    hints = [getattr(getattr(length, "node", length), "hint", None) or length for length in shape]
    return ArrayType(dtype, tuple(map(int, hints)))
