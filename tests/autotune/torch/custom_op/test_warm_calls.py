"""A warm call skips the dispatcher, but only when nothing could tell."""

import sys

import numpy as np
import pytest

import autotune
import ops
import registry
import tensorc
from registry import defop, jit
from registry.operator import Operator, observing
from tensorc import ArgumentError, te

from support.requirements import framework

torch = framework("torch")
close = torch.testing.assert_close

FACTOR = 2.0


@jit
def scaled(x, by: float, shift: int = 0):
    return x[shift:] * by * FACTOR, x.sum(0)


@pytest.fixture
def cold(monkeypatch):
    """Lists the operators of the calls that went through Python."""
    calls, call = [], Operator.call_repeatably
    monkeypatch.setattr(
        Operator, "call_repeatably", lambda op, *args: calls.append(op.name) or call(op, *args)
    )
    return calls


@pytest.fixture
def add():
    """An op that is warm for two vectors of three floats."""
    op = autotune.torch_op(ops.add)
    op(torch.ones(3), torch.ones(3))
    return op


def linear(x, w, bias=None, residual=0):
    return torch.nn.functional.linear(x, w, bias).relu() + residual


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "shapes", [[(2, 6), (5, 6), (5,)], [(3, 2, 6), (5, 6), (5,)], [(2, 6), (5, 6), None, (2, 5)]]
)
def test_a_layer_is_checked_once(shapes, mode, cold, monkeypatch):
    dense = autotune.torch_op(ops.dense)
    for function in (dense, torch.ops.autotune.ops_dense, None):
        if function is None:  # The op itself needs no dispatcher now.
            monkeypatch.setattr(function := dense, "_op", None)
        args = [shape and torch.randn(shape) for shape in shapes]
        args[1] = torch.nn.Parameter(args[1])
        with mode():
            close(function(*args, activation="relu"), linear(*args))
    assert cold == ["dense"]


def test_attrs_that_the_dispatcher_rewrites_are_warm(cold, monkeypatch):
    total, x = autotune.torch_op(ops.sum), torch.randn(3, 4)
    spellings = [{"axis": 1}, {"axis": (1,), "keepdims": False}, {"axis": 0}]
    for attrs in spellings:
        total(x, **attrs)
    monkeypatch.setattr(total, "_op", None)
    for attrs, axis in zip(spellings, (1, 1, 0), strict=True):
        close(total(x, **attrs), x.sum(axis))
    assert cold == ["sum"] * 2


def test_a_float_may_vary_and_a_number_that_is_compiled_in_may_not(cold):
    op, x = autotune.torch_op(scaled), torch.randn(4, 3)
    for by, shift in [(0.5, 1), (3.0, 1), (3.0, 2), (-1.0, 1)]:
        close(op(x, by, shift), (x[shift:] * by * 2, x.sum(0)))
    assert len(cold) == 2

    power = autotune.torch_op(jit(lambda x, n=1.0: x * x if n > 2 else x + 1, name="branches"))
    for n in (3.0, 1.0, 3.0):
        close(power(x, n), x * x if n > 2 else x + 1)


def test_a_tensor_that_is_given_twice_fills_two_places(cold):
    subtract, x, y = autotune.torch_op(ops.subtract), torch.randn(3), torch.randn(3)
    for pair in [(x, x), (x, y), (y, x), (y, y)]:
        close(subtract(*pair), pair[0] - pair[1])
    assert len(cold) == 1


def test_strides_and_dtypes_are_checked(add, cold):
    square, row = torch.randn(4, 4), torch.randn(4)
    views = [square, square.T, row.expand(4, 4), torch.randn(4, 8)[:, 3:7], square.double()]
    for x in views * 2:
        close(add(x, row.to(x.dtype)), x + row)
    assert len(cold) == len(views)


def test_a_large_view_is_read_in_place_once_it_has_a_kernel(add, cold):
    ones = torch.ones(600, 512)
    for start in (0, 3, 7):
        x = torch.randn(600, 520)[:, start : start + 512]
        close(add(x, ones), x + 1)
    assert len(cold) == 1


def test_memory_that_a_kernel_cannot_read_is_noticed(add):
    one, freed = torch.ones(3), torch.ones(5)[2:]
    freed.untyped_storage().resize_(0)
    with pytest.raises(ArgumentError, match="no memory"):
        add(freed, one)
    view = torch.ones(3, 3).T
    add(view, one)
    view.untyped_storage().resize_(0)
    with pytest.raises(ArgumentError, match="no memory"):
        add(view, one)
    assert add(torch._efficientzerotensor(3), one).tolist() == [1] * 3
    unaligned = torch.frombuffer(
        bytearray(b"\0" + one.numpy().tobytes()), dtype=one.dtype, offset=1
    )
    assert add(unaligned, one).tolist() == [2] * 3
    assert add(torch._neg_view(one), one).tolist() == [0] * 3
    assert add(one.to("meta"), one.to("meta")).is_meta
    assert add(torch.ones(0), torch.ones(0)).shape == (0,)


