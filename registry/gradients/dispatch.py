"""A gradient's dispatch asks the forward's, and then adds the outputs' gradients to its answer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from registry.dispatch import (
    Call,
    Dispatcher,
    Result,
    as_outputs,
    flatten,
    match,
    with_constants_of,
)
from registry.errors import OperatorError
from registry.leading import is_view, with_leading
from registry.params import Params, params_key
from registry.template import BUILTIN
from registry.variant import Sizes, Variant
from registry.warm_calls import distinct
from tensorc import ArgumentError, Target, TensorcError, dtypes
from tensorc.runtime import Param, evaluate_dim

from .arguments import (
    contiguous,
    is_any_array,
    is_float,
    is_float_array,
    known_origins,
    origins,
    reshaped,
    type_of,
)
from .template import Choices, GradientTemplate


class _Reading(NamedTuple):
    """A _Reading is what a call of the forward operator, or of the gradient, comes to."""

    variant: Variant
    sizes: Sizes
    inputs: Sequence[object]  # the kernel's
    origins: Sequence[object]  # for each of those, the caller's array behind it, or None
    results: Sequence[Result]  # what the caller gets


class _Split(NamedTuple):
    """A _Split is one way to divide a call's arguments between the forward and its outputs."""

    args: list[object]
    seeds: list[object]  # the outputs' gradients


