"""Dispatch is the first step of a call: it finds the variant and the sizes that arguments mean."""

import inspect
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

import tensorc
from tensorc import ArgumentError, Target, TargetError, dtypes
from tensorc.runtime import Constant, Param, Shape, describe_array, evaluate_dim, is_array
from tensorc.target import GPU_KINDS

from .errors import OperatorError
from .leading import as_matrix, leading_shape, with_leading
from .params import Params, describe, params_key, plain
from .template import Template
from .variant import Variant

MAX_CACHED_LOOKUPS = 256
MAX_LISTED_SIGNATURES = 12  # in an error message


Result = tuple[int, tuple[int, ...]]  # which output of a kernel a call returns, and in what shape


class Call(NamedTuple):
    """A Call is what a caller passed, sorted into inputs, outputs and attrs."""

    inputs: Sequence[object]
    outputs: Sequence[object] | None
    attrs: Params
    leading: tuple[int, ...] | None = None  # the dimensions that count as rows
    flattened: Sequence[int] = ()  # the positions of the inputs that have them
    results: Sequence[Result] | None = None  # unless those are the kernel's outputs as they are


class _ArrayType(NamedTuple):
    """An _ArrayType is all that matching needs of an array, on whichever device."""

    dtype: str
    shape: tuple[int, ...]
    value: int | None = None  # of a 0-d integer array, which may stand for a scalar


