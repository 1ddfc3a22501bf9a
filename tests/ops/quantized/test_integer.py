"""These test `dense_integer`, whose sums are exact whichever instructions make them."""

import numpy as np
import pytest

import registry
from ops.matmul import short_sums
from ops.quantized.integer import dense_integer
from registry.loading import load_operators
from tensorc import Target

from support.configs import check_configs

HASWELL = Target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell")


def exact_sums(x, w, **attrs):
    N, scalars = w.shape[0], (np.ones((), "f"), np.zeros((), "u1"))
    return dense_integer(x, w, *scalars, np.ones(N, "f"), np.zeros(N, "i"), bias=False, **attrs)


@pytest.mark.slow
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


@pytest.mark.parametrize("K", [0, 3, 2301])
def test_words_of_every_kind_are_sorted_without_changing_a_sum(K):
    rng = np.random.default_rng(0)
    w = np.clip(rng.normal(0, 1, (70, K)) * rng.uniform(5, 60, K), -128, 127).astype(np.int8)
    w[3, ::40], w[3, 1::40] = -1, -128  # These could cancel, if -128 had an opposite.
    constant = registry.constant(w)
    for M in (1, 2, 9):
        x = rng.choice(np.uint8([0, 255, 255, 77]), (M, K))
        found = exact_sums(x, constant, small_weights=True)
        np.testing.assert_array_equal(found, x.astype(int) @ w.T)


def test_small_weights_are_multiplied_as_bytes_without_vnni():
    values = {"M": 4, "K": 64, "N": 16, "small_weights": True, "constant": ["W"]}
    variant, sizes = dense_integer.resolve_sizes(values, HASWELL)
    text = variant.default.instantiate().compile(sizes).source("asm")
    assert text.count("vpmaddubsw") > 2 * text.count("vpaddw") > 0


def test_the_hint_is_given_for_weights_that_are_mostly_small():
    weights = np.random.default_rng(0).standard_normal((64, 256))
    small, large = (np.clip(weights * spread, -127, 127).astype(np.int8) for spread in (30, 50))
    assert short_sums.suit(small, HASWELL)
    assert not short_sums.suit(large, HASWELL)
    assert not short_sums.suit(small, Target("llvm -mtriple=x86_64-linux-gnu -mcpu=cascadelake"))


@pytest.mark.parametrize(
    "more",
    [
        {"small_weights": True, "constant": ["W"]},
        pytest.param({"constant": ["W"], "zeros": True, "residual": True}, marks=pytest.mark.slow),
        pytest.param({"constant": ["W"], "result": "rounded"}, marks=pytest.mark.slow),
        pytest.param({"M": 2, "result": "levels"}, marks=pytest.mark.slow),
    ],
)
def test_random_configs_pass_the_tuners_checks(more):
    values = {"M": 9, "K": 33, "N": 50, "activation": "gelu", **more}
    check_configs(dense_integer, values, "cpu", count=1)


def test_it_isnt_listed():
    assert "dense_integer" not in [one.name for one in load_operators()]
