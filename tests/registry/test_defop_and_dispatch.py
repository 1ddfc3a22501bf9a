"""Defining operators and calling them."""

import numpy as np
import pytest

import ops
from registry import AllTypes, assign_by_req, defop, get_config, reduce_axes, with_constants
from registry.errors import OperatorError
from tensorc import ArgumentError, Target, TargetError, te


def elementwise(function, *dtypes, rank=1):
    shape = [te.size_var(f"n{d}") for d in range(rank)]
    inputs = [te.placeholder(shape, dtype, f"X{i}") for i, dtype in enumerate(dtypes)]
    Y = te.compute(shape, lambda *i: function(*[X[i] for X in inputs]), name="Y")
    return te.create_schedule(Y.op), [*inputs, Y]


def test_dtypes_and_ranks_pick_the_variant_which_is_built_on_first_use():
    ran = set()

    @defop(name="twice", dtype=AllTypes, rank=[0, 1, 2])
    def twice(dtype, rank):
        ran.add(dtype)
        return elementwise(lambda x: x * 2, dtype, rank=rank)

    assert not ran
    for x in (np.array(3, np.int8), np.arange(6, dtype=np.uint64).reshape(2, 3)):
        y = twice(x)
        assert y.dtype == x.dtype
        np.testing.assert_array_equal(y, x * 2)
    assert ran == {"int8", "uint64"}
    with pytest.raises(ArgumentError, match=r"twice can't take \(1-d bool\)"):
        twice(np.ones(2, bool))
    with pytest.raises(ArgumentError, match=r"can't take \(list\)"):
        twice([1.0])


