"""These test the GPU templates of the operators other than `dot`, `gemm` and `batch_matmul`."""

import pytest

import ops
import tensorc
from ops.quantized.integer import dense_integer

from support.configs import check_configs, normal
from support.requirements import require

CONV = {"N": 2, "C": 3, "H": 9, "W": 8, "F": 5, "KH": 3, "KW": 2}
UNEVEN = {"stride": (2, 1), "padding": (1, 0, 2, 1), "dilation": (1, 2), "groups": 2}
HALF_DENSE = {"M": 130, "K": 200, "N": 72, "activation": "relu", "dtype": "bfloat16"}
FUSED = {"bias": True, "residual": True, "activation": "silu", "layout": "NCHW8c"}
CASES = [
    (ops.softmax, {"M": 3, "N": 301}),
    (ops.layer_norm, {"C": 2, "M": 3, "N": 77, "dtype": "float16"}),
    (ops.dense, {"M": 9, "K": 33, "N": 50, "activation": "gelu"}),
    (dense_integer, {"M": 9, "K": 33, "N": 50, "zeros": True}),
    (ops.conv2d, CONV | UNEVEN),
    (ops.conv2d, CONV | {"activation": "relu", "negative_slope": -2.5}),
    (ops.conv2d, CONV | FUSED | {"groups": 2, "constant": ["weights"]}),
    (ops.conv2d, CONV | {"C": 1, "F": 1, "groups": 5, "layout": "NHWC", "dtype": "float16"}),
    (ops.subtract, {"M": 19, "N": 77, "N_lhs": 1, "accumulate": True}),
    (ops.sum, {"C": 3, "M": 5, "N": 37, "axis": (0, 2), "keepdims": True}),
    (ops.max, {"M": 19, "N": 77, "axis": 0, "dtype": "int32"}),
]


@pytest.mark.parametrize(("op", "values"), CASES, ids=lambda one: getattr(one, "name", ""))
def test_the_defaults_pass_the_tuners_checks(cuda, op, values):
    check_configs(op, values, cuda, count=0, generic=True)


def test_a_shape_generic_softmax_on_opencl(opencl):
    check_configs(ops.softmax, {"C": 2, "M": 70, "N": 3, "axis": 1}, opencl, count=0, generic=True)


def test_a_fused_convolution_that_changes_its_layout_on_opencl(opencl):
    values = CONV | FUSED | {"C": 1, "F": 1, "groups": 11, "out_layout": "NHWC"}
    check_configs(ops.conv2d, values, opencl, count=0)


def test_a_row_on_the_device_broadcasts_over_a_matrix(opencl):
    x, row = normal(3, 5), normal(5)
    total = ops.add(*(tensorc.array(one, tensorc.opencl()) for one in (x, row)))
    assert (total.numpy() == x + row).all()


@pytest.mark.cuda_hardware
@pytest.mark.parametrize(
    ("op", "values"),
    [
        *CASES,
        pytest.param(ops.dense, HALF_DENSE, id="dense-tma"),  # gpu-check isolates it by that word
        (ops.conv2d, CONV | UNEVEN | {"dtype": "float16"}),
    ],
    ids=lambda one: getattr(one, "name", ""),
)
def test_random_configs_pass_the_tuners_checks_on_a_real_gpu(op, values):
    require("cuda")
    check_configs(op, values, tensorc.Target("cuda"), count=2)
