"""A warp-specialised GEMM is right, and each mistake that can be planted in it is reported."""

import numpy as np
import pytest

from tensorc.runtime.gpu.emulator import EmulationError

from support.cuda_kernels import MAP, launch, load, tensor_map

# Each mistake, and its report.
MISTAKES = {
    "PRODUCER_PARITY": (
        r"deadlock:\n.*like 255 more, waits on line \d+ with parity 0 for the mbarrier at byte "
        r"\d+ of block \(0, 0, 0\), whose phase 0 lacks 1 of its 1 arrivals"
    ),
    "CONSUMER_PARITY": "parity",
    "PARITY_NEVER_FLIPS": "parity",
    "TOO_MANY_BYTES": r"deadlock:\n.* lacks 0 of its 1 arrivals, .* sent 12288 of 12304 expected",
    "TOO_FEW_BYTES": "too few bytes expected",
    "BYTES_OF_ONE_OPERAND": "too few bytes expected",
    "NO_WAIT_FOR_EMPTY": "too many arrivals, or a missing wait",
    "NO_WAIT_FOR_FULL": "race in shared memory|too many arrivals",
    "EARLY_RELEASE": r"the TMA load on line \d+ .* overwrites what the wgmma after line \d+",
    "ONE_WARP_RELEASES": "early arrival|overwrites what the wgmma",
    "EVERY_LANE_RELEASES": "too many arrivals|early arrival",
    "NO_INIT_FENCE": "missing mbarrier-init fence",
    "NO_BARRIER_AFTER_INIT": "uninitialised mbarrier",
    "NO_WGMMA_FENCE": r"no wgmma\.fence",
    "NO_PROXY_FENCE": r"missing proxy fence: the TMA store on line \d+",
    "NO_WAIT_BETWEEN_STORES": "race in shared memory .* the TMA store .* may still be reading",
    "NO_LAST_STORE_WAIT": "never waits for its TMA store",
    "TOO_MANY_REGISTERS": r"deadlock:(\n.*)+setmaxnreg for 240 registers .* with 56 to spare",
}
CLUSTER_MISTAKES = {
    "NO_DRAIN": r"block \(., 0, 0\) may end before thread .* arrives at its mbarrier",
    "BLOCK_BARRIER_AFTER_INIT": "uninitialised mbarrier",
    "OWN_CONSUMERS_ONLY": "missing wait before a TMA load|overwrites what the wgmma",
}
NAMES = ["NONE", *MISTAKES, *CLUSTER_MISTAKES]
# C = A @ B.T in tiles of 64 × 32, with a block's tiles in one row. Each of its two consumers takes
# 16 columns. In a cluster, both blocks need all of B, and each loads a half.
SOURCE = (
    f"enum {{ {', '.join(NAMES)} }};"
    + """
constexpr int STAGES = 3, A_BYTES = 64 * 128, B_BYTES = 32 * 128, STAGE = A_BYTES + B_BYTES;

static tc_operand panel(const void *corner) {
  return {tc_shared_address(corner) >> 4 | 64ull << 32 | 1ull << 62};
}

template <int CLUSTER> static void gemm(int mistake, int tiles, int steps, const tc_tensor_map *a,
                                        const tc_tensor_map *b, const tc_tensor_map *c) {
  unsigned char *staged = tc_shared + STAGES * STAGE;
  unsigned long long *full = (unsigned long long *)(staged + 64 * 128), *empty = full + STAGES;
  int lane = threadIdx.x, warp = threadIdx.y, role = threadIdx.z, rank = blockIdx.x % CLUSTER;
  int receivers = mistake == OWN_CONSUMERS_ONLY ? 1 : CLUSTER, row = blockIdx.x * 64, at = 0;
  bool is_first = !lane && !warp;
  if (is_first && !role) {
    for (int s = 0; s < STAGES; s++) {
      tc_mbarrier_init(full + s, 1);
      tc_mbarrier_init(empty + s, mistake == ONE_WARP_RELEASES ? 2 : 8 * receivers);
    }
    if (mistake != NO_INIT_FENCE) tc_mbarrier_init_fence(), tc_fence_proxy_async();
  }
  if (CLUSTER > 1 && mistake != BLOCK_BARRIER_AFTER_INIT) tc_cluster_barrier();
  else if (mistake != NO_BARRIER_AFTER_INIT) __syncthreads();

  if (role == 2) {
    tc_decrease_registers<40>();
    if (!is_first) return;
    auto wait = [&] {
      tc_mbarrier_wait(empty + at % STAGES, at / STAGES % 2 ^ (mistake != PRODUCER_PARITY));
    };
    int bytes = STAGE + 16 * (mistake == TOO_MANY_BYTES) - 16 * (mistake == TOO_FEW_BYTES);
    for (; at < tiles * steps; at++) {
      unsigned char *stage = tc_shared + at % STAGES * STAGE;
      unsigned long long *mbarrier = full + at % STAGES;
      int k = at % steps * 64, column = at / steps * 32;
      if (mistake != NO_WAIT_FOR_EMPTY) wait();
      tc_mbarrier_arrive_expect(mbarrier, mistake == BYTES_OF_ONE_OPERAND ? A_BYTES : bytes);
      tc_tma_load(stage, a, mbarrier, k, row);
      unsigned char *part = stage + A_BYTES + rank * B_BYTES / 2;
      if (CLUSTER == 1) tc_tma_load(part, b, mbarrier, k, column);
      else tc_tma_multicast(part, b, mbarrier, 3, k, column + rank * 16);
    }
    for (int s = 0; CLUSTER > 1 && mistake != NO_DRAIN && s < STAGES; s++, at++) wait();
    return;
  }

  if (mistake == TOO_MANY_REGISTERS) tc_increase_registers<240>();
  else tc_increase_registers<232>();
  auto release = [&](int step) {
    if (mistake == ONE_WARP_RELEASES && warp) return;
    if (receivers > 1 && lane < receivers) tc_mbarrier_arrive_at(empty + step % STAGES, lane);
    else if (!lane || mistake == EVERY_LANE_RELEASES) tc_mbarrier_arrive(empty + step % STAGES);
  };
  for (int tile = 0; tile < tiles; tile++) {
    float sums[8] = {};
    for (int step = 0; step < steps; step++, at++) {
      unsigned char *left = tc_shared + at % STAGES * STAGE, *right = left + A_BYTES + role * 2048;
      int parity = mistake == PARITY_NEVER_FLIPS ? 0 : at / STAGES % 2 ^ mistake == CONSUMER_PARITY;
      if (mistake != NO_WAIT_FOR_FULL) tc_mbarrier_wait(full + at % STAGES, parity);
      if (mistake != NO_WGMMA_FENCE || !tile) tc_wgmma_begin();
      for (int k = 0; k < 128; k += 32)
        tc_start_product({TC_MMA_FLOAT16, 16, sums, panel(left + k), panel(right + k)});
      tc_wgmma_commit();
      tc_wgmma_wait<1>();
      if (mistake == EARLY_RELEASE) release(at);
      else if (step) release(at - 1);
    }
    tc_wgmma_settle<8>(sums);
    if (mistake != EARLY_RELEASE) release(at - 1);

    if (is_first && !role && mistake != NO_WAIT_BETWEEN_STORES) tc_tma_store_wait<0>();
    tc_named_barrier(1, 256);
    for (int i = 0; i < 8; i++) {
      int y = warp * 16 + lane / 4 + i / 2 % 2 * 8;
      int x = role * 16 + i / 4 * 8 + lane % 4 * 2 + i % 2;
      *(float *)(staged + y * 128 + (x * 4 ^ y % 8 * 16)) = sums[i];
    }
    if (mistake != NO_PROXY_FENCE) tc_fence_proxy_async();
    tc_named_barrier(1, 256);
    if (is_first && !role) tc_tma_store(staged, c, tile * 32, row), tc_tma_store_commit();
  }
  if (is_first && !role && mistake != NO_LAST_STORE_WAIT) tc_tma_store_wait<0>();
}

#define M const __grid_constant__ tc_tensor_map
KERNEL void alone(int mistake, int tiles, int steps, M a, M b, M c) {
  gemm<1>(mistake, tiles, steps, &a, &b, &c);
}
KERNEL __cluster_dims__(2, 1, 1) void paired(int mistake, int tiles, int steps, M a, M b, M c) {
  gemm<2>(mistake, tiles, steps, &a, &b, &c);
}
"""
)


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "checking_races"])
def module(request):
    kernels = dict.fromkeys(["alone", "paired"], ["int32"] * 3 + [MAP] * 3)
    return load(SOURCE, kernels, check_races=request.param, clusters={"paired": 2})


