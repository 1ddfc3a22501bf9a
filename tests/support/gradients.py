"""These helpers run gradients in plain loops, and compare them with finite differences."""

import math

import numpy as np

import tensorc
from fuzz.arrays import guarded
from fuzz.gradients.differences import differences
from tensorc import dtypes, ir, te
from tensorc.autodiff import gradients
from tensorc.autodiff.forward import producers_first
from tensorc.frontend import ComputeOp


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape))


class Differentiated:
    """This is a function of tensors with its gradients, for arrays like some examples.

    Equal lengths over 1 become one symbolic size, unless `is_static`.
    """

    def __init__(self, function, *arrays, is_static=False):
        lengths = sorted({n for array in arrays for n in array.shape if n > 1 and not is_static})
        sizes = {n: te.size_var(f"n{n}") for n in lengths}
        self.sizes = {f"n{n}": n for n in lengths}
        self.inputs = [
            te.placeholder([sizes.get(n, n) for n in x.shape], x.dtype, f"x{at}")
            for at, x in enumerate(arrays)
        ]
        self.output = function(*self.inputs)
        self.seed = te.placeholder(self.output.shape, self.output.dtype, "g")
        floats = [x for x in self.inputs if x.dtype in dtypes.FLOATS]
        self.gradients = gradients([self.output], floats, [self.seed])
        self._kernel = None

    def _value(self, length):
        return length if isinstance(length, int) else length.evaluate(self.sizes)

    def shape(self, tensor):
        return [self._value(length) for length in tensor.shape]

    def __call__(self, *arrays, seed=None):
        """Returns the output, and then the gradients."""
        results = [self.output, *self.gradients]
        if self._kernel is None:
            schedule = te.create_schedule([tensor.op for tensor in results])
            self._kernel = tensorc.build(schedule, [*self.inputs, self.seed, *results])
        outs = [np.full(self.shape(x), np.nan, dtypes.to_numpy(x.dtype)) for x in results]
        self._kernel(*arrays, np.ones_like(outs[0]) if seed is None else seed, *outs)
        return outs

    def check(self, *arrays):
        """Returns the gradients, which must equal the finite differences."""
        seed = normal(*self.shape(self.output), seed=1)
        results = self(*[guarded(x, at_end=True) for x in arrays], seed=seed)[1:]
        expected = differences(lambda *x: self(*x)[:1], arrays, [seed])
        for result, (slopes, tolerance, is_kink) in zip(results, expected, strict=True):
            assert not is_kink.any()
            assert (abs(result - slopes) <= tolerance).all(), f"{result} isn't {slopes}"
        return results

    @property
    def stages(self):
        """These are the computes that the gradients need."""
        return [op for op in producers_first(self.gradients) if isinstance(op, ComputeOp)]

    def work(self, ops=None):
        """Counts the iterations of some stages. A range that depends on data counts as one."""
        return sum(
            math.prod(
                self._value(axis.extent)
                for axis in (*op.axis, *op.reduce_axis)
                if not ir.contains(axis.length, ir.FromValue)
            )
            for op in ops or self.stages
        )


def check(function, *arrays, is_static=False):
    """Checks the gradients of a function of tensors, which must have no kink at these arrays."""
    found = Differentiated(function, *arrays, is_static=is_static)
    assert any(result.any() for result in found.check(*arrays))
    return found


def gradient(function, *arrays):
    """Returns the gradient of the sum of a function's result, for its first input."""
    arrays = [np.asarray(x) for x in arrays]
    return Differentiated(function, *arrays)(*arrays)[1]
