"""GPU target strings are parsed, named, and matched with the devices that are present."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import tensorc
from tensorc import Target, TargetError
from tensorc.runtime.devices import device_for
from tensorc.runtime.gpu.backends import cuda, opencl
from tensorc.runtime.gpu.toolchains import toolchain_id
from tensorc.target.gpu import cuda_gpu

from support.requirements import require


@pytest.fixture(autouse=True)
def not_emulating(monkeypatch):
    monkeypatch.delenv("TENSORC_EMULATE", raising=False)


@pytest.fixture
def no_devices(monkeypatch):
    def absent(*_):
        raise TargetError("absent")

    monkeypatch.setattr(cuda, "find", absent)
    monkeypatch.setattr(opencl, "find", absent)


def test_absent_devices_can_be_named(no_devices):
    assert str(Target("cuda")) == "cuda -arch=sm_80"
    assert Target("cuda -arch=sm_90").device_name == "cuda-sm_90"
    assert Target("opencl").device_name == "opencl-256-32768"
    assert Target("cuda").vector_bits == 128
    assert not tensorc.cuda().exist and not tensorc.opencl().exist
    with pytest.raises(TargetError, match="absent"):
        Target("cuda").check_runs_here()


def test_a_present_gpu_gives_its_name_and_capability(monkeypatch):
    gpu = SimpleNamespace(name="NVIDIA A10 (PCIe)", gpu=cuda_gpu(86), emulated=False)
    gpu.check_compiler = lambda: None
    monkeypatch.setattr(cuda, "find", lambda _: gpu)
    assert Target("cuda").device_name == "cuda-NVIDIA-A10-PCIe-sm_86"
    Target("cuda -arch=sm_80").check_runs_here()
    for other in ("sm_75", "sm_89", "sm_90"):
        assert Target(f"cuda -arch={other}").device_name == f"cuda-{other}"
        with pytest.raises(TargetError, match="can't run on NVIDIA A10"):
            Target(f"cuda -arch={other}").check_runs_here()
    with pytest.raises(TargetError, match="built for the emulator"):
        Target("cuda -arch=sm_86 -emulated=1").check_runs_here()


def test_a_present_gpu_s_multiprocessors_travel_with_the_target_but_not_into_records(monkeypatch):
    gpu = SimpleNamespace(name="H100 PCIe", gpu=cuda_gpu(90, 114), emulated=False)
    monkeypatch.setattr(cuda, "find", lambda _: gpu)
    target, usual = Target("cuda"), Target("cuda -arch=sm_90")
    assert (target.gpu.multiprocessors, usual.gpu.multiprocessors) == (114, 132)
    assert target.device_name == usual.device_name == "cuda-H100-PCIe-sm_90"
    texts = str(target), target.spelled_out()
    monkeypatch.setattr(cuda, "find", None)
    assert [Target(text).gpu for text in texts] == [target.gpu] * 2
    assert str(Target("cuda -arch=sm_90 -multiprocessors=132")) == "cuda -arch=sm_90"


def test_emulation_is_part_of_the_target(monkeypatch):
    real = Target("cuda -arch=sm_90")
    monkeypatch.setenv("TENSORC_EMULATE", "1")
    emulated = Target("cuda")
    assert (emulated.gpu, emulated.device_name) == (real.gpu, "cuda-emulator-sm_90")
    assert emulated != real == Target(real)
    assert tensorc.cuda().exist and not tensorc.cuda(1).exist
    ids = {toolchain_id(real), toolchain_id(emulated)}
    monkeypatch.setenv("TENSORC_CHECK_RACES", "1")
    assert len({*ids, toolchain_id(emulated)}) == 3
    monkeypatch.delenv("TENSORC_EMULATE")
    assert Target(str(emulated)).emulated


@pytest.mark.parametrize(
    "spec", ["cuda -arch=sm_89 -device=1", "opencl -max_threads=64 -float64=0"]
)
def test_a_target_reads_back_without_its_packages(spec):
    target = Target(spec)
    assert Target(str(target)).gpu_spec == target.gpu_spec
    code = f"import sys, tensorc; tensorc.Target({str(target)!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pycuda", "pyopencl", "cuda", "tensorc.runtime.gpu"} & set(loaded)


@pytest.mark.parametrize(
    "spec",
    [
        "cuda -arch=90",
        "cuda sm_90",
        "cuda -arch=sm_60",
        "cuda -arch=sm_90 -multiprocessors=0",
        "opencl -arch=sm_90",
        "opencl -max_threads=0",
    ],
)
def test_bad_options(spec):
    with pytest.raises(TargetError, match=r"unknown option|too old"):
        Target(spec)


def test_choosing_an_opencl_device(monkeypatch):
    require("opencl")
    first, target = opencl.devices()[0], Target("opencl")
    assert target.gpu.max_threads == first.max_work_group_size
    assert Target(str(target)).gpu == target.gpu and device_for(target) == tensorc.opencl()
    monkeypatch.setenv("TENSORC_OPENCL_DEVICE", first.name.upper())
    assert Target("opencl").device_name == target.device_name
    for choice in ("99", "no such thing"):
        monkeypatch.setenv("TENSORC_OPENCL_DEVICE", choice)
        with pytest.raises(TargetError, match="matches no device; choose from 0"):
            Target("opencl").check_runs_here()


@pytest.mark.parametrize(
    ("target", "runs_on"),
    [
        ("nvptx -mcpu=sm_80", [80, 86, 89, 90, 100, 120]),
        ("nvptx -mcpu=sm_90a", [90, 100, 120]),
        ("cuda -arch=sm_80", [80, 86, 89]),
        ("cuda -arch=sm_90a", [90]),
    ],
)
def test_ptx_runs_on_every_later_gpu_and_a_cubin_on_its_generation(target, runs_on):
    spec = Target(target).gpu_spec
    gpus = 75, 80, 86, 89, 90, 100, 120
    assert [one for one in gpus if spec.traits.options.fits(spec.gpu, cuda_gpu(one))] == runs_on


def test_an_architectures_suffix_names_the_same_target():
    for arch in ("sm_90a", "sm_100a", "sm_120f"):
        assert Target(f"cuda -arch={arch}") == Target(f"cuda -arch={arch[:-1]}")
    with pytest.raises(TargetError, match="unknown option"):
        Target("cuda -arch=sm_80a")


def test_a_back_end_is_imported_only_when_its_device_is_used():
    code = "import sys, tensorc; tensorc.empty(1); tensorc.rocm(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    for_gpus = [name for name in loaded if ".backends." in name or ".toolchains" in name]
    assert for_gpus == ["tensorc.runtime.gpu.backends.base"]