def multiply(module, cluster=1, mistake="NONE", shape=(150, 72, 200), b_map=None):
    m, n, k = shape
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 5, (rows, k)).astype(np.float16) for rows in (m, n))
    c = np.full((m, n), np.nan, np.float32)
    maps = [
        tensor_map(module, a, (64, 64), 128),
        tensor_map(module, b, *(b_map or ((32 // cluster, 64), 128))),
        tensor_map(module, c, (64, 32), 128),
    ]
    counts = NAMES.index(mistake), -(-n // 32), -(-k // 64)
    blocks = -(-m // (64 * cluster)) * cluster
    options = {"grid": (blocks, 1, 1), "block": (32, 4, 3), "shared": 45104}
    launch(module, "alone" if cluster == 1 else "paired", *counts, *maps, **options)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize("shape", [(150, 72, 200), (1, 4, 8), (64, 256, 64)])
def test_the_product_is_right(module, cluster, shape):
    multiply(module, cluster, shape=shape)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_reported(module, mistake):
    with pytest.raises(EmulationError, match=MISTAKES[mistake]):
        multiply(module, mistake=mistake)


@pytest.mark.parametrize("mistake", CLUSTER_MISTAKES)
def test_a_mistake_in_a_cluster_is_reported(module, mistake):
    with pytest.raises(EmulationError, match=CLUSTER_MISTAKES[mistake]):
        multiply(module, 2, mistake)


@pytest.mark.parametrize(("box", "swizzle"), [((32, 64), 0), ((64, 32), 64), ((128, 16), 32)])
def test_a_load_and_its_wgmma_must_agree_on_the_swizzle(module, box, swizzle):
    with pytest.raises(EmulationError, match=f"wrong swizzle: .* of 128 bytes, .* of {swizzle}$"):
        multiply(module, b_map=(box, swizzle))
