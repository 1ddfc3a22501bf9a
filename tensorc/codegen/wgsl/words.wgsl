// The float16 conversions work on bits: WGSL's own may round either way, and may drop subnormals.

fn tc_float16_to_float32(bits: u32) -> f32 {
  let size = bits & 0x7fffu;
  var wide = (size << 13u) + select(112u << 23u, 224u << 23u, size >= 0x7c00u);
  if size < 0x400u { wide = bitcast<u32>(f32(size) * 0x1p-24f); }
  return bitcast<f32>(wide | ((bits & 0x8000u) << 16u));
}

fn tc_float32_to_float16(x: f32) -> u32 {
  let size = tc_magnitude_float32(x);
  var bits = min((size - (112u << 23u) + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
  if size < (113u << 23u) { bits = u32(round(abs(x) * 0x1p24f)); }
  if tc_is_nan_float32(x) { bits = 0x7e00u; }
  return bits | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

// The high word of the product.
fn tc_multiply_high(a: u32, b: u32) -> u32 {
  let first = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
  let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
  return (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u);
}