def test_attrs_default_to_the_first_value_and_may_be_unlisted():
    @defop(name="every", attrs=["step"], attrs_valid=lambda step: step > 0, step=[2, 3])
    def every(step):
        n = te.size_var("n")
        X = te.placeholder((n,), name="X")
        Y = te.compute(((n + step - 1) // step,), lambda i: X[i * step], name="Y")
        return te.create_schedule(Y.op), [X, Y]

    x = np.arange(11, dtype=np.float32)
    np.testing.assert_array_equal(every(x), x[::2])
    np.testing.assert_array_equal(every(x, step=np.int64(5)), x[::5])
    with pytest.raises(ArgumentError, match="no variant with step=0"):
        every(x, step=0)


def test_an_optional_axis_is_left_out_of_the_params_while_it_has_its_default(private_catalog):
    @defop(name="times", attrs=["by"], options={"optional": ["by"]}, dtype="float32", by=[1, 2])
    def times(dtype, by):
        return elementwise(lambda x: x * by, dtype)

    x = np.arange(3, dtype=np.float32)
    for attrs, stated in [({}, {}), ({"by": 1}, {}), ({"by": 2}, {"by": 2})]:
        np.testing.assert_array_equal(times(x, **attrs), x * attrs.get("by", 1))
        assert times.resolve_call([x], None, attrs)[0].params == {"dtype": "float32", **stated}


def test_the_error_for_a_bad_attr_says_what_is_valid():
    x = np.ones((2, 8), np.float32)
    with pytest.raises(ArgumentError, match=r"lists activation: None, relu, gelu[\w, ]*\)") as info:
        ops.dense(x, x, activation="swish")
    assert "any other" not in str(info.value)
    with pytest.raises(ArgumentError, match=r"lists out_dtype: .*\n  out_dtype: The result's"):
        ops.gemm(x, x, trans_b=True, out_dtype="int8")


def test_an_array_that_is_passed_by_name_is_refused_with_advice():
    x, row = np.ones((2, 8), np.float32), np.ones(8, np.float32)
    with pytest.raises(ArgumentError, match="as gamma=; pass the inputs by position"):
        ops.layer_norm(x, gamma=row, beta=row)
    with pytest.raises(ArgumentError, match="as w=; pass the inputs by position"):
        ops.dense(x, w=x)
    with pytest.raises(ArgumentError, match="as x=; pass the inputs by position"):
        ops.softmax(x=x)


def test_an_array_as_the_value_of_an_axis_is_told_what_a_value_may_be():
    x, row = np.ones((2, 8), np.float32), np.ones(8, np.float32)
    with pytest.raises(ArgumentError, match="eps must be a number"):
        ops.layer_norm(x, row, row, eps=row)
    with pytest.raises(ArgumentError, match="scale must be a number"):
        defop(name="scaled", scale=[row])


def test_the_first_algorithm_sets_an_attrs_default():
    @defop(name="scaled", attrs=["by"], by=[1, 2])
    def by_product(by):
        return elementwise(lambda x: x * by, "float32")

    @defop(name="scaled", attrs=["by"], by=[2, 3])
    def by_quotient(by):
        return elementwise(lambda x: x / (1 / by), "float32")

    assert list(by_product(np.float32([5]))) == [5]


def test_an_empty_out_is_refused():
    a = np.ones((2, 2), np.float32)
    for out in ([], ()):
        with pytest.raises(ArgumentError, match="out= needs an array for each output"):
            ops.dot(a, a, out=out)


def test_an_axis_that_arguments_cant_tell_apart_is_never_guessed(private_catalog):
    @defop(name="shift", by=[1, 2])
    def shift(by):
        return elementwise(lambda x: x + by, "float32")

    x = np.zeros(2, np.float32)
    with pytest.raises(OperatorError, match="pass by=1, or list that axis in attrs"):
        shift(x)
    assert list(shift(x, by=2)) == [2, 2]


def test_scalars_and_several_outputs():
    @defop(name="both")
    def both():
        n, scale = te.size_var("n"), te.var("scale", "float32")
        X = te.placeholder((n,), name="X")
        up, down = te.compute((n,), lambda i: (X[i] * scale, X[i] / scale))
        return te.create_schedule(up.op), [up, X, scale, down]

    x = np.float32([2, 4])
    assert [list(y) for y in both(x, 2.0)] == [[4, 8], [1, 2]]
    out = np.empty_like(x), np.empty_like(x)
    assert both(x, 0.5, out=out) is out
    assert [list(y) for y in out] == [[1, 2], [4, 8]]


def test_out_is_needed_where_the_inputs_leave_its_shape_open():
    @defop(name="head")
    def head():
        X = te.placeholder((te.size_var("n"),), name="X")
        Y = te.compute((te.size_var("m"),), lambda i: X[i], name="Y")
        return te.create_schedule(Y.op), [X, Y]

    x = np.float32([1, 2, 3])
    with pytest.raises(ArgumentError, match="pass out=, since the inputs don't fix m"):
        head(x)
    assert list(head(x, out=np.empty(2, np.float32))) == [1, 2]
    with pytest.raises(ArgumentError, match="outside its shape"):
        head(x, out=np.empty(4, np.float32))


def test_auto_broadcast_with_shared_sizes():
    @defop(name="add_shared", auto_broadcast=True)
    def add_shared():
        s, args = elementwise(lambda a, b: a + b, "float32", "float32", rank=2)
        s[args[-1]].vectorize(args[-1].op.axis[1])
        return s, args

    rng = np.random.default_rng(0)
    for left, right in [((3, 1), (1, 19)), ((3, 19), (1, 1)), ((3, 19), (3, 19)), ((0, 1), (1, 2))]:
        a, b = rng.random(left, np.float32), rng.random(right, np.float32)
        np.testing.assert_array_equal(add_shared(a, b), a + b)
    with pytest.raises(ArgumentError, match="1 or 3"):
        add_shared(np.ones((3, 2), np.float32), np.ones((2, 2), np.float32))


def test_auto_broadcast_with_a_size_for_every_dimension():
    @defop(name="add_apart", auto_broadcast=True)
    def add_apart():
        A, B = (te.placeholder([te.size_var(), te.size_var()], name=name) for name in "AB")
        C = te.compute([te.size_var(), te.size_var()], lambda *i: A[i] + B[i], name="C")
        return te.create_schedule(C.op), [A, B, C]

    a, b = np.float32([[1], [2]]), np.float32([[10, 20, 30]])
    np.testing.assert_array_equal(add_apart(a, b, out=np.empty((2, 3), np.float32)), a + b)
    with pytest.raises(ArgumentError, match="outside its shape"):
        add_apart(a, b, out=np.empty((3, 3), np.float32))


@pytest.mark.parametrize("req", ["kWriteTo", "kAddTo"])
def test_reduce_axes_and_assign_by_req(req):
    @defop(name="total", attrs=["req"], req=["kWriteTo", "kAddTo"])
    def total(req):
        X = te.placeholder([te.size_var() for _ in range(3)], "int8", "X")
        old, new = assign_by_req(reduce_axes(X, [1, 0, 1], te.sum, "int32"), req, "float32")
        return te.create_schedule(new.op), [X, old, new]

    y = total(np.full((3, 2, 5), 100, np.int8), np.ones(2, np.int32), req=req)
    assert y.dtype == np.float32 and list(y) == [1500 + (req == "kAddTo")] * 2


def test_an_untuned_call_is_a_fallback_and_shares_one_kernel_among_shapes():
    seen = []

    @defop(name="plus_one")
    def plus_one(fallback):
        seen.append((fallback, get_config().is_fallback, Target.current()))
        return elementwise(lambda x: x + 1, "float32")

    kernels = {plus_one.kernel(np.zeros(n, np.float32)) for n in range(5)}
    assert len(kernels) == 1
    assert set(seen) == {(True, True, Target("cpu"))}
    y = np.empty(3, np.float32)
    kernels.pop()(np.zeros(3, np.float32), y)
    assert list(y) == [1, 1, 1]


def test_a_users_dot_is_not_mixed_with_ours():
    @defop(name="dot")
    def dot():
        return elementwise(lambda a, b: a * b, "float32", "float32", rank=2)

    a = np.full((2, 2), 3, np.float32)
    assert (dot(a, a)[0, 0], ops.dot(a, a)[0, 0]) == (9, 18)


def test_templates_of_one_name_merge_and_a_redefinition_replaces():
    def define(amount):
        @defop(name="merged")
        def first():
            return elementwise(lambda x: x + amount, "float32")

        return first

    old = define(1)

    @defop(name="merged", target="gpu")
    def on_gpu():
        raise AssertionError("a CPU call must not run this")

    assert on_gpu is old
    new, x = define(2), np.zeros(1, np.float32)
    assert (old(x)[0], new(x)[0]) == (1, 2)
    assert [template.name for template in new.templates] == ["first", "on_gpu"]


def test_a_template_is_the_default_for_the_shapes_that_it_suits():
    @defop(name="by_size")
    def any_size():
        return elementwise(lambda x: x + 1, "float32")

    @defop(name="by_size", options={"suits": lambda values: values["n0"] < 4})
    def short():
        return elementwise(lambda x: 1 + x, "float32")

    used = [short.explain(np.zeros(n, np.float32)).split("template: ")[1] for n in (3, 4, 1)]
    assert [text.split()[0] for text in used] == ["short", "any_size", "short"]
    searched = [list(short.resolve_sizes({"n0": n}, Target())[0].templates) for n in (3, 4)]
    assert searched == [["short", "any_size"], ["any_size"]]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"out": [1]}, "an axis can't be called 'out'"),
        ({"dtype": []}, "has no values"),
        ({"attrs": ["step"]}, "isn't an axis"),
        ({"target": "tpu"}, "the target 'tpu'"),
        ({"options": {"fast": True}}, "unknown options"),
        ({"step": [1]}, "must take the axes"),
    ],
)
def test_a_bad_definition_is_refused(keywords, message):
    with pytest.raises(OperatorError, match=message):
        defop(name="bad", **keywords)(lambda: None)


