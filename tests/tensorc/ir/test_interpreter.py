"""The interpreter runs tensor-core code, and reports each fault that is planted in it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import tensorc
from tensorc import ir, schedules, te
from tensorc.driver import Compilation
from tensorc.ir.interpreter import UndefinedBehaviour, interpret

M, K, N = 130, 200, 72
GEMMS = {
    "mma": (schedules.schedule_mma_gemm, schedules.MmaTiling((2, 2), (32, 32), 64, stages=2)),
    "wgmma": (schedules.schedule_wgmma_gemm, schedules.WgmmaTiling((128, 64), stages=3)),
    "tma": (
        schedules.schedule_tma_gemm,
        schedules.TmaTiling((64, 64), stages=2, cluster=2, tma_store=True, multiprocessors=2),
    ),
}


@cache
def gemm(kind):
    A, B = te.placeholder((M, K), "float16", "A"), te.placeholder((K, N), "float16", "B")
    k = te.reduce_axis((0, K), "k")
    P = te.compute(
        (M, N), lambda i, j: te.sum(A[i, k].astype("float32") * B[k, j].astype("float32"), k), "P"
    )
    C = te.compute((M, N), lambda i, j: P[i, j].astype("float16"), "C")
    s, (schedule, tiling) = te.create_schedule(C), GEMMS[kind]
    schedule(s, schedules.Contraction.of(s[P]), tiling, s[C])
    return Compilation(s, [A, B, C], "cuda -arch=sm_90", "main")


def multiply(function):
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-3, 4, shape).astype("float16") for shape in ((M, K), (K, N)))
    c = np.full((M, N), np.nan, "float16")
    interpret(function, [a, b, c])
    np.testing.assert_array_equal(c, a.astype("float32") @ b.astype("float32"))


def planted(function, kind, change):
    """Replaces each statement of a kind. `change` also takes the launch's threadIdx."""
    [launch] = ir.find(function.body, ir.Launch)
    body = ir.rewrite(
        function.body, lambda x: change(x, launch.threads[3:]) if type(x) is kind else None
    )
    assert body is not function.body
    return replace(function, body=body)


def dropped(stmt, threads):
    return ir.NOTHING


def only_below(axis, count):
    return lambda stmt, threads: ir.when(ir.less(threads[axis], count), stmt)


def changed(**fields):
    """Returns a change that applies a function to each of these fields."""

    def change(stmt, threads):
        pairs = zip(stmt.__match_args__, stmt.fields, strict=True)
        return type(stmt)(*[fields[name](x) if name in fields else x for name, x in pairs])

    return change


def waits_dropped_for(name):
    return lambda wait, _: ir.NOTHING if wait.mbarrier.buffer.name == name else wait


def released_before_use(wait, threads):
    """Has the consumers release a slot as soon as it is full."""
    if wait.mbarrier.buffer.name != "full":
        return wait
    [arrive] = ir.find(gemm("tma").function.body, ir.MbarrierArrive)
    slot = ir.Address(arrive.mbarrier.buffer, wait.mbarrier.indices)
    early = ir.MbarrierArrive(slot, arrive.block)
    return ir.block(wait, ir.when(ir.less(threads[0], 2), early))


@pytest.mark.parametrize("kind", GEMMS)
def test_a_gemm_on_tensor_cores_is_right(kind):
    multiply(gemm(kind).function)


