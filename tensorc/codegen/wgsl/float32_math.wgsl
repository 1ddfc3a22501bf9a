// Exponentials, logarithms and their kin. WGSL's own promise little accuracy, and nothing at all
// outside their domains, so these use only arithmetic and bits.

// x * 2^n for a whole n, in two steps so that the ends of the range are reached.
fn tc_scale(x: f32, n: f32) -> f32 {
  let whole = i32(clamp(n, -252f, 254f));
  let first = whole >> 1u;
  return x * bitcast<f32>((first + 127) << 23u) * bitcast<f32>((whole - first + 127) << 23u);
}

// For |x| < 0.7.
fn tc_expm1_series(x: f32) -> f32 {
  let tail = 1f / 720 + x * (1f / 5040 + x * (1f / 40320 + x * (1f / 362880)));
  return x + x * x * (0.5 + x * (1f / 6 + x * (1f / 24 + x * (1f / 120 + x * tail))));
}

// x - n * (high + low), where n * high is exact and the result is small. The clamp changes nothing,
// but keeps the driver from adding the two parts first.
fn tc_reduce(x: f32, n: f32, high: f32, low: f32) -> f32 {
  return clamp(x - n * high, -1e3f, 1e3f) - n * low;
}

// e^x * 2^shift.
fn tc_scaled_exp(x: f32, shift: f32) -> f32 {
  let near = clamp(x, -200f, 200f);
  let n = round(near * 1.442695041);
  let rest = tc_reduce(near, n, 0.693145751953125, 1.42860682e-6);
  return select(tc_scale(1 + tc_expm1_series(rest), n + shift), x, tc_is_nan_float32(x));
}

fn tc_exp_float32(x: f32) -> f32 {
  return tc_scaled_exp(x, 0f);
}

fn tc_exp2_float32(x: f32) -> f32 {
  let near = clamp(x, -200f, 200f);
  let n = round(near);
  let rest = (near - n) * 0.6931471806;
  return select(tc_scale(1 + tc_expm1_series(rest), n), x, tc_is_nan_float32(x));
}

fn tc_exp10_float32(x: f32) -> f32 {
  let near = clamp(x, -60f, 60f);
  let n = round(near * 3.321928095);
  let rest = tc_reduce(near, n, 0.301025390625, 4.60503898e-6);
  return select(tc_scale(1 + tc_expm1_series(rest * 2.302585093), n), x, tc_is_nan_float32(x));
}

fn tc_expm1_float32(x: f32) -> f32 {
  return tc_copysign_float32(select(tc_exp_float32(x) - 1, tc_expm1_series(x), abs(x) < 0.69), x);
}

// log(1 + x), for x from -0.3 to 0.42.
fn tc_log1p_series(x: f32) -> f32 {
  let s = x / (2 + x);
  let z = s * s;
  return x - s * (x - z * (2f / 3 + z * (2f / 5 + z * (2f / 7 + z * (2f / 9 + z * (2f / 11))))));
}

// (n, log(m)), where |x| = m * 2^n and m is near 1.
fn tc_log_parts(x: f32) -> vec2<f32> {
  let size = tc_magnitude_float32(x);
  let is_subnormal = size < 0x800000u;
  let bits = select(i32(size), bitcast<i32>(f32(size)), is_subnormal);
  let n = (bits - 0x3f3504f3) >> 23u;
  let m = bitcast<f32>(bits - (n << 23u));
  return vec2(f32(n - select(0, 149, is_subnormal)), tc_log1p_series(m - 1));
}

// A logarithm, in the base where those of 2 and e are given.
fn tc_log_in_base(x: f32, of_two: f32, of_e: f32) -> f32 {
  if tc_magnitude_float32(x) == 0u { return tc_from_bits_float32(0xff800000u); }
  if bitcast<i32>(x) < 0 { return tc_nan_float32(); }
  let parts = tc_log_parts(x);
  return select(x, parts.x * of_two + parts.y * of_e, tc_is_finite_float32(x));
}

fn tc_log_float32(x: f32) -> f32 {
  return tc_log_in_base(x, 0.6931471806, 1f);
}

fn tc_log2_float32(x: f32) -> f32 {
  return tc_log_in_base(x, 1f, 1.442695041);
}

fn tc_log10_float32(x: f32) -> f32 {
  return tc_log_in_base(x, 0.3010299957, 0.4342944819);
}

fn tc_log1p_float32(x: f32) -> f32 {
  if x > -0.3 && x < 0.42 { return tc_copysign_float32(tc_log1p_series(x), x); }
  return tc_log_float32(1 + x);
}

