"""`defop` defines operators, and the catalog holds all that this process has defined."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorc.frontend import remember_sources
from tensorc.target import GPU_KINDS

from .errors import OperatorError
from .operator import Operator
from .params import CONSTANT, plain
from .template import BUILTIN, Template

BUILTIN_FOLDER = Path(__file__).resolve().parents[1] / BUILTIN
TARGETS = ("cpu", "gpu", "any", *GPU_KINDS)

# The key is the namespace's path and the operator's name, since two files may have one name.
_operators: dict[tuple[str, str], Operator] = {}


def defop(
    name: str,
    target: str = "cpu",
    auto_broadcast: bool = False,
    attrs: Collection[str] = (),
    attrs_valid: Callable[..., object] | None = None,
    reference: Callable[..., object] | None = None,
    options: Mapping[str, Any] | None = None,
    **axes: object,
) -> Callable[[Callable[..., object]], Operator]:
    """Returns a decorator that registers a function as a template of an operator.

    The function takes a value for each axis, and returns `(schedule, [arguments])`, a
    `prim_func`, or the arguments alone, for which `autoschedule` makes the schedule and its knobs.
    Templates with one `name` are algorithms for the same operator, and the decorator returns that
    operator.

    The keys of `options` are these:

    - `"broadcast": ["B"]` is `auto_broadcast` for only the named sizes.
    - `"requires": lambda target: ...` lets the template decline a target.
    - `"suits": lambda values: ...` makes it the default for the sizes and axis values that it
        suits, and leaves it out for all others.
    - `"fast_math": True` lets a GPU use its quicker and less exact float32 functions.
    - `"prepare": lambda inputs, out, attrs: (inputs, attrs)` rewrites a call before dispatch.
    - `"constant": ["W"]` keeps the template for calls in which those inputs are constants, where
        it goes first. Its root stages that read only constants run once for each constant.
    - `"leading": lambda attrs: [0]` lets the matrices at these positions among the inputs, and the
        one output, have any leading dimensions in place of their rows. The first input sets them.
    - `"optional": ["bias"]` names axes that a variant's params leave out while they have their
        first value. So an operator can gain an axis, and keep its records and exported symbols.
    - `"plain": function` takes the axes too, and returns the same arguments as plain computes.
        `grad` differentiates those, where the template is a script or is shaped for its schedule.

    Args:
        name: The operator's name.
        target: "cpu", "gpu" for every GPU back end, "any" for both, or one back end such as "cuda".
        auto_broadcast: Whether an input's dimension of length 1 broadcasts, as in NumPy.
        attrs: The axes that a call chooses by keyword. Each one's first value is its default, and
            a call may also pass a value that isn't listed.
        attrs_valid: A function of the axis values, by name, that says whether they go together.
        reference: A function of the inputs as NumPy arrays that returns the right outputs. Without
            it, tuning checks each config against the unscheduled compute.
        options: Less common settings, as listed above.
        **axes: The compile-time axes, each with its list of values. Every combination of values
            is a variant with kernels of its own.

    Raises:
        OperatorError: If an argument is invalid, or the function doesn't take the axes.
    """
    if not isinstance(name, str) or not name.strip():
        raise OperatorError(f'defop needs a name, as in @defop(name="relu"), not {name!r}')

    def check(ok: bool, problem: str) -> None:
        if not ok:
            raise OperatorError(f"{name}: {problem}")

    values = {axis: _axis_values(axis, given) for axis, given in axes.items()}
    attr_names = _names(attrs)
    options = dict(options or {})
    broadcast_sizes = _names(options.pop("broadcast", ()))
    broadcast = bool(auto_broadcast) or broadcast_sizes
    fast_math = options.pop("fast_math", False)
    constant = _names(options.pop("constant", ()))
    optional = _names(options.pop("optional", ()))
    roles = "leading", "plain", "prepare", "requires", "suits"
    hooks = {role: options.pop(role, None) for role in roles}
    hooks |= {"attrs_valid": attrs_valid, "reference": reference}
    target = "cpu" if target == "llvm" else target
    check(target in TARGETS, f"the target {target!r} isn't one of {', '.join(TARGETS)}")
    known = "'broadcast', 'constant', 'fast_math', 'leading', 'optional', 'plain', 'prepare'"
    check(not options, f"unknown options {list(options)}; try {known}, 'requires' or 'suits'")
    check(isinstance(fast_math, bool), f"fast_math must be True or False, not {fast_math!r}")
    for axis, listed in values.items():
        check(axis not in ("out", "fallback"), f"an axis can't be called {axis!r}")
        check(bool(listed), f"the axis {axis!r} has no values")
    for attr in attr_names:
        check(attr in values, f"attrs names {attr!r}, which isn't an axis")
    check(not (constant and CONSTANT in values), f"{CONSTANT!r} is both an axis and an option")
    for axis in optional:
        check(axis in values, f"the option 'optional' names {axis!r}, which isn't an axis")
    for role, hook in hooks.items():
        check(hook is None or callable(hook), f"{role} must be a function")

    def decorate(function: Callable[..., object]) -> Operator:
        if isinstance(function, Operator):  # decorators are stacked
            function = function.templates[-1].function
        check(inspect.isfunction(function), f"defop decorates a function, not {function!r}")
        remember_sources(function)  # its scripts are parsed later, when it runs
        signature = inspect.signature(function)
        fallback = {"fallback": None} if "fallback" in signature.parameters else {}
        try:
            signature.bind(**values, **fallback)
        except TypeError as error:
            raise OperatorError(
                f"{name}: the template must take the axes {list(values)}, but: {error}"
            ) from None
        identity = name, function.__name__, function, target, values, attr_names
        template = Template(*identity, broadcast=broadcast, fast_math=fast_math, **hooks)
        return register(replace(template, optional=optional, constant=constant))

    return decorate


def _axis_values(axis: str, given: object) -> tuple[object, ...]:
    listed = given if isinstance(given, list | tuple | range) else [given]
    return tuple(plain(axis, value) for value in listed)


def _names(given: Collection[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def register(template: Template) -> Operator:
    """Adds a template to the operator of its name, which it creates if need be, and returns it."""
    namespace, path = namespace_of(template.function)
    key = path, template.op
    operator = _operators.get(key)
    if operator is None or type(operator) is not Operator:  # one that `jit` made is replaced
        operator = _operators[key] = Operator(namespace, [template])
        return operator

    # Records tell templates by name, so a name that is taken is qualified.
    module = template.function.__module__
    if (old := _namesake(template, operator.templates)) and old.function.__module__ != module:
        template = replace(template, name=f"{module.partition('.')[2]}.{template.name}")
    if any(t.name == template.name and _targets_overlap(t, template) for t in operator.templates):
        template = replace(template, name=f"{template.name}.{template.target}")

    if (old := _namesake(template, operator.templates)) is None:
        operator.add(template)
        return operator
    # The function was defined again, as in a notebook. Whoever holds the old operator keeps it.
    _operators[key] = Operator(namespace, [template if t is old else t for t in operator.templates])
    return _operators[key]


def define(path: str, operator: Operator) -> Operator:
    """Lists a whole operator, in place of any that the file or package has under its name."""
    _operators[path, operator.name] = operator
    return operator


def unlisted(operator: Operator) -> Operator:
    """Takes an operator off the catalog, so that only those who import it can find it."""
    del _operators[next(key for key, one in _operators.items() if one is operator)]
    return operator


def defined() -> list[Operator]:
    return list(_operators.values())


def _namesake(template: Template, others: Sequence[Template]) -> Template | None:
    return next((t for t in others if (t.name, t.target) == (template.name, template.target)), None)


def _targets_overlap(a: Template, b: Template) -> bool:
    """Returns whether one is for several back ends and the other for some of those."""
    return a.target != b.target and (a.is_for(b.target) or b.is_for(a.target))


def namespace_of(function: Callable[..., object]) -> tuple[str, str]:
    """Returns the name and the path of the top-level package or file that defines a function."""
    top = (function.__module__ or "__main__").partition(".")[0]
    module = sys.modules.get(top)
    if module is not None and top == "__main__" and module.__package__:
        top = module.__package__.partition(".")[0]  # run with `python -m package.module`
        module = sys.modules.get(top)
    if folders := list(getattr(module, "__path__", ())):
        folder = Path(folders[0]).resolve()
        if folder.name == BUILTIN and folder != BUILTIN_FOLDER:  # a user's package has our name
            return f"{folder.name}/", str(folder)
        return folder.name, str(folder)
    if file := getattr(module, "__file__", None) or function.__globals__.get("__file__"):
        return Path(file).name, str(Path(file).resolve())
    return top, top
