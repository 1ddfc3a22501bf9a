"""What a name means after a loop, a branch or a block has assigned to it."""

from typing import NamedTuple

import numpy as np
import pytest

import tensorc
from tensorc import DefinitionError
from tensorc import script as T

Row = T.Buffer((4,), "int32")
sign = 77


def run(function, *scalars):
    result = np.zeros(4, "int32")
    tensorc.build(function)(np.array([3, 1, 4, 2], "int32"), result, *scalars)
    return result.tolist()


def test_a_parameter_and_a_loops_variable_can_be_variables():
    @T.prim_func
    def f(A: Row, B: Row, total: T.int32):
        for i in range(4):
            at = i
            total += A[i]
            if A[i] > 3:
                i = 0
            B[at] = total * 10 + i

    assert run(f, 1) == [40, 51, 90, 113]


def test_an_inner_blocks_axis_hides_an_outer_one():
    @T.prim_func
    def f(A: Row, B: Row):
        for i in range(4):
            with T.block():
                v = T.axis.spatial(4, i)
                for j in range(2):
                    with T.block():
                        v = T.axis.spatial(2, j)
                        A[v] = 0
                B[v] = 1

    assert run(f) == [1, 1, 1, 1]


def test_a_view_stays_where_it_was_made():
    @T.prim_func
    def f(A: Row, B: Row):
        pairs = T.decl_buffer((2, 2), "int32", data=A.data)
        row = 0
        for i in range(2):
            pair = T.match_buffer(pairs[row, 0:2], (2,))
            row = i + 1
            B[i] = pair[1]

    assert run(f) == [1, 2, 0, 0]


def test_what_cannot_outlast_its_scope_is_refused():
    def swapping(A: Row, B: Row):
        for i in range(4):
            B[i] = A[i]
            A, B = B, A

    def hiding_a_global(A: Row):
        if A[0] > 0:
            sign = 1
        A[1] = sign

    with pytest.raises(DefinitionError, match="isn't a number"):
        T.prim_func(swapping)
    with pytest.raises(DefinitionError, match="'sign' is not defined"):
        T.prim_func(hiding_a_global)


def test_a_view_may_start_at_a_variable():
    @T.prim_func
    def f(A: Row, B: Row):
        at = 0
        for step in range(2):
            pair = T.match_buffer(B[at * 2 : (at + 1) * 2], (2,), "int32")
            pair[0], pair[1] = step + 5, step + 7
            at += 1  # noqa: SIM113

    assert run(f) == [5, 7, 6, 8]


LIMIT = 3


def no_value_yet(A: Row):
    best = None
    for i in range(4):
        best = A[i]
    A[0] = 0 if best is None else best


def a_growing_list(A: Row):
    places = [0]
    if A[0] > 0:
        places += [1]
    A[places[-1]] = 0


def a_global(A: Row):
    for i in range(4):
        LIMIT += 1  # noqa: F823
        A[i] = LIMIT


@pytest.mark.parametrize("function", [no_value_yet, a_growing_list, a_global])
def test_no_assignment_is_silently_dropped(function):
    with pytest.raises(DefinitionError, match=r"isn't a number|NameError"):
        T.prim_func(function)


def test_a_name_may_hold_a_named_tuple_whose_numbers_keep_their_values():
    class Pair(NamedTuple):
        buffer: object
        first: object

    @T.prim_func
    def f(A: Row, B: Row):
        B[0] = A[0]
        pair = Pair(B, B[0])
        pair.buffer[0] = 9
        pair.buffer[1] = pair.first

    assert run(f) == [9, 3, 0, 0]


def test_a_plain_function_cannot_store():
    def clear(buffer):
        buffer[0] = 0

    with pytest.raises(DefinitionError, match=r"only a script or a T\.macro can assign to 'B'"):

        @T.prim_func
        def f(B: Row):
            clear(B)
