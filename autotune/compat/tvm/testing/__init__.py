"""`tvm.testing`. Only what works under pytest needs pytest."""

import fcntl
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...names import module_getattr
from . import env, marks
from .env import device_enabled, enabled_targets
from .marks import *


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """Unlike NumPy's, it has an `atol`, and shapes must be equal."""
    actual, desired = np.asanyarray(actual), np.asanyarray(desired)
    np.testing.assert_equal(actual.shape, desired.shape, err_msg="the shapes differ")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def run_with_gpu_lock(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls it while no other process that uses this installation is in such a call."""
    with open(__file__, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return func(*args, **kwargs)


def install_request_hook(depth: int) -> None:
    """Tutorials call this to redirect their downloads in TVM's own CI."""


def main() -> None:
    """Runs the calling file's tests."""
    import pytest

    from . import plugin

    file = sys._getframe(1).f_globals["__file__"]
    sys.exit(pytest.main([file, *sys.argv[1:]], plugins=[plugin]))


marks.join_pytest()
__getattr__ = module_getattr(__name__)
