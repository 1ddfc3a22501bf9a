"""Scripts and externs on a GPU. The emulator would catch a missing barrier."""

import numpy as np
import pytest

import tensorc
from tensorc import ArgumentError, ScheduleError, te
from tensorc import script as T

from support.run_schedules import counting


def run(function, target, *arrays):
    tensorc.build(function, target=target)(*arrays)
    return arrays[-1]


def test_a_product_through_shared_tiles_gets_its_barriers(target):
    @T.prim_func
    def product(a: T.handle, B: T.Buffer((12, 10)), c: T.handle):
        m = T.int32()
        A, C = T.match_buffer(a, (m, 12)), T.match_buffer(c, (m, 10))
        left = T.alloc_buffer((4, 4), scope="shared")
        for by in T.thread_binding(T.ceildiv(m, 4), thread="blockIdx.y"):
            for bx in T.thread_binding(3, thread="blockIdx.x"):
                right = T.alloc_buffer((4, 4), scope="shared")
                ty = T.launch_thread("threadIdx.y", 4)
                tx = T.launch_thread("threadIdx.x", 4)
                i, j = by * 4 + ty, bx * 4 + tx
                total = 0.0
                for step in range(3):
                    left[ty, tx] = A[i, step * 4 + tx] if i < m else 0
                    right[ty, tx] = B[step * 4 + ty, j] if j < 10 else 0
                    for k in T.unroll(4):
                        total += left[ty, k] * right[k, tx]
                if i < m and j < 10:
                    C[i, j] = total

    a, b = counting(7, 12), counting(12, 10)
    np.testing.assert_array_equal(run(product, target, a, b, counting(7, 10)), a @ b)
    assert str(tensorc.lower(product, target=target)).count("barrier()") == 2


def test_a_tree_sum_in_two_kernels_with_loops_of_different_lengths(target):
    @T.prim_func
    def total(A: T.Buffer((3, 16), "int32"), S: T.Buffer((1,), "int32")):
        parts = T.alloc_buffer((3,), "int32")
        for row in T.thread_binding(3, thread="blockIdx.x"):
            tree = T.alloc_buffer((16,), "int32")
            for t in T.thread_binding(16, thread="threadIdx.x"):
                tree[t] = A[row, t]
            for level in range(4):
                for t in T.thread_binding(8, thread="threadIdx.x"):
                    if t < 8 >> level:
                        tree[t] += tree[t + (8 >> level)]
            parts[row] = tree[0]
        with T.launch_thread("blockIdx.x", 1):
            for i in range(3):
                S[0] += parts[i]

    a = counting(3, 16, dtype="int32")
    assert run(total, target, a, np.array([100], "int32")) == 100 + a.sum()


def test_a_few_threads_store_after_the_barrier_of_a_branch(target):
    @T.prim_func
    def total(count: T.Buffer((1,), "int32"), B: T.Buffer((8,))):
        t = T.launch_thread("threadIdx.x", 8)
        S = T.alloc_buffer((8,), scope="shared")
        if count[0] > 0:
            S[t] = t + 1
            added = 0.0
            for j in range(min(count[0], 8)):
                added += S[j]
            if t < 3:
                B[t] = added
                if t < 1:
                    B[7] = added

    kernel, b = tensorc.build(total, target=target), np.zeros(8, "float32")
    if target.kind == "opencl":  # Unless a second barrier ends the branch, PoCL 3.1 hangs.
        assert kernel.get_source().count("barrier(") == 2
    kernel(np.array([2], "int32"), b)
    assert b.tolist() == [3, 3, 3, 0, 0, 0, 0, 3]


