"""Importing whole models: dimensions, functions, branches, and what can't be converted."""

import numpy as np
import pytest

import autotune
from autotune.graph.errors import ModelError, UnknownValueError
from tensorc import ArgumentError

from support.onnx_graphs import (
    check,
    compile_model,
    import_model,
    model,
    onnx,
    ops_of,
    survey_model,
)


def shapes(nodes):
    return {name: [str(length) for length in node.shape] for name, node in nodes.items()}


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [
        (99, "y = Neg(x)", "export it again"),
        (6, "y = PRelu(x, x)", "before opset 7, tensors broadcast by other rules"),
        (10, "y = Resize(x, x)", "may change what a Resize samples"),
        (9, "y = Unheard(x)", "ONNX can't convert it"),
    ],
)
def test_an_opset_that_cannot_be_read_is_refused(opset, body, message):
    with pytest.raises(ModelError, match=f"has opset {opset}, and opsets 11 to .*{message}"):
        import_model(model("float[1] x", body, opset=opset))


def test_an_old_opset_is_converted():
    body = "a = Pad<pads=[1,0], value=3.>(x) b = Clip<max=2.>(a) y = Slice<starts=[0],ends=[2]>(b)"
    compiled = autotune.compile(model("float[n] x", body, opset=9))
    assert compiled.run({"x": np.ones(4, np.float32)})["y"].tolist() == [2, 1]


def test_dimensions_are_only_names():
    inputs = 'float[n,?] x, float["n + 1",n] z, float["?","?"] u'
    proto = model(inputs, "y = Neg(x)")
    found = shapes(import_model(proto).inputs)
    assert found == {"x": ["n", "x:1"], "z": ["n + 1", "n"], "u": ["u:0", "u:1"]}
    found = shapes(import_model(proto, {"n": 0, "x:1": np.int32(2), "n + 1": range(9)}).inputs)
    assert (found["x"], found["z"]) == (["0", "2"], ["n + 1", "0"])
    assert shapes(import_model(proto, {"n": 2, "z:1": range(9)}).inputs)["z"] == ["n + 1", "z:1"]


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"bach": 1}, "no free dimension 'bach'; it has batch, x:1; .* flag. Did you mean 'batch'"),
        ({"batch": -1}, "whole number"),
        ({"batch": 1.5}, "whole number"),
        ({"batch": True}, "whole number"),
        ({"flag": 2}, "flag is one bool"),
        ({"flag": range(2)}, "flag is one bool"),
    ],
)
def test_mistakes_in_dims_are_named(dims, message):
    with pytest.raises(ArgumentError, match=message):
        import_model(model("float[batch,?] x, bool[1] flag", "y = Neg(x)"), dims)


def test_a_model_with_no_free_dimension_says_why():
    with pytest.raises(ArgumentError, match="it has none, as it was exported with fixed shapes"):
        import_model(model("float[2,8] x", "y = Neg(x)"), {"batch": 4})


def test_recorded_shapes_are_ignored():
    proto = model("float[n,4] x", "t = Neg(x) y = Shape(t) z = Abs(t)", "int64[2] y, float[1,4] z")
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("t", 1, [1, 4]))
    outputs = import_model(proto, {"n": 16}).outputs
    assert (outputs["y"].value.tolist(), outputs["z"].shape) == ([16, 4], (16, 4))


def test_an_initializer_that_is_listed_as_an_input_is_a_constant():
    graph = import_model(model("float[2] x, float[k] w", "y = Add(x, w)", w=(2,)))
    assert list(graph.inputs) == ["x"]


def test_nodes_may_be_unsorted_and_dead_ones_are_ignored():
    graph = import_model(model("float[2] x", "y = Exp(t) u = my.Thing(y) t = Neg(x)"))
    assert ops_of(graph) == ["negative", "exp"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Exp(t) t = Neg(y)", "depends on itself"),
        ("y = Exp(t)", "nothing gives 't'"),
        ("t = Exp(x)", "nothing gives 'y'"),
        ("y = Exp(x) y = Neg(x)", "two nodes give 'y'"),
        ("y = Add(x)", "Add .* malformed"),
        ("y = Add(x, i)", "Add .* malformed"),
        ("y = Exp<base=2>(x)", "Exp .* malformed"),
        ("y = Transpose<perm=[1]>(x)", "axis 1 is out of range"),
        ("y = Reshape(x, i)", "lengths 2 and 3 should be the same"),
        ("y = Cast<to=8>(x)", "the dtype string isn't supported"),
    ],
)
def test_a_malformed_graph_is_named(body, message):
    with pytest.raises(ModelError, match=message):
        import_model(model("float[2] x", body, i=[3]))


