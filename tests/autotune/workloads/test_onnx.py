"""Workloads from small ONNX graphs."""

import json

import numpy as np
import pytest

import autotune
import ops
from autotune.cli import main
from autotune.workloads.tasks import tasks_from
from tensorc import ArgumentError, Target

from support.requirements import framework

pytest_plugins = ["support.tuning_fixtures"]
onnx = framework("onnx")


@pytest.fixture
def model(tmp_path):
    def write(inputs, body, opset=20, outputs="float y", external=False, **constants):
        made = onnx.parser.parse_model(
            f'<ir_version: 9, opset_import: ["" : {opset}, "my" : 1, "com.microsoft" : 1]> '
            f"g ({inputs}) => ({outputs}) {{ {body} }}"
        )
        for value in made.graph.output:
            value.type.tensor_type.ClearField("shape")
        for name, value in constants.items():  # a tuple is the shape of some weights
            array = np.ones(value) if isinstance(value, tuple) else np.array(value)
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
            made.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        path = tmp_path / "model.onnx"
        onnx.save(made, path, save_as_external_data=external, location="data", size_threshold=0)
        return path

    return write


def read(path, **dims):
    """Returns the weights of the workloads, and what was said of skipped nodes."""
    told = []
    tasks = tasks_from(path, None, 1, dims=dims, log=told.append)
    return {task.workload: task.weight for task in tasks}, "".join(told)


def workload(op, **values):
    variant, sizes = op.resolve_sizes(values, Target())
    return variant.workload(sizes, 1)


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ("pads=[1,1,1,1], strides=[2,2]", {"padding": 1, "stride": 2}),
        ("pads=[1,2,3,4], dilations=[1,2]", {"padding": (1, 2, 3, 4), "dilation": (1, 2)}),
        ('auto_pad="SAME_UPPER", strides=[2,2]', {"padding": (0, 1, 1, 1), "stride": 2}),
        ('auto_pad="SAME_LOWER", strides=[2,2]', {"padding": (1, 1, 0, 1), "stride": 2}),
        ('auto_pad="VALID"', {}),
    ],
)
def test_a_convolution_keeps_its_attributes(model, attrs, expected):
    path = model("float[1,4,8,9] x", f"y = Conv<group=2, {attrs}>(x, w, b)", w=(6, 2, 3, 3), b=(6,))
    found, told = read(path)
    sizes = {"N": 1, "C": 2, "H": 8, "W": 9, "F": 3, "KH": 3, "KW": 3, "groups": 2}
    assert found == {workload(ops.conv2d, **sizes, **expected): 1}
    assert not told


ERF = "d = Div(s, root) e = Erf(d) p = Add(e, one)"


@pytest.mark.parametrize(
    ("rest", "activation"),
    [
        ("y = Relu(s)", "relu"),
        ("y = Gelu(s)", "gelu"),
        ('y = Gelu<approximate="tanh">(s)', "gelu_tanh"),
        (f"{ERF} q = Mul(s, p) y = Mul(q, half)", "gelu"),
        (f"{ERF} q = Mul(half, p) y = Mul(s, q)", "gelu"),
        (f"{ERF} q = Mul(s, half) y = Mul(q, p)", "gelu"),
        (f"{ERF} q = Mul(s, p) y = Mul(q, one)", None),
        ("r = Relu(s) y = Add(r, s)", None),
    ],
)
def test_a_layer_is_one_dense(model, rest, activation):
    constants = {"w": (8, 6), "b": (6,), "root": 2**0.5, "one": 1.0, "half": 0.5}
    path = model("float[2,5,8] x", f"m = MatMul(x, w) s = Add(b, m) {rest}", **constants)
    found, _ = read(path)
    assert found.pop(workload(ops.dense, M=10, K=8, N=6, activation=activation)) == 1
    assert bool(found) == (activation is None)


