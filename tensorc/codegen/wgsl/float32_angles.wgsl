// Trigonometry. WGSL's own sine promises 11 bits, and only from -pi to pi.

// 32 binary digits of 2 / pi. Those after the point start at 32.
fn tc_two_over_pi(start: u32) -> u32 {
  var words = array<u32, 8>(
    0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu
  );
  let at = start >> 5u;
  let shift = start & 31u;
  return (words[at] << shift) | ((words[at + 1u] >> 1u) >> (31u - shift));
}

// (n, rest), where |x| is n quarter turns and the rest. It is done in integers, with those digits
// of 2 / pi that matter at x's exponent, so that a large x loses nothing.
fn tc_quarter_turns(x: f32) -> vec2<f32> {
  let size = tc_magnitude_float32(x);
  if size >= 0x7f800000u { return vec2(0f, tc_nan_float32()); }
  if size < 0x3f490fdbu { return vec2(0f, abs(x)); }
  let digits = (size & 0x7fffffu) | 0x800000u;
  let start = (size >> 23u) - 120u;
  let middle = tc_two_over_pi(start + 32u);
  let carried = tc_multiply_high(digits, tc_two_over_pi(start + 64u));
  let low = digits * middle + carried;
  let high = digits * tc_two_over_pi(start) + tc_multiply_high(digits, middle) + u32(low < carried);
  let n = (high + (1u << 29u)) >> 30u;
  let flip = select(0u, 0xffffffffu, (high & (1u << 29u)) != 0u);
  let rest = (f32((high - (n << 30u)) ^ flip) + f32(low ^ flip) * 0x1p-32f) * 1.4629180793e-9;
  return vec2(f32(n), select(rest, -rest, flip != 0u));
}

// The sine of n quarter turns and x, for |x| up to pi / 4.
fn tc_sine_after(n: f32, x: f32) -> f32 {
  let z = x * x;
  let sine = x + x * z * (-1f / 6 + z * (1f / 120 + z * (-1f / 5040 + z * (1f / 362880))));
  let cosine = 1 + z * (-0.5 + z * (1f / 24 + z * (-1f / 720 + z * (1f / 40320 - z / 3628800))));
  let value = select(sine, cosine, (u32(n) & 1u) != 0u);
  return select(value, -value, (u32(n) & 2u) != 0u);
}

// The value, negated if x has its sign set.
fn tc_odd(value: f32, x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(value) ^ (bitcast<u32>(x) & 0x80000000u));
}

fn tc_sin_float32(x: f32) -> f32 {
  let turns = tc_quarter_turns(x);
  return tc_odd(tc_sine_after(turns.x, turns.y), x);
}

fn tc_cos_float32(x: f32) -> f32 {
  let turns = tc_quarter_turns(x);
  return tc_sine_after(turns.x + 1, turns.y);
}

fn tc_tan_float32(x: f32) -> f32 {
  let turns = tc_quarter_turns(x);
  return tc_odd(tc_sine_after(turns.x, turns.y) / tc_sine_after(turns.x + 1, turns.y), x);
}

// For |x| up to tan(pi / 8).
fn tc_atan_series(x: f32) -> f32 {
  let z = x * x;
  let tail = -1f / 11 + z * (1f / 13 + z * (-1f / 15 + z * (1f / 17)));
  return x + x * z * (-1f / 3 + z * (0.2 + z * (-1f / 7 + z * (1f / 9 + z * tail))));
}

fn tc_atan2_float32(y: f32, x: f32) -> f32 {
  if !tc_is_ordered_float32(x, y) { return tc_nan_float32(); }
  let least = min(tc_magnitude_float32(x), tc_magnitude_float32(y));
  let most = max(tc_magnitude_float32(x), tc_magnitude_float32(y));
  var ratio = select(bitcast<f32>(least) / bitcast<f32>(most), 1f, least == most);
  if least == 0u { ratio = 0f; }
  var angle = tc_atan_series(ratio);
  if ratio > 0.41421356 { angle = 0.7853981634 + tc_atan_series((ratio - 1) / (ratio + 1)); }
  if most != tc_magnitude_float32(x) { angle = 1.5707963268 - angle; }
  if bitcast<i32>(x) < 0 { angle = 3.1415926536 - angle; }
  return tc_copysign_float32(angle, y);
}

fn tc_atan_float32(x: f32) -> f32 {
  return tc_atan2_float32(x, 1f);
}

fn tc_asin_float32(x: f32) -> f32 {
  return tc_atan2_float32(x, tc_sqrt_float32((1 - x) * (1 + x)));
}

fn tc_acos_float32(x: f32) -> f32 {
  return tc_atan2_float32(tc_sqrt_float32((1 - x) * (1 + x)), x);
}
