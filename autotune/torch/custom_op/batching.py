"""Under `vmap`, a built-in takes the whole batch in one call if it can. Otherwise there is a loop.

A rule gets the arguments with the batch as the first axis of those at `batched`. It returns the
output with the batch first, or None if it doesn't apply.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import torch

from registry.operator import Operator
from registry.template import BUILTIN

from .internals import Attrs

_MAX_RANK = 5  # of the built-ins' arrays


class VmapInfo(NamedTuple):
    """A VmapInfo is the first argument of a function that is given to `register_vmap`."""

    batch_size: int
    randomness: str


class _Batch(NamedTuple):
    """A _Batch is one call under `vmap`."""

    function: Callable[..., torch.Tensor]
    args: Sequence[torch.Tensor]
    attrs: Attrs
    batched: Collection[int]
    size: int

    def shape(self, at: int) -> Sequence[int]:
        """Returns the shape that an argument has in one example."""
        shape: Sequence[int] = self.args[at].shape
        return shape[1:] if at in self.batched else shape

    def has(self, at: int) -> bool:
        return at < len(self.args) and self.args[at] is not None


_Rule: TypeAlias = Callable[[_Batch], torch.Tensor | None]


def call_batched(
    op: Operator | None,
    function: Callable[..., torch.Tensor],
    size: int,
    in_dims: Sequence[int | None],
    args: Sequence[torch.Tensor],
    attrs: Attrs,
) -> object:
    """Returns the result of `function` for each example, with the batch as the first axis."""
    moved = {at: args[at].movedim(dim, 0) for at, dim in enumerate(in_dims) if dim is not None}
    batch = _Batch(function, [moved.get(at, x) for at, x in enumerate(args)], attrs, moved, size)
    rule = _RULES.get(op.name) if op and op.namespace == BUILTIN else None
    result = rule(batch) if rule and not attrs.get("accumulate") else None
    return _loop(batch) if result is None else result


def _loop(batch: _Batch) -> object:
    columns = {at: batch.args[at].unbind() for at in batch.batched}
    if batch.size == 0:  # One example of zeros gives the outputs' shapes.
        columns = {at: [batch.args[at].sum(0, dtype=batch.args[at].dtype)] for at in columns}
    results = []
    for example in zip(*columns.values(), strict=True):
        parts = dict(zip(columns, example, strict=True))
        args = [parts.get(at, arg) for at, arg in enumerate(batch.args)]
        results.append(batch.function(*args, **batch.attrs))

    def stack(parts: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.stack(parts)[:0] if batch.size == 0 else torch.stack(parts)

    if isinstance(first := results[0], list | tuple):
        return type(first)(map(stack, zip(*results, strict=True)))
    return stack(results)


def _stacked(batch: _Batch, places: Collection[int]) -> list[torch.Tensor] | None:
    """Returns the arguments with a batch at each of these places, unless another has one."""
    if not set(batch.batched) <= set(places):
        return None
    return [
        arg.expand(batch.size, *arg.shape) if at in places and at not in batch.batched else arg
        for at, arg in enumerate(batch.args)
    ]


def _folded(batch: _Batch, places: Collection[int]) -> torch.Tensor | None:
    """Merges the batch into the first axis, which these arguments share with the output."""
    shapes = [batch.shape(at) for at in places]
    args = _stacked(batch, places)
    if not (args and all(shapes) and all(shape[0] == shapes[0][0] for shape in shapes[1:])):
        return None
    args = [arg.flatten(0, 1) if at in places else arg for at, arg in enumerate(args)]
    return batch.function(*args, **batch.attrs).unflatten(0, (batch.size, shapes[0][0]))


def _leading(batch: _Batch, places: Collection[int]) -> torch.Tensor | None:
    """Passes the batch as one more of the leading dimensions that these arguments may have."""
    args = _stacked(batch, places)
    return batch.function(*args, **batch.attrs) if args and batch.shape(0) else None


def _dense(batch: _Batch) -> torch.Tensor | None:
    if batch.has(3):
        return _leading(batch, [0, 3])
    return None if batch.attrs.get("residual") else _leading(batch, [0])


def _norm(batch: _Batch) -> torch.Tensor | None:
    return _leading(batch, [0]) if len(batch.shape(0)) == 1 else _folded(batch, [0])


def _elementwise(batch: _Batch) -> torch.Tensor | None:
    rank = max(len(batch.shape(0)), len(batch.shape(1)))
    if rank >= _MAX_RANK:
        return None
    args = [
        arg[(slice(None), *[None] * (rank - len(batch.shape(at))))] if at in batch.batched else arg
        for at, arg in enumerate(batch.args)
    ]
    return batch.function(*args, **batch.attrs)


def _along_axes(default: int | None, batch: _Batch) -> torch.Tensor | None:
    """Counts the axes from the end, where the batch doesn't move them."""
    rank, given = len(batch.shape(0)), batch.attrs.get("axis", default)
    axes = [given] if isinstance(given, int) else range(rank) if given is None else given
    assert isinstance(axes, Sequence)
    if not (axes and rank < _MAX_RANK and all(-rank <= axis < rank for axis in axes)):
        return None
    attrs = {**batch.attrs, "axis": [axis % rank - rank for axis in axes]}
    return batch.function(*batch.args, **attrs)


def _conv2d(batch: _Batch) -> torch.Tensor | None:
    added = [at for at in range(2, len(batch.args)) if batch.has(at)]
    return _folded(batch, [0, *(at for at in added if len(batch.shape(at)) > 1)])


def _attention(batch: _Batch) -> torch.Tensor | None:
    if batch.has(3) and len(shape := batch.shape(3)) == 4 and (3 in batch.batched or shape[0] != 1):
        return _folded(batch, [0, 1, 2, 3])
    return _folded(batch, [0, 1, 2])


def _gemm(batch: _Batch) -> torch.Tensor | None:
    if batch.attrs.get("trans_a"):
        return None
    return _folded(batch, [0])


_ELEMENTWISE = """add subtract multiply divide maximum minimum equal not_equal less less_equal
    greater greater_equal"""
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(["sum", "max"], partial(_along_axes, None)),
    **dict.fromkeys(["layer_norm", "rms_norm"], _norm),
    **dict.fromkeys(["gemm", "dot"], _gemm),
    **dict.fromkeys(["max_pool2d", "avg_pool2d"], partial(_folded, places=[0])),
    "softmax": partial(_along_axes, -1),
    "dense": _dense,
    "dense_quantized": partial(_leading, places=[0]),
    "batch_matmul": partial(_folded, places=[0, 1]),
    "conv2d": _conv2d,
    "attention": _attention,
    "take": partial(_folded, places=[1]),
}
