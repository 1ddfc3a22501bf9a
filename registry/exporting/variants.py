"""Which variants of an operator are exported: the listed ones, and those that were tuned."""

import warnings
from collections.abc import Sequence

from tensorc import ArgumentError, Target

from ..errors import RecordWarning
from ..operator import Operator
from ..params import Params, describe, params_key
from ..store import Store
from ..variant import Variant


def exported_variants(
    operator: Operator, target: Target, stores: Sequence[Store], only_tuned: bool
) -> list[tuple[Params, Variant]]:
    tuned = _tuned_variants(operator, target, stores)
    listed = list(operator.variants(target))
    if only_tuned:
        listed = [(axes, one) for axes, one in listed if params_key(one.params) in tuned]
    known = {params_key(variant.params) for _, variant in listed}
    return listed + [(tuned[key].params, tuned[key]) for key in sorted(tuned.keys() - known)]


def _tuned_variants(
    operator: Operator, target: Target, stores: Sequence[Store]
) -> dict[str, Variant]:
    """On any device of the target's kind, so that symbols don't depend on the build machine."""
    found: dict[str, Variant] = {}
    for store in stores:
        for workload in store.workloads(operator.namespace, operator.name):
            if workload.target != target.kind or params_key(workload.params) in found:
                continue
            try:
                variant, _ = operator.resolve_sizes({**workload.params, **workload.sizes}, target)
            except ArgumentError as error:
                skipped = f"skipped a record for {describe(workload.sizes)} in {store.name}"
                warnings.warn(f"{skipped}: {error}", RecordWarning, stacklevel=2)
            else:
                found[params_key(variant.params)] = variant.at(None)
    return found
