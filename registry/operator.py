"""What `defop` returns: the operator that users call."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from operator import is_
from typing import Any, NamedTuple

import numpy as np

import tensorc
from tensorc import ArgumentError, Target, TargetError, dtypes
from tensorc.gpu_kinds import GPU_KINDS
from tensorc.runtime import devices, threads
from tensorc.runtime.arrays import is_array
from tensorc.runtime.base_kernel import BaseKernel
from tensorc.runtime.known_calls import KnownCall, KnownCalls
from tensorc.runtime.sizes import evaluate
from tensorc.runtime.threads import get_num_threads

from . import databases
from .explanation import explain
from .matching import ArrayType, match_variant
from .params import Params, describe, params_key
from .placement import device_of
from .selection import Choice, choose, sources_from
from .template import Template
from .variant import Variant

MAX_REMEMBERED_CALLS = 4096
MAX_KNOWN_SETTINGS = 64

Observer = Callable[["Operator", Variant, Mapping[str, int]], None]
_observers: list[Observer] = []


class _Plan(NamedTuple):
    variant: Variant
    kernel: BaseKernel
    outputs: list[tuple[list[int], np.dtype[Any]]]
    empty: Callable[[Any, Any], Any]  # allocates an output where the inputs are
    sizes: Mapping[str, int]


class Operator:
    """Call it with the inputs, and `out=` and any attrs by name."""

    def __init__(self, namespace: str, templates: Sequence[Template]) -> None:
        self.namespace, self.name = namespace, templates[0].op
        self.templates = list(templates)
        self.__name__, self.__doc__ = self.name, templates[0].function.__doc__
        self._variants: dict[tuple[str, Target], Variant] = {}
        self._plans: dict[object, _Plan] = {}
        self._known: dict[object, KnownCalls] = {}
        self._lock = threading.RLock()

    def __call__(self, *inputs: Any, out: Any = None, **attrs: Any) -> Any:
        # All that the choice of a kernel depends on, apart from the arrays.
        setting = _spelling(attrs) if attrs else None, threads.generation, databases.generation
        given = (*inputs, out)
        if out is not None and (known := self._known.get(setting)) and known.run(given):
            return out

        inputs, outputs, attrs = self._sort_arguments(inputs, out, attrs)
        variant, kernel, shapes, empty, sizes = self._plan(inputs, outputs, attrs)
        if outputs is None:
            outputs = [empty(shape, dtype) for shape, dtype in shapes]
            out = outputs[0] if len(outputs) == 1 else tuple(outputs)
        args = tuple(variant.in_order(inputs, outputs))
        call = kernel.call_and_describe(args)
        if _observers:
            for observe in tuple(_observers):
                observe(self, variant, sizes)
        elif call and setting[0] is not False and _is_as_given(given, args, variant):
            self._remember(setting, call)
        return out

    def kernel(self, *inputs: Any, out: Any = None, **attrs: Any) -> BaseKernel:
        """The kernel that this call would run. It takes the template's arguments, in order."""
        return self._plan(*self._sort_arguments(inputs, out, attrs)).kernel

    def explain(self, *inputs: Any, out: Any = None, **attrs: Any) -> str:
        """Which config this call would use, where it came from, and why."""
        variant, sizes = self.resolve_call(inputs, out, attrs)
        return explain(variant, sizes, get_num_threads(), _choose(variant, sizes))

    def resolve_call(
        self, inputs: Sequence[Any], out: Any, attrs: Params, target: Target | None = None
    ) -> tuple[Variant, dict[str, int]]:
        """The variant and the sizes that a call means, on `target` or where its arrays are."""
        target = target or self._target_of(inputs, out)
        inputs, outputs, attrs = self._sort_arguments(tuple(inputs), out, dict(attrs), target)
        variants = self._called_with(attrs, target)
        variant, sizes = match_variant(variants, inputs, outputs)
        return self._simplest_form(variant).at(sizes), sizes

    def resolve_sizes(self, values: Params, target: Target) -> tuple[Variant, dict[str, int]]:
        """The same, from sizes and axes by name. An axis that is left out takes its default."""
        axes = {name for template in self.templates for name in template.axes}
        sizes = {name: value for name, value in values.items() if name not in axes}
        variants = self._called_with({n: values[n] for n in values if n in axes}, target)
        variant = _likeliest(variants, sizes)
        if prepare := self.templates[0].prepare:
            variant = self._called_with(prepare((), None, variant.params)[1], target)[0]
        for name, value in sizes.items():
            if name in variant.signature.sizes and not (
                isinstance(value, Integral)
                and not isinstance(value, bool)
                and 0 <= int(value) < 2**63
            ):
                raise ArgumentError(f"{self.name}: {name} must be a whole number, not {value!r}")
        whole = {name: int(n) if isinstance(n, Integral) else 0 for name, n in sizes.items()}
        complete = variant.complete(whole)
        _output_shapes(variant, complete)
        return self._simplest_form(variant).at(complete), complete

    def output_types(
        self, inputs: Sequence[Any], attrs: Params, target: Target
    ) -> list[tuple[str, list[Any]]]:
        """Each output's dtype and shape. No data is read, and the lengths may be symbols."""
        inputs, _, attrs = self._sort_arguments(tuple(inputs), None, dict(attrs), target)
        described = [
            ArrayType(str(one.dtype).rpartition(".")[2], tuple(one.shape)) if is_array(one) else one
            for one in inputs
        ]
        variant, sizes = match_variant(self._called_with(attrs, target), described, None)
        return [(p.dtype, [evaluate(dim, sizes) for dim in p.shape or ()]) for p in variant.outputs]

    def variants(self, target: Target) -> Iterator[tuple[Params, Variant]]:
        """Every listed combination of axes, with the variant that computes it."""
        listed = {
            params_key(params): params
            for template in self._templates_for(target)
            for params in template.combinations({})
        }
        for params in listed.values():
            yield params, self._simplest_form(self._variant(params, target))

    def add(self, template: Template) -> None:
        self.templates.append(template)
        self._variants.clear()
        databases.forget_resolved_calls()

    def __reduce__(self) -> tuple[Any, ...]:
        return Operator, (self.namespace, self.templates)

    def __repr__(self) -> str:
        return f"<operator {self.name} from {self.namespace}>"

    def _remember(self, setting: object, call: KnownCall) -> None:
        if len(self._known) >= MAX_KNOWN_SETTINGS:
            self._known.clear()
        self._known.setdefault(setting, KnownCalls()).add(call)

    def _target_of(self, inputs: Sequence[Any], out: Any) -> Target:
        device = device_of(self.name, inputs, out)
        # A device's own back end comes first, then others whose code it runs, as CUDA runs nvptx.
        for kind, traits in GPU_KINDS.items():
            if traits.device == device.kind and any(one.is_for(kind) for one in self.templates):
                return Target(f"{kind} -device={device.index}")
        target = device.target
        if not (target.gpu or any(template.is_for("cpu") for template in self.templates)):
            kind = GPU_KINDS[self.templates[0].target.replace("gpu", "cuda")].device
            raise TargetError(
                f"{self.name} has no template for cpu, only for {self._targets}; "
                f"move its arrays there with tensorc.array(data, tensorc.{kind}())"
            )
        return target

    @property
    def _targets(self) -> str:
        return ", ".join(dict.fromkeys(template.target for template in self.templates))

    def _sort_arguments(
        self, inputs: tuple[Any, ...], out: Any, attrs: dict[str, Any], target: Target | None = None
    ) -> tuple[tuple[Any, ...], Sequence[Any] | None, dict[str, Any]]:
        outputs = None if out is None else out if isinstance(out, list | tuple) else [out]
        if outputs is not None and not outputs:
            raise ArgumentError(f"{self.name}: out= needs an array for each output, not {out!r}")
        names = self.templates[0].attrs
        if names and inputs and not is_array(inputs[-1]):
            # Attrs may follow the inputs by position: gemm(a, b, True).
            count = self._count_inputs(inputs, attrs, target or self._target_of(inputs, out))
            named = dict(zip(names, inputs[count:], strict=False))
            if count + len(named) == len(inputs) and named.keys().isdisjoint(attrs):
                inputs, attrs = inputs[:count], named | attrs
        if prepare := self.templates[0].prepare:
            prepared, settled = prepare(inputs, out, attrs)
            return tuple(prepared), outputs, dict(settled)
        return inputs, outputs, attrs

    def _count_inputs(self, given: Sequence[Any], attrs: Params, target: Target) -> int:
        """A tensor that an attr adds, as `accumulate` does, may be left for `prepare` to supply."""
        params = self._called_with(attrs, target)[0].inputs
        count = len(params)
        if attrs and self.templates[0].prepare:
            usual = len(self._called_with({}, target)[0].inputs)
            for at in range(usual, min(count, len(given))):
                if params[at].shape is not None and not is_array(given[at]):
                    return at
        return count

    def _plan(self, inputs: Sequence[Any], outputs: Sequence[Any] | None, attrs: Params) -> _Plan:
        key = (
            tuple([_kind(arg) for arg in inputs]),
            None if outputs is None else tuple([_kind(arg) for arg in outputs]),
            repr(attrs) if attrs else None,
            get_num_threads(),
            databases.generation,
        )
        if plan := self._plans.get(key):
            return plan
        with self._lock:
            variant, sizes = self.resolve_call(inputs, outputs, attrs)
            lengths = _output_shapes(variant, sizes)
            shapes = [
                (shape, dtypes.to_numpy(param.dtype))
                for shape, param in zip(lengths, variant.outputs, strict=True)
            ]
            device = device_of(self.name, inputs, outputs)
            empty: Any = partial(tensorc.empty, device=device) if variant.target.gpu else np.empty
            choice = _choose(variant, sizes)
            kernel = variant.compiled(choice.candidate, choice.fixed).kernel()
            if len(self._plans) >= MAX_REMEMBERED_CALLS:
                del self._plans[next(iter(self._plans))]
            plan = self._plans[key] = _Plan(variant, kernel, shapes, empty, sizes)
        return plan

    def _templates_for(self, target: Target) -> list[Template]:
        if found := [template for template in self.templates if template.serves(target)]:
            return found
        if any(template.is_for(target.kind) for template in self.templates):
            raise TargetError(f"'{target}' lacks what the templates of {self.name} require")
        raise TargetError(
            f"{self.name} has no template for {target.kind}, only for {self._targets}"
        )

    def _called_with(self, given: Params, target: Target) -> list[Variant]:
        templates = self._templates_for(target)
        defaults = _default_attrs(templates)
        found = {
            self._variant(params, target): None
            for template in templates
            for params in template.combinations(
                {n: defaults[n] for n in template.attrs} | {**given}
            )
        }
        if found:
            return list(found)
        axes: dict[str, dict[str, None]] = {}
        for template in templates:
            for name, values in template.axes.items():
                axes.setdefault(name, {}).update(dict.fromkeys(map(str, values)))
        if unknown := sorted(given.keys() - axes.keys()):
            raise ArgumentError(
                f"{self.name} has no axis {unknown[0]!r}; it has {', '.join(axes) or 'none'}"
            )
        # An attr may take values that it doesn't list.
        listed = "; ".join(
            f"{name}: {', '.join(axes[name])}" + ", and any other valid one" * (name in defaults)
            for name in given
        )
        raise ArgumentError(
            f"{self.name} has no variant with {describe(given)} (it lists {listed})"
        )

    def _variant(self, params: Params, target: Target) -> Variant:
        key = params_key(params), target
        if key not in self._variants:
            templates = [t for t in self._templates_for(target) if t.accepts(params)]
            templates.sort(key=lambda t: t.target == "gpu")  # a back end's own is likely faster
            self._variants[key] = Variant(self.namespace, templates, params, target)
        return self._variants[key]

    def _simplest_form(self, variant: Variant) -> Variant:
        """An attr whose default is None, given what None would have meant, changes nothing.

        So `out_dtype="float32"` on float32 inputs shares the records of a call without it.
        """
        templates = self._templates_for(variant.target)
        for name, default in _default_attrs(templates).items():
            simpler = {**variant.params, name: None}
            is_dtype = default is None and variant.params.get(name) in dtypes.ALL
            if is_dtype and any(template.accepts(simpler) for template in templates):
                other = self._variant(simpler, variant.target)
                # It may have more algorithms, but mustn't lose one.
                if variant.compute_hashes.items() <= other.compute_hashes.items():
                    variant = other
        return variant


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Tells it of every call. None is remembered meanwhile, so the fast path needs no check."""
    _observers.append(observer)
    databases.forget_resolved_calls()
    try:
        yield
    finally:
        _observers.remove(observer)


def _default_attrs(templates: Sequence[Template]) -> Params:
    """Where algorithms list an attr differently, the first one's default holds for all."""
    return {n: value for t in reversed(templates) for n, value in t.default_attrs.items()}


