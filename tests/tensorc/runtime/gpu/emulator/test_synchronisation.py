"""mbarriers, named and cluster barriers, setmaxnreg and proxy fences, each in a few lines."""

import re
from pathlib import Path

import numpy as np
import pytest

import tensorc
from tensorc.runtime.abi import POINTER
from tensorc.runtime.gpu.emulator import EmulationError
from tensorc.runtime.gpu.toolchains import nvrtc

from support.cuda_kernels import MAP, PREAMBLE, launch, load, tensor_map
from support.requirements import require

# Blocks have two warpgroups. `one` counts one arrival, and `warp` 32. `mirror` counts the threads
# from the other end, so that each kernel runs with its roles in both orders.
HEAD = "(float *data, int mirror, const __grid_constant__ tc_tensor_map map)"
LOCALS = """
int t = mirror ? 255 - threadIdx.x : threadIdx.x, b = mirror ^ blockIdx.x;
float *shared = (float *)tc_shared, *mine = data + b * 256 + t, sums[4] = {};
unsigned long long *one = (unsigned long long *)(tc_shared + 8192), *warp = one + 1;
if (!t) tc_mbarrier_init(one, 1), tc_mbarrier_init(warp, 32), tc_mbarrier_init_fence();
tc_cluster_barrier();
"""
MULTIPLY = """
unsigned long long tile = 8 << 16 | 16ull << 32;
tc_wgmma_begin(); tc_start_product({TC_MMA_FLOAT16, 8, sums, {tile}, {tile}}); tc_wgmma_commit();
"""
LOAD = "if (!t) tc_mbarrier_arrive_expect(one, 1024), tc_tma_load(shared, &map, one, 0, 2);"
STORE = "if (!t) tc_tma_store(shared, &map, 0, blockIdx.x), tc_tma_store_commit();"
FILL = "shared[t] = t; tc_fence_proxy_async(); __syncthreads();"

