// What the host needs to give the results of PTX's floating-point instructions.
#ifdef TENSORC_EMULATED
#include <fenv.h>

// A float32 instruction gives this NaN, whichever one it was given.
static inline float tc_twin_one_nan(float x) { return x != x ? __uint_as_float(0x7fffffff) : x; }
static inline double tc_twin_one_nan(double x) { return x; }
static inline float tc_twin_fma(float a, float b, float c) { return fmaf(a, b, c); }
static inline double tc_twin_fma(double a, double b, double c) { return fma(a, b, c); }
static inline float tc_twin_flush(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
static inline float tc_twin_saturate(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }

// Volatile keeps the operation between the changes of mode, and apart from those round it.
template <class F, class T> static inline T tc_twin_rounded(int mode, F compute, T a, T b = 0, T c = 0) {
  volatile T x = a, y = b, z = c;
  if (mode != FE_TONEAREST) fesetround(mode);
  volatile T result = compute(x, y, z);
  if (mode != FE_TONEAREST) fesetround(FE_TONEAREST);
  return tc_twin_one_nan(result);
}

static inline float tc_twin_choose(bool greater, bool keeps_nan, float a, float b) {
  if (a != a || b != b) return tc_twin_one_nan((a != a) == keeps_nan ? a : b);
  bool is_a_greater = a == b ? __float_as_int(a) > __float_as_int(b) : a > b;  // +0 is above -0
  return is_a_greater == greater ? a : b;
}
#endif
