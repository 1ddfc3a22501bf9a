"""Builds and launches handwritten CUDA kernels."""

import os
import shlex
import struct
import subprocess
from pathlib import Path

import numpy as np

import tensorc
from tensorc.runtime.abi import POINTER, KernelLaunch, LaunchPlan, TensorMap
from tensorc.runtime.gpu.emulator import HostModule, compile_for_host
from tensorc.runtime.gpu.tensor_maps import encode_map, evaluate_map

from support.requirements import require

PREAMBLE = (Path(tensorc.__file__).parent / "codegen/c/ptx.h").read_text(encoding="utf-8") + (
    "extern __shared__ __align__(16) unsigned char tc_shared[];\n"
    '#define KERNEL extern "C" __global__ __launch_bounds__(1024)\n'
    "struct __align__(16) Four { float x[4]; };\n"
)
MAP = TensorMap(0, "uint8", (), (), 0)  # The emulator only counts a plan's maps.


def compiles_with_clang():
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    return "clang" in subprocess.check_output([*compiler, "--version"], text=True)


def plan_for(kernels, has_status=False, clusters=None):
    """`kernels` gives each symbol's kinds of argument, or their number if all are pointers.

    The last kinds may be `MAP`. `clusters` gives the blocks in a cluster, where they aren't 1.
    """
    launches = []
    for symbol, kinds in kernels.items():
        kinds = [POINTER] * kinds if isinstance(kinds, int) else kinds
        args = tuple(enumerate(kind for kind in kinds if kind != MAP))
        maps, cluster = (MAP,) * kinds.count(MAP), (clusters or {}).get(symbol, 1)
        launches.append(KernelLaunch(symbol, (1, 1, 1), (1, 1, 1), 0, args, maps, cluster))
    return LaunchPlan(tuple(launches), has_status=has_status)


def load(source, kernels, check_races=False, has_status=False, clusters=None):
    require("emulator")
    plan = plan_for(kernels, has_status, clusters)
    return HostModule(compile_for_host(PREAMBLE + source, plan, check_races))


def launch(module, symbol, *args, grid=(1, 1, 1), block=(32, 1, 1), shared=0):
    module.launch(symbol, grid, block, shared, [_bytes_of(arg) for arg in args])


def tensor_map(module, array, box, swizzle_bytes=0):
    """Returns the argument for an array's map. `box` is outermost first."""
    described = TensorMap(0, array.dtype.name, array.shape, box, swizzle_bytes)
    return encode_map(module.encode_tensor_map, evaluate_map(described, {}), array.ctypes.data)


def _bytes_of(arg):
    if isinstance(arg, bytes):
        return arg
    if isinstance(arg, np.ndarray):
        return struct.pack("P", arg.ctypes.data)
    return struct.pack("i", arg) if isinstance(arg, int) else arg.tobytes()
