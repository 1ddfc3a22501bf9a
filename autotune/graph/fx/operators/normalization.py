"""These converters are for ATen's norms and softmaxes, with the statistics that training saves."""

from collections.abc import Callable, Sequence

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, call
from autotune.graph.layers.normalization import affine, log_softmax, merged, moments, safe_softmax
from autotune.graph.layers.windows import per_channel
from autotune.graph.sizes import Size, as_size, exact_quotient, product
from tensorc import dtypes

from .converters import DECOMPOSED, Result, converts

DECOMPOSED.update(
    """_fused_rms_norm _fused_rms_norm_backward _log_softmax_backward_data _softmax_backward_data
    native_batch_norm_backward native_group_norm_backward native_layer_norm_backward""".split()  # noqa: SIM905
)


@converts("_softmax")
def softmax(out: Result, x: Node, dim: int, half_to_float: bool) -> Node:
    return _along(lambda x, axis: call("softmax", x, axis=axis), out, x, dim)


@converts("_log_softmax")
def log_softmax_(out: Result, x: Node, dim: int, half_to_float: bool) -> Node:
    return _along(log_softmax, out, x, dim)


@converts("_safe_softmax")
def safe_softmax_(out: Result, x: Node, dim: int, dtype: object) -> Node:
    return _along(safe_softmax, out, x, dim)


def _along(function: Callable[[Node, int], Node], out: Result, x: Node, dim: int) -> Node:
    rows = shapes.astype(x if x.ndim else shapes.reshape(x, [1]), out.dtype)
    _check_floats(rows)
    return shapes.reshape(function(rows, shapes.as_axis(dim, rows.ndim)), x.shape)


@converts("native_layer_norm")
def layer_norm(
    out: Result, x: Node, shape: Sequence[Size], weight: Node | None, bias: Node | None, eps: float
) -> list[Node]:
    _check_floats(x)
    rows = merged(x, x.ndim - len(shape))
    # The passes make one node of this formula, unless its statistics are read.
    mean, _, inverse, y = moments(rows, [-1], eps)
    y = y * shapes.widened(merged(weight, 0)) if weight else y
    y = y + shapes.widened(merged(bias, 0)) if bias else y
    kept = [*rows.shape[:-1], *[1] * len(shape)]
    statistics = [shapes.reshape(one, kept) for one in (mean, inverse)]
    return _typed(out, shapes.reshape(y, x.shape), *statistics)


@converts("native_group_norm")
def group_norm(
    out: Result,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    N: Size,
    C: Size,
    pixels: Size,
    groups: int,
    eps: float,
) -> list[Node]:
    _check_floats(x)
    length = exact_quotient(x.shape[1], groups) * product(x.shape[2:])
    found = moments(shapes.reshape(x, [x.shape[0], groups, length]), [2], eps)
    y = _scaled(shapes.reshape(found.standardized, x.shape), weight, bias)
    statistics = [shapes.squeeze(one, [2]) for one in (found.mean, found.inverse_deviation)]
    return _typed(out, y, *statistics)


@converts("_native_batch_norm_legit_no_training")
def batch_norm_in_inference(
    out: Result,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    mean: Node,
    variance: Node,
    momentum: float,
    eps: float,
) -> list[Node | None]:
    _check_floats(x)
    wide = shapes.widened(x)
    factor = 1 / call("sqrt", shapes.widened(variance) + eps)
    factor = factor * shapes.widened(weight) if weight else factor
    offset = -(shapes.widened(mean) * factor)
    offset = offset + shapes.widened(bias) if bias else offset
    return [shapes.astype(affine(wide, factor, offset), out.dtype), None, None]


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_without_averages(
    out: Result,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Node]:
    return batch_norm(out, x, weight, bias, None, None, training, momentum, eps)


@converts("_native_batch_norm_legit_functional")
def batch_norm(
    out: Result,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    running_mean: Node | None,
    running_variance: Node | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Node]:
    """Returns the result, the batch's mean and inverse deviation, and any new running averages."""
    _check_floats(x)
    if not training:
        raise ModelError("it is supported only in training")
    found = moments(x, [0, *range(2, x.ndim)], eps)
    mean, variance, inverse = (shapes.reshape(one, x.shape[1:2]) for one in found[:3])
    results = [_scaled(found.standardized, weight, bias), mean, inverse]
    if running_mean and running_variance:
        count = product([x.shape[0], *x.shape[2:]])
        unbiased = variance * count / as_size(count - 1)
        for old, new in ((running_mean, mean), (running_variance, unbiased)):
            results.append(new * momentum + shapes.widened(old) * (1 - momentum))
    return _typed(out, *results)


def _scaled(x: Node, weight: Node | None, bias: Node | None) -> Node:
    x = x * per_channel(shapes.widened(weight), x) if weight else x
    return x + per_channel(shapes.widened(bias), x) if bias else x


def _typed(out: Result, *results: Node) -> list[Node]:
    """Returns the results in PyTorch's dtypes, which for statistics depend on the device."""
    return [shapes.astype(*pair) for pair in zip(results, out.dtypes, strict=True)]


def _check_floats(x: Node) -> None:
    if x.dtype not in dtypes.FLOATS or 0 in x.shape:
        raise ModelError("it is empty, or isn't of floats")