class GradientDispatcher(Dispatcher):
    """A GradientDispatcher matches calls to the gradients of the forward's variants."""

    def __init__(
        self,
        namespace: str,
        template: GradientTemplate,
        forward: Dispatcher,
        called: dict[str, Params],
    ) -> None:
        super().__init__(namespace, [template])
        self.forward, self._template = forward, template
        self.selector = f"_{template.added_axes[0]}"
        self._trial = forward.unlisted()  # It is asked about calls that nobody has made.
        self._called = called  # the params and sizes of one call of each variant
        self._counts: dict[int, int] = {}  # of the seeds in the last call with so many arguments
        self._checked: set[Variant] = set()

    def prepare_call(
        self, inputs: Sequence[object], out: object, attrs: Params, target: Target | None = None
    ) -> Call:
        """Returns the call with the kernel's inputs and outputs, and its params as the attrs."""
        outputs = as_outputs(self._op, out)
        target = target or self._target_of([*inputs, *attrs.values()], outputs)
        variant, sizes, arrays, _, results = self._read(inputs, attrs, target)
        shapes = list(map(tuple, variant.output_shapes(sizes)))
        if list(results) == list(enumerate(shapes)):
            return Call(arrays, outputs, variant.params)
        if outputs is not None:
            outputs = self._kernel_outputs(outputs, results, shapes)
        return Call(arrays, outputs, variant.params, results=results)

    def match_call(self, call: Call, target: Target | None) -> tuple[Variant, dict[str, int]]:
        target = target or self._target_of(call.inputs, call.outputs)
        variant, sizes = match([self._variant_with(call.attrs, target)], call.inputs, call.outputs)
        return with_constants_of(call, variant), sizes

    def match_values(self, values: Params, target: Target) -> tuple[Variant, dict[str, int]]:
        """Takes the forward's values. A size such as `M_rhs=1` says what is broadcast."""
        rest, choices = self._template.split(values)
        forward, sizes = self._trial.match_values(rest | dict.fromkeys(choices.ones, 1), target)
        ones = choices.ones or _broadcast(forward, sizes)
        variant = self._variant_for(forward, choices._replace(ones=ones))
        return variant, {name: sizes[name] for name in variant.signature.sizes}

    def output_types(self, call: Call, target: Target) -> list[tuple[str, list[int]]]:
        """Takes a call as it was made, since its tensors may have no memory."""
        attrs, errors = dict(call.attrs), list[Exception]()
        selected = attrs.pop(self.selector, None)
        for args, seeds in self._splits(call.inputs):
            try:
                own = Call(args, None, attrs)
                if type(self._trial) is Dispatcher:  # The others read a call for themselves.
                    own = self._trial.read_call(args, None, attrs, target)
                types = self._trial.output_types(own, target)
            except Exception as error:
                errors.append(error)
                continue
            if len(seeds) in (len(types), sum(dtype in dtypes.FLOATS for dtype, _ in types)):
                found = map(type_of, self._differentiated(args, attrs, selected))
                return [(dtype, list(shape)) for dtype, shape in found]
            errors.insert(0, ArgumentError(f"there are {len(types)} outputs, not {len(seeds)}"))
        raise self._with_usage(errors[0])

    def list_variants(self, target: Target) -> Iterator[tuple[Params, Variant]]:
        """Yields the gradients of the forward's variants that have one, and those of any calls."""
        known = set()
        for axes, forward in self.forward.list_variants(target):
            if _floats(forward.inputs) and _floats(forward.outputs):
                known.add(variant := self._variant_for(forward, Choices()))
                yield axes, variant
        for values in list(self._called.values()):
            with suppress(TensorcError):  # the forward has changed, and no longer takes that call
                if (variant := self.match_values(values, target)[0]) not in known:
                    known.add(variant)
                    yield variant.params, variant

    def name_variants(self, given: Params, target: Target) -> Iterator[tuple[Params, Variant]]:
        rest, choices = self._template.split(given)
        for axes, forward in self._trial.name_variants(rest, target):
            if _floats(forward.inputs) and _floats(forward.outputs):
                variant = self._variant_for(forward, choices)
                yield {**axes, **variant.params}, variant

    # Variants

    def _variant_for(self, forward: Variant, choices: Choices) -> Variant:
        """Returns a variant's gradient. Choices that mean the same give the same one."""
        inputs, outputs = (
            [params[at].name for at in _floats(params)]
            for params in (forward.inputs, forward.outputs)
        )
        if not (inputs and outputs):
            side = "output" if inputs else "input"
            raise ArgumentError(f"{forward} has no gradient, as it has no float {side}")
        owns = [own for own, _ in forward.signature.broadcasts]
        params, axes = dict(forward.axes), self._template.added_axes
        for axis, names, known in zip(axes, choices, (inputs, owns, outputs), strict=True):
            if unknown := [name for name in names if name not in known]:
                listed = ", ".join(known) or "nothing"
                raise ArgumentError(f"{self._op}: {axis} may list {listed}, not {unknown[0]!r}")
            if names and not (axis == axes[0] and set(names) == set(inputs)):
                params[axis] = tuple(name for name in known if name in names)
        variant = self._variant_with(params, forward.target)
        if variant not in self._checked:
            _check_arguments(forward, variant)
            self._checked.add(variant)
        return variant

    def _variant_with(self, params: Params, target: Target) -> Variant:
        key = params_key(params), target
        if key not in self._variants:
            variant = Variant(self._namespace, self._templates, params, target)
            self._variants.setdefault(key, variant)
        return self._variants[key]

    # Calls

    def _splits(self, args: Sequence[object]) -> Iterator[_Split]:
        """Yields the likeliest split first. Only the forward can tell where its arguments end."""
        end = len(args)
        while end and type(args[end - 1]) in (bool, int, str, tuple):  # attrs, given by position
            end -= 1
        usual = self._counts.get(len(args), self._trial.likely_output_count)
        for count in dict.fromkeys([usual, *range(1, end)]):
            start = max(end - count, 0)
            if count == usual or all(map(_may_be_seed, args[start:end])):
                yield _Split([*args[:start], *args[end:]], list(args[start:end]))

    def _read(self, inputs: Sequence[object], attrs: Params, target: Target) -> _Reading:
        """Reads a call of the gradient."""
        given = [*inputs, *attrs.values()]
        values = distinct(given, None)  # so that each object stands for one argument
        attrs = dict(zip(attrs, values[len(inputs) :], strict=True))
        selected, errors = attrs.pop(self.selector, None), list[Exception]()
        for args, seeds in self._splits(values[: len(inputs)]):
            try:
                forward = self._read_forward(args, attrs, seeds, target)
            except Exception as error:  # A function may refuse the wrong arguments in any way.
                errors.append(error)
                continue
            try:
                matched = _matched_seeds(forward, seeds)
            except ArgumentError as error:
                errors.insert(0, error)
                continue
            self._counts[len(inputs)] = len(seeds)
            return self._backward(forward, self._differentiated(args, attrs, selected), matched)
        raise self._with_usage(errors[0])

    def _with_usage(self, error: Exception) -> Exception:
        if not isinstance(error, ArgumentError):
            return error
        usage = f"the inputs of {self._template.forward[0].op}, and then its outputs' gradients"
        return ArgumentError(f"{error}\n{self._op} takes {usage}")

    def _differentiated(
        self, args: Sequence[object], attrs: Params, selected: Sequence[int] | None
    ) -> list[object]:
        """Returns the arrays whose gradients a call returns, in order."""
        order = {axis: at for at, axis in enumerate(self._template.axes)}
        named = [attrs[name] for name in sorted(attrs, key=lambda n: order.get(n, len(order)))]
        arrays = list(filter(is_float_array, [*args, *named]))
        return arrays if selected is None else [arrays[at] for at in selected]

    def _read_forward(
        self, args: list[object], attrs: Params, seeds: Sequence[object], target: Target
    ) -> _Reading:
        dispatcher, template = self._trial, self._template.forward[0]
        if isinstance(dispatcher, GradientDispatcher):
            return dispatcher._read(args, attrs, target)
        given = [*args, *attrs.values()]
        has_own_prepare = template.prepare and self._namespace != BUILTIN
        if has_own_prepare:
            args = list(map(contiguous, args))
            attrs = {name: contiguous(value) for name, value in attrs.items()}

        def prepare(call: Call) -> Call:
            return dispatcher.prepare_call(call.inputs, None, call.attrs, target)

        prepared = prepare(asked := Call(args, None, attrs))
        call = flatten(template.op, prepared)
        variant, sizes = _match_forward(dispatcher, call, seeds, target)
        # A copy that `contiguous` made stands for the caller's array.
        behind = dict(zip(map(id, [*args, *attrs.values()]), given, strict=True))
        if has_own_prepare:
            found = origins(template.op, asked, prepared, prepare)
        else:
            found = known_origins(asked, prepared)
        shapes = [tuple(with_leading(call.leading, one)) for one in variant.output_shapes(sizes)]
        arrays = [behind.get(id(one)) for one in found]
        return _Reading(variant, sizes, call.inputs, arrays, list(enumerate(shapes)))

    def _backward(
        self, forward: _Reading, arrays: Sequence[object], seeds: Mapping[int, object]
    ) -> _Reading:
        """Returns the gradient's reading of a call for these arrays, from the forward's."""
        inputs, outputs = forward.variant.inputs, forward.variant.outputs
        places = {id(forward.origins[at]): at for at in _floats(inputs)}
        # A 0-d array that the kernel takes as a scalar has no place.
        if not arrays or not all(id(array) in places for array in arrays):
            why = "it takes a float array as a scalar" if arrays else "it is given no float array"
            raise ArgumentError(f"{forward.variant} has no gradient, as {why}")
        sources = [places[id(array)] for array in arrays]
        choices = Choices(
            wanted=[inputs[at].name for at in sources],
            ones=_broadcast(forward.variant, forward.sizes),
            unused=[outputs[at].name for at in _floats(outputs) if at not in seeds],
        )
        variant = self._variant_for(forward.variant, choices)
        sizes = {name: forward.sizes[name] for name in forward.variant.declared_sizes}
        self._called.setdefault(params_key(variant.params), {**variant.params, **sizes})

        shapes = forward.variant.output_shapes(forward.sizes)
        taken = [
            reshaped(seed, shapes[at])
            if is_any_array(seed)
            else np.full((), seed, dtypes.to_numpy(outputs[at].dtype))
            for at, seed in seeds.items()
        ]
        pairs = zip(sources, arrays, strict=True)
        results = [(sorted(sources).index(at), type_of(array)[1]) for at, array in pairs]
        behind = [*forward.origins, *seeds.values()]
        return _Reading(variant, sizes, [*forward.inputs, *taken], behind, results)

    def _kernel_outputs(
        self, given: Sequence[object], results: Sequence[Result], shapes: Sequence[Sequence[int]]
    ) -> list[object]:
        """Returns views of the arrays of `out`, in the kernel's order and shapes."""
        found = [type_of(array)[1] if is_any_array(array) else None for array in given]
        if found != (wanted := [shape for _, shape in results]):
            raise ArgumentError(f"{self._op}: out= must have the shapes {wanted}, not {found}")
        views = {}
        for array, (at, shape) in zip(given, results, strict=True):
            views[at] = reshaped(array, shapes[at])
            if views[at] is not array and 0 not in shape and not is_view(views[at], array):
                raise ArgumentError(f"{self._op}: pass contiguous arrays as out=")
        return [views[at] for at in sorted(views)]


