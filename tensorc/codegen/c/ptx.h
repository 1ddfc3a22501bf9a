// Each PTX instruction that kernels use, as a small function. The emulator can't run inline PTX, so
// it defines TENSORC_EMULATED and has a twin of each.
#ifndef TENSORC_EMULATED
#define TC_PTX static __device__ __forceinline__

TC_PTX float tc_half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

TC_PTX unsigned short tc_float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

TC_PTX unsigned short tc_float_to_bfloat16_rn(float value) {  // from sm_80
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

TC_PTX unsigned tc_shared_address(const void *pointer) {
  return (unsigned)__cvta_generic_to_shared(pointer);
}

// Starts a copy of 4, 8 or 16 aligned bytes from global to shared memory.
template <int BYTES> TC_PTX void tc_cp_async(void *shared, const void *global) {
  unsigned to = tc_shared_address(shared);
  if (BYTES == 16)  // only this size may bypass L1
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(global) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(global), "n"(BYTES) : "memory");
}

// Closes this thread's group of copies.
TC_PTX void tc_cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most this many of the thread's latest groups are unfinished.
template <int PENDING> TC_PTX void tc_cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Loads four 8×8 matrices of 16-bit elements into four registers. Lane 8m + r names row r of matrix m.
#define TC_LDMATRIX(name, suffix)                                                          \
  TC_PTX void name(void *registers, const void *row) {                                     \
    unsigned *r = (unsigned *)registers;                                                   \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                          \
                 : "r"(tc_shared_address(row))                                             \
                 : "memory");                                                              \
  }
TC_LDMATRIX(tc_ldmatrix_x4, "")
TC_LDMATRIX(tc_ldmatrix_x4_trans, ".trans")

// c += a × b across a warp, where c is four values, a four registers and b two.
#define TC_MMA(name, type, kind, shape_and_types)                                        \
  TC_PTX void name(type *c, const void *a_registers, const void *b_registers) {          \
    const unsigned *a = (const unsigned *)a_registers, *b = (const unsigned *)b_registers; \
    asm volatile("mma.sync.aligned." shape_and_types                                     \
                 " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                \
                 : kind(c[0]), kind(c[1]), kind(c[2]), kind(c[3])                        \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));    \
  }
TC_MMA(tc_mma_float16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
TC_MMA(tc_mma_bfloat16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
TC_MMA(tc_mma_int8, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
#endif
