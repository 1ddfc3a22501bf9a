"""Each CPU multiplies quantized weights by its own instructions, and Arm's run under qemu."""

import re
import subprocess
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pytest

import ops
from ops.quantized import references
from ops.quantized.integer import dense_integer
from tensorc import Target
from tensorc.runtime import runtime_object

from support.assembly import tight_loops
from support.configs import normal
from support.requirements import require

SLOW = pytest.mark.slow
X86 = "llvm -mtriple=x86_64-linux-gnu -mcpu="
ARM = "llvm -mtriple=aarch64-linux-gnu -mcpu="

# Reads all the arrays from standard input, and writes them back.
MAIN = """
#include <stdint.h>
#include <stdio.h>
int32_t KERNEL(const uint64_t *words);
static _Alignas(64) char data[BYTES];
int main(void) {
  uint64_t words[] = {WORDS};
  if (!fread(data, BYTES, 1, stdin) || KERNEL(words)) return 1;
  return !fwrite(data, BYTES, 1, stdout);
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
    attrs = {"bits": bits, "activations": activations}
    compilation, sizes = compiled(ARM + cpu, M=M, **attrs)
    inputs = [normal(M, 70), *references.quantize(normal(45, 70), bits)]
    expected = references.dense_quantized(*inputs, **attrs)
    y = run_on_arm(cpu, compilation, [*inputs, np.zeros((M, 45), np.float32)], sizes, tmp_path)
    np.testing.assert_allclose(y, expected, atol=1e-4)


def integer_product(target, **values):
    """Compiles `dense_integer` by panels, with its packing inside the kernel."""
    variant, sizes = dense_integer.resolve_sizes({**values, "constant": ["W"]}, Target(target))
    return replace(variant.default.instantiate(), constants=()).compile(sizes), sizes


@pytest.mark.parametrize(
    ("cpu", "M"),
    [
        ("neoverse-n1", 19),
        pytest.param("neoverse-v1", 19, marks=SLOW),
        pytest.param("neoverse-n1", 2, marks=SLOW),
        pytest.param("cortex-a72", 19, marks=SLOW),
    ],
)
def test_an_integer_layer_is_exact_on_arm(cpu, M, tmp_path):
    rng, K, N = np.random.default_rng(0), 70, 125
    x, w = rng.integers(0, 256, (M, K), np.uint8), rng.integers(-128, 128, (N, K), np.int8)
    x[0], w[0], w[1] = 255, -128, 127
    # These scales are powers of two, so that nothing is rounded before the levels are.
    scales = np.float32(1), np.uint8(7), np.full(N, 2**-10, np.float32), w.sum(1, dtype=np.int32)
    arrays = [x, w, *scales, np.float32(2), np.uint8(101), np.zeros((M, N), np.uint8)]
    compilation, sizes = integer_product(ARM + cpu, M=M, K=K, N=N, bias=False, result="levels")
    expected = np.clip(np.rint((x.astype(int) - 7) @ w.T / 2**11) + 101, 0, 255)
    np.testing.assert_array_equal(run_on_arm(cpu, compilation, arrays, sizes, tmp_path), expected)


@pytest.mark.parametrize("cpu", ["cascadelake", pytest.param("alderlake", marks=SLOW)])
def test_an_integer_layer_multiplies_whole_words_with_vnni(cpu):
    text = integer_product(X86 + cpu, M=48, K=256, N=128, result="levels")[0].source("asm")
    hot = max(tight_loops(text), key=lambda loop: loop.count("vpdpbusd"))
    assert hot.count("vpdpbusd") >= 12
    assert not re.findall(r"movzbl|vpmadd|vpdpbusds", hot)


def run_on_arm(cpu, compilation, arrays, sizes, tmp_path):
    """Runs a kernel under qemu, and returns its last array."""
    require("aarch64")
    artifact, pool = compilation.artifact(), runtime_object(Target(ARM + cpu))
    files = {"main.c": MAIN.encode(), "kernel.o": artifact.code, "pool.o": pool}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    data = [array.tobytes() + bytes(-array.nbytes % 64) for array in arrays]
    *starts, length = accumulate(map(len, data), initial=0)
    words = [f"(uint64_t)data+{start}" for start in starts] + [str(sizes[name]) for name in "MKN"]
    flags = [f"-DKERNEL={artifact.symbol}", f"-DBYTES={length}", f"-DWORDS={','.join(words)}"]
    compiler = ["aarch64-linux-gnu-gcc", "-static", "-pthread", "-o", "main", *flags, *files]
    subprocess.run(compiler, cwd=tmp_path, check=True)
    qemu = ["qemu-aarch64", "-cpu", "max" if cpu == "neoverse-v1" else cpu, tmp_path / "main"]
    output, y = subprocess.check_output(qemu, input=b"".join(data)), arrays[-1]
    return np.frombuffer(output, y.dtype, y.size, starts[-1]).reshape(y.shape)
