"""A new library is tried in a clean process before it replaces the old one.

A sample call of each entry must give the same bits there as its kernel gave in the exporter.
"""

import copy
import ctypes
import importlib.util
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cloudpickle
import numpy as np

from registry.variant import Variant
from tensorc import ArgumentError, Target, TargetError, dtypes
from tensorc.runtime import Array, Artifact, Dim, Kernel, evaluate_dim, load
from tensorc.support.worker import Worker, WorkerCrashed, WorkerError

from .conditions import any_of, holds
from .errors import ExportError
from .library import Kernels, Library, SampleCall

MAX_ELEMENTS = 1 << 22
TIMEOUT_SECONDS = 300

# The worker gets a copy of `_Checker`, and so imports none of our packages.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def check_library(library: Library, kernels: Kernels, folder: Path) -> None:
    """Loads the library, finds every symbol and calls each typed entry, if this machine can."""
    if library.host.cpu.arch != Target().cpu.arch:
        return
    failed = f"{library.file_name} failed its check in a new process"
    paths = str(folder / library.file_name), str(folder / f"{library.name}.py")
    step = "loading it"
    try:
        with Worker(_Checker, initialize=False) as worker:
            worker.call(_Checker.load, *paths, library.symbols, timeout=TIMEOUT_SECONDS)
            for entry in library.typed:
                step = f"calling {entry.symbol}"
                for before, after, sizes in filter(None, (k.sample for k in kernels[entry.symbol])):
                    call = entry.symbol, _as_bits(before), sizes
                    result = worker.call(_Checker.run, *call, timeout=TIMEOUT_SECONDS)
                    if not all(map(np.array_equal, result, _as_bits(after))):
                        wrong = f"{entry.symbol} gave a wrong answer with {sizes}"
                        raise ExportError(f"{failed}: {wrong}")
    except WorkerError as error:
        cause = error.summary() if isinstance(error, WorkerCrashed) else error
        raise ExportError(f"{failed}: while {step}: {cause}") from None


class _Checker:
    """A _Checker is the handler in the clean process, so it names nothing of ours at run time."""

    def load(self, library: str, loader: str, symbols: list[str]) -> None:
        loaded = ctypes.CDLL(library)  # This comes before NumPy loads libraries of its own.
        for symbol in symbols:
            getattr(loaded, symbol)
        sys.dont_write_bytecode = True
        spec = importlib.util.spec_from_file_location("exported_loader", loader)
        assert spec and spec.loader
        self._loader = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self._loader)

    def run(
        self, symbol: str, args: "list[Array | int]", sizes: dict[str, int]
    ) -> "list[Array | int]":
        self._loader._entries[symbol].run(args, sizes)
        return args


def _as_bits(args: Sequence[Array | int]) -> list[Array | int]:
    return [arg.view(f"u{arg.itemsize}") if isinstance(arg, np.ndarray) else arg for arg in args]


def sample_call(
    variant: Variant, artifact: Artifact, when: Dim, avoid: Sequence[Dim]
) -> SampleCall | None:
    """Runs a generic kernel here at a small shape, or returns None if none would reach it."""
    params = variant.signature.params
    for sizes in _small_sizes(variant):
        shapes = [[evaluate_dim(dim, sizes) for dim in param.shape or ()] for param in params]
        if (
            not holds(when, sizes)
            or holds(any_of(avoid), sizes)
            or min(itertools.chain(*shapes), default=0) < 0
            or sum(map(math.prod, shapes)) > MAX_ELEMENTS
        ):
            continue
        # They are fixed, because the arguments alone may not determine every size.
        signature = replace(artifact.signature, fixed=tuple(sizes.items()))
        try:
            return _run_sample(load(replace(artifact, signature=signature)), shapes, sizes)
        except ArgumentError:
            continue
        except TargetError:  # Python asks more of the CPU than the library does.
            return None
    return None


def _run_sample(kernel: Kernel, shapes: list[list[int]], sizes: dict[str, int]) -> SampleCall:
    params, random = kernel.artifact.call_signature.params, np.random.default_rng(0)
    args: list[Array | int] = []
    for param, shape in zip(params, shapes, strict=True):
        if param.shape is None:
            args.append(sizes.get(param.name, 1))
        else:  # The values are small enough to be indices into another tensor.
            args.append(np.array(random.integers(0, 3, shape)).astype(dtypes.to_numpy(param.dtype)))
    # Outputs start with every bit wrong, and alike in both processes, as a script may read them.
    kernel(*args)
    for param, arg in zip(params, args, strict=True):
        if param.is_output and isinstance(arg, np.ndarray):
            bits = arg.reshape(-1).view(np.uint8)
            bits ^= 1 if param.dtype == "bool" else 0xFF
    before = copy.deepcopy(args)
    kernel(*args)
    return SampleCall(before, args, sizes)


def _small_sizes(variant: Variant) -> Iterator[dict[str, int]]:
    names = variant.declared_sizes
    # Unequal sizes show a wrong order. They fall, as a window's sizes are usually created last.
    falling = [3 + at % 5 for at in reversed(range(len(names)))]
    for lengths in (falling, falling[::-1], *([n] * len(names) for n in (4, 16, 64, 1, 130))):
        try:
            yield variant.complete_sizes(dict(zip(names, lengths, strict=True)))
        except ArgumentError:
            continue
