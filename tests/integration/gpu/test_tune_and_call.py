"""An operator goes from `@defop` through tuning and the store to a call, on each GPU back end."""

import json
import shlex
import sys
from dataclasses import replace

import numpy as np
import pytest

import autotune
import ops
import registry
import tensorc
from autotune.cli import main
from autotune.measure.harness import Harness
from autotune.measure.runner import LocalRunner
from autotune.remote.devices import find_devices
from autotune.tuner.task import Task
from registry import defop, get_config
from registry.checking.problem import make_cases
from registry.store import Status, Store
from tensorc import ArgumentError, Target, TargetError, te
from tensorc.runtime import device_for

from support.requirements import require

X = np.arange(100, dtype=np.float32)


@pytest.fixture(
    params=["opencl", "emulator", pytest.param("cuda", marks=pytest.mark.cuda_hardware)]
)
def device(request, monkeypatch):
    monkeypatch.setenv("TENSORC_EMULATE", str(int(request.param == "emulator")))
    require(request.param)
    return tensorc.opencl() if request.param == "opencl" else tensorc.cuda()


def scaled(by, widths=(32,), dtype="float32", out_dtype=None):
    cfg = get_config()
    cfg.define_knob("width", widths)
    A = te.placeholder((te.size_var("N"),), dtype, "A")
    B = te.compute(A.shape, lambda i: (A[i] * by).astype(out_dtype or dtype), name="B")
    s = te.create_schedule(B.op)
    if Target.current().gpu:
        axes = s[B].split(B.op.axis[0], cfg["width"].val)
        cfg.define_annotate("bind", axes, "bind_gpu")
        cfg["bind"].apply(s, B, axes)
    return s, [A, B]


@defop(name="double", target="cpu", attrs=["by"], by=[2])
@defop(name="double", target="gpu", attrs=["by"], by=[2])
def double(by):
    return scaled(by)


@defop(name="triple", target="gpu")
def triple():
    # Tuned with no reference. No device has blocks as large as the last.
    return scaled(3, widths=[32, 64, 1 << 20])


def test_a_call_runs_where_its_arrays_are(device):
    x = tensorc.array(X, device)
    assert isinstance(double(X), np.ndarray)
    y = double(x, 5)
    assert y.device == device
    np.testing.assert_array_equal(y.numpy(), 5 * X)
    y.copyfrom(X)
    double.kernel(x, by=5)(x, y)
    np.testing.assert_array_equal(y.numpy(), 5 * X)
    assert double.explain(x).splitlines()[0].endswith(f"on {device.target.device_name}")

    with pytest.raises(ArgumentError, match="different devices"):
        double(x, out=np.empty_like(X))
    with pytest.raises(TargetError, match=r"move its arrays there with tensorc\.array"):
        triple(X)


def test_a_call_uses_what_was_tuned_on_its_device(device, private_database):
    x = tensorc.array(X, device)
    result = autotune.tune(triple, x, trials=3, tuner="grid", threads=1, progress=False)

    with Store(private_database) as store:
        (workload,) = store.workloads()
        statuses = {trial.config["width"]: trial.status for trial in store.trials(workload)}
    assert statuses == {32: Status.OK, 64: Status.OK, 1 << 20: Status.INVALID_CONFIG}
    assert (workload.target, workload.threads) == (device.kind, 0)
    assert ("emulat" in workload.device) == device.target.emulated

    registry.use_database(private_database)
    explanation = triple.explain(x)
    assert "the fastest that was measured for this shape" in explanation
    assert f"width={result.config['width']}" in explanation
    np.testing.assert_array_equal(triple(x).numpy(), 3 * X)


def task_on(device, **axes):
    return Task(*double.resolve_sizes({"N": 100, **axes}, device.target), 1)


def artifact_of(task, size=100):
    return task.variant.default.instantiate().compile({"N": size}).artifact()


def test_one_kernel_serves_a_tuned_range(device):
    sizes = {"N": range(65, 101)}
    autotune.tune(triple, sizes, target=device.target, trials=2, tuner="grid", progress=False)
    inputs = [tensorc.array(X[:length], device) for length in (65, 77, 100)]
    assert len({id(triple.kernel(x)) for x in inputs}) == 1
    for x in inputs:
        assert "measured over N=65..100" in triple.explain(x)
        np.testing.assert_array_equal(triple(x).numpy(), 3 * x.numpy())


def test_what_a_kernel_leaves_unwritten_on_the_device_is_wrong(device):
    task = task_on(device)
    harness, right = Harness(str(device.target)), artifact_of(task)
    harness.load(make_cases(task.problem), task.threads)
    assert harness.measure(right, None) > 0
    short = replace(artifact_of(task, size=96), signature=right.signature)
    assert "4 of 100 elements are wrong" in harness.measure(short, None)


def test_a_runner_whose_kernel_failed_is_replaced(device):
    task = task_on(device)
    right, runner = artifact_of(task), LocalRunner(device.target)
    try:
        runner.prepare(make_cases(task.problem), 1)
        failed = runner.measure(replace(right, code=b"no device runs this"), None, 60)
        assert failed.status in (Status.BUILD_ERROR, Status.RUN_ERROR)
        assert runner._worker.is_fresh()
        assert runner.measure(right, None, 60).status == Status.OK
    finally:
        runner.close()


