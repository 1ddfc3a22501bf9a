"""The vendors' compilers compile, and the one whose code the driver can load is chosen."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tensorc import CompileError, Target, TargetError
from tensorc.runtime import LaunchPlan
from tensorc.runtime.gpu import cuda_driver, toolchains
from tensorc.runtime.gpu.toolchains import hiprtc, nvcc, nvrtc

from support import PYTHONPATH
from support.requirements import require

SOURCE = """
extern "C" __global__ void plain(float *x) { x[threadIdx.x] += 1; }
extern "C" __global__ void stacked(float *x, int n) {
  float local[64];
  for (int i = 0; i < 64; ++i) local[i] = x[i];
  for (int i = 0; i < n; ++i) local[(int)x[i]] += 1;
  x[0] = local[n];
}
"""


@pytest.fixture(autouse=True)
def not_emulating(monkeypatch):
    monkeypatch.delenv("TENSORC_EMULATE", raising=False)


def test_a_cubin_says_which_driver_it_needs():
    require("nvrtc")
    needed = cuda_driver.required_by_compiler(nvrtc.version())
    cubin = nvrtc.compile_cubin('extern "C" __global__ void nothing() {}', 80)
    assert cuda_driver.required_cuda_version(cubin.binary) == needed >= 12000
    from_cuda_12_4 = b"\x7fELF".ljust(20, b"\0") + (124).to_bytes(4, "little")
    assert cuda_driver.required_cuda_version(from_cuda_12_4) == 12000


def test_an_architecture_that_nvrtc_lacks_is_named():
    require("nvrtc")
    with pytest.raises(TargetError, match=r"NVRTC .* can't compile for sm_999, only for .*sm_90"):
        nvrtc.compile_cubin("", 999)


@pytest.mark.parametrize(
    ("driver", "chosen"),
    [(None, "nvrtc"), (13000, "nvrtc"), (12020, "nvcc")],
)
def test_the_compiler_is_one_whose_code_the_driver_loads(monkeypatch, driver, chosen):
    monkeypatch.setattr(cuda_driver, "driver_version", lambda: driver)
    monkeypatch.setattr(nvrtc, "version", lambda: "13.2")
    monkeypatch.setattr(nvcc, "version", lambda: "12.4.131")
    assert toolchains.toolchain_id(Target("cuda -arch=sm_80")).split()[0] == chosen
    toolchains.check_cuda_driver()


def test_a_cuda_12_driver_is_told_both_ways_out(monkeypatch):
    monkeypatch.setattr(cuda_driver, "driver_version", lambda: 12040)
    monkeypatch.setattr(nvrtc, "version", lambda: "13.0")
    monkeypatch.setattr(nvcc, "version", lambda: None)
    with pytest.raises(TargetError, match=r"nvrtc 13.0 needs .* 580 .* CUDA 12.4; .*\[nvrtc12\]"):
        toolchains.check_cuda_driver()


@pytest.fixture(params=[nvrtc, nvcc], ids=["nvrtc", "nvcc"])
def compiler(request):
    if request.param is nvrtc:
        require("nvrtc")
    elif not nvcc.version():
        pytest.skip("needs nvcc, from the CUDA toolkit")
    return request.param


def test_a_cubin_and_its_resources(compiler):
    cubin = compiler.compile_cubin(SOURCE, 90)
    assert cubin.binary.startswith(b"\x7fELF") and ".target sm_90" in cubin.ptx
    plain, stacked = cubin.kernels["plain"], cubin.kernels["stacked"]
    assert plain.registers > 0 and (plain.spill_bytes, plain.stack_bytes) == (0, 0)
    assert stacked.stack_bytes == 256


def test_a_compile_error_shows_the_first_errors(compiler):
    body = "".join(f"x[{i}] = missing{i};\n" for i in range(20))
    with pytest.raises(CompileError, match="missing0") as caught:
        compiler.compile_cubin(f"__global__ void f(int *x) {{\n{body}}}", 80)
    assert "missing19" not in str(caught.value)


def two_roles(bounds, kept=40, taken=232):
    return f"""
