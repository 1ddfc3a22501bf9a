"""The gradient of `interpolate` is left to the kernel that eager mode uses.

PyTorch traces a resize as gathers, and so its gradient as scatters of single elements, which take
several times as long. The gathers themselves are fast, and fuse with their neighbours.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.nn import functional

_LINEAR_MODES = ("linear", "bilinear", "trilinear", "bicubic")


def keep_resize_gradients(module: fx.GraphModule) -> None:
    """Edits a graph of Dynamo's, where it resizes a plain CPU tensor that needs a gradient."""
    resizes = [node for node in module.graph.nodes if node.target is functional.interpolate]
    for node in resizes:
        result = node.meta.get("example_value")  # Under `vmap` or `jvp`, it has another type.
        if isinstance(result, FakeTensor) and result.requires_grad and result.device.type == "cpu":
            node.target = _interpolate
    if resizes:
        module.recompile()


def _interpolate(
    input: torch.Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> torch.Tensor:
    def resize(x: torch.Tensor) -> torch.Tensor:
        options = mode, align_corners, recompute_scale_factor, antialias
        resized: torch.Tensor = functional.interpolate(x, size, scale_factor, *options)
        return resized

    rank, scale = input.ndim - 2, None if recompute_scale_factor else scale_factor
    scales = scale if isinstance(scale, Sequence) else [scale] * rank
    sizes = size if isinstance(size, Sequence) else [size]
    # PyTorch can trace only one of these kernels with symbolic lengths.
    lengths = () if (mode, rank) == ("nearest", 2) else (*input.shape, *sizes)
    is_traceable = all(isinstance(n, int | float | None) for n in (*lengths, *scales))
    if antialias or not is_traceable or mode not in ("nearest", *_LINEAR_MODES):
        return resize(input)
    kernel = getattr(torch.ops.aten, f"upsample_{mode}{rank}d_backward")
    corners = [bool(align_corners)] if mode in _LINEAR_MODES else []

    def gradient(shape: torch.Size, of_result: torch.Tensor) -> torch.Tensor:
        of_input: torch.Tensor = kernel(of_result, of_result.shape[2:], shape, *corners, *scales)
        return of_input

    result: torch.Tensor = _Resize.apply(input, resize, partial(gradient, input.shape))
    return result


class _Resize(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: torch.autograd.function.FunctionCtx,
        x: torch.Tensor,
        resize: Callable[[torch.Tensor], torch.Tensor],
        gradient: Callable[[torch.Tensor], torch.Tensor],
    ) -> torch.Tensor:
        vars(context)["gradient"] = gradient
        return resize(x)

    @staticmethod
    def backward(
        context: torch.autograd.function.FunctionCtx, of_result: torch.Tensor
    ) -> tuple[torch.Tensor, None, None]:
        return vars(context)["gradient"](of_result), None, None
