"""The scripts and the scan have loops of their own for a GPU."""

import pytest

from support.onnx_graphs import assert_outputs_close, compile_model, model, random_inputs, reference


@pytest.mark.slow
def test_scripts_agree_with_the_reference(target):
    body = """s, h = GRU<hidden_size=5>(x, w, r) v, i = TopK(s, k)
        y = ScatterElements<axis=3, reduction="add">(s, i, v)"""
    proto = model("float[t,n,4] x", body, "y, h, i", w=(1, 15, 4), r=(1, 15, 5), k=[2])
    inputs = random_inputs(proto, {"t": 3, "n": 2})
    assert_outputs_close(compile_model(proto, target=target).run(inputs), reference(proto, inputs))