# Each leaves 0 to 255 in both blocks' rows. The third row starts so.
RIGHT = {
    "mbarrier_hands_over": """
        if (t < 32) { for (int i = t; i < 256; i += 32) shared[i] = i; tc_mbarrier_arrive(warp); }
        tc_mbarrier_wait(warp, 0); *mine = shared[t];""",
    "lanes_wait_for_each_other": """
        if (t == 5) { for (int i = 0; i < 256; i++) shared[i] = i; tc_mbarrier_arrive(one); }
        else tc_mbarrier_wait(one, 0);
        *mine = __shfl_sync(0xffffffff, shared[t], threadIdx.x);""",
    "order_is_transitive": """
        if (t == 255) { for (int i = 0; i < 256; i++) shared[i] = i; tc_mbarrier_arrive(one); }
        if (t < 32) tc_mbarrier_wait(one, 0), tc_mbarrier_arrive(warp);
        tc_mbarrier_wait(warp, 0); *mine = shared[t];""",
    "two_named_barriers": """
        shared[t ^ 127] = t ^ 127;
        if (t < 64) tc_named_barrier(1, 128);
        else tc_named_barrier(1 + t / 128, 128);
        *mine = shared[t];""",
    "blocks_exchange": """
        data[768 + b * 256 + t] = t; tc_cluster_barrier(); *mine = data[1024 - b * 256 + t];""",
    "a_peer_arrives": """
        data[768 + b * 256 + t] = t; __syncthreads();
        if (!t) tc_mbarrier_arrive_at(one, 1 - blockIdx.x);
        tc_mbarrier_wait(one, 0); *mine = data[1024 - b * 256 + t];""",
    "cluster_barrier_skips_the_ended": "*mine = t; if (t % 3) return; tc_cluster_barrier();",
    "one_block_loads_for_both": """
        if (!t) tc_mbarrier_arrive_expect(one, 1024);
        if (!t && b) tc_tma_multicast(shared, &map, one, 3, 0, 2);
        tc_mbarrier_wait(one, 0); *mine = shared[t];""",
    "writers_fence": FILL + STORE + "tc_tma_store_wait<0>();",
    "the_reader_fences": "shared[t] = t; __syncthreads(); if (!t) tc_fence_proxy_async();"
    + STORE
    + "tc_tma_store_wait<0>();",
    "a_later_store_may_be_pending": FILL
    + STORE
    + "tc_tma_store_commit(); tc_tma_store_wait<1>(); __syncthreads(); shared[t] = 0;",
    "registers_change_hands": """
        if (t < 128) tc_decrease_registers<24>(); else tc_decrease_registers<128>();
        __syncthreads(); if (t >= 128) tc_increase_registers<256>(); *mine = t;""",
}
# Each kernel's body, and its error.
FAULTS = {
    "nobody_arrives": (
        "if (t < 31) tc_mbarrier_arrive(warp); tc_mbarrier_wait(warp, 0);",
        r"deadlock:\n  thread \(0, 0, 0\) of block \(0, 0, 0\), like 255 more, waits on line \d+ "
        "with parity 0 for the mbarrier at byte 8200 .* lacks 1 of its 32 arrivals",
    ),
    "barrier_against_mbarrier": (
        "if (t == 9) tc_mbarrier_wait(one, 0); __syncthreads(); if (!t) tc_mbarrier_arrive(one);",
        r"(?s)deadlock:.*at the barrier on line.*with parity 0",
    ),
    "two_arrivals": ("if (t < 2) tc_mbarrier_arrive(one);", "too many arrivals"),
    "a_wait_is_overtaken": (
        """if (!t) tc_mbarrier_arrive(one), tc_mbarrier_wait(one, 0), tc_mbarrier_arrive(one);
        if (t == 99) tc_mbarrier_wait(one, 0);""",
        "wrong parity .* phase 1, which has the other parity, may end before",
    ),
    "a_wait_for_nothing": (
        "if (!t) tc_mbarrier_arrive(one); if (t == 99) tc_mbarrier_wait(one, 1);",
        "wrong parity .* phase 0",
    ),
    "parity_of_two": ("tc_mbarrier_wait(one, 2);", "parity of 2"),
    "no_arrivals": ("if (!t) tc_mbarrier_init(one + 2, 0);", "0 arrivals"),
    "count_too_large": ("if (!t) tc_mbarrier_init(one + 2, 1 << 20);", "not from 1 to 1048575"),
    "bytes_too_many": ("if (!t) tc_mbarrier_arrive_expect(one, 1 << 20);", "at most 1048575"),
    "second_init": ("if (!t) tc_mbarrier_init(one, 1);", "again"),
    "never_initialised": ("tc_mbarrier_wait(one + 2, 1);", "uninitialised mbarrier"),
    "overwritten": ("if (!t) *one = 0, tc_mbarrier_arrive(one);", "uninitialised mbarrier"),
    "mbarrier_in_global": ("tc_mbarrier_arrive((unsigned long long *)data);", "not in shared"),
    "peer_needs_the_init_fence": (
        """if (!t) tc_mbarrier_init(one + 2, 1), tc_fence_proxy_async();
        tc_cluster_barrier(); if (!t) tc_mbarrier_arrive_at(one + 2, 1 - blockIdx.x);""",
        "missing mbarrier-init fence: .* from another block",
    ),
    "no_such_peer": ("if (!t) tc_mbarrier_arrive_at(one, 2);", "its cluster has 2"),
    "no_such_receiver": ("if (!t) tc_tma_multicast(shared, &map, one, 4, 0, 2);", "cluster has 2"),
    "peer_has_ended": (
        "if (!t && b) tc_mbarrier_arrive_at(one, 1 - blockIdx.x);",
        "may end before",
    ),
    "load_in_flight_at_the_end": (LOAD, "ends without waiting for the TMA load on line"),
    "two_loads_to_one_place": (
        LOAD + "if (!t) tc_tma_load(shared, &map, warp, 0, 2);",
        "overwrites what the TMA load on line .* may still be writing",
    ),
    "wgmma_before_the_wait": (
        LOAD + "__syncthreads();" + MULTIPLY,
        "the wgmma after line .* reads what the TMA load .* no wait for phase 0",
    ),
    "one_warp_skips_the_wait": (
        LOAD + "__syncthreads(); if (t / 32 != 2) tc_mbarrier_wait(one, 0);" + MULTIPLY,
        "the wgmma after line .* reads what the TMA load",
    ),
    "wgmma_with_no_proxy_fence": (
        "shared[t] = 0; __syncthreads();" + MULTIPLY,
        "missing proxy fence: the wgmma",
    ),
    "fence_before_the_write": (
        "tc_fence_proxy_async(); __syncthreads(); shared[t] = 0; __syncthreads();" + STORE,
        "missing proxy fence: the TMA store",
    ),
    "store_is_overwritten": (
        FILL + STORE + "tc_tma_store_wait<1>(); if (!t) shared[0] = 1; tc_tma_store_wait<0>();",
        "what the TMA store on line .* may still be reading",
    ),
    "a_warp_skips_wgmma": ("if (t >= 32) {" + MULTIPLY + "} tc_wgmma_wait<0>();", "the same wgmma"),
    "a_warp_skips_its_wait": (MULTIPLY + "if (t >= 32) tc_wgmma_wait<0>();", "warpgroup operation"),
    "barrier_is_short": ("if (t < 64) tc_named_barrier(3, 96);", r"deadlock:\n.*barrier 3 for 96"),
    "barrier_is_crowded": ("tc_named_barrier(1, 128);", "too many threads at a barrier"),
    "counts_differ": ("tc_named_barrier(1, 256 - t / 128 * 32);", "not all threads reach a barr"),
    "part_of_a_warp": ("tc_named_barrier(1, 48);", "for whole warps"),
    "no_such_barrier": ("tc_named_barrier(16, 256);", "there are 16 barriers"),
    "odd_registers": ("tc_decrease_registers<44>();", "no multiple of 8 from 24 to 256"),
    "few_registers": ("tc_decrease_registers<16>();", "no multiple of 8 from 24 to 256"),
    "increase_to_fewer": ("tc_increase_registers<232>();", "can't increase its 256 registers"),
    "one_warp_decreases": ("if (t < 32) tc_decrease_registers<40>();", "warpgroup operation"),
}
# What only the race check finds.
RACES = {
    "read_before_the_wait": (LOAD + "*mine = shared[t]; tc_mbarrier_wait(one, 0);", "TMA load"),
    "write_after_the_arrival": (
        "if (!t) tc_mbarrier_arrive(one), *shared = 1; tc_mbarrier_wait(one, 0); *mine = *shared;",
        "race in shared memory at byte 0",
    ),
    "sums_in_flight": (MULTIPLY + "tc_wgmma_wait<1>(); *mine = sums[3];", "race in registers"),
    "outside_the_named_barrier": (
        "shared[t] = 1; tc_named_barrier(1 + t / 128, 128); *mine = shared[255 - t];",
        "race in shared memory",
    ),
    "a_middle_reader_is_not_waited_for": (
        """if (t % 64 == 0) *mine = shared[0];
        if (t / 32 != 2) tc_named_barrier(1, 224);
        if (t == 255) shared[0] = 1;""",
        "race in shared memory at byte 0",
    ),
    "load_over_a_reader": ("if (t == 77) *mine = shared[9];" + LOAD, "race in shared .* byte 36"),
    "one_writer_does_not_fence": (
        "shared[t] = t; if (t != 77) tc_fence_proxy_async(); __syncthreads();" + STORE,
        r"missing proxy fence: .* byte 308",
    ),
    "fence_with_no_barrier": ("shared[t] = t; tc_fence_proxy_async();" + STORE, "race in shared"),
    "only_the_issuer_waits_for_a_store": (
        FILL + STORE + "tc_tma_store_wait<0>(); shared[t] = t;",
        "race in shared memory .* the TMA store",
    ),
    "only_reading_is_waited_for": (
        FILL + STORE + "tc_tma_store_wait<0>(); tc_cluster_barrier(); shared[t] = *mine;",
        "race in global memory .* cp.async.bulk",
    ),
    "source_of_a_load": (
        LOAD + "tc_cluster_barrier(); if (!t && b) data[512] = 1; tc_mbarrier_wait(one, 0);",
        "race in global memory .* a TMA load",
    ),
    "block_barrier_between_blocks": (
        "*mine = 1; __syncthreads(); shared[t] = data[256 - b * 256 + t];",
        "race in global memory",
    ),
}


