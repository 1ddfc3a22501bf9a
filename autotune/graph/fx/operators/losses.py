"""These converters are for ATen's losses, and their gradients."""

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, call, constant
from autotune.graph.layers.losses import label_loss
from autotune.graph.layers.windows import per_channel
from autotune.graph.sizes import Size

from .converters import DECOMPOSED, Result, converts

DECOMPOSED.update(
    """binary_cross_entropy_with_logits huber_loss huber_loss_backward mse_loss mse_loss_backward
    smooth_l1_loss smooth_l1_loss_backward""".split()  # noqa: SIM905
)

_REDUCTIONS = ("none", "mean", "sum")  # by ATen's numbers


@converts("nll_loss_forward", "nll_loss2d_forward")
def nll_loss(
    out: Result, x: Node, labels: Node, weights: Node | None, reduction: int, ignore_index: Size
) -> list[Node]:
    rows, labels = _batched(x, labels)
    # A negative label would count from the end, so it is moved out of range.
    is_wrong = call("logical_and", call("less", labels, 0), call("not_equal", labels, ignore_index))
    labels = call("where", is_wrong, 2**63 - 1, labels)
    loss, total = label_loss(rows, labels, weights, ignore_index, _REDUCTIONS[reduction])
    total = constant(0) if loss.ndim and x.ndim > 1 else total
    return [shapes.astype(one, out.dtype) for one in (shapes.reshape(loss, out.shape), total)]


@converts("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    out: Result,
    gradient: Node,
    x: Node,
    labels: Node,
    weights: Node | None,
    reduction: int,
    ignore_index: Size,
    total: Node,
) -> Node:
    rows, labels = _batched(x, labels)
    labels, gradient = shapes.expand_dims(labels, [1]), -shapes.widened(gradient)
    gradient = shapes.reshape(gradient, labels.shape) if gradient.ndim else gradient
    if _REDUCTIONS[reduction] == "mean":
        gradient /= shapes.widened(total)
    if weights:
        gradient *= per_channel(shapes.widened(weights), rows)
    is_label = call("equal", shapes.indices_along(1, rows.ndim, rows.shape[1]), labels)
    is_scored = call("logical_and", is_label, call("not_equal", labels, ignore_index))
    return shapes.reshape(shapes.astype(call("where", is_scored, gradient, 0), out.dtype), x.shape)


def _batched(x: Node, labels: Node) -> tuple[Node, Node]:
    """Returns the scores with their classes on axis 1, and an int64 label for each row."""
    if 0 in x.shape:
        raise ModelError("it is empty")
    rows = x if x.ndim > 1 else shapes.expand_dims(x, [0])
    return rows, shapes.reshape(shapes.astype(labels, "int64"), [rows.shape[0], *rows.shape[2:]])
