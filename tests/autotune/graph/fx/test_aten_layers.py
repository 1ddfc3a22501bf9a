"""The converters of ATen's layers agree with PyTorch, and refuse what they can't match."""

import itertools
import math
from functools import partial

import pytest

from autotune.graph.errors import ModelError

from support.graph_passes import the, work
from support.requirements import framework

torch = framework("torch")

from support.aten_graphs import agrees, imported, randn  # noqa: E402

aten, functional = torch.ops.aten, torch.nn.functional


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_linear_layer_is_one_dense_node(dtype):
    tensors = (randn(*shape, dtype=dtype) for shape in [(2, 3, 4), (5, 4), (5,)])
    assert work(agrees(functional.linear, *tensors)) == {"dense": 1}


def test_products_take_vectors_and_factors():
    agrees(lambda a, v: (torch.mv(a, v), torch.dot(v, v)), randn(3, 4), randn(4))
    tensors = randn(3, 1), randn(2, 3, 4), randn(2, 4, 5)
    agrees(lambda *x: torch.baddbmm(*x, beta=-2, alpha=0.5), *tensors)


def test_a_term_times_zero_spreads_no_nan():
    agrees(lambda *x: torch.addmm(*x, beta=0), torch.full([3], math.nan), randn(2, 4), randn(4, 3))


def test_a_scaled_product_of_halves_does_not_overflow():
    large = torch.full([1, 2, 2], 200.0).half()
    agrees(lambda x: torch.baddbmm(x, x, x, alpha=0.125), large)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_convolution_of_any_rank_agrees(rank, transposed):
    geometry = [2, 1, 3][:rank], [1, 0, 2][:rank], [1, 2, 1][:rank], transposed
    extra = [int(transposed), 0, 0][:rank]
    x, w = randn(2, 4, *[7, 6, 5][:rank]), randn(4, 2, *[3, 2, 3][:rank])
    agrees(lambda *x: aten.convolution(*x, *geometry, extra, 2), x, w, randn(4))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_batch_norm_folds_into_its_convolution(dtype):
    def block(x, w, *norm):
        y = aten._native_batch_norm_legit_no_training(functional.conv2d(x, w), *norm, 0.1, 1e-3)
        return y[0].relu()

    tensors = randn(1, 3, 5, 5), randn(4, 3, 3, 3), randn(4), randn(4), randn(4), randn(4).abs()
    tensors = [one.to(dtype) for one in tensors]
    assert work(agrees(block, *tensors, constants=range(1, 6))) == {"conv2d": 1}


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: functional.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda x: functional.max_pool2d(x, (2, 3), dilation=(2, 1)),
        lambda x: functional.max_pool3d(x, 2, 2, 1, ceil_mode=True),
        lambda x: functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda x: functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x: functional.avg_pool3d(x, 3, 2, 1, ceil_mode=True),
        lambda x: functional.adaptive_avg_pool2d(x, (2, 4)),
        lambda x: functional.adaptive_max_pool2d(x, (3, 1)),
        lambda x: functional.adaptive_max_pool2d(x, 1),
    ],
)
def test_a_pool_agrees(pool):
    agrees(pool, randn(2, 3, 6, 8))


def test_a_pool_takes_an_image_with_no_batch():
    agrees(lambda x: functional.max_pool2d(x, 2), randn(3, 6, 8))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: functional.adaptive_avg_pool2d(x, 4), "overlap"),
        (lambda x: functional.max_pool2d(x, 2, return_indices=True), "result 1"),
        (lambda x: functional.avg_pool2d(x, 2, divisor_override=3), "plain means"),
    ],
)
def test_other_pools_are_refused(function, reason):
    with pytest.raises(ModelError, match=reason):
        imported(function, randn(1, 1, 6, 6))


