"""The template `tma` is right in the tuner's own checks, and in a call that has its record."""

import numpy as np
import pytest

import ops
import registry
import tensorc
from autotune.measure.harness import Harness
from autotune.tuner.task import Task
from registry.checking.problem import make_cases
from registry.store import Store, Trial
from tensorc import Target
from tensorc.runtime.gpu.toolchains import nvrtc

from support.gpu_schedules import integers
from support.requirements import require

PLAIN = {"block": [128, 256], "stages": 4, "split_k": 1, "group": 8, "cluster": 1}
STORING = {"block": [128, 128], "stages": 3, "cluster": 2, "tma_store": True}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def check(task, candidates):
    harness = Harness(str(task.variant.target))
    harness.load(make_cases(task.problem), 1)
    for candidate in candidates:
        verdict = harness.measure(candidate.instantiate().compile(task.sizes).artifact(), 1e-9)
        assert isinstance(verdict, float), f"{candidate.values}: {verdict}"


def presets(task):
    return [one for one in map(task.candidate, task.starting_points) if one.template.name == "tma"]


@pytest.mark.parametrize(
    ("op", "values", "config"),
    [
        ("dense", {"M": 300, "N": 136, "dtype": "bfloat16", "activation": "gelu"}, STORING),
        ("batch_matmul", {"B": 3, "B_rhs": 1, "dtype": "float16"}, {"block": [64, 128]}),
        slow("gemm", {"K": 131, "dtype": "float16", "trans_a": True}, {"split_k": 2}),
        slow("gemm", {"dtype": "int8"}, STORING),
        slow("gemm", {"dtype": "bfloat16", "out_dtype": "float32", "trans_b": True}, STORING),
        slow("dot", {"N": 48, "dtype": "int8"}, STORING),
    ],
)
def test_a_config_passes_the_tuners_checks(hopper, op, values, config):
    few = Target(f"{hopper} -multiprocessors=4")  # so that a block takes several tiles
    task = Task(*getattr(ops, op).resolve_sizes({"M": 70, "K": 72, "N": 40, **values}, few), 1)
    default = task.variant.default_values(task.variant.templates["tma"], task.sizes)
    check(task, [task.candidate(task.point("tma", default | config))])


def test_a_call_runs_the_config_of_its_record(hopper, private_database):
    a, b = integers(40, 72, dtype="float16"), integers(72, 24, dtype="float16", seed=1)
    x, y = (tensorc.array(one, tensorc.cuda()) for one in (a, b))
    variant, sizes = ops.gemm.resolve_call((x, y), None, {})
    config = {**PLAIN, "pack": "", "tma_store": False}
    with Store(private_database) as store:
        store.add(variant.workload(sizes, 0), [Trial("tma", "built-in", config, seconds=1.0)])
    registry.use_database(private_database)
    assert "template: tma" in ops.gemm.explain(x, y)
    assert "tc_tma_load" in ops.gemm.kernel(x, y).get_source()
    np.testing.assert_array_equal(ops.gemm(x, y).numpy(), a.astype("f4") @ b.astype("f4"))


@pytest.mark.cuda_hardware
@pytest.mark.parametrize("first", [0, 4])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
def test_the_presets_are_right_over_several_waves_on_a_real_gpu(dtype, first):
    require("cuda")
    if (target := Target("cuda")).gpu.capability != 90:
        pytest.skip("needs sm_90")
    task = Task(
        *ops.gemm.resolve_sizes({"M": 2900, "K": 592, "N": 3000, "dtype": dtype}, target), 1
    )
    check(task, presets(task)[first : first + 4])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "values"),
    [
        ("gemm", {"dtype": "float16"}),
        ("gemm", {"dtype": "bfloat16", "M": 256, "N": 8192}),  # a block has only one tile
        ("gemm", {"dtype": "int8"}),
        ("dense", {"dtype": "bfloat16", "activation": "gelu"}),
    ],
)
def test_the_presets_compile_with_no_spill_and_no_complaint(op, values):
    require("nvrtc")
    values = dict.fromkeys("MKN", 4096) | values
    task = Task(*getattr(ops, op).resolve_sizes(values, Target("cuda -arch=sm_90")), 1)
    assert len(presets(task)) >= 6
    for candidate in presets(task):
        cubin = nvrtc.compile_cubin(candidate.instantiate().compile(task.sizes).source("cu"), 90)
        spills = {(one.spill_bytes, one.stack_bytes) for one in cubin.kernels.values()}
        assert (spills, cubin.messages) == ({(0, 0)}, ()), candidate.values
