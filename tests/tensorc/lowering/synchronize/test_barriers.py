"""The textbook GPU schedule of a matrix product, and the checks that would notice a race in it."""

import subprocess
import sys
from dataclasses import replace

import pytest

import tensorc
from tensorc import DeviceError, te
from tensorc import script as T
from tensorc.driver import Compilation
from tensorc.runtime import load
from tensorc.runtime.gpu.toolchains import compile_source, nvrtc

from support import PYTHONPATH
from support.gpu_schedules import check, check_call, classic_gemm, integers
from support.requirements import require


def case(m, k, n):
    a, b = integers(m, k), integers(n, k, seed=1)
    return [a, b], a @ b.T


@pytest.mark.parametrize("sizes", [(128, 32, 128), (70, 13, 129)], ids=str)
def test_the_gemm_is_right_with_static_sizes(target, sizes):
    check(*classic_gemm(*sizes), target, *case(*sizes))


def test_the_gemm_is_right_with_symbolic_sizes(target):
    kernel = tensorc.build(*classic_gemm(*map(te.size_var, "mkn")), target)
    for sizes in [(64, 8, 128), (70, 13, 129), (1, 1, 1), (3, 0, 65), (0, 2, 2)]:
        check_call(kernel, *case(*sizes))


@pytest.mark.parametrize("sizes", [(1024,) * 3, (70, 13, 129), [*map(te.size_var, "mkn")]])
def test_it_compiles_to_an_sm_90_cubin(sizes):
    require("nvrtc")
    source = Compilation(*classic_gemm(*sizes), "cuda -arch=sm_90", "gemm").source("cu")
    cubin = nvrtc.compile_cubin(source, 90)
    assert cubin.binary.startswith(b"\x7fELF")
    assert ".target sm_90" in cubin.ptx


def with_source(compilation, source):
    artifact = compilation.artifact()
    return load(replace(artifact, code=compile_source(source, artifact.plan, compilation.target)))


def without_each(barrier, source):
    pieces = source.split(barrier)
    return [barrier.join(pieces[:at]) + barrier.join(pieces[at:]) for at in range(1, len(pieces))]


@pytest.mark.parametrize(("stages", "barriers"), [(1, 2), (2, 1)])
def test_the_race_check_misses_no_removed_barrier(emulator, stages, barriers):
    compilation = Compilation(*classic_gemm(8, 5, 8, 4, 2, stages), emulator, "gemm")
    check_call(compilation.kernel(), *case(8, 5, 8))
    broken = without_each("__syncthreads();", compilation.source("cu"))
    assert len(broken) == barriers
    for source in broken:
        with pytest.raises(DeviceError, match="race"):
            check_call(with_source(compilation, source), *case(8, 5, 8))


def run_with_and_without_barriers():
    """For a process under oclgrind, which reports on stderr and then exits as usual."""
    compilation = Compilation(*classic_gemm(7, 5, 7, 4, 2, stages=1), "opencl", "gemm")
    inputs, expected = case(7, 5, 7)
    check_call(compilation.kernel(), inputs, expected)
    for source in without_each("barrier(CLK_LOCAL_MEM_FENCE);", compilation.source("cl")):
        print("<removed>", file=sys.stderr, flush=True)
        with_source(compilation, source)(*inputs, expected)


def test_oclgrind_finds_a_race_only_when_a_barrier_is_removed(monkeypatch):
    require("oclgrind")
    monkeypatch.setenv("PYTHONPATH", PYTHONPATH)
    script = f"import {__name__} as t; t.run_with_and_without_barriers()"
    command = ["oclgrind", "--data-races", sys.executable, "-W", "ignore", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-2000:]
    intact, *broken = done.stderr.split("<removed>")
    assert intact.strip() == ""
    assert ["data race" in report for report in broken] == [True, True]


def test_a_scripts_virtual_threads_can_exchange_values(target):
    @T.prim_func
    def reverse(A: T.Buffer((64,)), B: T.Buffer((64,))):
        t = T.launch_thread("threadIdx.x", 32)
        S = T.alloc_buffer((64,), scope="shared")
        for v in T.thread_binding(2, thread="vthread"):
            S[v * 32 + t] = A[v * 32 + t]
            B[v * 32 + t] = S[63 - v * 32 - t]

    a = integers(64)
    check_call(tensorc.build(reverse, target=target), [a], a[::-1])


def test_loops_round_a_shared_stage_get_no_barriers_of_their_own():
    A = te.placeholder((3, 4, 5, 32), name="A")
    B = te.compute(A.shape, lambda i, j, k, t: A[i, j, k, 31 - t], name="B")
    s = te.create_schedule(B)
    copy = s[s.cache_read(A, "shared", [B])]
    copy.compute_at(s[B], B.op.axis[2])
    for stage in (copy, s[B]):
        stage.bind(stage.op.axis[-1], te.thread_axis("threadIdx.x"))
    assert str(tensorc.lower(s, [A, B], "cuda -arch=sm_80")).count("barrier()") == 2
