"""HIP, which is CUDA C without its inline PTX."""

from dataclasses import replace

from .dialects import CUDA

_HALF_WORDS = ("tc_half_to_float", "tc_float_to_half")
# In place of ptx.h. The emulator has its own, as not every host compiler knows _Float16.
_HALVES = """\
#ifndef TENSORC_EMULATED
static __device__ __forceinline__ float tc_half_to_float(unsigned short bits) {
  return (float)__builtin_bit_cast(_Float16, bits);
}
static __device__ __forceinline__ unsigned short tc_float_to_half(float value) {
  return __builtin_bit_cast(unsigned short, (_Float16)value);
}
#endif
"""

HIP = replace(
    CUDA,
    shuffle="",  # A wavefront's width differs between GPUs, so lowering asks for none.
    preludes=(
        (_HALF_WORDS, _HALVES),
        *[(words, text) for words, text in CUDA.preludes if _HALF_WORDS[0] not in words],
    ),
)
