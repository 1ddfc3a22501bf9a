"""The GPU's rule for contractions takes what it should, and its configs fit and are right."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from registry import jit
from registry.nearest import Source
from registry.scheduling.listing import Listing
from registry.selection import choose
from registry.store import Record, Trial
from registry.store.shipped import RecordList
from registry.variant import Candidate
from tensorc import Target, ir
from tensorc.runtime.gpu.toolchains import nvrtc

from support.configs import check_configs
from support.gpu_schedules import check_call, integers
from support.requirements import require

pytestmark = pytest.mark.usefixtures("private_catalog")

HOPPER, AMPERE = "cuda -arch=sm_90", "cuda -arch=sm_80"
LARGE = "2048x2048"


def product(a, b):
    return a @ b


def widened(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


def min_plus(a, b):
    return np.min(a[:, :, None] + b[None], axis=1)


def layer(a, b):
    return np.maximum(a @ b.T, 0).T


def gated(a, b):
    return np.maximum(a @ b[0], 0) * (a @ b[1])


def with_product(a, b):
    c = a @ b
    return c, c + 1


def convolution(a, b):
    windows = np.lib.stride_tricks.sliding_window_view(a, (3, 3), axis=(2, 3))
    return np.einsum("ncyxrq,ocrq->noyx", windows[:, :, ::2, ::2], b) + 1


def default(function, target, **values):
    variant, sizes = jit(function).resolve_sizes(values, Target(target))
    return variant.default_for(sizes).instantiate(), sizes


def gemms(instance):
    decisions = instance.config.decisions.values()
    return [decision for decision in decisions if decision.startswith("schedule_")]


def kernel_count(instance, sizes):
    return len(ir.find(instance.compile(sizes).function.body, ir.Launch))


@pytest.mark.parametrize(
    ("function", "dtype", "target", "piece"),
    [
        (product, "float32", HOPPER, "simt"),  # never TF32
        (product, "float16", HOPPER, "wgmma"),
        (product, "bfloat16", AMPERE, "mma"),
        (product, "float16", "cuda -arch=sm_75", "simt"),
        (product, "float16", "rocm -mcpu=gfx90a", "simt"),
        (widened, "int8", HOPPER, "wgmma"),
        (widened, "int16", HOPPER, "simt"),
        (min_plus, "float16", HOPPER, "simt"),
    ],
)
def test_tensor_cores_take_only_what_they_compute_exactly(function, dtype, target, piece):
    instance, _ = default(function, target, a=LARGE, b=LARGE, dtype=dtype)
    assert [one.split()[0] for one in gemms(instance)] == [f"schedule_{piece}_gemm"]


@pytest.mark.parametrize(("a", "b"), [("512x512", "512"), ("512x3", "3x512"), ("8x9999", "9999x8")])
def test_a_contraction_with_little_reuse_is_left_to_other_rules(a, b):
    assert gemms(default(product, HOPPER, a=a, b=b)[0]) == []


def test_only_a_long_product_with_few_outputs_is_split():
    [few] = gemms(default(product, HOPPER, a="64x65536", b="65536x64")[0])
    [many] = gemms(default(product, HOPPER, a="4096x65536", b="65536x4096")[0])
    assert "split_k=1," in many
    assert "split_k=1," not in few


@pytest.mark.parametrize(
    ("function", "a", "b"),
    [
        (layer, "300x64", "200x64"),
        (gated, "300x64", "2x64x200"),
        (convolution, "8x8x30x30", "32x8x3x3"),
    ],
)
def test_an_only_reader_shares_the_kernel_of_its_products(function, a, b):
    instance, sizes = default(function, HOPPER, a=a, b=b)
    assert len(gemms(instance)) == 1
    assert kernel_count(instance, sizes) == 1


def test_a_product_that_is_also_a_result_is_stored():
    instance, sizes = default(with_product, HOPPER, a="300x64", b="64x200")
    assert (len(gemms(instance)), kernel_count(instance, sizes)) == (1, 2)


@pytest.mark.parametrize(
    ("function", "b", "dtype", "target"),
    [
        (gated, "2x512x512", "float64", "cuda -arch=sm_75"),
        (gated, "2x512x512", "float32", "vulkan"),
        (layer, "512x512", "float16", "cuda -arch=sm_86"),
        (layer, "2048x512", "bfloat16", HOPPER),
    ],
)
def test_every_block_fits_the_device_with_the_deepest_pipeline(function, b, dtype, target):
    if target == "vulkan":
        require("vulkan")
    values = {"a": "2048x512", "b": b, "dtype": dtype}
    variant, sizes = jit(function).resolve_sizes(values, Target(target))
    space = variant.space(variant.default.template, sizes)
    draws = random.Random(0).choices(range(space.size), k=400)
    configs = [space.get(index).to_dict() for index in draws]
    configs.sort(
        key=lambda one: (one["gemm_block"], -one["gemm_stages"], -one.get("gemm_block_k", 0))
    )
    for _, [config, *_] in itertools.groupby(configs, key=lambda one: one["gemm_block"]):
        candidate = Candidate(
            variant.default.template, variant.params, str(variant.target), config, sizes
        )
        assert candidate.instantiate().compile(sizes).prepared


@pytest.mark.parametrize(
    ("function", "a", "b"),
    [
        (min_plus, "19x140", "140x21"),
        (gated, "33x9", "2x9x18"),
        (convolution, "2x3x9x8", "9x3x3x3"),
    ],
)
def test_random_configs_are_right_on_opencl(opencl, function, a, b):
    assert gemms(default(function, opencl, a=a, b=b)[0])
    check_configs(jit(function), {"a": a, "b": b}, opencl, count=1)


@pytest.mark.parametrize(("function", "dtype"), [(layer, "float16"), (widened, "int8")])
def test_a_default_on_tensor_cores_is_right_at_every_size(cuda, function, dtype):
    instance, _ = default(function, cuda, a="256x256", b="256x256", dtype=dtype)
    assert "mma_gemm" in gemms(instance)[0]
    kernel, rng = instance.compile(None).kernel(), np.random.default_rng(0)
    for m, k, n in [(33, 70, 47), (1, 1, 1), (0, 3, 3), (3, 0, 3)]:
        a = rng.integers(-3, 4, (m, k)).astype(dtype)
        b = rng.integers(-3, 4, (n, k) if function is layer else (k, n)).astype(dtype)
        expected = function(a, b)
        result = np.ones(expected.shape, expected.dtype)
        kernel(a, b, result)
        np.testing.assert_array_equal(result, expected)


def with_tma(function, target, way, **values):
    """Returns a variant, its sizes, and its default config but for a block that TMA feeds."""
    variant, sizes = jit(function).resolve_sizes(values, Target(target))
    space = variant.space(variant.default.template, sizes)
    knob = space.knobs["gemm_block"]
    blocks = [knob.entity(at).to_json() for at in range(len(knob))]
    block = next(one for one in blocks if one[0] == "tma" and one[3:] == way)
    return variant, sizes, space.get(0).to_dict() | {"gemm_block": block}


def test_tma_needs_its_own_shapes_record_and_adds_no_knob():
    variant, sizes, tma = with_tma(layer, HOPPER, [], a=LARGE, b=LARGE, dtype="float16")
    released = {"gemm_block": ["wgmma", 128, 128], "gemm_split_k": 1, "gemm_pack": ""}
    released |= {"recompute": 64, "gemm_stages": 3}
    [(name, digest)] = variant.compute_hashes.items()
    trials = [Trial(name, digest, tma, seconds=1.0), Trial(name, digest, released, seconds=2.0)]
    records = RecordList(Record(variant.workload(sizes, 0), trial) for trial in trials)
    for shape, config in [(sizes, tma), (dict.fromkeys(sizes, 1024), released), (None, released)]:
        assert choose(variant, shape, 0, [Source("the test", records)]).candidate.values == config


@pytest.mark.parametrize(
    ("function", "a", "b", "way"),
    [
        (product, "200x72", "72x136", ["cluster", "store"]),
        pytest.param(layer, "70x33", "130x33", ["store"], marks=pytest.mark.slow),
        pytest.param(convolution, "2x8x13x13", "40x8x3x3", ["cluster"], marks=pytest.mark.slow),
    ],
)
def test_a_block_with_tma_is_right_and_is_listed(cuda, function, a, b, way):
    if cuda.gpu.capability != 90:
        pytest.skip("needs sm_90")
    variant, sizes, config = with_tma(function, cuda, way, a=a, b=b, dtype="float16")
    instance = replace(variant.default, values=config, sizes=sizes).instantiate()
    listing = "\n".join(Listing(instance.schedule, instance.args, sizes, {}).lines)
    assert listing.count(".tma_load()") == 2 and (".bind_cluster(" in listing) == ("cluster" in way)
    assert ".tma_store()" in listing or function is not product

    inputs = [integers(*map(int, shape.split("x")), dtype="float16") for shape in (a, b)]
    check_call(instance.compile(sizes).kernel(), inputs, function(*inputs))


@pytest.mark.parametrize(
    ("function", "a", "b", "dtype", "instruction"),
    [
        (layer, LARGE, LARGE, "float16", "wgmma"),
        (min_plus, LARGE, LARGE, "float32", "cp.async"),
        (convolution, "32x64x57x57", "128x64x3x3", "bfloat16", "mma.sync"),
    ],
)
def test_a_default_compiles_for_hopper_and_stays_in_registers(function, a, b, dtype, instruction):
    require("nvrtc")
    instance, sizes = default(function, HOPPER, a=a, b=b, dtype=dtype)
    cubin = nvrtc.compile_cubin(instance.compile(sizes).source("cu"), 90)
    assert instruction in cubin.ptx
    assert {(one.spill_bytes, one.stack_bytes) for one in cubin.kernels.values()} == {(0, 0)}
