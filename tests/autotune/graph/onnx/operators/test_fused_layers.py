"""ONNX Runtime's fused nodes give what ONNX Runtime itself does."""

from functools import partial

import numpy as np
import pytest

from autotune.graph.errors import ModelError
from autotune.graph.lowering import lower
from autotune.workloads.dimensions import Dimensions
from tensorc import ArgumentError, Target

from support.onnx_graphs import compile_model, import_model, model, onnx, ops_of, random_inputs
from support.onnx_runtime import check_against_runtime, onnxruntime

slow = partial(pytest.param, marks=pytest.mark.slow)
TOKENS = "float[2,s,8] x"
WEIGHTS = {
    "g": (8,), "b": (8,), "c": (8,), "table": (6, 8), "kernel": (8, 8, 1, 3), "qkv": (8, 24),
    "qkv_bias": (24,), "cos": (12, 2), "sin": (12, 2), "wide_cos": (12, 8), "wide_sin": (12, 8),
    "first": [2], "one": 1,
}  # fmt: skip


def fused(inputs, outputs, node):
    named = ", ".join(name for name in outputs.split(", ") if name)
    return model(inputs, f"{outputs} = com.microsoft.{node}", named, **WEIGHTS)


@pytest.mark.parametrize(
    ("inputs", "outputs", "node"),
    [
        (TOKENS, "y", "BiasGelu(x, b)"),
        (TOKENS, "y", "QuickGelu(x)"),
        (f"{TOKENS}, float[s,8] z", "y, , , sum", "SkipLayerNormalization(x, z, g, b, c)"),
        ("float[3,3,3,3] x", "y", "FusedMatMul<alpha=0.5, transA=1, transBatchB=1>(x, x)"),
        ("float[2,3,8] x, int32[2,3] m", "y", "Attention<num_heads=2>(x, qkv, qkv_bias, m)"),
        slow(TOKENS, "y", "Gelu(x)"),
        slow(TOKENS, "y", "FastGelu(x, b)"),
        slow(TOKENS, "y, , , sum", "SkipSimplifiedLayerNormalization(x, x, g, c)"),
        slow("float[2,6] x", "y", 'FusedGemm<activation="Elu", activation_alpha=0.2>(x, table, b)'),
        slow(
            "float[1,8,2,5] x",
            "y",
            """FusedConv<activation="Clip", activation_params=[-1.0,2.0],
                pads=[0,1,0,1]>(x, kernel, b, x)""",
        ),
        slow(
            "int32[2,3] i, int32[2,3] m",
            "y, n, sum",
            "EmbedLayerNormalization(i, m, table, table, table, g, b, m)",
        ),
        slow(
            f"{TOKENS}, int32[2] m",
            "y",
            "Attention<num_heads=2, qkv_hidden_sizes=[10,10,4]>(x, qkv, qkv_bias, m)",
        ),
        slow(
            f"{TOKENS}, float[2,2,2,p,4] z",
            "y, kv",
            "Attention<num_heads=2, unidirectional=1>(x, qkv, qkv_bias, , z)",
        ),
        slow(
            f"{TOKENS}, float[2,5,8] z, float[1,2,s,5] m",
            "y",
            "MultiHeadAttention<num_heads=2, scale=0.3>(x, z, z, qkv_bias, , m)",
        ),
        slow(
            f"{TOKENS}, float[2,2,p,4] z",
            "y, k, v",
            "MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x, , , , z, z)",
        ),
        slow(TOKENS, "y", "RotaryEmbedding<interleaved=1>(x, first, cos, sin)"),
        slow(
            f"{TOKENS}, int64[2,s] i",
            "y",
            "RotaryEmbedding<num_heads=1, rotary_embedding_dim=4>(x, i, cos, sin)",
        ),
    ],
)
def test_a_fused_node_agrees_with_the_runtime(inputs, outputs, node):
    proto = fused(inputs, outputs, node)
    # A mask hides some of a sequence, but not all.
    masks = {"int32[2,3] m": np.int32([[1, 1, 1], [1, 1, 0]]), "int32[2] m": np.int32([3, 1])}
    feeds = next(({"m": mask} for declared, mask in masks.items() if declared in inputs), {})
    check_against_runtime(proto, feeds, atol=1e-4)


def group_query(attrs, total="shape = Shape(mask) length = Gather(shape, one)", more=""):
    caches = "float[2,2,p,16] pk, float[2,2,p,16] pv"
    inputs = f"float[2,s,128] x, {caches}, int32[2] last, bool[2,t] mask, int64[2,s] at"
    body = f"""{total} total = Cast<to=6>(length)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, {attrs}>(
            x, , , pk, pv, last, total, wide_cos, wide_sin{more})"""
    return model(inputs, body, "y, k, v", **WEIGHTS)


