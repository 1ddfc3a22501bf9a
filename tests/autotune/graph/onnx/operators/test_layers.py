"""ONNX's layers call the layer functions, run at dynamic lengths, and refuse what they can't do.

ONNX's own node tests cover each attribute at fixed lengths. ONNX Runtime is the judge here, since
the reference evaluator misplaces some padding, and ignores most attributes of recurrent layers.
"""

from functools import partial

import numpy as np
import pytest

from autotune.graph.errors import ModelError

from support.onnx_graphs import check, compile_model, import_model, model, ops_of
from support.onnx_runtime import check_against_runtime

slow = partial(pytest.param, marks=pytest.mark.slow)
IMAGE, ROW, VOLUME = "float[1,4,h,w] x", "float[2,4,w] x", "float[1,4,h,4,w] x"
HEADS = "float[1,4,s,8] q, float[1,2,s,8] k, float[1,2,s,8] v"
CACHE = "float[1,2,p,8] pk, float[1,2,p,8] pv"
COORDINATES = "coordinate_transformation_mode"
SIZES = [{"h": 5, "w": 8}, {"h": 6, "w": 7}]
WEIGHTS = {
    "k1": (6, 2, 3), "k2": (6, 2, 3, 3), "k3": (6, 2, 2, 3, 2), "t1": (4, 3, 4), "t2": (4, 3, 3, 2),
    "c4": (4,), "c6": (6,), "plane": (4, 5), "twice": [1.0, 1, 2, 2], "uneven": [1.0, 1, 0.5, 1.5],
    "size": [1, 4, 3, 11],
}  # fmt: skip


@pytest.mark.parametrize(
    ("inputs", "node", "function"),
    [
        (ROW, "Conv<group=2, strides=[2]>(x, k1, c6)", "conv2d"),
        (VOLUME, "Conv<group=2>(x, k3)", "conv2d"),
        (IMAGE, "ConvTranspose<strides=[2,2]>(x, t2)", "conv2d"),
        (ROW, "MaxPool<kernel_shape=[3], ceil_mode=1, dilations=[2]>(x)", "max_pool2d"),
        (IMAGE, 'AveragePool<kernel_shape=[3,3], auto_pad="SAME_LOWER">(x)', "avg_pool2d"),
        (ROW, 'MaxPool<kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER">(x)', "max_pool2d"),
        ("float[n,4,5] x", "LayerNormalization<axis=1>(x, plane)", "layer_norm"),
        ("float[n,4] x", "RMSNormalization(x, c4)", "rms_norm"),
        ("float[n,4] x", 'Gelu<approximate="tanh">(x)', "activation"),
        (f"{HEADS}, {CACHE}", "Attention<is_causal=1>(q, k, v, , pk, pv)", "attention"),
        ("float[1,2,s,8] x, float[1,s,4] c", "RotaryEmbedding(x, c, c)", "rotary"),
    ],
)
def test_a_layer_calls_its_function(inputs, node, function):
    graph = import_model(model(inputs, f"y = {node}", opset=23, **WEIGHTS))
    assert ops_of(graph).count(function) == 1
    assert not graph.requirements


def test_batch_normalization_is_a_multiply_and_an_add():
    proto = model(IMAGE, "y = BatchNormalization(x, c4, c4, c4, v)", v=[1.0, 2, 3, 4], c4=(4,))
    assert ops_of(import_model(proto)) == ["multiply", "add"]


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        (ROW, 'Conv<group=2, strides=[2], auto_pad="SAME_LOWER">(x, k1, c6)'),
        (ROW, "ConvTranspose<group=2, strides=[3], pads=[2,0], output_padding=[2]>(x, t1, c6)"),
        (ROW, 'MaxPool<kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER">(x)'),
        (IMAGE, 'AveragePool<kernel_shape=[3,2], strides=[2,2], auto_pad="SAME_LOWER">(x)'),
        (IMAGE, "Resize(x, , twice)"),
        slow(ROW, 'MaxPool<kernel_shape=[3], strides=[2], auto_pad="VALID", ceil_mode=1>(x)'),
        slow(IMAGE, 'Conv<group=2, strides=[2,3], auto_pad="SAME_UPPER">(x, k2)'),
        slow(VOLUME, "Conv<group=2, strides=[2,1,2], pads=[1,0,1,0,1,2]>(x, k3, c6)"),
        slow(IMAGE, "ConvTranspose<strides=[2,3], dilations=[2,1], pads=[0,1,3,0]>(x, t2)"),
        slow(ROW, "MaxPool<kernel_shape=[3], strides=[2], ceil_mode=1>(x)"),
        slow(
            VOLUME,
            """AveragePool<kernel_shape=[2,3,3], strides=[2,1,2], pads=[1,0,1,0,1,1], ceil_mode=1,
                count_include_pad=1>(x)""",
        ),
        slow(IMAGE, "LpPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1, p=3>(x)"),
        slow(IMAGE, 'Resize<mode="linear">(x, , uneven)'),
        slow(IMAGE, f'Resize<mode="cubic", {COORDINATES}="align_corners">(x, , , size)'),
        slow(IMAGE, f'Resize<nearest_mode="floor", {COORDINATES}="asymmetric">(x, , , size)'),
        slow(f"{IMAGE}, float[1,3,3,2] g", 'GridSample<padding_mode="reflection">(x, g)'),
        slow(IMAGE, "InstanceNormalization(x, c4, c4)"),
        slow(IMAGE, "LRN<size=3, alpha=0.5>(x)"),
    ],
)
def test_an_image_may_have_dynamic_lengths(inputs, node):
    check_against_runtime(model(inputs, f"y = {node}", **WEIGHTS), sizes=SIZES)


