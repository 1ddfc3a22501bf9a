"""Each CPU multiplies quantized weights by its own instructions, and Arm's run under qemu."""

import re
import subprocess

import numpy as np
import pytest

import ops
from ops.quantized import references
from tensorc import Target
from tensorc.runtime import runtime_object

from support.assembly import tight_loops
from support.configs import normal
from support.requirements import require

SLOW = pytest.mark.slow
X86 = "llvm -mtriple=x86_64-linux-gnu -mcpu="
ARM = "llvm -mtriple=aarch64-linux-gnu -mcpu="

# Reads the inputs from standard input, and writes Y.
MAIN = """
#include <stdint.h>
#include <stdio.h>
int32_t KERNEL(const uint64_t *words);
static _Alignas(8) char x[BYTES_0], packed[BYTES_1], scales[BYTES_2], y[M * N * 4];
#define READ(array) fread(array, sizeof array, 1, stdin)
int main(void) {
  uint64_t words[] = {(uint64_t)x, (uint64_t)packed, (uint64_t)scales, (uint64_t)y, M, K, N};
  if (!READ(x) || !READ(packed) || !READ(scales) || KERNEL(words)) return 1;
  return !fwrite(y, sizeof y, 1, stdout);
}
"""


def compiled(target, **values):
    variant, sizes = ops.dense_quantized.resolve_sizes({"K": 70, "N": 45, **values}, Target(target))
    return variant.default.instantiate().compile(), sizes


@pytest.mark.parametrize(
    ("target", "bits", "instruction", "count"),
    [
        (X86 + "haswell", 4, r"vpmaddubsw.*%ymm", 32),
        (X86 + "cascadelake", 8, r"vpdpbusd.*%zmm", 32),
        pytest.param(X86 + "skylake-avx512", 8, r"vpmaddwd.*%zmm", 64, marks=SLOW),
        pytest.param(X86 + "alderlake", 4, r"vpdpbusd.*%ymm", 32, marks=SLOW),
        pytest.param(ARM + "neoverse-n1", 4, r"\bsdot", 32, marks=SLOW),
        pytest.param(ARM + "neoverse-v1", 8, r"usdot", 32, marks=SLOW),
    ],
)
def test_the_hot_loop_has_only_dot_products_of_bytes(target, bits, instruction, count):
    text = compiled(target, M=1, bits=bits, activations="int8")[0].source("asm")
    hot = max(tight_loops(text), key=lambda loop: len(re.findall(instruction, loop)))
    assert len(re.findall(instruction, hot)) == count
    assert not re.findall(r"pmulld|\bml?[au]l?\s+v\d", hot)


@pytest.mark.parametrize(
    ("cpu", "M", "bits", "activations"),
    [
        ("neoverse-n1", 1, 8, "int8"),
        pytest.param("neoverse-n1", 7, 4, "int8", marks=SLOW),
        pytest.param("neoverse-v1", 2, 8, "int8", marks=SLOW),
        pytest.param("cortex-a72", 9, 8, "int8", marks=SLOW),
        pytest.param("cortex-a72", 1, 4, "int8", marks=SLOW),
        pytest.param("neoverse-n1", 1, 4, "float", marks=SLOW),
        pytest.param("neoverse-n1", 19, 4, "float", marks=SLOW),
    ],
)
def test_the_results_are_right_on_arm(cpu, M, bits, activations, tmp_path):
    require("aarch64")
    attrs = {"bits": bits, "activations": activations}
    compilation, sizes = compiled(ARM + cpu, M=M, **attrs)
    artifact, inputs = (
        compilation.artifact(),
        [normal(M, 70), *references.quantize(normal(45, 70), bits)],
    )

    pool = runtime_object(Target(ARM + cpu))
    files = {"main.c": MAIN.encode(), "kernel.o": artifact.code, "pool.o": pool}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    macros = {f"BYTES_{at}": array.nbytes for at, array in enumerate(inputs)}
    macros |= {"KERNEL": artifact.symbol, **sizes}
    flags = [f"-D{name}={value}" for name, value in macros.items()]
    compiler = ["aarch64-linux-gnu-gcc", "-static", "-pthread", "-o", "main", *flags, *files]
    subprocess.run(compiler, cwd=tmp_path, check=True)
    qemu = ["qemu-aarch64", "-cpu", "max" if cpu == "neoverse-v1" else cpu, tmp_path / "main"]
    output = subprocess.check_output(qemu, input=b"".join(array.tobytes() for array in inputs))
    expected = references.dense_quantized(*inputs, **attrs)
    np.testing.assert_allclose(np.frombuffer(output, np.float32), expected.ravel(), atol=1e-4)
