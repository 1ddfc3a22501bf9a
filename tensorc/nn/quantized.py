"""Quantized weights are small unsigned integers, with a scale for each group along a row.

The layout is that of ONNX Runtime's `MatMulNBits`. A weight is `(level - zero) * scale`, and of two
4-bit levels in a byte the first is the low one. A row's last group is padded.
"""

from collections.abc import Callable

from tensorc import te
from tensorc.errors import DefinitionError

MIN_INT8_RANGE = 2.0**-100  # of a group of activations, so that dividing by it can't overflow
# To choose a scale, a group's weights are rounded to this many parts of its extreme one. Sums are
# then exact in float32, so every device and every order of summing makes the same choice.
SEARCH_UNITS, MAX_GROUP = 512, 4096
# The candidates put the extreme weight at 6.75, 7.0625 and so on to 8.9375 steps from zero.
SEARCH_START, SEARCH_STRIDE, SEARCH_COUNT = 6.75, 0.3125, 8


def quantize(w: te.Tensor, bits: int = 4, group: int = 32) -> tuple[te.Tensor, te.Tensor]:
    """Returns the packed levels and the scales of a matrix, whose zero point is the middle level.

    A group's weight of the largest magnitude goes to the end with one more level, so a scale may be
    negative. With 4 bits, the scale is that of least squared error among a few candidates.

    Args:
        w: The N×K weights.
        bits: The bits in a level: 4 or 8.
        group: How many weights of a row share a scale: an even number up to 4096.
    """
    _check_bits(bits)
    if w.ndim != 2:
        raise DefinitionError(f"{w.name} must be an N×K matrix, not {w.ndim}-d")
    if group not in range(2, MAX_GROUP + 1, 2):
        raise DefinitionError(f"group is an even number up to {MAX_GROUP}, not {group!r}")
    rows, length = w.shape
    groups, middle, per_byte = _count_groups(length, group), 1 << bits - 1, 8 // bits
    i, j = te.reduce_axis((0, group), "i"), te.reduce_axis((0, group), "j")
    low = te.compute(
        (rows, groups), lambda n, g: te.min(padded_element(w, n, g * group + i), i), "low"
    )
    high = te.compute(
        (rows, groups), lambda n, g: te.max(padded_element(w, n, g * group + j), j), "high"
    )

    def farthest(n: te.Expr, g: te.Expr) -> te.Expr:
        return te.if_then_else(high[n, g] > -low[n, g], high[n, g], low[n, g])

    extremes = te.compute((rows, groups), farthest, "extremes")
    ratio = _fit_four_bits(w, extremes, group) if bits == 4 else lambda n, g: 1 / middle
    scales = te.compute(
        (rows, groups), lambda n, g: (-extremes[n, g] * ratio(n, g)).astype(w.dtype), "scales"
    )

    def byte(n: te.Expr, g: te.Expr, at: te.Expr) -> te.Expr:
        step, result = scales[n, g].astype("float32"), te.const(0, "uint8")
        for part in range(per_byte):
            weight = padded_element(w, n, g * group + at * per_byte + part)
            level = te.if_then_else(step != 0, te.nearbyint(weight / step), 0) + middle
            result |= te.min(te.max(level, 0), 2 * middle - 1).astype("uint8") << part * bits
        return result

    return te.compute((rows, groups, group // per_byte), byte, "packed"), scales


def _fit_four_bits(w: te.Tensor, extremes: te.Tensor, group: int) -> te.Tensor:
    """Returns each group's best step, as a share of its extreme weight.

    Each candidate rounds the weights u to levels q. Least squares then gives those the step
    Σuq / Σq², which takes (Σuq)² / Σq² off the squared error.
    """

    def unit(n: te.Expr, g: te.Expr, k: te.Expr) -> te.Expr:
        share = padded_element(w, n, g * group + k) / extremes[n, g]
        return te.if_then_else(extremes[n, g] != 0, te.nearbyint(share * -SEARCH_UNITS), 0)

    units = te.compute((*extremes.shape, group), unit, "units")
    shape = (*extremes.shape, SEARCH_COUNT)

    def total(term: Callable[[te.Expr, te.Expr], te.Expr], name: str) -> te.Tensor:
        k = te.reduce_axis((0, group), "k")

        def element(n: te.Expr, g: te.Expr, candidate: te.Expr) -> te.Expr:
            factor = (SEARCH_START + SEARCH_STRIDE * candidate.astype("float32")) / SEARCH_UNITS
            level = te.min(te.max(te.nearbyint(units[n, g, k] * factor), -8), 7)
            return te.sum(term(units[n, g, k], level), k)

        return te.compute(shape, element, name)

    products, squares = total(lambda u, q: u * q, "products"), total(lambda _, q: q * q, "squares")
    steps = te.compute(shape, lambda *at: products(*at) / te.max(squares(*at), 1), "steps")
    gains = te.compute(shape, lambda *at: steps(*at) * products(*at), "gains")
    i, j = te.reduce_axis((0, SEARCH_COUNT), "i"), te.reduce_axis((0, SEARCH_COUNT), "j")
    best = te.compute(extremes.shape, lambda n, g: te.max(gains[n, g, i], i), "best_gains")

    def best_step(n: te.Expr, g: te.Expr) -> te.Expr:
        step = steps[n, g, j] / SEARCH_UNITS
        return te.max(te.if_then_else(gains[n, g, j] == best[n, g], step, 0), j)

    return te.compute(extremes.shape, best_step, "best_steps")


def dequantize(
    packed: te.Tensor, scales: te.Tensor, zeros: te.Tensor | None = None, bits: int = 4
) -> te.Tensor:
    """Returns the weights in float32, with the padding of each row's last group.

    Args:
        packed: The levels, as uint8 of shape [N, groups, group × bits / 8].
        scales: The scales, of shape [N, groups].
        zeros: The zero points: floats shaped as the scales, uint8 that packs each row's as the
            levels are, or None for the middle level.
        bits: The bits in a level: 4 or 8.
    """
    group, per_byte = _group_size(packed, bits), 8 // bits

    def weight(n: te.Expr, k: te.Expr) -> te.Expr:
        g = k // group
        level = _unpacked(packed[n, g, k % group // per_byte], k % per_byte, bits)
        return (level - zero_point(zeros, bits, n, g)) * scales[n, g].astype("float32")

    return te.compute((packed.shape[0], packed.shape[1] * group), weight, "weights")


def quantize_activations(x: te.Tensor, group: int) -> tuple[te.Tensor, te.Tensor]:
    """Returns whole numbers within ±127 for each group along the last axis, and its scale.

    Both are float32, of shapes [..., groups, group] and [..., groups]. Ties round to even.

    Args:
        x: The activations.
        group: How many of them share a scale.
    """
    shape, j = (*x.shape[:-1], _count_groups(x.shape[-1], group)), te.reduce_axis((0, group), "j")

    def magnitude(*at: te.Expr) -> te.Expr:
        return te.max(abs(padded_element(x, *at[:-1], at[-1] * group + j)), j)

    largest = te.compute(shape, magnitude, "largest")

    def level(*at: te.Expr) -> te.Expr:
        *row, g, k = at
        inverse = 127 / te.max(largest(*row, g), MIN_INT8_RANGE)
        return te.nearbyint(padded_element(x, *row, g * group + k) * inverse)

    scales = te.compute(shape, lambda *at: te.max(largest(*at), MIN_INT8_RANGE) / 127, "x_scales")
    return te.compute((*shape, group), level, "levels"), scales


def dense_quantized(
    x: te.Tensor,
    packed: te.Tensor,
    scales: te.Tensor,
    zeros: te.Tensor | None = None,
    bias: te.Tensor | None = None,
    bits: int = 4,
    activations: str = "float",
) -> te.Tensor:
    """Returns `x @ w.T + bias` in the dtype of `x`, where `w` is what `dequantize` gives.

    Args:
        x: The activations, whose last axis is K.
        packed: The levels, as `dequantize` takes them.
        scales: Their scales.
        zeros: Their zero points, or None.
        bias: N values, or None.
        bits: The bits in a level: 4 or 8.
        activations: "float", or "int8" to round `x` first as `quantize_activations` does.
    """
    weights, group = dequantize(packed, scales, zeros, bits), _group_size(packed, bits)
    needed, given = _count_groups(x.shape[-1], group), packed.shape[1]
    if isinstance(needed, int) and isinstance(given, int) and needed != given:
        raise DefinitionError(f"{x.name} has {needed} groups of {group}, and {packed.name} {given}")
    shape, k = (*x.shape[:-1], packed.shape[0]), te.reduce_axis((0, x.shape[-1]), "k")
    source = x
    if activations == "int8":
        levels, x_scales = quantize_activations(x, group)

        def rounded(*at: te.Expr) -> te.Expr:
            *row, g = *at[:-1], at[-1] // group
            return levels(*row, g, at[-1] % group) * x_scales(*row, g)

        source = te.compute(x.shape, rounded, "rounded")
    elif activations != "float":
        raise DefinitionError(f"activations is 'float' or 'int8', not {activations!r}")

    def product(*at: te.Expr) -> te.Expr:
        return te.sum(source(*at[:-1], k).astype("float32") * weights[at[-1], k], k)

    sums = te.compute(shape, product, "sums")

    def element(*at: te.Expr) -> te.Expr:
        return (sums(*at) if bias is None else sums(*at) + bias[at[-1]]).astype(x.dtype)

    return te.compute(shape, element, "Y")


def _count_groups(length: int | te.Expr, group: int) -> int | te.Expr:
    return (length + group - 1) // group


def _check_bits(bits: int) -> None:
    if bits not in (4, 8):
        raise DefinitionError(f"bits is 4 or 8, not {bits!r}")


def _group_size(packed: te.Tensor, bits: int) -> int:
    _check_bits(bits)
    if packed.dtype != "uint8" or packed.ndim != 3 or not isinstance(packed.shape[2], int):
        raise DefinitionError(f"{packed.name} must be uint8 [N, groups, a fixed number of bytes]")
    return packed.shape[2] * 8 // bits


def zero_point(zeros: te.Tensor | None, bits: int, n: te.Expr, g: te.Expr) -> te.Expr:
    """Returns the zero point of row `n`'s group `g`, in float32."""
    if zeros is None:
        return te.const(1 << bits - 1, "float32")
    if zeros.dtype == "uint8":
        return _unpacked(zeros[n, g // (8 // bits)], g % (8 // bits), bits)
    return zeros[n, g].astype("float32")


def padded_element(x: te.Tensor, *at: te.Expr) -> te.Expr:
    """Returns an element in float32, or 0 past the end of its row."""
    return te.if_then_else(at[-1] < x.shape[-1], x(*at).astype("float32"), 0)


def _unpacked(byte: te.Expr, part: te.Expr, bits: int) -> te.Expr:
    return (byte.astype("int32") >> part * bits & (1 << bits) - 1).astype("float32")
