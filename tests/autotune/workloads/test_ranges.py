"""Ranges of sizes are read, refused or cut into pieces."""

import numpy as np
import pytest

import ops
from autotune.workloads.ranges import tasks_of
from autotune.workloads.tasks import tasks_from
from registry import defop, jit
from registry.ranges import suited_throughout
from tensorc import ArgumentError, Target, te

from support.tuning import scaler


def pieces(op, **values):
    return [task.workload.ranges for task in tasks_of(op, values, Target(), 1)]


def doubler(name, suits):
    def template():
        A = te.placeholder((te.size_var("N"),), "float32", "A")
        B = te.compute(A.shape, lambda i: A[i] * 2, name="B")
        return te.create_schedule(B.op), [A, B]

    def special():
        return template()

    defop(name=name)(template)
    return defop(name=name, options={"suits": suits})(special)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (range(1, 513), [(1, 1), (2, 8), (9, 64), (65, 512)]),
        (range(513), [(1, 1), (2, 8), (9, 64), (65, 512)]),
        ("1..100", [(1, 1), (2, 8), (9, 100)]),
        ("60..300", [(60, 300)]),
        ("2 .. 3", [(2, 3)]),
    ],
)
def test_the_pieces_cover_the_range(given, expected):
    assert pieces(scaler(), N=given) == [{"N": ends} for ends in expected]


def test_a_range_of_one_length_is_that_shape():
    assert pieces(scaler(), N=range(7, 8)) == [{}]


def test_a_piece_is_searched_at_an_awkward_length_and_checked_at_its_ends():
    (task,) = tasks_of(ops.dense, {"M": "9..64", "K": 8, "N": 128}, Target(), 1)[-1:]
    assert all(task.sizes["M"] % tile for tile in (2, 3, 5, 7))
    assert [end.sizes["M"] for end in task.ends] == list(task.ranges["M"])
    assert task.fixed == {"K": 8, "N": 128}


@pytest.mark.usefixtures("private_catalog")
def test_a_piece_has_only_the_templates_that_suit_all_of_it():
    def templates(op):
        tasks = tasks_of(op, {"N": "9..64"}, Target(), 1)
        return {task.ranges["N"]: len(task.variant.templates) for task in tasks}

    assert templates(doubler("short", lambda s: s["N"] <= 20)) == {(9, 20): 2, (21, 64): 1}
    assert templates(doubler("gapped", lambda s: s["N"] != 40)) == {(9, 64): 1}


@pytest.mark.usefixtures("private_catalog")
def test_a_built_in_template_for_multiples_suits_no_piece():
    variant, _ = doubler("fours", lambda s: s["N"] % 4 == 0).resolve_sizes({"N": 16}, Target())
    variant.is_built_in = True
    assert list(suited_throughout(variant, {"N": (16, 64)}).templates) == ["template"]


def test_no_piece_of_dense_needs_a_second_copy_of_a_constant():
    tasks = tasks_of(ops.dense, {"M": "1..256", "K": 64, "N": 64, "constant": "W"}, Target(), 1)
    assert all(one.constant for task in tasks for one in task.variant.templates.values())


def test_two_ranges_are_crossed():
    found = pieces(ops.softmax, M="1..64", N="200..300")
    assert found == [{"M": (1, 1), "N": (200, 300)}, {"M": (2, 64), "N": (200, 300)}]


@pytest.mark.parametrize(
    "values",
    [
        {"x": "9..64x16", "y": "9..64x16"},
        {"x": (range(9, 65), 16), "y": "float32[9..64,16]"},
        {"x": "float32[M,N]", "y": "float32[M,N]", "M": range(9, 65), "N": 16},
    ],
)
def test_a_traced_function_takes_ranges_in_its_shapes(values):
    (ranges,) = pieces(jit(lambda x, y: np.sum(x * y, axis=1), name="rows"), **values)
    assert set(ranges.values()) == {(9, 64)}


def test_a_function_that_reads_the_length_has_no_range():
    with pytest.raises(ArgumentError, match="reads the value of a size"):
        pieces(jit(lambda x: x * float(len(x)), name="times_length"), x="9..64")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"M": "9..3"}, "from 9 to 3 is empty"),
        ({"M": range(5, 5)}, "is empty"),
        ({"M": range(1, 64, 2)}, "step must be 1"),
        ({"M": range(-1, 9)}, "within 1..2"),
        ({"M": range(1, 2**50)}, "within 1..2"),
        ({"M": "1.."}, "such as 1..512"),
        ({"M": "-1..9"}, "such as 1..512"),
        ({"M": "1.5..9"}, "such as 1..512"),
        ({"M": "1..2..3"}, "such as 1..512"),
        *[({"M": text}, "such as 1..512") for text in ("1-9", "1:9", "1 to 9", "range(1,9)")],
        ({"M": 1, "bias": range(2)}, "only a size"),
        ({"M": 1, "Q": "1..9"}, "no size or axis 'Q'"),
        (dict.fromkeys("MKN", "1..1000000000"), "the limit is 32"),
    ],
)
def test_a_bad_range_is_refused(values, message):
    with pytest.raises(ArgumentError, match=message):
        pieces(ops.dense, **{"K": 8, "N": 8} | values)


def test_a_table_has_ranges_and_constants(tmp_path):
    path = tmp_path / "shapes.csv"
    path.write_text("op,M,K,N,constant,count\ndense,65..512,8,8,W,3\ndense,7,8,8,none,1\n")
    ranged, plain = tasks_from(path, Target(), 1)
    assert "constant=W M=65..512 K=8 N=8" in str(ranged)
    assert (ranged.weight, plain.variant.constants, plain.ranges) == (3, (), {})
