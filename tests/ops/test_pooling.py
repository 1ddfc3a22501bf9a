"""These test the pools against windows that are sliced one by one."""

import numpy as np
import pytest

import ops
import tensorc
from tensorc import ArgumentError, DefinitionError, nn, te

from support.configs import check_configs, normal

UNEVEN = {"window": (3, 2), "stride": (1, 2), "padding": (2, 0, 1, 1)}


def by_slices(x, reduce):
    """Pools NCHW images with the UNEVEN attrs, leaving the padding out."""
    rows, columns = range(-2, x.shape[2] - 1), range(0, x.shape[3], 2)
    pixels = [
        [reduce(x[:, :, max(y, 0) : y + 3, i : i + 2], (2, 3)) for i in columns] for y in rows
    ]
    return np.transpose(pixels, (2, 3, 0, 1))


def in_layout(x, layout):
    if layout == "NCHW8c":
        return np.moveaxis(x.reshape(len(x), -1, 8, *x.shape[2:]), 2, 4)
    return x.transpose(0, 2, 3, 1) if layout == "NHWC" else x


@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "NCHW8c"])
def test_max_ignores_the_padding_and_keeps_a_nan(layout):
    x = normal(2, 16, 5, 21) - 10
    x[1, 9, 2, 3] = np.nan
    y = ops.max_pool2d(in_layout(x, layout), **UNEVEN, layout=layout)
    np.testing.assert_array_equal(y, in_layout(by_slices(x, np.max), layout), strict=True)


def test_a_mean_counts_the_padding_unless_it_is_told_not_to():
    x = normal(2, 3, 5, 21)
    np.testing.assert_allclose(ops.avg_pool2d(x, **UNEVEN), by_slices(x, np.sum) / 6, atol=1e-6)
    y = ops.avg_pool2d(x, **UNEVEN, count_include_pad=False)
    np.testing.assert_allclose(y, by_slices(x, np.mean), atol=1e-6)


ROW = np.arange(1, 7, dtype=np.float32)


@pytest.mark.parametrize(
    ("pool", "attrs", "expected"),
    [
        (nn.max_pool2d, {"window": 3, "stride": 2}, [3, 5, 6]),
        (nn.max_pool2d, {"window": 2, "stride": 3, "padding": 1}, [1, 4, 6]),
        (nn.max_pool2d, {"window": 1, "stride": 3}, [1, 4]),  # The next would start outside.
        (nn.avg_pool2d, {"window": 3, "stride": 2}, [2, 4, 5.5]),
        (nn.avg_pool2d, {"window": 3, "stride": 2, "padding": 1}, [1, 3, 5, 3]),
        (nn.avg_pool2d, {"window": 3, "stride": 4, "padding": 1, "dilation": 2}, [2, 5]),
    ],
)
def test_ceil_mode_keeps_a_window_that_starts_in_the_image(pool, attrs, expected):
    attrs = {name: (0 if name == "padding" else 1, value) for name, value in attrs.items()}
    x, y = ROW.reshape(1, 1, 1, 6), np.empty((1, 1, 1, len(expected)), np.float32)
    X = te.placeholder(x.shape)
    Y = pool(X, **attrs, ceil_mode=True)
    tensorc.build(te.create_schedule(Y.op), [X, Y])(x, y)
    assert y.ravel().tolist() == expected


def test_a_plain_pool_says_which_attr_is_wrong():
    with pytest.raises(DefinitionError, match="max_pool2d: window is a number from 1"):
        nn.max_pool2d(te.placeholder((1, 1, 4, 4)), (2, 2, 2))
    with pytest.raises(DefinitionError, match="spans 7 pixels doesn't fit W=4"):
        nn.max_pool2d(te.placeholder((1, 1, 4, 4)), (2, 7), 1)


def test_the_stride_is_the_window_by_default():
    x = normal(1, 2, 7, 6)
    expected = x[:, :, :6].reshape(1, 2, 2, 3, 2, 3).max((3, 5))
    np.testing.assert_array_equal(ops.max_pool2d(x, 3), expected)
    assert ops.max_pool2d.kernel(x, [3, 3], 3) is ops.max_pool2d.kernel(x, 3)


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"window": 2, "dilation": 2, "padding": 3}, "once dilated"),
        ({"ceil_mode": 2}, "ceil_mode"),
        ({"window": 0}, "window: The window's size"),
        ({"window": 2, "padding": 2}, "less than their size"),
        ({"layout": "CHW"}, "NCHW16c"),
        ({"window": 9, "stride": 1}, "too small"),
    ],
)
def test_bad_attrs_are_refused(attrs, message):
    with pytest.raises(ArgumentError, match=message):
        ops.max_pool2d(normal(1, 2, 7, 6), **attrs)


@pytest.mark.parametrize(
    ("op", "values"),
    [
        (ops.max_pool2d, {"dtype": "float16", "layout": "NCHW16c"}),
        (ops.avg_pool2d, {"count_include_pad": False, "C": 11, "dilation": 2}),
        (ops.avg_pool2d, {"ceil_mode": True, "C": 11, "layout": "NHWC", "stride": 1}),
    ],
    ids=lambda one: getattr(one, "name", ""),
)
def test_kernels_for_any_shape_pass_the_tuners_checks(op, values):
    check_configs(op, {"N": 2, "C": 3, "H": 9, "W": 19, **UNEVEN, **values}, "cpu", 0, generic=True)


def test_a_masked_tail_reads_every_other_pixel_without_a_gather():
    X = te.placeholder((1, 1, 1, te.size_var("W")))
    Y = nn.max_pool2d(X, 1, 2)
    s = te.create_schedule(Y.op)
    s[Y].vectorize(Y.op.axis[-1])
    kernel = tensorc.build(s, [X, Y])
    assert "gather" not in kernel.get_source("ll")
    for width in 1, 6, 15, 21:
        x, y = normal(1, 1, 1, width), np.empty((1, 1, 1, (width + 1) // 2), np.float32)
        kernel(x, y)
        np.testing.assert_array_equal(y, x[..., ::2])
