"""The operators for models give the same answers from a library as they do in Python."""

import numpy as np
import pytest

import ops
import registry
from tensorc import Target
from tensorc.runtime import Constant, to_host

from support.export.helpers import add_record, import_loader


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def quantized(n, wrap=np.asarray):
    return normal(n, 96), *map(wrap, ops.quantize(normal(40, 96)))


def attended(n):
    return normal(1, 4, n, 24), normal(1, 2, 50, 24), normal(1, 2, 50, 24) + 1


# Each has an operator's name, its inputs for a length, and its attrs.
CASES = {
    "attention": ("attention", attended, {"causal": True}),
    "masked attention": ("attention", lambda n: (*attended(n), normal(1, 1, n, 50) > 0), {}),
    "quantize": ("quantize", lambda n: [normal(n, 96)], {}),
    "dense_quantized": ("dense_quantized", quantized, {}),
    "constant dense_quantized": (
        "dense_quantized",
        lambda n: quantized(n, registry.constant),
        {"activations": "int8"},
    ),
    "dense": (
        "dense",
        lambda n: (normal(n, 40), registry.constant(normal(24, 40, dtype="float16"))),
        {"activation": "silu"},
    ),
    "gemm": (
        "gemm",
        lambda n: (abs(normal(n, 40) * 50).astype("uint8"), (normal(40, 9) * 30).astype("int8")),
        {},
    ),
    "batch_matmul": (
        "batch_matmul",
        lambda n: (normal(2, n, 40), normal(2, 9, 40)),
        {"trans_b": True},
    ),
    "rms_norm": ("rms_norm", lambda n: (normal(n, 40), normal(40)), {}),
    "rotary": ("rotary", lambda n: (normal(1, 2, n, 8), normal(n, 4), normal(n, 4) + 1), {}),
    "take": ("take", lambda n: (normal(40, 6), np.arange(n)[::-1].copy()), {}),
    "max_pool2d": ("max_pool2d", lambda n: [normal(1, 3, n + 2, 9)], {"window": 3, "stride": 2}),
    "avg_pool2d": (
        "avg_pool2d",
        lambda n: [normal(1, n + 2, 9, 3)],
        {"window": 2, "layout": "NHWC"},
    ),
    "blocked conv2d": (
        "conv2d",
        lambda n: (normal(1, 2, n + 2, 9, 8), registry.constant(normal(16, 16, 3, 3))),
        {"padding": 1, "layout": "NCHW8c", "activation": "relu", "bias": normal(16)},
    ),
    "constant conv2d": (
        "conv2d",
        lambda n: (normal(1, 16, n + 2, 9), registry.constant(normal(16, 16, 3, 3))),
        {"padding": 1},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_an_entry_agrees_with_python_at_tuned_and_other_lengths(case, tmp_path, private_database):
    name, inputs, attrs = CASES[case]
    operator = getattr(ops, name)
    variant, sizes = operator.resolve_call(inputs(5), None, attrs, Target())
    add_record(private_database, operator, {**variant.params, **sizes}, {}, is_default=True)
    assert registry.export(operator, tmp_path, target="cpu", tuned=True).tuned_shapes == 1
    loader = import_loader(tmp_path / "myops.py")
    for length in (5, 2, 37):
        given = operator.arguments(inputs(length), None, attrs)
        given = [loader.constant(to_host(x)) if isinstance(x, Constant) else x for x in given]
        results = loader.operators[name](*given, **variant.axes), operator(*inputs(length), **attrs)
        ours, expected = (one if isinstance(one, tuple) else [one] for one in results)
        for output, wanted in zip(ours, expected, strict=True):
            np.testing.assert_allclose(output, wanted, 1e-4, 1e-4 * abs(wanted).max())


def test_an_entry_of_take_checks_its_indices(tmp_path):
    axes = {"dtype": "float32", "index_dtype": "int64", "ndim": 2, "index_ndim": 1}
    registry.export([(ops.take, axes)], tmp_path, target="cpu")
    take, table = import_loader(tmp_path / "myops.py").operators["take"], normal(9, 21)
    np.testing.assert_array_equal(take(table, np.array([8, -9, -1])), table[[8, 0, 8]])
    for bad in (9, -10, 2**32):
        with pytest.raises(ValueError, match="an index is out of bounds"):
            take(table, np.array([0, bad]))
