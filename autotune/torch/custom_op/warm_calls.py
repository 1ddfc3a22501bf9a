"""A call on CPU tensors is checked in Python once, and then repeated natively.

A warm call is kept only if nothing but autograd stood between it and the CPU kernel, and its checks
fail unless that still holds. So whoever finds one may skip the dispatcher.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from autotune.torch.memory import address_to_read, empty_on_cpu, layout_guard, storage_address
from registry import databases
from registry.operator import Operator
from registry.warm_calls import RepeatableCall
from tensorc.runtime import Array, Operand, TensorCall, address, from_torch, tensor_call, threads

from . import internals
from .internals import PLAIN_TYPES, Arguments, Attrs, Outputs, count_dispatch_modes

MAX_SPELLINGS = 1024
# A smaller view is copied. The kernel may read a larger one in place, at the cost of a compilation.
MIN_VIEW_BYTES = 1 << 16


class WarmCalls:
    """WarmCalls finds and adds one custom op's calls, in the cache of the operator that it runs."""

    def __init__(self, normalize: Callable[[Attrs], Attrs | None]) -> None:
        self._normalize = normalize
        # The dispatcher rewrites attrs, so a caller and a kernel may spell the same ones otherwise.
        self._spellings: dict[str, str] = {}

    def run(self, op: Operator, args: Arguments, attrs: Attrs) -> Outputs | None:
        """Returns the outputs of a call like an earlier one, or else None."""
        if count_dispatch_modes():  # Dynamo's guard overlooks some, such as that of `make_fx`.
            return None
        while args and args[-1] is None:  # as the dispatcher drops them
            args = args[:-1]
        known = op.current_cache().tensor_calls
        try:
            calls = known.get(self._key(args, attrs), ())
        except (RuntimeError, TypeError):  # a nested tensor's shape, or a symbolic one
            return None
        for call in calls:
            if outputs := call(args):
                return outputs
        return None

    def accept(self, attrs: Attrs) -> None:
        """Lets calls with these attrs be warm. The dispatcher must have taken them."""
        if (text := repr(attrs)) not in self._spellings:
            if len(self._spellings) >= MAX_SPELLINGS:
                self._spellings.clear()
            if (normal := self._normalize(attrs)) is not None:
                self._spellings[text] = repr(sorted(normal.items())) if normal else ""

    def key(self, args: Arguments, attrs: Attrs) -> tuple[object, ...] | None:
        """Returns the key to keep a call under, or None if it can't be warm."""
        self.accept(attrs)
        is_known = not attrs or repr(attrs) in self._spellings
        return self._key(args, attrs) if is_known and internals.dispatches_plainly(args) else None

    def _key(self, args: Sequence[torch.Tensor], attrs: Attrs) -> tuple[object, ...]:
        spelling = self._spellings.get(repr(attrs)) if attrs else ""
        key: list[object] = [self, spelling, threads.count(), databases.generation]
        for arg in args:
            kind = type(arg)
            key.append(arg.shape if kind in PLAIN_TYPES else arg if kind is int else kind)
        return tuple(key)


def is_copied(tensor: torch.Tensor) -> bool:
    """Returns whether a kernel gets a contiguous copy of a CPU tensor."""
    if tensor.is_contiguous():
        return False
    return bool(tensor.nbytes < MIN_VIEW_BYTES or tensor.stride(-1) != 1 or tensor.ndim < 2)


def as_operand(arg: object) -> object:
    """Returns an argument as an operator takes it, and as a new object if it may vary."""
    if not isinstance(arg, torch.Tensor):
        return arg * 1 if type(arg) is float else arg
    tensor = arg.detach() if arg.requires_grad else arg
    if not tensor.is_cpu:
        return tensor
    array = from_torch(tensor)  # which refuses one that can't be read
    return from_torch(tensor.contiguous()) if is_copied(tensor) else array


def native_call(
    call: RepeatableCall,
    given: Sequence[tuple[object, object]],
    outputs: Sequence[tuple[torch.Tensor, object]],
) -> TensorCall | None:
    """Returns what repeats a call, or None if its kernel took an array that wasn't given.

    Args:
        call: What the operator did.
        given: Each argument, with what `as_operand` made of it.
        outputs: The same for each output.
    """
    pairs = [*given, *outputs]
    places = {id(operand): at for at, (_, operand) in enumerate(pairs)}
    operands: list[Operand] = []
    allocated: dict[int, Operand] = {}
    for index, taken in enumerate(call.args):
        if index in call.free_floats and id(taken) in places:
            operands.append(Operand(index, places[id(taken)], 0, None))
        elif isinstance(taken, np.ndarray):
            at = places.get(id(taken), places.get(id(taken.base)))
            if at is None or not _is_same_memory(taken, pairs[at][1]):
                return None
            tensor = pairs[at][0]
            if at >= len(given):
                allocate = _allocator(tensor, call.needs_zeros)
                allocated[at] = Operand(index, None, taken.itemsize, allocate)
            else:
                copy = _contiguous if is_copied(tensor) else None
                operands.append(Operand(index, at, taken.itemsize, copy))
    if len(allocated) != len(outputs):
        return None
    free = {one.position for one in operands}
    checks = [_check_of(arg, at in free) for at, (arg, _) in enumerate(given)]
    made = [allocated[at] for at in sorted(allocated)]
    return tensor_call(call.packed, checks, made, operands, address_to_read)


def _is_same_memory(view: Array, array: object) -> bool:
    """Returns whether a view, such as a reshaped one, starts where its array does."""
    if not isinstance(array, np.ndarray):
        return False
    return view.size > 0 and view.dtype == array.dtype and address(view) == address(array)


def _contiguous(tensor: torch.Tensor) -> torch.Tensor:
    """Copies a view, unless its storage was freed: PyTorch would crash, and the call declines."""
    return tensor.contiguous() if storage_address(tensor) else tensor


def _allocator(like: torch.Tensor, needs_zeros: bool) -> Callable[[], object]:
    if needs_zeros:
        return partial(torch.zeros, like.shape, dtype=like.dtype, device="cpu")
    return partial(empty_on_cpu, tuple(like.shape), like.stride(), like.dtype)


def _check_of(arg: object, is_free: bool) -> Callable[[object], bool]:
    """Returns a test of what the key leaves out. That has each type, and an integer's value."""
    if isinstance(arg, torch.Tensor):
        return layout_guard([arg])  # which compares the thread's dispatch keys too
    if is_free or arg is None or type(arg) is int:
        return partial(type.__instancecheck__, type(arg))
    text = repr(arg)  # which tells -0.0 from 0.0
    return lambda other: repr(other) == text
