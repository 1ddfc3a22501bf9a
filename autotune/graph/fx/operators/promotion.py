"""These functions give tensors and Python's numbers the dtypes in which PyTorch computes."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
import torch

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, Operand, constant
from tensorc import dtypes, ir

from .converters import Result, wide


def operand(x: Operand, dtype: str) -> Node:
    """Returns a tensor or a number in a dtype.

    A number that doesn't fit is refused, since PyTorch wraps it for some operators, and raises for
    others.
    """
    if isinstance(x, Node | ir.Index):
        return shapes.astype(x if isinstance(x, Node) else constant(x), dtype)
    if dtype in dtypes.FLOATS:
        fits = not float(dtypes.float_info(dtype).max) < abs(x) < math.inf
    else:
        low, high = dtypes.integer_range(dtype)
        fits = dtype == "bool" or low <= x <= high
    if not fits:
        raise ModelError(f"the number {x} doesn't fit in {dtype}")
    return constant(np.array(x), dtype)


def common_dtype(*operands: Operand) -> str:
    """Returns PyTorch's `result_type`: a 0-d tensor or a number counts only by its category."""
    tensors = [x for x in operands if isinstance(x, Node)]
    groups = [
        [getattr(torch, x.dtype) for x in tensors if x.shape],
        [getattr(torch, x.dtype) for x in tensors if not x.shape],
        [_dtype_of_number(x) for x in operands if not isinstance(x, Node)],
    ]
    promoted = [reduce(torch.promote_types, group) for group in groups if group]
    first = max(promoted, key=lambda dtype: (dtype.is_floating_point, dtype != torch.bool))
    return str(first).removeprefix("torch.")


def _dtype_of_number(x: float | ir.Index) -> torch.dtype:
    if isinstance(x, float):
        return torch.get_default_dtype()
    return torch.bool if isinstance(x, bool) else torch.int64


def one_step(formula: Callable[..., Node], out: Result, *operands: Operand) -> Node:
    """Returns a function in the result's dtype, where the passes find it with no casts around."""
    return formula(*[operand(x, out.dtype) for x in operands])


def in_opmath(formula: Callable[..., Node], out: Result, *operands: Operand) -> Node:
    """Returns a formula of several steps, which for half floats is rounded once.

    Tensors are first converted to the result's dtype. Numbers are parameters, which aren't.
    """
    rounded = [shapes.astype(x, out.dtype) if isinstance(x, Node) else x for x in operands]
    return shapes.astype(formula(*[operand(x, wide(out.dtype)) for x in rounded]), out.dtype)
