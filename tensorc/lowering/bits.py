"""Reads a value's bits as another type of the same width."""

from .. import dtypes, ir
from ..te.expr import Expr


def bits_as(value: Expr, dtype: str) -> Expr:
    assert dtypes.bits(value.dtype) == dtypes.bits(dtype)
    return Expr(ir.Reinterpret(value.as_node(), dtype))
