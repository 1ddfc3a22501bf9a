"""ONNX Runtime's own quantized operators, and the files that its tools make, run as they do there.

Weights have 7 bits, since its products of bytes saturate on some CPUs.
"""

from importlib import import_module

import ml_dtypes
import numpy as np
import pytest

from autotune.graph.errors import ModelError

from support.onnx_graphs import import_model, model, onnx, ops_left
from support.onnx_runtime import check_against_runtime

RANDOM = np.random.default_rng(0)
slow = pytest.mark.slow


def integers(dtype, low, high, *shape):
    return RANDOM.integers(low, high, shape).astype(dtype)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.02, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("bits", "zeros", "accuracy"),
    [
        (4, integers("uint8", 0, 256, 20 * 2), 0),
        pytest.param(4, scales(20, 3) * 500, 0, marks=slow),
        pytest.param(8, integers("uint8", 0, 256, 20, 3), 4, marks=slow),
    ],
)
def test_matmul_nbits(bits, zeros, accuracy):
    how = f"<K=80, N=20, bits={bits}, block_size=32, accuracy_level={accuracy}>"
    body = f"t = com.microsoft.MatMulNBits{how}(x, w, s, z) y = Add(t, b)"
    weights = {"w": integers("uint8", 0, 256, 20, 3, 4 * bits), "s": scales(60), "z": zeros}
    proto = model("float[1,9,80] x", body, b=(20,), **weights)
    assert ops_left(proto) == ["dense_quantized"]
    check_against_runtime(proto, atol=0.3 if accuracy else 1e-4)


def test_matmul_nbits_refuses_what_it_would_get_wrong():
    body = "y = com.microsoft.MatMulNBits<K=32, N=2, bits=2, block_size=32>(x, w, s)"
    proto = model("float[1,32] x", body, w=np.zeros((2, 1, 8), np.uint8), s=scales(2))
    with pytest.raises(ModelError, match="only 4 or 8 bits"):
        import_model(proto, {})


@pytest.mark.parametrize(
    ("table", "zeros"),
    [
        (integers("uint8", 0, 256, 300, 24), None),
        (integers(ml_dtypes.int4, -8, 8, 300, 48), integers(ml_dtypes.int4, -8, 8, 300, 3)),
        pytest.param(
            integers("uint8", 0, 256, 300, 24), integers("uint8", 0, 256, 300, 2), marks=slow
        ),
        pytest.param(integers(ml_dtypes.uint4, 0, 16, 300, 48), None, marks=slow),
    ],
)
def test_a_table_of_four_bits_stays_packed(table, zeros):
    given = {"w": table, "s": scales(300, 3)} | ({} if zeros is None else {"z": zeros})
    how = f"<block_size=16>(w, i, {', '.join(list(given)[1:])})"
    proto = model("int64[2,n] i", f"y = com.microsoft.GatherBlockQuantized{how}", opset=21, **given)
    check_against_runtime(proto, {"i": integers("int64", -300, 300, 2, 5)})
    constants = [one.value for one in import_model(proto, {}).nodes if one.is_constant]
    assert max(one.nbytes for one in constants) == 300 * 24


def test_the_fused_products_become_one_integer_layer():
    weights = {"w": integers("int8", -64, 65, 40, 24), "s": scales(24), "z": np.zeros(24, np.int8)}
    body = "y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b)"
    proto = model("float[n,40] x", body, b=(24,), **weights)
    assert ops_left(proto)[-1] == "dense_integer"
    check_against_runtime(proto)


@slow
@pytest.mark.parametrize(
    "call",
    [
        "QLinearAdd(x, s, z, x, t, u, t, z)",
        "QLinearMul(x, s, z, x, t, u, t, z)",
        "QLinearSigmoid(x, t, z, s, u)",
        "QLinearLeakyRelu<alpha=0.2>(x, s, z, t, u)",
        "QLinearGlobalAveragePool(x, s, z, t, u)",
        "QLinearAveragePool<kernel_shape=[2,3], channels_last=1>(x, s, z, t, u)",
        "QLinearSoftmax<opset=13>(x, t, z, p, u)",
        "QLinearWhere(c, x, s, z, x, t, u, t, z)",
        "QLinearConcat<axis=1>(t, z, x, s, z, x, t, u)",
    ],
)
def test_the_qlinear_nodes(call):
    numbers = {"s": 0.0123, "t": 0.0371, "z": np.uint8(120), "u": np.uint8(7)}
    numbers |= {"p": 1 / 256, "c": np.arange(5) % 2 == 0}
    proto = model("uint8[1,3,4,5] x", f"y = com.microsoft.{call}", **numbers)
    check_against_runtime(proto, {"x": integers("uint8", 0, 256, 1, 3, 4, 5)})


