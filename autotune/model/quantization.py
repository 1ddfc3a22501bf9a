"""Quantizing a model's weights changes its outputs, and these functions say by how much."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from autotune.graph.folding import Array
from autotune.graph.passes.weight_quantization import WeightError, relative_error
from autotune.support.text import counted, printable
from tensorc import dtypes

MAX_LISTED_OUTPUTS = 3


def describe_weight_errors(kind: str, errors: Sequence[WeightError]) -> str:
    if not errors:
        return f"Nothing is quantized to {kind}, as no dense layer has constant float weights."
    worst, mean = max(errors, key=lambda one: one.error), fmean(one.error for one in errors)
    return printable(
        f"Quantized {counted(len(errors), 'layer')} to {kind}. The weights' RMS error is "
        f"{mean:.2%} on average, and at most {worst.error:.2%}, in {worst.layer}."
    )


def describe_output_errors(
    actual: Mapping[str, Array], exact: Mapping[str, Array], inputs: str
) -> str:
    """Describes the outputs that differ most from the unquantized model's, on such inputs."""
    errors = {name: _error(actual[name], wanted) for name, wanted in exact.items()}
    worst = sorted(errors, key=lambda name: -np.nan_to_num(errors[name], nan=np.inf))
    parts = [
        f"{name} has an RMS error of {errors[name]:.2%}"
        if exact[name].dtype.name in dtypes.FLOATS
        else f"{name} differs in {errors[name]:.2%} of its elements"
        for name in worst[:MAX_LISTED_OUTPUTS]
    ]
    rest = f" The other {len(worst) - len(parts)} differ less." if len(worst) > len(parts) else ""
    return printable(f"Beside the unquantized model, on {inputs}, {', and '.join(parts)}.{rest}")


def _error(actual: Array, exact: Array) -> float:
    if exact.dtype.name not in dtypes.FLOATS:
        return np.count_nonzero(actual != exact) / max(exact.size, 1)
    is_finite = np.isfinite(exact)  # The others are masks.
    return relative_error(actual[is_finite], exact[is_finite])