@pytest.mark.parametrize(
    ("attrs", "lengths", "last"),
    [
        ("scale=0.1", {"s": 1, "p": 4, "t": 5}, [4, 2]),
        ("scale=0.1", {"s": 4, "p": 0, "t": 4}, [3, 1]),  # The second is padded on the right.
        slow("do_rotary=1", {"s": 1, "p": 4, "t": 5}, [4, 2]),
        slow("do_rotary=1, rotary_interleaved=1", {"s": 3, "p": 0, "t": 3}, [2, 1]),
        slow("local_window_size=2, softcap=2.0", {"s": 1, "p": 9, "t": 5}, [4, 3]),
    ],
)
def test_group_query_attention_appends_to_each_sequence_s_own_cache(attrs, lengths, last):
    dims = None if "rotary" in attrs else lengths  # Dynamic lengths take several kernels more.
    check_against_runtime(group_query(attrs), {"last": np.int32(last)}, dims, lengths)


@pytest.mark.slow
@pytest.mark.parametrize(("past", "at"), [(0, [[4, 7, 1], [2, 3, 4]]), (3, [[9], [2]])])
def test_a_first_prompt_counts_on_from_its_first_position(past, at):
    total = past + len(at[0])
    feeds = {"last": np.int32([total - 1] * 2), "at": np.int64(at)}
    proto = group_query("do_rotary=1", more=", at")
    check_against_runtime(proto, feeds, {"s": len(at[0]), "p": past, "t": total})


TOTAL_OF_DATA = "top = ReduceMax<keepdims=0>(last) wide = Cast<to=7>(top) length = Add(wide, one)"


def test_a_total_that_is_data_needs_room_in_the_cache():
    proto, dims = group_query("scale=0.1", TOTAL_OF_DATA), {"s": 1, "p": 4, "t": 5}
    check_against_runtime(proto, {"last": np.int32([3, 1])}, dims)
    with pytest.raises(ArgumentError, match="GroupQueryAttention"):
        compile_model(proto, dims).run(random_inputs(proto, dims) | {"last": np.int32([4, 1])})


def test_a_total_that_is_data_lets_a_first_prompt_start_from_no_past():
    proto = group_query("scale=0.1", TOTAL_OF_DATA)
    check_against_runtime(proto, {"last": np.int32([2, 1])}, {"s": 3, "p": 0, "t": 3})


def test_group_query_attention_is_sampled_with_a_mask_of_all_its_tokens():
    samples = Dimensions(lower(import_model(group_query("scale=0.1")), Target()), {}).samples
    assert len(samples) > 1 and all(one["t"] == one["p"] + one["s"] for one in samples)


@pytest.mark.slow
def test_an_export_is_checked_only_on_batches_that_the_runtime_takes(tmp_path):
    inputs = "float[b,s,48] x, float[b,1,past,16] pk, float[b,1,past,16] pv, int64[b,t] mask"
    body = """shape = Shape(mask) length = Gather(shape, one) total = Cast<to=6>(length)
        counts = ReduceSum<keepdims=0>(mask, axes) ends = Sub(counts, one) last = Cast<to=6>(ends)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(
            x, , , pk, pv, last, total)"""
    compiled = compile_model(model(inputs, body, "y, k, v", one=1, axes=[1]))
    covering = compiled._main.samples.covering(compiled._reference.peer(1))
    assert any(len(one["x"]) == 2 for one in covering)
    assert compiled.export(tmp_path)


def test_a_filter_that_no_float16_holds_still_weighs_hidden_keys_alike():
    inputs, attrs = "float16[1,2,8] x, int32[1,2] m", "num_heads=2, mask_filter_value=-3e38"
    proto = model(inputs, f"y = com.microsoft.MultiHeadAttention<{attrs}>(x, x, x, , m)")
    x = np.arange(16, dtype=np.float16).reshape(1, 2, 8)
    y = compile_model(proto).run({"x": x, "m": np.int32([[0, 0]])})["y"]
    assert (y == x.mean(1)).all()


@pytest.mark.slow
def test_a_model_that_the_optimizer_saved_is_compiled(tmp_path):
    body = """t = Conv(x, kernel) r = Relu(t) f = Flatten(r) p = Gemm<transB=1>(f, table)
        y = Tanh(p)"""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    original = model("float[n,8,1,3] x", body, **WEIGHTS)
    onnxruntime.InferenceSession(original.SerializeToString(), options)
    saved = onnx.load(options.optimized_model_filepath)
    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in saved.graph.node}
    check_against_runtime(saved)


def test_the_runtime_s_norm_needs_no_schema():
    proto = model(TOKENS, "y = SimplifiedLayerNormalization(x, g)", opset=14, g=(8,))
    assert ops_of(import_model(proto)) == ["rms_norm"]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("nchwc.ReorderInput<channels_last=0>(x)", "ORT_ENABLE_EXTENDED"),
        ("Attention<num_heads=3>(x, qkv, qkv_bias)", "can't be split into 3 heads"),
        ("Attention<num_heads=2, past_present_share_buffer=1>(x, qkv)", "share_buffer"),
        ("MultiHeadAttention<num_heads=2>(x, x, x, , , , , , one)", "updated in place"),
        (
            """GroupQueryAttention<num_heads=1, kv_num_heads=1, local_window_size=0>(
                x, x, x, , , one, one)""",
            "shows no key",
        ),
    ],
)
def test_what_cannot_be_done_is_refused(node, message):
    with pytest.raises(ModelError, match=message):
        import_model(fused(TOKENS, "y", node))
