"""Tuning in a process of its own: as a script, beside a user's ops.py, and cut short."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from support import ROOT
from support.tuning import BRIEF_COMMAND, stored

USERS_OPS = """
from registry import defop, get_config
from tensorc import te

print("chatter")

def inner_product(a, b):
    return a @ b

@defop(name="dot", reference=inner_product)
def dot():
    cfg = get_config()
    cfg.define_knob("step", range(1, 40))
    N = te.size_var("N")
    A, B, n = te.placeholder((N,), name="A"), te.placeholder((N,), name="B"), te.reduce_axis((0, N))
    C = te.compute((), lambda: te.sum(A[n] * B[n], axis=n), name="C")
    s = te.create_schedule(C.op)
    s[C].split(n, cfg["step"].val)
    return s, [A, B, C]
"""
COMMAND = [sys.executable, "-m", "autotune"]
TUNE = [*BRIEF_COMMAND, "tune", "dot", "N=100", "--from", "ops.py", "--tuner", "random", "--json"]


@pytest.fixture(autouse=True)
def beside_users_ops(tmp_path, monkeypatch):
    (tmp_path / "ops.py").write_text(USERS_OPS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def cut_short(signal_number):
    """Signal a run in its middle. Gives its status, its stderr, and the trials that it had."""
    with subprocess.Popen(
        TUNE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `&` ignores it
    ) as tuner:
        try:
            wait_until(lambda: len(stored()) >= 2 or tuner.poll() is not None)
            children, finished = psutil.Process(tuner.pid).children(recursive=True), stored()
        finally:
            tuner.send_signal(signal_number)
        errors = tuner.communicate(timeout=120)[1]
    assert len(children) >= 2
    wait_until(lambda: all(map(has_ended, children)))
    return tuner.returncode, errors, finished


def test_sigkill_loses_no_trial_leaves_no_process_and_the_command_resumes():
    status, _, finished = cut_short(signal.SIGKILL)
    kept = stored()
    assert status == -signal.SIGKILL and kept[: len(finished)] == finished

    (item,) = json.loads(output_of(*TUNE, "--trials", str(len(kept) + 2)))
    searched = [trial for trial in stored() if trial.final_round is None]
    assert searched[: len(kept)] == kept
    assert len({trial.config["step"] for trial in searched}) == len(kept) + 2 == item["trials"]


def test_ctrl_c_exits_with_130_and_keeps_the_finished_trials():
    status, errors, finished = cut_short(signal.SIGINT)
    assert status == 130 and "interrupted" in errors and "Traceback" not in errors
    assert stored()[: len(finished)] == finished


def test_a_script_needs_no_main_guard_and_a_new_process_picks_up_its_result():
    Path("script.py").write_text(
        "import autotune, json, ops\n"
        "open('runs', 'a').write('.')\n"
        "print(json.dumps(autotune.tune(ops.dot, {'N': 100}, trials=3).config))\n"
    )
    config = json.loads(output_of(sys.executable, "script.py").splitlines()[-1])
    assert Path("runs").read_text() == "."

    call = (
        "import numpy, ops; x = numpy.ones(100, 'f'); print(ops.dot(x, x), ops.dot.explain(x, x))"
    )
    explained = output_of(sys.executable, "-c", call)
    assert "100.0" in explained and "the fastest that was measured" in explained
    assert f"step={config['step']}" in explained


def test_a_notebooks_cell_is_tuned_though_no_file_has_its_source():
    cell = """
import autotune
from registry import defop, get_config
from tensorc import script as T

@defop(name="halve", reference=lambda a: a / 2)
def halve():
    get_config().define_knob("loop", ["serial", "unroll"])
    loop = getattr(T, get_config()["loop"].val)

    @T.prim_func
    def kernel(A: T.Buffer((4,)), B: T.Buffer((4,))):
        for i in loop(4):
            B[i] = A[i] / 2

    return kernel

result = autotune.tune(halve, {}, progress=False)
print(result.trials, result.failures)
"""
    # As IPython runs a cell: under a made-up name, whose lines only linecache has.
    kernel = (
        f"import linecache; cell, name = {cell!r}, '<ipython-input-1>'\n"
        "linecache.cache[name] = len(cell), None, cell.splitlines(True), name\n"
        "exec(compile(cell, name, 'exec'))"
    )
    assert output_of(sys.executable, "-c", kernel) == "2 []\n"


def test_our_dot_is_tuned_beside_a_users_and_their_records_stay_apart():
    ours = ["ops.dot", "M=2", "K=3", "N=4", "--from", "ops.py", "--trials", "1", "--json"]
    (item,) = json.loads(output_of(*BRIEF_COMMAND, "tune", *ours))
    assert item["namespace"] == "ops" and "step" not in item["config"]
    assert json.loads(output_of(*COMMAND, "best", "dot", "--from", "ops.py", "--json")) == []


def test_a_model_is_compiled_and_tuned_beside_a_users_ops():
    pytest.importorskip("onnx")
    from support.onnx_graphs import model

    proto = model("float[2,64] x", "y = MatMul(x, w)", w=np.ones((64, 16), np.float32))
    Path("m.onnx").write_bytes(proto.SerializeToString())
    assert "dense_quantized" in output_of(*COMMAND, "compile", "m.onnx", "--quantize", "int8")
    tune = ["tune", "--workloads", "m.onnx", "--trials", "1", "--json"]
    (item,) = json.loads(output_of(*BRIEF_COMMAND, *tune))
    assert item["namespace"] == "ops"


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "list"], stdout=writer, stderr=subprocess.PIPE, timeout=120)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
