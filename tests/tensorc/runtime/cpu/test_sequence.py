"""A sequence works out its kernels' words natively, and calls them in order."""

import itertools

import numpy as np
import pytest

import tensorc
from tensorc import ArgumentError, te
from tensorc.runtime import CallSequence, Loan, SequencedCall, address, evaluate_dim


@pytest.fixture(scope="module")
def store():
    """A kernel that stores its scalar."""
    value = te.var("value", "int64")
    Y = te.compute((1,), lambda i: value)
    return tensorc.build(te.create_schedule(Y.op), [value, Y]).artifact


def test_formulas_mean_what_they_do_in_python(store):
    formulas = [(op, "a", "b") for op in ("+", "*", "//", "%", "min", "max")]
    formulas.append(("*", ("+", "a", -3), ("//", "b", 2)))
    words = [(formula, ("+", "out", 8 * at)) for at, formula in enumerate(formulas)]
    sequence = CallSequence(["a", "b", "out"], [SequencedCall(store, w, 0, "") for w in words])
    out = np.zeros(len(formulas), np.int64)
    for a, b in itertools.product([-7, -6, 0, 5, 6, 2**40], [-3, 0, 1, 3]):
        sequence.run([a, b, address(out)])
        assert out.tolist() == [evaluate_dim(one, {"a": a, "b": b}) for one in formulas]


def test_only_the_calls_whose_conditions_hold_are_made_and_timed(store):
    out, seconds = np.zeros(1, np.int64), np.full(2, -1.0)
    calls = [SequencedCall(store, (n, address(out)), ("+", "n", -n), "") for n in (1, 2)]
    CallSequence(["n"], calls).run([1], seconds)
    assert out[0] == 1 and seconds[0] >= 0 and seconds[1] == -1


def test_a_failure_has_its_calls_name_and_stops_the_rest(store):
    table, index = te.placeholder((2,), "int64", "table"), te.placeholder((1,), "int64", "index")
    Y = te.compute((1,), lambda i: table[index[i]])
    take = tensorc.build(te.create_schedule(Y.op), [table, index, Y]).artifact
    data, out = np.array([5, 5]), np.zeros(1, np.int64)
    calls = [
        SequencedCall(take, (address(data), address(data), address(out)), 0, "the lookup"),
        SequencedCall(store, (9, address(out)), 0, "the store"),
    ]
    with pytest.raises(ArgumentError, match=r"^the lookup: .*table"):
        CallSequence([], calls).run([])
    assert out[0] == 0


def test_kernels_and_their_tasks_use_a_loan_of_the_bytes_that_they_ask_for():
    tensorc.set_num_threads(3)
    n = te.var("n")
    X = te.placeholder((48, n), name="X")
    whole = te.compute(X.shape, lambda i, j: X[i, j] + 1, name="whole")
    row = te.compute(X.shape, lambda i, j: whole[i, j] * 2, name="row")
    Y = te.compute(X.shape, lambda i, j: row[i, n - 1 - j] + row[i, j], name="Y")
    s = te.create_schedule(Y.op)
    s[row].compute_at(s[Y], Y.op.axis[0])
    s[Y].parallel(Y.op.axis[0])
    artifact, length = tensorc.build(s, [X, Y]).artifact, 16000
    body, task = (evaluate_dim(one, {"n": length}) for one in artifact.scratch_bytes)
    assert (body, task) == (48 * length * 4, length * 4)

    x, y = np.ones((48, length), "f"), np.empty((48, length), "f")
    sequence = CallSequence([], [SequencedCall(artifact, [address(x), address(y), length], 0, "")])
    memory = np.zeros(52 * length + 16, "f")
    rows = memory[-address(memory) % 64 // 4 :][: 52 * length].reshape(52, length)
    loan = Loan(address(rows), address(rows[48]), body, task, 3)
    for _ in range(10_000):  # until a worker has woken in time to take a row
        sequence.run([], loan=loan)
        assert (y == 8).all() and (rows[:48] == 2).all() and not rows[51].any()
        if (rows[49:51] == 4).all(axis=1).any():
            break
    else:
        pytest.fail("no worker used its share")

    rows[:] = 0
    sequence.run([])
    sequence.run([], loan=loan._replace(body_bytes=body - 64, task_bytes=task - 64))
    assert (y == 8).all() and not rows.any()