def _matched_seeds(forward: _Reading, seeds: Sequence[object]) -> dict[int, object]:
    """Returns the gradients that aren't None, by their outputs' positions among the kernel's."""
    outputs, op = forward.variant.outputs, forward.variant.op
    floats = [one for one in forward.results if outputs[one[0]].dtype in dtypes.FLOATS]
    if not floats:
        raise ArgumentError(f"{forward.variant} has no gradient, as it has no float output")
    if len(seeds) == len(forward.results):  # those of integers may be given, and are ignored
        seeds = [x for x, one in zip(seeds, forward.results, strict=True) if one in floats]
    if len(seeds) != len(floats):
        raise ArgumentError(f"{op} has {len(floats)} float outputs, not {len(seeds)}")
    matched = {}
    for seed, (at, shape) in zip(seeds, floats, strict=True):
        if seed is None and any(other is not None for other in seeds):
            continue
        dtype, found = outputs[at].dtype, type_of(seed) if is_any_array(seed) else None
        if found != (dtype, shape) and (shape or not is_float(seed)):
            what = f"{found[0]} of shape {found[1]}" if found else type(seed).__name__
            raise ArgumentError(
                f"{op} returns {dtype} of shape {shape}, but the gradient for that is {what}"
            )
        matched[at] = seed
    return dict(sorted(matched.items()))