def source_of(bodies):
    return "".join(
        f"KERNEL __cluster_dims__(2, 1, 1) void {name}{HEAD} {{ {LOCALS} {body} }}\n"
        for name, body in bodies.items()
    )


def build(errors, check_races):
    bodies = RIGHT | {name: body for name, (body, _) in errors.items()}
    kernels = dict.fromkeys(bodies, (POINTER, "int32", MAP))
    return load(source_of(bodies), kernels, check_races, clusters=dict.fromkeys(bodies, 2))


@pytest.fixture(scope="module")
def plain():
    return build(FAULTS, False)


@pytest.fixture(scope="module")
def checking_races():
    return build(FAULTS | RACES, True)


def run(module, name, mirror, blocks=2):
    data = np.zeros((5, 256), np.float32)
    data[2] = np.arange(256)
    shape = {"grid": (blocks, 1, 1), "block": (256, 1, 1), "shared": 8256}
    launch(module, name, data, mirror, tensor_map(module, data, (1, 256)), **shape)
    return data[:2]


@pytest.mark.parametrize("name", RIGHT)
def test_ordered_threads_agree(plain, checking_races, name):
    for module in (plain, checking_races):
        for mirror in (0, 1):
            assert (run(module, name, mirror) == np.arange(256)).all()


@pytest.mark.parametrize("name", FAULTS | RACES)
def test_a_fault_is_reported_in_either_order(plain, checking_races, name):
    for module in [checking_races] + [plain] * (name in FAULTS):
        for mirror in (0, 1):
            with pytest.raises(EmulationError, match=(FAULTS | RACES)[name][1]):
                run(module, name, mirror)


