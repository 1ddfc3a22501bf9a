"""These test the GPU templates of `quantize` and `dense_quantized`."""

import pytest

import ops
import tensorc

from support.configs import check_configs
from support.requirements import require

SIZES = {"K": 133, "N": 45}
CASES = [
    (ops.dense_quantized, SIZES | {"M": 1, "activations": "int8", "zeros": "packed"}),
    (ops.dense_quantized, SIZES | {"M": 19, "bits": 8, "bias": True, "dtype": "float16"}),
    (ops.quantize, SIZES),
]
IDS = ["one_row", "many_rows", "quantize"]


@pytest.mark.parametrize(("op", "values"), CASES, ids=IDS)
def test_the_defaults_pass_the_tuners_checks(cuda, op, values):
    check_configs(op, values, cuda, count=0, generic=True)


@pytest.mark.parametrize(("op", "values"), CASES, ids=IDS)
def test_the_defaults_pass_the_tuners_checks_on_opencl(opencl, op, values):
    check_configs(op, values, opencl, count=0, generic=True)


@pytest.mark.cuda_hardware
@pytest.mark.parametrize(("op", "values"), CASES, ids=IDS)
def test_random_configs_pass_the_tuners_checks_on_a_real_gpu(op, values):
    require("cuda")
    check_configs(op, values, tensorc.Target("cuda"), count=2)