@pytest.mark.parametrize(
    ("gemm_kind", "kind", "change", "message"),
    [
        ("mma", ir.Barrier, dropped, "race for A_shared"),
        ("mma", ir.Barrier, only_below(1, 1), r"64 threads reach `barrier\(\)`, which needs 128"),
        ("mma", ir.LoadMatrix, dropped, r"A_fragment\[0, 0\] is read before it is set"),
        ("mma", ir.Regroup, dropped, r"rows\[.*\] is read before it is set"),
        ("mma", ir.Mma, only_below(0, 31), "31 threads reach `mma"),
        ("mma", ir.Mma, changed(b=lambda b: ir.moved(b, 8, 0)), r"B_fragment\[32, 0\] is outside"),
        ("wgmma", ir.Barrier, dropped, "race for A_shared"),
        ("wgmma", ir.WarpgroupMma, only_below(1, 3), "96 threads reach `warpgroup_mma"),
        ("wgmma", ir.WarpgroupDrain, only_below(1, 1), "32 threads reach `warpgroup_drain"),
        ("tma", ir.ClusterBarrier, dropped, "race for (full|empty)"),
        ("tma", ir.ClusterBarrier, lambda *_: ir.BARRIER, "race for (full|empty)"),
        ("tma", ir.NamedBarrier, dropped, r"race for C\.shared"),
        ("tma", ir.NamedBarrier, changed(count=lambda _: 256), "128 threads reach `named_barrier"),
        ("tma", ir.MbarrierWait, waits_dropped_for("full"), "race for A_shared"),
        ("tma", ir.MbarrierWait, changed(parity=lambda x: 1 - x), "race for|before it is set"),
        ("tma", ir.MbarrierArrive, dropped, r"deadlocked: empty\[0\] lacks 8 arrivals"),
        ("tma", ir.MbarrierArrive, changed(block=lambda x: x + 1), "outside the cluster"),
        ("tma", ir.MbarrierExpect, changed(nbytes=lambda n: n + 16), r"full\[0\] .* 16 bytes"),
        ("tma", ir.TensorLoad, changed(coordinates=lambda at: (at[0], at[1] + 1)), "can't start"),
    ],
)
def test_a_planted_fault_is_reported(gemm_kind, kind, change, message):
    with pytest.raises(UndefinedBehaviour, match=message):
        multiply(planted(gemm(gemm_kind).function, kind, change))


def test_a_slot_that_is_released_before_it_is_read_is_a_race():
    function = planted(gemm("tma").function, ir.MbarrierArrive, dropped)
    with pytest.raises(UndefinedBehaviour, match="race for A_shared"):
        multiply(planted(function, ir.MbarrierWait, released_before_use))


def test_the_lanes_of_a_warp_must_name_one_fragment():
    def by_lane(mma, threads):
        other = ir.Address(mma.a.buffer, (threads[0] % 2 * 16, mma.a.indices[1]))
        return ir.Mma(mma.accumulator, other, mma.b)

    with pytest.raises(UndefinedBehaviour, match="disagree on `&A_fragment"):
        multiply(planted(gemm("mma").function, ir.Mma, by_lane))


def test_flattened_fragments_are_refused():
    arrays = [np.zeros(size, "float16") for size in (M * K, K * N, M * N)]
    with pytest.raises(NotImplementedError, match="flattened"):
        interpret(gemm("mma").prepared, arrays)


@pytest.mark.parametrize(
    ("tag", "length", "who"),
    [
        (None, 4, "iterations"),
        ("threadIdx.x", 4, "threads"),
        ("blockIdx.x", 4, "threads"),
        ("blockIdx.x", 1024, "threads"),  # The two that race don't run at the same time.
    ],
)
def test_only_elements_that_are_shared_race(tag, length, who):
    X = te.placeholder((length,), "int32", "X")
    Y = te.compute((length,), lambda i: X[i] + 1, "Y")
    s = te.create_schedule(Y)
    s[Y].bind(Y.op.axis[0], te.thread_axis(tag)) if tag else s[Y].parallel(Y.op.axis[0])
    function = tensorc.lower(s, [X, Y], "cuda -arch=sm_90" if tag else "cpu")
    x, y = np.arange(length, dtype="int32"), np.zeros(length, "int32")
    interpret(function, [x, y])
    np.testing.assert_array_equal(y, x + 1)

    [store] = ir.find(function.body, ir.Store)
    wrapped = ir.Store(store.buffer, (store.indices[0] % (length // 2),), store.value)
    racing = replace(function, body=ir.rewrite(function.body, {store: wrapped}.get))
    with pytest.raises(UndefinedBehaviour, match=rf"the {who} of .* race for Y\[0\]"):
        interpret(racing, [x, y])
