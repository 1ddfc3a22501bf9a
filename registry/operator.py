"""An Operator is what `defop` and `jit` return, and users call.

A first call makes a plan in `Operator._make_plan`: dispatch, selection, compilation. A later call
with the same dtypes, shapes and attrs reuses the plan, and most skip even that: see `warm_calls`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from operator import is_not
from typing import Any, Self

import numpy as np

from tensorc import ArgumentError, Target, dtypes, empty, get_num_threads
from tensorc.runtime import Constant, Kernel, check_fits, describe_array, threads, zeros
from tensorc.support import COMPILE_LOCK

from . import databases
from .captured import CapturedVariables
from .dispatch import Call, Dispatcher, flatten
from .explanation import explain
from .growing import next_keys
from .params import CONSTANT, Params
from .selection import choose_for_call, kernel_for_call
from .template import BUILTIN, Template
from .variant import Sizes, Variant
from .warm_calls import (
    Arguments,
    CallCache,
    CallKey,
    Plan,
    RepeatableCall,
    distinct,
    kind_of,
    kinds_of,
    repeatable_call,
    split_attrs,
    warm_call,
)


class Operator:
    """An Operator is a function of arrays that runs the best known kernel for each call.

    Call it with the inputs by position, and then any attrs by position or by name. It returns the
    output, or a tuple of them, which it allocates unless `out=` is given.

    Attributes:
        name: The name that was given to `defop` or `jit`.
        namespace: The top-level package or file that defines it. Records are stored under both.
    """

    _gradient: "Operator | None" = None  # once `grad` has made it

    def __init__(self, namespace: str, templates: Sequence[Template]) -> None:
        self.__setstate__((namespace, templates))

    def __call__(self, /, *inputs: object, out: object = None, **attrs: object) -> Any:
        if self._is_user_defined:  # a built-in's call is spared a tenth of a microsecond
            self._refresh()
        named, given = split_attrs(attrs, inputs) if attrs else (None, inputs)
        context = named, threads.count(), databases.generation
        if out is not None and (run := self._cache.native.get(context)) and run((*given, out)):
            return out
        key = context, out is None or kind_of(out) or kinds_of(out), *map(kind_of, given)
        if (warm := self._cache.warm.get(key)) and (result := warm.run(given, out)) is not None:
            return result
        return self._call_in_python(inputs, out, attrs, key)

    def kernel(self, /, *inputs: object, out: object = None, **attrs: object) -> Kernel:
        """Returns the kernel that a call would run, which takes the template's arguments in order.

        Args:
            *inputs: The call's inputs.
            out: The call's output array, or a list of them.
            **attrs: The call's attrs.
        """
        return self._plan(self._read_call(inputs, out, attrs)).kernel

    def explain(self, /, *inputs: object, out: object = None, **attrs: object) -> str:
        """Returns a text that says which config a call would use, from which record, and why.

        Args:
            *inputs: The call's inputs.
            out: The call's output array, or a list of them.
            **attrs: The call's attrs.
        """
        with COMPILE_LOCK:
            variant, sizes = self.resolve_call(inputs, out, attrs)
            choice = choose_for_call(variant, sizes)
            return explain(variant, sizes, get_num_threads(), choice)

    def resolve_call(
        self, inputs: Sequence[object], out: object, attrs: Params, target: Target | None = None
    ) -> tuple[Variant, dict[str, int]]:
        """Returns the variant and the sizes of a call, on `target` or where its arrays are."""
        return self._dispatch(self._read_call(inputs, out, attrs, target), target)

    def resolve_sizes(self, values: Params, target: Target) -> tuple[Variant, dict[str, int]]:
        """Returns the variant and the sizes for values by name. A missing axis is its default."""
        self._refresh()
        template = self.templates[0]
        variant, sizes = self._dispatcher.match_values(template.axes_in(values), target)
        if template.takes_constants and (names := values.get(CONSTANT)) is not None:
            if not isinstance(names, list | tuple | str):
                raise ArgumentError(f"{self.name}: constant must list inputs' names, not {names!r}")
            variant = variant.with_constants([names] if isinstance(names, str) else names)
        return variant.for_sizes(sizes), sizes

    def arguments(
        self, inputs: Sequence[object], out: object, attrs: Params, target: Target | None = None
    ) -> list[object]:
        """Returns the inputs that a call gives its kernel, and then the arrays of `out`."""
        call = self._dispatcher.read_call(inputs, out, attrs, target)
        return [*call.inputs, *(call.outputs or ())]

    def output_types(
        self, inputs: Sequence[object], attrs: Params, target: Target
    ) -> list[tuple[str, list[int]]]:
        """Returns each output's dtype and shape. No data is read, so lengths may be symbolic."""
        call = self._read_call(inputs, None, attrs, target)
        return self._dispatcher.output_types(call, target)

    def variants(
        self, target: Target, given: Params | None = None
    ) -> Iterator[tuple[Params, Variant]]:
        """Yields every listed combination of axis values, with the variant that computes it.

        With `given`, they are those of a call with these axes: any other attr has its default.
        """
        self._refresh()
        if given is not None:
            return self._dispatcher.name_variants(given, target)
        return self._dispatcher.list_variants(target)

    def is_shape(self, name: str) -> bool:
        """Returns whether a workload's value by this name is a whole array's shape, not a size."""
        return False

    def current_cache(self) -> CallCache:
        """Returns the cache of calls, which is a new one if a captured variable has changed."""
        if self._is_user_defined:
            self._refresh()
        return self._cache

    def call_repeatably(
        self, inputs: Sequence[object], out: Sequence[object], attrs: Params
    ) -> RepeatableCall | None:
        """Makes a call with no constants, and returns it if a framework may repeat it natively.

        That holds while `current_cache`, the thread count and the records' generation are the same.
        """
        call = self._read_call(inputs, out, attrs)
        variant, sizes, kernel, *_ = self._plan(call)
        args = tuple(variant.in_order(call.inputs, call.outputs or ()))
        packed = kernel.call_and_pack(args)
        for observe in tuple(_observers):
            observe(self, variant, sizes)
        if _observers or not packed or _reads_a_size_from_an_array(variant, call.inputs):
            return None
        return repeatable_call(variant, args, packed)

    def add(self, template: Template) -> None:
        self.templates.append(template)
        self._reset()

    def reload(self) -> None:
        """Makes the templates run again, in case they read something that has changed unseen."""
        if self._is_user_defined:
            self._reset()

    def _call_in_python(
        self, inputs: Arguments, out: object, attrs: Params, key: CallKey
    ) -> object:
        # If another thread replaces the cache during the call, our old kernel stays out of it.
        cache, dispatcher, count = self._cache, self._dispatcher, threads.count()
        prepared = dispatcher.prepare_call(inputs, out, attrs)
        call = flatten(self.name, prepared)
        plan = variant, sizes, kernel, output_types, allocate, returns_tuple = self._plan(call)
        result = out
        if (outputs := call.outputs) is None:
            outputs = [allocate(shape, dtype) for shape, dtype in output_types]
            result = tuple(outputs) if returns_tuple else outputs[0]
            if call.leading is not None:
                result = outputs[0].reshape((*call.leading, outputs[0].shape[-1]))
            elif call.results is not None:
                arrays = tuple(outputs[at].reshape(shape) for at, shape in call.results)
                result = arrays if returns_tuple else arrays[0]
        args = tuple(variant.in_order(call.inputs, outputs))
        if not variant.constants and Constant in map(type, args):
            args = tuple(arg.values() if type(arg) is Constant else arg for arg in args)
        described = kernel.call_and_describe(args)
        for observe in tuple(_observers):
            observe(self, variant, sizes)
        if _observers or None in key or _reads_a_size_from_an_array(variant, call.inputs):
            return result
        if threads.count() != count:  # as at a process's first tensor, so the key is out of date
            return result

        values = (*inputs, *attrs.values())
        if any(map(is_not, apart := distinct(values, out), values)):
            inputs, named = tuple(apart[: len(inputs)]), apart[len(inputs) :]
            attrs = dict(zip(attrs, named, strict=True))
            prepared = dispatcher.prepare_call(inputs, out, attrs)
        given = split_attrs(attrs, inputs)[1] if attrs else inputs
        if warm := warm_call(plan, prepared, given, out):
            cache.add_warm([key, *next_keys(key, call, plan, warm, cache.warm)], warm)
            if described:
                warm.inline_cache.add(described)
                if warm.passes_all_unchanged:
                    cache.add_native(key[0], described)
        return result

    def _read_call(
        self, inputs: Sequence[object], out: object, attrs: Params, target: Target | None = None
    ) -> Call:
        self._refresh()
        return self._dispatcher.read_call(inputs, out, attrs, target)

    def _plan(self, call: Call) -> Plan:
        inputs, outputs, attrs = call[:3]
        key = (
            tuple(map(self._argument_key, inputs)),
            None if outputs is None else tuple(map(self._argument_key, outputs)),
            repr(attrs) if attrs else None,
            get_num_threads(),
            databases.generation,
        )
        if slot := self._cache.plan_slot(*key):
            return slot[0]
        with COMPILE_LOCK:
            plan = self._make_plan(call)
            self._accept_side_effects()
            if not _reads_a_size_from_an_array(plan.variant, inputs):
                self._cache.plan_slot(*key)[:] = [plan]
        return plan

    @staticmethod
    def _argument_key(arg: object) -> object:
        """Returns all about an argument that a plan can depend on, but for an array's contents."""
        if type(arg) is np.ndarray:
            return arg.dtype, arg.shape
        if type(arg) is Constant:
            return Constant, describe_array(arg)
        return arg if isinstance(arg, Integral) else describe_array(arg) or type(arg)

    def _make_plan(self, call: Call) -> Plan:
        variant, sizes = self._dispatch(call)
        types = [dtypes.to_numpy(param.dtype) for param in variant.outputs]
        output_types = list(zip(variant.output_shapes(sizes), types, strict=True))
        if call.outputs is None:
            variant.require_out()
        allocate: Callable[..., Any] = np.zeros if variant.needs_zeros else np.empty
        if variant.target.gpu:
            device = self._dispatcher.device_of(call.inputs, call.outputs)
            allocate = partial(zeros if variant.needs_zeros else empty, device=device)
        elif call.outputs is None:
            nbytes = sum(math.prod(shape) * dtype.itemsize for shape, dtype in output_types)
            check_fits(nbytes, f"{self.name}: the outputs")

        kernel = kernel_for_call(variant, sizes)
        return Plan(variant, sizes, kernel, output_types, allocate, len(output_types) > 1)

    def _dispatch(self, call: Call, target: Target | None = None) -> tuple[Variant, dict[str, int]]:
        variant, sizes = self._dispatcher.match_call(call, target)
        if not variant.is_stale():
            return variant, sizes
        # A template may read what can't be watched, such as a file. All shapes must still agree.
        self._reset()
        self._refresh()
        return self._dispatcher.match_call(call, target)

    def _reset(self) -> None:
        """Drops all that came from running the templates, so that they run again when needed."""
        with COMPILE_LOCK:
            self._clear()

    def _clear(self) -> None:
        self._captured: CapturedVariables | None = None  # what the variants were made from
        self._dispatcher = self._new_dispatcher()
        self._cache = CallCache()

    def _new_dispatcher(self) -> Dispatcher:
        return Dispatcher(self.namespace, self.templates)

    def _refresh(self) -> None:
        """Resets the operator if a variable that its templates read has changed."""
        captured = self._captured
        if not self._is_user_defined or (captured and not captured.has_changed()):
            return
        with COMPILE_LOCK:
            if self._captured in (captured, None):  # or another thread got here first
                self._clear()
                self._captured = self._capture()

    def _accept_side_effects(self) -> None:
        """Accepts what the templates changed as they ran, such as a cache, if no compute changed.

        What they change on every run, such as a log, is no longer watched. Two operators that
        shared it would have each other run again without end.
        """
        if self._captured and self._captured.has_changed():
            captured = self._capture()
            if not self._dispatcher.has_stale_variant():
                captured.ignore_changed()
                self._captured = captured

    def _capture(self) -> CapturedVariables:
        return CapturedVariables(f for template in self.templates for f in template.functions)

    def __setstate__(self, state: tuple[str, Sequence[Template]]) -> None:
        self.namespace, templates = state
        self.templates = list(templates)
        self.name = self.__name__ = templates[0].op
        self.__doc__ = templates[0].function.__doc__
        self._is_user_defined = self.namespace != BUILTIN
        self._clear()

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        from .pickling import reduce_by_name_or_value

        modules = [template.function.__module__ for template in self.templates]
        return reduce_by_name_or_value(self, modules, not self._is_user_defined)

    def _reduce_by_value(self) -> object:
        """Tells `pickling.dumps` how to pickle a user's operator."""
        if not self._is_user_defined:
            return NotImplemented
        # The state is set afterwards, since a template may refer to its own operator.
        return Operator.__new__, (type(self),), (self.namespace, self.templates)

    def __copy__(self) -> Self:
        return self  # as with a function

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<operator {self.name} from {self.namespace}>"


Observer = Callable[[Operator, Variant, Sizes], None]
_observers: list[Observer] = []


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Tells `observer` of every call. None runs natively meanwhile, so that path needs no check."""
    _observers.append(observer)
    databases.forget_resolved_calls()
    try:
        yield
    finally:
        _observers.remove(observer)


def _reads_a_size_from_an_array(variant: Variant, inputs: Sequence[object]) -> bool:
    return any(
        param.name in variant.signature.sizes and isinstance(arg, np.ndarray)
        for param, arg in zip(variant.inputs, inputs, strict=True)
    )
