"""A script's source is found in its file's text as it was loaded, even after an edit.

A script inside a template is parsed when the template runs, long after its module was imported.
"""

import __future__

import ast
import inspect
import os
import sys
import sysconfig
import time
import tokenize
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, FunctionType, ModuleType

from tensorc.errors import DefinitionError

from .source import Source

Namespace = Mapping[str, object]

_STARTED = time.time()
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib"))
_OUR_PACKAGES = ("tensorc", "registry", "autotune")
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _Rewritten(str):
    """This text is of an unchanged file that an import hook, such as pytest's, has compiled.

    Its bytecode may differ from what Python would make of it.
    """


@dataclass
class _File:
    module: str = ""
    versions: list[str] = field(default_factory=list)  # the latest load comes first
    load: object = None  # what tells one load of the module from the next
    is_adopted: bool = False


_files: dict[str, _File] = {}


def source_of(function: object) -> Source:
    """Finds the source that compiles to the code which Python loaded for the function."""
    script = _plain_function(function)
    return _source_in(script.__code__, _versions_of(script))


def deferred_source_of(function: object) -> Callable[[], Source]:
    """Reads the function's file now, and parses it only when called, to keep imports quick."""
    script = _plain_function(function)
    return partial(_source_in, script.__code__, list(_versions_of(script)))


def _plain_function(function: object) -> FunctionType:
    if not isinstance(function, FunctionType):
        raise DefinitionError(f"expected a function, not {function!r}")
    if function.__code__.co_name == "<lambda>" or function.__code__.co_flags & _RESUMABLE:
        raise DefinitionError("a script is a plain `def`, with no `yield`, `async` or `lambda`")
    return function


def _source_in(code: CodeType, texts: Iterable[str]) -> Source:
    versions = []
    # Code objects that differ only in their file or qualified name are equal as cache keys.
    find = partial(_find, code.co_filename, code.co_qualname, code)
    for text in texts:
        if source := find(text, by_line=False):
            return source
        versions.append(text)
    for text in versions:
        if isinstance(text, _Rewritten) and (source := find(text, by_line=True)):
            return source
    if not versions:
        raise DefinitionError(
            f"can't read the source of {code.co_name!r}; define it in a file or a notebook"
        )
    raise DefinitionError(
        f"{code.co_filename} has changed since it defined {code.co_name!r}; "
        "reload the module, or start the program again"
    )


def remember_sources(function: Callable[..., object]) -> None:
    """Reads the function's file, and those of the user's modules that it can reach."""
    for one in (function, inspect.unwrap(function)):
        if isinstance(one, FunctionType):
            _record(one.__code__.co_filename, one.__globals__, one.__code__)
            _record_imports(one.__globals__, _package(one.__globals__))


def remembered_sources() -> dict[str, list[str]]:
    """Returns all that has been read, for a child process to `adopt_sources`."""
    return {name: list(file.versions) for name, file in list(_files.items()) if file.versions}


def adopt_sources(versions: Mapping[str, list[str]]) -> None:
    """Takes another process's texts in place of what those files hold now."""
    _files.update({name: _File("", texts, is_adopted=True) for name, texts in versions.items()})


def edited_modules() -> set[str]:
    """Returns the modules whose files no longer hold the text that was loaded."""
    return {
        file.module
        for name, file in list(_files.items())
        if file.versions and file.versions[0] != _text_of_file(name)
    }


@lru_cache(maxsize=256)
def _find(filename: str, name: str, code: CodeType, text: str, by_line: bool) -> Source | None:
    """Finds the definition by its bytecode, wherever it has moved to, or else by its line."""
    loaded = _without_positions(code)
    postponed = code.co_flags & __future__.annotations.compiler_flag
    # A notebook compiles each statement by itself, which gives slightly different bytecode.
    for as_one_module in (True, False):
        functions = _functions(text, postponed, as_one_module)
        named = [one for one in functions if one[0].co_qualname == name]
        named.sort(key=lambda one: abs(one[0].co_firstlineno - code.co_firstlineno))
        for found, node in named:
            is_in_place = found.co_firstlineno == code.co_firstlineno
            if is_in_place if by_line else _without_positions(found) == loaded:
                return Source(filename, text, node)
    return None


