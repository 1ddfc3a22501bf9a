"""A call that needs a gradient gets a node in autograd's graph, which calls the gradient's op."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch.autograd.function import FunctionCtx

from .binding import GradientBinding
from .internals import Arguments, Attrs, Outputs, one_level_apply

# It takes a call's arguments, attrs and outputs, and returns the outputs with their history.
Record: TypeAlias = Callable[[Arguments, Attrs, Outputs], Outputs]


def recorder(name: str, gradient: Callable[..., Outputs], binding: GradientBinding) -> Record:
    """Returns what records an op's calls. As in PyTorch's own ops, the kernel has already run."""
    absent = (None,) * binding.gradient_count
    # Not `functools.cache`, of which Dynamo warns when it compiles a backward pass.
    requests: dict[tuple[tuple[bool, ...], int], tuple[list[int], Attrs]] = {}

    def request(needs: tuple[bool, ...], count: int) -> tuple[list[int], Attrs]:
        if (needs, count) not in requests:
            wanted = binding.result_order([at for at, need in enumerate(needs[1:]) if need])
            requests[needs, count] = wanted, binding.own_attrs(wanted, count)
        return requests[needs, count]

    def forward(ctx: FunctionCtx, call: tuple[Attrs, Outputs], *args: object) -> Outputs:
        attrs, outputs = call
        # A warm call's lists are the caller's own, and may change before the backward pass.
        ctx.attrs = attrs and {n: x[:] if isinstance(x, list) else x for n, x in attrs.items()}
        ctx.set_materialize_grads(False)  # Zeros would turn an infinite derivative into NaN.
        tensors, ctx.numbers = list(args), []
        for at, arg in enumerate(args):
            if not isinstance(arg, torch.Tensor):
                tensors[at] = None
                ctx.numbers.append((at, arg))
        ctx.save_for_backward(*tensors)
        return tuple(outputs)

    def backward(ctx: FunctionCtx, *seeds: torch.Tensor | None) -> Sequence[torch.Tensor | None]:
        args = list(ctx.saved_tensors)
        results: list[torch.Tensor | None] = [None] * (1 + len(args))
        if any(seed is not None for seed in seeds):
            for at, number in ctx.numbers:
                args[at] = number
            wanted, attrs = request(ctx.needs_input_grad, len(seeds))
            found = gradient(*seeds, *absent[len(seeds) :], *args, **ctx.attrs, **attrs)
            for at, one in zip(wanted, found, strict=True):
                results[1 + at] = one
        return tuple(results)

    apply = one_level_apply(name, forward, backward)
    # In a tuple, the outputs aren't taken for inputs.
    return lambda args, attrs, outputs: apply((attrs, outputs), *args)
