"""The tuner checks a constant's packing, leaves it out of the time, and rotates through copies."""

from dataclasses import replace

import numpy as np
import pytest

import autotune
import tensorc
from autotune.measure import bench, cold
from autotune.measure.harness import Harness
from registry import constant
from registry.checking.problem import Problem, make_cases
from tensorc import Target, te
from tensorc.runtime import RotatingKernel, Rotation, device_for, to_host
from tensorc.runtime.packer import Packer

from support.constant_operators import layer

pytest_plugins = ["support.tuning_fixtures", "support.gpu_fixtures"]
VALUES = {"M": 3, "K": 20, "N": 13, "constant": ["W"]}


@pytest.fixture
def small_cache(monkeypatch):
    for module in (cold, bench):
        monkeypatch.setattr(module, "cold_bytes", lambda device: 1 << 14)


def check_rotation(target):
    """Each copy has its own number, so the output says which one the last call took."""
    A = te.placeholder((1,), name="A")
    B = te.compute((1,), lambda i: A[i])
    s, device = te.create_schedule(B), device_for(target)
    if target.gpu:
        s[B].bind(B.op.axis[0], te.thread_axis("threadIdx.x"))
    a, b = (tensorc.array(np.zeros(1, "f"), device) for _ in range(2))
    rotation = Rotation({0: a}, device, 5 * 64)
    for number in range(rotation.count):
        copy, value = rotation.copy(number)[0], np.full(1, number, "f")
        copy.copyfrom(value) if target.gpu else np.copyto(copy, value)
    timer = RotatingKernel(tensorc.build(s, [A, B], target), rotation).time_evaluator(number=2)
    last_copies = [timer(a, b) and to_host(b)[0] for _ in range(3)]  # with a warm-up call each
    assert rotation.count == 5 and last_copies == [2, 0, 3]


def test_each_timed_call_takes_the_next_copy():
    check_rotation(Target())


def test_each_timed_call_takes_the_next_copy_on_a_gpu(target):
    check_rotation(target)


def test_the_copies_overflow_the_last_cache():
    assert cold.cold_bytes(tensorc.cpu()) > Target().cache_bytes[-1]


def measured(target, monkeypatch):
    variant, sizes = layer.resolve_sizes(VALUES, target)
    artifact = variant.compiled(variant.default, sizes).artifact()
    harness = Harness(str(target))
    harness.load(cases := make_cases(Problem.of(variant, sizes)), tensorc.get_num_threads())
    runs, pack = [], Packer.pack
    monkeypatch.setattr(Packer, "pack", lambda *a, **kw: runs.append(1) or pack(*a, **kw))
    assert isinstance(harness.measure(artifact, None), float) and len(runs) == len(cases)
    ((layout, rotation),) = harness._cold._rotations.items()
    assert layout == ((3, artifact.packings[0].key),) and rotation.count == 13
    return harness, artifact


def test_packing_is_checked_but_not_timed(in_process, small_cache, monkeypatch):
    harness, artifact = measured(Target(), monkeypatch)
    W = te.placeholder((13, 20), name="W")
    zeros = te.compute((2, 20, 8), lambda *_: W[0, 0] * 0)
    wrong = tensorc.build(te.create_schedule(zeros), [W, zeros]).artifact
    broken = replace(artifact, packings=(replace(artifact.packings[0], artifact=wrong),))
    assert "elements are wrong" in harness.measure(broken, None)


def test_a_gpus_packing_is_not_timed(in_process, small_cache, monkeypatch, target):
    harness, artifact = measured(target, monkeypatch)
    assert all(result.seconds > 0 for result in harness.compare([artifact] * 2, 0))


def test_records_of_constants_are_kept_apart(in_process, small_cache):
    x, w = np.ones((3, 20), "f"), np.ones((13, 20), "f")
    result = autotune.tune(layer, x, W := constant(w), trials=3, progress=False)
    assert not result.failures and list(result.workload.params["constant"]) == ["W"]
    assert "the fastest that was measured for this shape" in layer.explain(x, W)
    assert "this shape, with only W constant" in layer.explain(constant(x), W)
    assert "no record" in layer.explain(x, w) and (layer(x, W) == 20).all()


def test_bench_rotates_the_baselines_constants_too(small_cache, monkeypatch):
    monkeypatch.setattr(bench, "ROUNDS", 1)
    monkeypatch.setattr(bench, "SECONDS", 0)
    variant, sizes = layer.resolve_sizes(VALUES, Target())
    kernels, seen = {"ours": variant.compiled(variant.default, sizes).artifact()}, set()
    baseline = bench.find_baseline(variant, lambda x, w: seen.add(w.ctypes.data))
    timed = bench._time_in_worker(None, Problem.of(variant, sizes), kernels, baseline)
    assert list(timed) == ["ours", "numpy"] and len(seen) == 16
