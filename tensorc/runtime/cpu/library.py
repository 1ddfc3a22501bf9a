"""The native library holds the thread pool, scratch memory and timer that kernels use.

Its source is the LLVM IR in `native/`, so nothing needs a C compiler. LLVM's JIT links it, and each
kernel, into this process.
"""

import contextvars
import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import CFUNCTYPE, c_char_p, c_double, c_int32, c_int64, c_void_p
from dataclasses import replace
from functools import cache
from importlib import resources
from typing import Any

from tensorc.errors import TargetError
from tensorc.support import COMPILE_LOCK, cached_bytes
from tensorc.target import Target
from tensorc.target.cpu import Cpu, llvm, optimized_module, parsed_module, target_machine

# The functions that Python calls, each with the types of its result and its arguments.
_PROTOTYPES = {
    "tensorc_set_num_threads": CFUNCTYPE(None, c_int32),
    "tensorc_get_num_threads": CFUNCTYPE(c_int32),
    "tensorc_usable_cores": CFUNCTYPE(c_int64),
    "tensorc_unbind_thread": CFUNCTYPE(None, c_void_p),
    "tensorc_rebind_thread": CFUNCTYPE(None, c_void_p),
    "tensorc_total_memory": CFUNCTYPE(c_int64),
    "tensorc_time": CFUNCTYPE(c_int32, c_void_p, c_char_p, c_int64, ctypes.POINTER(c_double)),
}
# Kernels and sequences call the others.
_SCRATCH = "tensorc_scratch_acquire", "tensorc_scratch_release", "tensorc_scratch_lend"
SYMBOLS = "tensorc_parallel_for", "tensorc_stack_room", *_SCRATCH, *_PROTOTYPES
# An exported library lacks these.
NUM_THREADS_OBJECT = "tensorc_num_threads_object"
_PYTHON_PROTOTYPES = {
    "tensorc_set_team": CFUNCTYPE(None, *[c_void_p] * 5),
    "tensorc_has_opened_team": CFUNCTYPE(c_int32),
}
_PYTHON_CALL = "tensorc_run_known"
_TENSOR_CALL = "tensorc_run_on_tensors"
_ROTATE = "tensorc_rotate"
_SEQUENCE = "tensorc_run_sequence"

_PORTABLE_FILES = ("timer", "thread_count", "scratch", "job", "worker", "team", "pool", "stack")
_SYSTEMS = {"linux": ("linux", "affinity", "cgroups"), "darwin": ("darwin",), "macos": ("darwin",)}


class LoadedObject:
    """A LoadedObject is an object file in this process's memory, for as long as it lives.

    Undefined symbols come from `imports`, and then from the process (libc and libm).
    """

    def __init__(self, code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> None:
        builder = llvm().JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)

        # One JIT for each object, since a shared one keeps about 11 kB of every object that it has
        # unloaded. JITLink keeps the sections together, within reach of small-model relocations.
        jit = llvm().create_lljit_compiler(use_jit_link=True)
        try:
            tracker = builder.link(jit, "object")
        except RuntimeError as error:
            jit.close()
            raise TargetError(f"can't load compiled code into this process: {error}") from None
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        # Not at exit, when other threads may still be running the code.
        weakref.finalize(self, _unload, tracker, jit).atexit = False


def _unload(tracker: Any, jit: Any) -> None:
    tracker.close()  # First, because it points into the JIT.
    jit.close()


def runtime_object(target: Target) -> bytes:
    """Returns the library as a position-independent object file, which needs libc and pthreads."""
    return _compile(_source(target.cpu), target.cpu, level=3)


def runtime_addresses() -> dict[str, int]:
    """Returns the address of each of `SYMBOLS` in this process."""
    return _load_once(_load_library).addresses


@cache
def native_function(name: str) -> Callable[..., int]:
    """Returns one of the library's functions. Calling it releases the GIL."""
    return (_PROTOTYPES | _PYTHON_PROTOTYPES)[name](runtime_addresses()[name])


