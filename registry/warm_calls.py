"""A warm call is like an earlier one, and goes straight to that one's kernel.

There are two ways there. If the arguments are NumPy arrays and constants that the kernel takes as
they are, `out` among them, an inline cache checks them natively. Any other call looks up a
`WarmCall` by its arguments' dtypes and shapes.
"""

import math
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from operator import methodcaller
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorc import ArgumentError, DeviceArray
from tensorc.runtime import (
    CachedCall,
    Constant,
    InlineCache,
    Kernel,
    PackedCall,
    TensorCall,
    from_torch,
    is_array,
    is_torch_tensor,
    mark_written,
)

from .dispatch import Call
from .leading import as_matrix
from .params import Params
from .variant import Sizes, Variant, lru_slots

MAX_CACHED_PLANS = 4096
MAX_WARM_CALLS = 4096
MAX_INLINE_CACHES = 64
MAX_TENSOR_CALLS = 16  # under one key, which are tried one by one

_SCALARS = frozenset([type(None), bool, int, float, str])
_ATTR_TYPES = _SCALARS | {tuple, list}
_FLOATS = (float, np.float64)

Arguments: TypeAlias = tuple[object, ...]
# All that picks a kernel: the attrs, threads and records, then the `kind_of` out and of each input.
CallKey: TypeAlias = tuple[object, ...]
_Convert: TypeAlias = Callable[[Any], object]


class Plan(NamedTuple):
    """A Plan is all that follows from a call's dtypes, shapes and attrs."""

    variant: Variant
    sizes: Sizes
    kernel: Kernel
    output_types: list[tuple[list[int], np.dtype[np.generic]]]
    allocate: Callable[..., Any]  # an output, on the inputs' device
    returns_tuple: bool


class RepeatableCall(NamedTuple):
    """A RepeatableCall is a kernel's call that would suit any other arrays of the same types."""

    packed: PackedCall
    args: Arguments  # the kernel's
    free_floats: list[int]  # the positions of those that may have any other value
    needs_zeros: bool


@dataclass(slots=True)
class WarmCall:
    """A WarmCall turns a call's arguments into its kernel's, as dispatch did for an earlier call.

    Positions count the inputs as they were given, then any arrays by name, and then the outputs.
    """

    kernel: Kernel
    allocate: Callable[[], Any] | None  # the output, unless `out` is given
    result_shape: tuple[int, ...] | None  # of a new output whose rows have leading dimensions
    positions: list[int] | None  # of the kernel's arguments, unless those are all, in order
    conversions: list[tuple[int, _Convert]]  # by position
    floats: list[tuple[int, str]]  # the positions and values of those that chose the kernel
    has_sequence: bool  # whether `out`, or the result, is a list or a tuple of arrays
    inline_cache: InlineCache = field(default_factory=InlineCache)

    @property
    def passes_all_unchanged(self) -> bool:
        changes = self.positions or self.conversions or self.floats
        return not (self.allocate or self.has_sequence or changes)

    def run(self, given: Arguments, out: Any) -> object:
        """Returns the call's result, or None if it must be dispatched after all."""
        for at, value in self.floats:
            if repr(given[at]) != value:
                return None
        if self.allocate:
            out = self.allocate()
        args = (*given, *out) if self.has_sequence else (*given, out)
        if self.conversions:
            converted = list(args)
            try:
                for at, convert in self.conversions:
                    converted[at] = convert(converted[at])
            except ArgumentError:
                return None
            args = tuple(converted)
        if self.positions:
            args = tuple(map(args.__getitem__, self.positions))
        if not self.inline_cache.run(args) and (described := self.kernel.call_and_describe(args)):
            self.inline_cache.add(described)
        return out.reshape(self.result_shape) if self.result_shape else out


def warm_call(plan: Plan, call: Call, given: Arguments, out: object) -> WarmCall | None:
    """Returns what repeats a call, or None if a call like it must be dispatched too.

    `call` is what dispatch read from `given` and `out`, before flattening any leading dimensions.
    """
    variant, last = plan.variant, len(given)
    if call.results is not None or _has_unknown_prepare(variant):
        return None
    has_sequence = plan.returns_tuple if out is None else isinstance(out, list | tuple)
    values: tuple[Any, ...] = (*given, *(call.outputs or [None] * len(plan.output_types)))
    ids = list(map(id, values))
    # An object that was given twice hides which of its places the kernel's argument came from.
    if any(ids.count(id(arg)) != 1 for arg in call.inputs):
        return None
    inputs = [ids.index(id(arg)) for arg in call.inputs]
    positions = variant.in_order(inputs, range(last, len(values)))
    flattened = {inputs[at] for at in call.flattened}

    conversions: list[tuple[int, _Convert]] = []
    for at in dict.fromkeys(positions):
        if type(values[at]) is Constant and not variant.constants:
            conversions.append((at, Constant.values))
        elif is_torch_tensor(values[at]) and not variant.target.gpu:
            conversions.append((at, _output_from_torch if at >= last else from_torch))
    shape, dtype = plan.output_types[0]
    result_shape = None
    if call.leading is not None:
        matrices = {at: (math.prod(call.leading), values[at].shape[-1]) for at in flattened}
        conversions += [(at, methodcaller("reshape", matrix)) for at, matrix in matrices.items()]
        if out is None:
            result_shape = (*call.leading, shape[-1])
        else:
            conversions.append((last, partial(as_matrix, variant.op, call.leading, is_output=True)))

    # A float that the kernel takes may change from call to call, unless `prepare` has seen it.
    free = () if variant.default.template.prepare else inputs
    floats = [(at, repr(x)) for at, x in enumerate(given) if type(x) in _FLOATS and at not in free]
    allocate = (
        partial(_allocate_all, plan) if has_sequence else partial(plan.allocate, shape, dtype)
    )
    return WarmCall(
        plan.kernel,
        allocate if out is None else None,
        result_shape,
        None if positions == list(range(len(values))) else positions,
        conversions,
        floats,
        has_sequence,
    )


