"""These test the depthwise, grouped and pointwise convolutions, one kernel at several shapes."""

import numpy as np
import pytest

import ops
import registry
from tensorc import ArgumentError

from support.configs import check_configs, normal


def integers(*shape):
    return np.rint(normal(*shape) * 2)


def in_layout(x, layout, spare):
    if not layout.endswith("c"):
        return x if layout == "NCHW" else x.transpose(0, 2, 3, 1).copy()
    block = int(layout[4:-1])
    x = np.pad(x, [(0, 0), (0, -x.shape[1] % block), (0, 0), (0, 0)], constant_values=spare)
    return np.moveaxis(x.reshape(len(x), -1, block, *x.shape[2:]), 2, 4).copy()


def direct_sum(x, w, stride=1, padding=(0, 0, 0, 0), dilation=1, groups=1):
    x = np.pad(x, [(0, 0), (0, 0), padding[::2], padding[1::2]])
    spans = [dilation * (size - 1) + 1 for size in w.shape[2:]]
    views = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    views = views[:, :, ::stride, ::stride, ::dilation, ::dilation]
    parts = zip(np.split(views, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncyxrq,ocrq->noyx", *part) for part in parts], 1)


def untuned_kernel(inputs, attrs):
    variant, sizes = ops.conv2d.resolve_call(inputs, None, attrs)[:2]
    candidate = variant.default_for(sizes)
    return candidate.template.name, variant.compiled(candidate, None).kernel()


# As (N, H, W, KH, KW). The kernel is made for the first, and the others take its slow paths.
WINDOWS = [(2, 35, 19, 3, 3), (1, 4, 3, 3, 3), (1, 9, 22, 1, 3), (1, 8, 21, 2, 4)]
POINTS = [(2, 35, 19, 1, 1), (1, 1, 17, 1, 1), (1, 4, 4, 1, 1)]
UNEVEN = {"stride": 2, "padding": (0, 2, 1, 1)}


@pytest.mark.parametrize(
    ("template", "layout", "channels", "filters", "geometry"),
    [
        ("depthwise", "NCHW", 1, 1, {"groups": 11, **UNEVEN}),
        ("depthwise", "NHWC", 1, 1, {"groups": 19, "padding": (2, 2, 2, 2), "dilation": 2}),
        ("depthwise", "NCHW16c", 1, 1, {"groups": 19, **UNEVEN}),
        ("groups_of_4", "NCHW8c", 4, 4, {"groups": 3, "padding": (1, 1, 1, 1)}),
        ("constant_wide_groups", "NCHW16c", 5, 8, {"groups": 3, **UNEVEN}),
        ("constant_wide_groups", "NCHW", 12, 16, {"groups": 2}),
        ("pointwise", "NCHW8c", 43, 40, {}),
        ("pointwise", "NCHW16c", 19, 21, {}),
        ("pointwise", "NHWC", 19, 21, {}),
        ("pointwise", "NCHW", 19, 21, {}),
    ],
)
def test_a_kernel_is_exact_at_any_shape(template, layout, channels, filters, geometry):
    """Spare lanes hold NaN going in, and must hold 0 coming out."""
    groups, kernel = geometry.get("groups", 1), None
    for n, height, width, *window in POINTS if template == "pointwise" else WINDOWS:
        x, bias = integers(n, channels * groups, height, width), integers(filters * groups)
        w = integers(filters * groups, channels, *window)
        sums = direct_sum(x, w, **geometry) + bias[:, None, None]
        residual = integers(*sums.shape)
        expected = in_layout(np.clip(sums + residual, 0, 6), layout, 0)

        w = registry.constant(w.transpose(2, 3, 1, 0).copy() if layout == "NHWC" else w)
        inputs = in_layout(x, layout, np.nan), w, bias, in_layout(residual, layout, np.nan)
        if kernel is None:
            attrs = {"layout": layout, "activation": "relu6", **geometry}
            name, kernel = untuned_kernel(inputs, attrs)
            assert name == template
        out = np.full(expected.shape, np.nan, np.float32)
        kernel(*inputs, out)
        np.testing.assert_array_equal(out, expected)


def test_a_depthwise_kernel_refuses_larger_groups():
    x = normal(1, 2, 3, 3)
    _, kernel = untuned_kernel((x, normal(2, 1, 1, 1)), {"groups": 2})
    with pytest.raises(ArgumentError, match="C and F must be 1"):
        kernel(x, normal(4, 1, 1, 1), normal(1, 4, 3, 3))


SIZES = {"N": 1, "H": 13, "W": 12, "KH": 3, "KW": 3, "padding": 1, "bias": True}
POINTWISE = {"C": 20, "F": 24, "KH": 1, "KW": 1, "padding": 0, "constant": ["weights"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "values",
    [
        {"C": 1, "F": 1, "groups": 19, "dtype": "bfloat16"},
        {"C": 4, "F": 4, "groups": 5, "layout": "NHWC", "dtype": "float64"},
        {"C": 3, "F": 16, "groups": 2, "layout": "NCHW8c", "stride": 2},
        POINTWISE | {"layout": "NCHW8c", "dtype": "float16"},
    ],
    ids=str,
)
def test_configs_pass_the_tuners_checks(values):
    check_configs(ops.conv2d, SIZES | values, "cpu", count=3)
