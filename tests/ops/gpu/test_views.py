"""On CUDA, attention reads a slice of a KV cache in place, and TMA gets a dense copy of a view."""

import numpy as np
import pytest

import ops
import tensorc
from autotune.tuner.task import Task
from tensorc.runtime import views
from tensorc.runtime.gpu.staging import Staging

from support.configs import normal
from support.gpu_schedules import integers
from support.gpu_views import Interface


@pytest.fixture
def copies(monkeypatch):
    monkeypatch.setattr(views, "MAX_COPIED_BYTES", 0)
    calls, copy = [], Staging._copy_in
    monkeypatch.setattr(Staging, "_copy_in", lambda *args: calls.append(1) or copy(*args))
    return calls


def on_gpu(*arrays):
    return [tensorc.array(array, tensorc.cuda()) for array in arrays]


@pytest.mark.parametrize(
    ("queries", "dtype"), [(1, "float32"), pytest.param(20, "float16", marks=pytest.mark.slow)]
)
def test_attention_reads_a_slice_of_a_cache(cuda, copies, queries, dtype):
    def used(cache):
        return cache[:, :, :37, :32]

    q, cache = normal(1, 4, queries, 32, dtype=dtype), normal(1, 2, 50, 33, dtype=dtype)
    expected = ops.attention(*on_gpu(q, used(cache), used(cache)), causal=True)
    q, cache = on_gpu(q, cache)
    y = ops.attention(q, Interface(cache, used), Interface(cache, used), causal=True)
    np.testing.assert_array_equal(y.numpy(), expected.numpy())
    assert not copies


@pytest.mark.slow
def test_tma_is_given_a_copy(hopper, copies):
    values = {"M": 128, "K": 64, "N": 128, "dtype": "float16"}
    task = Task(*ops.gemm.resolve_sizes(values, hopper), 1)
    tma = next(c for c in map(task.candidate, task.starting_points) if c.template.name == "tma")
    a, b = integers(128, 80, dtype="float16"), integers(64, 128, dtype="float16")
    wide, rhs, y = on_gpu(a, b, np.zeros((128, 128), np.float16))
    task.variant.compiled(tma, task.sizes).kernel()(Interface(wide, lambda x: x[:, :64]), rhs, y)
    np.testing.assert_array_equal(y.numpy(), a[:, :64] @ b)
    assert len(copies) == 1
