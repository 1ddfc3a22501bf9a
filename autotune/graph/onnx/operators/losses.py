"""These converters are for ONNX's losses, which score each label against the classes on axis 1."""

from autotune.graph import shapes
from autotune.graph.ir import Node, assume_shape, call

from .converters import check_choice, converts
from .normalization import log_softmax


@converts("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Node,
    labels: Node,
    weights: Node | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Node:
    check_choice("reduction", reduction, "none", "sum", "mean")
    labels = assume_shape(shapes.astype(labels, "int64"), [x.shape[0], *x.shape[2:]])
    is_counted = None if ignore_index is None else call("not_equal", labels, ignore_index)

    def counted(values: Node) -> Node:
        return call("where", is_counted, values, 0) if is_counted else values

    labels, wide = counted(labels), shapes.widened(x)
    picked = call("take_along_axis", wide, shapes.expand_dims(labels, [1]), axis=1)
    ones = shapes.full(labels.shape, 1, wide.dtype)
    weight = shapes.take(shapes.widened(weights), labels, 0) if weights else ones
    loss = counted(-shapes.squeeze(picked, [1]) * weight)
    if reduction != "none":
        loss = shapes.reduce("sum", loss, None, False)
    if reduction == "mean":
        loss = loss / shapes.reduce("sum", counted(weight), None, False)
    return shapes.astype(loss, x.dtype)


@converts("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    x: Node,
    labels: Node,
    weights: Node | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Node]:
    logs = log_softmax(shapes.widened(x), opset=13, axis=1)
    loss = negative_log_likelihood(
        logs, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return [shapes.astype(loss, x.dtype), shapes.astype(logs, x.dtype)]
