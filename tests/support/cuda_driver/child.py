"""Runs code in a process whose libcuda.so.1 is the test driver."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from support import PYTHONPATH, ROOT
from support.cuda_driver.library import library_folder
from support.requirements import require


class Launch(NamedTuple):
    symbol: str
    grid: tuple
    block: tuple
    shared_bytes: int
    stream: int


def run_python(*arguments, **settings):
    """Returns the finished process, which has succeeded. driver.h lists the settings."""
    for name in ("emulator", "nvrtc", "pycuda", "cuda.h"):
        require(name)
    # A cubin that another test left in the usual cache would have no host build.
    folder = Path(os.environ["TENSORC_CACHE_DIR"], "test_driver")
    folder.mkdir(parents=True, exist_ok=True)
    search_path = [str(library_folder()), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    environment = os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(search_path),
        "PYTHONPATH": PYTHONPATH,
        "TENSORC_CACHE_DIR": str(folder),
        "TENSORC_EMULATE": "0",
        "TENSORC_REQUIRE_GPU": "1",
        "TEST_DRIVER_BUILDS": str(folder),
    }
    environment |= {f"TEST_DRIVER_{name.upper()}": str(value) for name, value in settings.items()}
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def on_test_driver(*, complaints=(), **settings):
    """Moves a test to a process of its own, where the driver may make only these complaints."""

    def decorate(body):
        module = ".".join(Path(body.__code__.co_filename).relative_to(ROOT).with_suffix("").parts)
        script = f"import support.cuda_driver.host_builds, {module} as m; m.{body.__name__}.body()"

        def test():
            stderr = run_python("-c", script, **settings).stderr
            said = [line for line in stderr.splitlines() if line.startswith("test driver:")]
            assert len(said) == len(complaints), stderr
            assert all(part in line for part, line in zip(complaints, said, strict=True)), stderr
            assert complaints or not stderr, stderr  # such as pycuda's, of a failed clean-up

        test.body = body
        return test

    return decorate


def launches():
    """Returns every launch that the test driver in this process has accepted."""
    read = ctypes.CDLL("libcuda.so.1").test_driver_launches
    read.restype = ctypes.c_char_p
    found = []
    for line in read().decode().splitlines():
        symbol, *words = line.split()
        numbers = tuple(map(int, words))
        found.append(Launch(symbol, numbers[:3], numbers[3:6], *numbers[6:]))
    return found


def encoded_maps():
    """Returns how many tensor maps the test driver in this process has encoded."""
    return ctypes.CDLL("libcuda.so.1").test_driver_encoded_maps()
