"""This benchmark times a call beside NumPy's, and starting up beside importing PyTorch."""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import Call, format_threads, time_calls

import autotune
import ops
import registry
import tensorc
from autotune.measure.timing import speedup, time_interleaved

SIDE = 16
NUMPY = "np.matmul(a, b, out=c)"
TORCH = "import torch"
FIRST_CALL = f"import numpy, ops; a = numpy.ones(({SIDE}, {SIDE}), 'float32'); ops.gemm(a, a)"


def compare_calls(title: str, rounds: int) -> None:
    a, b, c = np.random.default_rng(0).random((3, SIDE, SIDE), np.float32)
    kernel = ops.gemm.kernel(a, b)
    product = registry.jit(lambda a, b: a @ b, name="product")
    scaled = registry.jit(lambda a, b, by: a @ b * by, name="scaled")
    calls: dict[str, Call] = {
        NUMPY: lambda: np.matmul(a, b, out=c),
        "kernel(a, b, c)": lambda: kernel(a, b, c),
        "ops.gemm(a, b, out=c)": lambda: ops.gemm(a, b, out=c),
        "ops.gemm(a, b)": lambda: ops.gemm(a, b),
        "jit: f(a, b, out=c)": lambda: product(a, b, out=c),
        "jit: f(a, b)": lambda: product(a, b),
        "jit: f(a, b, 1.0)": lambda: scaled(a, b, 1.0),
    }
    samples = time_calls(calls, rounds)
    for call in calls.values():
        c.fill(np.nan)
        result = call()
        np.testing.assert_allclose(c if result is None else np.asarray(result), a @ b, rtol=1e-5)
    print(f"A call at {SIDE}³, {title}")
    for name, one in samples.items():
        ratio = speedup(one.rounds, samples[NUMPY].rounds)
        print(f"  {name:24}{one.seconds * 1e6:7.2f} µs  {ratio:5.2f} of NumPy's speed")


def time_layers(rounds: int) -> None:
    """Times the forms of call that a model makes, on arrays so small that the kernel is free."""
    x, w = np.ones((1, 2, SIDE), np.float32), registry.constant(np.eye(SIDE, dtype=np.float32))
    rows, q = x[0], x[:, None, :1]
    calls: dict[str, Call] = {
        "dense(x, w)": lambda: ops.dense(rows, w),
        "with a 3-d x": lambda: ops.dense(x, w),
        'and None, "relu"': lambda: ops.dense(x, w, None, "relu"),
    }
    if importlib.util.find_spec("torch"):
        import torch

        tensor = torch.from_numpy(x)
        calls["with a 3-d tensor"] = lambda: ops.dense(tensor, w)
    for call in calls.values():
        np.testing.assert_array_equal(call(), 1)
    seconds = {name: one.seconds for name, one in time_calls(calls, rounds).items()}

    cache, firsts, repeats = np.ones((1, 1, 400, SIDE), np.float32), [], []
    for keys in (cache[:, :, :length] for length in range(1, 400)):
        for times in (firsts, repeats):
            started = time.perf_counter()
            y = ops.attention(q, keys, keys, causal=True)
            times.append(time.perf_counter() - started)
            np.testing.assert_allclose(y, 1, rtol=1e-5)
    # These are means, since one length plans for the next. The first few compile.
    seconds["attention, a new length"] = statistics.fmean(firsts[100:])
    seconds["that length again"] = statistics.fmean(repeats[100:])
    print("A layer's call, with constant weights")
    for name, each in seconds.items():
        print(f"  {name:24}{each * 1e6:7.2f} µs")


def compare_torch_ops(rounds: int, threads: int) -> None:
    """Times a custom op's call beside PyTorch's, on tensors so small that the kernel is free."""
    import torch

    torch.set_num_threads(threads)
    tensorc.set_num_threads(threads)
    linear, dense = torch.nn.functional.linear, autotune.torch_op(ops.dense)
    layer = autotune.torch_op(registry.jit(lambda x, w, bias: x @ w.T + bias, name="layer"))
    x, w, bias = torch.rand(2, SIDE), torch.rand(SIDE, SIDE), torch.rand(SIDE)
    batch, trained, seed = x[None], torch.nn.Parameter(w), torch.rand(2, SIDE)
    dispatched = torch.ops.autotune.ops_dense.default
    forward: dict[str, Call] = {
        "F.linear(x, w, bias)": lambda: linear(x, w, bias),
        "dense(x, w, bias)": lambda: dense(x, w, bias),
        'with 3-d x and "relu"': lambda: dense(batch, w, bias, activation="relu"),
        "jit: f(x, w, bias)": lambda: layer(x, w, bias),
        "by torch.ops.autotune": lambda: dispatched(x, w, bias),
        "with requires_grad": lambda: dense(x, trained, bias),
    }
    backward: dict[str, Call] = {
        f"{name} and backward": lambda f=f: torch.autograd.grad(f(x, trained, bias), trained, seed)
        for name, f in (("F.linear", linear), ("dense", dense))
    }
    for calls, expected in ((forward, x @ w.T + bias), (backward, seed.T @ x)):
        for call in [*calls.values()] * 2:  # cold, and then warm
            result = call()
            actual = result[0] if isinstance(result, tuple) else result
            torch.testing.assert_close(actual.view_as(expected), expected)
    print(f"A torch_op's call, on {format_threads(threads)}")
    for name, one in time_calls(forward | backward, rounds, threads).items():
        print(f"  {name:24}{one.seconds * 1e6:7.2f} µs")


def compare_starts(empty: Path, tuned: Path, rounds: int) -> None:
    programs = {
        TORCH: (TORCH, empty),
        "import numpy": ("import numpy", empty),
        "ops, with no record": (FIRST_CALL, empty),
        "ops, with a record": (FIRST_CALL, tuned),
    }
    timers = {name: partial(seconds_in_new_process, *one) for name, one in programs.items()}
    time_interleaved(timers, rounds=1)  # fills the caches
    samples = time_interleaved(timers, rounds=rounds)
    print("In a new process, the import and one cached call")
    for name, one in samples.items():
        share = speedup(samples[TORCH].rounds, one.rounds)
        print(f"  {name:24}{one.seconds * 1e3:7.0f} ms  {share:5.2f} of torch's time")


def seconds_in_new_process(code: str, database: Path) -> float:
    timed = f"import time; start = time.perf_counter(); {code}; print(time.perf_counter() - start)"
    environment = os.environ | {"AUTOTUNE_DB": str(database)}
    # An installed package has its bytecode, so a checkout must be allowed to write its own.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return float(subprocess.check_output([sys.executable, "-c", timed], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--trials", type=int, default=32)
    options = parser.parse_args()
    os.environ |= {"AUTOTUNE_SHIPPED_RECORDS": "0", "TENSORC_NUM_THREADS": "1"}
    tensorc.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        empty, tuned = Path(folder, "empty.db"), Path(folder, "tuned.db")
        registry.use_database(empty)
        compare_calls("untuned", options.rounds)
        time_layers(options.rounds)
        registry.use_database(tuned)
        a = np.ones((SIDE, SIDE), np.float32)
        autotune.tune(ops.gemm, a, a, trials=options.trials, progress=False)
        compare_calls("tuned", options.rounds)
        if importlib.util.find_spec("torch"):
            for threads in (1, 2):
                compare_torch_ops(options.rounds, threads)
            compare_starts(empty, tuned, options.rounds)
        else:
            print("Install torch to time custom ops, and to compare the start-up times.")


if __name__ == "__main__":
    main()
