"""An exported library's CUDA entries run on the test driver."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ctypes import c_int32, c_void_p
from pathlib import Path

import numpy as np
import pytest

import ops
import registry
import tensorc

from support.cuda_driver.child import launches, on_test_driver
from support.export import on_gpu
from support.export.cuda_caller import cuda_caller
from support.export.helpers import CLibrary
from support.export.on_gpu import TWO


@contextmanager
def exported_operators():
    with tempfile.TemporaryDirectory() as folder:
        on_gpu.export_operators(Path(folder))
        with cuda_caller(Path(folder)) as gpu:
            yield gpu


@on_test_driver(loads_in_capture=0, complaints=["a capture forbids loading a module"])
def test_entries_follow_their_launch_plans_at_once_or_in_a_graph():
    with exported_operators() as gpu:
        on_gpu.check_graph(gpu)  # whose queries load the kernels
        with pytest.raises(AssertionError, match="cuStreamEndCapture"):
            on_gpu.check_capture_of_a_first_call(gpu)
        os.environ["TEST_DRIVER_LOADS_IN_CAPTURE"] = "1"
        on_gpu.check_capture_of_a_first_call(gpu)
        on_gpu.check_plain_entries(gpu)
    assert {launch.stream for launch in launches()} == {gpu.stream.value}


@on_test_driver()
def test_a_bad_workspace_or_status_is_refused_before_any_work():
    with exported_operators() as gpu:
        size, arena = gpu.workspace_size, gpu.garbage(2048)
        x, y, free = (c_void_p(arena.value + start) for start in (0, 512, 1024))
        sizes = [size("reverse_float32", None, TWO, None, n) for n in (0, 1, 64, 65)]
        assert sizes == [0, 256, 256, 512], sizes
        with ThreadPoolExecutor() as pool:  # whose thread has no current context
            assert pool.submit(size, "gather_int32", None, None, None, 5, 5).result() == 0
        assert "a size of 0 or more" in size("reverse_float32", None, TWO, None, -1)
        assert "too large" in size("reverse_float32", None, TWO, None, 2**62)
        assert "outside its shape" in size("window_int32", None, c_int32(3), None, 5, 3)
        query = "reverse_float32_cuda_workspace_size"
        assert "result is NULL" in gpu.library.typed(query, None, TWO, None, 1, None)

        def reverse(workspace, nbytes, source=x):
            call = "reverse_float32", source, TWO, y, 65
            return gpu.with_workspace(*call, workspace=workspace, nbytes=nbytes)

        assert reverse(free, 511) == (
            "myops_reverse_float32_cuda_with_workspace: "
            "the workspace has 511 bytes, and the call needs 512 (with N = 65)"
        )
        assert "the call needs 1024" in reverse(free, 512, source=y)
        assert "the workspace is NULL" in reverse(None, 512)
        assert "isn't aligned to 256" in reverse(c_void_p(free.value + 128), 512)
        assert "the workspace overlaps X" in reverse(c_void_p(x.value + 256), 512)
        assert "outside the address space" in reverse(c_void_p(2**64 - 256), 512)
        assert "X: the data pointer is NULL" in reverse(free, 512, source=None)

        def gather(status):
            call = "gather_int32", x, y, x, 5, 5
            return gpu.with_workspace(*call, workspace=free, nbytes=256, status=status)

        assert "the status is NULL" in gather(None)
        assert "the status isn't aligned to 4" in gather(c_void_p(free.value + 258))
        assert "the status overlaps at" in gather(y)
        assert "the status overlaps the workspace" in gather(c_void_p(free.value + 252))
    assert not launches()


@on_test_driver()
def test_another_gpu_and_host_memory_are_clear_errors():
    with tempfile.TemporaryDirectory() as folder:
        registry.export(on_gpu.gather, folder, target=["cuda -arch=sm_80", "cuda -arch=sm_100"])
        library = CLibrary(Path(folder))
    with tensorc.cuda().backend():
        message = library.typed("gather_int32_cuda", None, None, None, 0, 0, None)
    assert message.endswith("this GPU is an sm_90, and the library has code for sm_100 sm_80")
    x, at, y = (np.zeros(64, "int32") for _ in range(3))
    assert "device memory" in library.typed("gather_int32_cuda", x, at, y, 64, 64, None)


@pytest.mark.slow
@on_test_driver()
def test_a_named_product_packs_odd_sizes_in_its_workspace():
    with tempfile.TemporaryDirectory() as folder:
        registry.export((ops.gemm, {"dtype": "float16"}), folder, target="cuda")
        with cuda_caller(Path(folder)) as gpu:
            for K, is_packed in [(16, False), (15, True)]:
                a, b = (np.arange(256 * K).reshape(shape) % 5 for shape in ((256, K), (K, 256)))
                args = *(gpu.put(one, "float16") for one in (a, b, 0 * a @ b)), 256, K, 256
                nbytes = gpu.workspace_size("gemm_float16", *args)
                assert bool(nbytes) == is_packed
                memory = {"workspace": gpu.garbage(nbytes), "nbytes": nbytes}
                assert not gpu.with_workspace("gemm_float16", *args, **memory)
                assert np.array_equal(gpu.get(args[2], (256, 256), "float16"), a @ b)