def test_a_list_that_changes_after_the_call_leaves_its_gradient_alone():
    total = autotune.torch_op(ops.sum)
    for _ in range(2):
        x, axis = torch.ones(2, 2, requires_grad=True), [0]
        y = total(x, axis=axis)
        axis[0] = 1
        y.backward(torch.tensor([1.0, 2.0]))
        assert x.grad.tolist() == [[1, 2], [1, 2]]


def test_inference_tensors_get_no_history_outside_inference_mode(add):
    with torch.inference_mode():
        x = torch.ones(3, requires_grad=True)
    assert [add(x, x).requires_grad for _ in range(2)] == [False] * 2


def test_a_kernels_error_is_raised():
    take, table = autotune.torch_op(ops.take), torch.randn(4, 2)
    close(take(table, torch.tensor([1])), table[1:2])
    with pytest.raises(ArgumentError):
        take(table, torch.tensor([4]))


def test_a_call_keeps_no_reference(add):
    x = torch.ones(3)
    before = sys.getrefcount(x)
    y = add(x, x)
    assert (sys.getrefcount(x), sys.getrefcount(y)) == (before, sys.getrefcount(torch.ones(3)) + 1)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_whatever_watches_calls_sees_a_warm_one(add):
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils._python_dispatch import TorchDispatchMode

    x, seen = torch.ones(3), []

    def watch(self, function, types, args=(), kwargs=None):
        seen.append(str(function))
        return function(*args, **kwargs or {})

    class Subclass(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, *rest, **named):
            seen.append(str(function))
            return super().__torch_function__(function, *rest, **named)

    for base, method in [
        (TorchDispatchMode, "__torch_dispatch__"),
        (torch.overrides.TorchFunctionMode, "__torch_function__"),
    ]:
        with type("Mode", (base,), {method: watch})():
            add(x, x)
    add(x.as_subclass(Subclass), x)
    assert seen.count("autotune.ops_add.default") == 3

    with torch.profiler.profile() as profile:
        add(x, x)
    assert "autotune::ops_add" in [event.name for event in profile.events()]
    tracers = [lambda f, x: make_fx(f)(x), lambda f, _: torch.fx.symbolic_trace(f)]
    for trace in tracers + ([torch.jit.trace] if hasattr(torch.jit, "trace") else []):
        assert trace(lambda v: add(v, v), x)(x * 2).tolist() == [4] * 3


def test_a_recording_counts_every_call(add):
    calls = []
    with observing(lambda op, *_: calls.append(op.name)):
        for _ in range(3):
            add(torch.ones(3), torch.ones(3))
    assert calls == ["add"] * 3


def test_new_records_and_thread_counts_are_noticed(add, cold, tmp_path):
    x = torch.ones(3)
    registry.use_database(tmp_path / "other.db")
    add(x, x)
    tensorc.set_num_threads(tensorc.get_num_threads() + 1)
    try:
        add(x, x)
    finally:
        tensorc.set_num_threads(None)
    assert len(cold) == 2


def test_a_captured_variable_is_noticed(monkeypatch):
    rows = 2
    op, x = autotune.torch_op(jit(lambda x: x[:rows] * FACTOR, name="head")), torch.ones(4)
    assert [op(x).tolist() for _ in range(2)] == [[2, 2]] * 2
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert op(x).tolist() == [3, 3]
    rows = 3
    assert op(x).tolist() == [3, 3, 3]


def test_a_prepare_that_reads_values_runs_each_time():
    def prepare(inputs, out, attrs):
        is_real = inputs and isinstance(inputs[0], np.ndarray)
        return inputs, {"sign": int(np.sign(inputs[0][0]))} if is_real else attrs

    @defop("signed", attrs=["sign"], sign=[1, -1], options={"prepare": prepare})
    def signed(sign):
        X = te.placeholder((te.size_var("N"),), "float32", "X")
        return [X, te.compute(X.shape, lambda i: X[i] * sign, "Y")]

    op = autotune.torch_op(signed)
    assert [op(torch.tensor([x])).item() for x in (2.0, 2.0, -3.0)] == [2, 2, 3]