@lru_cache(maxsize=16)
def _functions(
    text: str, flags: int, as_one_module: bool
) -> list[tuple[CodeType, ast.FunctionDef]]:
    """Compiles a file's text, and pairs each function's code with its definition."""
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it loaded the file
            tree = ast.parse(text)
            parts = [tree] if as_one_module else [ast.Module([stmt], []) for stmt in tree.body]
            codes = [compile(part, "", "exec", flags, dont_inherit=True) for part in parts]
    except (SyntaxError, ValueError):
        return []
    nodes = {
        (node.name, min([node.lineno, *[one.lineno for one in node.decorator_list]])): node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
    }
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return [(one, node) for one in codes if (node := nodes.get((one.co_name, one.co_firstlineno)))]


def _without_positions(code: CodeType) -> CodeType:
    constants = [_without_positions(x) if isinstance(x, CodeType) else x for x in code.co_consts]
    return code.replace(co_firstlineno=1, co_linetable=b"", co_consts=tuple(constants))


def _versions_of(function: FunctionType) -> Iterator[str]:
    """Yields each text that the function may have been compiled from, the likeliest first."""
    code = function.__code__
    _record(code.co_filename, function.__globals__, code)
    file = _files[code.co_filename]
    yield from list(file.versions)
    now = None if file.is_adopted else _read(code.co_filename, function.__globals__, code)
    if now and now not in file.versions:
        file.versions.append(now)
        yield now


def _record(filename: str, namespace: Namespace, code: CodeType | None = None) -> bool:
    """Reads the file unless that was done for this load of it. Returns whether it was read."""
    # A reload gives a module a new spec. A file that is run has none, but has new top-level code.
    load = namespace.get("__spec__") or _running_top_level(filename)
    file = _files.get(filename)
    if file and (file.is_adopted or load is None or load is file.load):
        return False
    file = _files.setdefault(filename, _File())
    file.module, file.load = str(namespace.get("__name__")), load
    if now := _read(filename, namespace, code):
        file.versions = [now, *[old for old in file.versions if old != now]]
    return True


def _record_imports(namespace: Namespace, package: str) -> None:
    for other in filter(None, map(_globals_of, list(namespace.values()))):
        if _is_users(other, package) and _record(str(other["__file__"]), other):
            _record_imports(other, package)


def _running_top_level(filename: str) -> CodeType | None:
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_name, frame.f_code.co_filename) != ("<module>", filename):
        frame = frame.f_back
    return frame.f_code if frame else None


def _read(filename: str, namespace: Namespace, code: CodeType | None) -> str | None:
    if (text := _text_of_file(filename)) is not None:
        spec = namespace.get("__spec__")
        is_hooked = isinstance(spec, ModuleSpec) and type(spec.loader) is not SourceFileLoader
        return _Rewritten(text) if is_hooked and os.stat(filename).st_ctime < _STARTED else text
    try:  # a notebook's cell, or a module in an archive
        return "".join(inspect.findsource(code)[0]) if code else None
    except OSError:
        return None


def _text_of_file(filename: str) -> str | None:
    try:
        with tokenize.open(filename) as file:
            return file.read()
    except (OSError, SyntaxError, UnicodeError):
        return None


def _globals_of(value: object) -> Namespace | None:
    """Returns the globals of a module, or of the module that defines a function or a class."""
    if type(value) is FunctionType or issubclass(type(value), type):
        value = sys.modules.get(getattr(value, "__module__", ""))
    return vars(value) if type(value) is ModuleType else None


def _package(namespace: Namespace) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def _is_users(namespace: Namespace, own_package: str) -> bool:
    file, package = namespace.get("__file__"), _package(namespace)
    if not (isinstance(file, str) and file.endswith(".py")) or package in _OUR_PACKAGES:
        return False
    return package == own_package or not file.startswith(_LIBRARY_FOLDERS)