def test_the_norms_give_their_statistics():
    x, (gamma, beta, mean), variance = randn(2, 4, 3, 5), randn(3, 4), randn(4).abs()
    agrees(lambda x, w: aten.native_layer_norm(x, [3, 5], w, None, 1e-3), x, randn(3, 5))
    agrees(lambda *x: aten.native_group_norm(*x, 2, 4, 15, 2, 1e-3), x, gamma, beta)
    agrees(lambda x: aten._native_batch_norm_legit.no_stats(x, None, None, True, 0.1, 1e-3), x)
    norm = aten._native_batch_norm_legit_functional
    agrees(lambda *x: norm(*x, True, 0.3, 1e-3), x, gamma, beta, mean, variance)


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (1, 3), (2, 1), (3, 1), (5, 1)])
def test_a_transposed_convolution_takes_any_crop(stride, dilation):
    for padding, extra in itertools.product(range(5), {0, max(stride, dilation) - 1}):
        how = None, stride, padding, extra, 1, dilation
        agrees(
            lambda *x, how=how: functional.conv_transpose1d(*x, *how),
            randn(1, 2, 9),
            randn(2, 3, 3),
        )


def test_a_layer_norm_is_one_node_in_inference():
    graph = agrees(lambda x, *w: functional.layer_norm(x, [4], *w), randn(2, 3, 4), *randn(2, 4))
    assert work(graph) == {"layer_norm": 1}


def test_a_softmax_takes_any_axis_and_a_scalar():
    agrees(lambda x, y: (x.softmax(0), x.log_softmax(-2), y.softmax(0)), randn(2, 3, 4), randn())


@pytest.mark.parametrize(("M", "N"), [(4, 4), (1, 5), (3, 5), (5, 3)])
def test_a_causal_mask_starts_at_the_first_key(M, N):
    def attend(*x):
        return aten._scaled_dot_product_flash_attention_for_cpu(*x, 0.0, True, scale=0.3)[0]

    graph = agrees(attend, randn(2, 2, M, 8), randn(2, 2, N, 8), randn(2, 2, N, 8))
    assert the(graph, "attention").attrs["causal"] == (M == N)


def test_cudas_spellings_of_attention_agree():
    """Only CUDA runs these, but any device can trace them."""
    flash, efficient = (
        aten._scaled_dot_product_flash_attention,
        aten._scaled_dot_product_efficient_attention,
    )
    plain = functional.scaled_dot_product_attention
    q, k, mask = randn(2, 2, 3, 8), randn(2, 2, 5, 8), randn(2, 2, 3, 5)
    agrees(
        lambda x: flash(x, x, x, 0.0, True)[0],
        k,
        reference=lambda x: plain(x, x, x, is_causal=True),
    )
    agrees(lambda *x: efficient(*x, False)[0], q, k, -k, mask, reference=plain)
    causal = partial(plain, is_causal=True)
    agrees(lambda *x: efficient(*x, None, False, 0.0, True)[0], q, k, -k, reference=causal)
    with pytest.raises(ModelError, match="alignment"):
        imported(lambda *x: flash(*x, 0.0, True)[0], q, k, -k)
    with pytest.raises(ModelError, match="dropout"):
        imported(lambda *x: efficient(*x, None, False, 0.5)[0], q, k, -k)


@pytest.mark.skipif(not hasattr(aten, "_safe_softmax"), reason="needs a later PyTorch")
def test_spelled_attention_gives_zeros_for_a_query_that_sees_no_key():
    mask = torch.ones(3, 5, dtype=torch.bool).tril(-1)
    tensors = randn(2, 3, 8), randn(2, 5, 8), randn(2, 5, 4), mask
    found = work(agrees(functional.scaled_dot_product_attention, *tensors))
    assert (found["attention"], found["softmax"]) == (1, 0)


def test_a_gpu_keeps_the_vendors_kernels_that_are_faster():
    x = randn(2, 2, 2, dtype=torch.bfloat16).to("meta")  # which is no CPU either
    assert work(imported(lambda x: torch.bmm(x, x), x.float())) == {"matmul": 1}
    for function, vendor in (torch.bmm, "cuBLAS"), (torch.conv1d, "cuDNN"):
        with pytest.raises(ModelError, match=vendor):
            imported(lambda *x, function=function: function(*x), x, x.clone())


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: functional.layer_norm(x, [4], w, w),
        lambda x, w: functional.group_norm(x, 2, w, w),
        lambda x, w: aten._native_batch_norm_legit.no_stats(x, w, w, True, 0.1, 1e-3)[0],
        lambda x, w: (x * w).softmax(1) + x.log_softmax(0),
        lambda x, w: functional.mse_loss(x, w.expand_as(x)),
    ],
)
def test_a_backward_pass_is_ours_too(function):
    def gradients(*tensors):
        tensors = [one.detach().requires_grad_() for one in tensors]
        return torch.autograd.grad(function(*tensors).sin().sum(), tensors)

    agrees(gradients, randn(2, 4, 4), randn(4))