extern "C" __global__ void __launch_bounds__({bounds}) roles(int *x) {{
  if (threadIdx.x < 128) {{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 {kept};");
  }} else {{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 {taken};");
    x[threadIdx.x] = 1;
  }}
}}"""


def test_setmaxnreg_may_share_out_all_of_a_block_s_registers(compiler):
    cubin = compiler.compile_cubin(SOURCE + two_roles("384, 1"), 90)
    assert ".target sm_90a" in cubin.ptx
    assert (cubin.kernels["roles"].registers, cubin.messages) == (168, ())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (two_roles("384"), r"C7508.*'setmaxnreg' ignored"),
        (two_roles("384, 1", kept=48), r"roles would hang: .* 65536 registers, .* or 64512"),
        (two_roles("384, 2") + SOURCE, r"roles would hang: .* 64512 registers, .* 80 each"),
        (two_roles("640, 1", 24, 120), r"roles would hang: .* 64512 registers, .* or 61440"),
    ],
    ids=["ignored", "too little given", "two blocks", "rounded down"],
)
def test_setmaxnreg_that_would_not_work_is_refused(source, message):
    require("nvrtc")
    with pytest.raises(CompileError, match=message):
        nvrtc.compile_cubin(source, 90)


def test_ptxas_s_message_of_serialized_wgmma_is_kept():
    require("nvrtc")
    source = """
extern "C" __global__ void touched(float *x, unsigned long long tile, int steps) {
  float a = x[0], b = x[1], c = x[2], d = x[3];
  asm volatile("wgmma.fence.sync.aligned;");
  for (int step = 0; step < steps; ++step) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, "
                 "1, 1, 1, 0, 0;" : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(tile));
    a *= 2;
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  x[0] = a + b + c + d;
}"""
    messages = nvrtc.compile_cubin(source, 90).messages
    assert any(one.startswith("(C75") and "serialized" in one for one in messages), messages


def test_no_compiler(monkeypatch):
    monkeypatch.setattr(nvrtc, "version", lambda: None)
    monkeypatch.setattr(nvcc, "version", lambda: None)
    with pytest.raises(TargetError, match=r"pip install '\.\[nvrtc\]'"):
        toolchains.compile_source(SOURCE, LaunchPlan(()), Target("cuda -arch=sm_80"))


def compile_with_hiprtc():
    code = toolchains.compile_hip('extern "C" __global__ void f(int *x) { *x = 1; }', "gfx90a")
    assert code.startswith(b"\x7fELF") and b"amdgcn-amd-amdhsa--gfx90a" in code
    assert toolchains.toolchain_id(Target("rocm -mcpu=gfx90a")).startswith("hiprtc ")
    with pytest.raises(CompileError, match=r"hiprtc can't compile the kernel:\n.*missing"):
        toolchains.compile_hip("__global__ void f(int *x) { *x = missing; }", "gfx90a")


def test_hiprtc_compiles_through_amds_bindings(tmp_path):
    require("rocm-bindings")
    variables = {"PYTHONPATH": os.pathsep.join([PYTHONPATH, str(Path(__file__).parent)])}
    if not hiprtc.version():  # Debian 12's ROCm has hiprtc inside the runtime's library.
        runtime = Path("/usr/lib/x86_64-linux-gnu/libamdhip64.so.5")
        if not (runtime.exists() and runtime.with_name("libhiprtc-builtins.so.5").exists()):
            pytest.skip("needs hiprtc, from ROCm")
        (tmp_path / "libhiprtc.so").symlink_to(runtime)
        variables["LD_LIBRARY_PATH"] = str(tmp_path)
    script = "import test_toolchains; test_toolchains.compile_with_hiprtc()"
    subprocess.run([sys.executable, "-c", script], env=os.environ | variables, check=True)
