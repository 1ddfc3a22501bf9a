"""The back ends that a GPU test runs on. The emulator always checks for races."""

import pytest

from tensorc import Target

from support.requirements import require

HARDWARE = pytest.param("cuda", marks=pytest.mark.cuda_hardware)


def _open(name, monkeypatch, kind=None):
    monkeypatch.setenv("TENSORC_EMULATE", str(int(name == "emulator")))
    monkeypatch.setenv("TENSORC_CHECK_RACES", "1")
    require(name)
    return Target(kind or ("cuda" if name == "emulator" else name))


@pytest.fixture(params=["emulator", "opencl", HARDWARE])
def target(request, monkeypatch):
    return _open(request.param, monkeypatch)


@pytest.fixture(params=["emulator", HARDWARE])
def cuda(request, monkeypatch):
    return _open(request.param, monkeypatch)


@pytest.fixture
def hopper(cuda):
    if cuda.gpu.capability != 90:
        pytest.skip("needs sm_90")
    return cuda


@pytest.fixture
def emulator(monkeypatch):
    return _open("emulator", monkeypatch)


@pytest.fixture
def opencl(monkeypatch):
    return _open("opencl", monkeypatch)


@pytest.fixture
def vulkan(monkeypatch):
    return _open("vulkan", monkeypatch)


@pytest.fixture
def hip_emulator(monkeypatch):
    return _open("emulator", monkeypatch, "rocm")


@pytest.fixture(params=["emulator", HARDWARE])
def nvptx(request, monkeypatch):
    return _open(request.param, monkeypatch, "nvptx")
