"""This benchmark times whole models in exported libraries, beside ONNX Runtime and OpenVINO."""

import argparse
import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import Arrays, format_threads, print_header, print_row, run_autotune, time_calls
from peers import isa_handicaps

from autotune.measure.timing import speedup

TOLERANCE = 1e-4  # of an output's RMS error, over its RMS
# In a quantized model an activation near a tie moves by a whole step, and ONNX Runtime differs even
# from itself. So ours may be this many times as far from the float model as ONNX Runtime is.
QUANTIZED_MARGIN = 1.2
TURN_SECONDS = 0.1
STARTS = 3

Run = Callable[[Arrays], list[np.ndarray]]
random = np.random.default_rng(0)


def sentence(tokens: int) -> Arrays:
    ids = random.integers(1000, 30000, (1, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def decoder_step(tokens: int, past: int) -> Arrays:
    caches = [f"past.{layer}.{kind}" for layer in range(6) for kind in ("key", "value")]
    return {
        "input_ids": random.integers(0, 50000, (1, tokens)),
        "attention_mask": np.ones((1, past + tokens), np.int64),
        "position_ids": np.arange(past, past + tokens)[None],
        **{name: random.standard_normal((1, 12, past, 64), np.float32) for name in caches},
    }


class Benchmark(NamedTuple):
    """A Benchmark is one library. The peers are told its `fixed` dimensions too."""

    fixed: dict[str, int]
    ranges: dict[str, str]
    cases: dict[str, Arrays]
    float_model: str | None = None  # if it is quantized


ENCODER = Benchmark(
    {"batch_size": 1},
    {"sequence_length": "1..128"},
    {f"{tokens} tokens": sentence(tokens) for tokens in (7, 16, 64, 128)},
)
CLASSIFIER = Benchmark(
    {"batch": 1}, {}, {"224×224": {"image": random.standard_normal((1, 3, 224, 224), np.float32)}}
)
DECODER = Benchmark(
    {"batch": 1},
    {"sequence": "1..64", "past": "0..256"},
    {
        "prefill of 64": decoder_step(64, 0),
        "decoding after 64": decoder_step(1, 64),
        "decoding after 256": decoder_step(1, 256),
    },
)
# real_models.py has a function of each name.
MODELS = {
    "minilm": ENCODER,
    "minilm_quantized": ENCODER._replace(float_model="minilm"),
    "resnet18": CLASSIFIER,
    "resnet50": CLASSIFIER,
    "mobilenetv2": CLASSIFIER,
    "distilgpt2": DECODER,
}


def onnx_runtime(path: Path, fixed: dict[str, int], threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    for name, length in fixed.items():
        options.add_free_dimension_override_by_name(name, length)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None)


def openvino(path: Path, fixed: dict[str, int], threads: int) -> Run:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    (batch,) = fixed.values()  # It keeps no dimension's name.
    model.reshape({one: [batch, *list(one.partial_shape)[1:]] for one in model.inputs})
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # Some CPUs would get bfloat16.
        "ENABLE_CPU_PINNING": False,  # It would pin the caller, which the others share.
    }
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda feeds: [*request.infer(feeds, share_inputs=True, share_outputs=True).values()]


PEERS = {"ONNX Runtime": onnx_runtime, "OpenVINO": openvino}


def exported(loader: Path, threads: int) -> Run:
    module = runpy.run_path(str(loader))
    module["set_num_threads"](threads)
    return lambda feeds: [*module["run"](feeds).values()]


def relative_error(got: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Returns the largest of the outputs' RMS errors, each over that output's RMS."""
    if [one.shape for one in got] != [one.shape for one in expected]:
        return float("inf")
    pairs = zip(got, expected, strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


# A new process runs one of these between the two, and says when it had its result.
START = "import json, sys, time, numpy\npath, fixed, threads, feeds = json.loads(sys.argv[1])\n"
FIRST_RESULTS = {
    "Ours": """
import importlib, os
sys.path.insert(0, os.path.dirname(path))
model = importlib.import_module(os.path.basename(path).removesuffix(".py"))
model.set_num_threads(threads)
model.run({name: numpy.load(file) for name, file in feeds.items()})
""",
    "ONNX Runtime": """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = threads, 3
for name, length in fixed.items():
    options.add_free_dimension_override_by_name(name, length)
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
session.run(None, {name: numpy.load(file) for name, file in feeds.items()})
""",
}
FINISH = 'print(time.monotonic(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])'


def time_starts(paths: dict[str, Path], benchmark: Benchmark, threads: int) -> list[str]:
    """Returns each one's median seconds to its first result, and then each one's peak MB."""
    seconds: dict[str, list[float]] = {who: [] for who in paths}
    peaks = {}
    with tempfile.TemporaryDirectory() as folder:
        feeds = {}
        for at, (name, array) in enumerate(next(iter(benchmark.cases.values())).items()):
            np.save(feeds.setdefault(name, f"{folder}/{at}.npy"), array)
        for _ in range(STARTS):
            for who, path in paths.items():
                given = json.dumps([str(path), benchmark.fixed, threads, feeds])
                command = [sys.executable, "-c", START + FIRST_RESULTS[who] + FINISH, given]
                started = time.monotonic()
                finished, kibibytes = subprocess.check_output(command).split()
                seconds[who].append(float(finished) - started)
                peaks[who] = int(kibibytes) * 1024 / 1e6
    medians = [f"{statistics.median(one):.2f}" for one in seconds.values()]
    return [*medians, *(f"{peak:.0f}" for peak in peaks.values())]


def model_file(folder: Path, name: str) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        # In a process of its own, so that PyTorch's threads are gone before any timing.
        unfinished = path.absolute().with_suffix(".part")
        code = f"import real_models, sys; real_models.{name}(sys.argv[1])"
        command = [sys.executable, "-W", "ignore", "-c", code, unfinished]
        subprocess.run(command, cwd=Path(__file__).parent, check=True)
        unfinished.replace(path)
    return path


def compile_library(
    path: Path, threads: int, budget: float, folder: Path, is_cold: bool
) -> tuple[Path, float | None]:
    """Returns a library's loader, and the seconds that it took unless `folder` had it already."""
    name, benchmark = f"{path.stem}_{threads}_{budget:.0f}", MODELS[path.stem]
    loader = folder / name / f"{name}.py"
    if loader.exists():
        return loader, None
    dims = [f"--dim={dim}={value}" for dim, value in (benchmark.fixed | benchmark.ranges).items()]
    options = ["--threads", threads, "--db", folder / f"{name}.db"]
    options += ["--time", budget] if budget else []
    with tempfile.TemporaryDirectory() as cache:
        variables = {"AUTOTUNE_SHIPPED_RECORDS": "0"}
        variables |= {"TENSORC_CACHE_DIR": cache} if is_cold else {}
        words = "compile", path, "-o", loader.parent, "--name", name, *dims, *options
        return loader, run_autotune(*words, variables=variables)[1]


def label(budget: float) -> str:
    return f"Tuned for {budget:g} s" if budget else "Untuned"


def checked_error(path: Path, feeds: Arrays, ours: list[Run], theirs: Run) -> float:
    """Returns our largest error beside ONNX Runtime, and exits if one of our outputs is wrong."""
    benchmark, results = MODELS[path.stem], [run(feeds) for run in ours]
    truth = expected = theirs(feeds)
    allowed = TOLERANCE
    if name := benchmark.float_model:
        truth = onnx_runtime(model_file(path.parent, name), benchmark.fixed, 1)(feeds)
        allowed = QUANTIZED_MARGIN * relative_error(expected, truth)
    for result in results:
        if not (error := relative_error(result, truth)) <= allowed:
            sys.exit(f"{path.stem} is off by {error:.2g} of its RMS, and {allowed:.2g} is allowed")
    return max(relative_error(result, expected) for result in results)


def compare(path: Path, loaders: dict[str, Path], threads: int, rounds: int) -> None:
    """Checks and times each case, and prints its row."""
    benchmark = MODELS[path.stem]
    runs = {peer: start(path, benchmark.fixed, threads) for peer, start in PEERS.items()}
    runs |= {who: exported(loader, threads) for who, loader in loaders.items()}
    for case, feeds in benchmark.cases.items():
        error = checked_error(path, feeds, [runs[who] for who in loaders], runs["ONNX Runtime"])
        calls = {who: partial(run, feeds) for who, run in runs.items()}
        samples = time_calls(calls, rounds, threads, TURN_SECONDS)
        ratios = [
            min(speedup(samples[who].rounds, samples[peer].rounds) for peer in PEERS)
            for who in loaders
        ]
        is_busy = any(one.is_contended for one in samples.values())
        print_row(
            f"{path.stem}, {case}{' (on a busy machine)' * is_busy}",
            threads,
            *(f"{one.seconds * 1e3:.2f}" for one in samples.values()),
            *(f"{ratio:.2f}" for ratio in ratios),
            f"{error:.0e}",
        )


def run(args: argparse.Namespace, folder: Path) -> None:
    ours = [label(budget) for budget in args.time]
    ratios = [f"Ratio, {one.lower()}" for one in ours]
    print_header("Model", "Threads", *(f"{one}, ms" for one in [*PEERS, *ours]), *ratios, "Error")
    costs = []
    for name in args.models:
        path = model_file(args.folder, name)
        for threads in args.threads:
            is_first = threads == args.threads[0]
            built = {
                label(budget): compile_library(
                    path, threads, budget, folder, is_first and not budget and not args.warm
                )
                for budget in args.time
            }
            compare(path, {who: one for who, (one, _) in built.items()}, threads, args.rounds)
            if is_first:
                loader, _ = built[ours[-1]]
                files = loader.with_name(f"lib{loader.stem}.so"), loader.with_suffix(".weights")
                sizes = [f"{file.stat().st_size / 1e6:.2f}" for file in files]
                starts = time_starts({"Ours": loader, "ONNX Runtime": path}, MODELS[name], threads)
                seconds = ["" if one is None else f"{one:.0f}" for _, one in built.values()]
                costs.append([name, *seconds, *sizes, *starts])
    cache = "warm" if args.warm else "cold"
    print(f"\nOn {format_threads(args.threads[0])}. An untuned compile has a {cache} kernel cache.")
    print_header(
        "Model",
        *(f"Compiling, {one.lower()}, s" for one in ours),
        *("Library, MB", "Weights, MB", "First result, s", "ONNX Runtime's"),
        *("Peak memory, MB", "ONNX Runtime's"),
    )
    for row in costs:
        print_row(*row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--time", type=float, nargs="+", default=[0, 60], help="seconds to tune; 0 is untuned")
    add("--folder", type=Path, default=Path("build/models"), help="has or gets each NAME.onnx")
    add("--keep", type=Path, help="keep the libraries and records here, and use those that it has")
    add("--warm", action="store_true", help="use the kernel cache for an untuned compile too")
    add("--rounds", type=int, default=9)
    args = parser.parse_args()

    if not find_spec("openvino"):
        del PEERS["OpenVINO"]
        print("OpenVINO is in no ratio. To add it: pip install --no-deps openvino")
    packages = [peer.replace(" ", "").lower() for peer in PEERS]
    print(", ".join(f"{one} {metadata.version(one)}" for one in packages))
    print(*isa_handicaps(), sep="\n", end="")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        run(args, folder)


if __name__ == "__main__":
    main()
