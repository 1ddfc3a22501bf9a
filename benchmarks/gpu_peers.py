"""These are what `gpu_gemm.py` compares with: cuBLAS, cuBLASLt for int8, and NumPy if emulating."""

import ctypes
import os
import time
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np

from tensorc import TensorcError
from tensorc.runtime import Array

# These are from cublasLt.h, cublas_api.h and library_types.h.
CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I, CUBLAS_OP_T = 3, 10, 72, 1
CUBLASLT_MATMUL_DESC_TRANSA, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 3, 1

WORKSPACE_BYTES = 64 << 20
MAX_HEURISTICS = 16


class Matmul(NamedTuple):
    name: str
    run: Callable[[int], float]  # makes this many calls, and returns the seconds that they took
    result: Callable[[], Array]


# A peer returns its ways to multiply two arrays, of which the fastest counts. It may have none.
Peer = Callable[[Array, Array], list[Matmul]]


class _Tensor(Protocol):
    shape: tuple[int, ...]

    def data_ptr(self) -> int: ...


class HeuristicResult(ctypes.Structure):
    """This is a `cublasLtMatmulHeuristicResult_t`."""

    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspace_size", c_size_t),
        ("state", c_int32),
        ("waves_count", ctypes.c_float),
        ("reserved", c_int32 * 4),
    )


def cublas() -> Peer:
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # read as cuBLAS loads, whoever calls it
    if find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            return partial(_through_torch, torch)
    if find_spec("cupy"):
        import cupy

        return partial(_through_cupy, cupy)
    raise TensorcError("to reach cuBLAS, install PyTorch with CUDA, or CuPy")


def numpy_peer(a: Array, b: Array) -> list[Matmul]:
    a, b = a.astype(np.float32), b.astype(np.float32)
    c = np.empty((len(a), b.shape[1]), np.float32)

    def run(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            np.matmul(a, b, out=c)
        return time.perf_counter() - started

    return [Matmul(f"NumPy {np.__version__}, in float32 on the CPU", run, lambda: c)]


def _through_torch(torch: ModuleType, a: Array, b: Array) -> list[Matmul]:
    # We sum in float32 throughout, and so must it.
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    dtype = getattr(torch, a.dtype.name)
    # Through float32, as PyTorch can't read NumPy's bfloat16.
    x, y = (torch.from_numpy(one.astype(np.float32)).cuda().to(dtype) for one in (a, b))
    out_dtype = torch.int32 if dtype == torch.int8 else dtype
    z = torch.empty((len(a), b.shape[1]), dtype=out_dtype, device="cuda")

    def matmul(name: str, call: Callable[[], object]) -> Matmul:
        def run(calls: int) -> float:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            call()  # warms up, as ours does
            start.record()
            for _ in range(calls):
                call()
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) / 1000

        def result() -> Array:
            z.zero_()  # another way's answer mustn't pass for this one's
            call()
            return z.double().cpu().numpy()

        return Matmul(name, run, result)

    version = f"PyTorch {torch.__version__}"
    if dtype != torch.int8:
        return [matmul(f"cuBLAS through {version}, TF32 off", lambda: torch.matmul(x, y, out=z))]

    w = y.T.contiguous()  # cuBLAS is fast only with a K-major B, so it gets one
    try:
        library = ctypes.CDLL(f"libcublasLt.so.{torch.version.cuda.partition('.')[0]}")
        workspace = torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
        calls = int8_calls(library, x, w, z, workspace, torch.cuda.current_stream().cuda_stream)
        others = f"and of cuBLASLt's {len(calls)} heuristics"
    except (OSError, TensorcError) as error:
        calls, others = [], f"as cuBLASLt couldn't be called ({error})"
    ways = {f"heuristic {at + 1}": call for at, call in enumerate(calls)}
    ways["_int_mm"] = partial(torch._int_mm, x, w.T, out=z)
    choices = f"the fastest of {version}'s _int_mm, {others}, with B transposed beforehand (TN)"
    return [matmul(f"{name}: {choices}", call) for name, call in ways.items()]


def int8_calls(
    library: ctypes.CDLL, x: _Tensor, w: _Tensor, z: _Tensor, workspace: _Tensor, stream: int
) -> list[Callable[[], None]]:
    """Returns a call that computes `z = x @ w.T` for each of cuBLASLt's heuristics that runs."""

    def call(name: str, *args: object) -> None:
        if status := getattr(library, f"cublasLt{name}")(*args):
            raise TensorcError(f"cublasLt{name} returned {status}")

    def create(kind: str, *args: object) -> c_void_p:
        call(f"{kind}Create", byref(made := c_void_p()), *args)
        return made

    def layout(tensor: _Tensor, dtype: int) -> c_void_p:
        columns, rows = tensor.shape  # it is column-major, and so computes zᵀ = w xᵀ
        return create("MatrixLayout", dtype, c_uint64(rows), c_uint64(columns), c_int64(rows))

    def set_attribute(kind: str, owner: c_void_p, name: int, value: c_int32 | c_uint64) -> None:
        call(f"{kind}SetAttribute", owner, name, byref(value), c_size_t(ctypes.sizeof(value)))

    handle, preference = create(""), create("MatmulPreference")
    product = create("MatmulDesc", CUBLAS_COMPUTE_32I, CUDA_R_32I)
    set_attribute("MatmulDesc", product, CUBLASLT_MATMUL_DESC_TRANSA, c_int32(CUBLAS_OP_T))
    room = c_uint64(WORKSPACE_BYTES)
    set_attribute("MatmulPreference", preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, room)
    of_w, of_x, of_z = layout(w, CUDA_R_8I), layout(x, CUDA_R_8I), layout(z, CUDA_R_32I)
    results, count = (HeuristicResult * MAX_HEURISTICS)(), c_int32()
    problem = handle, product, of_w, of_x, of_z, of_z, preference
    call("MatmulAlgoGetHeuristic", *problem, MAX_HEURISTICS, results, byref(count))

    def multiply(result: HeuristicResult) -> None:
        a, b, c, scratch = (c_void_p(one.data_ptr()) for one in (w, x, z, workspace))
        operands = byref(c_int32(1)), a, of_w, b, of_x, byref(c_int32(0)), c, of_z, c, of_z
        how = byref(result.algo), scratch, c_size_t(WORKSPACE_BYTES), c_void_p(stream)
        call("Matmul", handle, product, *operands, *how)

    working = []
    for result in results[: count.value]:
        with suppress(TensorcError):  # a heuristic may still refuse these arrays
            multiply(result)
            working.append(partial(multiply, result))
    return working


def _through_cupy(cupy: ModuleType, a: Array, b: Array) -> list[Matmul]:
    if a.dtype.name in ("bfloat16", "int8"):
        return []
    x, y = cupy.asarray(a), cupy.asarray(b)
    z = cupy.empty((len(a), b.shape[1]), a.dtype)

    def run(calls: int) -> float:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        cupy.dot(x, y, out=z)
        start.record()
        for _ in range(calls):
            cupy.dot(x, y, out=z)
        end.record()
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end)) / 1000

    return [Matmul(f"cuBLAS through CuPy {cupy.__version__}, TF32 off", run, z.get)]
