"""Packed constants share mappings of huge pages, and each gives its own pages back."""

import sys

import numpy as np
import pytest

from tensorc.runtime import huge_pages
from tensorc.runtime.arrays import address

COUNT = huge_pages.MIN_BYTES + 1


@pytest.fixture(autouse=True)
def small_mappings(monkeypatch):
    monkeypatch.setattr(huge_pages, "_unused", [])
    monkeypatch.setattr(huge_pages, "MAPPING_BYTES", 8 * COUNT)
    if sys.platform != "linux" or huge_pages.allocate(COUNT) is None:
        pytest.skip("it needs Linux with transparent huge pages")


def test_views_keep_their_values_while_their_neighbours_die():
    views = []
    for number in range(1, 20):
        views.append(huge_pages.allocate(COUNT)[:-1].view(np.int32).reshape(2, -1))
        views[-1][:] = number
        huge_pages.allocate(COUNT)[:] = 255
    assert [np.unique(view).tolist() for view in views] == [[number] for number in range(1, 20)]
    assert all(address(view) % 64 == 0 for view in views)


def test_a_dead_arrays_pages_are_freed():
    mapping, start = huge_pages._unused[-1]
    array = huge_pages.allocate(COUNT)
    array[:] = 1
    assert mapping[start] == 1
    del array
    assert mapping[start] == 0


def test_tiny_and_large_arrays_are_left_to_numpy():
    assert huge_pages.allocate(0) is None
    assert huge_pages.allocate(huge_pages.MAX_BYTES) is None
