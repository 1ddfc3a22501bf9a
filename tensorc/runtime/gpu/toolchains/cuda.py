"""CUDA C is compiled to a cubin by NVRTC or by nvcc. Neither needs a GPU or a driver."""

import math
import re
import shutil
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType

from tensorc.errors import CompileError, TargetError
from tensorc.runtime.gpu import cuda_driver

from .base import RuntimeCompiler, run_compiler

OPTIONS = ("--std=c++17", "--ptxas-options=-v")
_WARPGROUP_THREADS = 128


@dataclass(frozen=True)
class Resources:
    """A Resources counts what each thread of a kernel uses, as ptxas reports it."""

    registers: int
    spill_bytes: int  # stored and loaded
    stack_bytes: int


@dataclass(frozen=True)
class Cubin:
    """A Cubin is a compiled CUDA module, with its PTX and each kernel's resources."""

    binary: bytes
    ptx: str
    kernels: dict[str, Resources]
    # ptxas's C75xx messages, which say that it has slowed wgmma down or ignored an instruction.
    messages: tuple[str, ...]


class Nvrtc(RuntimeCompiler):
    """NVRTC is the usual compiler, since pip installs it."""

    name = "NVRTC"
    INSTALL = "pip install '.[nvrtc]' in a clone of op-autotune ([nvrtc12] for a CUDA 12 driver)"

    def compile_cubin(self, source: str, capability: int) -> Cubin:
        if (version := self.version()) is None:
            raise TargetError(f"compiling CUDA needs NVRTC: {self.INSTALL}")
        (known,) = self._call("GetSupportedArchs")
        if capability not in known:
            names = ", ".join(f"sm_{one}" for one in known)
            raise TargetError(
                f"NVRTC {version} can't compile for sm_{capability}, only for {names}"
            )
        flags = [f"--gpu-architecture=sm_{_architecture(source, capability)}", *OPTIONS]
        if self._api().nvrtcVersion()[1:] >= (12, 9):
            flags.append("--no-cache")  # A hit in its own cache would skip ptxas and its report.
        (program,) = self._call("CreateProgram", source.encode(), b"kernel.cu", 0, [], [])
        try:
            log = self._compile(program, flags)
            return _checked(self._read(program, "CUBIN"), self._read_text(program, "PTX"), log)
        finally:
            self._api().nvrtcDestroyProgram(program)

    def _api(self) -> ModuleType:
        return import_module("cuda.bindings.nvrtc")


class Nvcc:
    """The toolkit's nvcc serves machines without NVRTC's Python bindings."""

    name = "nvcc"

    @staticmethod
    @cache
    def version() -> str | None:
        """Returns the compiler's version, or None if it isn't on the path."""
        import subprocess

        if not shutil.which("nvcc"):
            return None
        banner = subprocess.run(["nvcc", "--version"], capture_output=True, text=True).stdout
        match = re.search(r"\bV(\d[\d.]+)", banner)
        return match[1] if match else None

    def compile_cubin(self, source: str, capability: int) -> Cubin:
        arch = _architecture(source, capability)
        only = f"-gencode=arch=compute_{arch},code=sm_{arch}"  # -arch=sm_90a may build sm_90 too.
        command = ["nvcc", "--cubin", "--keep", only, *OPTIONS, "kernel.cu"]
        outputs = "kernel.cubin", "kernel.ptx"
        log, (binary, ptx) = run_compiler(command, "kernel.cu", source, outputs)
        return _checked(binary, ptx.decode(), log)


nvrtc, nvcc = Nvrtc(), Nvcc()


def compile_cuda(source: str, capability: int) -> Cubin:
    """Compiles for a real GPU, with whichever compiler is installed."""
    if compiler := _choose_compiler():
        return compiler.compile_cubin(source, capability)
    raise TargetError(
        f"compiling CUDA needs NVRTC or nvcc: {nvrtc.INSTALL}, or set TENSORC_EMULATE=1"
    )


def check_cuda_driver() -> None:
    """Raises TargetError if this machine's driver can't load what `compile_cuda` makes."""
    if compiler := _choose_compiler():
        cuda_driver.check_driver(_required_version(compiler), f"code from {compiler_name()}")


def compiler_name() -> str:
    """Returns the name and version of the compiler that `compile_cuda` uses."""
    compiler = _choose_compiler()
    return f"{compiler.name.lower()} {compiler.version()}" if compiler else "no compiler"


def _choose_compiler() -> Nvrtc | Nvcc | None:
    """Chooses NVRTC, unless it is absent or only nvcc's cubins suit this machine's driver."""
    too_new = None
    for compiler in (nvrtc, nvcc):
        if compiler.version():
            if cuda_driver.driver_has(_required_version(compiler)):
                return compiler
            too_new = too_new or compiler
    return too_new


def _required_version(compiler: Nvrtc | Nvcc) -> int:
    return cuda_driver.required_by_compiler(str(compiler.version()))


def _architecture(source: str, capability: int) -> str:
    # The suffix allows the instructions that later architectures needn't have.
    is_specific = capability >= 90 and re.search(r"\b(wgmma|setmaxnreg)\.\w", source)
    return f"{capability}a" if is_specific else str(capability)


def _checked(binary: bytes, ptx: str, log: str) -> Cubin:
    """Returns a compiler's results, or raises CompileError if setmaxnreg wouldn't work in them."""
    messages = tuple(re.findall(r"\(C75\d\d\).*", log))
    for message in messages:
        if "'setmaxnreg' ignored" in message:
            raise CompileError(f"ptxas can't move registers between warpgroups: {message}")
    kernels = _read_resources(log)
    for name, code in re.findall(r"\.entry (\w+)(.*?)(?=\.entry |\Z)", ptx, re.DOTALL):
        if "setmaxnreg.inc" in code:
            _check_register_pool(name, code, kernels[name].registers)
    return Cubin(binary, ptx, kernels, messages)


def _check_register_pool(name: str, ptx: str, registers: int) -> None:
    """Refuses a kernel whose warpgroups would wait for ever for registers. ptxas allows that.

    A block only ever has the registers that it starts with. In our kernels one warpgroup gives
    some up, and all the others take them.
    """
    counts = re.findall(r"setmaxnreg\.(inc|dec)\S* (\d+)", ptx)
    taken = max(int(count) for way, count in counts if way == "inc")
    kept = min((int(count) for way, count in counts if way == "dec"), default=taken)
    bounds = re.search(r"\.maxntid ([\d, ]+)", ptx)
    if not bounds:
        raise CompileError(f"{name} uses setmaxnreg, so it needs __launch_bounds__")
    threads = math.prod(map(int, bounds[1].split(",")))
    needed = _WARPGROUP_THREADS * kept + (threads - _WARPGROUP_THREADS) * taken
    if needed > threads * registers:
        raise CompileError(
            f"{name} would hang: its setmaxnreg instructions ask for {needed} registers, "
            f"and its {threads} threads start with {registers} each, or {threads * registers}"
        )


def _read_resources(log: str) -> dict[str, Resources]:
    """Reads the output of `ptxas -v`."""
    kernels = {}
    for report in log.split("Compiling entry function '")[1:]:
        name = report.partition("'")[0]
        registers = re.search(r"Used (\d+) registers", report)
        frame = re.search(
            rf"properties for {re.escape(name)}\s.*?"
            r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads",
            report,
            re.DOTALL,
        )
        if registers and frame:
            stack, stores, loads = map(int, frame.groups())
            kernels[name] = Resources(int(registers[1]), stores + loads, stack)
    return kernels