class Dispatcher:
    """A Dispatcher makes the variants of one operator's templates, and matches calls to them."""

    def __init__(self, namespace: str, templates: Sequence[Template]) -> None:
        self._namespace, self._op = namespace, templates[0].op
        self._templates = tuple(templates)
        self._variants: dict[tuple[str, Target], Variant] = {}
        self._canonicals: dict[Variant, Variant] = {}
        self._look_up = lru_cache(MAX_CACHED_LOOKUPS)(self._find_variants)

    @property
    def likely_output_count(self) -> int:
        """This is a guess at how many arrays a call returns, for which no template runs."""
        return 1

    def unlisted(self) -> "Dispatcher":
        """Returns a dispatcher for calls that `list_variants` must take no note of."""
        return self

    def read_call(
        self, inputs: Sequence[object], out: object, attrs: Params, target: Target | None = None
    ) -> Call:
        """Returns the call as a variant takes it."""
        return flatten(self._op, self.prepare_call(inputs, out, attrs, target))

    def prepare_call(
        self, inputs: Sequence[object], out: object, attrs: Params, target: Target | None = None
    ) -> Call:
        """Returns the call with its positional attrs named, as the `prepare` option rewrites it."""
        outputs, first = as_outputs(self._op, out), self._templates[0]
        if first.attrs and inputs and not is_array(inputs[-1]):
            # Attrs may follow the inputs by position: gemm(a, b, True).
            count = self._count_inputs(inputs, attrs, target or self._target_of(inputs, outputs))
            named = dict(zip(first.attrs, inputs[count:], strict=False))
            if count + len(named) == len(inputs) and named.keys().isdisjoint(attrs):
                inputs, attrs = inputs[:count], {**named, **attrs}
        if first.prepare:
            inputs, attrs = first.prepare(tuple(inputs), out, dict(attrs))
        if not (first.leading and inputs) or (leading := leading_shape(inputs[0])) is None:
            return Call(inputs, outputs, attrs)
        return Call(inputs, outputs, attrs, leading, first.leading(attrs))

    def match_call(self, call: Call, target: Target | None) -> tuple[Variant, dict[str, int]]:
        """Returns the variant and the sizes of a call, on `target` or where its arrays are."""
        target = target or self._target_of(call.inputs, call.outputs)
        variant, sizes = match(self._variants_with(call.attrs, target), call.inputs, call.outputs)
        return with_constants_of(call, self._canonical(variant)).for_sizes(sizes), sizes

    def match_values(self, values: Params, target: Target) -> tuple[Variant, dict[str, int]]:
        """Returns the variant and all the sizes, from some axis values and sizes by name."""
        axis_names = {name for template in self._templates for name in template.axes}
        axes = {name: value for name, value in values.items() if name in axis_names}
        given = {name: value for name, value in values.items() if name not in axis_names}
        variant = self._prepared(_likeliest(self._variants_with(axes, target), given))
        for name, value in given.items():
            if name in variant.signature.sizes and not is_size(value):
                raise ArgumentError(f"{self._op}: {name} must be a whole number, not {value!r}")
        sizes = variant.complete_sizes({k: int(n) if is_size(n) else 0 for k, n in given.items()})
        variant.output_shapes(sizes)  # refuses sizes that are too small
        return self._canonical(variant).for_sizes(sizes), sizes

    def output_types(self, call: Call, target: Target) -> list[tuple[str, list[int]]]:
        inputs = [tensor_type(arg) if is_array(arg) else arg for arg in call.inputs]
        variant, sizes = match(self._variants_with(call.attrs, target), inputs, None)
        variant.require_out()
        return [
            (p.dtype, with_leading(call.leading, [evaluate_dim(n, sizes) for n in p.shape or ()]))
            for p in variant.outputs
        ]

    def list_variants(self, target: Target) -> Iterator[tuple[Params, Variant]]:
        listed = {
            params_key(params): params
            for template in self._templates_for(target)
            for params in template.combinations({})
        }
        for params in listed.values():
            yield params, self._canonical(self._variant(params, target))

    def name_variants(self, given: Params, target: Target) -> Iterator[tuple[Params, Variant]]:
        for variant in map(self._prepared, self._variants_with(given, target)):
            yield variant.params, self._canonical(variant)

    def has_stale_variant(self) -> bool:
        return any(variant.is_stale() for variant in self._variants.values())

    def device_of(
        self, inputs: Sequence[object], outputs: Sequence[object] | None
    ) -> tensorc.Device:
        """Returns the one device that holds all of a call's arrays."""
        described = filter(None, map(describe_array, (*inputs, *(outputs or ()))))
        found = list(dict.fromkeys(device for device, _, _ in described))
        if len(found) > 1:
            raise ArgumentError(
                f"{self._op}: the arrays are on different devices, {found[0]} and {found[1]}; "
                "move them to one with tensorc.array(data, device)"
            )
        return found[0] if found else tensorc.cpu()

    def _target_of(self, inputs: Sequence[object], outputs: Sequence[object] | None) -> Target:
        device = self.device_of(inputs, outputs)
        # A device's own back end comes first, then others whose code it runs, as CUDA runs nvptx.
        for kind, backend in GPU_KINDS.items():
            if backend.device == device.kind and self._has_template_for(kind):
                return Target(f"{kind} -device={device.index}")
        target = device.target
        if not (target.gpu or self._has_template_for("cpu")):
            kind = GPU_KINDS[self._templates[0].target.replace("gpu", "cuda")].device
            advice = f"; move its arrays there with tensorc.array(data, tensorc.{kind}())"
            raise self._no_template_error("cpu", advice)
        return target

    def _count_inputs(self, args: Sequence[object], attrs: Params, target: Target) -> int:
        """Returns how many of the positional arguments are inputs, the others being attrs."""
        # `prepare` may take an optional input, or None, by name.
        attrs = {n: value for n, value in attrs.items() if not (value is None or is_array(value))}
        params = self._variants_with(attrs, target)[0].inputs
        # A tensor that an attr adds, as `accumulate` does, may be left for `prepare` to supply.
        if attrs and self._templates[0].prepare:
            usual = len(self._variants_with({}, target)[0].inputs)
            for i in range(usual, min(len(params), len(args))):
                if params[i].shape is not None and not is_array(args[i]):
                    return i
        return len(params)

    def _variants_with(self, given: Params, target: Target) -> list[Variant]:
        """Returns the variants with these axis values and default attrs. There is at least one."""
        for name, value in given.items():
            if is_array(value) and not any(name in t.axes for t in self._templates):
                raise ArgumentError(
                    f"an array can't be passed as {name}=; pass the inputs by position"
                )
        values = {name: plain(name, value) for name, value in given.items()}
        return self._look_up(tuple(values.items()), repr(values), target)

    def _find_variants(
        self, values: tuple[tuple[str, object], ...], key: str, target: Target
    ) -> list[Variant]:
        """Finds the variants uncached. `key` is there so that the cache tells True from 1."""
        given, templates = dict(values), self._templates_for(target)
        defaults = _default_attrs(templates)
        found = [
            self._variant(params, target)
            for template in templates
            for params in template.combinations({n: defaults[n] for n in template.attrs} | given)
        ]
        if not found:
            raise _no_variant_error(templates, given)
        return list(dict.fromkeys(found))

    def _variant(self, params: Params, target: Target) -> Variant:
        key = params_key(params), target
        if key not in self._variants:
            templates = [t for t in self._templates_for(target) if t.accepts(params)]
            # One that is written for fewer back ends is likely faster.
            templates.sort(key=lambda t: (t.target == "any", t.target == "gpu"))
            self._variants.setdefault(key, Variant(self._namespace, templates, params, target))
        return self._variants[key]

    def _prepared(self, variant: Variant) -> Variant:
        """Returns the variant with its attrs as the `prepare` option spells them."""
        first = self._templates[0]
        if not first.prepare:
            return variant
        _, attrs = first.prepare((), None, first.with_defaults(variant.params))
        return self._variants_with(attrs, variant.target)[0]

    def _canonical(self, variant: Variant) -> Variant:
        """Returns the variant with None for each dtype attr where that default means the same.

        So `out_dtype="float32"` on float32 inputs shares the records of a call without it.
        """
        if variant not in self._canonicals:
            self._canonicals[variant] = self._without_implied_dtypes(variant)
        return self._canonicals[variant]

    def _without_implied_dtypes(self, variant: Variant) -> Variant:
        templates = self._templates_for(variant.target)
        for name, default in _default_attrs(templates).items():
            simpler = {**variant.params, name: None}
            if name in templates[0].optional:
                del simpler[name]
            is_dtype = default is None and variant.params.get(name) in dtypes.ALL
            if is_dtype and any(template.accepts(simpler) for template in templates):
                other = self._variant(simpler, variant.target)
                # It may have more algorithms, but mustn't lose one.
                if variant.instance_hashes.items() <= other.instance_hashes.items():
                    variant = other
        return variant

    def _templates_for(self, target: Target) -> list[Template]:
        if found := [template for template in self._templates if template.serves(target)]:
            return found
        if self._has_template_for(target.kind):
            raise TargetError(f"'{target}' lacks what the templates of {self._op} require")
        raise self._no_template_error(target.kind)

    def _has_template_for(self, kind: str) -> bool:
        return any(template.is_for(kind) for template in self._templates)

    def _no_template_error(self, kind: str, advice: str = "") -> TargetError:
        targets = ", ".join(dict.fromkeys(template.target for template in self._templates))
        return TargetError(f"{self._op} has no template for {kind}, only for {targets}{advice}")