// |x|^y, where neither is NaN and y isn't 0.
fn tc_pow_of_size(x: f32, y: f32) -> f32 {
  let size = tc_fabs_float32(x);
  if size == 1 || y == 1 { return size; }
  if y == 2 { return size * size; }
  if y == 3 { return size * size * size; }
  if tc_magnitude_float32(x) == 0u || !tc_is_finite_float32(x) || abs(y) > 1e10 {
    return select(0f, tc_infinity_float32(), (size > 1) == (y > 0));
  }
  let parts = tc_log_parts(x);
  let small = y * parts.y * 1.442695041;
  let n = round(y * parts.x + small);
  if abs(n) > 200 { return tc_scale(1f, n); }
  // Each half of y's digits multiplies x's exponent exactly.
  let high = bitcast<f32>(bitcast<u32>(y) & 0xfffff000u);
  let rest = small - tc_reduce(n, parts.x, high, y - high);
  return tc_scale(1 + tc_expm1_series(rest * 0.6931471806), n);
}

fn tc_pow_float32(x: f32, y: f32) -> f32 {
  if tc_equal_float32(y, 0f) || tc_equal_float32(x, 1f) { return 1f; }
  let is_whole = trunc(y) == y;
  if !tc_is_ordered_float32(x, y) || (x < 0 && tc_is_finite_float32(x) && !is_whole) {
    return tc_nan_float32();
  }
  let is_odd = is_whole && trunc(y * 0.5) != y * 0.5;
  return tc_copysign_float32(tc_pow_of_size(x, y), select(1f, x, is_odd));
}

fn tc_hypot_float32(a: f32, b: f32) -> f32 {
  let x = tc_magnitude_float32(a);
  let y = tc_magnitude_float32(b);
  if x == 0x7f800000u || y == 0x7f800000u { return tc_infinity_float32(); }
  let n = f32(max(x, y) >> 23u) - 127;
  let scaled = vec2(tc_scale(a, -n), tc_scale(b, -n));
  return tc_scale(sqrt(scaled.x * scaled.x + scaled.y * scaled.y), n);
}

fn tc_sinh_float32(x: f32) -> f32 {
  let e = tc_expm1_float32(abs(x));
  let size = select(0.5 * (e + e / (e + 1)), tc_scaled_exp(abs(x), -1f), abs(x) > 9);
  return tc_copysign_float32(size, x);
}

fn tc_cosh_float32(x: f32) -> f32 {
  let half = tc_scaled_exp(abs(x), -1f);
  return half + 0.25 / half;
}

fn tc_tanh_float32(x: f32) -> f32 {
  let e = tc_expm1_float32(2 * abs(x));
  return tc_copysign_float32(select(e / (e + 2), 1f, tc_less_float32(10f, abs(x))), x);
}

fn tc_asinh_float32(x: f32) -> f32 {
  let size = abs(x);
  if size > 1e5 { return tc_copysign_float32(tc_log_float32(size) + 0.6931471806, x); }
  return tc_copysign_float32(tc_log1p_float32(size + x * x / (1 + sqrt(1 + x * x))), x);
}

fn tc_acosh_float32(x: f32) -> f32 {
  if x < 1 { return tc_nan_float32(); }
  if x > 1e5 { return tc_log_float32(x) + 0.6931471806; }
  let over = x - 1;
  return tc_log1p_float32(over + sqrt(over * (x + 1)));
}

fn tc_atanh_float32(x: f32) -> f32 {
  let size = abs(x);
  if size > 1 { return tc_nan_float32(); }
  if tc_equal_float32(size, 1f) { return tc_copysign_float32(tc_infinity_float32(), x); }
  return tc_copysign_float32(0.5 * tc_log1p_float32(2 * size / (1 - size)), x);
}

fn tc_erf_float32(x: f32) -> f32 {
  let z = x * x;
  if z < 1 {
    let end = -1f / 75600 + z * (1f / 685440 + z * (-1f / 6894720 + z * (1f / 76204800)));
    let tail = 1f / 216 + z * (-1f / 1320 + z * (1f / 9360 + z * end));
    return 1.128379167 * x * (1 + z * (-1f / 3 + z * (0.1 + z * (-1f / 42 + z * tail))));
  }
  // Abramowitz and Stegun's formula 7.1.26.
  let t = 1 / (1 + 0.3275911 * abs(x));
  let tail = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
  let sum = 0.254829592 + t * (-0.284496736 + t * tail);
  return tc_copysign_float32(1 - t * sum * tc_exp_float32(-z), x);
}
