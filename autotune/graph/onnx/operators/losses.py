"""These converters are for ONNX's losses, which score each label against the classes on axis 1."""

from autotune.graph import shapes
from autotune.graph.ir import Node
from autotune.graph.layers.losses import label_loss
from autotune.graph.layers.normalization import log_softmax

from .converters import check_choice, converts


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
    loss, _ = label_loss(x, labels, weights, ignore_index, reduction)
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
    logs = log_softmax(shapes.widened(x), 1)
    loss = negative_log_likelihood(
        logs, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return [shapes.astype(loss, x.dtype), shapes.astype(logs, x.dtype)]
