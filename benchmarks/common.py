"""The benchmarks share these helpers for timing, printing tables and shipping winners."""

import argparse
import ctypes
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import tensorc
from autotune.measure.timing import TURN_SECONDS, Samples, function_timer, time_interleaved
from registry.store import Record, Store

Call = Callable[[], object]
Arrays = Mapping[str, np.ndarray]

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def time_calls(
    calls: Mapping[str, Call], rounds: int, threads: int = 1, turn_seconds: float = TURN_SECONDS
) -> dict[str, Samples]:
    """Times Python calls interleaved. With several threads, each waits for the last one's pool."""
    timers = {name: function_timer(call, turn_seconds) for name, call in calls.items()}
    return time_interleaved(timers, rounds=rounds, pause=threads > 1)


def keep_freed_memory() -> None:
    """Stops glibc from returning freed results to the system, so that no time is of page faults."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most that it takes
        mallopt(M_TRIM_THRESHOLD, 1 << 30)


def run_autotune(
    *words: object, check: bool = True, variables: Mapping[str, str] = {}
) -> tuple[str, float]:
    """Runs the `autotune` command, and returns its output and the seconds that it took."""
    command = [sys.executable, "-m", "autotune", *map(str, words)]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **variables})
    if done.returncode and (check or not done.stdout):
        sys.exit(done.stderr)
    return done.stdout, time.perf_counter() - started


def chart_path(text: str) -> Path:
    """Parses the option for a chart, which is drawn last: a long run mustn't fail only then."""
    if Path(text).suffix not in (".png", ".svg"):
        raise argparse.ArgumentTypeError(f"{text} must end in .png or .svg")
    if not find_spec("matplotlib"):
        raise argparse.ArgumentTypeError("a chart needs matplotlib, which isn't installed")
    return Path(text)


def print_header(*names: str, labels: int = 1) -> None:
    """Starts a Markdown table. The columns after the first `labels` hold numbers."""
    print()
    print_row(*names)
    print("|---" * labels + "|---:" * (len(names) - labels) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def format_threads(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


def winners(database: Path) -> list[Record]:
    with Store(database) as store:
        best = [(workload, next(store.ranked(workload), None)) for workload in store.workloads()]
    return [Record(workload, trial) for workload, trial in best if trial]


def ship(records: Iterable[Record], folder: Path) -> None:
    """Adds records to this device's file in `folder`."""
    add_records(folder / f"{tensorc.Target().device_name}.jsonl", records)


def add_records(path: Path, records: Iterable[Record]) -> None:
    """Adds records to a JSON Lines file, replacing those of the same workloads."""
    earlier = map(Record.from_json, path.read_text().splitlines() if path.exists() else [])
    by_workload = {record.workload: record for record in (*earlier, *records)}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{record.to_json()}\n" for record in by_workload.values()))


def onnx_call(
    nodes: list[Any], inputs: Arrays, outputs: Arrays, weights: Arrays, threads: int, opset: int
) -> Call:
    """Returns a call of these nodes in ONNX Runtime, which fuses them and packs `weights` once."""
    import onnxruntime
    from onnx import helper, numpy_helper

    def element_type(array: np.ndarray) -> int:
        return helper.np_dtype_to_tensor_dtype(array.dtype)

    def described(arrays: Arrays) -> list[Any]:
        describe = helper.make_tensor_value_info
        return [describe(name, element_type(x), x.shape) for name, x in arrays.items()]

    constants = [numpy_helper.from_array(x, name) for name, x in weights.items()]
    graph = helper.make_graph(nodes, "peer", described(inputs), described(outputs), constants)
    domains = {node.domain: 1 for node in nodes} | {"": opset}
    opsets = [helper.make_opsetid(*domain) for domain in domains.items()]
    model = helper.make_model(graph, ir_version=9, opset_imports=opsets)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, x in arrays.items():
            bind(name, "cpu", 0, element_type(x), x.shape, x.ctypes.data)
    return partial(session.run_with_iobinding, binding)
