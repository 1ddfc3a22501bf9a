"""The x86 features that a library checks for before it runs a kernel."""

from functools import cache
from typing import NamedTuple

from tensorc import Target
from tensorc.cpu_probe import implied_features

_EAX, _EBX, _ECX, _EDX = range(4)
# The register files that the operating system must save, as bits of XCR0.
_ANY, _YMM, _ZMM, _APX = 0, 0x6, 0xE6, 1 << 19

# By CPUID's leaf, subleaf and register, and then by bit. Only features that LLVM picks unasked are
# here, so that a library isn't refused for lack of, say, SHA instructions.
_BITS = {
    (7, 0, _EBX, _ZMM): {
        "avx512f": 16,
        "avx512dq": 17,
        "avx512ifma": 21,
        "avx512cd": 28,
        "avx512bw": 30,
        "avx512vl": 31,
    },
    (7, 0, _ECX, _ZMM): {
        "avx512vbmi": 1,
        "avx512vbmi2": 6,
        "avx512vnni": 11,
        "avx512bitalg": 12,
        "avx512vpopcntdq": 14,
    },
    (7, 0, _EDX, _ZMM): {"avx512fp16": 23},
    (7, 1, _EAX, _ZMM): {"avx512bf16": 5},
    (7, 0, _EBX, _YMM): {"avx2": 5},
    (1, 0, _ECX, _YMM): {"avx": 28, "fma": 12, "f16c": 29},
    (7, 1, _EAX, _YMM): {"avxvnni": 4, "avxifma": 23},
    (7, 1, _EDX, _YMM): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10},
    (7, 1, _EDX, _APX): {"egpr": 21},
    (7, 0, _EBX, _ANY): {"bmi": 3, "bmi2": 8},
    (7, 0, _ECX, _ANY): {"gfni": 8},
    (1, 0, _ECX, _ANY): {
        "sse3": 0,
        "ssse3": 9,
        "sse4.1": 19,
        "sse4.2": 20,
        "movbe": 22,
        "popcnt": 23,
    },
    (0x80000001, 0, _ECX, _YMM): {"xop": 11, "fma4": 16},
    (0x80000001, 0, _ECX, _ANY): {"lzcnt": 5, "sse4a": 6, "tbm": 21},
}


class Feature(NamedTuple):
    """The fields of `struct tensorc_feature`."""

    name: str
    leaf: int
    subleaf: int
    register: int
    bit: int
    xcr0: int


@cache
def required_features(target: Target) -> list[Feature]:
    if target.gpu or target.cpu.arch != "x86_64":
        return []
    every = [
        Feature(name, leaf, subleaf, register, bit, xcr0)
        for (leaf, subleaf, register, xcr0), bits in _BITS.items()
        for name, bit in bits.items()
    ]
    used = target.features
    if not target.cpu.is_host:  # A named CPU's `features` are only the main ones.
        used |= implied_features(target.cpu, [feature.name for feature in every])
    return [feature for feature in every if feature.name in used]


def runs_here(target: Target) -> bool:
    """Whether a library would find that this CPU can run the target's code."""
    host = Target()
    if target.gpu or target.cpu.arch != host.cpu.arch:
        return False
    return all(feature.name in host.features for feature in required_features(target))
