"""Generated indices suit their use: a gather's go all over its table, and offsets are sorted."""

import numpy as np
import pytest

from registry.checking.inputs import InputGenerator
from tensorc import nn, te
from tensorc.analysis import compute_properties, read_arguments


def indices_for(compute, dtype="int32"):
    table, indices = te.placeholder((1000, 2)), te.placeholder((500,), dtype)
    args = [table, indices, compute(table, indices)]
    params = read_arguments(args).signature.params[:2]
    return InputGenerator.like(params, {}, compute_properties(args, {}), ()).random()[1]


def plain_gather(table, indices):
    return te.compute((500,), lambda i: table[indices[i], 0])


def with_next_row(table, indices):
    return te.compute((500,), lambda i: table[indices[i], 0] + table[indices[i] + 1, 0])


def segment_sums(table, offsets):
    def element(i):
        k = te.reduce_axis((offsets[i], offsets[i + 1]))
        return te.sum(table[k, 0] + table[offsets[i], 1], k)

    return te.compute((499,), element)


@pytest.mark.parametrize(
    ("compute", "dtype", "length"),
    [(nn.take, "int64", 1000), (plain_gather, "int32", 1000), (plain_gather, "int8", 128)],
)
def test_a_gathers_indices_are_spread_and_unsorted(compute, dtype, length):
    indices = indices_for(compute, dtype)
    assert 0 <= indices.min() < 0.1 * length and 0.9 * length < indices.max() < length
    assert (np.diff(indices) < 0).any()


@pytest.mark.parametrize("compute", [with_next_row, segment_sums])
def test_other_indices_are_small_and_sorted(compute):
    indices = indices_for(compute)
    assert indices.max() < 2 and (np.diff(indices) >= 0).all()
