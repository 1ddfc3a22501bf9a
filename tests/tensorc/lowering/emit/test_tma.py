"""`tma_load`, `tma_store` and `bind_cluster`, in a schedule that is written from the primitives."""

import numpy as np
import pytest

import tensorc
from tensorc import ArgumentError, DefinitionError, ScheduleError, ir, te

from support.gpu_schedules import bind, check, check_call, integers

HOPPER = "cuda -arch=sm_90"
M, N = 128, 32


class Matmul:
    """`A @ B.T` in two blocks of one warpgroup, which TMA loads and stores."""

    def __init__(self, K=136, padding=0, stages=2, limit=None):
        A, B = te.placeholder((M, K), "float16", "A"), te.placeholder((N, K), "float16", "B")
        padded_k, limit = (K + 63) // 64 * 64, K if limit is None else limit

        def padded(X):
            shape, name = (X.shape[0], padded_k), f"{X.name}_shared"
            return te.compute(
                shape, lambda i, k: te.if_then_else(k < limit, X[i, k], padding), name
            )

        a, b, k = padded(A), padded(B), te.reduce_axis((0, padded_k), "k")
        sums = te.compute(
            (M, N), lambda i, j: te.sum(a[i, k].astype("float32") * b[j, k].astype("float32"), k)
        )
        C = te.compute((M, N), lambda i, j: sums[i, j], "C")
        s = te.create_schedule(C)
        tile = s[s.cache_write(C, "shared")]
        self.block, _ = s[C].split(s[C].op.axis[0], 64)
        tile.compute_at(s[C], self.block)
        s[C].tma_store()

        rest, quad = tile.split(tile.op.axis[0], 8)
        warp, i = tile.split(rest, 2)
        rest, pair = tile.split(tile.op.axis[1], 2)
        j, member = tile.split(rest, 4)
        tile.reorder(warp, quad, member, i, j, pair)
        bind(tile, ty=warp, tx=tile.fuse(quad, member))

        s[sums].set_scope("mma.accumulator")
        s[sums].compute_at(tile, warp)
        k_block, k_inner = s[sums].split(k, 64)
        k_step, k_lane = s[sums].split(k_inner, 16)
        s[sums].reorder(k_block, k_step, *sums.op.axis, k_lane)
        s[sums].tensorize(sums.op.axis[0], te.mma.multiply_shared("float16", N))
        for copy in (a, b):
            s[copy].set_scope("shared")
            s[copy].compute_at(s[sums], k_block)
            s[copy].double_buffer(stages)
            s[copy].tma_load()
        self.s, self.args, self.a, self.b, self.C = s, [A, B, C], s[a], s[b], s[C]

    def in_blocks(self):
        bind(self.C, bx=self.block)
        return self.s, self.args

    def in_a_cluster(self):
        self.C.bind_cluster(self.block)
        return self.s, self.args


def operands(k):
    a, b = integers(M, k, dtype="float16"), integers(N, k, dtype="float16", seed=1)
    return [a, b], a.astype(np.float32) @ b.astype(np.float32).T


def test_a_cluster_multicasts_only_the_tma_load_that_its_blocks_share(hopper):
    scheduled = Matmul().in_a_cluster()
    loads = ir.find(tensorc.lower(*scheduled, hopper).body, ir.TensorLoad)
    assert {load.source.buffer.name: load.receivers for load in loads} == {"A": 1, "B": 2}
    check(*scheduled, hopper, *operands(136))


def test_a_call_checks_that_tma_can_read_the_rows(hopper):
    kernel = tensorc.build(*Matmul(te.size_var("K")).in_blocks(), hopper)
    for k in (0, 8, 200):
        check_call(kernel, *operands(k))
    with pytest.raises(ArgumentError, match="multiple of 16 bytes"):
        check_call(kernel, *operands(12))


def test_fixed_rows_that_it_cannot_read_are_refused():
    with pytest.raises(DefinitionError, match="multiple of 16 bytes"):
        tensorc.lower(*Matmul(K=100).in_blocks(), HOPPER)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": 1}, "with zeros outside its tensor"),
        ({"padding": -0.0}, "with zeros outside its tensor"),
        ({"limit": 130}, "with zeros outside its tensor"),  # TMA would read the last six
        ({"stages": 1}, "needs double_buffer"),
    ],
)
def test_a_load_that_would_differ_from_its_stage_is_refused(options, message):
    with pytest.raises(ScheduleError, match=message):
        tensorc.lower(*Matmul(**options).in_blocks(), HOPPER)


def test_one_loop_cannot_mix_the_two_kinds_of_fetch():
    matmul = Matmul()
    matmul.b.tma = None
    with pytest.raises(ScheduleError, match="must load them all"):
        tensorc.lower(*matmul.in_blocks(), HOPPER)


def doubled(columns, tile_columns, stages=1):
    X = te.placeholder((20, columns), name="X")
    Y = te.compute(X.shape, lambda i, j: X[i, j] * 2, "Y")
    s = te.create_schedule(Y)
    tile = s[s.cache_write(Y, "shared")]
    i_block, j_block, _, _ = s[Y].tile(*s[Y].op.axis, 8, tile_columns)
    bind(s[Y], bx=i_block)
    tile.compute_at(s[Y], j_block)
    tile.double_buffer(stages)
    bind(tile, tx=tile.op.axis[1])
    s[Y].tma_store()
    return s, [X, Y]


def test_a_tma_store_needs_no_tensor_cores_and_leaves_ragged_rows_to_the_loops(hopper):
    kernel = tensorc.build(*doubled(te.size_var("n"), 32), hopper)
    for columns in (0, 4, 70, 100):
        x = integers(20, columns)
        check_call(kernel, [x], x * 2)


def test_a_tma_store_of_a_pipelined_tile_gets_its_fence_and_its_wait(hopper):
    x = integers(20, 160)
    check(*doubled(160, 32, stages=2), hopper, [x], x * 2)


def test_a_store_that_would_overwrite_the_next_tile_is_refused():
    with pytest.raises(ScheduleError, match="multiples of 128 bytes"):
        tensorc.lower(*doubled(96, 16), HOPPER)


@pytest.mark.parametrize("target", ["cuda -arch=sm_80", "opencl", "nvptx -arch=sm_90"])
def test_other_gpus_refuse_it(target):
    with pytest.raises(ScheduleError, match="sm_90"):
        tensorc.lower(*doubled(96, 32), target)


@pytest.mark.parametrize(("length", "target"), [(9, HOPPER), (2, "cuda -arch=sm_80")])
def test_a_cluster_that_cannot_be_is_refused(length, target):
    Y = te.compute((length,), lambda i: i)
    s = te.create_schedule(Y)
    s[Y].bind_cluster(Y.op.axis[0])
    with pytest.raises(ScheduleError, match=r"1 to 8 blocks|sm_90"):
        tensorc.lower(s, [Y], target)
