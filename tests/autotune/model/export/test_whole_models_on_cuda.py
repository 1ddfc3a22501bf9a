"""A decoder and a CNN are exported for CUDA, and the libraries' own host code runs them.

The test driver runs each launch, as the emulator's build of the source of its cubin.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

from support import onnx_graphs
from support.cuda_driver.child import launches, on_test_driver
from support.export.helpers import import_loader
from support.requirements import require

DECODER = """
    x = Gather(table, ids)  normed = LayerNormalization(x, gamma, beta)
    q0 = MatMul(normed, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm=[0,2,1,3]>(q1)
    k0 = MatMul(normed, wk)  k1 = Reshape(k0, heads)  k2 = Transpose<perm=[0,2,1,3]>(k1)
    v0 = MatMul(normed, wv)  v1 = Reshape(v0, heads)  v2 = Transpose<perm=[0,2,1,3]>(v1)
    k = Concat<axis=2>(past_k, k2)  v = Concat<axis=2>(past_v, v2)
    kt = Transpose<perm=[0,1,3,2]>(k)  scores = MatMul(q, kt)  scaled = Mul(scores, scale)
    p = Softmax(scaled)  a0 = MatMul(p, v)  a1 = Transpose<perm=[0,2,1,3]>(a0)
    a = Reshape(a1, merged)  sum = Add(x, a)
    up = MatMul(sum, w1)  biased = Add(up, b1)  active = Gelu(biased)
    down = MatMul(active, w2)  y = Add(sum, down)
"""
CNN = """
    c = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(c)
    pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
    d = Conv<pads=[1,1,1,1], group=8>(pooled, w2)  sum = Add(d, pooled)
    mean = GlobalAveragePool(sum)  flat = Flatten(mean)  y = Gemm<transB=1>(flat, w3, b3)
"""


def small(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / 4


def decoder():
    inputs = "int64[1,n] ids, float[1,2,past,16] past_k, float[1,2,past,16] past_v"
    square = dict(zip(("wq", "wk", "wv"), small(3, 32, 32), strict=True))
    others = {"w1": small(32, 48), "w2": small(48, 32), "b1": (48,), "gamma": (32,), "beta": (32,)}
    shapes = {"heads": [1, -1, 2, 16], "merged": [1, -1, 32], "scale": 0.25, "table": (100, 32)}
    proto = onnx_graphs.model(inputs, DECODER, "y, k, v", **square, **others, **shapes)
    return proto, "attention", [{"n": 5, "past": 0}, {"n": 1, "past": 5}, {"n": 35, "past": 2}]


def cnn():
    weights = {"w1": small(8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (10, 8), "b3": (10,)}
    proto = onnx_graphs.model("float[batch,3,10,14] x", CNN, **weights)
    return proto, "conv2d", [{"batch": 1}, {"batch": 3}]


def check_library(proto, op, sizes, target):
    """Exports a model and checks its library's results. Returns the steps of all the runs."""
    cases = [onnx_graphs.random_inputs(proto, one, seed) for seed, one in enumerate(sizes)]
    with tempfile.TemporaryDirectory() as folder:
        onnx_graphs.compile_model(proto, target=target).export(folder, inputs=cases[0])
        model = import_loader(Path(folder, "model.py"))
        (program,) = json.loads(Path(folder, "model.json").read_text())["targets"]
    assert model.target.startswith("cuda") and any(op in one["op"] for one in program["steps"])
    for inputs in cases:
        expected = onnx_graphs.reference(proto, inputs)
        onnx_graphs.assert_outputs_close(model.run(inputs), expected, 1e-3, 1e-3)
    return len(program["steps"]) * len(cases)


@pytest.mark.slow
@on_test_driver()
def test_a_decoder_is_right_on_the_test_driver():
    assert check_library(*decoder(), "cuda -arch=sm_90") <= len(launches())


@pytest.mark.slow
@on_test_driver()
def test_a_cnn_is_right_on_the_test_driver():
    assert check_library(*cnn(), "cuda -arch=sm_90") <= len(launches())


@pytest.mark.cuda_hardware
@pytest.mark.parametrize("model", [decoder, cnn])
def test_it_is_right_on_a_gpu(model):
    require("cuda")
    check_library(*model(), "cuda")
