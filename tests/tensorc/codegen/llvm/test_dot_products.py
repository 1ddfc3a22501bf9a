"""Dot products of unsigned and signed bytes are exact, whichever instructions they become."""

import re

import numpy as np
import pytest

import tensorc
from tensorc import DefinitionError, Target, ir, te
from tensorc.driver import Compilation
from tensorc.ir.interpreter import interpret

X86 = "llvm -mtriple=x86_64-linux-gnu -mcpu="
ARM = "llvm -mtriple=aarch64-linux-gnu -mcpu="
TERMS = 9  # one more than fit in 16 bits, of 4-bit values


def sums_of_dots(length, largest):
    A = te.placeholder((TERMS, length), "uint32", "A")
    B = te.placeholder((TERMS, length), "int32", "B")
    mask = te.const(largest * 0x01010101, "uint32")

    def element(i):
        return sum((te.packed_dot(A[t, i] & mask, B[t, i], 4) for t in range(TERMS)), B[0, i])

    C = te.compute((length,), element, "C")
    s = te.create_schedule(C)
    s[C].vectorize(C.op.axis[0])
    return s, [A, B, C]


@pytest.mark.parametrize("largest", [15, 127, 129, 255])
def test_the_extremes_dont_saturate(largest):
    rng, length = np.random.default_rng(0), 15  # a vector, a shorter one and single lanes
    a = rng.integers(0, 256, (TERMS, length, 4), np.uint8)
    b = rng.integers(-128, 128, (TERMS, length, 4), np.int8)
    a[:, ::2], b[:, ::4], b[:, 2::4] = 255, -128, 127
    words = a.view(np.uint32)[..., 0], b.view(np.int32)[..., 0]
    expected = ((a & largest).astype(np.int64) * b).sum((0, 2)) + words[1][0]

    s, args = sums_of_dots(length, largest)
    compiled, interpreted = np.zeros((2, length), np.int32)
    tensorc.build(s, args)(*words, compiled)
    interpret(tensorc.lower(s, args), [*words, interpreted])
    np.testing.assert_array_equal(compiled, expected.astype(np.int32))
    np.testing.assert_array_equal(interpreted, compiled)


@pytest.mark.parametrize(
    ("target", "largest", "counts"),
    [
        (X86 + "haswell", 15, {"vpmaddubsw": 9, "vpmaddwd": 2}),
        (X86 + "haswell", 255, {"vpmaddubsw": 0, "vpmaddwd": 18}),
        (X86 + "cascadelake", 255, {r"vpdpbusd.*%zmm": 9}),
        (X86 + "alderlake", 15, {r"vpdpbusd.*%ymm": 9}),
        (ARM + "neoverse-n1", 15, {r"\bsdot": 9}),
        (ARM + "neoverse-n1", 255, {r"\bsdot": 18}),
        (ARM + "neoverse-v1", 255, {"usdot": 9}),
    ],
)
def test_each_cpu_uses_its_own_instructions(target, largest, counts):
    s, args = sums_of_dots(Target(target).vector_bits // 32, largest)
    text = Compilation(s, args, Target(target), "dots").source("asm")
    assert {name: len(re.findall(name, text)) for name in counts} == counts


@pytest.mark.parametrize(
    ("a", "b", "group"), [("int32", "uint32", 4), ("uint32", "uint32", 4), ("uint32", "int32", 2)]
)
def test_only_the_first_word_may_be_unsigned_and_only_in_bytes(a, b, group):
    with pytest.raises(DefinitionError, match=f"not {a} and {b} in {group}"):
        te.packed_dot(te.var("a", a), te.var("b", b), group)


def test_a_pair_of_bytes_is_widened_with_its_signs():
    rng, length = np.random.default_rng(0), 15
    a = rng.integers(-(2**15), 2**15, (length, 2), np.int16)
    b = rng.integers(-128, 128, (length, 2), np.int8)
    A, B = te.placeholder((length,), "int32", "A"), te.placeholder((length,), "int16", "B")
    C = te.compute((length,), lambda i: te.Expr(ir.PackedDot(A[i].as_node(), B[i].as_node(), 2)))
    s = te.create_schedule(C)
    s[C].vectorize(C.op.axis[0])

    words = a.view(np.int32)[:, 0], b.view(np.int16)[:, 0]
    results = np.zeros((2, length), np.int32)
    tensorc.build(s, [A, B, C])(*words, results[0])
    interpret(tensorc.lower(s, [A, B, C]), [*words, results[1]])
    assert (results == (a.astype(np.int32) * b).sum(1)).all()