@pytest.mark.parametrize("kind", [0, 1])
def test_the_codes_of_bitsandbytes(kind):
    body = f"y = com.microsoft.MatMulBnb4<K=25, N=5, block_size=16, quant_type={kind}>(x, w, s)"
    weights = {"w": integers("uint8", 0, 256, 63), "s": scales(8) * 100}
    check_against_runtime(model("float[3,25] x", body, **weights))


def test_a_fused_and_then_quantized_encoder():
    body = """e, lengths = com.microsoft.QEmbedLayerNormalization(
            ids, ids, words, places, kinds, gamma, beta, mask, s, t, s, t, s, u, v, v, u, v)
        q, a, z = DynamicQuantizeLinear(e)
        y = com.microsoft.QAttention<num_heads=2>(q, w, b, a, c, lengths, z)"""
    shapes = {"words": (9, 16), "places": (7, 16), "kinds": (2, 16), "gamma": (16,), "beta": (16,)}
    given = {name: integers("uint8", 0, 256, *shape) for name, shape in shapes.items()}
    given |= {"w": integers("int8", -64, 65, 16, 48), "b": (48,), "c": 0.004, "s": 0.01, "t": 0.007}
    proto = model("int32[2,5] ids, int32[2,5] mask", body, u=np.uint8(99), v=np.uint8(130), **given)
    assert {"dense_integer", "attention"} <= set(ops_left(proto))
    check_against_runtime(proto, {"mask": np.int32([[1] * 5, [1, 1, 1, 0, 0]])}, atol=1e-4)


class Calibration:
    def __init__(self, *shape):
        self.batches = iter([{"x": RANDOM.standard_normal(shape, np.float32)}])

    def get_next(self):
        return next(self.batches, None)


def quantized_file(folder, proto, quantize, *args, **options):
    proto = onnx.shape_inference.infer_shapes(proto)
    del proto.opset_import[1:]
    onnx.save(proto, folder / "float.onnx")
    tools = import_module("onnxruntime.quantization")
    if "format" in options:
        options["quant_format"] = tools.QuantFormat[options.pop("format")]
    getattr(tools, quantize)(folder / "float.onnx", folder / "levels.onnx", *args, **options)
    return onnx.load(folder / "levels.onnx")


def test_a_dynamically_quantized_file_has_one_product_for_each_input(tmp_path):
    body = """q = MatMul(x, w) k = MatMul(x, v) t = Mul(q, k)
        u = MatMul(t, o) p = Add(u, b) r = Relu(p) y = Add(r, x)"""
    floats = model("float[1,n,32] x", body, w=(32, 16), v=(32, 16), o=(16, 32), b=(32,))
    proto = quantized_file(
        tmp_path, floats, "quantize_dynamic", per_channel=True, reduce_range=True
    )
    left = ops_left(proto)
    assert left.count("dense_integer") == 2 and left[-1] == "dense_integer"
    check_against_runtime(proto, sizes={"n": 5}, atol=1e-3)


@pytest.mark.parametrize("format", ["QDQ", pytest.param("QOperator", marks=slow)])
def test_a_statically_quantized_file(tmp_path, format):
    body = """c = Conv<pads=[1,1,1,1]>(x, f, a) r = Relu(c) g = GlobalAveragePool(r)
        t = Flatten(g) y = Gemm<transB=1>(t, w, b)"""
    floats = model("float[1,3,6,6] x", body, f=(8, 3, 3, 3), a=(8,), w=(10, 8), b=(10,))
    options = {"format": format, "per_channel": True, "reduce_range": True}
    proto = quantized_file(tmp_path, floats, "quantize_static", Calibration(1, 3, 6, 6), **options)
    assert {"conv2d", "dense_integer"} <= set(ops_left(proto))
    check_against_runtime(proto)
