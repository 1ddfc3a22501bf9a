"""A call that needs a gradient gets a node in autograd's graph, which calls the gradient's op."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch.autograd.function import FunctionCtx

from .binding import GradientBinding
from .internals import Arguments, Attrs, Outputs, one_level_apply

# It takes a call's arguments, attrs and outputs, and returns the outputs with their history.
Record: TypeAlias = Callable[[Arguments, Attrs, Outputs], Outputs]


class _Call(NamedTuple):
    """A _Call passes what `Function.apply` mustn't take for inputs."""

    attrs: Attrs
    outputs: Outputs


def needs_gradient(args: Arguments) -> bool:
    if torch.is_grad_enabled():
        for arg in args:  # `any` would cost each call half a microsecond.
            if isinstance(arg, torch.Tensor) and arg.requires_grad:
                return True
    return False


def recorder(name: str, gradient: Callable[..., Outputs], binding: GradientBinding) -> Record:
    """Returns what records an op's calls. As in PyTorch's own ops, the kernel has already run."""
    slots, wanted_attr = binding.gradient_count, binding.wanted

    def forward(ctx: FunctionCtx, call: _Call, *args: object) -> Outputs:
        ctx.attrs = call.attrs
        ctx.numbers = {at: x for at, x in enumerate(args) if not isinstance(x, torch.Tensor)}
        ctx.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in args])
        return tuple(call.outputs)

    def backward(ctx: FunctionCtx, *given: torch.Tensor | None) -> Sequence[torch.Tensor | None]:
        args = list(ctx.saved_tensors)
        for at, number in ctx.numbers.items():
            args[at] = number
        seeds = [one if one is not None and one.is_floating_point() else None for one in given]
        seeds += [None] * (slots - len(seeds))
        wanted = [at for at, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed]
        order = binding.result_order(wanted)
        results: list[torch.Tensor | None] = [None] * (1 + len(args))
        found = gradient(*seeds, *args, **ctx.attrs, **{wanted_attr: order})
        for at, one in zip(order, found, strict=True):
            results[1 + at] = one
        return tuple(results)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    apply = one_level_apply(type(name, (torch.autograd.Function,), methods))
    return lambda args, attrs, outputs: apply(_Call(attrs, outputs), *args)
