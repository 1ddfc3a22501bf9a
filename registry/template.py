"""A Template is a function that `defop` decorated, and an Instance is what running it gives."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tensorc import Target, te
from tensorc.analysis import read_arguments
from tensorc.frontend import PrimFunc, Var
from tensorc.runtime import Signature

from .errors import OperatorError
from .params import CONSTANT, Params, plain
from .space import Config, running_config

if TYPE_CHECKING:
    from tensorc.driver import Compilation

    from .hoisting import HoistedSchedule

BUILTIN = "ops"  # the namespace of the built-in operators

# It maps a call's inputs, `out` and attrs to the inputs and attrs that the call stands for.
_Prepare = Callable[[Sequence[object], object, Params], tuple[Sequence[object], Params]]


@dataclass(frozen=True, eq=False)
class Template:
    """A Template is one algorithm for an operator. `defop` describes its fields."""

    op: str
    name: str  # tells this algorithm from the operator's others, in records too
    function: Callable[..., Any]
    target: str
    axes: Mapping[str, tuple[object, ...]]
    attrs: tuple[str, ...]
    attrs_valid: Callable[..., object] | None
    reference: Callable[..., object] | None
    broadcast: bool | tuple[str, ...]
    requires: Callable[[Target], object] | None
    suits: Callable[[Params], object] | None
    fast_math: bool = False
    prepare: _Prepare | None = None
    leading: Callable[[Params], Sequence[int]] | None = None
    optional: tuple[str, ...] = ()  # the axes that params leave out while they have their default
    constant: tuple[str, ...] = ()  # the inputs that it is written to have as constants
    plain: Callable[..., object] | None = None  # what `grad` differentiates, if not `function`

    @property
    def functions(self) -> list[Callable[..., object]]:
        """Lists the user's functions whose results a variant keeps."""
        kept = self.function, self.attrs_valid, self.requires, self.suits, self.plain
        return [function for function in kept if function]

    def is_for(self, kind: str) -> bool:
        return self.target in (kind, "any") or (self.target == "gpu" and kind != "cpu")

    def serves(self, target: Target) -> bool:
        return self.is_for(target.kind) and (self.requires is None or bool(self.requires(target)))

    def combinations(self, given: Params) -> Iterator[Params]:
        """Yields each valid set of axis values that agrees with `given`."""
        if not given.keys() <= self.axes.keys():
            return
        choices = [
            self._matching_values(name, plain(name, given[name])) if name in given else listed
            for name, listed in self.axes.items()
        ]
        for values in itertools.product(*choices):
            params = dict(zip(self.axes, values, strict=True))
            if self.attrs_valid is None or self.attrs_valid(**params):
                yield {name: v for name, v in params.items() if not self._is_implied(name, v)}

    def _is_implied(self, axis: str, value: object) -> bool:
        return axis in self.optional and repr(value) == repr(self.axes[axis][0])

    def with_defaults(self, params: Params) -> dict[str, Any]:
        """Returns the value of every axis, even of the optional ones that the params leave out."""
        axes = self.axes_in(params)
        return {**axes, **{n: self.axes[n][0] for n in self.optional if n not in axes}}

    @property
    def takes_constants(self) -> bool:
        """Says whether its params can list constants. If not, it reads them as plain arrays."""
        return CONSTANT not in self.axes

    def constants_in(self, params: Params) -> tuple[str, ...]:
        return tuple(params.get(CONSTANT, ())) if self.takes_constants else ()

    def axes_in(self, params: Params) -> Params:
        """Returns the params without their list of constants."""
        return {n: v for n, v in params.items() if n != CONSTANT or not self.takes_constants}

    def _matching_values(self, axis: str, value: object) -> Sequence[object]:
        """Returns the listed value that equals `value`, if any. An attr's needn't be listed."""
        if equal := [listed for listed in self.axes[axis] if listed == value]:
            same_type = [listed for listed in equal if type(listed) is type(value)]
            return (same_type or equal)[:1]
        return [value] if axis in self.attrs else []

    def accepts(self, params: Params) -> bool:
        params = self.with_defaults(params)
        return params.keys() == self.axes.keys() and any(True for _ in self.combinations(params))

    @property
    def default_attrs(self) -> Params:
        return {name: self.axes[name][0] for name in self.attrs}

    def reference_for(
        self, params: Params, sizes: Mapping[str, int]
    ) -> Callable[..., object] | None:
        """Returns what a variant's kernels are checked against, or None for its plain compute."""
        return self.reference

    def in_symbol(self, value: object) -> object:
        """Returns an axis's value as an exported function's name should have it."""
        return value

    def run(
        self, params: Params, target: Target, config: Config, compute_only: bool = False
    ) -> Instance:
        """Runs the function. With `compute_only`, tensors that come alone get plain loops."""
        arguments = self.with_defaults(params)
        if "fallback" in inspect.signature(self.function).parameters:
            arguments["fallback"] = config.is_fallback
        token = running_config.set(config)
        try:
            with target:
                result = self.function(**arguments)
                if _is_argument_list(result):
                    result = _schedule(result, config, compute_only)
        finally:
            running_config.reset(token)
        constants = () if compute_only else self.constants_in(params)
        match result:
            case (te.Schedule() as schedule, [*args]):
                return Instance(self, target, config, schedule, args, constants)
            case PrimFunc():
                return Instance(self, target, config, result.schedule, result.args, constants)
        raise OperatorError(
            f"the template {self.name!r} must return (schedule, [arguments]), a prim_func, or a "
            f"list of its inputs and outputs, not {result!r}"
        )


