"""A Dialect is a table of how one language spells what the renderer needs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tensorc import dtypes, ir


@dataclass(frozen=True)
class Dialect:
    types: Mapping[str, str]  # half types are their bits, and a stored bool is a byte
    long_suffix: str
    thread_indices: tuple[str, ...]  # in the order of THREAD_TAGS
    kernel: str
    pointer: str
    helper: str
    long_helper: str  # for one that isn't worth inlining
    local_array: str
    shared_array: str
    barrier: str
    float32_suffix: str  # of a math function's name
    reinterpret: Mapping[tuple[str, str], str]
    copy: str
    shuffle: str = ""
    # Whether a branch that has a barrier must end with one. PoCL miscompiles some valid kernels
    # in which threads take different paths after such a branch's last barrier.
    closes_branches: bool = False
    # Text that goes before the kernels if they contain any of these words.
    preludes: tuple[tuple[tuple[str, ...], str], ...] = ()


def _types(signed: list[str], unsigned: list[str]) -> dict[str, str]:
    types = dict(zip(dtypes.INTEGERS, signed + unsigned, strict=True))
    halves = dict.fromkeys(dtypes.HALVES, types["uint16"])
    return types | halves | {"bool": types["uint8"], "float32": "float", "float64": "double"}


def _header(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


_CUDA_COPY = """\
template <typename T, int N>
struct __align__(sizeof(T) * N) __attribute__((may_alias)) tc_lanes { T at[N]; };
template <int N, typename T> static __device__ __forceinline__ void tc_copy(T *to, const T *from) {
  // Narrow elements go in words, or ptxas joins them itself and may then serialize wgmma (C7514).
  if constexpr (sizeof(T) < 4 && sizeof(T) * N >= 4)
    tc_copy<sizeof(T) * N / 4>((unsigned *)to, (const unsigned *)from);
  else
    *(tc_lanes<T, N> *)to = *(const tc_lanes<T, N> *)from;
}
"""
_OPENCL_HALVES = """\
float tc_half_to_float(ushort bits) { return vload_half(0, (const half *)&bits); }
ushort tc_float_to_half(float value) {
  ushort bits;
  vstore_half_rte(value, 0, (half *)&bits);
  return bits;
}
"""
# In place of ptx.h. The emulator has its own, as not every host compiler knows _Float16.
_HIP_HALVES = """\
#ifndef TENSORC_EMULATED
static __device__ __forceinline__ float tc_half_to_float(unsigned short bits) {
  return (float)__builtin_bit_cast(_Float16, bits);
}
static __device__ __forceinline__ unsigned short tc_float_to_half(float value) {
  return __builtin_bit_cast(unsigned short, (_Float16)value);
}
#endif
"""
_HALF_WORDS = ("tc_half_to_float", "tc_float_to_half")
_AMPERE_WORDS = ("tc_cp_async", "tc_ldmatrix", "tc_mma", "tc_float_to_bfloat16_rn")
_TMA_WORDS = ("tc_tma", "tc_mbarrier")  # An empty product has mbarriers, and no copies.
_HOPPER_WORDS = ("tc_wgmma", *_TMA_WORDS)

CUDA = Dialect(
    types=_types(
        ["signed char", "short", "int", "long long"],
        ["unsigned char", "unsigned short", "unsigned", "unsigned long long"],
    ),
    long_suffix="LL",
    thread_indices=ir.THREAD_TAGS,
    kernel='extern "C" __global__ void {cluster}__launch_bounds__({bounds}) {name}({params})',
    pointer="{type} *__restrict__ {name}",
    helper="static __device__ __forceinline__",
    long_helper="static __device__ __attribute__((noinline))",
    local_array="__align__(16) {type} {name}[{count}];",
    shared_array="{type} *const {name} = ({type} *)(tc_shared + {start});",
    barrier="__syncthreads();",
    float32_suffix="f",
    reinterpret={
        ("float32", "uint32"): "__float_as_uint",
        ("uint32", "float32"): "__uint_as_float",
    },
    copy="tc_copy<{count}>({to}, {source});",
    shuffle="__shfl_sync(0xffffffff, {value}, {lane}, {width})",
    preludes=(
        ((*_HALF_WORDS, *_AMPERE_WORDS, *_HOPPER_WORDS), _header("ptx.h")),
        (_HOPPER_WORDS, _header("wgmma.h")),
        (_TMA_WORDS, _header("tma.h")),
        (("__exp", "__log", "__sinf", "__cosf", "__tanhf", "__powf"), _header("fast_math.h")),
        (("tc_regroup",), _header("regroup.h")),
        (("tc_twin_",), _header("ptx_twins.h")),
        (("tc_shared",), "extern __shared__ __align__(1024) unsigned char tc_shared[];\n"),
        (("tc_copy",), _CUDA_COPY),
    ),
)

# HIP is CUDA C without its inline PTX.
HIP = replace(
    CUDA,
    shuffle="",  # A wavefront's width differs between GPUs, so lowering asks for none.
    preludes=(
        (_HALF_WORDS, _HIP_HALVES),
        *[(words, text) for words, text in CUDA.preludes if _HALF_WORDS[0] not in words],
    ),
)

OPENCL = Dialect(
    types=_types(["char", "short", "int", "long"], ["uchar", "ushort", "uint", "ulong"]),
    long_suffix="L",
    thread_indices=tuple(f"get_{kind}_id({at})" for kind in ("group", "local") for at in range(3)),
    kernel="__kernel __attribute__((reqd_work_group_size({block}))) void {name}({params})",
    pointer="__global {type} *restrict {name}",
    helper="static inline",
    long_helper="static",
    local_array="{type} {name}[{count}];",
    shared_array="__local {type} {name}[{count}] __attribute__((aligned(16)));",
    barrier="barrier(CLK_LOCAL_MEM_FENCE);",
    closes_branches=True,
    float32_suffix="",
    reinterpret={("float32", "uint32"): "as_uint", ("uint32", "float32"): "as_float"},
    copy="vstore{count}(vload{count}(0, {source}), 0, {to});",
    preludes=(
        (("double",), "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"),
        (_HALF_WORDS, _OPENCL_HALVES),
    ),
)

DIALECTS = {"cuda": CUDA, "rocm": HIP, "opencl": OPENCL}
