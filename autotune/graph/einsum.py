"""An einsum of two tensors becomes a product of matrices, so that a built-in operator runs it."""

from collections.abc import Sequence
from string import ascii_letters

from . import shapes
from .errors import ModelError
from .ir import Node, assume_shape, broadcast_shape, call
from .sizes import Size, product


def einsum(equation: str, operands: Sequence[Node]) -> Node:
    terms, result = _spelled_out(equation, [x.ndim for x in operands])
    lengths: dict[str, Size] = {}
    for term, x in zip(terms, operands, strict=True):
        for label, length in zip(term, x.shape, strict=True):
            (lengths[label],) = broadcast_shape((lengths.get(label, 1),), (length,))
    operands = [
        assume_shape(x, [1 if n == 1 else lengths[i] for i, n in zip(term, x.shape, strict=True)])
        for term, x in zip(terms, operands, strict=True)
    ]
    pairs = list(zip(terms, operands, strict=True))
    is_plain = all(x.shape == tuple(map(lengths.get, dict.fromkeys(term))) for term, x in pairs)
    if len(terms) != 2 or not is_plain or not set(terms[0]) ^ set(terms[1]) <= set(result):
        whole = call("einsum", *operands, subscripts=f"{','.join(terms)}->{result}")
        return shapes.astype(whole, operands[0].dtype)
    left, right = terms
    batch = [label for label in result if label in left and label in right]
    rows, columns = ([label for label in result if label not in other] for other in (right, left))
    summed = [label for label in left if label not in result]

    def matrices(term: str, x: Node, first: list[str], second: list[str]) -> Node:
        x = shapes.transpose(x, map(term.index, [*batch, *first, *second]))
        sides = [product(lengths[label] for label in side) for side in (first, second)]
        return shapes.reshape(x, [*x.shape[: len(batch)], *sides])

    y = shapes.matmul(matrices(*pairs[0], rows, summed), matrices(*pairs[1], summed, columns))
    labels = [*batch, *rows, *columns]
    y = shapes.reshape(y, [lengths[label] for label in labels])
    return shapes.transpose(y, map(labels.index, result))


def _spelled_out(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Returns the labels of each operand and of the result, with letters in place of "..."."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    texts, spare = given.split(","), [letter for letter in ascii_letters if letter not in equation]
    terms, dots = [], ""
    for text, rank in zip(texts, ranks, strict=False):
        own = "".join(reversed(spare[: max(rank - len(text) + 3, 0)])) if "..." in text else ""
        terms.append(text.replace("...", own))
        dots = max(dots, own, key=len)
    if not arrow:
        result = "..." + "".join(sorted(i for i in given if i.isalpha() and given.count(i) == 1))
    result, used = result.replace("...", dots), "".join(terms)
    fits = len(texts) == len(ranks) and list(map(len, terms)) == list(ranks)
    if not (
        fits and set(result) <= set(used) <= {*ascii_letters} and len({*result}) == len(result)
    ):
        raise ModelError(f"the equation {equation!r} doesn't fit its operands")
    return terms, result
