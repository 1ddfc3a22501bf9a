"""These run the default kernels for aarch64, with their thread pool, under qemu."""

import subprocess

import numpy as np
import pytest

import ops
from tensorc import Target, dtypes
from tensorc.driver import Compilation
from tensorc.runtime import runtime_object

from support.requirements import require

# Reads A and B from standard input, and writes C.
MAIN = """
#include <stdint.h>
#include <stdio.h>
int32_t KERNEL(const uint64_t *words);
static _Alignas(8) char a[A_BYTES], b[B_BYTES], c[C_BYTES];
int main(void) {
  uint64_t words[] = {(uint64_t)a, (uint64_t)b, (uint64_t)c, M, K, N};
  if (!fread(a, sizeof a, 1, stdin) || !fread(b, sizeof b, 1, stdin) || KERNEL(words)) return 1;
  return !fwrite(c, sizeof c, 1, stdout);
}
"""


@pytest.mark.parametrize(
    ("dtype", "constant"),
    [
        *[(dtype, []) for dtype in ("float32", "float16", "int8", "uint8")],
        ("uint8", ["B"]),
        pytest.param("float16", ["B"], marks=pytest.mark.slow),
    ],
)
def test_gemm_is_right(dtype, constant, tmp_path):
    require("aarch64")
    target = Target("llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1")
    values = {"M": 131, "K": 301, "N": 45, "dtype": dtype, "constant": constant}
    variant, sizes = ops.gemm.resolve_sizes(values, target)
    instance = variant.default.instantiate()  # It is built whole, so that it does its own packing.
    artifact = Compilation(instance.schedule, instance.args, target, "gemm").artifact()
    rng, high = np.random.default_rng(0), 128 if "int" in dtype else 3
    a = rng.integers(-high, high, (131, 301)).astype(dtype)
    b = rng.integers(-high, high, (301, 45)).astype(variant.inputs[1].dtype)
    expected = (a.astype(np.int64) @ b.astype(np.int64)).astype(
        dtypes.to_numpy(variant.outputs[0].dtype)
    )

    files = {"main.c": MAIN.encode(), "kernel.o": artifact.code, "pool.o": runtime_object(target)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    macros = {"KERNEL": artifact.symbol, **sizes}
    macros |= {"A_BYTES": a.nbytes, "B_BYTES": b.nbytes, "C_BYTES": expected.nbytes}
    flags = [f"-D{name}={value}" for name, value in macros.items()]
    compiler = ["aarch64-linux-gnu-gcc", "-static", "-pthread", "-o", "main", *flags, *files]
    subprocess.run(compiler, cwd=tmp_path, check=True)
    qemu = ["qemu-aarch64", "-cpu", "neoverse-n1", tmp_path / "main"]
    output = subprocess.check_output(qemu, input=a.tobytes() + b.tobytes())
    np.testing.assert_array_equal(np.frombuffer(output, expected.dtype), expected.ravel())