@defop(name="convert", target="gpu", attrs=["to"], dtype=["float32", "float16"], to=[None])
def portable(dtype, to):
    return scaled(1, [32, 64, 128], dtype, to)


@defop(
    name="convert",
    target="cuda",
    options={"requires": lambda target: target.gpu.capability >= 80},
    attrs=["to"],
    dtype=["float16"],
    to=["float32"],
)
def special(dtype, to):
    return scaled(1, [256, 512], dtype, to)


@pytest.mark.parametrize(
    ("target", "axes", "templates"),
    [
        ("cuda -arch=sm_80", {}, ["portable"]),
        ("cuda -arch=sm_80", {"dtype": "float16"}, ["special", "portable"]),
        ("cuda -arch=sm_80", {"dtype": "float16", "to": "float16"}, ["special", "portable"]),
        ("cuda -arch=sm_75", {"dtype": "float16"}, ["portable"]),
    ],
)
def test_a_back_ends_own_template_leads_where_it_applies(target, axes, templates):
    variant, _ = special.resolve_sizes({"N": 8, **axes}, Target(target))
    assert list(variant.templates) == templates
    assert variant.params == {"dtype": axes.get("dtype", "float32"), "to": None}


def test_templates_for_one_device_may_share_a_function_name():
    @defop(name="twice", target="cuda")
    @defop(name="twice", target="gpu")
    def twice():
        return scaled(2)

    variant, _ = twice.resolve_sizes({"N": 8}, Target("cuda -arch=sm_80"))
    assert [template.target for template in variant.templates.values()] == ["cuda", "gpu"]


def test_each_algorithms_default_is_tried_first(private_database):
    @defop(name="either")
    def first():
        return scaled(2, range(1, 50))

    @defop(name="either")
    def second():
        return scaled(2, range(50, 100))

    autotune.tune(second, X, trials=2, tuner="random", progress=False)
    with Store(private_database) as store:
        trials = store.trials(store.workloads()[0])[:2]
    assert [(t.template, t.config["width"]) for t in trials] == [("first", 1), ("second", 50)]


def test_a_library_for_opencl_is_refused(tmp_path):
    with pytest.raises(TargetError, match="exporting for opencl isn't supported"):
        registry.export([double], tmp_path, target="opencl")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a command line that must succeed on this file's operators, and returns its output."""
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr("registry.catalog._operators", dict(registry.catalog._operators))

    def run(line):
        status = main(shlex.split(line))
        out, errors = capsys.readouterr()
        assert status == 0, errors
        return out

    return run


def test_the_command_line_on_opencl(command):
    require("opencl")
    workload = "triple N=100 --target opencl"
    (tuned,) = json.loads(command(f"tune {workload} --trials 1 --json"))
    assert (tuned["target"], tuned["threads"]) == ("opencl", None)
    assert json.loads(command("best --target opencl --json"))[0]["config"] == tuned["config"]
    assert json.loads(command("best --target cuda --json")) == []
    assert "0 threads" not in command("best")
    assert "__kernel" in command(f"show {workload} --source")
    (timed,) = json.loads(command(f"bench {workload} --json"))
    assert timed["tuned"] and timed["seconds"] > 0 and timed["numpy"] is None


@pytest.mark.parametrize("target", ["cuda", "'cuda -arch=sm_90'"])
def test_cuda_code_is_shown_without_a_device(command, target):
    require("nvrtc")
    assert "__global__" in command(f"show triple N=100 --target {target} --source")
    assert ".target sm_" in command(f"show triple N=100 --target {target} --asm")


def test_list_gives_the_sizes_of_an_operator_with_no_cpu_template(command):
    listed = {item["op"]: item for item in json.loads(command("list --json"))}
    assert (listed["triple"]["targets"], listed["triple"]["sizes"]) == (["gpu"], ["N"])


@defop(name="only_rocm", target="rocm")
def only_rocm():
    return scaled(3, widths=[32, 64])


@defop(name="only_nvptx", target="nvptx")
def only_nvptx():
    return scaled(3, widths=[32, 64])


@pytest.fixture(params=["rocm", "nvptx"])
def kind(request, emulator):
    return request.param


def test_a_call_uses_what_was_tuned_for_rocm_or_nvptx(kind, private_database):
    operator = {"rocm": only_rocm, "nvptx": only_nvptx}[kind]
    device = device_for(kind)
    x = tensorc.array(X, device)
    autotune.tune(operator, x, target=kind, trials=2, tuner="grid", threads=1, progress=False)
    registry.use_database(private_database)
    assert "the fastest that was measured for this shape" in operator.explain(x)
    assert f"on {kind}-emulator" in operator.explain(x)
    np.testing.assert_array_equal(operator(x).numpy(), 3 * X)
    with pytest.raises(TargetError, match=rf"tensorc\.{device.kind}\(\)"):
        operator(X)


def test_tensor_cores_are_for_cuda_c_only(kind):
    names = {one.name for one in ops.gemm.templates if one.serves(Target(kind))}
    assert names == {"tiled", "tiled_aligned", "transposed", "split_k"}


def test_a_worker_offers_rocm_and_nvptx(kind):
    (device,) = find_devices(kind)
    assert Target(device.target) == Target(kind) and device.name == Target(kind).device_name
