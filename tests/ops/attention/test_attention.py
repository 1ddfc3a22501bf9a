"""These test `attention` on the CPU. A kernel takes every length, so each test tries several."""

import numpy as np
import pytest

import autotune
import ops
import tensorc
from ops.attention.cpu_common import exponentiate
from tensorc import ArgumentError, Target
from tensorc import script as T

from support.attention import check, check_extreme_scores, expected, holed_mask, operands
from support.configs import check_configs
from support.requirements import framework

slow = pytest.mark.slow
# B, H, Hkv, M and N, for `flash` and for `decode`
MANY = [
    (2, 6, 2, 50, 230),
    (1, 2, 2, 140, 37),
    (1, 9, 1, 2, 2),
    (1, 2, 2, 17, 96),
    (1, 1, 1, 25, 9),
]
FEW = [(2, 6, 2, 1, 300), (1, 3, 1, 2, 129), (1, 2, 2, 3, 2), (1, 3, 1, 1, 1)]
EMPTY = [(0, 3, 1, 1, 5), (1, 0, 0, 20, 5), (1, 3, 1, 1, 0), (1, 2, 2, 20, 0), (1, 2, 2, 0, 5)]


@pytest.mark.parametrize("shapes", [MANY, FEW], ids=["flash", "decode"])
def test_a_causal_call_with_an_additive_mask(shapes):
    for B, H, Hkv, M, N in shapes:
        mask = holed_mask((M, N) if shapes is MANY else (N,), "float32")
        check(*operands(B, H, Hkv, M, N, 20, 13), mask, causal=True)
    B, H, Hkv, M, N = shapes[0]
    mask = holed_mask((M, N) if shapes is MANY else (N,), "float32")
    check_extreme_scores(*operands(B, H, Hkv, M, N, 20, 13), mask, causal=True)


def test_no_length_compiles_a_new_kernel():
    for shapes, template in ((MANY, "flash"), (FEW, "decode")):
        calls = [operands(*shape, 8) for shape in shapes]
        for arrays in calls:
            check(*arrays)
        assert template in ops.attention.explain(*calls[0])
        assert len({ops.attention.kernel(*arrays) for arrays in calls}) == 1


def test_empty_lengths():
    for shape in EMPTY:
        assert not check(*operands(*shape, 8)).any()


@slow
@pytest.mark.parametrize(("D", "Dv"), [(0, 5), (5, 0), (1, 1), (300, 257)])
def test_unusual_head_sizes(D, Dv):
    for shape in (MANY[0], FEW[0]):
        check(*operands(*shape, D, Dv), causal=True)


@slow
@pytest.mark.parametrize(
    ("dtype", "mask_dtype", "dims"),
    [
        ("float16", "bool", "B11N"),
        ("bfloat16", "float32", "HMN"),
        ("float64", "bool", "BHMN"),
        ("float32", "float64", "M1"),
        ("float32", "bool", ""),
    ],
)
def test_masks_broadcast_in_each_dtype(dtype, mask_dtype, dims):
    for B, H, Hkv, M, N in (MANY[0], (2, 4, 2, 2, 300)):
        shape = [{"B": B, "H": H, "M": M, "N": N, "1": 1}[dim] for dim in dims]
        mask = holed_mask(shape, mask_dtype) if dims else np.array(True)
        check(*operands(B, H, Hkv, M, N, 24, dtype=dtype), mask, scale=-0.3)


@pytest.mark.parametrize("shape", [MANY[0], FEW[0]], ids=["flash", "decode"])
def test_a_hidden_block_is_never_multiplied(shape):
    (q, k, v), (M, N) = operands(*shape, 20, 13), shape[3:]
    mask = np.zeros((M, N) if M > 1 else N, np.float32)
    mask[..., 90:] = -np.inf
    wanted = expected(q, k, v, mask, causal=True)
    v[:, :, 128:] = np.nan  # which a weight of 0 would pass on
    np.testing.assert_allclose(ops.attention(q, k, v, mask, causal=True), wanted, atol=1e-6)


@pytest.mark.parametrize("shape", [MANY[0], FEW[0]], ids=["flash", "decode"])
def test_a_finite_float64_bias_hides_no_key_from_float32_scores(shape):
    mask = np.full((2, 1, 1, shape[-1]), np.finfo(np.float64).min)
    mask[0, ..., :40], mask[1, ..., 7] = 0, -np.inf
    assert check(*operands(*shape, 8), mask)[1].all()


def test_a_padding_mask_has_one_variant_for_every_batch():
    for B, N in ((1, 1), (1, 5), (3, 5)):
        arrays = *operands(B, 2, 2, 20, N, 8), np.ones((B, 1, 1, N), bool)
        assert ops.attention.resolve_call(arrays, None, {})[0].params["mask_dims"] == "B11N"


