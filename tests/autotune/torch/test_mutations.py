"""An update of a part of a large input is made in place, unless its old values are still read."""

import pytest

from support.torch_compile import torch

# isort: split
from torch.fx.experimental.proxy_tensor import make_fx

from autotune.torch import mutations


def by_index(x, y):
    new = x.index_copy(0, torch.arange(1, 2), y)
    return new, new.sum(0)


def by_nested_views(x, y):
    row = torch.ops.aten.copy(x[1][:2], y[0, :2])
    new = x.select_scatter(x[1].slice_scatter(row, 0, 0, 2), 0, 1)
    return new, new.sum(0)


def from_old_values(x, y):
    new = x.slice_scatter(x[1:2] + y, 0, 1, 2)
    return new, new.sum(0)


def old_is_read_later(x, y):
    row, (new, _) = x[1], by_index(x, y)
    return new, row * 2


def new_is_returned(x, y):
    new, _ = by_index(x, y)
    return new, new[1]


def source_overlaps(x, y):
    new = x.slice_scatter(torch.ops.aten.copy(x[1:3], x[:2]), 0, 1, 3)
    return new, new.sum(0)


@pytest.mark.parametrize(
    ("update", "min_bytes", "is_rewritten"),
    [
        (by_index, 0, True),
        (by_nested_views, 0, True),
        (from_old_values, 0, True),
        (by_index, 1024, False),
        (old_is_read_later, 0, False),
        (new_is_returned, 0, False),
        (source_overlaps, 0, False),
    ],
)
def test_update_in_place(update, min_bytes, is_rewritten, monkeypatch):
    def function(x, y):
        new, result = update(x, y)
        x.copy_(new)
        return result

    monkeypatch.setattr(mutations, "MIN_BYTES", min_bytes)
    x, y = torch.randn(3, 4), torch.randn(1, 4)
    module, copy = make_fx(function, tracing_mode="fake")(x, y), x.clone()
    mutations.update_in_place(module.graph)
    module.recompile()
    assert bool(mutations.final_copies(module.graph)) != is_rewritten
    torch.testing.assert_close((module(x, y), x), (function(copy, y), copy))


def test_an_input_does_not_replace_a_value_with_other_strides(monkeypatch):
    def function(x, y):
        new, total = by_index(x, y)
        x.copy_(new)
        return total

    monkeypatch.setattr(mutations, "MIN_BYTES", 0)
    graph = make_fx(function, tracing_mode="fake")(torch.ones(4, 3).t(), torch.ones(1, 4)).graph
    mutations.update_in_place(graph)
    assert mutations.final_copies(graph)