def test_env_threads_virtual_threads_and_a_write_out_of_bounds(target):
    @T.prim_func
    def scatter(where: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
        tx = T.env_thread("threadIdx.x")
        T.launch_thread(tx, 4)
        for v in T.thread_binding(2, thread="vthread.x"):
            at = where[v * 4 + tx]
            B[at] = v * 4 + tx

    where = np.arange(8, dtype="int32")[::-1].copy()
    np.testing.assert_array_equal(run(scatter, target, where, where * 0), where)
    with pytest.raises(ArgumentError, match="writes `B"):
        run(scatter, target, where + 1, where * 0)


def test_a_host_function_runs_between_kernels_on_their_memory(target):
    @tensorc.register_function("reverse")
    def reverse(source, result, length):
        assert source.shape == (length // 2,)
        result.copyfrom(source.numpy()[::-1])

    A = te.placeholder((te.size_var("n"),))
    B = te.compute(A.shape, lambda i: A[i] + i)
    C = te.extern(A.shape, [B], lambda i, o: te.call_packed("reverse", *i, *o, A.shape[0] * 2))
    D = te.compute(A.shape, lambda i: C[i] * 2)
    schedule, a, d = te.create_schedule(D.op), counting(9), counting(9)
    for tensor in (B, D):
        schedule[tensor].bind(tensor.op.axis[0], te.thread_axis("blockIdx.x"))
    tensorc.build(schedule, [A, D], target)(a, d)
    np.testing.assert_array_equal(d, 2 * (a + np.arange(9))[::-1])


def test_what_cannot_be_launched_is_refused():
    @T.prim_func
    def serial(A: T.Buffer((4,))):
        for i in range(4):
            A[i] = 0

    @T.prim_func
    def racing(A: T.Buffer((4,)), S: T.Buffer((1,))):
        for t in T.thread_binding(4, thread="threadIdx.x"):
            S[0] += A[t]

    @T.prim_func
    def divergent(A: T.Buffer((4,))):
        shared = T.alloc_buffer((4,), scope="shared")
        for t in T.thread_binding(4, thread="threadIdx.x"):
            if t < 2:
                shared[t] = A[t]
                A[t] = shared[1 - t]

    reasons = {
        serial: "each outermost statement",
        racing: "depend on",
        divergent: "different paths",
    }
    for function, reason in reasons.items():
        with pytest.raises(ScheduleError, match=reason):
            tensorc.lower(function, target="cuda -arch=sm_90")
    with pytest.raises(ScheduleError, match="the target is a CPU"):
        tensorc.lower(divergent)


def test_a_loop_whose_length_is_read_from_memory_gets_its_barriers(target):
    @T.prim_func
    def rotate(steps: T.Buffer((1,), "int32"), A: T.Buffer((8,))):
        ring = T.alloc_buffer((8,), scope="shared")
        for t in T.thread_binding(8, thread="threadIdx.x"):
            ring[t] = A[t]
            for _ in range(steps[0]):
                following = ring[(t + 1) % 8]
                ring[t] = following
            A[t] = ring[t]

    rotated = run(rotate, target, np.array([3], "int32"), counting(8))
    np.testing.assert_array_equal(rotated, np.roll(counting(8), -3))


def test_a_value_that_cannot_reach_other_threads_is_refused():
    @T.prim_func
    def private(A: T.Buffer((4,)), S: T.Buffer((1,))):
        with T.launch_thread("blockIdx.x", 1):
            total = 0.0
            for t in T.thread_binding(4, thread="threadIdx.x"):
                total += A[t]
            S[0] = total

    @T.prim_func
    def flag(A: T.Buffer((4,))):
        shared = T.alloc_buffer((1,), scope="shared")
        for t in T.thread_binding(4, thread="threadIdx.x"):
            if t < 3:
                if t == 2:
                    shared[0] = 1
                A[t] = shared[0]

    for function, reason in ((private, "its own 'total'"), (flag, "different paths")):
        with pytest.raises(ScheduleError, match=reason):
            tensorc.lower(function, target="cuda -arch=sm_90")


@pytest.mark.parametrize(
    "test",
    [
        test_a_product_through_shared_tiles_gets_its_barriers,
        test_a_tree_sum_in_two_kernels_with_loops_of_different_lengths,
        test_env_threads_virtual_threads_and_a_write_out_of_bounds,
        test_a_host_function_runs_between_kernels_on_their_memory,
    ],
)
def test_scripts_run_on_vulkan_too(vulkan, test):
    test(vulkan)
