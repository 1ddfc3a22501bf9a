"""These converters are for ONNX's recurrent layers, each direction of which is a scan.

The inputs of all the steps are multiplied at once, so a step has only the product of its state.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autotune.graph import scans, shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, call, constant, fixed

from .activations import named_activation
from .converters import check_choice, converts
from .indexing import up_to


@dataclass(frozen=True)
class _Direction:
    """A _Direction has the parameters of one pass over the sequence."""

    at: int
    r: Node  # the weights of the state, as [gates × hidden, hidden]
    bias: Node | None  # of the state's product
    activations: Sequence[Callable[[Node], Node]]
    clip: float | None

    def activated(self, which: int, x: Node) -> Node:
        if self.clip is not None:
            x = call("minimum", call("maximum", x, -self.clip), self.clip)
        return self.activations[which](x)

    def product(self, h: Node, first: int, gates: int) -> Node:
        """Returns the state's share of some neighbouring gates."""
        rows = first * h.shape[0], gates * h.shape[0]
        y = scans.product(h, shapes.narrow(self.r, 0, *rows))
        return y + shapes.narrow(self.bias, 0, *rows) if self.bias else y


# It takes a direction, the input's share of the gates, and the states. It gives the next states.
_Cell = Callable[[_Direction, Node, Sequence[Node]], Sequence[Node]]


def _layer(
    cell: _Cell,
    gates: int,
    defaults: Sequence[str],
    inputs: Sequence[Node | None],
    activation_alpha: Sequence[float],
    activation_beta: Sequence[float],
    activations: Sequence[str],
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    layout: int,
) -> list[Node]:
    """Returns the first state after every step, and then each state after the last step."""
    check_choice("direction", direction, "forward", "reverse", "bidirectional")
    x, w, r, biases, lengths, *initial = [one and shapes.widened(one) for one in inputs]
    if not (inputs[0] and x and w and r and x.ndim == w.ndim == r.ndim == 3):
        raise ModelError(f"the input and the weights should have three axes: {x}, {w}, {r}")
    x = shapes.swapaxes(x, 0, 1) if layout else x
    (T, B, _), H = x.shape, hidden_size or fixed(r.shape[2], "the hidden size")
    count = 2 if direction == "bidirectional" else 1
    w, r = assume_shape(w, [count, gates * H, w.shape[2]]), assume_shape(r, [count, gates * H, H])
    names = activations or [*defaults] * count
    if len(names) < len(defaults) * count:
        raise ModelError(f"it needs {len(defaults) * count} activations, not {list(names)}")
    alphas, betas = list(activation_alpha), list(activation_beta)
    functions = [named_activation(name, alphas, betas) for name in names]
    zeros = shapes.full([count, B, H], 0, x.dtype)
    starts = [shapes.swapaxes(one, 0, 1) if one and layout else one or zeros for one in initial]
    states = _stacked([assume_shape(one, zeros.shape) for one in starts], 1)
    is_live = None
    if lengths:  # ONNX doesn't say how an empty sequence ends. ONNX Runtime gives zeros.
        lengths = shapes.reshape(up_to(lengths, T), [B, 1])
        states = call("where", call("greater", lengths, 0), states, 0)
        is_live = call("less", shapes.indices_along(0, 3, T), lengths)
    # The directions share one product, and each step reads its own columns of that.
    w = shapes.reshape(w, [count * gates * H, w.shape[2]])
    shares = shapes.matmul(x, shapes.swapaxes(w, 0, 1))
    if biases:
        own, biases = shapes.equal_parts(assume_shape(biases, [count, 2 * gates * H]), 2)
        shares = shares + shapes.reshape(own, [count * gates * H])
    passes = []
    for at in range(count):
        bias, is_backward = biases and _entry(biases, at), bool(at) or direction == "reverse"
        parameters = _Direction(at, _entry(r, at), bias, functions[at * len(defaults) :], clip)
        passes.append(_pass(cell, parameters, _entry(states, at), shares, is_live, is_backward))
    y, *lasts = (_stacked(both, 0) for both in zip(*passes, strict=True))
    y = shapes.transpose(y, [2, 1, 0, 3] if layout else [1, 0, 2, 3])
    lasts = [shapes.swapaxes(one, 0, 1) if layout else one for one in lasts]
    return [shapes.astype(one, inputs[0].dtype) for one in (y, *lasts)]


