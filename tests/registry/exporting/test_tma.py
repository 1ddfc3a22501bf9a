"""An exported library encodes tensor maps, and has `tma` only where the tuner has checked it."""

import os
import sys
import tempfile
from ctypes import c_void_p
from pathlib import Path

import pytest

import registry
from registry.errors import RecordWarning
from registry.store import Status
from tensorc import Target

from support.cuda_driver.child import encoded_maps, launches, on_test_driver
from support.cuda_driver.library import library_folder
from support.export import on_gpu, with_tma
from support.export.cuda_caller import cuda_caller
from support.export.helpers import run
from support.requirements import require

QUERIES = """
import ctypes, sys
library, nbytes = ctypes.CDLL(sys.argv[1]), ctypes.byref(ctypes.c_size_t())
library.myops_last_error.restype = ctypes.c_char_p
for entry, sizes in [("gather_int32", 2), ("product_float16", 4)]:
    query = library[f"myops_{entry}_cuda_workspace_size"]
    failed = query(None, None, None, *[ctypes.c_int64(8)] * sizes, nbytes)
    print(library.myops_last_error().decode() if failed else "")
"""


@on_test_driver()
def test_a_call_encodes_the_maps_for_its_own_sizes():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        registry.export([with_tma.product, on_gpu.gather], folder, target="cuda")
        with cuda_caller(folder) as gpu:
            with_tma.check_any_sizes(gpu)
            assert encoded_maps() and launches()[0].grid == (2, 2, 1)
            far_apart = [c_void_p(at << 40) for at in (1, 2, 3)]
            too_long = gpu.plain("product_float16", *far_apart, 1, 2**31 + 1, 8, 8)
            assert "TMA takes lengths of at most 2147483648" in too_long, too_long

        def errors_with(**variables):
            command = sys.executable, "-c", QUERIES, folder / "libmyops.so"
            return run(*command, env=os.environ | variables).splitlines()

        _, error = errors_with(TEST_DRIVER_CAPABILITY="100")
        assert error.endswith("this GPU is an sm_100, and the library has code for sm_90"), error
        # Under another name, the function is as good as missing.
        driver = (library_folder() / "libcuda.so.1").read_bytes()
        (folder / "libcuda.so.1").write_bytes(driver.replace(b"EncodeTiled", b"EncodeOther"))
        without_tma, error = errors_with(LD_LIBRARY_PATH=name)
        assert not without_tma and "this driver has no cuTensorMapEncodeTiled" in error, error


@pytest.mark.slow
@on_test_driver()
def test_only_a_record_that_passed_on_this_gpu_gives_a_shape_tma():
    with tempfile.TemporaryDirectory() as name:
        folder, db = Path(name), Path(name, "records.db")
        with_tma.add_tma_record(db, (64, 64, 64), "cuda", status=Status.WRONG_ANSWER, seconds=None)
        with_tma.add_tma_record(db, (72, 72, 72), "cuda -arch=sm_90 -emulated=1")
        with_tma.export_tuned_gemm(folder, db)
        with cuda_caller(folder) as gpu:
            with_tma.check_tuned_gemm(gpu)
        assert encoded_maps() and launches()[0].grid[0] == 2  # a cluster

        with pytest.warns(RecordWarning, match="name that GPU in the target"):
            kernels = with_tma.export_gemm(folder / "other", db, "cuda -arch=sm_90 -name=Other")
        assert kernels == {(): "warpgroups"}, kernels


@pytest.fixture
def hopper():
    require("cuda")
    if Target("cuda").gpu.capability != 90:
        pytest.skip("needs sm_90")


@pytest.mark.cuda_hardware
def test_a_tma_kernel_for_any_sizes_runs_on_a_gpu(hopper, tmp_path):
    registry.export(with_tma.product, tmp_path, target="cuda")
    with cuda_caller(tmp_path) as gpu:
        with_tma.check_any_sizes(gpu)


@pytest.mark.cuda_hardware
def test_a_tuned_tma_gemm_runs_on_a_gpu(hopper, tmp_path, private_database):
    with_tma.export_tuned_gemm(tmp_path, private_database)
    with cuda_caller(tmp_path) as gpu:
        with_tma.check_tuned_gemm(gpu)
