"""NAME.json lists every entry and kernel. A format may gain keys, but never change or lose one."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict

from tensorc import Target
from tensorc.target import required_features

from .conditions import ALWAYS
from .header import dlpack_prototype, typed_prototype
from .library import (
    BuiltKernel,
    DLPackEntry,
    Kernels,
    Library,
    TvmopEntry,
    TypedEntry,
    needs_status,
)

FORMAT = 1


def manifest_text(library: Library, kernels: Kernels) -> str:
    devices = [target.device_name for target in library.targets]

    def described(entries: Sequence[TypedEntry], constants: bool) -> list[dict[str, object]]:
        return [
            _typed(one, kernels, devices) for one in entries if bool(one.constants) == constants
        ]

    manifest: dict[str, object] = {
        "format": FORMAT,
        "name": library.name,
        "library": library.file_name,
        "targets": [describe_target(target) for target in library.targets],
        "operators": [
            {
                "name": entries.operator.name,
                "namespace": entries.operator.namespace,
                "dlpack": [_dlpack(entry) for entry in entries.dlpack],
                "typed": described(entries.typed, constants=False),
                "cuda": described(entries.cuda, constants=False),
                "constant": described([*entries.typed, *entries.cuda], constants=True),
            }
            for entries in library.operators
        ],
    }
    if library.tvmop:
        manifest["tvmop"] = [_tvmop(entry) for entry in library.tvmop]
    return json.dumps(finite(manifest), indent=1) + "\n"


def describe_target(target: Target) -> dict[str, object]:
    named: dict[str, object] = {"kind": target.kind, "device": target.device_name}
    if target.gpu:
        return named | {"arch": target.gpu.arch}
    requires = [feature.name for feature in required_features(target)]
    return {**named, "triple": target.cpu.triple, "cpu": target.cpu.name, "requires": requires}


def _dlpack(entry: DLPackEntry) -> dict[str, object]:
    return {
        "symbol": entry.symbol,
        "signature": dlpack_prototype(entry),
        "attrs": entry.choices[0].attrs,
        "variants": [choice.symbol for choice in entry.choices],
    }


def _tvmop(entry: TvmopEntry) -> dict[str, object]:
    return {
        "symbol": entry.symbol,
        "signature": dlpack_prototype(entry.as_dlpack),
        "variant": entry.typed.symbol,
        "config": entry.pinned and entry.pinned.candidate.values,
    }


def _typed(entry: TypedEntry, kernels: Kernels, devices: list[str]) -> dict[str, object]:
    signature = entry.variant.signature
    described: dict[str, object] = {
        "symbol": entry.symbol,
        "signature": typed_prototype(entry),
        "axes": entry.axes,
        "arguments": [asdict(param) for param in signature.params],
        "sizes": entry.sizes,
        "broadcasts": dict(signature.broadcasts),
        "kernels": [
            {"device": devices[kernel.target], **_kernel(kernel)}
            for kernel in kernels[entry.symbol]
        ],
    }
    for form, symbol in entry.functions.items():
        if symbol != entry.symbol:
            described[form] = {"symbol": symbol, "signature": typed_prototype(entry, form)}
    if entry.is_cuda:
        described["needs_status"] = needs_status(kernels[entry.symbol])
    if entry.constants:
        described["kind"] = entry.variant.target.kind
        described["constants"] = entry.variant.constants
        described["packed_sizes"] = entry.packed_sizes
    return described


def _kernel(kernel: BuiltKernel) -> dict[str, object]:
    record, params = kernel.record, kernel.artifact.signature.params
    return {
        "sizes": kernel.fixed,
        "when": None if kernel.fixed or kernel.when == ALWAYS else kernel.when,
        "strided": [params[at].name for at in kernel.strided],
        "template": kernel.template,
        "config": kernel.config,
        "code_hash": kernel.code_hash,
        "tuned": record
        and {
            "device": record.workload.device,
            "sizes": record.workload.sizes,
            "threads": record.workload.threads,
            "seconds": record.trial.seconds,
            "code_hash": record.trial.code_hash,
        },
    }


def finite(value: object) -> object:
    """Turns infinities and NaN into strings, since an axis may have them and JSON may not."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value
