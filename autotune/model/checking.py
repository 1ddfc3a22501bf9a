"""A library's outputs are compared with a reference's, allowing for rounding alone."""

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from autotune.graph.folding import Array
from autotune.graph.ir import Graph
from autotune.graph.passes.weight_quantization import IN_FLOATS
from autotune.support.text import printable
from registry.exporting import ExportError
from registry.params import describe
from tensorc import Target, dtypes

from .compiled import CompiledGraph, can_run
from .inputs import InputChecker
from .sources import Reference

_Arrays: TypeAlias = Mapping[str, Array]

# Of the greatest error, beside an output's greatest value, by the narrowest float in the model.
TOLERANCES = {"bfloat16": 1e-1, "float16": 2e-2, "float32": 1e-3, "float64": 1e-8}
# Of the RMS error between two runs that each round their own activations. A near tie moves by a
# whole step, and later layers amplify that: ONNX Runtime can differ from itself by 0.14.
QUANTIZED_TOLERANCE = 0.3
# The shares of a float model's integer results, such as argmax's, that may differ.
MAX_TIES, MAX_QUANTIZED_TIES = 0.01, 0.15
# Masked scores are this low or lower, and this many times as large as all the others.
MASKED, MASK_GAP = -9e3, 100


class Checker:
    """A Checker checks a library that has the programs of these compiled `graphs`."""

    def __init__(self, imported: Graph, reference: Reference, graphs: Sequence[CompiledGraph]):
        self._imported, self._reference, self._graphs = imported, reference, graphs
        self._dtypes = {node.dtype for node in imported.nodes if not node.is_constant}
        self._probed = cache(self._compile_with_probes)

    def __call__(self, inputs: _Arrays, outputs: _Arrays) -> None:
        """Raises ExportError unless the library gave the right outputs for these inputs."""
        at = describe(InputChecker(self._graphs[0].program.plan).checked(inputs)[1])
        where, stages = f" at {at}" if at else "", self._reference.stages
        if self._graphs[0].weight_errors or (stages and stages.has_cuts):
            self._check_in_stages(inputs, outputs, where)
        else:
            self._check_with_reference(inputs, outputs, where)
        for name, output in outputs.items():
            if output.size and np.isnan(output).all():
                why = f"the output {name} is all NaN{where}, so its values weren't checked"
                warnings.warn(printable(f"{why}; pass other inputs= in Python"), stacklevel=2)

    def _check_with_reference(self, inputs: _Arrays, own: _Arrays, where: str) -> None:
        reference = self._reference
        levels = reference.stages.levels if reference.stages else ()
        if reason := mismatch(own, reference.run(inputs, own), self._dtypes, levels=levels):
            raise _disagreement(reference.name, where, reason)

    def _check_in_stages(self, inputs: _Arrays, outputs: _Arrays, where: str) -> None:
        """Checks a model that rounds, through a copy that also gives what it rounds."""
        reasons = {
            one.plan.target: mismatch(outputs, one.executor.run(inputs), self._dtypes)
            for one in self._graphs
            if can_run(one.plan.target)
        }
        if (target := next((one for one in reasons if not reasons[one]), None)) is None:
            raise _disagreement("the compiled model", where, str(next(iter(reasons.values()))))
        own = self._probed(target, None).executor.run(inputs)
        self._check_with_reference(inputs, own, where)
        if self._graphs[0].weight_errors:
            own = self._probed(target, self._graphs[0].request.quantize).executor.run(inputs)
            floats = {name: own[name + IN_FLOATS] for name in own if name + IN_FLOATS in own}
            if reason := mismatch(own, floats, self._dtypes):
                raise _disagreement("its weights as floats", where, reason)
        # These are equal, unless storing a probe has changed the order of some sum. What that does
        # to later roundings can't be told from a small fault, so it is neither refused nor hidden.
        checked = {name: own[name] for name in outputs}
        if reason := mismatch(outputs, checked, self._dtypes):
            if excess := mismatch(outputs, checked, self._dtypes, is_quantized=True):
                raise _disagreement("its own stages", where, excess)
            warnings.warn(
                f"the library was checked only roughly{printable(where)}, as it rounds unlike the "
                f"copy that was checked in stages: {reason}; compare its results on your own data",
                stacklevel=3,
            )

    def _compile_with_probes(self, target: Target, quantize: str | None) -> CompiledGraph:
        stages, request = self._reference.stages, self._graphs[0].request
        graph = stages.graph if stages and not quantize else self._imported
        return CompiledGraph(graph, target, replace(request, quantize=quantize, has_probes=True))


def _disagreement(other: str, where: str, reason: str) -> ExportError:
    return ExportError(f"the library disagrees with {other}{where}: {reason}")


def mismatch(
    actual: _Arrays,
    expected: _Arrays,
    used_dtypes: Collection[str],
    is_quantized: bool = False,
    levels: Collection[str] = (),
) -> str | None:
    """Returns how some tensors differ from those expected, or None if they agree.

    Args:
        actual: The tensors, by name.
        expected: What some of them should be.
        used_dtypes: Those that the model computes in.
        is_quantized: Whether each side has rounded its own activations, layer after layer.
        levels: The names of those that were just rounded, from floats that should agree.
    """
    tolerance = next((one for name, one in TOLERANCES.items() if name in used_dtypes), 0.0)
    for name, wanted in expected.items():
        reason: str | None
        if (got := actual.get(name)) is None:
            reason = "is missing"
        elif (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            reason = f"is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}"
        elif name in levels:
            reason = _difference_in_levels(got, wanted, tolerance)
        else:
            reason = _difference(got, wanted, tolerance, is_quantized)
        if reason:
            return printable(f"the output {name} {reason}")
    return None


def _difference_in_levels(actual: Array, wanted: Array, tolerance: float) -> str | None:
    steps = np.abs(np.subtract(actual, wanted, dtype=np.int32))
    count, most = np.count_nonzero(steps), steps.max(initial=0)
    if count > math.ceil(MAX_TIES * wanted.size) or most > 1 + tolerance * 256**wanted.itemsize:
        return f"differs in {count} of {wanted.size} levels, by up to {most}"
    return None


def _difference(actual: Array, wanted: Array, tolerance: float, is_quantized: bool) -> str | None:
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
