"""Compiles HIP with hipcc, for machines without hiprtc."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from .compile_log import compile_error
from .hiprtc import OPTIONS


@cache
def version() -> str | None:
    """None if hipcc isn't on the path."""
    # `hipcc --version` probes for GPUs, and takes longer than a cached build may.
    found = shutil.which("hipcc")
    if not found:
        return None
    path = Path(found).resolve()
    return f"{path} {path.stat().st_mtime_ns}"


def compile_code_object(source: str, arch: str) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "kernel.hip").write_text(f"#include <hip/hip_runtime.h>\n#line 1\n{source}")
        command = ["hipcc", "--genco", "--no-gpu-bundle-output", f"--offload-arch={arch}", *OPTIONS]
        done = subprocess.run(
            [*command, "kernel.hip", "-o", "kernel.hsaco"],
            cwd=folder,
            env=os.environ | {"HIP_PLATFORM": "amd"},  # Otherwise it may hand the work to nvcc.
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise compile_error("hipcc", done.stdout + done.stderr)
        return (folder / "kernel.hsaco").read_bytes()
