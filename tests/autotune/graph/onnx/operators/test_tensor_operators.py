"""What ONNX's node tests leave out: dynamic and empty shapes, edge values, and bad indices."""

import numpy as np
import pytest

from autotune.graph.errors import ModelError
from tensorc import TensorcError

from support.onnx_graphs import check, compile_model, import_model, model, ops_of, reference

LENGTHS = [{"n": 1}, {"n": 6}]
NUMBERS = {"zero": [0], "one": [1], "two": [2], "last": [-1]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("t = Trilu<upper=0>(x, k) e = EyeLike<k=1>(x) y = Add(t, e)", {"k": -1}),
        ('n = Shape(x) t = Tile(x, n) y = Pad<mode="edge">(t, p)', {"p": [2, -1, 0, 3]}),
        ("y = CumSum<exclusive=1, reverse=1>(x, axis)", {"axis": 0}),
        ("a, b = Split<num_outputs=2>(x) y = Concat<axis=0>(b, a)", {}),
        ("r = Round(x) y = ArgMax<select_last_index=1>(r)", {}),
        ("r = Round(x) v, y = TopK<largest=0>(r, two)", {}),
        ("i = ArgMax<axis=1>(x) y = GatherND<batch_dims=1>(x, i)", {}),
        ("i = ArgMax(x) u = ReduceLogSumExp(x, zero) y = ScatterElements(x, i, u)", {}),
        ("s = SplitToSequence<axis=1>(x, k) a = SequenceAt(s, l) y = Neg(a)", {"k": 3, "l": -1}),
    ],
)
def test_operators_at_dynamic_lengths(body, constants):
    proto = model("float[n,4] x", body, **NUMBERS, **constants)
    check(proto, sizes=LENGTHS)


@pytest.mark.parametrize(
    "body", ["y = ReverseSequence(x, n)", "y = TensorScatter<axis=1>(x, x, n)"]
)
def test_a_count_cant_be_negative(body):
    with pytest.raises(ModelError, match="out of range"):
        import_model(model("float[2,2] x", body, opset=24, n=[0, -1]))


def test_empty_tensors():
    body = """c = Concat<axis=0>(x, e) s = ReduceSum(c, zero) m = ReduceMax(c, zero)
        none = Slice(x, one, zero) g = Gather(x, i) z = Add(none, g) y = Concat<axis=0>(s, m, z)"""
    empties = {"e": np.zeros((0, 4), np.float32), "i": np.zeros(0, np.int64)}
    check(model("float[n,4] x", body, "y, z", **NUMBERS, **empties), sizes=[{"n": 0}, {"n": 2}])


@pytest.mark.parametrize("is_folded", [False, True])
def test_integer_division_rounds_toward_zero(is_folded):
    values = {"a": np.int64([7, -7, 7, -7, -1, 2**62 + 1]), "b": np.int64([2, 2, -2, -2, 3, 1])}
    body = "q = Div(a, b) r = Mod(a, b) t = Mod<fmod=1>(a, b) y = Concat<axis=0>(q, r, t)"
    if is_folded:
        y = import_model(model("", body, **values)).outputs["y"].value
    else:
        y = compile_model(model("int64[6] a, int64[6] b", body)).run(values)["y"]
    expected = [[3, -3, -3, 3, 0, 2**62 + 1], [1, 1, -1, -1, 2, 0], [1, -1, 1, -1, -1, 0]]
    assert y.reshape(3, 6).tolist() == expected


def test_a_backward_slice_starts_no_earlier_than_the_first_element():
    proto = model("", "y = Slice(x, a, b, zero, last)", x=[5, 6], a=[-9], b=[-99], **NUMBERS)
    assert import_model(proto).outputs["y"].value.tolist() == [5]


@pytest.mark.parametrize("body", ["y = GatherND(x, i)", "y = ScatterND(x, i, u)"])
def test_each_index_of_a_row_is_checked(body):
    proto = model("float[3,4] x, int64[2,2] i", body, u=(2,))
    compiled = check(proto, {"i": np.int64([[-1, -4], [2, 0]])})
    with pytest.raises(TensorcError, match="out of bounds"):
        compiled.run({"x": np.zeros((3, 4), np.float32), "i": np.int64([[0, 4], [0, 0]])})


@pytest.mark.parametrize("start", [1, -3])
def test_a_slice_of_one_element_broadcasts(start):
    proto = model("float[n] x", "s = Slice(x, a, b) y = Mul(s, x)", a=[start], b=[start + 1])
    check(proto, sizes=[{"n": 3}, {"n": 9}])


def test_parts_must_make_up_the_whole():
    compiled = compile_model(model("float[n] x", "y, z = Split(x)", opset=13))
    assert compiled.run({"x": np.float32([1, 2, 3, 4])})["y"].tolist() == [1, 2]
    with pytest.raises(TensorcError):
        compiled.run({"x": np.float32([1, 2, 3])})


def test_a_dynamic_length_of_one_is_never_left_unexpanded():
    compiled = compile_model(model("float[n] x, float[m] z", "s = Shape(z) y = Expand(x, s)"))
    with pytest.raises(TensorcError):
        compiled.run({"x": np.zeros(1, np.float32), "z": np.zeros(3, np.float32)})


