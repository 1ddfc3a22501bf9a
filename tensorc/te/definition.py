"""A definition holds what a compute means as one IR node, so that a pass can rewrite it whole."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tensorc import dtypes, ir
from tensorc.ir.interpreter import Evaluator, Value
from tensorc.ir.node import cached_property


class Reducer(ir.Node):
    """A Reducer is a commutative, associative function of `lhs`, the accumulator, and `rhs`."""

    lhs: tuple[ir.Scalar, ...]
    rhs: tuple[ir.Scalar, ...]
    result: tuple[ir.Expr, ...]
    identity: tuple[ir.Expr, ...]

    def combine(self, lhs: Sequence[ir.Expr], rhs: Sequence[ir.Expr]) -> list[ir.Expr]:
        """Returns the function's result for these operands."""
        given = dict(zip((*self.lhs, *self.rhs), (*lhs, *rhs), strict=True))
        return [ir.rewrite(value, given.get) for value in self.result]

    @property
    def is_sum(self) -> bool:
        return self.result == (ir.Binary("+", self.lhs[0], self.rhs[0]),) and (
            self.identity == (ir.const(0, self.lhs[0].dtype),)
        )

    @cached_property
    def may_reorder(self) -> bool:
        """This is true if a few sample operands show no fault in combining partial results.

        Users' reducers often have one that plain loops don't meet. An argmax isn't commutative
        where values tie, and a running mean gives 0 / 0 for two empty parts.
        """
        if self.is_sum:
            return True
        count, names = len(self.lhs), (*self.lhs, *self.rhs)

        def combine(lhs: list[Value], rhs: list[Value]) -> list[Value]:
            evaluator = Evaluator(dict(zip(names, (*lhs, *rhs), strict=True)), {})
            return [evaluator.value(value) for value in self.result]

        # They tie in all values but one, or in none. A boolean's are true and false.
        kinds = [dtypes.to_numpy(one.dtype).type for one in self.lhs]
        other = [kind(0 if kind is np.bool_ else 2) for kind in kinds]
        ones = [kind(1) for kind in kinds]
        samples = [ones, other, *[[*ones[:at], other[at], *ones[at + 1 :]] for at in range(count)]]
        try:
            with np.errstate(all="ignore"):
                empty = [Evaluator({}, {}).value(value) for value in self.identity]
                pairs = [(combine(empty, empty), empty)]
                pairs += [
                    (combine(a, b), combine(b, a))
                    for a, b in itertools.combinations([empty, *samples], 2)
                ]
        except (KeyError, AttributeError):  # it reads an argument, or calls a target's function
            return False
        return all(
            _are_close(a, b, one.dtype)
            for pair in pairs
            for a, b, one in zip(*pair, self.lhs, strict=True)
        )


def _are_close(a: Value, b: Value, dtype: str) -> bool:
    if dtype not in dtypes.FLOATS:
        return bool(a == b)
    return math.isclose(a.item(), b.item(), rel_tol=4 * float(dtypes.float_info(dtype).eps))


class Definition(ir.Node):
    """A Definition has a value for each output, which any reducer combines over its axes."""

    values: tuple[ir.Expr, ...]
    reducer: Reducer | None
    starts: tuple[ir.Index, ...]  # of the reduction's axes
    lengths: tuple[ir.Index, ...]
    where: ir.Expr  # the predicate that selects the points to reduce
    initial: tuple[ir.Expr, ...]  # the accumulator's first value

    @staticmethod
    def elementwise(values: Sequence[ir.Expr]) -> "Definition":
        return Definition(tuple(values), None, (), (), ir.TRUE, ())
