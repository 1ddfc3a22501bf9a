"""The host's C++ compiler builds CUDA source, and links it with the engine in `native`."""

import functools
import hashlib
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tensorc.dtypes import itemsize
from tensorc.errors import TargetError
from tensorc.runtime.abi import POINTER, KernelLaunch, LaunchPlan
from tensorc.support import cached_bytes
from tensorc.target import llvm

from .module import TENSOR_MAP_BYTES, EmulationError

_NATIVE = Path(__file__).with_name("native")
_SOURCES = {
    path.name: path.read_text(encoding="utf-8")
    for path in sorted(_NATIVE.iterdir())
    if path.suffix in (".h", ".cpp")
}

_FLAGS = (
    *("-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-w"),
    *("-fno-strict-aliasing", "-fwrapv", "-fsigned-char", "-fno-math-errno", "-ffp-contract=fast"),
    *(["-mfma"] if llvm().get_host_cpu_features().get("fma") else []),
)
# A fortified longjmp refuses to change stacks. macOS hides contexts without the last two.
_ENGINE_FLAGS = ("-O2", "-U_FORTIFY_SOURCE", "-D_XOPEN_SOURCE=700", "-D_DARWIN_C_SOURCE")
_KERNEL_FLAGS = ("-fsanitize=alignment", "-fno-sanitize-recover=alignment")
_PLAIN_FLAGS = ("-O2",)
_RACE_FLAGS = ("-O1", "-fsanitize=thread")


def _kernel_table(source: str, plan: LaunchPlan, check_races: bool) -> str:
    """Returns the C++ through which the engine finds kernels and passes them their arguments."""
    slots = [slot for launch in plan.launches for slot, _ in launch.args]
    status_slot = max(slots, default=None) if plan.has_status else None
    lines, entries = [], []
    for number, launch in enumerate(plan.launches):
        sizes = [8 if kind == POINTER else itemsize(kind) for _, kind in launch.args]
        sizes += [TENSOR_MAP_BYTES] * len(launch.tensor_maps)
        arguments = ", ".join(f"tc_argument<{size}>{{tc_all[{i}]}}" for i, size in enumerate(sizes))
        lines += [
            f"TC_UNCHECKED static void tc_run_{number}(void **tc_all) {{",
            f"  {launch.symbol}({arguments});",
            "}",
            f"static const int tc_sizes_{number}[] = {{{', '.join(map(str, [*sizes, 0]))}}};",
        ]
        status = next((i for i, (slot, _) in enumerate(launch.args) if slot == status_slot), -1)
        fields = f"tc_run_{number}, tc_sizes_{number}, {status}, {launch.cluster}"
        entries.append(f'{{"{launch.symbol}", {fields}}}')
    has_partial_barriers = any(launch.cluster > 1 for launch in plan.launches) or any(
        name in source for name in ("tc_mbarrier", "tc_named_barrier")
    )
    lines += [
        f"const tc_kernel tc_kernels[] = {{{', '.join([*entries, '{}'])}}};",
        f"const bool tc_checks_races = {int(check_races)};",
        f"const bool tc_has_partial_barriers = {int(has_partial_barriers)};",
    ]
    return "\n".join(lines)


# All of this goes into the code hash of every emulated kernel, so an edit to any of it moves them.
_VERSIONED = [
    [_SOURCES, inspect.getsource(_kernel_table), llvm().get_process_triple()],
    [_FLAGS, _ENGINE_FLAGS, _KERNEL_FLAGS, _PLAIN_FLAGS, _RACE_FLAGS],
]
VERSION = hashlib.sha256(json.dumps(_VERSIONED).encode()).hexdigest()[:16]


def compile_for_host(
    source: str, plan: LaunchPlan, check_races: bool = False, compiled: bytes | None = None
) -> bytes:
    """Returns a shared object for `HostModule`, with each kernel that `plan` launches.

    `compiled` is an object file that defines the kernels, if `source` only declares them.
    """
    compiler = _find_compiler()
    for launch in plan.launches:
        _check_cluster(source, launch)
    headers = _SOURCES["interface.h"], _SOURCES["device.h"]
    table = _kernel_table(source, plan, check_races)
    text = "\n".join([*headers, '#line 1 "kernel.cu"', source, table])
    flags = (*_KERNEL_FLAGS, *(_RACE_FLAGS if check_races else _PLAIN_FLAGS))
    objects = {"kernel.o": _compile(compiler, text, flags), "engine.o": _engine(compiler)}
    if compiled:
        objects["compiled.o"] = compiled
    # Linking is a step of its own so that the sanitizers' libraries stay out.
    return _run([*compiler, "-shared"], objects)


def _check_cluster(source: str, launch: KernelLaunch) -> None:
    """Refuses a plan whose cluster isn't the source's, which is the one that a GPU would use."""
    pattern = rf"__cluster_dims__\(([^)]*)\)[^{{}};]*\b{re.escape(launch.symbol)}\s*\("
    found = re.search(pattern, source)
    declared = [extent.strip() for extent in found[1].split(",")] if found else []
    if [*declared, "1", "1", "1"][:3] != [str(launch.cluster), "1", "1"]:
        raise EmulationError(
            f"{launch.symbol}: the plan has clusters of {launch.cluster}, "
            f"but the source declares {found[1] if found else 'none'}"
        )


def _find_compiler() -> tuple[str, ...]:
    command = tuple(shlex.split(os.environ.get("CXX", ""))) or ("c++",)
    if not shutil.which(command[0]):
        raise TargetError(
            f"emulating a GPU needs a C++ compiler, and {command[0]!r} was not found: "
            "install g++, or name another in CXX"
        )
    return command


@functools.cache
def _engine(compiler: tuple[str, ...]) -> bytes:
    text = "".join(f'#include "{name}"\n' for name in _SOURCES if name.endswith(".cpp"))
    return cached_bytes(
        ["emulator engine", VERSION, *compiler],
        lambda: _compile(compiler, text, (*_ENGINE_FLAGS, f"-I{_NATIVE}")),
    )


def _compile(compiler: Sequence[str], text: str, flags: Sequence[str]) -> bytes:
    return _run([*compiler, *_FLAGS, *flags, "-c"], {"source.cpp": text.encode()})


def _run(command: Sequence[str], inputs: dict[str, bytes]) -> bytes:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, data in inputs.items():
            (folder / name).write_bytes(data)
        words = [*command, *(str(folder / name) for name in inputs), "-o", str(folder / "output")]
        result = subprocess.run(words, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise EmulationError(f"{command[0]} failed on CUDA source:\n{result.stderr[:4000]}")
        return (folder / "output").read_bytes()