def _allocate_all(plan: Plan) -> tuple[object, ...]:
    return tuple([plan.allocate(shape, dtype) for shape, dtype in plan.output_types])


def repeatable_call(variant: Variant, args: Arguments, packed: PackedCall) -> RepeatableCall | None:
    """Returns a call that a variant's kernel has made, unless the next must be dispatched too."""
    if _has_unknown_prepare(variant):
        return None
    params = () if variant.default.template.prepare else variant.signature.params
    free = [at for at, p in enumerate(params) if p.dtype == "float64" and type(args[at]) is float]
    return RepeatableCall(packed, args, free, variant.needs_zeros)


def _has_unknown_prepare(variant: Variant) -> bool:
    # A user's `prepare` may read an array's values, or supply one that was given too by chance.
    return bool(variant.default.template.prepare) and not variant.is_built_in


def _output_from_torch(tensor: Any) -> object:
    mark_written(tensor)
    return from_torch(tensor)


def kind_of(arg: Any) -> object:
    """Returns what dispatch can tell of an argument, but for a float's value, or None."""
    kind = type(arg)
    if kind is np.ndarray:
        return arg.shape, arg.dtype
    if kind is Constant or kind is DeviceArray:
        return arg.shape, arg.dtype, arg.device, kind
    if kind in _FLOATS:
        return kind
    if kind in _SCALARS or (kind is tuple and _SCALARS.issuperset(map(type, arg))):
        return repr(arg)  # which tells True from 1
    # Another subclass may have symbolic lengths, and a nested tensor has no shape.
    if kind.__name__ in ("Tensor", "Parameter") and is_torch_tensor(arg) and not arg.is_nested:
        return arg.shape, arg.dtype, arg.device, kind
    return None


def kinds_of(out: object) -> object:
    """Returns the `kind_of` each array in a list or a tuple, or None."""
    kinds = tuple(map(kind_of, out)) if isinstance(out, list | tuple) else (None,)
    return None if None in kinds else ("several", kinds)


def split_attrs(attrs: Params, inputs: Arguments) -> tuple[str, Arguments]:
    """Returns a key for the attrs, and the inputs with any arrays that were passed by name."""
    if _ATTR_TYPES.issuperset(map(type, attrs.values())):
        return repr(attrs), inputs
    key: list[object] = []
    for name, value in attrs.items():
        if type(value) not in _ATTR_TYPES and _is_any_array(value):
            inputs += (value,)
            key.append(name)
        else:
            key.append((name, value))
    return repr(key), inputs


def _is_any_array(value: object) -> bool:
    # pyopencl's arrays have no DLPack, and a dtype such as np.float32 has a `shape` too.
    return is_array(value) or (not isinstance(value, type) and bool(getattr(value, "shape", ())))


def distinct(values: Sequence[object], out: object) -> list[object]:
    """Returns the values, with a new object for each array or float that was given before."""
    seen, result = {id(out)}, []
    for value in values:
        if id(value) not in seen:
            seen.add(id(value))
        elif type(value) in _FLOATS:
            value = value * 1  # type: ignore[operator]
        elif isinstance(value, np.ndarray | DeviceArray) or is_torch_tensor(value):
            value = value.reshape(value.shape)
        result.append(value)
    return result


class CallCache:
    """A CallCache holds an operator's recent plans, warm calls and inline caches."""

    def __init__(self) -> None:
        self.plan_slot: Callable[..., list[Plan]] = lru_slots(MAX_CACHED_PLANS)
        # Calls read only these dicts, which are quicker than an LRU cache.
        self.warm: OrderedDict[CallKey, WarmCall] = OrderedDict()
        self.tensor_calls: OrderedDict[CallKey, tuple[TensorCall, ...]] = OrderedDict()
        # An entry goes when `_inline_cache` evicts the InlineCache that it came from.
        self.native: dict[Hashable, Callable[[Arguments], object]] = {}
        self._inline_cache = lru_cache(MAX_INLINE_CACHES)(
            partial(_new_inline_cache, self.native.pop)
        )

    def add_warm(self, keys: Sequence[CallKey], call: WarmCall) -> None:
        self.warm.update(dict.fromkeys(keys, call))
        while len(self.warm) > MAX_WARM_CALLS:
            self.warm.popitem(last=False)

    def add_tensor_call(self, key: CallKey, call: TensorCall) -> None:
        self.tensor_calls[key] = (call, *self.tensor_calls.get(key, ())[: MAX_TENSOR_CALLS - 1])
        while len(self.tensor_calls) > MAX_WARM_CALLS:
            self.tensor_calls.popitem(last=False)

    def add_native(self, context: Hashable, call: CachedCall) -> None:
        inline_cache = self._inline_cache(context)
        inline_cache.add(call)
        self.native[context] = inline_cache.run


def _new_inline_cache(remove: Callable[..., object], context: Hashable) -> InlineCache:
    inline_cache = InlineCache()
    weakref.finalize(inline_cache, remove, context, None).atexit = False
    return inline_cache
