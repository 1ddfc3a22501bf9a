"""tvmop's `defop`, which allows more than the registry's does."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import registry
from registry.operator import Operator
from registry.params import params_key, plain
from tensorc import ArgumentError

from ..tvm.autotvm.task.dispatcher import registrys_config
from ..tvm.autotvm.task.templates import Function, standing_for

# The axes of each definition so far, by the operator, the target and the function's place.
_definitions: dict[tuple[str, ...], list[str]] = {}


def defop(
    name: str,
    target: str | None = None,
    auto_broadcast: bool = False,
    *,
    attrs: Any = (),
    attrs_valid: Function | None = None,
    reference: Function | None = None,
    options: Mapping[str, Any] | None = None,
    **given: Any,
) -> Callable[[Function], Operator]:
    """An axis may hold any objects, such as functions. They are known by their names."""
    lists = {axis: v if isinstance(v, list | tuple | range) else [v] for axis, v in given.items()}
    objects = {axis: _by_name(values) for axis, values in lists.items() if not _is_plain(values)}
    axes = {axis: list(objects.get(axis, values)) for axis, values in lists.items()}
    # tvmop's "cuda" is its other word for "gpu".
    kind = "gpu" if target == "cuda" else target or "cpu"

    def originals(values: Mapping[str, Any]) -> dict[str, Any]:
        return {n: _original(value, objects.get(n), lists.get(n)) for n, value in values.items()}

    def is_valid(**values: Any) -> object:
        return attrs_valid is None or attrs_valid(**originals(values))

    def decorate(function: Function) -> Operator:
        if isinstance(function, Operator):  # decorators are stacked
            function = inspect.unwrap(function.templates[-1].function)

        def run(**values: Any) -> Any:
            with registrys_config():
                return function(**originals(values))

        template = standing_for(function, run, _unique_name(name, kind, function, axes))
        vars(template)["__signature__"] = _bare(inspect.signature(function))
        define = registry.defop(
            name, kind, auto_broadcast, attrs, is_valid, reference, options, **axes
        )
        return define(template)

    return decorate


def _is_plain(values: Any) -> bool:
    try:
        plain("", tuple(values))
    except ArgumentError:
        return False
    return True


def _by_name(values: Any) -> dict[str, Any]:
    names = [str(getattr(value, "__name__", type(value).__name__)) for value in values]
    if len(set(names)) < len(names):
        names = [f"{name}{at}" for at, name in enumerate(names)]
    return dict(zip(names, values, strict=True))


def _original(value: Any, objects: Mapping[str, Any] | None, listed: Any) -> Any:
    """The value as it was listed: the registry has a name for an object, and a tuple for a list."""
    if objects is not None:
        return objects[value]
    lists = (one for one in listed or () if isinstance(one, list) and plain("", one) == value)
    return next(lists, value)


def _unique_name(op: str, target: str, function: Function, axes: Mapping[str, Any]) -> str:
    """In tvmop, defining a function again with other axes adds to an operator."""
    known = _definitions.setdefault((op, target, function.__module__, function.__name__), [])
    key = params_key({axis: plain(axis, values) for axis, values in axes.items()})
    if key not in known:
        known.append(key)
    at = known.index(key)
    return f"{function.__name__}_{at + 1}" if at else function.__name__


def _bare(signature: inspect.Signature) -> inspect.Signature:
    """Without annotations, which might not survive being sent to a child."""
    parameters = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    return inspect.Signature(parameters)
