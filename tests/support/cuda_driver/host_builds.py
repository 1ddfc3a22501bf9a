"""Importing this leaves, beside each cubin that tensorc compiles, a build that the driver can run.

It must come before whatever imports `compile_source` by name. It also works as a pytest plugin.
"""

import hashlib
import os
from pathlib import Path

from tensorc.runtime.abi import POINTER
from tensorc.runtime.gpu import toolchains
from tensorc.runtime.gpu.emulator import compile_for_host

_compile_source = toolchains.compile_source


def _description(launch):
    """Returns C that tells the driver what a cubin would about a kernel."""
    kinds = "".join("p" if kind == POINTER else "s" for _, kind in launch.args)
    kinds += "m" * len(launch.tensor_maps)
    exported = 'extern "C" __attribute__((visibility("default")))'
    return (
        f'\n{exported} const char kinds_of_{launch.symbol}[] = "{kinds}";'
        f"\n{exported} const unsigned cluster_of_{launch.symbol} = {launch.cluster};"
    )


def _compile_both(source, plan, target):
    code = _compile_source(source, plan, target)
    if target.kind != "cuda" or target.emulated:
        return code
    cubin = Path(os.environ["TEST_DRIVER_BUILDS"], f"{hashlib.sha256(code).hexdigest()}.cubin")
    if not cubin.exists():
        described = "".join(dict.fromkeys(map(_description, plan.launches)))
        cubin.with_suffix(".so").write_bytes(compile_for_host(source + described, plan))
        cubin.write_bytes(code)
    return code


toolchains.compile_source = _compile_both
