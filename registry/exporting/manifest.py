"""Writes NAME.json. Within one format, keys may be added but never changed or removed."""

import json
import math
from dataclasses import asdict
from typing import Any

from .cpu_features import required_features
from .header import dlpack_prototype, typed_prototype
from .kernels import BuiltKernel, Kernels
from .library import DLPackEntry, Library, TvmopEntry, TypedEntry

FORMAT = 1


def manifest_text(library: Library, kernels: Kernels) -> str:
    target = library.target
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "name": library.name,
        "library": library.file_name,
        "targets": [
            {
                "kind": target.kind,
                "device": target.device_name,
                "triple": target.cpu.triple,
                "cpu": target.cpu.name,
                "requires": [feature.name for feature in required_features(target)],
            }
        ],
        "operators": [
            {
                "name": entries.operator.name,
                "namespace": entries.operator.namespace,
                "dlpack": [_dlpack(entry) for entry in entries.dlpack],
                "typed": [_typed(entry, kernels) for entry in entries.typed],
            }
            for entries in library.operators
        ],
    }
    if library.tvmop:
        manifest["tvmop"] = [_tvmop(entry) for entry in library.tvmop]
    return json.dumps(_finite(manifest), indent=1) + "\n"


def _dlpack(entry: DLPackEntry) -> dict[str, Any]:
    return {
        "symbol": entry.symbol,
        "signature": dlpack_prototype(entry),
        "attrs": entry.choices[0].attrs,
        "variants": [choice.symbol for choice in entry.choices],
    }


def _tvmop(entry: TvmopEntry) -> dict[str, Any]:
    return {
        "symbol": entry.symbol,
        "signature": dlpack_prototype(entry.as_dlpack),
        "variant": entry.typed.symbol,
        "config": entry.pinned and entry.pinned.candidate.values,
    }


def _typed(entry: TypedEntry, kernels: Kernels) -> dict[str, Any]:
    signature = entry.variant.signature
    return {
        "symbol": entry.symbol,
        "signature": typed_prototype(entry),
        "axes": entry.axes,
        "arguments": [asdict(param) for param in signature.params],
        "sizes": entry.sizes,
        "broadcasts": dict(signature.broadcasts),
        "kernels": [
            {"device": entry.variant.target.device_name, **_kernel(kernel)}
            for kernel in kernels[entry.variant]
        ],
    }


def _kernel(kernel: BuiltKernel) -> dict[str, Any]:
    choice, record = kernel.choice, kernel.choice.record
    return {
        "sizes": choice.fixed,
        "template": choice.candidate.template.name,
        "config": choice.candidate.values,
        "code_hash": kernel.code_hash,
        "tuned": record
        and {
            "sizes": record.workload.sizes,
            "threads": record.workload.threads,
            "seconds": record.trial.seconds,
            "code_hash": record.trial.code_hash,
        },
    }


def _finite(value: Any) -> Any:
    """JSON has no infinities and no NaN, but an axis may, so they become strings."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value
