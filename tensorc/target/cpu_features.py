"""A CPU's features decide which code LLVM makes for it, and whether this machine can run that.

llvmlite lists only the host's features. A named CPU's are inferred from the code that LLVM picks.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from tensorc.errors import TargetError
from tensorc.support import cached_bytes

from . import cpuid
from .cpu import Cpu, format_cpu, llvm, optimized_module, parse_cpu, target_machine

_PROBE = """
define <16 x float> @fma(<16 x float> %a, <16 x float> %b, <16 x float> %c) {
  %r = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %a, <16 x float> %b, <16 x float> %c)
  ret <16 x float> %r
}
define <8 x i32> @multiply(<8 x i32> %a, <8 x i32> %b) {
  %r = mul <8 x i32> %a, %b
  ret <8 x i32> %r
}
define <32 x i16> @shorts(<32 x i16> %a, <32 x i16> %b) {
  %r = mul <32 x i16> %a, %b
  ret <32 x i16> %r
}
define i32 @bytes(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %p = mul <16 x i32> %x, %y
  %r = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %p)
  ret i32 %r
}
define <4 x float> @widen(<4 x half> %a) {
  %r = fpext <4 x half> %a to <4 x float>
  ret <4 x float> %r
}
"""
# What appears in the probe's assembly if a feature is on.
_MNEMONICS = {
    "sse2": ("%xmm", "%ymm", "%zmm"),
    "sse4.1": ("pmulld",),
    "avx": ("%ymm",),
    "avx2": ("vpmulld\t%ymm",),
    "avx512f": ("%zmm",),
    "avx512bw": ("vpmullw\t%zmm",),
    "f16c": ("vcvtph2ps",),
    "fma": ("vfmadd132", "vfmadd213", "vfmadd231"),
    "fma4": ("vfmaddps",),
}
# These choose a named CPU's dot products, but aren't in its device name.
_DOT_PRODUCTS = frozenset({"avxvnni", "avx512vnni", "avx512vl", "i8mm"})


@cache
def usable_features(cpu: Cpu) -> frozenset[str]:
    """Returns the features that templates and code generation may count on."""
    listed = listed_features(cpu)
    if cpu.arch == "aarch64" and (cpu.is_host or cpu.is_exact):
        # LLVM detects few of an Arm host's features, and none on macOS. Its model implies the rest.
        return listed | _enabled_features(cpu)
    if cpu.is_host or cpu.is_exact or listed.isdisjoint({"avx2", "dotprod"}):
        return listed
    return listed | (_enabled_features(cpu) & _DOT_PRODUCTS)


@cache
def listed_features(cpu: Cpu) -> frozenset[str]:
    """Returns the features that go into the device's name. Records need them not to change."""
    listed = frozenset(name[1:] for name in cpu.attributes.split(",") if name.startswith("+"))
    is_this_cpu = replace(cpu, is_host=True, is_exact=False, caches=None) == parse_cpu("cpu")
    if is_this_cpu and (cpu.is_host or cpu.is_exact):
        return listed
    probed = _probe_features(cpu)  # which also refuses a CPU that would be fatal to LLVM
    return listed if cpu.is_exact else probed


def checked_features(cpu: Cpu) -> list[cpuid.Feature]:
    """Returns the features that a machine must have to run this CPU's code."""
    used = usable_features(cpu)  # First, since it refuses a CPU that would be fatal to LLVM.
    if not cpu.is_host:  # A named CPU's usable features are only the main ones.
        used |= _enabled_features(cpu)
    return [feature for feature in cpuid.FEATURES[cpu.arch] if feature.name in used]


def check_host_runs(cpu: Cpu) -> None:
    """Raises TargetError unless this machine can run code that was compiled for `cpu`."""
    host, code = parse_cpu("cpu"), f"code for '{format_cpu(cpu)}'"
    if cpu.arch != host.arch:
        raise TargetError(f"{code} can't run on this {host.arch} machine")
    if re.search("windows|win32|mingw|cygwin|uefi", cpu.triple):
        raise TargetError(f"{code} has Windows' calling convention and can't run here")
    present = usable_features(host) | {name for name, is_on in cpuid.hwcaps().items() if is_on}
    if missing := sorted({feature.name for feature in checked_features(cpu)} - present):
        raise TargetError(f"{code} needs {', '.join(missing)}, which this CPU lacks")


def _probe_features(cpu: Cpu) -> frozenset[str]:
    """Compiles the probe in a child process, because an unknown CPU is a fatal error in LLVM."""
    import subprocess

    script = f"from {__name__} import _print_probe; _print_probe()"
    command = [sys.executable, "-P", "-c", script, cpu.triple, cpu.name, cpu.attributes]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    if child.returncode or "not a recognized" in child.stderr:
        reason = next(iter(child.stderr.splitlines()), "it stopped").split(" (ignoring")[0]
        raise TargetError(f"LLVM can't compile for {cpu.name} on {cpu.triple}: {reason}")
    if cpu.arch == "aarch64":
        return frozenset({"neon", "dotprod"} if "sdot" in child.stdout else {"neon"})
    return frozenset(
        name for name, words in _MNEMONICS.items() if any(word in child.stdout for word in words)
    )


def _print_probe() -> None:
    triple, name, attributes = sys.argv[1:]
    machine = target_machine(Cpu(triple, name, attributes))
    print(machine.emit_assembly(llvm().parse_assembly(_PROBE)))


@cache
def _enabled_features(cpu: Cpu) -> frozenset[str]:
    """Returns those of `cpuid.FEATURES` that a CPU's name and attributes turn on."""
    names = [feature.name for feature in cpuid.FEATURES[cpu.arch]]
    key = ["features", cpu.triple, cpu.name, cpu.attributes, *names]
    found = cached_bytes(key, lambda: " ".join(_implied_features(cpu, names)).encode())
    return frozenset(found.decode().split())


def _implied_features(cpu: Cpu, names: Sequence[str]) -> frozenset[str]:
    """Asks LLVM's inliner, which inlines only into a caller that has all the callee's features."""

    def on_cpu(*more: str) -> str:
        features = ",".join(filter(None, [cpu.attributes, *more]))
        return f'"target-cpu"="{cpu.name}" "target-features"="{features}"'

    text = "".join(
        f"define i32 @needs{at}(i32 %x) {on_cpu('+' + name)} {{\n"
        f"  %r = mul i32 %x, %x\n  ret i32 %r\n}}\n"
        f"define i32 @calls{at}(i32 %x) {on_cpu()} {{\n"
        f"  %r = call i32 @needs{at}(i32 %x)\n  ret i32 %r\n}}\n"
        for at, name in enumerate(names)
    )
    module = optimized_module(text, cpu)
    callers = {name: str(module.get_function(f"calls{at}")) for at, name in enumerate(names)}
    return frozenset(name for name, caller in callers.items() if "@needs" not in caller)
