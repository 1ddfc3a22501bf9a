"""These converters are for the `ai.onnx.ml` nodes of scikit-learn's linear models and MLPs."""

import math
from collections.abc import Callable, Sequence

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, call, constant
from autotune.graph.reductions import reduced
from autotune.graph.sizes import product

from .converters import check_choice, converts

_TRANSFORMS: dict[str, Callable[[Node], Node]] = {
    "NONE": lambda x: x,
    "LOGISTIC": lambda x: call("sigmoid", x),
    "SOFTMAX": lambda x: call("softmax", x, axis=1),
}
_NORMS: dict[str, Callable[[Node], Node]] = {
    "MAX": lambda x: reduced("max", x, [x.ndim - 1]),
    "L1": lambda x: reduced("sum", call("absolute", x), [x.ndim - 1]),
    "L2": lambda x: call("sqrt", reduced("sum", x * x, [x.ndim - 1])),
}


def _features(x: Node) -> Node:
    if x.ndim not in (1, 2):
        raise ModelError(f"its input should have one or two axes: {x}")
    return x


def _per_feature(values: Sequence[float], x: Node) -> Node:
    """Returns a value for each feature of `x`, or else one for all of them."""
    vector = constant(values, x.dtype)
    return vector if len(values) == 1 else assume_shape(vector, x.shape[-1:])


@converts("ai.onnx.ml.Scaler")
def scaler(x: Node, *, offset: Sequence[float], scale: Sequence[float]) -> Node:
    x = shapes.astype(_features(x), "float64" if x.dtype == "float64" else "float32")
    return shapes.astype((x - _per_feature(offset, x)) * _per_feature(scale, x), "float32")


@converts("ai.onnx.ml.Imputer")
def imputer(
    x: Node,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0,
    replaced_value_int64: int = 0,
) -> Node:
    old = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_missing = call("isnan", x) if math.isnan(old) else call("equal", x, old)
    new = _per_feature(imputed_value_floats or imputed_value_int64s, _features(x))
    return call("where", is_missing, new, x)


@converts("ai.onnx.ml.Binarizer")
def binarizer(x: Node, *, threshold: float = 0) -> Node:
    return shapes.astype(call("greater", shapes.astype(x, "float64"), threshold), x.dtype)


@converts("ai.onnx.ml.Normalizer")
def normalizer(x: Node, *, norm: str = "MAX") -> Node:
    check_choice("norm", norm, *_NORMS)
    x = shapes.astype(_features(x), "float32")
    size = _NORMS[norm](x)
    return x / call("where", call("equal", size, 0), 1, size)


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(x: Node, indices: Node) -> Node:
    rows = shapes.expand_dims(x, [0]) if x.ndim == 1 else x
    return shapes.take(rows, shapes.reshape(indices, [product(indices.shape)]), -1)


def _scores(
    x: Node, count: int, coefficients: Sequence[float], intercepts: Sequence[float]
) -> Node:
    w = shapes.reshape(constant(coefficients, "float32"), [count, -1])
    rows = shapes.expand_dims(x, [0]) if _features(x).ndim == 1 else x
    y = shapes.matmul(shapes.astype(rows, "float32"), shapes.swapaxes(w, 0, 1))
    return y + assume_shape(constant(intercepts, "float32"), [count]) if intercepts else y


@converts("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Node,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Node:
    check_choice("post_transform", post_transform, "NONE")
    return _scores(x, targets, coefficients, intercepts)


@converts("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Node,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    multi_class: int = 0,  # It only says how the model was trained.
    post_transform: str = "NONE",
) -> list[Node]:
    check_choice("post_transform", post_transform, *_TRANSFORMS)
    if classlabels_strings:
        raise ModelError("its labels are strings; train it on integer labels")
    if not len(classlabels_ints) == len(intercepts) > 1:
        raise ModelError("it needs two or more classes, each with an intercept of its own")
    scores = _scores(x, len(intercepts), coefficients, intercepts)
    best = shapes.squeeze(call("argmax", scores, axis=1), [1])
    labels = shapes.take(constant(classlabels_ints, "int64"), best, 0)
    return [labels, _TRANSFORMS[post_transform](scores)]


@converts("ai.onnx.ml.ZipMap")
def zip_map(x: Node, **_: object) -> Node:
    raise ModelError("a model can't give dicts; export it with options={'zipmap': False}")
