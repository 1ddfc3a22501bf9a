"""Each instruction set gets its own tiles, judged by the assembly of the default kernels."""

import re

import numpy as np
import pytest

import ops
import tensorc
from tensorc import Target, te

from support.assembly import tight_loops

X86 = "llvm -mtriple=x86_64-linux-gnu -mcpu="
ARM = "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1"


@pytest.mark.parametrize(
    ("target", "dtype", "instruction", "min_count"),
    [
        (X86 + "haswell", "float32", r"vfmadd\d+ps.*%ymm", 48),
        (X86 + "haswell", "float16", r"vfmadd\d+ps.*%ymm", 48),
        (X86 + "haswell", "int8", r"vpmaddwd.*%ymm", 20),
        (X86 + "skylake-avx512", "float32", r"vfmadd\d+ps.*%zmm", 96),
        (X86 + "skylake-avx512", "int8", r"vpmaddwd.*%zmm", 48),
        (X86 + "cascadelake", "int8", r"vpdpwssd.*%zmm", 24),
        (X86 + "cascadelake", "uint8", r"vpdpbusd.*%zmm", 24),
        (ARM, "float32", r"fmla\s+v\d+\.4s", 96),
        (ARM, "int8", r"sdot\s+v\d+\.4s", 48),
    ],
)
def test_the_microkernel_uses_the_instruction_and_spills_nothing(
    target, dtype, instruction, min_count
):
    values = {"M": 480, "K": 512, "N": 512, "dtype": dtype}
    variant, sizes = ops.gemm.resolve_sizes(values, Target(target))
    loops = tight_loops(variant.default.instantiate().compile(sizes).source("asm"))
    hot = max(loops, key=lambda loop: len(re.findall(instruction, loop)))
    assert len(re.findall(instruction, hot)) >= min_count
    assert not re.findall(r"%[yz]mm\d+, -?\d*\(%rsp|st[rp]\s+q.*\[sp", hot)


@pytest.mark.parametrize("part", [np.int16, np.int8])
@pytest.mark.parametrize("length", [3, 67])
def test_packed_dot_adds_the_products_of_each_words_parts(part, length):
    group = 4 // np.dtype(part).itemsize
    A, B = (te.placeholder((length,), "int32", name) for name in "AB")
    C = te.compute((length,), lambda i: te.packed_dot(A[i], B[i], group))
    s = te.create_schedule(C)
    s[C].vectorize(C.op.axis[0])

    info = np.iinfo(part)
    a, b = np.random.default_rng(0).integers(info.min, info.max + 1, (2, length, group), part)
    a[0] = b[0] = info.min
    c = np.empty(length, np.int32)
    tensorc.build(s, [A, B, C])(a.view(np.int32).ravel(), b.view(np.int32).ravel(), c)
    np.testing.assert_array_equal(c, (a.astype(np.int64) * b).sum(axis=1).astype(np.int32))
