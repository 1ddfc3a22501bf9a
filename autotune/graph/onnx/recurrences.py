"""These converters unroll ONNX's recurrent layers, whose sequences must have a fixed length.

The inputs of all the steps are multiplied at once, so a step has only the product of its state.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, call, constant

from .activations import named_activation
from .converters import check_choice, converts, fixed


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
        rows = first * h.shape[1], gates * h.shape[1]
        y = shapes.matmul(h, shapes.swapaxes(shapes.narrow(self.r, 0, *rows), 0, 1))
        return y + shapes.narrow(self.bias, 0, *rows) if self.bias else y


# It takes a direction, the input's share of the gates, and the states. It gives the next states.
_Step = Callable[[_Direction, Node, Sequence[Node]], Sequence[Node]]


def _unrolled(
    step: _Step,
    gates: int,
    inputs: tuple[Node, Node, Node, Node | None, Node | None],
    initial: Sequence[Node | None],
    defaults: Sequence[str],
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
    x, w, r, biases, lengths = inputs
    if (x.ndim, w.ndim, r.ndim) != (3, 3, 3):
        raise ModelError(f"the input and the weights should have three axes: {x}, {w}, {r}")
    x = shapes.swapaxes(x, 0, 1) if layout else x
    T, B, H = fixed(x.shape[0], "the sequence's length"), x.shape[1], hidden_size or r.shape[2]
    if not T:
        raise ModelError("the sequence is empty")
    count = 2 if direction == "bidirectional" else 1
    w, r = assume_shape(w, [count, gates * H, x.shape[2]]), assume_shape(r, [count, gates * H, H])
    names, alphas, betas = (
        activations or [*defaults] * count,
        [*activation_alpha],
        [*activation_beta],
    )
    if len(names) < len(defaults) * count:
        raise ModelError(f"it needs {len(defaults) * count} activations, not {list(names)}")
    functions = [named_activation(name, alphas, betas) for name in names]
    zeros = shapes.full([count, B, H], 0, x.dtype)
    starts = [(shapes.swapaxes(one, 0, 1) if layout else one) if one else zeros for one in initial]
    sequences, finals = [], []
    for at in range(count):
        shares = shapes.matmul(x, shapes.swapaxes(_entry(w, at), 0, 1))
        bias = None
        if biases:
            own, bias = shapes.equal_parts(
                _entry(assume_shape(biases, [count, 2 * gates * H]), at), 2
            )
            shares = shares + own
        parameters = _Direction(at, _entry(r, at), bias, functions[at * len(defaults) :], clip)
        states: Sequence[Node] = [_entry(assume_shape(one, zeros.shape), at) for one in starts]
        if lengths:  # ONNX doesn't say how an empty sequence ends. ONNX Runtime gives zeros.
            has_steps = call("greater", shapes.reshape(lengths, [B, 1]), 0)
            states = [call("where", has_steps, one, 0) for one in states]
        results = {}
        for t in reversed(range(T)) if at or direction == "reverse" else range(T):
            # With the step's number as data, every step runs the same kernels.
            now = constant([t], "int64")
            new = step(parameters, shapes.squeeze(shapes.take(shares, now, 0), [0]), states)
            results[t] = new[0]
            if lengths:
                is_live = call("less", now, shapes.reshape(shapes.astype(lengths, "int64"), [B, 1]))
                results[t] = call("where", is_live, new[0], 0)
                new = [call("where", is_live, *pair) for pair in zip(new, states, strict=True)]
            states = new
        sequences.append(_stacked([results[t] for t in range(T)], 0))
        finals.append(states)
    y = _stacked(sequences, 1)
    lasts = [_stacked(one, 1 if layout else 0) for one in zip(*finals, strict=True)]
    return [shapes.transpose(y, [2, 0, 1, 3]) if layout else y, *lasts]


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
    def step(own: _Direction, share: Node, states: Sequence[Node]) -> list[Node]:
        return [own.activated(0, own.product(states[0], 0, 1) + share)]

    attrs = activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout
    return _unrolled(step, 1, (x, w, r, biases, lengths), [initial_h], ["Tanh"], *attrs)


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
    def step(own: _Direction, share: Node, states: Sequence[Node]) -> list[Node]:
        (h,), given, gates = states, shapes.equal_parts(share, 3), 3 if linear_before_reset else 2
        kept = shapes.equal_parts(own.product(h, 0, gates), gates)
        update, reset = (own.activated(0, given[at] + kept[at]) for at in range(2))
        recalled = reset * kept[2] if linear_before_reset else own.product(reset * h, 2, 1)
        return [(1 - update) * own.activated(1, given[2] + recalled) + update * h]

    attrs = activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout
    return _unrolled(step, 3, (x, w, r, biases, lengths), [initial_h], ["Sigmoid", "Tanh"], *attrs)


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
    def step(own: _Direction, share: Node, states: Sequence[Node]) -> list[Node]:
        h, c = states
        sums = shapes.equal_parts(own.product(h, 0, 4) + share, 4)  # input, output, forget, cell

        def gate(at: int, c: Node) -> Node:
            peephole = peepholes and shapes.equal_parts(_entry(peepholes, own.at), 3)[at]
            return own.activated(0, sums[at] + peephole * c if peephole else sums[at])

        admitted = gate(0, c)
        c = (1 - admitted if input_forget else gate(2, c)) * c + admitted * own.activated(
            1, sums[3]
        )
        return [gate(1, c) * own.activations[2](c), c]

    attrs = activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout
    inputs, defaults = (x, w, r, biases, lengths), ["Sigmoid", "Tanh", "Tanh"]
    return _unrolled(step, 4, inputs, [initial_h, initial_c], defaults, *attrs)
