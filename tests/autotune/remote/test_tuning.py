"""Whole tuning runs measure on remote workers."""

import json
import signal
import subprocess
import sys

import numpy as np

import autotune
from autotune.cli import main
from autotune.graph.formula import fused
from registry import grad, jit
from registry.store import Status, Store
from tensorc import Target

from support import generated
from support.configs import normal
from support.trackers import LIMIT
from support.tuning import scaler

blocked = scaler("blocked", steps=range(20, 80), knob="block")


def test_a_worker_that_is_killed_mid_run_costs_no_trial(tracker, start, monkeypatch):
    from autotune.remote.client import TrackerClient

    workers = [start("worker", tracker.address, "--key", "pair") for _ in range(2)]
    victim, _ = (one.wait() for one in workers)
    requests, call = [], TrackerClient.call

    async def call_and_kill(client, address, function, *args):
        is_victims = (await client.workers()).get(address, {}).get("name") == victim.name
        if is_victims and function.__name__ == "run":
            requests.append(args)
            if len(requests) == 4:  # it has measured some, and now holds a kernel as it dies
                victim.process.send_signal(signal.SIGSTOP)
                client._loop.call_later(0.2, victim.process.kill)
        return await call(client, address, function, *args)

    monkeypatch.setattr(TrackerClient, "call", call_and_kill)
    x = np.ones(1009, np.float32)
    options = {"remote": tracker.address, "key": "pair", "tuner": "random", "progress": False}
    result = autotune.tune(blocked, x, trials=32, **options)

    assert victim.process.wait(LIMIT) == -signal.SIGKILL
    with Store() as store:
        trials = store.trials(result.workload)
    searched = [trial.config["block"] for trial in trials if not trial.final_round]
    assert len(searched) == len(set(searched)) == result.trials == 32
    assert {trial.status for trial in trials} == {Status.OK}
    # The worker's machine, which is this one, uses the records.
    assert result.workload.device == Target().device_name
    assert str(result.config["block"]) in blocked.explain(x) and (blocked(x) == 2).all()


def test_a_generated_schedule_is_tuned_remotely(tracker, worker):
    op, x = generated.define("log_softmax"), normal(9, 70)
    result = autotune.tune(op, x, trials=3, remote=tracker.address, key="steady", progress=False)
    assert result.trials == 3 and not result.failures
    assert "the fastest that was measured for this shape" in op.explain(x)
    np.testing.assert_allclose(op(x), generated.log_softmax_of(x), atol=1e-5)


def test_a_jit_function_is_tuned_remotely(tracker, worker):
    op, x = jit(lambda x: x[1:] - x.mean(0), name="centred"), normal(9, 70)
    result = autotune.tune(op, x, trials=2, remote=tracker.address, key="steady", progress=False)
    assert result.trials == 2 and not result.failures
    assert "the fastest that was measured for this shape" in op.explain(x)


def test_a_gradient_is_tuned_remotely(tracker, worker):
    op, x = grad(jit(lambda x: x * x.mean(0), name="scaled")), normal(9, 70)
    result = autotune.tune(op, x, x, trials=2, remote=tracker.address, key="steady", progress=False)
    assert result.trials == 2 and not result.failures
    assert "the fastest that was measured for this shape" in op.explain(x, x)


def test_a_kernel_of_a_model_is_tuned_remotely(tracker, worker):
    sizes = {"formula": "x0:float32[50,8];x1:int64[M];y0=take(x0,x1,axis=0);y1=exp(y0)", "M": 9}
    where = {"remote": tracker.address, "key": "steady"}
    result = autotune.tune(fused, sizes, trials=2, progress=False, **where)
    assert result.trials == 2 and not result.failures


def test_the_command_tunes_remotely(tracker, worker, capsys):
    words = f"tune add N=64 ndim=1 --trials 2 --json --remote {tracker.address} --key"
    assert main([*words.split(), "steady"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["trials"] == 2
    assert main([*words.split(), "nope"]) == 2
    assert "steady" in capsys.readouterr().err


def test_local_tuning_opens_no_socket():
    script = """
import sys
def refuse(event, args):
    assert event not in ("socket.__new__", "socket.getaddrinfo"), event
sys.addaudithook(refuse)
import autotune, autotune.remote, ops
autotune.tune(ops.add, {"N": 4, "ndim": 1}, trials=1)
assert "distributed" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_models_kernels_are_measured_there(tracker, worker, monkeypatch):
    from autotune.tuner.budget import Budget

    from support.onnx_graphs import model

    monkeypatch.setattr("autotune.model.tuning.Budget", lambda *_, **__: Budget(1, None))
    monkeypatch.setattr("autotune.tuner.run.LocalRunner", None)
    options = {"remote": tracker.address, "key": "steady", "progress": False}
    compiled = autotune.compile(model("float[4] x", "y = Exp(x)"), time=600, **options)
    (step,) = compiled._main.program.steps
    assert step.kernels[0].choice.record.trial.status == Status.OK
    np.testing.assert_allclose(compiled.run({"x": np.zeros(4, np.float32)})["y"], 1)
