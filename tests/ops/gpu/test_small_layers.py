"""These test the small layers' generated schedules on GPUs."""

import numpy as np
import pytest

import ops
import tensorc
from tensorc import ArgumentError

from support.configs import check_configs, normal

POOL = {"N": 2, "C": 3, "H": 9, "W": 8, "window": 3, "stride": 2, "padding": (1, 0, 2, 1)}
CASES = [
    (ops.rms_norm, {"M": 3, "N": 301, "dtype": "float16"}),
    (ops.rotary, {"B": 2, "H": 3, "M": 5, "P": 11, "R": 3, "angles_ndim": 3}),
    (ops.rotary, {"M": 5, "P": 4, "R": 1, "interleaved": True}),
    (ops.max_pool2d, POOL),
    (ops.avg_pool2d, POOL | {"layout": "NCHW8c", "count_include_pad": False}),
]


@pytest.mark.parametrize(("op", "values"), CASES, ids=lambda one: getattr(one, "name", ""))
def test_the_defaults_pass_the_tuners_checks(target, op, values):
    check_configs(op, values, target, count=0, generic=True)


def test_take_checks_its_indices(target):
    device, table = tensorc.Device(target.kind, 0), normal(9, 21)

    def take(*indices):
        return ops.take(*(tensorc.array(one, device) for one in (table, np.array(indices)))).numpy()

    np.testing.assert_array_equal(take(8, -9, 3), table[[8, 0, 3]])
    with pytest.raises(ArgumentError, match="an index is out of bounds"):
        take(0, 9, 0)