def flatten(op: str, call: Call) -> Call:
    """Returns the call with matrices in place of the arrays that have leading dimensions."""
    if call.leading is None:
        return call
    inputs, outputs = list(call.inputs), call.outputs
    for at in call.flattened:
        inputs[at] = as_matrix(op, call.leading, inputs[at])
    if outputs:
        if len(outputs) > 1:
            raise ArgumentError(f"{op} has one output, but out= gives {len(outputs)}")
        outputs = [as_matrix(op, call.leading, outputs[0], is_output=True)]
    return Call(inputs, outputs, call.attrs, call.leading)


def with_constants_of(call: Call, variant: Variant) -> Variant:
    """Returns the variant in which the call's `Constant`s, and no other inputs, are constant."""
    if any(isinstance(output, Constant) for output in call.outputs or ()):
        raise ArgumentError(f"{variant.op}: a constant can't be an output")
    given = zip(variant.inputs, call.inputs, strict=True)
    names = [p.name for p, arg in given if isinstance(arg, Constant) and p.shape is not None]
    return variant.with_constants(names) if names else variant


def as_outputs(op: str, out: object) -> Sequence[object] | None:
    """Returns the arrays that a call's `out` gives, if any."""
    outputs = None if out is None else out if isinstance(out, list | tuple) else [out]
    if outputs is not None and not outputs:
        raise ArgumentError(f"{op}: out= needs an array for each output, not {out!r}")
    return outputs


