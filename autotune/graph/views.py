"""A reshape, a transpose or a slice needs no kernel if its reader finds the elements in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from .ir import Node
from .sizes import Shape, Size, as_size, product

# These give all of their input's elements, each once.
REARRANGING = ("reshape", "transpose", "assume_shape")
_VIEWS = (*REARRANGING, "strided_slice", "broadcast_to")


class View(NamedTuple):
    """A View is a tensor whose elements lie among those of `base`, which is stored in rows."""

    base: Node
    shape: Shape
    strides: Shape  # in elements, as the offset is
    offset: Size = 0
    nodes: tuple[Node, ...] = ()  # those that lead from the base to it

    @property
    def is_dense(self) -> bool:
        """Says whether its elements are adjacent and in order."""
        axes = zip(self.shape, self.strides, _dense_strides(self.shape), strict=True)
        return all(length == 1 or stride == dense for length, stride, dense in axes)

    @property
    def is_whole(self) -> bool:
        """Says whether it has all of its base's elements, in their order."""
        return self.is_dense and all(node.op in REARRANGING for node in self.nodes)

    def transposed(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(one[axis] for axis in axes) for one in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def reshaped(self, shape: Shape) -> View | None:
        """Returns the same elements in another shape, or None if no strides give that."""
        if self.is_dense:
            return self._replace(shape=shape, strides=_dense_strides(shape))
        runs, strides, taken = self._runs(), list[Size](), product([])
        for length in reversed(shape):
            strides.append(product([taken, runs[-1][1]]) if runs else 0)
            taken = product([taken, length])
            if runs and taken == runs[-1][0]:
                runs, taken = runs[:-1], 1
        return None if runs else self._replace(shape=shape, strides=tuple(reversed(strides)))

    def _runs(self) -> list[tuple[Size, Size]]:
        """Returns its lengths and strides, with neighbours merged wherever one stride does."""
        runs: list[tuple[Size, Size]] = []
        for length, stride in zip(self.shape, self.strides, strict=True):
            if runs and length != 1 and runs[-1][1] == product([length, stride]):
                runs[-1] = product([runs[-1][0], length]), stride
            elif length != 1:
                runs.append((length, stride))
        return runs


def _dense_strides(shape: Shape) -> Shape:
    return tuple(product(shape[at + 1 :]) for at in range(len(shape)))


def whole(node: Node) -> View:
    """Returns a node as a view of itself."""
    return View(node, node.shape, _dense_strides(node.shape))


def find_views(node: Node, of_input: Sequence[View]) -> list[View]:
    """Returns the views that a node is, given its first input's. The farthest base comes first."""
    found = (_through(node, view) for view in of_input if node.op in _VIEWS)
    return [*(view._replace(nodes=(*view.nodes, node)) for view in found if view), whole(node)]


def _through(node: Node, view: View) -> View | None:
    """Returns what a node makes of a view, if that is one too."""
    if node.op == "transpose":
        return view.transposed(cast(Sequence[int], node.attrs["axes"]))
    if node.op == "strided_slice":
        starts, steps = cast(Shape, node.attrs["starts"]), cast(Sequence[int], node.attrs["steps"])
        if any(step < 0 for step in steps):
            return None
        offset = sum(map(product, zip(starts, view.strides, strict=True)), view.offset)
        strides = tuple(map(product, zip(steps, view.strides, strict=True)))
        return view._replace(shape=node.shape, strides=strides, offset=as_size(offset))
    if node.op == "broadcast_to":
        own = (0 if n == 1 else stride for n, stride in zip(view.shape, view.strides, strict=True))
        added = (0,) * (node.ndim - len(view.shape))
        return view._replace(shape=node.shape, strides=(*added, *own))
    if node.op == "assume_shape" and not view.is_dense:
        return view._replace(shape=node.shape)
    return view.reshaped(node.shape)


def undone(chain: Sequence[Node]) -> View | None:
    """Returns a chain's first node as a view of its last. Each rearranges the one before it."""
    view: View | None = whole(chain[-1])._replace(nodes=tuple(chain[1:]))
    for node in reversed(chain[1:]):
        if view and node.op == "transpose":
            axes = cast(Sequence[int], node.attrs["axes"])
            view = view.transposed([axes.index(axis) for axis in range(node.ndim)])
        elif view:
            view = view.reshaped(node.operands[0].shape)
    return view
