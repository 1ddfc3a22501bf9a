"""Builds the test driver, once for each version of its source."""

import hashlib
import importlib.metadata
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from support import ROOT

_SOURCES = sorted(Path(__file__).with_name("native").iterdir())
_ENCODER = ROOT / "tensorc/runtime/gpu/emulator/native/tensor_map.h"
_BUILDS = ROOT / "build" / "cuda_driver"
_NOT_SUPPORTED = 801


def library_folder():
    """Returns a folder with a libcuda.so.1 in it."""
    headers = cuda_headers()
    digest = hashlib.sha256()
    for path in (Path(__file__), *_SOURCES, _ENCODER, headers / "cuda.h"):
        digest.update(path.read_bytes())
    library = _BUILDS / digest.hexdigest()[:16] / "libcuda.so.1"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        # Other test processes may be building it too.
        with tempfile.TemporaryDirectory(dir=library.parent) as temporary:
            _build(headers, Path(temporary)).replace(library)
    return library.parent


def cuda_headers():
    files = importlib.metadata.files("nvidia-cuda-runtime")
    return next(Path(file.locate()).parent for file in files if file.name == "cuda.h")


def _build(headers, folder):
    ours, rest, library = folder / "ours.cpp", folder / "rest.cpp", folder / "library"
    ours.write_text("".join(f'#include "{path}"\n' for path in _SOURCES if path.suffix == ".cpp"))
    # pycuda doesn't load unless every function that it might call exists.
    names = set(re.findall(r"\bcu[A-Z]\w+", (headers / "cuda.h").read_text(encoding="utf-8")))
    names |= {"cuProfilerInitialize", "cuProfilerStart", "cuProfilerStop"}
    rest.write_text(
        "".join(
            f'extern "C" __attribute__((weak)) int {name}() {{ return {_NOT_SUPPORTED}; }}\n'
            for name in sorted(names)
        )
    )
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{headers}"]
    flags += ["-iquote", _ENCODER.parent]
    subprocess.run([*compiler, *flags, ours, rest, "-ldl", "-o", library], check=True)
    return library
