"""Symbolic sizes are inferred from shapes, and a mismatch is explained."""

import pytest

from tensorc.errors import ArgumentError
from tensorc.runtime.abi import Param, Signature
from tensorc.runtime.sizes import (
    BroadcastSize,
    CheckBroadcast,
    Length,
    SolveSize,
    bind_sizes,
    evaluate_dim,
    largest_dim,
    plan_sizes,
)


def signature(sizes, *shapes, **rest):
    params = tuple(Param("ABCD"[i], "float32", shape) for i, shape in enumerate(shapes))
    return Signature(params, tuple(sizes), **rest)


MATMUL = signature("MKN", ("M", "K"), ("K", "N"), ("M", "N"))
ADD = signature("abn", ("a",), ("b",), ("n",), broadcasts=(("a", "n"), ("b", "n")))


@pytest.mark.parametrize(
    "dim, value",
    [
        (("+", ("*", "n", 2), -1), 13),
        (("//", -7, 2), -4),
        (("%", -7, 3), 2),
        (("//", "n", 0), 0),
        (("%", "n", 0), 0),
        (("min", "n", ("max", 2, 3)), 3),
    ],
)
def test_evaluate_dim(dim, value):
    assert evaluate_dim(dim, {"n": 7}) == value


def test_sizes_come_in_the_signatures_order():
    assert list(bind_sizes(MATMUL, [None, (3, 4), (2, 4)]).items()) == [
        ("M", 2),
        ("K", 3),
        ("N", 4),
    ]


def test_undetermined_sizes_are_left_out():
    assert bind_sizes(MATMUL, [(2, 3), None, None]) == {"M": 2, "K": 3}
    assert bind_sizes(MATMUL, [(2, 3), None, None], {"N": 9, "X": 1}) == {"M": 2, "K": 3, "N": 9}


@pytest.mark.parametrize(
    "dim",
    [
        ("+", "n", 2),
        ("*", 2, "n"),
        ("+", ("*", ("+", "n", -1), 3), "m"),
        ("+", "n", "n"),
        ("*", "m", ("+", "n", 1)),
        ("+", 20, ("*", "n", -1)),
        ("+", ("//", "m", 2), "n"),
    ],
)
@pytest.mark.parametrize("n", [0, 1, 6])
def test_linear_dims_are_solved(dim, n):
    sizes = {"m": 5, "n": n}
    assert bind_sizes(signature("mn", (dim,), ("m",)), [(evaluate_dim(dim, sizes),), (5,)]) == sizes


@pytest.mark.parametrize(
    "dim", [("*", "n", "n"), ("max", "n", 1), ("+", "n", "m"), ("+", "n", ("*", "n", -1))]
)
def test_other_dims_are_left_alone(dim):
    assert bind_sizes(signature("mn", (dim,)), [(4,)]) == {}


def test_a_scale_that_may_be_zero_is_the_last_resort():
    shapes = signature("mn", ("m", ("*", "m", "n")), (("+", "n", 1),))
    assert bind_sizes(shapes, [(0, 0), (4,)]) == {"m": 0, "n": 3}


@pytest.mark.parametrize("a, b, n", [(1, 1, 1), (1, 5, 5), (5, 1, 5), (5, 5, 5), (1, 0, 0)])
def test_broadcast_sizes_are_derived(a, b, n):
    assert bind_sizes(ADD, [(a,), (b,), None]) == {"a": a, "b": b, "n": n}


def test_an_output_can_set_the_broadcast_size():
    assert bind_sizes(ADD, [(1,), (1,), (7,)])["n"] == 7


@pytest.mark.parametrize(
    "shapes, given, known, message",
    [
        (signature("", (3,)), [(4,)], {}, "A: expected shape (3,), got (4,)"),
        (signature("", (3,)), [3], {}, "A: expected rank 1, shape (3,), got a scalar"),
        (signature("", None), [(3,)], {}, "A: expected a scalar, got shape (3,)"),
        (signature("n", (("+", "n", 2),)), [(1,)], {}, "A: expected shape (n + 2,) with n >= 0"),
        (signature("n", (("*", 2, "n"),)), [(5,)], {}, "A: expected shape (2 * n,) with n = 2"),
        (signature("n", ("n", ("+", "n", -1))), [(5, 5)], {}, "A: expected shape (n, n - 1) with"),
        (
            signature("n", fixed=(("n", 4),)),
            [],
            {"n": 5},
            "n: expected n = 4 (fixed when compiled)",
        ),
        (MATMUL, [(2, 3), None, None], {"K": 4}, "A: expected shape (M, K) with K = 4 (given)"),
        (MATMUL, [None] * 3, {"K": -1}, "K: expected a size of 0 or more, got -1"),
        (ADD, [(2,), (3,), None], {}, "B: expected b to be 1 or 2, as n = 2 (from A), got 3"),
        (ADD, [(2,), (1,), (1,)], {}, "A: expected a to be 1, as n = 1 (from C), got 2"),
    ],
)
def test_a_mismatch_is_explained(shapes, given, known, message):
    with pytest.raises(ArgumentError) as error:
        bind_sizes(shapes, given, known)
    assert str(error.value).startswith(message)


def test_the_steps_are_plain_data():
    assert plan_sizes(ADD, [True, True, False]) == [
        SolveSize("a", Length(0, 0, "a"), scale=1, offset=0),
        SolveSize("b", Length(1, 0, "b"), scale=1, offset=0),
        BroadcastSize("n", ("a", "b")),
        CheckBroadcast("a", "n"),
        CheckBroadcast("b", "n"),
    ]


def test_the_largest_of_many_dims_is_shallow_enough_to_evaluate():
    dims = [("+", "n", k) for k in range(-3000, 1)]
    assert [evaluate_dim(largest_dim([3, *dims]), {"n": n}) for n in (1, 9)] == [3, 9]
    assert largest_dim([]) == largest_dim([-1]) == 0
