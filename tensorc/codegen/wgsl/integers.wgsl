// For each integer dtype D, held as T, with U unsigned. The caller wraps a narrow result.
// WGSL's own division truncates and has x / 0 == x, and its shifts take the count modulo the width.

fn tc_divide_$D(a: $T, b: $T) -> $T {
  if b == $T(0) { return b; }
  return a / b - $T(a / b * b != a && (a < $T(0)) != (b < $T(0)));
}

fn tc_remainder_$D(a: $T, b: $T) -> $T {
  return select(a - tc_divide_$D(a, b) * b, b, b == $T(0));
}

fn tc_shift_left_$D(a: $T, b: $T) -> $T {
  return select($T(0), a << u32(b), $U(b) < $U($BITS));
}

fn tc_shift_right_$D(a: $T, b: $T) -> $T {
  return select((a >> (${BITS}u - 1u)) >> 1u, a >> u32(b), $U(b) < $U($BITS));
}
