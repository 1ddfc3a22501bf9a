// What CUDA source takes for granted, and a twin of each function of ptx.h, wgmma.h and tma.h. It
// follows interface.h and includes nothing, since a system header takes longer to compile than a kernel.
#define TENSORC_EMULATED
#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __cluster_dims__(...)  // The launch plan has them too.
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __restrict__  // It would let a host compiler move an access across a barrier.

// Before version 16, Clang hides the copy of a struct from the race check, as a call of memcpy.
#if defined(__clang__) && defined(__ELF__)
#if __has_feature(thread_sanitizer)
asm(".set memcpy, __tsan_memcpy\n.set memmove, __tsan_memmove\n.set memset, __tsan_memset");
#endif
#endif

// The engine changes these between threads, but no thread ever sees that.
extern "C" const tc_index threadIdx, blockIdx, blockDim, gridDim;
extern "C" unsigned char *const tc_shared_start;

// Shared memory moves with each launch's size. This turns the source's declaration of the array
// `tc_shared[]` into a second declaration of this function.
static inline unsigned char (*tc_shared_array())[] { return (unsigned char (*)[])tc_shared_start; }
#define tc_shared (*tc_shared_array())

#define __syncthreads() tc_barrier(__LINE__)

template <class T>
static inline T tc_shuffle(int line, unsigned mask, T value, int lane, int width = 32) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves 32 or 64 bits");
  tc_shuffle_source source = {0, mask, lane, width};
  __builtin_memcpy(&source.bits, &value, sizeof value);
  unsigned long long result;
  tc_warp_step(TC_SHUFFLE, line, &result, &source, nullptr);
  __builtin_memcpy(&value, &result, sizeof value);
  return value;
}
#define __shfl_sync(...) tc_shuffle(__LINE__, __VA_ARGS__)

static inline unsigned __float_as_uint(float x) { return tc_bit_cast<unsigned>(x); }
static inline float __uint_as_float(unsigned x) { return tc_bit_cast<float>(x); }
static inline int __float_as_int(float x) { return tc_bit_cast<int>(x); }
static inline float __int_as_float(int x) { return tc_bit_cast<float>(x); }
static inline long long __double_as_longlong(double x) { return tc_bit_cast<long long>(x); }
static inline double __longlong_as_double(long long x) { return tc_bit_cast<double>(x); }

#define TC_UNARY(name) extern "C" float name##f(float); extern "C" double name(double);
#define TC_BINARY(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
TC_UNARY(exp) TC_UNARY(exp2) TC_UNARY(expm1) TC_UNARY(log) TC_UNARY(log2) TC_UNARY(log10)
TC_UNARY(log1p) TC_UNARY(sqrt) TC_UNARY(cbrt) TC_UNARY(erf) TC_UNARY(erfc) TC_UNARY(fabs)
TC_UNARY(sin) TC_UNARY(cos) TC_UNARY(tan) TC_UNARY(asin) TC_UNARY(acos) TC_UNARY(atan)
TC_UNARY(sinh) TC_UNARY(cosh) TC_UNARY(tanh) TC_UNARY(asinh) TC_UNARY(acosh) TC_UNARY(atanh)
TC_UNARY(floor) TC_UNARY(ceil) TC_UNARY(trunc) TC_UNARY(round) TC_UNARY(rint) TC_UNARY(nearbyint)
TC_BINARY(pow) TC_BINARY(fmod) TC_BINARY(fmin) TC_BINARY(fmax) TC_BINARY(atan2) TC_BINARY(hypot)
TC_BINARY(copysign) TC_BINARY(nextafter)
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
// Not every C library has these.
static inline float exp10f(float x) { return powf(10, x); }
static inline double exp10(double x) { return pow(10, x); }
static inline float rsqrtf(float x) { return 1 / sqrtf(x); }
static inline double rsqrt(double x) { return 1 / sqrt(x); }