def _pass(
    cell: _Cell,
    own: _Direction,
    initial: Node,
    shares: Node,
    is_live: Node | None,
    is_backward: bool,
) -> list[Node]:
    """Returns one direction's results. A row that isn't live keeps its states, and gives zeros."""

    def step(states: Sequence[Node], elements: Sequence[Node]) -> Sequence[Node]:
        width = own.r.shape[0]
        new = cell(own, shapes.narrow(elements[0], 0, own.at * width, width), states)
        if not is_live:
            return new
        return [call("where", elements[1], *pair) for pair in zip(new, states, strict=True)]

    T, sequences = shares.shape[0], [shares, is_live] if is_live else [shares]
    history = scans.scanned(step, initial, sequences, is_backward)
    y = shapes.narrow(_entry(history, 0), 0, 0 if is_backward else 1, T)
    lasts = shapes.squeeze(shapes.narrow(history, 1, 0 if is_backward else T, 1), [1])
    y = call("where", is_live, y, 0) if is_live else y
    return [y, *(_entry(lasts, at) for at in range(fixed(lasts.shape[0], "the states")))]


def _entry(x: Node, at: int) -> Node:
    return shapes.take(x, constant(at), 0)


def _stacked(nodes: Sequence[Node], axis: int) -> Node:
    return shapes.concatenate([shapes.expand_dims(one, [axis]) for one in nodes], axis)


@converts("RNN")
def rnn(
    x: Node,
    w: Node,
    r: Node,
    biases: Node | None = None,
    lengths: Node | None = None,
    initial_h: Node | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Node]:
    def cell(own: _Direction, share: Node, states: Sequence[Node]) -> list[Node]:
        return [own.activated(0, own.product(states[0], 0, 1) + share)]

    attrs = activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout
    return _layer(cell, 1, ["Tanh"], [x, w, r, biases, lengths, initial_h], *attrs)


@converts("GRU")
def gru(
    x: Node,
    w: Node,
    r: Node,
    biases: Node | None = None,
    lengths: Node | None = None,
    initial_h: Node | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Node]:
    def cell(own: _Direction, share: Node, states: Sequence[Node]) -> list[Node]:
        (h,), given, gates = states, shapes.equal_parts(share, 3), 3 if linear_before_reset else 2
        kept = shapes.equal_parts(own.product(h, 0, gates), gates)
        update, reset = (own.activated(0, given[at] + kept[at]) for at in range(2))
        recalled = reset * kept[2] if linear_before_reset else own.product(reset * h, 2, 1)
        return [(1 - update) * own.activated(1, given[2] + recalled) + update * h]

    attrs = activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout
    return _layer(cell, 3, ["Sigmoid", "Tanh"], [x, w, r, biases, lengths, initial_h], *attrs)


@converts("LSTM")
def lstm(
    x: Node,
    w: Node,
    r: Node,
    biases: Node | None = None,
    lengths: Node | None = None,
    initial_h: Node | None = None,
    initial_c: Node | None = None,
    peepholes: Node | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Node]:
    def cell(own: _Direction, share: Node, states: Sequence[Node]) -> list[Node]:
        h, c = states
        sums = shapes.equal_parts(own.product(h, 0, 4) + share, 4)  # input, output, forget, cell

        def gate(at: int, c: Node) -> Node:
            if not peepholes:
                return own.activated(0, sums[at])
            peephole = shapes.equal_parts(_entry(peepholes, own.at), 3)[at]
            return own.activated(0, sums[at] + shapes.widened(peephole) * c)

        admitted = gate(0, c)
        kept = 1 - admitted if input_forget else gate(2, c)
        c = kept * c + admitted * own.activated(1, sums[3])
        return [gate(1, c) * own.activations[2](c), c]

    attrs = activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout
    inputs = x, w, r, biases, lengths, initial_h, initial_c
    return _layer(cell, 4, ["Sigmoid", "Tanh", "Tanh"], inputs, *attrs)
