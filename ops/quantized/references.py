"""These are the NumPy references of the quantized operators."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorc.nn import MIN_INT8_RANGE

from ..shapes import ceildiv
from ..spec import Array

_Floats: TypeAlias = NDArray[np.float32]


def quantize(w: Array, bits: int = 4, group: int = 32) -> tuple[Array, Array]:
    groups, middle = _grouped(w, group), 1 << bits - 1
    low, high = groups.min(-1), groups.max(-1)
    extremes = np.where(high > -low, high, low)
    ratios = _fit_four_bits(groups, extremes[..., None]) if bits == 4 else 1 / middle
    scales = (-extremes * ratios).astype(w.dtype)
    steps = scales.astype(np.float32)[..., None]
    quotients = np.divide(groups, steps, out=np.zeros_like(groups), where=steps != 0)
    levels = np.nan_to_num(np.rint(quotients) + middle).clip(0, 2 * middle - 1).astype(np.uint8)
    return (levels[..., ::2] | levels[..., 1::2] << 4 if bits == 4 else levels), scales


def dense_quantized(
    x: Array,
    packed: Array,
    scales: Array,
    *others: Array,
    bits: int = 4,
    activations: str = "float",
    zeros: str | None = None,
) -> Array:
    """`others` are the zero points, if `zeros` names their kind, and then any bias."""
    levels, biases = _unpacked(packed, bits), others[1:] if zeros else others
    points = np.full(scales.shape, 2.0 ** (bits - 1))
    if zeros:
        points = _unpacked(others[0], bits) if zeros == "packed" else others[0].astype(np.float64)
    weights = (levels - points[:, : scales.shape[1], None]) * scales.astype(np.float64)[..., None]

    values = rounded_activations(x, levels.shape[-1]) if activations == "int8" else x
    rows = weights.reshape(len(weights), math.prod(weights.shape[1:]))[:, : x.shape[-1]]
    y: Array = values.astype(np.float64) @ rows.T
    return sum((bias.astype(np.float64) for bias in biases), y)


def rounded_activations(x: Array, group: int) -> NDArray[np.float64]:
    """Returns each group of a row as multiples of its largest magnitude over 127."""
    # In float32, step by step as a kernel does, so that both round each value the same way.
    groups = _grouped(x, group)
    largest = np.maximum(np.abs(groups).max(-1, keepdims=True), np.float32(MIN_INT8_RANGE))
    whole = np.rint(groups * (np.float32(127) / largest))
    values: NDArray[np.float64] = whole * largest.astype(np.float64) / 127
    return values.reshape(*x.shape[:-1], groups.shape[-2] * group)[..., : x.shape[-1]]


def _fit_four_bits(groups: _Floats, extremes: _Floats) -> _Floats:
    """Searches as `nn.quantize` does, in whole numbers, so that both make the same choice."""
    shares = np.divide(groups, extremes, out=np.zeros_like(groups), where=extremes != 0)
    units, steps, gains = np.rint(shares * -512), [], []
    for candidate in range(8):
        levels = np.rint(units * ((6.75 + 0.3125 * candidate) / 512)).clip(-8, 7)
        products = (units * levels).sum(-1)
        steps.append(products / np.maximum((levels * levels).sum(-1), 1))
        gains.append(steps[-1] * products)
    best: _Floats = np.where(gains == np.max(gains, 0), steps, 0).max(0) / 512
    return best


def _grouped(x: Array, group: int) -> _Floats:
    """Pads the last axis with zeros, and splits it into groups."""
    *rows, length = x.shape
    padded = np.zeros((*rows, ceildiv(length, group) * group), np.float32)
    padded[..., :length] = x
    return padded.reshape(*rows, ceildiv(length, group), group)


def _unpacked(packed: Array, bits: int) -> NDArray[np.float64]:
    whole = packed.astype(np.uint8)
    parts = np.stack([whole & 15, whole >> 4] if bits == 4 else [whole], -1)
    return parts.reshape(*whole.shape[:-1], whole.shape[-1] * 8 // bits).astype(np.float64)
