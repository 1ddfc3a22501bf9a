"""`prim_func` parses a Python function as loops, and a `macro` is expanded where it is called."""

import ast
import inspect
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from types import FrameType
from typing import Any, overload

from tensorc import ir, te
from tensorc.errors import DefinitionError
from tensorc.te.expr import Operand, Var
from tensorc.te.prim_func import PrimFunc
from tensorc.te.tensor import Tensor

from .buffers import BufferView
from .builder import Builder
from .control import serial
from .declarations import BufferType, Handle, ScalarType
from .dtype_inference import Key, Variables
from .lanes import check_lanes
from .source import Source
from .source_files import deferred_source_of, source_of
from .statements import StatementEvaluator


@overload
def prim_func(function: Callable[..., object], **_options: object) -> PrimFunc: ...
@overload
def prim_func(
    function: None = None, **_options: object
) -> Callable[[Callable[..., object]], PrimFunc]: ...
def prim_func(function: Callable[..., object] | None = None, **_options: object) -> object:
    """Parses the decorated function as a script, at once, with the values that its closure has.

    ```python
    @T.prim_func
    def double(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
        for i in T.vectorized(64):
            B[i] = A[i] * 2
    ```

    Args:
        function: A function whose parameters are annotated with `T.Buffer(...)`, `T.handle`, or a
            dtype such as `T.float32`.
        **_options: TVM's options, which are ignored.

    Returns:
        A `PrimFunc`, for `tensorc.build`.

    Raises:
        DefinitionError: The script has a mistake. The message gives its file and line.
    """
    caller = sys._getframe(1)
    if function is None:
        return lambda function: parse_script(function, caller)
    return parse_script(function, caller)


def macro(function: Callable[..., object] | None = None, **_options: object) -> Callable[..., Any]:
    """Makes the decorated function a macro, whose statements go wherever a script calls it.

    Args:
        function: The function. Its arguments are expressions: `A[i]` is read where it is used.
        **_options: TVM's options, which are ignored.
    """
    if function is None:
        return macro
    source = deferred_source_of(function)

    @wraps(function)
    def expand(*args: object, **kwargs: object) -> None:
        given = inspect.signature(function).bind(*args, **kwargs)
        given.apply_defaults()
        builder = Builder.current()
        with builder.scope():
            StatementEvaluator(source(), _names(function) | given.arguments, builder).run_function()

    return expand


def parse_script(function: Callable[..., object], caller: FrameType) -> PrimFunc:
    """Parses a function until its variables' dtypes settle. `caller` is its defining frame."""
    source, inferred = source_of(function), dict[Key, str]()
    while True:
        variables = Variables(inferred)
        try:
            args, body, attrs = _parse_once(function, source, caller, variables)
        except DefinitionError:
            # It may be the fault of a variable's dtype, as when `/` is given an integer.
            if not (wider := variables.widened(None)):
                raise
        else:
            if not (wider := variables.widened(body)):
                break
        inferred |= wider
    with source.at(source.function):
        problems = list(variables.check(body))
        parsed = PrimFunc.of_statements(source.function.name, args, variables.guarded(body), attrs)
    for problem in problems:
        warnings.warn(f"{source.function.name}: {problem}", RuntimeWarning, stacklevel=3)
    return parsed


def _parse_once(
    function: Callable[..., object], source: Source, caller: FrameType, variables: Variables
) -> tuple[list[Tensor | Var], ir.Stmt, dict[str, object]]:
    """Runs the statements once, and returns the arguments, the body and the attributes."""
    definition, names, builder = source.function, _names(function), Builder(variables)
    params: dict[ast.arg, Tensor | Var | Handle] = {}
    with source.at(definition):
        if definition.args.vararg or definition.args.kwarg or definition.args.kwonlyargs:
            raise DefinitionError("a script's parameters are all positional")
    for arg in [*definition.args.posonlyargs, *definition.args.args]:
        with source.at(arg):
            kind = function.__annotations__.get(arg.arg)
            if isinstance(kind, str):  # postponed
                kind = source.evaluate(kind, _annotation_names(function, names, caller))
            param = params[arg] = _parameter(arg.arg, kind)
            names[arg.arg] = BufferView(param.buffer) if isinstance(param, Tensor) else param
            if isinstance(param, Var) and param.dtype == "int64":
                variables.int64_params |= param.as_node().vars

    statements = StatementEvaluator(source, names, builder)
    with builder.active():
        statements.run_function()
    args: list[Tensor | Var] = []
    for arg, param in params.items():
        with source.at(arg):
            value = param.tensor if isinstance(param, Handle) else param
            if value is None:
                raise DefinitionError(f"the handle {arg.arg!r} needs a match_buffer")
            args.append(value)
    return args, check_lanes(builder, builder.finish()), statements.attrs


def _parameter(name: str, kind: object) -> Tensor | Var | Handle:
    match kind:
        case BufferType(shape, dtype):
            return te.placeholder(shape, dtype, name)
        case ScalarType(dtype):
            return te.var(name, dtype)
        case Handle():
            return Handle()
    raise DefinitionError(f"annotate {name!r} as T.Buffer(shape, dtype), T.handle or a T.float32")


def _names(function: Callable[..., object]) -> dict[str, object]:
    built_in = {"range": serial, "min": _overloaded(min, te.min), "max": _overloaded(max, te.max)}
    # As in Python, a global doesn't stand in for a local name that has no value yet.
    own = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
    names = built_in | function.__globals__ | _closure(function)
    return {name: value for name, value in names.items() if name not in own}


def _annotation_names(
    function: Callable[..., object], names: dict[str, object], caller: FrameType
) -> dict[str, object]:
    """Returns the names that annotations see. Those may be only in the enclosing frames."""
    found, outer = function.__globals__ | names, caller.f_back
    if outer and caller.f_code in outer.f_code.co_consts:  # it encloses a class or a function
        found |= outer.f_locals
    elif outer:
        found = dict(outer.f_locals) | found  # a mere caller's name mustn't hide a global
    return found | dict(caller.f_locals) | _closure(function)


def _closure(function: Callable[..., object]) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            values[name] = cell.cell_contents
    return values


def _overloaded(
    plain: Callable[..., object], symbolic: Callable[..., object]
) -> Callable[..., object]:
    """Returns a function that is `symbolic` if any argument is, and otherwise `plain`."""
    return lambda *args: (symbolic if any(isinstance(a, Operand) for a in args) else plain)(*args)
