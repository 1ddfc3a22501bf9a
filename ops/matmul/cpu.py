"""These are a matmul's algorithms on a CPU, each with its own ranges of the library's numbers.

A knob's first value is its default, which follows from the target's registers and caches.
"""

import math
from dataclasses import replace

from registry import get_config
from tensorc import Target, dtypes, schedules, te
from tensorc.schedules import UNBLOCKED, Blocking, microkernel_tiles, vector_lanes

from ..schedules import Scheduled, knob
from ..shapes import ceildiv
from .compute import Matmul

MAX_SMALL_SIZE = 128
MAX_SKINNY_M = 32
MAX_NARROW_SIZE = 4
MIN_DOT_PRODUCT_K = 32


def schedule_packed(matmul: Matmul) -> Scheduled:
    """Takes any shape, and is meant for large operands, which it packs a cache block at a time."""
    tiles, config = register_tiles(matmul), get_config()
    itemsize, (l1, l2, _) = dtypes.itemsize(matmul.acc_dtype), Target.current().cache_bytes
    # A panel of B takes half of L1, and a block of A a quarter of L2. A block of B lives in L3,
    # but is sized by L2, since machines that share records may each see another share of L3.
    kc = max(256, l1 // 2 // (tiles[0][1] * itemsize))
    mc, nc = min(96, l2 // 4 // (kc * itemsize)), 4 * l2 // (kc * itemsize)
    needs_cast = matmul.A.dtype != matmul.acc_dtype
    # Read in place, a large B is several times slower, which only wastes trials.
    b_fits_l2 = config.sizes.get("K", 0) * config.sizes.get("N", 0) * itemsize <= l2
    must_pack_b = needs_cast or matmul.trans_b or not b_fits_l2
    blocking = Blocking(
        tile=knob("tile", tiles),
        kc=knob("kc", _block_sizes("K", [64, 128, 192, 256, 384, 512, 768, 1024], kc)),
        mc=knob("mc", _block_sizes("M", [24, 48, 96, 144, 288, 512, 1024], mc)),
        nc=knob("nc", _block_sizes("N", [96, 192, 256, 384, 512, 1024, 2048, 4096], nc)),
        pack_a=knob("pack_a", [True] if needs_cast else [True, False]),
        pack_b=knob("pack_b", ["block", "tile"] if must_pack_b else ["block", "tile", "no"]),
        inner=knob("inner", ["rows", "columns"]),
        unroll=knob("unroll", [4, 2, 1] if dot_group(matmul) == 1 else [2, 1, 4]),
        prefetch_c=knob("prefetch_c", [True, False]),
        threads=knob("threads", ["outer", "rows"] if matmul.batch else ["rows", "outer"]),
    )
    # Tile by tile, B would be packed again for each row of tiles.
    config.multi_filter(lambda c: (c["pack_b"].val, c["inner"].val) != ("tile", "columns"))
    return _schedule(matmul, blocking)


def suits_small(M: int, K: int, N: int, dtype: str, trans_b: bool = False, **_: object) -> bool:
    reads_b_in_place = dtypes.itemsize(dtype) >= 4 and not trans_b  # in vectors, with no cast
    return reads_b_in_place and max(M, K, N) <= MAX_SMALL_SIZE


def schedule_small(matmul: Matmul) -> Scheduled:
    """Packs nothing, since the operands fit in the cache as they are."""
    blocking = Blocking(
        tile=knob("tile", register_tiles(matmul)),
        kc=knob("kc", [UNBLOCKED]),
        mc=knob("mc", [32, 16, 64, UNBLOCKED]),
        nc=knob("nc", [UNBLOCKED]),
        inner=knob("inner", ["columns", "rows"]),
        unroll=knob("unroll", [2, 4, 1]),
        threads=knob("threads", ["outer", "rows"] if matmul.batch else ["none", "rows"]),
    )
    return _schedule(matmul, blocking)


def suits_skinny(M: int, K: int, N: int, dtype: str, trans_b: bool = False, **_: object) -> bool:
    return 1 < M <= MAX_SKINNY_M and not trans_b and not suits_small(M, K, N, dtype)


def schedule_skinny(matmul: Matmul) -> Scheduled:
    """Reads B once, a few rows at a time, since with a small M that is most of the work."""
    lanes = vector_lanes(matmul.acc_dtype)
    blocking = Blocking(
        tile=knob("tile", [(4, 2 * lanes), (2, 4 * lanes), *register_tiles(matmul)]),
        kc=knob("kc", [8, 12, 16, 32]),
        mc=knob("mc", [UNBLOCKED]),
        nc=knob("nc", _block_sizes("N", [512, 1024, 2048, 4096, 8192], 2048)),
        pack_a=knob("pack_a", [True]),
        pack_b=knob("pack_b", ["no", "tile"]),
        buffer_c=knob("buffer_c", [True, False]),
        unroll=knob("unroll", [8, 4]),
        prefetch_b=knob("prefetch_b", [4, 0, 2, 8]),
        threads=knob("threads", ["outer"]),
    )
    return _schedule(matmul, blocking)


def suits_gemv(M: int, trans_b: bool = False, **_: object) -> bool:
    return M == 1 and not trans_b


def schedule_gemv(matmul: Matmul) -> Scheduled:
    """Multiplies a vector by a matrix, whose rows stream past a few at a time."""
    lanes = vector_lanes(matmul.acc_dtype)
    blocking = Blocking(
        tile=knob("tile", [(1, vectors * lanes) for vectors in (4, 2, 8)]),
        kc=knob("kc", [4, 6, 8]),
        mc=knob("mc", [UNBLOCKED]),
        nc=knob("nc", _block_sizes("N", [256, 512, 1024, 2048, 4096, 8192], 2048)),
        unroll=knob("unroll", [2]),
        prefetch_b=knob("prefetch_b", [0, 2, 4, 8]),
        threads=knob("threads", ["outer"]),
    )
    return _schedule(matmul, blocking)


def suits_dot_products(
    M: int, K: int, N: int, trans_a: bool = False, trans_b: bool = False, **_: object
) -> bool:
    is_narrow = N <= MAX_NARROW_SIZE or (M <= MAX_NARROW_SIZE and trans_b)
    return is_narrow and K >= MIN_DOT_PRODUCT_K and not trans_a


def schedule_dot_products(matmul: Matmul) -> Scheduled:
    """Vectorizes along K, since there are too few columns or rows for a microkernel."""
    tiles = [(4, 1), (8, 1), (4, 2), (2, 4), (1, 4), (1, 8), (1, 1)]
    tile = knob("tile", [(1, 4), *tiles] if matmul.trans_b else tiles)
    vectors, split_k = knob("vectors", [2, 1, 4]), knob("split_k", [1, 4, 16])
    registers = Target.current().vector_registers
    get_config().multi_filter(lambda c: math.prod(c["tile"].val) * c["vectors"].val < registers)
    s, args, contraction, C = matmul.plain()
    epilogue = s[C] if matmul.has_epilogue else None
    schedules.schedule_dot_products(s, contraction, tile, vectors, split_k, epilogue=epilogue)
    return s, args


def short_tiles(dtype: str) -> list[tuple[int, int]]:
    """Returns the tiles of 3 to 8 rows, which suit weights that are read unpacked."""
    return [(mr, nr) for mr, nr in microkernel_tiles(dtype) if 2 < mr <= 8]


def dot_group(matmul: Matmul) -> int:
    return schedules.dot_group(matmul.plain()[2])


def register_tiles(matmul: Matmul) -> list[tuple[int, int]]:
    # Multiplying pairs of integers takes two more registers.
    pair_tiles = microkernel_tiles(matmul.acc_dtype, spare=3)
    tiles = pair_tiles if dot_group(matmul) == 2 else microkernel_tiles(matmul.acc_dtype)
    if "apple" in Target.current().cpu.triple and matmul.A.dtype in ("int8", "uint8", "int16"):
        return tiles + pair_tiles  # version 0.1 multiplied pairs on a Mac, and its records use them
    return tiles


def _block_sizes(size_name: str, values: list[int], ideal: int) -> list[int]:
    """Puts the nearest to `ideal` first, and keeps only one that covers the shape being tuned."""
    size = get_config().sizes.get(size_name, UNBLOCKED)
    default = min(values, key=lambda value: abs(value - ideal))
    longest = next((value for value in values if value >= size), values[-1])
    return [default, *[value for value in values if value <= longest]]


def _schedule(matmul: Matmul, blocking: Blocking) -> Scheduled:
    s, args, contraction, C = matmul.plain()
    # kc is a constant, so that packed strides are too. It makes equal blocks for the tuned shape.
    group = schedules.dot_group(contraction) if blocking.pack_a and blocking.pack_b != "no" else 1
    assert isinstance(matmul.K, te.Expr)  # sizes are symbolic
    unrolled = ceildiv(matmul.K.evaluate(get_config().sizes) or 0, group * blocking.unroll)
    if unrolled > (limit := max(1, blocking.kc // blocking.unroll)):
        kc = ceildiv(unrolled, ceildiv(unrolled, limit)) * blocking.unroll
        blocking = replace(blocking, kc=kc)
    schedules.schedule_gemm(s, contraction, blocking, s[C] if matmul.has_epilogue else None)
    return s, args
