"""Attention's tiled GPU templates give each block some queries of a head, and skip hidden keys."""

from collections.abc import Callable
from typing import NamedTuple

from tensorc import script as T
from tensorc import te
from tensorc.frontend import BufferView

from ..shapes import Index, unravel
from .compute import Arrays, Attention


class Block(NamedTuple):
    """A Block says which queries a block of threads has, and which keys they see."""

    b: Index
    head: Index
    kv: Index
    top: Index  # its first query
    steps: Index  # the tiles of keys, up to the causal diagonal
    is_seen: Callable[[Index], te.Expr | bool]  # whether the mask shows anything of such a tile


@T.macro
def launch_blocks(
    a: Attention, x: Arrays, queries: int, keys: int, body: Callable[..., object], *args: object
) -> None:
    """Runs the macro `body(a, x, block, *args)` in a block for each tile of `queries`."""
    tops = te.derived_size(T.ceildiv(a.M, queries), "tops")
    lefts = te.derived_size(T.ceildiv(a.N, keys), "lefts")
    if a.has_mask:
        sizes = a.B, a.H, tops, lefts
        shown = T.alloc_buffer([*map(_if_masked, [a] * 4, "BHMN", sizes)], "int32")
        _find_shown_tiles(a, x, shown, queries, keys)
    for index in T.thread_binding(a.B * a.H * tops, thread="blockIdx.x"):
        T.where(te.all(a.has_rows, tops > 0))
        _, b, head, back = unravel(index, [1, a.B, a.H, tops])
        tile = tops - 1 - back  # the longest causal blocks go first
        steps = T.ceildiv(te.max(a.visible_keys(tile * queries + queries - 1), 0), keys)
        is_seen = _reader(a, shown, b, head, tile) if a.has_mask else lambda _: True
        body(a, x, Block(b, head, a.kv_head(head), tile * queries, steps, is_seen), *args)


def _if_masked(a: Attention, dim: str, size: Index) -> Index:
    return size if dim in a.mask_dims else 1


def _reader(a: Attention, shown: BufferView, *outer: Index) -> Callable[[Index], te.Expr]:
    def is_seen(step: Index) -> te.Expr:
        places = zip("BHMN", (*outer, step), strict=True)
        flag: te.Expr = shown[[at if dim in a.mask_dims else 0 for dim, at in places]]
        # The first test always holds, but the compiler can't prove that, and would add a trap.
        return te.all(step < shown.shape[3] if "N" in a.mask_dims else True, flag != 0)

    return is_seen


@T.macro
def _find_shown_tiles(a: Attention, x: Arrays, shown: BufferView, queries: int, keys: int) -> None:
    """Notes whether the mask shows anything in each tile, once for the heads that share it."""
    B, H, tops, lefts = shown.shape
    for index in T.thread_binding(B * H * tops * lefts, thread="blockIdx.x"):
        T.where(te.all(a.has_rows, a.N > 0, tops > 0, lefts > 0))
        _, b, head, top, left = unravel(index, [1, *shown.shape])
        j = T.launch_thread("threadIdx.x", keys)
        columns = T.alloc_buffer((keys,), "int32", "shared")
        shows, key = T.int32(0), te.min(left * keys + j, a.N - 1)
        for i in T.serial(_if_masked(a, "M", queries)):
            query = te.min(top * queries + i, a.M - 1)
            shows |= T.cast(a.bias(x, b, head, query, key) != a.hidden, "int32")
        columns[j] = shows
        if j < 1:
            for other in T.serial(keys):
                shows |= columns[other]
            shown[b, head, top, left] = shows


def masked_score(
    a: Attention, x: Arrays, b: Index, head: Index, query: Index, key: Index, score: te.Expr
) -> te.Expr:
    """Returns a score with its bias, or -inf if the key is hidden or past the end."""
    if a.has_mask:
        score = a.biased(score, a.bias(x, b, head, te.min(query, a.M - 1), key))
    return te.if_then_else(te.all(key < a.N, key < a.visible_keys(query)), score, a.hidden)
