"""A ConstantKernel packs each constant once, and gives the packed copies to its main kernel."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from numbers import Integral
from typing import Any

from tensorc.errors import ArgumentError

from .abi import Artifact, Signature
from .arguments import wrong_count
from .constant import STAND_IN, VALUES, Constant
from .cpu.inline_cache import CachedCall, InlineCache, Selector, with_selectors
from .devices import describe_array
from .kernel import Kernel, TimingPlan, Timings
from .packer import Packer
from .sizes import Shape, bind_sizes


class ConstantKernel(Kernel):
    """A ConstantKernel takes its template's own arguments, some of which are `Constant`s.

    A plain array may stand in a constant's place, and is then packed again on each call.

    Attributes:
        main: The kernel that does the rest of the work. It takes what `arguments` returns.
    """

    def __init__(self, artifact: Artifact, main: Kernel, packers: Sequence[Kernel]) -> None:
        super().__init__(artifact, main.get_source)
        self.default_source, self.main = main.default_source, main
        self._signature = artifact.call_signature
        self._packers = [
            Packer(packing, kernel, packing.is_copy and packing.inputs[0] in artifact.unread)
            for packing, kernel in zip(artifact.packings, packers, strict=True)
        ]
        self._needs_sizes = any(packing.sizes for packing in artifact.packings)
        self._sizes = lru_cache(maxsize=64)(partial(_sizes, self._signature))
        self._inline_cache = InlineCache()

    def __call__(self, *args: object, **options: object) -> None:
        if options:  # a GPU's stream
            self.main(*self.arguments(args), **options)
        elif not self._inline_cache.run(args):
            self.call_and_describe(args)

    def call_and_describe(self, args: tuple[object, ...]) -> CachedCall | None:
        if call := self._inline_cache.run(args):
            return call
        call = self.main.call_and_describe(tuple(self.arguments(args)))
        given = tuple(at for at, arg in enumerate(args) if isinstance(arg, Constant))
        if call is None or given != self.artifact.constants:
            return None
        call = with_selectors(call, Constant, len(args), self._selectors(args))
        self._inline_cache.add(call)
        return call

    def time_evaluator(self, *args: Any, **options: Any) -> Callable[..., Timings]:
        timer = self.main.time_evaluator(*args, **options)
        return lambda *arrays, **more: timer(*self.arguments(arrays), **more)

    def arguments(self, args: Sequence[object]) -> list[object]:
        """Returns the main kernel's arguments: these with no `Constant`, and the packed copies."""
        try:
            if len(args) != len(self._signature.params):
                raise wrong_count(self._signature, len(args))
            packed = [
                packer.packed([args[at] for at in packer.packing.inputs], sizes)
                for packer, sizes in zip(self._packers, self._packing_sizes(args), strict=True)
            ]
            return [*map(self._unwrapped, range(len(args)), args), *packed]
        except ArgumentError as error:
            raise ArgumentError(f"{self.entry_name}: {error}") from error.__cause__

    def _unwrapped(self, at: int, arg: object) -> object:
        if not isinstance(arg, Constant):
            return arg
        if (param := self._signature.params[at]).is_output:
            raise ArgumentError(f"{param.name}: a constant can't be an output")
        return arg.table[STAND_IN] if at in self.artifact.unread else arg.values()

    def _packing_sizes(self, args: Sequence[object]) -> list[list[int]]:
        sizes = self._sizes(*map(_shape, args)) if self._needs_sizes else {}
        return [[sizes[name] for name in packer.packing.sizes] for packer in self._packers]

    def _selectors(self, args: Sequence[object]) -> list[Selector]:
        """Says where the inline cache finds each of the main kernel's arguments."""
        selectors: list[Selector] = [(None, at) for at in range(len(args))]
        for at in self.artifact.constants:
            selectors[at] = STAND_IN if at in self.artifact.unread else VALUES, at
        for packer, sizes in zip(self._packers, self._packing_sizes(args), strict=True):
            selectors.append((packer.key(sizes), *packer.packing.inputs))
        return selectors

    def _time(self, plan: TimingPlan, device: object, /, *args: object) -> Timings:
        return self.main._time(plan, device, *self.arguments(args))


def _sizes(signature: Signature, *shapes: Shape) -> dict[str, int]:
    named = zip(signature.params, shapes, strict=True)
    telling = [s if p.shape is not None or p.name in signature.sizes else None for p, s in named]
    return bind_sizes(signature, telling)


def _shape(arg: object) -> Shape:
    if shape := getattr(arg, "shape", None):  # which is quicker than asking DLPack
        return tuple(shape)
    if isinstance(arg, Integral):
        return int(arg)
    described = describe_array(arg)
    return tuple(described[2]) if described else None