@pytest.mark.parametrize(
    ("body", "valid", "invalid"),
    [
        ("a = Sub(s, two) l = Concat<axis=0>(a, s) y, z = Split(x, l)", [2], [1, 3]),
        ("a = Sub(s, two) l = Concat<axis=0>(a, two) z, y = Split(x, l)", [2, 3], [1]),
        ("y = Expand(row, s)", [1, 3], [0, 2, 4]),
        ("a = Sub(s, two) e = Expand(one, a) y = ReduceSum(e)", [2, 4], [1]),
        ("p = Concat<axis=0>(last, last) e = Pad(x, p) y = ReduceSum(e)", [2, 4], [1]),
    ],
)
def test_a_run_is_refused_just_where_a_size_is_invalid(body, valid, invalid):
    proto = model("float[n] x", f"s = Shape(x) {body}", row=(3,), **NUMBERS)
    compiled = compile_model(proto)
    for n in valid:
        x = np.arange(n, dtype=np.float32)
        wanted = x[1:-1].sum(keepdims=True) if "Pad" in body else reference(proto, {"x": x})["y"]
        np.testing.assert_array_equal(compiled.run({"x": x})["y"], wanted)
    for n in invalid:
        with pytest.raises(TensorcError, match=f"n is {n}"):
            compiled.run({"x": np.zeros(n, np.float32)})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Expand(row, s)", "the node 'Expand_1' needs lengths that fit together, but n is 2"),
        ("a = Sub(s, three) l = Concat<axis=0>(a, three) z, y = Split(x, l)", "n - 3 can't be neg"),
    ],
)
def test_a_refusal_spells_no_formula_of_cases(body, message):
    compiled = compile_model(model("float[n] x", f"s = Shape(x) {body}", row=(3,), three=[3]))
    with pytest.raises(TensorcError, match=message):
        compiled.run({"x": np.zeros(2, np.float32)})


def test_a_large_multiple_of_a_length_wraps_in_int32():
    body = "s = Shape(x) a = Mul(s, big) z = Cast<to=6>(a) c = Cast<to=7>(z) y = Div(c, big)"
    check(model("float[n] x", body, "y, z", big=[2**30]), sizes=[{"n": 1}, {"n": 2}, {"n": 5}])


def test_a_length_beside_the_largest_int32_wraps():
    body = "s = Shape(x) n = Cast<to=6>(s) z = Add(n, big) y = Cast<to=7>(z)"
    check(model("float[n] x", body, big=np.int32([2**31 - 2])), sizes=[{"n": 1}, {"n": 2}])


def test_a_length_meets_the_largest_int64_without_overflow():
    body = """s = Shape(x) d = Sub(s, five) y = Less(d, most) r = Mod(d, most)
        c = Less(s, five) w = Where(c, s, most) end = Min(w, s) z = Slice(x, zero, end)"""
    proto = model("float[n] x", body, "y, r, z", zero=[0], five=[5], most=[2**63 - 1])
    check(proto, sizes=[{"n": 3}, {"n": 9}])


@pytest.mark.parametrize("step", [2**63 - 1, -(2**63)])
def test_a_slice_with_an_endless_step_takes_one_element(step):
    proto = model("float[n] x", "y = Slice(x, one, step, , step)", one=[1], step=[step])
    check(proto, sizes=[{"n": 0}, {"n": 1}, {"n": 3}])


def test_no_part_has_a_negative_length():
    with pytest.raises(ModelError, match="have a negative one"):
        import_model(model("float[3] x", "y, z = Split(x, lengths)", lengths=[-1, 3]))


def test_a_rank_cant_depend_on_a_dynamic_dimension():
    with pytest.raises(ModelError, match="the rank depends on a dynamic dimension"):
        import_model(model("float[n,1] x", "y = Squeeze(x)"))


@pytest.mark.parametrize(
    ("equation", "inputs", "op"),
    [
        ("bqhd,bkhd->bhqk", "float[2,n,3,4] a, float[2,5,3,4] b", "matmul"),
        ("...ij,...j", "float[n,1,3,4] a, float[2,4] b", "einsum"),
    ],
)
def test_einsum_is_a_product_of_matrices_where_it_can_be(equation, inputs, op):
    proto = model(inputs, f'y = Einsum<equation="{equation}">(a, b)')
    assert op in ops_of(import_model(proto))
    check(proto)


def test_a_folded_sum_of_halves_accumulates_in_float32():
    proto = model("", "h = Cast<to=16>(x) y = ReduceSum(h)", x=np.ones(1024, np.float32))
    assert import_model(proto).outputs["y"].value.tolist() == [1024]


@pytest.mark.parametrize(
    ("inputs", "x", "exponent"),
    [
        ("float16[2] x, float[2] e", np.float16([2, -1]), np.float32([15.003, 2.0001])),
        ("float[2] x, int64[2] e", np.float32([-1, 2]), np.int64([2**24 + 1, 3])),
    ],
)
def test_an_exponent_is_not_rounded_to_the_dtype_of_the_base(inputs, x, exponent):
    check(model(inputs, "y = Pow(x, e)"), {"x": x, "e": exponent})


@pytest.mark.parametrize("exponent", [2, 2.0])
def test_an_exponent_that_the_base_s_dtype_holds_needs_no_cast(exponent):
    graph = import_model(model("float16[2] x", "y = Pow(x, e)", e=exponent))
    assert ops_of(graph) == ["power"]
