"""`wgmma`: its pipeline, what it refuses, and that the emulator sees a wait that is missing."""

from dataclasses import replace

import numpy as np
import pytest

import tensorc
from tensorc import DefinitionError, DeviceError, ScheduleError, te
from tensorc.runtime import load
from tensorc.runtime.gpu.toolchains import compile_source

from support.gpu_schedules import bind, check, check_call, integers

K, N = 384, 32


def matmul(stages=(3, 3), warps=4, interleaved=False, apart=False):
    """One block's `A @ B.T`."""
    A = te.placeholder((128, K), "float16", "A")
    B = te.placeholder((N, K), "float16", "B")
    k = te.reduce_axis((0, K), "k")
    accumulator = te.compute(
        (128, N),
        lambda i, j: te.sum(A[i, k].astype("float32") * B[j, k].astype("float32"), axis=k),
        name="sums",
    )
    C = te.compute(accumulator.shape, lambda i, j: accumulator[i, j], name="C")
    s = te.create_schedule(C.op)
    copies = [s.cache_read(operand, "shared", [accumulator]) for operand in (A, B)]

    rest, group = s[C].split(C.op.axis[0], 8)
    rest, i_eight = s[C].split(rest, 2)
    outer, inner = s[C].split(rest, 2 if interleaved else warps)
    rest, pair = s[C].split(C.op.axis[1], 2)
    j_eight, member = s[C].split(rest, 4)
    s[C].reorder(outer, inner, group, member, i_eight, j_eight, pair)
    y, z = (outer, inner) if interleaved else (inner, outer)
    bind(s[C], tz=z, ty=y, tx=s[C].fuse(group, member))

    s[accumulator].set_scope("mma.accumulator")
    s[accumulator].compute_at(s[C], inner)
    k_block, k_inner = s[accumulator].split(k, 64)
    k_step, k_lane = s[accumulator].split(k_inner, 16)
    s[accumulator].reorder(k_block, k_step, *accumulator.op.axis, k_lane)
    s[accumulator].tensorize(accumulator.op.axis[0], te.mma.multiply_shared("float16", N))
    for copy, count in zip(copies, stages, strict=True):
        s[copy].compute_at(s[accumulator], k_step if apart and copy is copies[1] else k_block)
        s[copy].double_buffer(count)
        bind(s[copy], tx=s[copy].split(s[copy].fuse(*copy.op.axis), 32)[1])
    return s, [A, B, C]


def operands():
    a, b = integers(128, K, dtype="float16"), integers(N, K, dtype="float16")
    return [a, b], a.astype(np.float32) @ b.astype(np.float32).T


@pytest.mark.parametrize(
    "options",
    [{"stages": stages} for stages in [(1, 1), (2, 2), (3, 3), (3, 1)]] + [{"apart": True}],
    ids=str,
)
def test_a_matmul_is_right(hopper, options):
    check(*matmul(**options), hopper, *operands())


def test_the_emulator_sees_a_slot_that_is_refilled_while_it_is_read(emulator):
    kernel = tensorc.build(*matmul(), emulator)
    source = kernel.get_source().replace("tc_wgmma_wait<1>", "tc_wgmma_wait<2>")
    code = compile_source(source, kernel.artifact.plan, emulator)
    with pytest.raises(DeviceError, match="race in shared memory"):
        check_call(load(replace(kernel.artifact, code=code)), *operands())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"warps": 2}, "length 4 must be bound to threadIdx.y"),
        ({"interleaved": True}, "aren't one aligned tile"),
    ],
)
def test_a_schedule_that_does_not_suit_wgmma_is_refused(options, message):
    with pytest.raises(ScheduleError, match=message):
        tensorc.lower(*matmul(**options), "cuda -arch=sm_90")


@pytest.mark.parametrize("arch", ["sm_80", "sm_100"])
def test_wgmma_needs_exactly_sm_90(arch):
    with pytest.raises(ScheduleError, match="exactly sm_90"):
        tensorc.lower(*matmul(), f"cuda -arch={arch}")


@pytest.mark.parametrize("arguments", [("float16", 24), ("float32", 64), ("int8", 64, True)])
def test_shapes_that_do_not_exist(arguments):
    with pytest.raises(DefinitionError):
        te.mma.multiply_shared(*arguments)