def test_products_reductions_and_repeats(model):
    body = """
        a = MatMul(x, k) b = MatMul(z, k) c = Softmax<axis=1>(a) d = ReduceSum<keepdims=0>(c, axes)
        e = Gemm<transB=1>(m, m) f = Gemm<transB=1>(m, w, bias) g = MatMul(x, n) y = Mul(f, r)
    """
    inputs = """float[2,3,4,8] x, float[2,3,4,8] z, float[2,3,8,5] k, float[4,8] m, float[8,7] n,
        float[6] r"""
    assert read(model(inputs, body, axes=[2], w=(6, 8), bias=(6,)))[0] == {
        workload(ops.batch_matmul, B=6, M=4, K=8, N=5): 2,
        workload(ops.softmax, B=2, C=3, M=4, N=5, axis=1): 1,
        workload(ops.sum, B=2, C=3, M=4, N=5, axis=2): 1,
        workload(ops.gemm, M=4, K=8, N=4, trans_b=True): 1,
        workload(ops.dense, M=4, K=8, N=6): 1,
        workload(ops.gemm, M=24, K=8, N=7): 1,
        workload(ops.multiply, M=4, N=6, M_rhs=1): 1,
    }


@pytest.mark.parametrize("opset", [17, 11])
def test_a_layer_norm_is_found_whole_or_decomposed(model, opset):
    decomposed = """
        m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) s = Pow(c, two) v = ReduceMean<axes=[-1]>(s)
        a = Add(v, eps) r = Sqrt(a) n = Div(c, r) t = Mul(n, g) y = Add(t, g)
    """
    body = "y = LayerNormalization<epsilon=1e-12>(x, g, g)" if opset == 17 else decomposed
    path = model("float[4,8] x", body, opset, g=(8,), two=2.0, eps=1e-12)
    assert read(path) == ({workload(ops.layer_norm, M=4, N=8, eps=1e-12): 1}, "")


@pytest.mark.parametrize("external", [False, True])
def test_shapes_that_the_graph_computes(model, external):
    body = """
        s = Shape(x) twice = Mul(s, two) e = Equal(s, eight) w = Where(e, s, twice)
        t = Tile(x, repeats) z = Reshape(r, w) y = Add(t, z)
        u = my.Thing(y) v = Softmax(u) i = Add(n, n)
    """
    constants = {"two": 2, "eight": 8, "repeats": [2, 1]}
    path = model("float[batch,8] x, int64[2] n, float[48] r", body, external=external, **constants)
    found, told = read(path, batch=3)
    assert found == {workload(ops.add, M=6, N=8): 1}
    assert told.splitlines() == [
        "skipped, the operator isn't supported: 1 my.Thing",
        "skipped, a shape is unknown: 1 Softmax",
        "skipped, it is constant, or only moves data: 1 Shape, 1 Mul, 1 Equal, 1 Where, 1 Tile, "
        "1 Reshape",
        "skipped, it is too small to matter: 1 Add",
    ]


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "u = Upsample<scales=[1.,2.]>(x) y = MatMul(u, w)"),
        (6, "u = Concat<axis=1>(x, x) y = Gemm<broadcast=1>(u, w, b)"),
        (4, "u = Concat<axis=1>(x, x) r = Relu<consumed_inputs=[0]>(u) y = MatMul(r, w)"),
    ],
)
def test_a_layer_is_found_in_an_old_opset(model, opset, body):
    found, told = read(model("float[2,4] x", body, opset, w=(8, 6), b=(6,)))
    assert found[workload(ops.dense, M=2, K=8, N=6, bias="Gemm" in body)] == 1
    assert "isn't supported" not in told


def test_a_constant_is_not_listed_as_skipped(model):
    path = model("float[2,4] x", "half = Constant<value_float=0.5>() y = Mul(x, half)")
    assert read(path)[1] == ""


def test_external_weights_need_not_be_there(model):
    path = model("float[4,64] x", "y = MatMul(x, w)", external=True, w=(64, 64))
    (path.parent / "data").unlink()
    assert read(path)[0] == {workload(ops.dense, M=4, K=64, N=64, bias=False): 1}


