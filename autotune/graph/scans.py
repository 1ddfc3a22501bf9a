"""These functions build a scan, which repeats a step along sequences, as a recurrent layer does."""

from collections.abc import Callable, Sequence

import numpy as np

from . import shapes
from .formula import formula_of
from .functions.scans import PANEL
from .ir import Node, call, constant, placeholder, walk

# It takes the states and an element of each sequence, and gives the next states.
Step = Callable[[Sequence[Node], Sequence[Node]], Sequence[Node]]


def scanned(step: Step, initial: Node, sequences: Sequence[Node], backward: bool) -> Node:
    """Returns the states before and after each step, as `[states, time + 1, batch, size]`.

    Args:
        step: A function of vectors with fixed lengths. It is elementwise, but for `product`.
        initial: The first states, as `[states, batch, size]`.
        sequences: Tensors of `[time, batch, any size]`.
        backward: Whether it starts at the last element. The first states then come last.
    """
    count, _, size = initial.shape
    assert isinstance(count, int)
    states = [placeholder("state", initial.dtype, [size]) for _ in range(count)]
    elements = {placeholder("element", x.dtype, x.shape[2:]): x for x in sequences}
    results = step(states, list(elements))
    varying = {*states, *elements}
    nodes = list(walk(results))
    for node in nodes:
        if not varying.isdisjoint(node.operands):
            varying.add(node)
    fixed = [node for node in nodes if node not in varying and not node.is_constant]
    formula = formula_of(results, {*states, *elements, *fixed})
    roles = [
        states.index(x) if x in states else "sequence" if x in elements else "fixed"
        for x in formula.inputs
    ]
    operands = [elements.get(x, x) for x in formula.inputs if x not in states]
    return call("scan", initial, *operands, step=formula.text, roles=roles, backward=backward)


def product(x: Node, w: Node) -> Node:
    """Returns `w @ x` in a step, for a matrix that is the same at all steps."""
    N, K = w.shape
    # Unlike padding, this is folded at any size.
    w = shapes.concatenate([w, constant(np.zeros((-N % PANEL, K)), w.dtype)], 0)
    panels = shapes.swapaxes(shapes.reshape(w, [-1, PANEL, K]), 1, 2)
    return shapes.narrow(call("panel_product", x, panels), 0, 0, N)
