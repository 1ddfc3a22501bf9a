"""RNN, GRU and LSTM, which are scans."""

import numpy as np
import pytest

from tensorc import ArgumentError

from support.onnx_graphs import assert_outputs_close, check, compile_model, model, random_inputs
from support.onnx_runtime import check_against_runtime


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def layer(op, attrs, inputs, optional="", hidden=3):
    gates, count = {"RNN": 1, "GRU": 3, "LSTM": 4}[op], 1 + ("bidirectional" in attrs)
    rows, random = gates * hidden, np.random.default_rng(0)
    shapes = {"w": (count, rows, 4), "r": (count, rows, hidden), "b": (count, 2 * rows)}
    shapes |= {"p": (count, 3 * hidden)} if optional.endswith(", p") else {}
    weights = {name: np.float32(random.normal(0, hidden**-0.5, n)) for name, n in shapes.items()}
    outputs = "y, h, c" if op == "LSTM" else "y, h"
    body = f"{outputs} = {op}<hidden_size={hidden}, {attrs}>(x, w, r, b{optional})"
    return model(inputs, body, outputs, **weights)


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("LSTM", 'direction="reverse", clip=0.7, input_forget=1'),
        slow("GRU", 'activations=["Sigmoid","LeakyRelu"], activation_alpha=[0.3]'),
        slow("GRU", 'direction="bidirectional", linear_before_reset=1'),
        slow("RNN", 'direction="bidirectional", activations=["Relu","Softsign"]'),
    ],
)
def test_a_recurrence_stops_at_each_sequence_s_length(op, attrs):
    proto = layer(op, attrs, "float[t,4,4] x, int32[4] lengths", ", lengths")
    check_against_runtime(proto, {"lengths": np.int32([3, 2, 0, 1])}, sizes=[{"t": 3}, {"t": 5}])


def test_a_length_outside_the_sequence_fails_the_run():
    proto = layer("RNN", 'direction="forward"', "float[2,1,4] x, int32[1] lengths", ", lengths")
    compiled = compile_model(proto)
    for length in (-1, 3):
        with pytest.raises(ArgumentError, match="out of bounds"):
            compiled.run(random_inputs(proto) | {"lengths": np.int32([length])})


@pytest.mark.parametrize("op", ["GRU", slow("LSTM")])
def test_one_kernel_takes_any_length_and_batch(op):
    proto = layer(op, 'direction="forward"', "float[t,n,4] x", hidden=70)
    sizes = [{"t": 1, "n": 1}, {"t": 300, "n": 2}, {"t": 4, "n": 41}]
    check_against_runtime(proto, sizes=sizes)


def test_no_steps_leave_the_first_states():
    proto = layer("RNN", 'direction="reverse"', "float[t,2,4] x, float[1,2,3] first", ", , first")
    inputs = random_inputs(proto, {"t": 0})
    expected = {"y": np.zeros((0, 1, 2, 3), np.float32), "h": inputs["first"]}
    assert_outputs_close(compile_model(proto).run(inputs), expected)


@pytest.mark.slow
def test_the_batch_may_come_first():
    check(layer("GRU", "layout=1", "float[2,t,4] x"), sizes={"t": 5})


@pytest.mark.slow
def test_an_empty_sequence_ends_with_states_of_zero():
    inputs = "float[2,2,4] x, int32[2] lengths, float[2,2,3] first"
    proto = layer("LSTM", 'direction="bidirectional"', inputs, ", lengths, first, first, p")
    check_against_runtime(proto, {"lengths": np.int32([0, 1])})
