"""These converters are for sequences of known length, as PyTorch writes for `split` and `unbind`.

A sequence is a node that only lists its tensors. None is left in an imported graph.
"""

from collections.abc import Iterable

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, constant, fixed
from autotune.graph.sizes import Size

from .converters import SEQUENCE, converts, ints_in, sizes_in, supported
from .tensors import split


def _sequence(tensors: Iterable[Node]) -> Node:
    listed = tuple(tensors)
    if len({supported(one.dtype) for one in listed}) > 1:
        raise ModelError("its tensors differ in their dtypes")
    return Node(SEQUENCE, listed, {}, SEQUENCE, ())


def _tensors(sequence: Node) -> list[Node]:
    if sequence.op != SEQUENCE:
        raise ModelError("its input isn't a sequence")
    return sequence.operands


def _position(position: Node, low: int, high: int) -> int:
    (at,) = ints_in(position, "the position")
    if not low <= at <= high:
        raise ModelError(f"the position {at} is outside the sequence")
    return at


@converts("SequenceEmpty", "SequenceConstruct")
def construct(*tensors: Node, dtype: int = 1) -> Node:
    return _sequence(tensors)


@converts("SplitToSequence")
def split_to_sequence(
    x: Node, lengths: Node | None = None, *, axis: int = 0, keepdims: int = 1
) -> Node:
    given: list[Size] = sizes_in(lengths, "the lengths") if lengths else [1]
    if not (lengths and lengths.ndim):
        whole, part = (fixed(n, "the count of parts") for n in (x.shape[axis], given[0]))
        given = [min(part, whole - start) for start in range(0, whole, part)]
    parts = split(x, constant(given), outputs=[True] * len(given), axis=axis) if given else []
    return _sequence(parts if lengths or keepdims else [shapes.squeeze(y, [axis]) for y in parts])


@converts("SequenceAt", any_dtype=True)
def element(sequence: Node, position: Node) -> Node:
    tensors = _tensors(sequence)
    return tensors[_position(position, -len(tensors), len(tensors) - 1)]


@converts("SequenceInsert", any_dtype=True)
def insert(sequence: Node, x: Node, position: Node | None = None) -> Node:
    count = len(tensors := _tensors(sequence))
    tensors.insert(_position(position, -count, count) if position else count, x)
    return _sequence(tensors)


@converts("SequenceLength", any_dtype=True)
def length(sequence: Node) -> Node:
    return constant(len(_tensors(sequence)), "int64")


@converts("ConcatFromSequence", any_dtype=True)
def concat(sequence: Node, *, axis: int, new_axis: int = 0) -> Node:
    parts = [shapes.expand_dims(x, [axis]) if new_axis else x for x in _tensors(sequence)]
    return shapes.concatenate(parts, axis)
