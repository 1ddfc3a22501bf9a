"""These test `rms_norm`, and with it a built-in operator whose schedule is generated."""

import numpy as np
import pytest

import ops
from registry.variant import MAX_SPECIALISED_SHAPES
from tensorc import ArgumentError

from support.configs import check_configs, normal


def test_many_lengths_share_a_few_kernels():
    gamma, kernels = normal(37), set()
    for length in range(16, 48):
        x = normal(length, 37)
        expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * gamma
        np.testing.assert_allclose(ops.rms_norm(x, gamma, 0.5), expected, rtol=1e-5)
        kernels.add(ops.rms_norm.kernel(x, gamma, 0.5))
    assert len(kernels) <= MAX_SPECIALISED_SHAPES + 1


def test_halves_are_squared_in_float32():
    x = np.array([[60000, -60000], [0, 0]], np.float16)
    np.testing.assert_array_equal(ops.rms_norm(x, np.ones(2, np.float16)), [[1, -1], [0, 0]])


def test_configs_pass_the_tuners_checks():
    check_configs(ops.rms_norm, {"C": 2, "M": 3, "N": 577}, "cpu", count=1, generic=True)


def test_a_negative_eps_is_refused():
    with pytest.raises(ArgumentError, match="a number from 0"):
        ops.rms_norm(normal(2, 3), normal(3), eps=-1.0)
