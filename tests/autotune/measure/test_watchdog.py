"""A CUDA kernel that hangs or faults is one failed trial, on the mock driver and on a GPU."""

import importlib
import os
import time
from contextlib import closing
from dataclasses import replace
from functools import cache, partial

import pytest

import autotune
import tensorc
from autotune.measure import watchdog
from autotune.measure.runner import LocalRunner
from autotune.remote import connect
from registry import defop, get_config
from registry.store import Status
from tensorc import Target, te
from tensorc import script as T
from tensorc.runtime.gpu import toolchains
from tensorc.support.worker import add_initializer

from support.cuda_driver.child import on_test_driver
from support.requirements import require
from support.trackers import Server, cases
from support.tuning import stored

FOR_EVER = 2**30  # steps, of each of two nested loops
NO_TIMEOUT = 3600  # so only the watchdog can end a hang


def doubling(hangs="never", threads=100):
    """Doubles 100 floats, as the limit of a series. With "later", it hangs once B is right."""

    @T.prim_func
    def kernel(A: T.Buffer((100,), "float32"), B: T.Buffer((100,), "float32")):
        for i in T.thread_binding(threads, thread="threadIdx.x"):
            if i < 100:
                steps = FOR_EVER if hangs == "always" else 10
                if hangs == "later":
                    steps = FOR_EVER if B[i] == 2 * A[i] else 10
                x = T.float32(0)
                for _ in range(steps):
                    for _ in range(steps):
                        x = x * 0.5 + A[i]
                B[i] = x

    return kernel


def build(hangs):
    return tensorc.build(doubling(hangs), target="cuda").artifact


def faulting():
    kernel = tensorc.build(doubling(), target="cuda")
    source, artifact = kernel.get_source(), kernel.artifact
    assert "0.5f" in source
    source = source.replace("0.5f", "*(volatile float *)64")
    return replace(artifact, code=toolchains.compile_source(source, artifact.plan, Target("cuda")))


def check_runner(runner):
    runner.prepare(cases(), 1)
    right, later = build("never"), build("later")

    def measure(artifact):
        return runner.submit(artifact, 1e-3, NO_TIMEOUT).result()

    for artifact in (build("always"), later):  # in its check, and in its timing
        assert measure(artifact).status == Status.RUN_TIMEOUT
    fault = measure(faulting())
    assert fault.status == Status.RUN_ERROR and "illegal memory access" in fault.error
    assert measure(right).status == Status.OK
    # In a final round, the one that is to blame fails, though it would pass by itself.
    results = runner.compare([right, later, right], 0.01, 2 * watchdog.HANG_SECONDS)
    assert [one.status for one in results] == [Status.OK, Status.RUN_TIMEOUT, Status.OK]
    assert results[0].samples and results[2].samples


@on_test_driver()
def test_a_hang_or_a_fault_fails_only_its_own_kernel():
    watchdog.HANG_SECONDS = 0.5
    with closing(LocalRunner(Target("cuda"))) as runner:
        check_runner(runner)


@cache
def register_slow_starter():
    start = cache(lambda: time.sleep(0.5))

    @tensorc.register_function("double")
    def double(source, result):
        start()
        result.copyfrom(2 * source.numpy())


@on_test_driver()
def test_a_library_that_is_slow_to_start_is_no_hang():
    watchdog.HANG_SECONDS = 0.1
    add_initializer(register_slow_starter)
    A = te.placeholder((100,), name="A")
    B = te.extern(A.shape, [A], lambda i, o: te.call_packed("double", *i, *o), name="B")
    artifact = tensorc.build(te.create_schedule(B.op), [A, B], "cuda").artifact
    with closing(LocalRunner(Target("cuda"))) as runner:
        runner.prepare(cases(), 1)
        result = runner.submit(artifact, 1e-5, NO_TIMEOUT).result()
    assert result.status == Status.OK, result


@pytest.mark.cuda_hardware
def test_a_hang_or_a_fault_on_a_gpu_fails_only_its_own_kernel():
    require("cuda")
    with closing(LocalRunner(Target("cuda"))) as runner:
        check_runner(runner)


@on_test_driver()
def on_a_remote_worker():
    os.environ.pop("AUTOTUNE_CERTS", None)
    with closing(Server("tracker", "--port", 0)) as tracker:
        worker = Server("worker", tracker.address, "--key", "gpu", "--target", "cuda")
        with closing(worker.wait()), closing(connect(tracker.address, "gpu")) as runner:
            check_runner(runner)


@pytest.mark.slow
def test_a_remote_worker_outlives_a_hang_and_a_fault():
    require("dask")
    on_a_remote_worker()


@pytest.mark.slow
@on_test_driver()
def test_tuning_goes_on_and_leaves_out_what_is_like_the_configs_that_hung():
    watchdog.HANG_SECONDS = 0.5
    add_initializer(partial(importlib.import_module, "support.cuda_driver.host_builds"))

    @defop(name="double", target="cuda", reference=lambda a: 2 * a)
    def double():
        cfg = get_config()
        cfg.define_knob("hangs", ["never", "always"])
        cfg.define_knob("threads", [128, 160, 192, 224])
        return doubling(cfg["hangs"].val, cfg["threads"].val)

    result = autotune.tune(double, {}, target="cuda", tuner="grid", progress=False)
    tried = [(one.config["hangs"], one.status) for one in stored() if not one.final_round]
    works, hangs = ("never", Status.OK), ("always", Status.RUN_TIMEOUT)
    assert tried == [works, hangs, works, hangs, works, works], tried
    assert result.config["hangs"] == "never" and "hung" in result.effort.stopped_early
