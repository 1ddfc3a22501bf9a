"""A library has CUDA entries. test_cuda_on_mock_driver.py calls them with no GPU."""

import json
from ctypes.util import find_library

import pytest

import registry
from tensorc.runtime.gpu.cuda_driver import driver_has

from support import ROOT
from support.cuda_driver.library import cuda_headers
from support.export import on_gpu
from support.export.cuda_caller import cuda_caller
from support.export.helpers import HERE, STRICT, CLibrary, run
from support.requirements import require


def test_a_cuda_library_loads_without_the_driver(tmp_path, monkeypatch):
    require("nvrtc")
    monkeypatch.setenv("TENSORC_EMULATE", "0")
    registry.export(on_gpu.reverse, tmp_path, target=["cuda -arch=sm_90", "cpu"])
    assert "libcuda" not in run("readelf", "-d", tmp_path / "libmyops.so")
    run("cc", "-std=c99", *STRICT, "-fsyntax-only", tmp_path / "myops.h")

    manifest = json.loads((tmp_path / "myops.json").read_text())
    (on_cpu,), (on_cuda,) = (manifest["operators"][0][key] for key in ("typed", "cuda"))
    assert on_cpu["symbol"] == "myops_reverse_float32"
    assert on_cuda["signature"] == (
        "int myops_reverse_float32_cuda"
        "(const float *X, float stream_2, float *Y, int64_t N, void *stream)"
    )
    assert on_cuda["workspace_size"]["signature"] == (
        "int myops_reverse_float32_cuda_workspace_size"
        "(const float *X, float stream, float *Y, int64_t N, size_t *bytes)"
    )
    assert on_cuda["with_workspace"]["signature"] == (
        "int myops_reverse_float32_cuda_with_workspace"
        "(const float *X, float stream_2, float *Y, int64_t N,"
        " void *workspace, size_t workspace_bytes, int32_t *status, void *stream)"
    )
    header, archived = (tmp_path / "myops.h").read_text(), run("nm", tmp_path / "libmyops.a")
    for function in (on_cuda, on_cuda["workspace_size"], on_cuda["with_workspace"]):
        assert function["signature"] in header and f" T {function['symbol']}\n" in archived
    assert not on_cuda["needs_status"] and "; needs a status" not in header
    assert manifest["targets"][1]["arch"] == "sm_90"

    registry.export(on_gpu.gather, tmp_path, "alone", "cuda -arch=sm_90")
    assert json.loads((tmp_path / "alone.json").read_text())["operators"][0]["cuda"][0][
        "needs_status"
    ]
    assert "; needs a status" in (tmp_path / "alone.h").read_text()
    if not find_library("cuda"):
        message = CLibrary(tmp_path, "alone").typed(
            "gather_int32_cuda", None, None, None, 0, 0, None
        )
        assert "CUDA needs an NVIDIA GPU and its driver: libcuda.so.1" in message


def test_our_declarations_of_the_driver_agree_with_cuda_h():
    require("cuda.h")
    require("emulator")  # for its C++ compiler
    folders = [f"-I{cuda_headers()}", f"-I{ROOT / 'registry/exporting/native'}"]
    run("c++", "-std=c++17", "-fsyntax-only", *folders, HERE / "against_cuda_h.cpp")


@pytest.mark.cuda_hardware
def test_entries_run_on_a_gpu_at_once_or_in_a_graph(tmp_path):
    require("cuda")
    on_gpu.export_operators(tmp_path)
    with cuda_caller(tmp_path) as gpu:
        on_gpu.check_graph(gpu)
        if driver_has(12030):
            on_gpu.check_capture_of_a_first_call(gpu)
        on_gpu.check_plain_entries(gpu)


@pytest.mark.cuda_hardware
def test_constants_are_packed_on_a_gpu(tmp_path):
    require("cuda")
    on_gpu.export_with_constants(tmp_path)
    with cuda_caller(tmp_path) as gpu:
        on_gpu.check_constants(gpu)
