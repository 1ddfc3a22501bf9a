"""These test the matmuls whose B is a constant, on a CPU."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest

import ops
import registry
from tensorc import Target

from support.assembly import tight_loops
from support.configs import check_configs, normal


def test_one_kernel_and_one_packed_copy_serve_every_shape():
    kernels = set()
    # The widths have one panel, a ragged one, and more than a wide tile's. K=3001 makes chunks.
    for K, N in [(0, 5), (1, 1), (33, 50), (7, 290), (3001, 20), (4, 0)]:
        w, bias = normal(N, K), normal(N)
        constant = registry.constant(w)
        for M in [*range(15), 101, 200]:
            x, residual = normal(M, K), normal(M, N)
            found = ops.dense(x, constant, bias, residual, activation="relu")
            expected = np.maximum(x.astype(np.float64) @ w.T + bias, 0) + residual
            np.testing.assert_allclose(found, expected, atol=1e-5 * K**0.5 + 1e-6, rtol=1e-5)
            kernels.add(ops.dense.kernel(x, constant, bias, residual, activation="relu"))
    (kernel,) = kernels
    assert len(kernel.artifact.packings) == 1
    assert kernel.artifact.unread == (1,)


@pytest.mark.parametrize(("op", "name"), [(ops.dense, "W"), (ops.gemm, "B")], ids=str)
def test_no_algorithm_that_needs_a_second_copy_is_tried(op, name):
    for M in (1, 9):
        variant, _ = op.resolve_sizes({"M": M, "K": 64, "N": 640, "constant": [name]}, Target())
        assert list(variant.templates) == ["panels"]


def test_half_weights_are_packed_as_they_are_and_a_row_does_not_depend_on_the_others():
    x, w = normal(9, 33), normal(290, 33, dtype=ml_dtypes.bfloat16)
    constant = registry.constant(w)
    found = ops.dense(x, constant)
    np.testing.assert_allclose(found, x @ w.astype(np.float64).T, atol=2e-5)
    np.testing.assert_array_equal(ops.dense(x[0], constant), found[0])
    (packing,) = ops.dense.kernel(x, constant).artifact.packings
    assert packing.artifact.signature.params[-1].dtype == "bfloat16"


@pytest.mark.parametrize("is_constant", [False, True])
def test_bytes_never_saturate(is_constant):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 256, (40, 2301), "uint8"), rng.integers(-128, 128, (2301, 70), "int8")
    a[0], b[:, 0], b[:, 1] = 255, -128, 127
    found = ops.gemm(a, registry.constant(b) if is_constant else b)
    assert found.dtype == np.int32
    np.testing.assert_array_equal(found, a.astype(np.int64) @ b.astype(np.int64))


def test_bytes_stay_bytes_until_they_are_in_registers():
    values = {"M": 7, "K": 64, "N": 64, "dtype": "uint8", "constant": ["B"]}
    target = Target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell")
    variant, sizes = ops.gemm.resolve_sizes(values, target)
    loops = tight_loops(variant.default.instantiate().compile(sizes).source("asm"))
    assert "vpmovsxbw" in max(loops, key=lambda loop: loop.count("vpmaddwd"))


SLOW = itertools.product(["float32", "float64", "bfloat16", "uint8"], [1, 3, 20], [False])


@pytest.mark.parametrize(
    ("dtype", "rows", "transposed"),
    [
        ("float16", 2, False),
        ("int8", 7, True),
        *[pytest.param(*case, marks=pytest.mark.slow) for case in SLOW],
    ],
)
def test_random_configs_pass_the_tuners_checks(dtype, rows, transposed):
    axes = {"dtype": dtype, "trans_a": transposed, "trans_b": transposed, "constant": ["B"]}
    check_configs(ops.gemm, {"M": rows, "K": 31, "N": 290, **axes}, "cpu", count=1)


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("x86_64-linux-gnu -mcpu=haswell", "float32", r"vfmadd\d+ps.*%ymm"),
        ("x86_64-linux-gnu -mcpu=cascadelake", "uint8", r"vpdpbusd.*%zmm"),
        ("aarch64-linux-gnu -mcpu=neoverse-n1", "float32", r"fmla\s+v\d+\.4s"),
    ],
)
def test_the_microkernel_prefetches_and_spills_nothing(target, dtype, instruction):
    values = {"M": 48, "K": 512, "N": 512, "dtype": dtype, "constant": ["B"]}
    variant, sizes = ops.gemm.resolve_sizes(values, Target(f"llvm -mtriple={target}"))
    loops = tight_loops(variant.default.instantiate().compile(sizes).source("asm"))
    hot = max(loops, key=lambda loop: len(re.findall(instruction, loop)))
    assert len(re.findall(instruction, hot)) >= 48
    assert re.search("prefetcht0|prfm", hot)
    assert not re.findall(r"%[yz]mm\d+, -?\d*\(%rsp|st[rp]\s+q.*\[sp", hot)
