"""Operators are imported from `ops`, plugins and users' files, and then found by name."""

import importlib
import importlib.machinery
import importlib.util
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from .catalog import BUILTIN_FOLDER, defined
from .errors import OperatorError
from .gradients import SUFFIX, GradientOperator, grad
from .operator import Operator
from .template import BUILTIN

ENTRY_POINT_GROUP = "op_autotune.operators"

# Each gives the modules at a file or under a folder, or None to leave it to an ordinary import.
PATH_LOADERS: set[Callable[[Path], Sequence[ModuleType] | None]] = set()


def load_operators(sources: Sequence[str] = ()) -> list[Operator]:
    """Returns every operator, with those of `sources` first, so that they win a shared name."""
    return list(dict.fromkeys([*operators_from(sources), *defined()]))


def operators_from(sources: Sequence[str]) -> list[Operator]:
    """Returns the operators that these files or modules define or import."""
    _load_builtin()
    _load_entry_points()
    preferred: list[Operator] = []
    for source in sources:
        before = set(defined())
        named = [op for module in _load_modules(source) for op in _operators_in(module)]
        found = [op for op in defined() if op not in before or op in named]
        found += [op for op in named if isinstance(op, GradientOperator)]
        if not found:
            raise OperatorError(f"{source} defines no operator")
        preferred += found
    return list(dict.fromkeys(preferred))


def qualified_name(operator: Operator) -> str:
    """Returns a name such as `mine.py:dot` for a file's operator, or `ops.dot` for a package's."""
    separator = ":" if operator.namespace.endswith(".py") else "."
    return f"{operator.namespace}{separator}{operator.name}"


def find_operator(name: str, operators: Sequence[Operator]) -> Operator:
    for spelling in (lambda op: op.name, qualified_name):
        for operator in operators:
            if spelling(operator) == name:
                return operator
    if name.endswith(SUFFIX):
        with suppress(OperatorError):
            return grad(find_operator(name.removesuffix(SUFFIX), operators))
    names = list(dict.fromkeys(operator.name for operator in operators))
    close = get_close_matches(name, names, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"there are {', '.join(names)}"
    raise OperatorError(f"no operator is called {name!r}; {hint} (--from loads your own)")


def _operators_in(module: object) -> list[Operator]:
    found = [value for value in vars(module).values() if isinstance(value, Operator)]
    name = getattr(module, "__name__", None)  # one that was defined in a loop has no variable
    found += [op for op in defined() if any(t.function.__module__ == name for t in op.templates)]
    is_ops = module is sys.modules.get(BUILTIN)
    return [x for x in found if x.namespace != BUILTIN or is_ops or isinstance(x, GradientOperator)]


def builtin_module(name: str) -> ModuleType:
    """Imports a module of `ops`, even where a user's ops.py has that name."""
    return importlib.import_module(f"{_load_builtin().__name__}.{name}")


@cache
def _load_builtin() -> ModuleType:
    spec = importlib.util.find_spec(BUILTIN)
    if spec and spec.origin and Path(spec.origin).resolve().parent == BUILTIN_FOLDER:
        return importlib.import_module(BUILTIN)
    return _load_path(BUILTIN_FOLDER)  # a user's ops.py has the name


@cache
def _load_entry_points() -> None:
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:  # one broken package shouldn't stop the others
            warnings.warn(f"can't load the operators of {entry.value}: {error!r}", stacklevel=2)


def _load_modules(source: str) -> Sequence[ModuleType]:
    spellings = [source, f"{source}.py"]
    if _is_module_name(source):
        spellings.append(source.replace(".", "/"))
    path = next((path.resolve() for path in map(Path, spellings) if path.exists()), None)
    for load in PATH_LOADERS:
        if path and (modules := load(path)) is not None:
            return modules
    return [_load_source(source)]


def _load_source(source: str) -> ModuleType:
    for path in (Path(source), Path(f"{source}.py")):
        if path.is_file() or (path / "__init__.py").is_file():
            return _load_path(path.resolve())
    if source.endswith(".py") or not _is_module_name(source):
        raise OperatorError(f"there is no file {source}")
    _append_to_sys_path(Path.cwd())
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise OperatorError(f"there is no file or module {source}") from None


def _is_module_name(source: str) -> bool:
    return all(part.isidentifier() for part in source.split("."))


@cache
def _load_path(path: Path) -> ModuleType:
    """Imports a file or a package, under another name if its own means something else."""
    import cloudpickle

    file = path / "__init__.py" if path.is_dir() else path
    if path == path.parent / "__init__.py":
        return _load_path(path.parent)
    if (path.parent / "__init__.py").is_file() and _needs_its_package(file, path.is_dir()):
        return importlib.import_module(f"{_load_package(path.parent).__name__}.{path.stem}")

    _append_to_sys_path(path.parent)
    name = path.stem if path.stem.isidentifier() else ""
    found = importlib.util.find_spec(name) if name else None
    if found and found.origin and Path(found.origin).resolve() == file:
        return importlib.import_module(name)

    name = f"_operators_{len(sys.modules)}"
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    cloudpickle.register_pickle_by_value(module)  # a child process couldn't import that name
    return module


def _needs_its_package(file: Path, is_package: bool) -> bool:
    """Returns whether a file, or a module of a package, imports from the package around it."""
    files, dots = (file.parent.glob("*.py"), "..") if is_package else ([file], ".")
    lines = (line for path in files for line in path.read_text(errors="replace").splitlines())
    return any(line.startswith(f"from {dots}") for line in lines)


def _load_package(folder: Path) -> ModuleType:
    if not (folder.parent / "__init__.py").is_file():
        return _load_path(folder)
    return importlib.import_module(f"{_load_package(folder.parent).__name__}.{folder.name}")


def _append_to_sys_path(folder: Path) -> None:
    """Adds the folder last, so that a file there hides no installed package."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        importlib.invalidate_caches()
