"""A plan's tensors are row-major, so PyTorch's are permuted into the order that they are stored."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sympy
import torch

from autotune.graph.fx.importer import formula

_ANY_LENGTH = 1024  # stands for a size that depends on data


class Layout(NamedTuple):
    """A Layout says how a tensor of PyTorch's is a row-major one of the plan.

    An input's is what tracing expected, so a call must check it, and copy a tensor that differs.
    """

    order: tuple[int, ...]  # `tensor.permute(order)` is the plan's tensor
    unit_strides: Mapping[int, int]  # the strides that were traced for axes of length 1

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        pairs = enumerate(zip(tensor.shape, tensor.stride(), strict=True))
        fixed = [(at, pair) for at, pair in pairs if all(isinstance(one, int) for one in pair)]
        return cls(memory_order(tensor), {at: step for at, (n, step) in fixed if n == 1})


def memory_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """Returns a traced tensor's axes, from the outermost in memory to the innermost."""
    sizes = [*tensor.stride(), *tensor.shape]
    values = [one if isinstance(one, int) else one.node.hint for one in sizes]
    if None in values:
        formulas = map(formula, sizes)
        values = [one.xreplace(dict.fromkeys(one.free_symbols, _ANY_LENGTH)) for one in formulas]
    strides, lengths = values[: tensor.ndim], values[tensor.ndim :]
    axes = tuple(range(tensor.ndim))
    moving = [stride for stride, length in zip(strides, lengths, strict=True) if length != 1]
    if 0 in moving or moving == sorted(moving, reverse=True):
        return axes
    return tuple(sorted(axes, key=lambda axis: (-strides[axis], -lengths[axis])))


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    """Returns the permutation that undoes this one."""
    return tuple(map(order.index, range(len(order))))


def is_dense(tensor: torch.Tensor) -> bool:
    """Says whether a traced tensor fills memory from its start, with no gaps and no overlap."""
    expected = sympy.Integer(1)
    for axis in reversed(memory_order(tensor)):
        length = formula(tensor.shape[axis])
        if length != 1 and sympy.expand(_unclamped(formula(tensor.stride(axis))) - expected) != 0:
            return any(formula(one) == 0 for one in tensor.shape)
        expected *= _unclamped(length)
    return bool(formula(tensor.storage_offset()) == 0)


def _unclamped(size: sympy.Expr) -> sympy.Expr:
    """Drops the `Max(1, length)` of a stride, which matters only where there are no elements."""
    return size.replace(
        lambda one: type(one).__name__ == "Max" and len(one.args) == 2 and one.args[0] == 1,
        lambda one: one.args[1],
    )
