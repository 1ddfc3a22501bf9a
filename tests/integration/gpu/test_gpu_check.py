"""These tests run `make gpu-check` and its benchmarks as far as they go without a GPU."""

import ctypes
import importlib
import os
import runpy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from registry.store import Record

from support import ROOT
from support.requirements import framework, require

BENCHMARKS = ROOT / "benchmarks"


def run(script, *arguments, **env):
    command = [sys.executable, BENCHMARKS / script, *arguments]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


@pytest.mark.slow
def test_the_benchmark_runs_under_emulation_and_says_so(tmp_path):
    require("emulator")
    records = tmp_path / "winners.jsonl"
    done = run("gpu_gemm.py", "--emulate", "--trials", "2", "--records", records)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "EMULATED" in done.stdout and "cuBLAS" not in done.stdout
    header, *rows = [line[2:-2].split(" | ") for line in done.stdout.splitlines() if " | " in line]
    aligned, odd = (dict(zip(header, row, strict=True)) for row in rows)
    assert (aligned["Dtype"], aligned["Untuned"], odd["Dtype"]) == ("int8", "–", "float16")
    assert all(float(odd[name].split()[0]) > 0 for name in header[3:])
    workloads = [Record.from_json(line).workload for line in records.read_text().splitlines()]
    assert ["emulat" in workload.device for workload in workloads] == [True, True]


@pytest.mark.slow
def test_the_formulas_are_checked_and_timed_under_emulation():
    require("emulator")
    framework("torch")
    done = run("gpu_formulas.py", "--emulate", "--trials", "1", "--rows", "rotary")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "EMULATED" in done.stdout
    [row] = [line.strip("| ") for line in done.stdout.splitlines() if "rotary" in line]
    assert [float(cell) > 0 for cell in row.split(" | ")[1:]] == [True] * 6


@pytest.mark.slow
def test_attention_is_checked_and_timed_under_emulation():
    require("emulator")
    framework("torch")
    done = run("gpu_attention.py", "--emulate")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "EMULATED" in done.stdout
    rows = [line.strip("| ") for line in done.stdout.splitlines() if "| float" in line]
    assert [float(cell) > 0 for row in rows for cell in row.split(" | ")[2:]] == [True] * 6


def test_the_check_fails_in_one_line_without_a_gpu_and_never_emulates():
    done = run("gpu_check.py", CUDA_VISIBLE_DEVICES="", TENSORC_EMULATE="1")
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("gpu-check: no usable CUDA GPU")


def test_the_check_selects_every_test_that_needs_a_gpu():
    check = runpy.run_path(str(BENCHMARKS / "gpu_check.py"))
    command = [sys.executable, "-m", "pytest", "-q", "--collect-only", "-m", check["MARK"]]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    marked = {ROOT / line.partition("::")[0] for line in lines if ".py::" in line}
    assert marked and marked <= set(check["test_files"]())
    isolated = list(filter(check["ISOLATED"].search, lines))
    assert any("tests/ops/" in test for test in isolated)
    assert not any("softmax" in test for test in isolated)


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def test_every_file_has_a_turn_before_any_has_two(benchmarks):
    tests = ["a.py::x", "a.py::y", "a.py::z", "b.py::x", "c.py::x", "c.py::y"]
    assert benchmarks("gpu_check").in_turns(tests) == [tests[at] for at in (0, 3, 4, 1, 5, 2)]


@pytest.mark.slow
def test_an_isolated_test_that_hangs_stops_no_other(benchmarks, tmp_path, monkeypatch, capsys):
    script, file = benchmarks("gpu_check"), tmp_path / "test_two.py"
    monkeypatch.setattr(script, "ONE_TEST_SECONDS", 10)
    file.write_text(
        "import pytest, time\n"
        "pytestmark = pytest.mark.cuda_hardware\n"
        "def test_hangs(): time.sleep(3600)\n"
        "def test_passes(): pass\n"
    )
    assert not script.Check(tmp_path).test_apart([f"{file}::test_hangs", f"{file}::test_passes"])
    printed = capsys.readouterr().out
    assert "test_hangs: failed" in printed and "1 of 2 isolated tests failed" in printed


def test_cublaslts_constants_agree_with_nvidias_bindings(benchmarks):
    require("nvmath-python")
    from nvmath import CudaDataType
    from nvmath.bindings import cublas, cublasLt

    peers = benchmarks("gpu_peers")
    theirs = {
        "CUDA_R_8I": CudaDataType.CUDA_R_8I,
        "CUDA_R_32I": CudaDataType.CUDA_R_32I,
        "CUBLAS_COMPUTE_32I": cublas.ComputeType.COMPUTE_32I,
        "CUBLAS_OP_T": cublas.Operation.T,
        "CUBLASLT_MATMUL_DESC_TRANSA": cublasLt.MatmulDescAttribute.TRANSA,
        "CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES": (
            cublasLt.MatmulPreferenceAttribute.MAX_WORKSPACE_BYTES
        ),
    }
    assert {name: getattr(peers, name) for name in theirs} == theirs
    assert ctypes.sizeof(peers.HeuristicResult) == cublasLt.matmul_heuristic_result_dtype.itemsize


def test_cublaslt_is_asked_for_the_right_column_major_product(benchmarks):
    rng = np.random.default_rng(0)
    x, w = rng.integers(-9, 9, (2, 3), np.int8), rng.integers(-9, 9, (5, 3), np.int8)
    z, layouts = np.zeros((2, 5), np.int32), [None]
    memory = {array.ctypes.data: array.ravel() for array in (x, w, z)}

    def create_layout(made, dtype, rows, columns, stride):
        made._obj.value = len(layouts)
        layouts.append((rows.value, columns.value, stride.value))

    def matrix(pointer, layout):
        rows, columns, stride = layouts[layout.value]
        return memory[pointer.value].reshape(columns, stride).T[:rows]

    def heuristics(*args):
        *_, results, count = args
        results[0].algo[0], count._obj.value = 1, 2  # the second is refused below

    def multiply(handle, product, alpha, a, of_a, b, of_b, beta, c, of_c, d, of_d, algo, *_):
        matrix(d, of_d)[...] = matrix(a, of_a).T.astype(np.int32) @ matrix(b, of_b)
        return 0 if algo._obj[0] else 15

    class Library:
        cublasLtMatrixLayoutCreate = staticmethod(create_layout)
        cublasLtMatmulAlgoGetHeuristic = staticmethod(heuristics)
        cublasLtMatmul = staticmethod(multiply)

        def __getattr__(self, name):
            return lambda *_: 0

    def tensor(array):
        return SimpleNamespace(shape=array.shape, data_ptr=lambda: array.ctypes.data)

    (call,) = benchmarks("gpu_peers").int8_calls(Library(), *map(tensor, (x, w, z, z)), stream=0)
    z[...] = 0
    call()
    np.testing.assert_array_equal(z, x.astype(np.int32) @ w.T)
