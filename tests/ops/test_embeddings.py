"""These test `take` and `rotary` against their definitions."""

import numpy as np
import pytest

import ops
from tensorc import ArgumentError

from support.configs import check_configs, normal


def test_take_is_numpys_indexing():
    table, indices = normal(9, 21), np.array([[8, 0, -1], [-9, 3, 3]])
    np.testing.assert_array_equal(ops.take(table, indices), table[indices], strict=True)


@pytest.mark.parametrize("bad", [9, -10, 2**32, 2**63 - 1, -(2**63)])
def test_take_refuses_an_index_that_is_out_of_bounds(bad):
    ops.take(normal(9, 21), np.array([0, 1, 2]))  # the next call is native
    with pytest.raises(ArgumentError, match=r"take: an index is out of bounds \(with V = 9"):
        ops.take(normal(9, 21), np.array([0, bad, 2]))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_multiplies_pairs_as_complex_numbers(interleaved):
    x, angles = normal(2, 3, 5, 23), normal(2, 5, 10)
    real, imaginary = (np.s_[:20:2], np.s_[1:20:2]) if interleaved else (np.s_[:10], np.s_[10:20])
    turned, expected = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles[:, None]), +x
    expected[..., real], expected[..., imaginary] = turned.real, turned.imag
    y = ops.rotary(x, np.cos(angles), np.sin(angles), interleaved)
    np.testing.assert_allclose(y, expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(5, 8), (4, 4)])
def test_rotary_refuses_angles_that_do_not_fit(shape):
    with pytest.raises(ArgumentError, match="expected shape"):
        ops.rotary(normal(5, 8), normal(*shape), normal(*shape))


@pytest.mark.parametrize(
    ("op", "values"),
    [
        (ops.take, {"V": 300, "D": 37, "N": 11, "dtype": "int8", "index_dtype": "int32"}),
        (ops.rotary, {"B": 2, "H": 3, "M": 5, "P": 11, "R": 3, "dtype": "bfloat16"}),
        (ops.rotary, {"M": 5, "P": 11, "R": 0, "interleaved": True}),
    ],
    ids=lambda one: getattr(one, "name", ""),
)
def test_kernels_for_any_shape_pass_the_tuners_checks(op, values):
    check_configs(op, values, "cpu", count=1, generic=True)