def _is_argument_list(result: object) -> bool:
    return (
        isinstance(result, list | tuple)
        and all(isinstance(arg, te.Tensor | Var) for arg in result)
        and bool(_computed(result))
    )


def _computed(args: Sequence[te.Tensor | Var]) -> list[te.Tensor]:
    return [arg for arg in args if isinstance(arg, te.Tensor) and arg.is_computed]


def _schedule(
    args: Sequence[te.Tensor | Var], config: Config, compute_only: bool
) -> tuple[te.Schedule, Sequence[te.Tensor | Var]]:
    if compute_only:
        config.decisions = {}
        return te.create_schedule(_computed(args)), args
    from .scheduling import autoschedule

    return autoschedule(args)


@dataclass(frozen=True, eq=False)
class Instance:
    """An Instance is a template's schedule and arguments under one config."""

    template: Template
    target: Target
    config: Config
    schedule: te.Schedule
    args: Sequence[te.Tensor | Var]
    constants: tuple[str, ...] = ()  # the names of the inputs that never change

    @property
    def is_generated(self) -> bool:
        """Says whether the rules make the schedule, though the template may then adjust it."""
        return self.config.decisions is not None

    @cached_property
    def signature(self) -> Signature:
        return read_arguments(self.args, self.template.broadcast).signature

    def compile(
        self, sizes: Mapping[str, int] | None = None, use_schedule_cache: bool = False
    ) -> Compilation:
        """Lowers the schedule for these sizes, or with None for any."""
        from tensorc.driver import Compilation

        name, broadcast = self.template.op, self.template.broadcast
        options = sizes, broadcast, use_schedule_cache, self.template.fast_math
        if not self.constants:
            return Compilation(self.schedule, self.args, self.target, name, *options)
        from .hoisting import HoistedCompilation

        return HoistedCompilation(self.hoisted(sizes), self.target, name, *options)

    def hoisted(self, sizes: Mapping[str, int] | None = None) -> HoistedSchedule:
        """Returns the schedule without the work that depends only on constants."""
        from .hoisting import HoistedSchedule

        broadcast, only_roots = self.template.broadcast, bool(self.template.constant)
        parts = self.schedule, self.args, self.constants
        return HoistedSchedule(*parts, broadcast, sizes or {}, only_roots)