def _likeliest(variants: Sequence[Variant], sizes: Params) -> Variant:
    """Of those that are most float32, the first that has just these sizes, and so their rank."""
    counts = [list(one.params.values()).count("float32") for one in variants]
    likely = [one for one, count in zip(variants, counts, strict=True) if count == max(counts)]
    fitting = (v for v in likely if set(v.main_sizes) <= sizes.keys() <= set(v.signature.sizes))
    return next(fitting, likely[0])


def _output_shapes(variant: Variant, sizes: Mapping[str, int]) -> list[list[int]]:
    shapes = [[evaluate(dim, sizes) for dim in param.shape or ()] for param in variant.outputs]
    if any(length < 0 for shape in shapes for length in shape):
        raise ArgumentError(f"{variant.op}: the inputs are too small: {describe(sizes)}")
    return shapes


def _choose(variant: Variant, sizes: Mapping[str, int]) -> Choice:
    return choose(variant, sizes, get_num_threads(), sources_from(databases.stores()))


def _spelling(attrs: Params) -> str | bool:
    """False where an array is passed by name: no such call is remembered, and printing is slow."""
    return np.ndarray not in map(type, attrs.values()) and repr(attrs)


def _is_as_given(given: tuple[Any, ...], args: tuple[Any, ...], variant: Variant) -> bool:
    """Whether the inputs and then one `out` array are the kernel's own arguments, in order."""
    params = variant.signature.params
    has_one_last_output = len(variant.outputs) == 1 and params[-1].is_output
    are_same = len(given) == len(args) and all(map(is_, given, args))
    return has_one_last_output and are_same and type(given[-1]) is np.ndarray


def _kind(arg: Any) -> object:
    """All about an argument that the choice of a kernel can depend on."""
    if type(arg) is np.ndarray:
        return arg.dtype, arg.shape
    return arg if isinstance(arg, Integral) else devices.describe(arg) or type(arg)
