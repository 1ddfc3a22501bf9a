"""These test attention's GPU templates. A kernel takes every length, so each test tries several."""

import numpy as np
import pytest

import ops
import tensorc
from tensorc import Target
from tensorc.runtime.gpu.toolchains import compile_cuda

from support.attention import check, check_extreme_scores, expected, holed_mask, operands
from support.configs import check_configs
from support.requirements import require

slow = pytest.mark.slow
# B, H, Hkv, M and N
MANY = [(1, 2, 1, 70, 200), (2, 2, 2, 20, 7), (1, 2, 2, 20, 0), (0, 2, 1, 20, 7)]
FEW = [(2, 3, 1, 1, 270), (1, 6, 2, 1, 1), (1, 3, 1, 1, 0), (0, 3, 1, 1, 7)]


def check_masked(target, shapes, dtype, D=20, Dv=13):
    def arguments(B, H, Hkv, M, N):
        mask = holed_mask((M, N) if shapes is MANY else (N,), "float32")
        return *operands(B, H, Hkv, M, N, D, Dv, dtype), mask

    for shape in shapes:
        check(*arguments(*shape), causal=True, target=target)
    check_extreme_scores(*arguments(*shapes[0]), causal=True, target=target)


@pytest.mark.parametrize("shapes", [MANY, FEW], ids=["tiled", "split_keys"])
def test_a_causal_call_with_an_additive_mask(target, shapes):
    check_masked(target, shapes, "float32")


def test_the_same_on_tensor_cores(cuda):
    check_masked(cuda, MANY, "float16", D=24, Dv=40)


@slow
@pytest.mark.parametrize(
    ("dtype", "D", "Dv"),
    [("bfloat16", 128, 128), ("float16", 256, 200), ("float16", 5, 3), ("float64", 7, 140)],
)
def test_other_dtypes_and_head_sizes(target, dtype, D, Dv):
    for shape in (MANY[0], FEW[0], (1, 2, 1, 3, 140)):
        check(*operands(*shape, D, Dv, dtype), causal=D > 7, target=target)


@slow
@pytest.mark.parametrize(("D", "Dv"), [(0, 5), (5, 0)])
def test_empty_head_sizes(target, D, Dv):
    for shape in (MANY[1], FEW[0]):
        check(*operands(*shape, D, Dv, "float16"), target=target)


@slow
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("dims", ["B11N", "BHM1"])
def test_a_mask_broadcasts(cuda, dtype, dims):
    shape = [{"B": 2, "H": 2, "M": 70, "N": 200, "1": 1}[dim] for dim in dims]
    check(*operands(2, 2, 1, 70, 200, 16, dtype=dtype), holed_mask(shape), target=cuda)


@pytest.mark.parametrize(
    ("shape", "dtype", "D", "Dv"),
    [(MANY[0], "float32", 20, 13), (MANY[0], "float16", 24, 40), (FEW[0], "float32", 20, 13)],
    ids=["tiled", "tensor_cores", "split_keys"],
)
def test_a_hidden_block_is_never_multiplied(cuda, shape, dtype, D, Dv):
    q, k, v = operands(*shape, D, Dv, dtype)
    mask = holed_mask(shape[3:] if shape in MANY else shape[4:], "float32")
    wanted = expected(q, k, v, mask, causal=True)
    v[:, :, 64:192] = np.nan  # which a weight of 0 would pass on
    arrays = [tensorc.array(one, tensorc.cuda()) for one in (q, k, v, mask)]
    np.testing.assert_allclose(ops.attention(*arrays, causal=True).numpy(), wanted, atol=3e-3)


@slow
@pytest.mark.parametrize("M", [1, 37])
def test_random_configs_pass_the_tuners_checks(cuda, M):
    sizes = {"B": 1, "H": 3, "Hkv": 1, "M": M, "N": 150, "D": 32, "dtype": "float16"}
    check_configs(ops.attention, sizes | {"causal": True, "mask": "bool"}, cuda, count=4)


@slow
@pytest.mark.parametrize(
    ("capability", "attrs"),
    [
        (80, {"D": 64, "causal": True}),
        (90, {"D": 128, "causal": True, "dtype": "bfloat16"}),
        (90, {"D": 128, "mask": "bool"}),
        (89, {"D": 256, "causal": True}),
    ],
)
def test_the_defaults_compile_with_no_spill(capability, attrs):
    require("nvrtc")
    values = {"B": 1, "H": 4, "Hkv": 1, "M": 1, "N": 100, "dtype": "float16"} | attrs
    variant, sizes = ops.attention.resolve_sizes(values, Target(f"cuda -arch=sm_{capability}"))
    for name, template in variant.templates.items():
        source = variant.compiled(variant.default_for(sizes, template), None).source("cu")
        assert "tc_status" not in source  # every access is proved to be in bounds
        cubin = compile_cuda(source, capability)
        assert {(one.spill_bytes, one.stack_bytes) for one in cubin.kernels.values()} == {(0, 0)}
        assert ("mma.sync" in cubin.ptx and "cp.async.cg" in cubin.ptx) == (name == "tensor_cores")
