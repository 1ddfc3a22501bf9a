"""These test `dense`'s operands, and the matmuls' constants and transposes, on GPUs."""

import numpy as np
import pytest

import ops
import registry
import tensorc

from support.gpu_fixtures import HARDWARE
from support.gpu_schedules import integers

# PoCL takes many seconds to compile a matmul of half types.
TARGETS = ["emulator", pytest.param("opencl", marks=pytest.mark.slow), HARDWARE]


@pytest.mark.parametrize("target", TARGETS, indirect=True)
def test_dense_takes_leading_dimensions_half_weights_and_a_residual(target):
    x, w = integers(2, 3, 9, dtype="float32"), integers(5, 9, dtype="float16", seed=1)
    residual, device = integers(2, 3, 5, dtype="float32"), tensorc.runtime.device_for(target)
    on_x, on_w, on_residual = (tensorc.array(one, device) for one in (x, w, residual))
    y = x.astype(np.float64) @ w.T
    expected = y / 2 * (1 + np.tanh(y / 2)) + residual
    out = tensorc.empty((2, 3, 5), "float32", device)
    ops.dense(on_x, registry.constant(on_w), activation="silu", residual=on_residual, out=out)
    np.testing.assert_allclose(out.numpy(), expected, rtol=1e-5, atol=1e-5)
    assert out.last_queue is not None


def test_batch_matmul_transposes_and_multiplies_unsigned_bytes_by_signed_ones(target):
    rng, device = np.random.default_rng(0), tensorc.runtime.device_for(target)
    a, b = rng.integers(0, 256, (2, 9, 7), "uint8"), rng.integers(-128, 128, (1, 5, 9), "int8")
    on_a, on_b = tensorc.array(a, device), tensorc.array(b, device)
    found = ops.batch_matmul(on_a, on_b, trans_a=True, trans_b=True).numpy()
    np.testing.assert_array_equal(found, np.einsum("nki,jk->nij", a.astype(int), b[0]))


@pytest.mark.parametrize("target", TARGETS, indirect=True)
@pytest.mark.parametrize(("dtype", "trans_b"), [("int8", False), ("float16", True)])
def test_a_constant_is_aligned_once_for_every_length(target, dtype, trans_b):
    device, b = tensorc.runtime.device_for(target), integers(33, 21, dtype=dtype, seed=1)
    constant, keys = registry.constant(b.T.copy() if trans_b else b, device), set()
    for rows in (1, 20):
        a = integers(rows, 33, dtype=dtype)
        on_a = tensorc.array(a, device)
        found = ops.gemm(on_a, constant, trans_b=trans_b).numpy()
        np.testing.assert_array_equal(found, a.astype(np.int64) @ b.astype(np.int64))
        artifact = ops.gemm.kernel(on_a, constant, trans_b=trans_b).artifact
        assert artifact.unread == (1,)
        keys |= {packing.key for packing in artifact.packings}
    assert len(keys) == 1