def _check_arguments(forward: Variant, gradient: Variant) -> None:
    """Refuses the gradient of a `plain` compute that has other inputs than its template."""
    own, theirs = ([(p.name, p.dtype) for p in one.inputs] for one in (gradient, forward))
    has_its_sizes = set(gradient.signature.sizes) <= set(forward.signature.sizes)
    if forward.default.template.plain and not (own[: len(theirs)] == theirs and has_its_sizes):
        raise OperatorError(
            f"{forward}: its plain compute and its template differ in their arguments' names, "
            "dtypes or size names"
        )


def _match_forward(
    dispatcher: Dispatcher, call: Call, seeds: Sequence[object], target: Target
) -> tuple[Variant, dict[str, int]]:
    """Matches a forward call. Where that needs `out=`, the gradients have the outputs' shapes."""
    try:
        return dispatcher.match_call(call, target)
    except ArgumentError as error:
        if "pass out=" not in str(error):
            raise
    return dispatcher.match_call(call._replace(outputs=seeds), target)


def _floats(params: Sequence[Param]) -> list[int]:
    """Returns the positions of the tensors of floats."""
    return [at for at, p in enumerate(params) if p.shape is not None and p.dtype in dtypes.FLOATS]


def _may_be_seed(value: object) -> bool:
    return value is None or is_any_array(value) or is_float(value)


def _broadcast(variant: Variant, sizes: Sizes) -> list[str]:
    """Returns the sizes that are 1 where the other operands are longer."""
    pairs = variant.signature.broadcasts
    return [own for own, full in pairs if sizes[own] != evaluate_dim(full, sizes)]