def test_max_pool_gives_the_first_of_equal_pixels_and_never_the_padding():
    body = "y, at = MaxPool<kernel_shape=[2,2], pads=[1,1,0,0], storage_order=1>(x)"
    check_against_runtime(model("uint8[2,2,3,4] x", body, "y, at"))


def test_log_softmax_keeps_a_logarithm_near_zero():
    feeds = {"x": np.float32([[0, -30, -np.inf], [2, 2, 1]])}
    y = compile_model(model("float[2,3] x", "y = LogSoftmax(x)")).run(feeds)["y"]
    tied = np.array([0, 0, -1]) - np.log(2 + np.exp(-1))
    np.testing.assert_allclose(y, [[-np.exp(-30), -30, -np.inf], tied], rtol=1e-5)


def test_float16_attention_is_fused():
    inputs, body = f"{HEADS}, {CACHE}", "y = Attention<is_causal=1>(q, k, v, , pk, pv)"
    graph = import_model(model(inputs.replace("float", "float16"), body, opset=23))
    assert "attention" in ops_of(graph)


def test_causal_attention_over_a_cache_needs_no_mask():
    body = "y, keys, values = Attention<is_causal=1>(q, k, v, , pk, pv)"
    proto = model(f"{HEADS}, {CACHE}", body, "y, keys, values", opset=23)
    (node,) = [one for one in import_model(proto).nodes if one.op == "attention"]
    assert node.attrs["causal"] and node.inputs[3] is None
    check(proto, sizes=[{"s": 3, "p": 0}, {"s": 1, "p": 4}])


@pytest.mark.parametrize(
    ("inputs", "node", "message"),
    [
        (IMAGE, "Conv(x, k2)", "lengths 4 and 2"),
        (IMAGE, "Conv<group=4>(x, k2)", "6 channels don't make 4 groups"),
        (IMAGE, "Conv<group=2, strides=[1]>(x, k2)", "strides should be 2 numbers"),
        (IMAGE, "Conv<group=2, kernel_shape=[2,2]>(x, k2)", "kernel_shape is"),
        (IMAGE, 'Conv<group=2, auto_pad="FULL">(x, k2)', "auto_pad is one of"),
        (ROW, "MaxPool<kernel_shape=[2], pads=[2,0]>(x)", "less than the window"),
        (
            ROW,
            "AveragePool<kernel_shape=[2], dilations=[2], ceil_mode=1, count_include_pad=1>(x)",
            "ambiguous",
        ),
        (ROW, 'ConvTranspose<strides=[5], auto_pad="SAME_UPPER">(x, t1)', "negative padding"),
        (IMAGE, 'Resize<mode="linear", antialias=1>(x, , , size)', "dynamic dimension"),
        ("uint8[1,4,2,2] x", 'Resize<mode="linear">(x, , twice)', "only floats"),
        (ROW, "Dropout(x, , training)", "random numbers"),
    ],
)
def test_what_cannot_be_done_is_refused(inputs, node, message):
    with pytest.raises(ModelError, match=message):
        import_model(model(inputs, f"y = {node}", training=np.True_, **WEIGHTS))


@pytest.mark.parametrize(("ceil_mode", "length"), [(0, 0), (1, 1)])
def test_a_window_longer_than_the_image_takes_the_places_that_onnx_specifies(ceil_mode, length):
    body = f"y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode={ceil_mode}>(x)"
    assert import_model(model("float[1,1,2,2] x", body)).outputs["y"].shape[2:] == (length, length)
