"""A pipelined loop means what a serial one does, on every target."""

import numpy as np
import pytest

import tensorc
from tensorc import script as T
from tensorc.ir.interpreter import interpret

from support.gpu_schedules import check_call, integers

TABLE = np.array([3, -1, 0, 4, 4, -1, 1], np.int32)


def paged_sums(stages, over_threads):
    """Returns a script that sums the pages in a table, reversed, and skips those numbered -1."""

    @T.prim_func
    def sums(A: T.Buffer((2, 5, 4, 8)), table: T.handle, B: T.Buffer((2, 4, 8))):
        n = T.int32()
        Table = T.match_buffer(table, (n,), "int32")
        for _ in over_threads(1, "blockIdx.x"):
            for batch in range(2):
                for t in over_threads(32, "threadIdx.x"):
                    B[batch, t // 8, t % 8] = 0
                for step in T.pipelined(n, stages=stages):
                    if Table[step] >= 0:
                        S = T.alloc_buffer((4, 8), scope="shared", swizzle=True)
                        page = Table[step]
                        for t in over_threads(32, "threadIdx.x"):
                            S[t // 8, t % 8] = A[batch, page, t // 8, t % 8]
                        for t in over_threads(32, "threadIdx.x"):
                            B[batch, t // 8, t % 8] += S[3 - t // 8, 7 - t % 8] * (step + 1)

    return sums


def check(run):
    a = integers(2, 5, 4, 8)
    for table in (TABLE, TABLE[:1], TABLE[:0]):
        weights = np.where(table >= 0, np.arange(len(table)) + 1, 0)
        expected = np.einsum("bsij,s->bij", a[:, table, ::-1, ::-1], weights)
        check_call(run, [a, table], expected.astype(np.float32))


@pytest.mark.parametrize("stages", [3, pytest.param(1, marks=pytest.mark.slow)])
def test_a_gpu_fills_the_buffers_ahead(target, stages):
    check(tensorc.build(paged_sums(stages, T.thread_binding), target=target))


@pytest.mark.parametrize("stages", [1, 2, 4])
def test_each_stage_has_a_copy_of_the_buffer(stages):
    lowered = tensorc.lower(paged_sums(stages, T.thread_binding), target="cuda -arch=sm_80")
    assert f"S: float32[{f'{stages}, ' * (stages > 1)}4, 8]" in str(lowered)
    check(lambda a, table, b: interpret(lowered, [a, table, b], [len(table)]))


def test_on_a_cpu_it_is_an_ordinary_loop():
    script = paged_sums(3, lambda length, _: T.serial(length))
    assert "S: float32[4, 8]  # shared\n" in str(tensorc.lower(script))
    check(tensorc.build(script))


def test_virtual_threads_that_take_turns_do_not_share_the_buffers():
    @T.prim_func
    def sums(A: T.Buffer((4, 8)), B: T.Buffer((2, 8))):
        t = T.launch_thread("threadIdx.x", 8)
        for v in T.thread_binding(2, thread="vthread.x"):
            B[v, t] = 0
            for step in T.pipelined(3, stages=2):
                if step != v:
                    S = T.alloc_buffer((8,), scope="shared")
                    S[t] = A[step, t]
                    B[v, t] += S[7 - t]
            if A[v, 0] < 100:  # which can't be interleaved
                for step in T.pipelined(3, stages=2):
                    R = T.alloc_buffer((8,), scope="shared")
                    R[t] = A[step, t]
                    B[v, t] += R[7 - t]

    a, b = integers(4, 8).astype(np.float32), np.empty((2, 8), np.float32)
    interpret(tensorc.lower(sums, target="cuda -arch=sm_80"), [a, b])  # which traps a race
    np.testing.assert_array_equal(b[:, ::-1], 2 * a[:3].sum(0) - a[:2])


def test_a_barrier_parts_the_guard_of_the_last_step_from_a_later_write():
    @T.prim_func
    def masked(A: T.Buffer((4, 8)), Masks: T.Buffer((2, 8), "int32"), B: T.Buffer((8,))):
        t = T.launch_thread("threadIdx.x", 8)
        mask = T.alloc_buffer((8,), "int32", "shared")
        mask[t] = Masks[0, t]
        B[t] = 0
        for step in T.pipelined(4, stages=2):
            if mask[step] > 0:
                S = T.alloc_buffer((8,), scope="shared")
                S[t] = A[step, t]
                B[t] += S[7 - t]
        mask[t] = Masks[1, t]
        B[t] += mask[7 - t]

    lowered = tensorc.lower(masked, target="cuda -arch=sm_80")
    a, masks = integers(4, 8), integers(2, 8, dtype="int32")
    expected = (a[masks[0, :4] > 0].sum(axis=0) + masks[1])[::-1].astype(np.float32)
    check_call(lambda *arrays: interpret(lowered, arrays, []), [a, masks], expected)
