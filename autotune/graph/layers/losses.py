"""A loss scores each label against the classes on axis 1."""

from autotune.graph import shapes
from autotune.graph.ir import Node, assume_shape, call
from autotune.graph.sizes import Size


def label_loss(
    x: Node, labels: Node, weights: Node | None, ignore_index: Size | None, reduction: str
) -> tuple[Node, Node]:
    """Returns the negative log-likelihood, and the labels' total weight, in at least float32.

    The reduction is "none", "sum" or "mean".
    """
    labels = assume_shape(shapes.astype(labels, "int64"), [x.shape[0], *x.shape[2:]])
    is_counted = None if ignore_index is None else call("not_equal", labels, ignore_index)

    def counted(values: Node) -> Node:
        return call("where", is_counted, values, 0) if is_counted else values

    labels, wide = counted(labels), shapes.widened(x)
    picked = call("take_along_axis", wide, shapes.expand_dims(labels, [1]), axis=1)
    ones = shapes.full(labels.shape, 1, wide.dtype)
    weight = shapes.take(shapes.widened(weights), labels, 0) if weights else ones
    loss = counted(-shapes.squeeze(picked, [1]) * weight)
    total = shapes.reduce("sum", counted(weight), None, False)
    if reduction != "none":
        loss = shapes.reduce("sum", loss, None, False)
    return loss / total if reduction == "mean" else loss, total
