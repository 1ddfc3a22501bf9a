"""An image is a tensor of N, C, H and W. These functions move one, and its nodes, between layouts.

The spare lanes of a last block of channels may hold anything, since nothing mixes them with the
others.
"""

from collections.abc import Callable, Sequence

from autotune.graph import shapes
from autotune.graph.functions import FUNCTIONS, Kind
from autotune.graph.ir import Node, call, with_inputs
from autotune.graph.sizes import Shape, Size
from tensorc import nn

from .matching import ints
from .simplification import simplified

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)  # the axes of the transposes
POOLS = ("max_pool2d", "avg_pool2d")


def has_layout(node: Node) -> bool:
    return node.op == "conv2d" or node.op in POOLS


def transposed(x: Node, axes: Sequence[int]) -> Node:
    """Returns a transpose in its simplest form, so that it cancels one before it."""
    return simplified(shapes.transpose(x, axes))


def to_layout(x: Node, layout: str) -> Node:
    """Returns an NCHW image in another layout."""
    if not (block := nn.channel_block(layout)):
        return transposed(x, TO_NHWC) if layout == "NHWC" else x
    pixels = transposed(x, TO_NHWC)
    N, H, W, C = pixels.shape
    if spare := -C % block:
        widths = (0, 0), (0, 0), (0, 0), (0, spare)
        pixels = call("pad", pixels, None, widths=widths, mode="constant")
    blocks = shapes.reshape(pixels, [N, H, W, (C + spare) // block, block])
    return transposed(blocks, (0, 3, 1, 2, 4))


def from_layout(x: Node, layout: str, channels: Size) -> Node:
    """Returns an image in NCHW."""
    if nn.channel_block(layout):
        N, blocks, H, W, block = x.shape
        pixels = shapes.reshape(transposed(x, (0, 2, 3, 1, 4)), [N, H, W, blocks * block])
        x = shapes.narrow(pixels, 3, 0, channels)
    return x if layout == "NCHW" else transposed(x, TO_NCHW)


def image_operands(node: Node, block: int, axis: int = 1) -> list[Node]:
    """Returns the operands that a node would read in the layout of its result, whatever that is.

    There are none if it moves or mixes channels, other than in whole blocks.

    Args:
        node: Any node.
        block: The channels in a block.
        axis: Where the node has its channels.
    """
    if node.ndim != 4 or not node.inputs:
        return []
    x, channels = node.operands[0], node.shape[axis]
    if FUNCTIONS[node.op].kind is Kind.ELEMENTWISE:
        return [one for one in node.operands if _padded_shape(one)[axis] == channels and one.shape]
    match node.op, node.attrs:
        case "concatenate", {"axis": along}:
            lengths = [one.shape[axis] for one in node.operands[:-1] if along == axis]
            return node.operands if all(length % block == 0 for length in lengths) else []
        case "strided_slice", _:
            is_free = ints(node, "starts")[axis] % block == 0 and ints(node, "steps")[axis] == 1
        case "mean" | "sum" | "max" | "min", {"axis": (*reduced,)}:
            is_free = axis not in reduced
        case "take" | "repeat", {"axis": along}:
            is_free = along != axis and all(indices.ndim == 1 for indices in node.operands[1:])
        case "pad", {"widths": (*widths,)}:
            is_free = widths[axis] == (0, 0)
        case "assume_shape" | "broadcast_to", _:
            is_free = x.ndim == 4 and x.shape[axis] == channels
        case _:
            is_free = False
    return [x] if is_free else []


def with_axes(node: Node, axes: Sequence[int], read: Callable[[Node], Node]) -> Node:
    """Returns the transpose of a node that has `image_operands`, as its function of theirs.

    `read` gives the transpose of an operand.
    """
    attrs: dict[str, object] = {
        name: [ints(node, name)[axis] for axis in axes]
        for name in node.attrs.keys() & {"shape", "starts", "steps", "widths"}
    }
    match node.attrs.get("axis"):
        case int(along):
            attrs["axis"] = axes.index(along)
        case (*reduced,):
            attrs["axis"] = sorted(map(axes.index, reduced))
    return with_inputs(node, _read_images(node, read), **attrs)


def with_blocks(node: Node, block: int, read: Callable[[Node], Node]) -> Node:
    """Returns an NCHW node that has `image_operands`, in blocks of channels.

    `read` gives an operand in blocks.
    """
    attrs: dict[str, object] = {}
    for name, lane in {"shape": block, "starts": 0, "steps": 1, "widths": (0, 0)}.items():
        if name in node.attrs:
            N, C, H, W = ints(node, name)
            attrs[name] = N, -(-C // block) if name in ("shape", "starts") else C, H, W, lane
    return with_inputs(node, _read_images(node, read), **attrs)


def _read_images(node: Node, read: Callable[[Node], Node]) -> list[Node | None]:
    """Returns a node's inputs, of which indices, scalars and a pad's value stay as they are."""
    if node.op == "concatenate" or FUNCTIONS[node.op].kind is Kind.ELEMENTWISE:
        return [read(shapes.reshape(x, _padded_shape(x))) if x.shape else x for x in node.operands]
    return [read(node.operands[0]), *node.inputs[1:]]


def _padded_shape(x: Node) -> Shape:
    return (1,) * (4 - x.ndim) + x.shape
