"""These test `dense` of bytes, whose sums are exact whichever instructions make them."""

import numpy as np
import pytest

import ops
import registry
from ops.matmul import short_sums
from tensorc import ArgumentError, Target

from support.configs import check_configs, normal

HASWELL = Target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell")
BYTES = {"dtype": "uint8", "scaled": True}


def exact_sums(x, w, **attrs):
    N = w.shape[0]
    return ops.dense(x, w, scales=np.ones(N, "f"), compensation=np.zeros(N, "i"), **attrs)


def test_the_sums_are_compensated_and_scaled_before_the_epilogue():
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (2, 5, 37), np.uint8), rng.integers(-128, 128, (19, 37), np.int8)
    scales, bias, residual = normal(19) / 1000, normal(19), normal(2, 5, 19)
    compensation = -100 * w.sum(1, np.int32)
    found = ops.dense(
        x, w, bias, residual=residual, activation="relu", scales=scales, compensation=compensation
    )
    expected = np.maximum((x - 100.0) @ w.T * scales + bias, 0) + residual
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_the_hint_never_changes_a_sum():
    rng = np.random.default_rng(0)
    # Each column has one step at the limit of 16 bits, or just past it, in each half and sign.
    for extreme in ([32] * 4, [32, 32, 32, 33], [128, 0, 0, 1], [127, -127, 2, -1], [127] * 4):
        for sign, places in [(1, [0, 1, 4, 5]), (-1, [10, 11, 14, 15])]:
            w = rng.integers(-20, 21, (70, 43), np.int8)
            w[[15, 69], np.c_[places]] = np.c_[np.clip(sign * np.array(extreme), -128, 127)]
            constant = registry.constant(w)
            for M in (1, 2, 3, 7):
                x = rng.integers(0, 256, (M, 43), np.uint8)
                x[0] = 255
                found = exact_sums(x, constant, small_weights=True)
                np.testing.assert_array_equal(found, x.astype(int) @ w.T)


def test_small_weights_are_multiplied_as_bytes_without_vnni():
    values = {"M": 4, "K": 64, "N": 16, "small_weights": True, "constant": ["W"], **BYTES}
    variant, sizes = ops.dense.resolve_sizes(values, HASWELL)
    text = variant.default.instantiate().compile(sizes).source("asm")
    assert text.count("vpmaddubsw") >= 2 * text.count("vpaddw") > 0


def test_the_hint_is_given_for_weights_that_are_mostly_small():
    weights = np.random.default_rng(0).standard_normal((64, 256))
    small, large = (np.clip(weights * spread, -127, 127).astype(np.int8) for spread in (18, 40))
    assert short_sums.suit(small, HASWELL)
    assert not short_sums.suit(large, HASWELL)
    assert not short_sums.suit(small, Target("llvm -mtriple=x86_64-linux-gnu -mcpu=cascadelake"))


@pytest.mark.parametrize(
    "more",
    [
        {"small_weights": True, "constant": ["W"]},
        pytest.param({"constant": ["W"]}, marks=pytest.mark.slow),
        pytest.param({"M": 2}, marks=pytest.mark.slow),
    ],
)
def test_random_configs_pass_the_tuners_checks(more):
    values = {"M": 9, "K": 33, "N": 50, "activation": "gelu", **BYTES, **more}
    check_configs(ops.dense, values, "cpu", count=1)


def test_scales_need_their_compensation():
    x, w = np.ones((2, 3), np.uint8), np.ones((4, 3), np.int8)
    with pytest.raises(ArgumentError, match="given together"):
        ops.dense(x, w, scales=np.ones(4, "f"))
    with pytest.raises(ArgumentError, match="can't take"):
        exact_sums(normal(2, 3), normal(4, 3))