def test_mistakes_are_named(model):
    path = model("float[batch,?] x", "y = my.Thing(x)")
    for dims, message in [
        ({}, "--dim batch=N --dim x:1=N"),
        ({"bach": 1}, "no free dimension 'bach'; it has batch, x:1"),
        ({"batch": -1}, "whole number"),
        (
            {"batch": 1, "x:1": 4},
            "no workload to tune\nskipped, the operator isn't supported: 1 my",
        ),
    ]:
        with pytest.raises(ArgumentError, match=message):
            autotune.tune_all(path, dims=dims)
    for data in (b"", b"op,M\n", path.read_bytes()[:20]):
        path.write_bytes(data)
        with pytest.raises(ArgumentError, match="isn't an ONNX model"):
            autotune.tune_all(path)


@pytest.mark.parametrize(
    "middle",
    [
        "b = Sigmoid(a)",
        "b = com.microsoft.FastGelu(a)",
        "b = If<then_branch=t () => (p) {p = Neg(a)}, else_branch=e () => (q) {q = Abs(a)}>(on)",
    ],
)
def test_stale_shapes_do_not_override_the_dimensions(model, middle):
    path = model("float[batch,32] x", f"a = MatMul(x, w) {middle} y = MatMul(b, w)", w=(32, 32))
    proto = onnx.load(path)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array(True), "on"))
    proto.graph.value_info.extend(onnx.helper.make_tensor_value_info(n, 1, (1, 32)) for n in "ab")
    onnx.save(proto, path)
    products = [t for t in tasks_from(path, None, 1, dims={"batch": 16}) if t.variant.op == "dense"]
    assert {task.sizes["M"] for task in products} == {16}
    assert sum(task.weight for task in products) == 2


def test_a_model_that_onnx_runtime_fused_keeps_its_layers(model):
    body = """
        b = com.microsoft.FusedConv<activation="Relu">(x, k) c = Conv(b, k) d = Flatten(c)
        y = MatMul(d, w)
    """
    found, told = read(model("float[n,4,8,8] x", body, k=(4, 4, 3, 3), w=(64, 10)), n=2)
    assert [one.op for one in found] == ["conv2d", "maximum", "conv2d", "dense"]
    assert told == "skipped, it is constant, or only moves data: 1 Flatten"


def test_a_quantized_model_offers_its_product(model):
    body = """
        q, scale, zero = DynamicQuantizeLinear(x) w = Cast<to=3>(levels)
        m = MatMulInteger(q, w, zero) c = Cast<to=1>(m) s = Mul(scale, step) y = Mul(c, s)
    """
    path = model("float[8,64] x", body, levels=np.arange(64 * 48).reshape(64, 48) % 99, step=0.1)
    found, told = read(path)
    assert found[workload(ops.gemm, M=8, K=64, N=48, dtype="uint8")] == 1
    assert "only `autotune compile` has a kernel for it: 1 DynamicQuantizeLinear" in told


def test_a_range_is_tuned_at_several_lengths(model):
    path = model("float[n,8] x", "y = MatMul(x, w)", w=(8, 8))
    expected = [workload(ops.dense, M=M, K=8, N=8, bias=False) for M in (1, 4, 16, 64)]
    assert read(path, n=range(1, 65)) == (dict.fromkeys(expected, 0.25), "")


@pytest.mark.usefixtures("in_process")
def test_the_command_tunes_each_layer_once_and_names_the_other_nodes(model, capsys):
    path = model("float[batch,8] x", "a = MatMul(x, w) y = Tanh(a)", w=(8, 4))
    assert not main(["tune", "--workloads", str(path), "--dim", "batch=2", "--trials=1", "--json"])
    out, err = capsys.readouterr()
    assert [(one["op"], one["weight"]) for one in json.loads(out)] == [("dense", 1)]
    assert "skipped, only `autotune compile` has a kernel for it: 1 Tanh" in err
    x, w = np.ones((2, 8), np.float32), np.ones((4, 8), np.float32)
    assert "the fastest that was measured for this shape" in ops.dense.explain(x, w)
