"""The templates for a few queries split the keys into parts, each with a softmax of its own."""

from collections.abc import Mapping
from typing import NamedTuple

from registry import get_config
from registry.space import Preset
from tensorc import script as T
from tensorc import te
from tensorc.frontend import BufferView

from ..schedules import knob
from ..shapes import Index, Indices, ceildiv
from .compute import Attention

MAX_DECODE_ROWS = 8  # queries that read one KV head
MAX_TILE_ROWS = 4


class Parts(NamedTuple):
    """Parts are the results of each part of the keys, by batch, KV head, row and part."""

    peaks: BufferView
    totals: BufferView
    sums: BufferView

    @property
    def length(self) -> Index:
        return self.peaks.shape[-1]


def parts_shape(a: Attention, keys: int) -> Indices:
    return a.B, a.Hkv, a.group_rows, te.derived_size(T.ceildiv(a.N, keys), "parts")


def suits_decode(H: int, Hkv: int, M: int, **_: object) -> bool:
    return MAX_DECODE_ROWS * Hkv >= H * M


def preset_rows() -> int:
    """Declares the knob for the rows that share each load of a key. Its default wastes fewest."""

    def presets(sizes: Mapping[str, int]) -> list[Preset]:
        rows = sizes["H"] * sizes["M"] // max(sizes["Hkv"], 1)
        tiles = max(ceildiv(rows, MAX_TILE_ROWS), 1)
        return [{"rows": max(ceildiv(rows, tiles), 1)}]

    get_config().presets = presets
    return knob("rows", range(MAX_TILE_ROWS, 0, -1))
