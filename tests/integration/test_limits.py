"""Work at a limit of docs/reference/limits.md runs, and work past it is refused at once."""

import itertools
import resource
import sys

import numpy as np
import psutil
import pytest

import ops
import tensorc
from tensorc import DefinitionError, ScheduleError, TensorcError, te

from support.call_paths import ON_CPU, call_path_fixture, on_call_paths  # noqa: F401
from support.forks import in_a_fork, on_a_stack_of
from support.run_script import run_script
from support.tiny_operators import stack_tiles, through_a_square, tiles

slow = pytest.mark.slow


def first_result(s, args, shape=(8,)):
    y = np.zeros(shape, "float32")
    tensorc.build(s, args)(np.ones(shape, "float32"), y)
    assert (y == y.flat[0]).all()
    return y.flat[0]


def one_stage(steps=1, length=8, step=lambda x: x + 1):
    def element(i):
        value = X[i]
        for _ in range(steps):
            value = step(value)
        return value

    X = te.placeholder((length,))
    Y = te.compute(X.shape, element, name="Y")
    s = te.create_schedule(Y)
    return s, [X, Y], s[Y]


def chain(count):
    stages = [te.placeholder((8,))]
    for _ in range(count):
        stages.append(te.compute((8,), lambda i: stages[-1][i] + 1))
    return te.create_schedule(stages[-1]), stages


def with_little_memory(function):
    def run():
        most = psutil.Process().memory_info().vms + (1 << 30)
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        return function()

    return in_a_fork(run)


@pytest.mark.parametrize("length", [2**20, 2**40])
def test_outputs_too_big_for_memory_are_refused(length):
    a = np.empty((length, 0), "float32")
    with pytest.raises(MemoryError, match=r"gemm: the outputs would take [\d,.]+ GiB, and there"):
        with_little_memory(lambda: ops.gemm(a, a.T))


@on_call_paths(ON_CPU)
def test_a_temporary_too_big_for_memory_is_an_error(call_path):
    function, out = call_path(through_a_square), np.zeros(1, "uint8")

    def run():
        for length in (2**16, 2**20):
            with pytest.raises((MemoryError, ValueError), match="out of memory for scratch"):
                function(np.zeros(length, "uint8"), out=out)
        function(np.ones(2, "uint8"), out=out)
        return out[0]

    assert with_little_memory(run) == 2


@pytest.mark.parametrize("target", ["cpu", "cuda -arch=sm_80"])
@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (lambda: one_stage(length=10**9), "1000000000 statements, and the limit is 4096"),
        (lambda: one_stage(20, 4096), "operations, and the limit is 65536"),
        (lambda: one_stage(1, 2048, te.exp), "operations, and the limit is 65536"),
    ],
)
def test_a_huge_unroll_is_refused(stage, message, target):
    s, args, Y = stage()
    block, steps = Y.split(Y.op.axis[0], nparts=1)
    Y.unroll(steps)
    if target != "cpu":
        Y.bind(block, te.thread_axis("blockIdx.x"))
    with pytest.raises(ScheduleError, match=f"can't unroll axis .* of stage 'Y'.* {message}"):
        tensorc.lower(s, args, target)


@slow
def test_the_largest_unroll_runs():
    s, args, Y = one_stage(14, 4096)
    Y.unroll(Y.op.axis[0])
    assert first_result(s, args, (4096,)) == 15


def test_tiles_larger_than_any_stack_go_on_the_heap():
    """Each tile is 9 MB, in the pool's threads and in a caller with a small stack."""
    kernel, x = tensorc.build(*tiles(2_250_000, 1)), np.zeros((4, 2_250_000), "float32")

    def run():
        tensorc.set_num_threads(2)
        kernel(x, y := np.empty_like(x))
        return y.min(), y.max()

    assert on_a_stack_of(256, run) == (2, 2)


@on_call_paths(ON_CPU)
def test_stack_tiles_in_a_thread_with_a_small_stack(call_path):
    function, (x, y) = call_path(stack_tiles), np.zeros((2, 4, 8000), "float32")

    def run():
        y[...] = 0
        function(x, out=y)
        return y.min(), y.max()

    def refused():
        with pytest.raises(ValueError, match=r"need \d+ KiB of stack, which this thread lacks"):
            run()

    assert run() == on_a_stack_of(384, run) == (7, 7)
    on_a_stack_of(64, refused)


def test_compiling_in_a_thread_with_a_small_stack():
    # In a new process, since Dynamo may leave a hook that makes each frame take more of the stack.
    run_script("from integration.test_limits import compile_on_small_stacks as run; run()")


def compile_on_small_stacks():
    assert on_a_stack_of(512, lambda: first_result(*one_stage(20)[:2])) == 21
    with pytest.raises(DefinitionError, match="nested too deeply for a stack of"):
        on_a_stack_of(512, lambda: first_result(*one_stage(990)[:2]))
    with pytest.raises(TensorcError, match="needs a thread with 512 KiB of stack"):
        on_a_stack_of(64, one_stage)


def test_an_expression_may_nest_1000_deep():
    limit = sys.getrecursionlimit()
    assert first_result(*one_stage(990)[:2]) == 991
    with pytest.raises(DefinitionError, match=r"'Y' is nested too deeply \(the limit is 1000"):
        one_stage(1001)
    assert sys.getrecursionlimit() == limit


def test_513_stages_are_refused():
    with pytest.raises(ScheduleError, match="513 stages, and the limit is 512"):
        chain(513)


@slow
@pytest.mark.parametrize("inlined", [False, True])
def test_a_chain_of_512_stages_runs(inlined):
    s, stages = chain(512)
    for stage in stages[1:-1] if inlined else ():
        s[stage].compute_inline()
    assert first_result(s, [stages[0], stages[-1]]) == 513


def test_compute_at_may_nest_64_deep():
    def nested(depth):
        s, stages = chain(depth + 1)
        for inner, outer in itertools.pairwise(stages[1:]):
            s[inner].compute_at(s[outer], outer.op.axis[0])
        return first_result(s, [stages[0], stages[-1]])

    assert nested(64) == 66
    with pytest.raises(ScheduleError, match="inside 65 stages, and the limit is 64"):
        nested(65)


@pytest.mark.parametrize(
    ("factors", "message"),
    [([2] * 12, "comes from 12 splits already"), ([2**16, 2**15], "multiply to 4294967296")],
)
def test_too_many_splits_of_one_axis_are_refused(factors, message):
    """Unchecked, the last split would overflow an index, and its loop would not run."""
    s, args, Y = one_stage(length=te.size_var())
    axis = Y.op.axis[0]
    for factor in factors:
        axis = Y.split(axis, factor)[0]
    with pytest.raises(ScheduleError, match=message):
        Y.split(axis, 2)
    assert first_result(s, args) == 2
