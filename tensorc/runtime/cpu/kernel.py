"""A CPU kernel checks its arguments, packs them into words, and calls its machine code."""

import ctypes
import operator
import struct
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from tensorc import dtypes
from tensorc.errors import ArgumentError
from tensorc.runtime.abi import HOST_CALL, Artifact, Signature
from tensorc.runtime.arguments import (
    all_sizes,
    checked_array,
    outputs_overlap,
    scalar_word,
    wrong_count,
)
from tensorc.runtime.arrays import Array, address, may_overlap
from tensorc.runtime.host_calls import callback_address
from tensorc.runtime.kernel import Kernel, TimingPlan, Timings
from tensorc.runtime.rotation import Rotation
from tensorc.runtime.sizes import Shape
from tensorc.runtime.views import BuildTwin, Positions, Twins, outer_strides
from tensorc.support import COMPILE_LOCK
from tensorc.target import Target

from .inline_cache import CachedCall, InlineCache, describe_call
from .library import LoadedObject, native_function, runtime_addresses
from .tensor_call import PackedCall

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p)  # Calling one releases the GIL.

# The words; the arrays that they point into, which must outlive the call; the (output, copy) pairs
# to copy back after it; and any twin that the words are for. A plain tuple, as each call makes one.
Packed: TypeAlias = tuple[bytes, list[Array], list[tuple[Array, Array]], "CpuKernel | None"]


class CpuKernel(Kernel):
    """A CpuKernel checks a call in Python once, and its inline cache repeats it natively."""

    default_source = "ll"

    def __init__(
        self,
        artifact: Artifact,
        source: Callable[[str], str] | None = None,
        build_twin: BuildTwin | None = None,
    ) -> None:
        super().__init__(artifact, source)
        self._packer = ArgumentPacker(
            artifact.signature, build_twin and Twins(build_twin, CpuKernel)
        )
        self._entry: Any = None
        self._inline_cache = InlineCache()
        self._calls_host = artifact.calls_host

    def __call__(self, *args: object) -> None:
        if not self._inline_cache.run(args):
            self._check_and_call(args)

    def call_and_describe(self, args: tuple[object, ...]) -> CachedCall | None:
        return self._inline_cache.run(args) or self._check_and_call(args)

    def call_and_pack(self, args: tuple[object, ...]) -> PackedCall | None:
        words, passed, copy_back, twin = self._pack(args)
        kernel = twin or self
        entry = kernel._entry or kernel._load()
        if self._packer.has_nothing_to_write(passed) and not self._calls_host:
            return None  # An empty tensor's other lengths may be huge, and loops would count them.
        if status := entry(words):
            raise kernel._failure(status, self._packer.sizes_in(words))
        for output, copy in copy_back:
            output[...] = copy
        # A cached call that fails is made again, which a host function would notice.
        if self._calls_host or not all(map(operator.is_, passed, args)):
            return None
        return entry, words

    def _check_and_call(self, args: tuple[object, ...]) -> CachedCall | None:
        if (packed := self.call_and_pack(args)) is None:
            return None
        if call := describe_call(packed[0], self.artifact.signature, args, packed[1]):
            self._inline_cache.add(call)
        return call

    def _time(
        self, plan: TimingPlan, device: object, *args: object, rotation: Rotation | None = None
    ) -> Timings:
        words, _alive, copy_back, twin = self._pack(args)
        kernel = twin or self
        entry = kernel._entry or kernel._load()
        timer: Callable[..., int] = partial(native_function("tensorc_time"), entry, words)
        if rotation:
            timer = rotation.timer(entry, words)

        def run(calls: int) -> float:
            seconds = ctypes.c_double()
            if status := timer(calls, seconds):
                raise kernel._failure(status, self._packer.sizes_in(words))
            return seconds.value

        timings = plan.measure(run)
        for output, copy in copy_back:
            output[...] = copy
        return timings

    def _load(self) -> Any:
        with COMPILE_LOCK:
            self._entry = self._entry or link(self.artifact)
        return self._entry

    def _pack(self, args: tuple[object, ...]) -> Packed:
        try:
            return self._packer.pack(args)
        except ArgumentError as error:
            raise ArgumentError(f"{self.entry_name}: {error}") from error.__cause__