@pytest.mark.parametrize(
    ("name", "advice"),
    [("scale", "a finite number"), ("D", "an integer"), ("Dv", "None"), ("mask_dims", '"B11N"')],
)
def test_a_bad_attr_of_a_workload_is_told_what_is_valid(name, advice):
    sizes = {"B": 1, "H": 1, "Hkv": 1, "M": 1, "N": 1, "mask": "bool"}
    with pytest.raises(ArgumentError, match=f"\n  {name}: .*{advice}"):
        ops.attention.resolve_sizes(sizes | {name: "bogus"}, Target())


def test_the_arguments_may_be_named_or_not():
    (q, k, v), mask = operands(*MANY[0], 20, 13), holed_mask(MANY[0][3:], "float32")
    named = ops.attention(q, k, v, mask=mask, causal=True, scale=None)
    assert (ops.attention(q, k, v, mask, True) == named).all()
    q, k, v = operands(*MANY[0], 8)
    assert (ops.attention(q, k, v, None) == ops.attention(q, k, v, mask=None)).all()


Q, K, V = operands(2, 4, 2, 3, 5, 8)


@pytest.mark.parametrize(
    ("arrays", "attrs", "message"),
    [
        ((Q, K), {}, "takes the arrays q, k and v"),
        ((Q[0], K[0], V[0]), {}, r"\[batch, heads, length, size\]"),
        ((Q[:, :3], K, V), {}, "3 heads aren't a multiple of k's 2"),
        ((Q, K[:1], V[:1]), {}, "K"),
        ((Q, K, V[:, :, :4]), {}, "V"),
        ((Q, K[..., :4], V), {}, "K"),
        ((Q, K, V.astype("float16")), {}, "the same floats"),
        ((Q, K, V, np.ones((3, 5), int)), {}, "of bools, or of floats"),
        ((Q, K, V, np.ones((2, 5), bool)), {}, r"doesn't broadcast .* \[2, 4, 3, 5\]"),
        ((Q, K, V), {"mask": [True] * 5}, "takes the arrays"),
        ((Q, K, V), {"causal": "yes"}, "True or False"),
        ((Q, K, V), {"scale": np.nan}, "finite number"),
    ],
)
def test_bad_arguments_are_refused(arrays, attrs, message):
    with pytest.raises(ArgumentError, match=message):
        ops.attention(*arrays, **attrs)


def test_the_kernel_itself_refuses_heads_that_are_not_grouped():
    q, k, v = operands(1, 3, 2, 20, 5, 8)
    kernel = ops.attention.kernel(q[:, :2], k, v)
    with pytest.raises(tensorc.TensorcError, match="multiple of Hkv"):
        kernel(q, k, v, np.empty_like(q))


def test_the_exponential_keeps_its_stated_error():
    @T.prim_func
    def exp(X: T.Buffer((4096,), "float32")):
        exponentiate(X)

    x = -np.geomspace(1e-6, 200, 4096).astype(np.float32)
    x[:3] = 0, -np.inf, np.nan
    y = x.copy()
    tensorc.build(exp)(y)
    np.testing.assert_allclose(y, np.exp(x.astype(float)), 0, 3e-7)
    assert y[0] == 1 and not y[x < -88].any()


@slow
def test_the_reference_agrees_with_pytorch():
    torch = framework("torch")
    arrays = *operands(2, 6, 2, 9, 9, 8, 5, "float64"), holed_mask((2, 1, 9, 9))
    q, k, v, mask = map(torch.from_numpy, arrays)
    theirs = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask.tril(), enable_gqa=True)
    np.testing.assert_allclose(expected(*arrays, causal=True), theirs, atol=1e-12)


@slow
@pytest.mark.parametrize("M", [1, 37])
def test_random_configs_pass_the_tuners_checks(M):
    sizes = {"B": 2, "H": 6, "Hkv": 2, "M": M, "N": 301, "D": 20, "Dv": 35}
    check_configs(ops.attention, sizes | {"causal": True, "mask": "bool"}, "cpu", count=5)


@slow
@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        ("x86_64-linux-gnu -mcpu=skylake-avx512", "%zmm"),
        ("aarch64-linux-gnu -mcpu=neoverse-n1", "fmla"),
    ],
)
def test_other_cpus_get_their_own_vectors(cpu, instruction):
    for M in (1, 100):
        values = {"B": 1, "H": 4, "Hkv": 1, "M": M, "N": 100, "mask": "bool"}
        variant, sizes = ops.attention.resolve_sizes(values, Target(f"llvm -mtriple={cpu}"))
        assert instruction in variant.compiled(variant.default_for(sizes), None).source("asm")


@slow
def test_it_is_a_pytorch_op_with_symbolic_lengths():
    torch, op = framework("torch"), autotune.torch_op(ops.attention)
    compiled = torch.compile(
        lambda *tensors: op(*tensors, causal=True),
        backend="aot_eager",
        dynamic=True,
        fullgraph=True,
    )
    for arrays in (operands(*MANY[0], 8), (*operands(*MANY[0], 8), holed_mask(MANY[0][3:]))):
        result = compiled(*map(torch.from_numpy, arrays))
        np.testing.assert_allclose(result, expected(*arrays, causal=True), atol=5e-6)