def test_all_unsupported_nodes_are_one_error():
    body = """a = my.Thing(x) b = Neg(a) c = my.Thing(b) d = my.Other(c)
        e = RandomUniformLike(x) f = Cast<to=17>(e) y = Sum(d, f)"""
    with pytest.raises(ModelError) as caught:
        import_model(model("float[n] x", body))
    assert str(caught.value).splitlines() == [
        "the model has 5 nodes that can't be compiled:",
        "  2 my.Thing ('Thing_0', ...): the operator isn't supported",
        "  1 my.Other ('Other_3'): the operator isn't supported",
        "  1 RandomUniformLike ('RandomUniformLike_4'): the operator isn't supported",
        "  1 Cast ('Cast_5'): the dtype float8_e4m3fn isn't supported",
    ]


def test_the_inputs_that_decide_shapes_are_named():
    body = "a = Reshape(x, s) b = Expand(x, t) y = Add(a, b)"
    with pytest.raises(UnknownValueError, match="the values in s decide the shape") as caught:
        import_model(model("float[2] x, int64[2] s, int64[1] t", body))
    assert caught.value.inputs == ("s", "t")


_BRANCHES = """t = Abs(x) y = If(flag) <
    then_branch = first () => (float a) <float[1] one = {1}> { a = Add(t, one) },
    else_branch = second () => (float b) { b = my.Thing(t) }>"""


def test_only_the_branch_that_is_taken_is_converted():
    proto = model("float[2] x, bool[1] flag", _BRANCHES)
    graph = import_model(proto, {"flag": 1})
    assert (list(graph.inputs), ops_of(graph)) == (["x"], ["absolute", "add"])
    with pytest.raises(ModelError, match=r"1 my\.Thing"):
        import_model(proto, {"flag": False})
    with pytest.raises(UnknownValueError, match=r"in flag .*\n.* --dim flag=0 and --dim flag=1"):
        import_model(proto)


def test_a_branch_may_depend_on_a_fixed_dimension():
    proto = model("float[n] x", f"n = Size(x) flag = Less(n, four) {_BRANCHES}", four=4)
    assert ops_of(import_model(proto, {"n": 3})) == ["absolute", "add"]
    with pytest.raises(UnknownValueError, match="condition depends on a dynamic dimension; fix n"):
        import_model(proto)


_FUNCTIONS = """
    <domain: "my", opset_import: ["" : 20]>
    Scale <by: float = 2.0> (x, low) => (y) {
        k = Constant<value_float: float = @by>() t = Mul(x, k) y = Clip(t, low)
    }
    <domain: "my", opset_import: ["" : 20, "my" : 1]>
    Twice <by> (x) => (y, t) { t = my.Scale<by: float = @by>(x) y = my.Scale(t) }
    <domain: "my", opset_import: ["my" : 1]>
    Endless (x) => (y) { y = my.Endless(x) }
"""


def test_the_models_own_functions():
    body = "t = my.Twice<by=3.0>(x) y = my.Scale(t, low)"
    compiled = compile_model(model("float[2] x", body, functions=_FUNCTIONS, low=-5.0))
    assert compiled.run({"x": np.float32([-1, 1])})["y"].tolist() == [-5, 12]
    with pytest.raises(ModelError, match="calls itself"):
        import_model(model("float[2] x", "y = my.Endless(x)", functions=_FUNCTIONS))


def test_onnxs_function_body_stands_in_for_a_converter():
    proto = model("float[n,5] x", "y = CenterCropPad(x, s)", s=[4, 2])
    compiled = check(proto, sizes=[{"n": 1}, {"n": 7}])
    assert {name for call in compiled._main.plan.calls for name in call.sources} == {
        "CenterCropPad_0"
    }


def test_what_a_shape_assumes_is_required():
    body = "t = Add(x, z) y = Shape(t)"
    ((a, b),) = import_model(model("float[n] x, float[m] z", body)).requirements
    assert {str(a), str(b)} == {"n", "m"}


def test_a_survey_goes_round_what_is_unsupported():
    body = "a = Neg(x) b = RandomUniformLike(a) c = Exp(b) d = my.Thing(c) y = Abs(d) dead = Sin(x)"
    graph, skipped, op_types = survey_model(model("float[n,4] x", body, opset=9))
    assert sorted(ops_of(graph)) == ["exp", "negative", "sin"]
    assert shapes(graph.inputs) == {"x": ["n", "4"], "b": ["n", "4"]}
    assert [one.op_type for one in skipped] == ["RandomUniformLike", "my.Thing", "Abs"]
    assert (skipped[2].reason, op_types["Exp_2"]) == ("a shape is unknown", "Exp")


@pytest.mark.parametrize(("recorded", "expected"), [("n", {"y": ["16"]}), (1, {})])
def test_a_survey_takes_a_recorded_shape_only_if_it_isnt_stale(recorded, expected):
    proto = model("float[n] x", "t = my.Thing(x) y = Neg(t)")
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("t", 1, [recorded]))
    assert shapes(survey_model(proto, {"n": 16}).graph.outputs) == expected