// Rounds to nearest, ties to even.
static inline unsigned short tc_float_to_half(float value) {
  unsigned bits = __float_as_uint(value), sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff;
  if (rest > 0x7f800000) return 0x7fff;                // the one NaN that cvt gives
  if (fabsf(value) >= 65520.0f) return sign | 0x7c00;  // halfway from the largest half to 2^16
  if (fabsf(value) < 0x1p-14f) return sign | (unsigned)rintf(fabsf(value) * 0x1p24f);
  return sign | (rest - ((127u - 15) << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
}

static inline unsigned short tc_float_to_bfloat16_rn(float value) {
  unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline unsigned tc_shared_address(const void *pointer) {
  return (const unsigned char *)pointer - tc_shared_start;
}

template <int BYTES> static inline void tc_cp_async(void *shared, const void *global) {
  static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16, "cp.async copies 4, 8 or 16 bytes");
  tc_start_copy(shared, global, BYTES);
}
static inline void tc_cp_async_commit() { tc_commit_copies(); }
template <int PENDING> static inline void tc_cp_async_wait() { tc_wait_for_copies(PENDING); }

#define tc_ldmatrix_x4(...) tc_warp_step(TC_LDMATRIX, __LINE__, __VA_ARGS__, nullptr)
#define tc_ldmatrix_x4_trans(...) tc_warp_step(TC_LDMATRIX_TRANS, __LINE__, __VA_ARGS__, nullptr)

template <class T>
static inline void tc_mma(tc_warp_operation operation, int line, T *c, const void *a, const void *b) {
  tc_warp_step(operation, line, c, a, b);
}
#define tc_mma_float16(...) tc_mma<float>(TC_MMA_FLOAT16, __LINE__, __VA_ARGS__)
#define tc_mma_bfloat16(...) tc_mma<float>(TC_MMA_BFLOAT16, __LINE__, __VA_ARGS__)
#define tc_mma_int8(...) tc_mma<int>(TC_MMA_INT8, __LINE__, __VA_ARGS__)

template <int PENDING> static inline void tc_wgmma_wait(TC_LINE) { tc_wait_for_products(PENDING, line); }
template <int COUNT> static inline void tc_wgmma_settle(void *, TC_LINE) { tc_wait_for_products(0, line); }

struct __align__(64) tc_tensor_map { unsigned long long opaque[16]; };

template <class... At> static inline tc_corner tc_corner_at(At... at) {
  static_assert(sizeof...(at) >= 2 && sizeof...(at) <= 5, "a box has from 2 to 5 coordinates");
  return {sizeof...(at), {(int)at...}};
}
#define tc_tma_load(shared, map, mbarrier, ...) \
  tc_start_tma_load(__LINE__, shared, map, mbarrier, tc_corner_at(__VA_ARGS__))
#define tc_tma_multicast(shared, map, mbarrier, blocks, ...) \
  tc_start_tma_multicast(__LINE__, shared, map, mbarrier, (unsigned short)(blocks), tc_corner_at(__VA_ARGS__))
#define tc_tma_store(shared, map, ...) tc_start_tma_store(__LINE__, shared, map, tc_corner_at(__VA_ARGS__))
template <int PENDING> static inline void tc_tma_store_wait() { tc_wait_for_tma_stores(PENDING); }

template <int COUNT> static inline void tc_decrease_registers(TC_LINE) { tc_set_registers(false, COUNT, line); }
template <int COUNT> static inline void tc_increase_registers(TC_LINE) { tc_set_registers(true, COUNT, line); }

// As on a GPU, an argument is only bytes, which become whatever type the kernel declares. The
// race check needn't see every thread read them.
#define TC_UNCHECKED __attribute__((no_sanitize("thread")))
template <int BYTES> struct tc_argument {
  const void *bytes;
  template <class T> TC_UNCHECKED operator T() const {
    static_assert(sizeof(T) == BYTES, "the launch plan and the kernel disagree on an argument");
    T value;
    __builtin_memcpy(&value, bytes, BYTES);
    return value;
  }
};