def python_call_address() -> int:
    """Returns the address of the inline cache's function, from native/python_call.ll."""
    return _load_once(_load_python_call).addresses[_PYTHON_CALL]


def tensor_call_address() -> int:
    """Returns the address of the function in native/tensor_call.ll."""
    return _load_once(_load_tensor_call).addresses[_TENSOR_CALL]


def rotate_address() -> int:
    """Returns the address of the function in native/rotation.ll."""
    return _load_once(_load_rotation).addresses[_ROTATE]


def sequence_address() -> int:
    """Returns the address of the function in native/sequence.ll."""
    return _load_once(_load_sequence).addresses[_SEQUENCE]


@cache
def total_memory() -> int:
    """Returns the bytes that the machine has, or the tightest limit of the process's cgroups."""
    return native_function("tensorc_total_memory")()


def check_fits(nbytes: int, what: str) -> None:
    """Raises MemoryError for a size that overcommit would grant, and then kill the process for."""
    if nbytes > (total := total_memory()):
        raise MemoryError(
            f"{what} would take {nbytes / 2**30:,.1f} GiB, and there is {total / 2**30:,.1f} GiB"
        )


_loaded: dict[Callable[[], LoadedObject], LoadedObject] = {}


def _load_once(load: Callable[[], LoadedObject]) -> LoadedObject:
    # Not `functools.cache`, which could let two threads each start a pool.
    if load not in _loaded:
        with COMPILE_LOCK:
            _loaded[load] = _loaded.get(load) or load()
    return _loaded[load]


def _load_library() -> LoadedObject:
    # Optimizing it would add a quarter of a second to a first call, to save nanoseconds of a loop.
    cpu, imports = Target().cpu, {}
    if atfork := getattr(ctypes.CDLL(None), "__register_atfork", None):  # See native/libc.ll.
        imports["pthread_atfork"] = ctypes.cast(atfork, c_void_p).value or 0
    code = _compile(_source(cpu, "python"), cpu, level=0)
    return LoadedObject(code, [*SYMBOLS, NUM_THREADS_OBJECT, *_PYTHON_PROTOTYPES], imports)


def _load_python_call() -> LoadedObject:
    return LoadedObject(_compile(_read("python_call"), Target().cpu, level=1), [_PYTHON_CALL], {})


def _load_tensor_call() -> LoadedObject:
    return LoadedObject(_compile(_read("tensor_call"), Target().cpu, level=1), [_TENSOR_CALL], {})


def _load_rotation() -> LoadedObject:
    return LoadedObject(_compile(_read("rotation"), Target().cpu, level=1), [_ROTATE], {})


def _load_sequence() -> LoadedObject:
    code = _compile(_read("sequence"), Target().cpu, level=1)
    return LoadedObject(code, [_SEQUENCE], runtime_addresses())


def _source(cpu: Cpu, *others: str) -> str:
    system = next((files for word, files in _SYSTEMS.items() if word in cpu.triple), None)
    if system is None:
        raise TargetError(f"the runtime needs Linux or macOS, and {cpu.triple} names neither")
    return "\n".join(map(_read, ("libc", *system, cpu.arch, *_PORTABLE_FILES, *others)))


def _read(name: str) -> str:
    return (resources.files(__package__) / "native" / f"{name}.ll").read_text(encoding="utf-8")


def _compile(source: str, cpu: Cpu, level: int) -> bytes:
    """Generates code at this level of optimization. Only level 3 runs LLVM's passes first."""
    # Nothing in it gains from a newer CPU, so one object serves the whole architecture.
    generic = replace(cpu, name="generic", attributes="", is_host=False)

    def emit() -> bytes:
        module = (optimized_module if level == 3 else parsed_module)(source, generic)
        return bytes(target_machine(generic, level).emit_object(module))

    # In a fresh context, because this is worth keeping even inside `cache_disabled()`.
    key = "support", cpu.triple, str(level), source
    return contextvars.Context().run(cached_bytes, key, emit)
