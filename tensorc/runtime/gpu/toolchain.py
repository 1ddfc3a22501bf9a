"""Turns a GPU kernel's source into the code that its back end loads."""

import os

from ...errors import TargetError
from ...target import Target
from ..launch_plan import LaunchPlan
from . import hipcc, hiprtc, nvcc, nvrtc
from .cubin import Cubin

_NO_COMPILER = f"compiling CUDA needs NVRTC or nvcc: {nvrtc.INSTALL}, or set TENSORC_EMULATE=1"
_NO_HIP_COMPILER = (
    f"compiling HIP needs hiprtc or hipcc: {hiprtc.INSTALL}, or set TENSORC_EMULATE=1"
)


def compile_source(source: str, plan: LaunchPlan, target: Target) -> bytes:
    assert target.gpu
    if target.kind == "opencl":
        return source.encode()  # Only the device's driver can build it.
    if target.emulated:
        from .. import emulator

        return emulator.compile_for_host(source, plan, check_races=checking_races())
    if target.kind == "rocm":
        return compile_hip(source, target.gpu.arch)
    return compile_cuda(source, target.gpu.capability).binary


def compile_cuda(source: str, capability: int) -> Cubin:
    """A real GPU's code, by whichever compiler is installed."""
    if nvrtc.version():
        return nvrtc.compile_cubin(source, capability)
    if nvcc.version():
        return nvcc.compile_cubin(source, capability)
    raise TargetError(_NO_COMPILER)


def compile_hip(source: str, arch: str) -> bytes:
    """An AMD GPU's code object, by whichever compiler is installed."""
    if hiprtc.version():
        return hiprtc.compile_code_object(source, arch)
    if hipcc.version():
        return hipcc.compile_code_object(source, arch)
    raise TargetError(_NO_HIP_COMPILER)


def toolchain_id(target: Target) -> str:
    """All that `compile_source` depends on, besides the source and the plan."""
    assert target.gpu
    if target.kind == "opencl":
        return "opencl"
    arch = target.gpu.arch
    if target.emulated:
        from .. import emulator

        return f"emulator {emulator.VERSION} {arch}" + (" races" if checking_races() else "")
    if target.kind == "rocm":
        compiler = f"hiprtc {hiprtc.version()}" if hiprtc.version() else f"hipcc {hipcc.version()}"
        return " ".join([compiler, arch, *hiprtc.OPTIONS])
    compiler = f"nvrtc {nvrtc.version()}" if nvrtc.version() else f"nvcc {nvcc.version()}"
    return " ".join([compiler, arch, *nvrtc.OPTIONS])


def checking_races() -> bool:
    return os.environ.get("TENSORC_CHECK_RACES") == "1"
