"""Winograd's F(m×m, 3×3) takes (m + 2)² multiplies for m² outputs of a 3×3 kernel, and not 9 m².

Each patch d of (m + 2)² pixels and each filter g is transformed, the positions are matmuls over the
channels, and their results are transformed back: `Y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tensorc import te

from ..shapes import Index

Matrix: TypeAlias = Sequence[Sequence[float]]


class Winograd(NamedTuple):
    """A Winograd has the three transforms of one size, whose result is `scale` times too large."""

    B_T: Matrix
    G: Matrix
    A_T: Matrix
    scale: int


F2 = Winograd(
    B_T=[(1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)],
    G=[(1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1)],
    A_T=[(1, 1, 1, 0), (0, 1, -1, -1)],
    scale=1,
)
# Its points are 0, ±1, ½, −2 and ∞, which round less than the usual ±2. G's thirds and fifths are
# multiplied out, so that small integers give exact results, as they do in a direct sum.
F4 = Winograd(
    B_T=[
        (2, -3, -4, 3, 2, 0),
        (0, -2, 1, 5, 2, 0),
        (0, 2, -5, 1, 2, 0),
        (0, -2, -1, 2, 1, 0),
        (0, 1, -2, -1, 2, 0),
        (0, 2, -3, -4, 3, 2),
    ],
    G=[(15, 0, 0), (5, 5, 5), (-5, 5, -5), (-4, -2, -1), (1, -2, 4), (0, 0, 15)],
    A_T=[(1, 1, 1, 8, 1, 0), (0, 1, -1, 4, -2, 0), (0, 1, 1, 2, 4, 0), (0, 1, -1, 1, -8, 1)],
    scale=30**2,
)
# At stride 2, the even pixels meet a kernel of two taps, for which F(2, 2) takes 3 multiplies, and
# the odd pixels meet one tap. So a patch of 5×5 takes 25 multiplies, and not 36.
F2_STRIDED = Winograd(
    B_T=[(1, 0, -1, 0, 0), (0, 0, 1, 0, 0), (0, 0, -1, 0, 1), (0, 1, 0, 0, 0), (0, 0, 0, 1, 0)],
    G=[(1, 0, 0), (1, 0, 1), (0, 0, 1), (0, 1, 0), (0, 1, 0)],
    A_T=[(1, 1, 0, 1, 0), (0, 1, 1, 0, 1)],
    scale=1,
)


def transform(matrix: Matrix, i: Index, j: Index, value: Callable[[int, int], te.Expr]) -> te.Expr:
    """Returns element (i, j) of `matrix @ value @ matrix.T`."""
    return matvec(matrix, j, lambda q: matvec(matrix, i, lambda r: value(r, q)))


def matvec(matrix: Matrix, i: Index, value: Callable[[int], te.Expr]) -> te.Expr:
    """Returns element i of `matrix @ value`. Unrolling i removes the selects."""
    values = [value(column) for column in range(len(matrix[0]))]
    *others, result = [_dot(row, values) for row in matrix]
    for position, element in reversed(list(enumerate(others))):
        result = te.if_then_else(i <= position, element, result)
    return result


def _dot(row: Sequence[float], values: Sequence[te.Expr]) -> te.Expr:
    """Adds and subtracts the values whose weights have one magnitude, and scales each such sum."""
    terms = []
    for size in sorted({abs(weight) for weight in row} - {0}, key=lambda size: size != 1):
        added, subtracted = (
            [value for weight, value in zip(row, values, strict=True) if weight == signed]
            for signed in (size, -size)
        )
        if not added:
            added, subtracted, size = subtracted, [], -size
        term = sum(added[1:], added[0])
        for value in subtracted:
            term -= value
        terms.append(term if size == 1 else term * size)
    return sum(terms[1:], terms[0])
