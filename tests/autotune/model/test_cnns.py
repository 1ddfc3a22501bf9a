"""A CNN's convolutions and pools run as built-in operators, in the layouts chosen for them."""

import pytest

from support.onnx_graphs import check, model


def test_a_cnn_with_a_dynamic_height_runs_in_blocks_of_channels():
    body = """
        a = Conv <pads = [1, 0, 1, 2], strides = [1, 2]> (x, stem, bias)
        b = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)
        c = Conv <pads = [1, 1, 1, 1], group = 15> (b, depthwise)
        d = Add (c, b)
        e = Relu (d)
        y = GlobalAveragePool (e)
    """
    weights = {"stem": (15, 3, 3, 3), "bias": (15,), "depthwise": (15, 1, 3, 3)}
    compiled = check(model("float[1,3,h,9] x", body, **weights), sizes=[{"h": 7}, {"h": 2}])
    *layers, _ = [call.variant for call in compiled._main.plan.calls]
    assert [one.op for one in layers] == ["conv2d", "max_pool2d", "conv2d"]
    assert layers[2].axes["layout"] in ("NCHW8c", "NCHW16c") and layers[2].axes["residual"]


@pytest.mark.slow
def test_a_model_in_nhwc_is_one_call():
    body = """
        a = Transpose <perm = [0, 3, 1, 2]> (x)
        b = Conv <dilations = [2, 1]> (a, w)
        c = Transpose <perm = [0, 2, 3, 1]> (b)
        y = Add (c, bias)
    """
    compiled = check(model("float[n,7,5,4] x", body, w=(6, 4, 3, 2), bias=(6,)))
    assert [call.variant.axes["layout"] for call in compiled._main.plan.calls] == ["NHWC"]
