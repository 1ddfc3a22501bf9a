"""Checks a graph's passes without compiling, by running it in NumPy before and after them."""

from collections import Counter
from functools import partial

import numpy as np

from autotune.graph.functions import FUNCTIONS, Kind
from autotune.graph.ir import Graph, constant, walk
from autotune.graph.passes import optimize
from autotune.graph.sizes import as_dim
from ops import pooling
from ops.conv.compute import CONV2D
from ops.spec import activated
from tensorc import Target, dtypes, ir
from tensorc.runtime import evaluate_dim


def _softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


def _rms_norm(x, gamma, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * gamma


def _dense(x, w, bias, residual, activation):
    y = activated(x @ w.T.astype(x.dtype) + (0 if bias is None else bias), activation)
    return y if residual is None else y + residual


def _conv2d(x, w, *addends, layout="NCHW", **attrs):
    return CONV2D.reference(x, w, *[a for a in addends if a is not None], layout=layout, **attrs)


def _attention(q, k, v, mask, causal, scale):
    k, v = (np.repeat(one, q.shape[1] // one.shape[1], 1) for one in (k, v))
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        M, N = scores.shape[2:]
        scores = np.where(np.tri(M, N, N - M, bool), scores, -np.inf)
    return np.where((scores == -np.inf).all(-1, keepdims=True), 0, _softmax(scores, -1)) @ v


def _rotary(x, cos, sin, interleaved):
    assert not interleaved
    cos, sin = (np.expand_dims(one, tuple(range(one.ndim - 2, x.ndim - 2))) for one in (cos, sin))
    a, b = np.split(x, 2, -1)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def _windows(x, axis, count, size, stride, dilation):
    places = np.arange(count)[:, None] * stride + np.arange(size) * dilation
    return np.moveaxis(np.take(x, places, axis), axis + 1, -1)


_MEANINGS = {
    "activation": lambda x, name: activated(x, name),
    "assume_shape": lambda x, shape: x.reshape(shape),
    "attention": _attention,
    "avg_pool2d": partial(pooling._reference, "avg"),
    "conv2d": _conv2d,
    "dense": _dense,
    "from_sizes": lambda sizes, shape, dtype: np.reshape(sizes, shape),
    "layer_norm": lambda x, g, b, eps: _rms_norm(x - x.mean(-1, keepdims=True), g, eps) + b,
    "max_pool2d": partial(pooling._reference, "max"),
    "rms_norm": _rms_norm,
    "rotary": _rotary,
    "softmax": _softmax,
    "windows": _windows,
}


def _at(attr, dims):
    if isinstance(attr, tuple):
        return tuple(_at(one, dims) for one in attr)
    return evaluate_dim(as_dim(attr), dims) if isinstance(attr, ir.Index) else attr


def evaluate(graph, feeds, dims):
    values = {None: None}
    for node in graph.nodes:
        if node.op in ("input", "constant"):
            value = node.value if node.is_constant else feeds[node.attrs["name"]]
        else:
            meaning = _MEANINGS.get(node.op) or FUNCTIONS[node.op].numpy
            attrs = {name: _at(attr, dims) for name, attr in node.attrs.items()}
            with np.errstate(all="ignore"):
                value = meaning(*[values[one] for one in node.inputs], **attrs)
        values[node] = np.asarray(value).astype(dtypes.to_numpy(node.dtype))
        assert values[node].shape == _at(node.shape, dims), node
    return [values[node] for node in graph.outputs.values()]


def weights(*shape, dtype="float32"):
    """Returns a random constant, which differs from the last one."""
    return constant(_RANDOM.standard_normal(shape), dtype)


_RANDOM = np.random.default_rng(0)


def optimized(*outputs, dims=None, target=None, **feeds):
    """Returns the optimized graph, which must give the same outputs. Missing feeds are random."""
    inputs = {node.attrs["name"]: node for node in walk(outputs) if node.op == "input"}
    graph = Graph.of(inputs, {f"y{at}": node for at, node in enumerate(outputs)})
    random = np.random.default_rng(1)
    for name, node in inputs.items():
        values = random.standard_normal(_at(node.shape, dims)) * 2
        feeds.setdefault(name, values > 0 if node.dtype == "bool" else values)
    after = optimize(graph, target or Target())
    for got, wanted in zip(*(evaluate(one, feeds, dims) for one in (after, graph)), strict=True):
        tolerance = 2e-2 if got.itemsize == 2 else 1e-4
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), tolerance, tolerance)
    return after


def work(graph):
    """Counts a graph's calls of each function, but for its views."""
    calls = (node.op for node in graph.nodes if node.op not in ("input", "constant"))
    return Counter(op for op in calls if FUNCTIONS[op].kind is not Kind.VIEW)


def the(graph, op):
    """Returns a graph's only call of a function."""
    [node] = (node for node in graph.nodes if node.op == op)
    return node
