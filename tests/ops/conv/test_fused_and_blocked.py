"""These test `conv2d`'s epilogue, its blocked layouts and its algorithms for constant weights."""

import numpy as np
import pytest

import ops
import registry
import tensorc
from registry.checking.problem import properties_of
from tensorc import ArgumentError, DefinitionError, Target, ir, nn, te

from support.configs import check_configs, normal


def integers(*shape):
    return np.rint(normal(*shape) * 2)


def direct_sum(x, w, stride=1, padding=0, dilation=1, groups=1):
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    spans = [dilation * (size - 1) + 1 for size in w.shape[2:]]
    views = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    views = views[:, :, ::stride, ::stride, ::dilation, ::dilation]
    parts = zip(np.split(views, groups, 1), np.split(w, groups), strict=True)
    sums = [np.einsum("ncyxrq,ocrq->noyx", *part, optimize=True) for part in parts]
    return np.concatenate(sums, 1)


def in_layout(x, layout, spare):
    if layout in ("NCHW", "NHWC"):
        return x if layout == "NCHW" else x.transpose(0, 2, 3, 1)
    block, (n, channels, height, width) = int(layout[4:-1]), x.shape
    blocked = np.full((n, -(-channels // block), height, width, block), spare, x.dtype)
    for c in range(channels):
        blocked[:, c // block, :, :, c % block] = x[:, c]
    return blocked


def check_fused(image, weights, template, constant, layout, out_layout=None, **geometry):
    """Spare lanes hold NaN going in, and must hold 0 coming out."""
    x, w, bias = integers(*image), integers(*weights), integers(weights[0])
    sums = direct_sum(x, w, **geometry)
    residual, result_layout = integers(*sums.shape), out_layout or layout
    expected = in_layout(np.maximum(sums + bias[:, None, None] + residual, 0), result_layout, 0)
    w = w.transpose(2, 3, 1, 0) if layout == "NHWC" else w
    inputs = in_layout(x, layout, np.nan), registry.constant(w) if constant else w
    attrs = {"bias": bias, "residual": in_layout(residual, result_layout, np.nan), **geometry}
    attrs |= {"activation": "relu", "layout": layout, "out_layout": out_layout}
    out = np.full(expected.shape, np.nan, np.float32)
    np.testing.assert_array_equal(ops.conv2d(*inputs, out=out, **attrs), expected)
    if template:
        assert ops.conv2d.resolve_call(inputs, None, attrs)[0].default.template.name == template


STRIDED = {"stride": 2, "padding": 1}
DILATED = {"dilation": 3, "padding": 4}
MOSTLY_PADDING = {"stride": 2, "padding": 7, "dilation": 3}  # Tiles skip some rows, or all.


@pytest.mark.parametrize(
    ("image", "weights", "template", "constant", "layouts", "geometry"),
    [
        ((2, 3, 5, 6), (7, 3, 3, 2), "nchw", False, ["NCHW"], {}),
        ((2, 19, 7, 9), (21, 19, 1, 1), "plain_panels", False, ["NCHW8c"], {"stride": 2}),
        ((2, 11, 13, 10), (37, 11, 3, 3), "plain_panels", False, ["NCHW"], STRIDED),
        ((1, 17, 27, 26), (19, 17, 3, 3), "plain_winograd_strided", False, ["NCHW"], STRIDED),
        ((1, 3, 9, 8), (9, 3, 5, 5), "few_channels", False, ["NHWC", "NCHW16c"], {"padding": 2}),
        ((1, 27, 5, 6), (15, 9, 2, 2), "panels", False, ["NCHW8c"], {"groups": 3, "dilation": 2}),
        (
            (2, 11, 9, 17),
            (11, 1, 3, 3),
            "depthwise",
            False,
            ["NCHW8c"],
            {"groups": 11, "padding": 1},
        ),
        ((1, 9, 31, 29), (130, 9, 1, 2), "constant_panels", True, ["NCHW"], {"stride": 3}),
        ((1, 9, 3, 4), (19, 9, 3, 2), "constant_panels", True, ["NCHW8c"], MOSTLY_PADDING),
        ((1, 18, 21, 18), (35, 18, 3, 3), "winograd_strided", True, ["NCHW"], STRIDED),
        ((2, 17, 27, 22), (19, 17, 3, 3), "winograd_4x4", True, ["NCHW8c"], {"padding": 1}),
        ((2, 17, 7, 8), (140, 17, 3, 3), "winograd_2x2", True, ["NCHW"], {}),
        ((1, 17, 19, 23), (9, 17, 3, 3), "winograd_4x4", True, ["NCHW8c", "NCHW"], DILATED),
        ((2, 16, 5, 19), (5, 16, 3, 4), "few_filters", True, ["NCHW8c"], STRIDED | DILATED),
    ],
)
def test_each_algorithm_fuses_its_epilogue(image, weights, template, constant, layouts, geometry):
    check_fused(image, weights, template, constant, *layouts, **geometry)


@pytest.mark.slow
@pytest.mark.parametrize("layouts", [["NHWC"], ["NCHW16c", "NCHW"], ["NCHW8c", "NCHW16c"]])
@pytest.mark.parametrize("filters", [1, 4, 16])
def test_few_filters_and_dilated_patches_take_each_layout(filters, layouts):
    template = "winograd_4x4" if filters == 16 else "few_filters"
    check_fused((2, 24, 10, 11), (filters, 24, 3, 3), template, True, *layouts, **DILATED)


@pytest.mark.slow
@pytest.mark.parametrize("out_layout", nn.LAYOUTS)
@pytest.mark.parametrize("layout", nn.LAYOUTS)
@pytest.mark.parametrize("stride", [1, 2])
def test_constant_weights_take_any_layout_to_any_other(stride, layout, out_layout):
    for image, filters in ((1, 17, 22, 19), 19), ((0, 17, 22, 19), 19), ((1, 33, 1, 2), 9):
        weights = filters, image[1], 3, 3
        check_fused(image, weights, None, True, layout, out_layout, stride=stride, padding=1)


def test_winograd_4x4_has_its_stated_error_and_is_exact_on_small_integers():
    x, w = normal(1, 128, 14, 14), normal(32, 128, 3, 3)
    expected = direct_sum(x, w, padding=1)
    error = np.abs(ops.conv2d(x, registry.constant(w), padding=1) - expected).max()
    assert error < 2e-5 * np.sqrt(np.mean(expected**2))

    rng = np.random.default_rng(0)
    shapes = (1, 512, 14, 14), (32, 512, 3, 3)
    x, w = (rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes)
    found = ops.conv2d(x, registry.constant(w), padding=1)
    np.testing.assert_array_equal(found, direct_sum(x, w, padding=1))


@pytest.mark.parametrize(
    ("batch", "side", "filters", "shared"),
    [(1, 20, 16, "panels"), (1, 28, 256, "panels"), (1, 28, 128, "chunks"), (8, 20, 512, "chunks")],
)
def test_winograd_shares_panels_where_chunks_are_too_few(batch, side, filters, shared):
    values = CONV | {"N": batch, "H": side, "W": side, "F": filters, "constant": ["weights"]}
    variant, sizes = ops.conv2d.resolve_sizes(values, Target("cpu -mcpu=haswell"))
    assert variant.default_values(variant.default.template, sizes)["threads"] == shared


def test_winograd_4x4_keeps_a_nan_to_the_squares_that_read_it():
    x, w = integers(1, 128, 14, 14), integers(32, 128, 3, 3)
    x[0, 5, 5, 7] = np.nan
    found, expected = ops.conv2d(x, registry.constant(w), padding=1), direct_sum(x, w, padding=1)
    assert np.isnan(found[:, :, 4:7, 6:9]).all()
    found[:, :, 4:8, 4:12] = expected[:, :, 4:8, 4:12]
    np.testing.assert_array_equal(found, expected)


CONV = {"N": 1, "C": 16, "H": 13, "W": 12, "F": 17, "KH": 3, "KW": 3, "padding": 1}
LEAKY = {"bias": True, "activation": "relu", "negative_slope": 0.1}
FUSED = {"bias": True, "residual": True, "activation": "silu"}


@pytest.mark.parametrize(
    "values", [{"KH": 1, "KW": 1}, {}, {"layout": "NCHW8c", "constant": ["weights"]}], ids=str
)
def test_the_panels_check_no_bounds_in_their_loops(values):
    """A check that the compiler can't prove away makes them four times as slow."""
    variant, sizes = ops.conv2d.resolve_sizes(CONV | {"stride": 2} | values, Target("cpu"))
    assert variant.default.template.name.endswith("_panels")
    function = variant.compiled(variant.default_for(sizes), None).function
    assert not ir.contains(function.body, ir.Trap)


def test_winograd_is_held_to_the_tolerance_of_a_direct_sum():
    variant, sizes = ops.conv2d.resolve_sizes(CONV | {"constant": ["weights"]}, Target("cpu"))
    properties = properties_of(variant, sizes)
    assert variant.default.template.name == "winograd_4x4"
    assert properties.is_exact and properties.is_monotone and properties.reduction_length == 16 * 9


@pytest.mark.parametrize(
    "values",
    [
        CONV | {"constant": ["weights"], "layout": "NCHW8c"},
        pytest.param(CONV | FUSED | {"constant": ["weights"]}, marks=pytest.mark.slow),
        pytest.param(
            CONV | FUSED | {"constant": ["weights"], "layout": "NHWC", "dtype": "float64"},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            CONV | LEAKY | {"constant": ["weights"], "dtype": "float16"}, marks=pytest.mark.slow
        ),
        pytest.param(
            CONV | FUSED | {"layout": "NCHW16c", "C": 1, "F": 1, "groups": 19, "dtype": "float16"},
            marks=pytest.mark.slow,
        ),
    ],
    ids=str,
)
def test_configs_pass_the_tuners_checks(values):
    check_configs(ops.conv2d, values, "cpu", count=1)


@pytest.mark.parametrize("slope", [-0.25, 2])
def test_a_negative_slope_makes_relu_leak(slope):
    x, w, residual = integers(1, 3, 4, 5), integers(9, 3, 1, 1), integers(1, 9, 4, 5)
    sums = direct_sum(x, w) + residual
    y = ops.conv2d(x, w, residual=residual, activation="relu", negative_slope=slope)
    np.testing.assert_array_equal(y, np.where(sums < 0, sums * slope, sums))


def test_a_whole_slope_shares_the_records_of_a_float():
    def params(slope):
        values = CONV | LEAKY | {"negative_slope": slope}
        return repr(ops.conv2d.resolve_sizes(values, Target("cpu"))[0].params)

    assert params(2) == params(np.int64(2)) == params(2.0)


@pytest.mark.parametrize(
    ("activation", "slope"), [("silu", 0.25), (None, 0.25), ("relu", np.inf), ("relu", True)]
)
def test_a_slope_is_a_finite_number_and_only_for_relu(activation, slope):
    with pytest.raises(ArgumentError, match="With any other activation it must be 0"):
        ops.conv2d(
            normal(1, 3, 4, 5), normal(9, 3, 1, 1), activation=activation, negative_slope=slope
        )


def test_a_bias_and_a_residual_may_follow_the_weights_or_be_named():
    x, w, bias, residual = normal(1, 2, 3, 3), normal(4, 2, 1, 1), normal(4), normal(1, 4, 3, 3)

    def params(*more, **attrs):
        return ops.conv2d.resolve_call((x, w, *more), None, attrs)[0].params

    assert params(bias, residual) == params(residual=residual, bias=bias)
    assert params(residual) == params(residual=residual, bias=None) != params(bias)
    assert params(2, bias=bias) == params(bias, stride=2)
    assert params() == params(bias=None, residual=None, out_layout="NCHW")


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"bias": normal(3)}, "offsets: expected shape"),
        ({"residual": normal(1, 4, 3, 2)}, "shortcut: expected shape"),
        ({"activation": "tanh"}, "relu6"),
        ({"layout": "NCHW4c"}, "NCHW8c"),
        ({"layout": "NCHW8c"}, "5-d"),
    ],
)
def test_a_wrong_epilogue_or_layout_is_refused(attrs, message):
    with pytest.raises(ArgumentError, match=message):
        ops.conv2d(normal(1, 2, 3, 3), normal(4, 2, 1, 1), **attrs)


def test_the_plain_compute_takes_symbolic_sizes_and_refuses_wrong_ones():
    N, C, H, F = map(te.size_var, "NCHF")
    X, W = te.placeholder((N, 2 * C, H, 6), name="X"), te.placeholder((2 * F, C, 3, 2), name="W")
    B = te.placeholder((2 * F,), name="B")
    Y = nn.conv2d(X, W, 2, 1, groups=2, bias=B, out_layout="NCHW8c")
    x, w, bias = integers(2, 4, 5, 6), integers(10, 2, 3, 2), integers(10)
    expected = in_layout(direct_sum(x, w, 2, 1, groups=2) + bias[:, None, None], "NCHW8c", 0)
    y = np.empty(expected.shape, np.float32)
    tensorc.build(te.create_schedule(Y.op), [X, W, B, Y])(x, w, bias, y)
    np.testing.assert_array_equal(y, expected)
    with pytest.raises(DefinitionError, match="x must be"):
        nn.conv2d(X, W)
    with pytest.raises(DefinitionError, match="stride is"):
        nn.conv2d(X, W, stride=0)
