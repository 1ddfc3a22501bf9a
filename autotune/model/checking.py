"""A whole model's outputs are compared with a reference's, allowing for rounding alone."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from autotune.graph.folding import Array
from autotune.support.text import printable
from tensorc import dtypes

# Of the greatest error, beside an output's greatest value, by the narrowest float in the model.
TOLERANCES = {"bfloat16": 1e-1, "float16": 2e-2, "float32": 1e-3, "float64": 1e-8}
# Of the RMS error in a model that rounds its activations, where a near tie moves by a whole step.
# Later layers amplify that: ONNX Runtime can differ from itself by 0.14 in an encoder.
QUANTIZED_TOLERANCE = 0.3
# The shares of a float model's integer results, such as argmax's, that may differ.
MAX_TIES, MAX_QUANTIZED_TIES = 0.01, 0.15
# Masked scores are this low or lower, and this many times as large as all the others.
MASKED, MASK_GAP = -9e3, 100


def mismatch(
    actual: Mapping[str, Array],
    expected: Mapping[str, Array],
    used_dtypes: Collection[str],
    is_quantized: bool = False,
) -> str | None:
    """Returns how some outputs differ from those expected, or None if they agree."""
    tolerance = next((one for name, one in TOLERANCES.items() if name in used_dtypes), 0.0)
    for name, wanted in expected.items():
        if name not in actual:
            return printable(f"the output {name} is missing")
        if reason := _difference(actual[name], wanted, tolerance, is_quantized):
            return printable(f"the output {name} {reason}")
    return None


def _difference(actual: Array, wanted: Array, tolerance: float, is_quantized: bool) -> str | None:
    if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
        return f"is {actual.dtype} {actual.shape}, not {wanted.dtype} {wanted.shape}"
    if wanted.dtype.name not in dtypes.FLOATS and not (is_quantized and wanted.itemsize == 1):
        count = np.count_nonzero(actual != wanted)
        allowed = (MAX_QUANTIZED_TIES if is_quantized else MAX_TIES) if tolerance else 0
        return f"differs in {count} of {wanted.size}" if count > allowed * wanted.size else None
    got, want = actual.astype(np.float64), wanted.astype(np.float64)
    is_finite = np.isfinite(want) & np.isfinite(got)
    if not np.array_equal(got[~is_finite], want[~is_finite], equal_nan=True):
        return "has other NaNs or infinities"
    got, want = got[is_finite], want[is_finite]
    if not want.size:
        return None
    if is_quantized and wanted.dtype.kind in "iu":
        if np.abs(got - want).max() <= 1:
            return None
        got, want = got - want.mean(), want - want.mean()  # A zero point is no magnitude.
    norm, allowed = (2, QUANTIZED_TOLERANCE) if is_quantized else (np.inf, tolerance)
    for part in _parts(want):
        error, scale = (np.linalg.norm(one[part], norm) for one in (got - want, want))
        if not error <= allowed * scale:
            beside = f"beside a magnitude of {scale:.3g}"
            return f"is off by {error:.3g} {beside}; {allowed:g} of it is allowed"
    return None


def _parts(values: NDArray[np.float64]) -> list[NDArray[np.bool_]]:
    """Sets masked scores apart, since any error in the others would look small beside them."""
    is_masked = values <= MASKED
    masked, others = np.abs(values[is_masked]), np.abs(values[~is_masked])
    if masked.size and others.size and masked.min() >= MASK_GAP * others.max() > 0:
        return [~is_masked, is_masked]
    return [np.ones_like(is_masked)]
