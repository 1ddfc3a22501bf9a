"""The tuner's workers are fresh interpreters, which get the user's templates by value."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import cloudpickle

from autotune.errors import is_users_own
from registry.captured import CapturedVariables
from registry.catalog import BUILTIN_FOLDER
from registry.pickling import dumps
from registry.template import Template
from tensorc.frontend import adopt_sources, edited_modules, remember_sources, remembered_sources
from tensorc.runtime import threads
from tensorc.support.worker import CallOnUnpickling, Worker

RECYCLE_AFTER = 200  # calls, since loaded code and GPU drivers hold on to memory
BLAS_THREAD_VARIABLES = (
    "BLIS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

Handler = TypeVar("Handler")


def start_worker(
    factory: Callable[..., Handler], *args: object, env: Mapping[str, str] | None = None
) -> Worker[Handler]:
    """Starts a fresh interpreter that holds `factory(*args)`, with `env` over this environment."""
    # With OpenMP's variables, every worker that imports PyTorch would be bound to the same core.
    inherited = {k: v for k, v in os.environ.items() if k not in threads.OPENMP_BINDING_VARIABLES}
    # A BLAS's idle threads spin, and would take cores from a kernel that is being timed.
    one_blas_thread = dict.fromkeys(BLAS_THREAD_VARIABLES, "1")
    return Worker(
        factory,
        *args,
        env={**inherited, **one_blas_thread, **(env or {})},
        dumps=dumps,
        start_context=threads.unbound,
        recycle_after=RECYCLE_AFTER,
    )


@contextmanager
def sent_by_value(templates: Iterable[Template]) -> Iterator[None]:
    """Copies the user's modules that these templates use to workers, within this block.

    Importing them there could fail, run a script again, or miss a change to a file or a variable.
    """
    templates = list(templates)
    functions = [f for t in templates for f in (*t.functions, t.reference)]
    names = {getattr(function, "__module__", "") for function in functions}
    names |= edited_modules()
    used = CapturedVariables(filter(None, functions)).modules
    with ExitStack() as registrations:
        for wanted in (names | used, names):
            for name in wanted - cloudpickle.list_registry_pickle_by_value():
                if (module := sys.modules.get(name)) and _is_user_module(module):
                    cloudpickle.register_pickle_by_value(module)
                    registrations.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                cloudpickle.dumps(templates)
                break
            except Exception:  # They use a lock, say, that only an import can make.
                registrations.close()
        yield


def script_sources(templates: Iterable[Template]) -> CallOnUnpickling:
    """Packs the texts that scripts are parsed from, since their files may have changed."""
    for template in templates:
        remember_sources(template.function)
    return CallOnUnpickling(adopt_sources, remembered_sources())


def _is_user_module(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    return bool(file and is_users_own(file) and BUILTIN_FOLDER not in Path(file).resolve().parents)