def _default_attrs(templates: Sequence[Template]) -> Params:
    """Returns each attr's default, which is the first template's where they differ."""
    return {n: value for t in reversed(templates) for n, value in t.default_attrs.items()}


def is_size(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < 2**63


def _likeliest(variants: Sequence[Variant], sizes: Params) -> Variant:
    """Returns, of the variants with most float32 axes, the first that has just these sizes."""
    counts = {variant: list(variant.params.values()).count("float32") for variant in variants}
    most = max(counts.values())
    likely = [variant for variant in variants if counts[variant] == most]
    fitting = (v for v in likely if set(v.declared_sizes) <= sizes.keys() <= set(v.signature.sizes))
    return next(fitting, likely[0])


def match(
    variants: Sequence[Variant], inputs: Sequence[object], outputs: Sequence[object] | None
) -> tuple[Variant, dict[str, int]]:
    """Returns the one variant that takes these arguments, and the sizes that they give it."""
    args = [_type_of(arg) for arg in (*inputs, *(outputs or ()))]
    arg_dtypes = {arg.dtype for arg in args if isinstance(arg, _ArrayType)}
    # Running a template takes time, so the variants that name the arguments' dtypes go first.
    likely: list[Variant] = []
    unlikely: list[Variant] = []
    for variant in variants:
        named = {value for value in variant.params.values() if value in dtypes.ALL}
        (likely if named <= arg_dtypes else unlikely).append(variant)

    shape_error: ArgumentError | None = None
    for group in (likely, unlikely):
        found = []
        for variant in group:
            if _takes(variant, args, len(inputs)):
                try:
                    found.append((variant, variant.sizes_of(_shapes(variant, args))))
                except ArgumentError as error:
                    shape_error = shape_error or error
        if len(found) > 1:
            raise _ambiguity_error(found[0][0], found[1][0])
        if found:
            return found[0]
    raise shape_error or _no_match_error(variants, args, len(inputs))


@lru_cache
def _name_of(dtype: np.dtype[np.generic]) -> str:
    return dtype.name  # which NumPy works out anew each time, in microseconds


def _type_of(arg: object) -> object:
    """Returns the _ArrayType of an array, and anything else as it is."""
    if isinstance(arg, np.ndarray) and arg.ndim == 0 and arg.dtype.kind in "iu":
        return _ArrayType(arg.dtype.name, (), int(arg))
    if described := describe_array(arg):
        _, dtype, shape = described
        return _ArrayType(_name_of(dtype), tuple(shape))
    return arg


def tensor_type(tensor: Any) -> _ArrayType:
    """Returns the _ArrayType of a framework's tensor, which may have no data to describe."""
    return _ArrayType(str(tensor.dtype).rpartition(".")[2], tuple(tensor.shape))


def _takes(variant: Variant, args: list[object], input_count: int) -> bool:
    """Returns whether the arguments have the variant's dtypes and ranks."""
    params = variant.inputs + variant.outputs if len(args) > input_count else variant.inputs
    if len(variant.inputs) != input_count or len(params) != len(args):
        return False
    return all(map(_fits, params, args))


def _fits(param: Param, arg: object) -> bool:
    if not isinstance(arg, _ArrayType):
        return param.shape is None
    if param.shape is None:
        return not arg.shape
    return param.dtype == arg.dtype and len(param.shape) == len(arg.shape)


def _shapes(variant: Variant, args: list[object]) -> list[Shape]:
    """Returns each parameter's shape, or its value if it is an integer, or None if not given."""

    def shape(param: Param, arg: object) -> Shape:
        if isinstance(arg, _ArrayType):
            return arg.value if param.shape is None else arg.shape
        return int(arg) if isinstance(arg, Integral) else None

    inputs = list(map(shape, variant.inputs, args))
    outputs = list(map(shape, variant.outputs, args[len(inputs) :]))
    return variant.in_order(inputs, outputs or [None] * len(variant.outputs))


def _no_variant_error(templates: Sequence[Template], given: Params) -> ArgumentError:
    op, attrs = templates[0].op, _default_attrs(templates)
    axes: dict[str, list[str]] = {}
    for template in templates:
        for name, values in template.axes.items():
            axes.setdefault(name, []).extend(map(str, values))
    if unknown := sorted(given.keys() - axes.keys()):
        return ArgumentError(f"{op} has no axis {unknown[0]!r}; it has {', '.join(axes) or 'none'}")

    def is_valid(values: Params) -> bool:
        return any(any(True for _ in t.combinations({**attrs, **values})) for t in templates)

    # The fault is with each value without which the rest would do, or else with several.
    faults = [n for n in given if is_valid({k: v for k, v in given.items() if k != n})]
    faults = faults or list(given)
    for name in attrs:
        known = [value for template in templates for value in template.axes.get(name, ())]
        if all(type(value) is bool for value in known):  # It may list only the one that it exports.
            axes[name] += [str(value) for value in (False, True) if is_valid({name: value})]
        elif not all(isinstance(value, str | bool | None) for value in known):
            axes[name].append("and any other valid one")
    listed = "; ".join(f"{name}: {', '.join(dict.fromkeys(axes[name]))}" for name in faults)
    lines = [f"{op} has no variant with {describe(given)} (it lists {listed})"]
    doc = inspect.getdoc(templates[0].function) or ""
    for name in faults:  # The docstring's entry says which of the unlisted values are valid.
        if entry := re.search(rf"^( +){re.escape(name)}: .*(\n\1 +.*)*", doc, re.MULTILINE):
            lines.append(" ".join(entry[0].split()))
    return ArgumentError("\n  ".join(lines))


def _ambiguity_error(first: Variant, second: Variant) -> OperatorError:
    differing = {name: v for name, v in first.params.items() if second.params.get(name) != v}
    return OperatorError(
        f"{first.op}: these arguments fit both `{first}` and `{second}`; "
        f"pass {describe(differing) or 'its axes'}, or list that axis in attrs"
    )


def _no_match_error(
    variants: Sequence[Variant], args: list[object], input_count: int
) -> ArgumentError:
    def signature(items: Sequence[object], input_count: int) -> str:
        inputs = ", ".join(map(_type_name, items[:input_count]))
        outputs = ", ".join(map(_type_name, items[input_count:]))
        return f"({inputs}) -> {outputs}" if outputs else f"({inputs})"

    lines = list(dict.fromkeys(signature(v.inputs + v.outputs, len(v.inputs)) for v in variants))
    if len(lines) > MAX_LISTED_SIGNATURES:
        lines[MAX_LISTED_SIGNATURES:] = ["..."]
    heading = f"{variants[0].op} can't take {signature(args, input_count)}. It takes:"
    return ArgumentError("\n  ".join([heading, *lines]))


def _type_name(item: object) -> str:
    if not isinstance(item, Param | _ArrayType):
        return type(item).__name__
    return item.dtype if item.shape is None else f"{len(item.shape)}-d {item.dtype}"
