"""An exported library encodes tensor maps, and has `tma` only where the tuner has checked it."""

import os
import sys
import tempfile
from ctypes import c_void_p
from pathlib import Path

import pytest

import registry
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
pointers, eight = [None] * 3, ctypes.c_int64(8)
assert not library.myops_gather_int32_cuda_workspace_size(*pointers, *[eight] * 2, nbytes)
assert library.myops_product_float16_cuda_workspace_size(*pointers, *[eight] * 4, nbytes)
print(library.myops_last_error().decode())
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

        # Under another name, the function is as good as missing.
        driver = (library_folder() / "libcuda.so.1").read_bytes()
        (folder / "libcuda.so.1").write_bytes(driver.replace(b"EncodeTiled", b"EncodeOther"))
        command = sys.executable, "-c", QUERIES, folder / "libmyops.so"
        message = run(*command, env=os.environ | {"LD_LIBRARY_PATH": name})
        assert "this driver has no cuTensorMapEncodeTiled" in message, message


@pytest.mark.cuda_hardware
def test_tma_runs_on_a_gpu_at_once_or_in_a_graph(tmp_path):
    require("cuda")
    if Target("cuda").gpu.capability != 90:
        pytest.skip("needs a Hopper GPU")
    registry.export(with_tma.product, tmp_path, target="cuda")
    with cuda_caller(tmp_path) as gpu:
        with_tma.check_any_sizes(gpu)