def test_a_bad_template_is_refused_at_the_first_call():
    x = np.zeros(1, np.float32)
    with pytest.raises(OperatorError, match=r"must return \(schedule, \[arguments\]\)"):
        defop(name="returns_nothing")(lambda: None)(x)
    with pytest.raises(OperatorError, match="'n0' names both an axis and a size"):
        defop(name="clash", n0=[1])(lambda n0: elementwise(abs, "float32"))(x)
    with pytest.raises(TargetError, match="no template for cpu, only for cuda"):
        defop(name="elsewhere", target="cuda")(lambda: None)(x)


def test_prepare_runs_once_for_a_call_and_for_constants():
    seen = []

    def twice(inputs, out, attrs):
        seen.append(inputs)
        return [inputs[0], inputs[0]], attrs

    @defop(name="prepared", options={"prepare": twice})
    def prepared():
        return elementwise(lambda a, b: a + b, "float32", "float32")

    x, y = np.ones(2, np.float32), np.zeros(2, np.float32)
    assert list(prepared(x)) == [2, 2] and len(seen) == 1
    with_constants(prepared, [1], x)(x * 3, y)
    assert list(y) == [4, 4] and len(seen) == 2


def test_auto_broadcast_covers_the_sizes_of_the_broadcast_option_and_the_others():
    @defop(name="plus", auto_broadcast=True, options={"broadcast": ["m"]})
    def plus():
        shape = te.size_var("m"), te.size_var("n")
        A, B = te.placeholder(shape, name="A"), te.placeholder(shape, name="B")
        C = te.compute(shape, lambda i, j: A[i, j] + B[i, j], name="C")
        return te.create_schedule(C.op), [A, B, C]

    assert plus(np.ones((1, 3), "f"), np.ones((2, 1), "f")).tolist() == [[2] * 3] * 2