def test_a_grid_has_whole_clusters(plain):
    with pytest.raises(EmulationError, match="in clusters of 2"):
        run(plain, "writers_fence", 0, blocks=3)


@pytest.mark.parametrize(("declared", "planned"), [("", 2), ("2, 1, 1", 1), ("2, 2, 1", 2)])
def test_the_plan_has_the_cluster_of_the_source(declared, planned):
    attribute = declared and f"__cluster_dims__({declared})"
    with pytest.raises(EmulationError, match=f"clusters of {planned}, but the source declares"):
        load(f"KERNEL {attribute} void f() {{}}", {"f": 0}, clusters={"f": planned})


def test_the_right_kernels_compile_for_hopper():
    require("nvrtc")
    folder = Path(tensorc.__file__).parent / "codegen/c"
    headers = "".join((folder / name).read_text("utf-8") for name in ("wgmma.h", "tma.h"))
    bodies = {name: body for name, body in RIGHT.items() if "registers" not in name}
    cubin = nvrtc.compile_cubin(PREAMBLE + headers + source_of(bodies), 90)
    assert set(cubin.kernels) == set(bodies)
    # The destination, the map with its coordinates, the mbarrier, and the receivers.
    assert re.search(r"multicast::cluster \[%r\d+\], \[%rd\d+, {.*}\], \[%r\d+\], %rs", cubin.ptx)
