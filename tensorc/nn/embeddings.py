"""An embedding tells a model which token it has, or where that token is in its sequence."""

from tensorc import numpy as tnp
from tensorc import te
from tensorc.errors import DefinitionError
from tensorc.numpy import sizes
from tensorc.numpy.stages import shape_of

from .normalization import widened


def take(table: te.Tensor, indices: te.Tensor) -> te.Tensor:
    """Returns `table[indices]`. An index that is out of range makes the kernel's call fail.

    Args:
        table: A tensor, whose first axis is indexed.
        indices: Integers. A negative one counts from the end.
    """
    return tnp.take(table, indices, axis=0)


def rotary(x: te.Tensor, cos: te.Tensor, sin: te.Tensor, interleaved: bool = False) -> te.Tensor:
    """Turns each pair `(a, b)` in the rows of `x` into `(a * cos - b * sin, b * cos + a * sin)`.

    Args:
        x: Floats, as `[..., length, size]`. What follows a row's last pair is left as it is.
        cos: The cosine for each position and pair, as `[length, pairs]`. If `x` has a batch as its
            first axis, it may be `[batch, length, pairs]`.
        sin: The sines, in the shape of `cos`.
        interleaved: Whether pair `i` is at `2 * i` and `2 * i + 1`, or else at `i` and `pairs + i`.
    """
    shape, angles = shape_of(x), shape_of(cos)
    wanted = (*shape[: max(cos.ndim - 2, 0)], *shape[-2:-1], *angles[-1:])
    if not (
        2 <= cos.ndim == sin.ndim <= min(x.ndim, 3)
        and all(map(sizes.match, (*angles, *shape_of(sin)), wanted * 2))
        and sizes.at_least(shape[-1], 2 * angles[-1], unknown=True)
    ):
        raise DefinitionError(
            "rotary takes x as [..., length, size], and cos and sin as [length, pairs] or "
            f"[batch, length, pairs] with at most size / 2 pairs, not {x}, {cos} and {sin}"
        )
    wide, cos, sin = (widened(one, "rotary") for one in (x, cos, sin))
    pairs = cos.shape[-1]

    def element(*index: te.Expr) -> te.Expr:
        *row, j = index
        position = (*row[: cos.ndim - 2], row[-1])

        def turned(pair: te.Expr, partner: te.Expr) -> te.Expr:
            return wide(*index) * cos(*position, pair) + partner * sin(*position, pair)

        if interleaved:
            partner = te.if_then_else(j % 2 < 1, -wide(*row, j + 1), wide(*row, j - 1))
            value = turned(j // 2, partner)
        else:
            first, second = (
                turned(j, -wide(*row, j + pairs)),
                turned(j - pairs, wide(*row, j - pairs)),
            )
            value = te.if_then_else(j < pairs, first, second)
        return te.if_then_else(j < 2 * pairs, value, wide(*index)).astype(x.dtype)

    return te.compute(x.shape, element, "rotated")