@pytest.mark.parametrize("mask_type", [None, 0, 1, 2])
@pytest.mark.parametrize("norm_first", [False, True])
def test_a_fused_encoder_layer_is_spelled_with_our_layers(mask_type, norm_first):
    def layer(x, *others):
        weights, masks = others[:12], others[12:] or [None]
        options = norm_first, norm_first, 1e-3
        fused = aten._transformer_encoder_layer_fwd
        return fused(x, 8, 2, *weights[:4], *options, *weights[4:], *masks, mask_type)

    shapes = [(24, 8), (24,), (8, 8), *[(8,)] * 5, (16, 8), (16,), (8, 16), (8,)]
    tensors = [randn(3, 5, 8), *[randn(*shape) / 2 for shape in shapes]]
    if mask_type is not None:
        mask = randn(*[(5, 5), (3, 5), (3, 2, 5, 5)][mask_type]) > 0
        mask[..., 0], mask.view(-1, 5)[1] = False, True  # A row that sees no key gives NaN.
        tensors.append(mask)
    found = work(agrees(layer, *tensors, constants=range(1, 13)))
    assert (found["dense"], found["attention"], found["layer_norm"]) == (4, 1, 2)


def test_fused_multi_head_attention_gives_its_weights():
    def layer(q, k, *weights):
        return aten._native_multi_head_attention(q, k, k, 8, 2, *weights)

    agrees(layer, randn(2, 3, 8), randn(2, 3, 8), randn(24, 8), randn(24), randn(8, 8), randn(8))


@pytest.mark.parametrize("reduction", [0, 1, 2])
@pytest.mark.parametrize("shape", [(4,), (5, 4), (2, 4, 3, 2)])
def test_a_likelihood_and_its_gradient_agree(shape, reduction):
    name = "nll_loss2d" if len(shape) == 4 else "nll_loss"
    forward, backward = (getattr(aten, f"{name}_{way}") for way in ("forward", "backward"))

    def both(x, labels, weights):
        loss, total = forward(x, labels, weights, reduction, -1)
        return loss, total, backward(loss, x, labels, weights, reduction, -1, total)

    rows = (shape[0], *shape[2:]) if shape[1:] else ()
    labels = (torch.arange(math.prod(rows)).reshape(rows) + 3) % 5 - 1
    agrees(both, randn(*shape), labels, randn(4).abs())


def test_a_negative_label_is_out_of_range():
    with pytest.raises(IndexError):
        agrees(lambda *x: functional.nll_loss(*x), randn(2, 3), torch.tensor([0, -1]))


def test_a_batch_norm_whose_offset_would_overflow_is_not_folded():
    def block(x, w, mean, variance):
        norm = aten._native_batch_norm_legit_no_training
        return norm(functional.conv2d(x, w), None, None, mean, variance, 0.1, 2**-12)[0]

    x, w = torch.full([1, 3, 2, 2], 1024.0).half(), torch.ones(2, 3, 1, 1).half()
    agrees(block, x, w, torch.full([2], 3072.0), torch.zeros(2), constants=[1, 2, 3])


def test_a_convolution_that_is_truncated_is_no_batch_norm():
    def block(x, w):
        return (functional.conv2d(x, w).int() * 2 + 1).half()

    x, w = torch.ones(1, 3, 2, 2).half(), torch.full([2, 3, 1, 1], 1.5).half()
    agrees(block, x, w, constants=[1])


@pytest.mark.parametrize("pool", [functional.avg_pool2d, functional.max_pool2d])
def test_a_window_larger_than_the_image_is_cut_to_it(pool):
    x = randn(1, 2, 5, 7)
    agrees(lambda x: pool(x, (1280, 3), ceil_mode=True), x)
    graph = agrees(lambda x: pool(x, 1280, ceil_mode=True), x)
    assert work(graph) == work(imported(lambda x: pool(x, (5, 7)), x))