class ArgumentPacker:
    """An ArgumentPacker turns arguments into words, and copies any array that breaks the ABI."""

    def __init__(self, signature: Signature, twins: Twins[CpuKernel] | None = None) -> None:
        self._signature, self._twins = signature, twins
        params = signature.params
        self._slots = [
            (index, param, None if param.shape is None else dtypes.to_numpy(param.dtype))
            for index, param in enumerate(params)
        ]
        tensors = [i for i, param in enumerate(params) if param.shape is not None]
        self._outputs = [i for i in tensors if params[i].is_output]
        self._input_output_pairs = [
            (i, o) for i in tensors if i not in self._outputs for o in self._outputs
        ]
        self._layout = struct.Struct(f"={len(params) + len(signature.sizes)}Q")
        self._sizes = lru_cache(maxsize=64)(partial(all_sizes, signature))

    def pack(self, args: tuple[Any, ...]) -> Packed:
        if len(args) != len(self._slots):
            raise wrong_count(self._signature, len(args))
        values = list(args)
        words = [0] * len(args)
        shapes: list[Shape] = [None] * len(args)
        may_need_copy = []
        for index, param, dtype in self._slots:
            value = values[index]
            try:
                if dtype is None:
                    words[index] = scalar_word(value, param.dtype)
                    if param.name in self._signature.sizes:
                        shapes[index] = int(value)
                    continue
                if not (type(value) is np.ndarray and value.dtype is dtype and value.flags.carray):
                    value = values[index] = checked_array(value, param, dtype)
                    may_need_copy.append((index, param, dtype))
            except ArgumentError as error:
                raise ArgumentError(f"{param.name}: {error}") from error.__cause__
            words[index] = address(value)
            shapes[index] = value.shape
        sizes = self._sizes(*shapes)
        if len(self._outputs) > 1:
            for a, b in combinations(self._outputs, 2):
                if may_overlap(values[a], values[b]):
                    raise outputs_overlap(self._signature, a, b)

        in_place: Positions = ()
        twin, copy_back = None, []
        views = {i: s for i, _, dtype in may_need_copy if (s := _view_strides(values[i], dtype))}
        if views and self._twins:
            in_place, twin = self._twins.find({i: values[i].nbytes for i in views}) or ((), None)
        for index, param, dtype in may_need_copy:
            if index in in_place:
                continue
            array = values[index]
            if not (array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned):
                values[index] = np.array(array, dtype, order="C")
                words[index] = address(values[index])
                if param.is_output:
                    copy_back.append((array, values[index]))
        for i, o in self._input_output_pairs:
            if i in in_place or o in in_place:
                overlaps = may_overlap(values[i], values[o])
            else:  # Both are contiguous now, so comparing their ends is exact.
                overlaps = -values[i].nbytes < words[i] - words[o] < values[o].nbytes
            if overlaps:
                copy = values[i] = values[i].copy()
                words[i], views[i] = address(copy), [n // copy.itemsize for n in copy.strides[:-1]]
        packed = self._layout.pack(*words, *sizes)
        if strides := [stride for i in in_place for stride in views[i]]:
            packed += struct.pack(f"={len(strides)}Q", *strides)
        return packed, values, copy_back, twin

    def has_nothing_to_write(self, arrays: list[Array]) -> bool:
        for at in self._outputs:  # `any` would cost each call a microsecond.
            if arrays[at].size:
                return False
        return bool(self._outputs)

    def sizes_in(self, words: bytes) -> dict[str, int]:
        values = self._layout.unpack_from(words)[len(self._slots) :]
        return dict(zip(self._signature.sizes, values, strict=True))


def _view_strides(array: Array, dtype: np.dtype[np.generic]) -> list[int] | None:
    """Returns the strides for a twin, unless the array needs none or must be copied anyway."""
    if array.flags.c_contiguous or not array.flags.aligned or array.dtype != dtype:
        return None
    return outer_strides(array.shape, array.strides, array.itemsize)


def link(artifact: Artifact) -> Any:
    """Loads the code, and returns its entry as a ctypes function."""
    Target(artifact.target).check_runs_here()
    imports = runtime_addresses()
    if artifact.calls_host:
        imports = imports | {HOST_CALL: callback_address()}
    code = LoadedObject(artifact.code, [artifact.symbol], imports)
    entry: Any = _Entry(code.addresses[artifact.symbol])
    entry.code = code  # A cached call may outlive the kernel.
    return entry
