"""Work along the rows of an image is done before the rows are multiplied."""

from autotune.graph.ir import constant, placeholder
from autotune.graph.shapes import take

from support.graph_passes import optimized, weights

X = placeholder("x", "float32", (2, 3, 4))
ABOVE, BELOW = constant([0, 0, 1, 1, 2]), constant([1, 1, 2, 2, 2])
LEFT, RIGHT = constant([0, 0, 1, 1, 2, 3]), constant([1, 1, 2, 2, 3, 3])


def gathers(graph):
    return sorted(node.shape for node in graph.nodes if node.op == "take")


def test_a_bilinear_filter_is_separated():
    shares = weights(6)

    def along(rows):
        a, b = (take(take(X, rows, 1), columns, 2) for columns in (LEFT, RIGHT))
        return a + (b - a) * shares

    graph = optimized(along(ABOVE) + (along(BELOW) - along(ABOVE)) * weights(5, 1))
    assert gathers(graph) == [(2, 3, 6)] * 2 + [(2, 5, 6)] * 2


def test_rows_that_are_dropped_are_dropped_first():
    graph = optimized(take(take(X, constant([2, 0]), 1), LEFT, 2) * weights(6))
    assert gathers(graph) == [(2, 2, 4), (2, 2, 6)]


def test_the_same_indices_may_count_from_two_ends():
    indices, longer = constant([-1, 0, 1, -2, 0]), placeholder("longer", "float32", (2, 4, 4))
    assert len(gathers(optimized(take(X, indices, 1) + take(longer, indices, 1)))) == 2


def test_indices_may_themselves_be_gathered():
    table = placeholder("table", "int64", (3,))
    graph = optimized(take(X, take(table, ABOVE, 0), 2), table=[3, 0, 1])
    assert gathers(graph) == [(2, 3, 5), (5,)]
