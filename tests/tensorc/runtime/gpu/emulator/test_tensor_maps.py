"""TMA moves boxes as NumPy would, and tensor maps have the driver's limits."""

import itertools

import numpy as np
import pytest

from tensorc.runtime.abi import POINTER
from tensorc.runtime.gpu.emulator import EmulationError

from support.cuda_kernels import MAP, launch, load, tensor_map

# Each kernel moves one box, which is `offset` bytes into shared memory. `load` shows what is there
# both before and after its wait.
SOURCE = """
#define AT_EACH_RANK(copy, ...)                                      \\
  if (rank == 2) copy(__VA_ARGS__, at[0], at[1]);                    \\
  if (rank == 3) copy(__VA_ARGS__, at[0], at[1], at[2]);             \\
  if (rank == 4) copy(__VA_ARGS__, at[0], at[1], at[2], at[3]);      \\
  if (rank == 5) copy(__VA_ARGS__, at[0], at[1], at[2], at[3], at[4])
#define PARAMETERS unsigned char *data, const int *at, int rank, int offset, int bytes, \\
                   const __grid_constant__ tc_tensor_map map

KERNEL void load(PARAMETERS) {
  unsigned long long *full = (unsigned long long *)tc_shared;
  for (int i = 0; i < bytes; i++) tc_shared[offset + i] = 7;
  tc_mbarrier_init(full, 1);
  tc_fence_proxy_async();
  AT_EACH_RANK(tc_tma_load, tc_shared + offset, &map, full);
  tc_mbarrier_arrive_expect(full, bytes);
  for (int i = 0; i < bytes; i++) data[i] = tc_shared[offset + i];
  tc_mbarrier_wait(full, 0);
  for (int i = 0; i < bytes; i++) data[bytes + i] = tc_shared[offset + i];
}
KERNEL void store(PARAMETERS) {
  for (int i = 0; i < bytes; i++) tc_shared[offset + i] = data[i];
  tc_fence_proxy_async();
  AT_EACH_RANK(tc_tma_store, tc_shared + offset, &map);
  tc_tma_store_commit();
  tc_tma_store_wait<0>();
}
"""
# A tensor's dtype and shape, a box, and the swizzle.
CASES = [
    ("uint8", (20, 48), (9, 32), 0),
    ("uint16", (20, 24), (16, 16), 32),
    ("uint32", (3, 11, 20), (2, 8, 16), 64),
    ("uint16", (2, 3, 13, 72), (1, 2, 12, 64), 128),
    ("uint64", (2, 2, 3, 5, 6), (2, 1, 2, 8, 16), 128),
]


@pytest.fixture(scope="module")
def module():
    kinds = [POINTER, POINTER, "int32", "int32", "int32", MAP]
    return load(SOURCE, {"load": kinds, "store": kinds})


def move(module, symbol, data, corner, argument, offset=1024):
    nbytes = data.nbytes // (2 if symbol == "load" else 1)
    at = np.array(corner[::-1], np.int32)
    args = data, at, len(corner), offset, nbytes, argument
    launch(module, symbol, *args, block=(1, 1, 1), shared=8192)


def swizzle(box, swizzle_bytes, offset):
    """Returns a box's bytes as shared memory has them, or the reverse, which is the same."""
    lines = box.copy().view(np.uint8).reshape(-1, 16)
    chunk = offset // 16 + np.arange(len(lines))
    moved = chunk ^ chunk // 8 % max(swizzle_bytes // 16, 1)
    return lines[moved - offset // 16].view(box.dtype).reshape(box.shape)


def corners(tensor, box):
    """Yields corners before, at, in and beyond the tensor, with their boxes in a padded copy."""
    steps = [1] * (tensor.ndim - 1) + [16 // tensor.itemsize]
    choices = [(-step, 0, step, size) for step, size in zip(steps, tensor.shape, strict=True)]
    every = list(itertools.product(*choices))
    for corner in [(0,) * tensor.ndim, tuple(steps), *every[:: len(every) // 16 | 1]]:
        spans = zip(corner, box, strict=True)
        yield corner, tuple(slice(side + at, 2 * side + at) for at, side in spans)


def random(shape, dtype):
    return np.random.default_rng(0).integers(1, 250, shape).astype(dtype)


@pytest.mark.parametrize("offset", [1024, 1408])
@pytest.mark.parametrize(("dtype", "shape", "box", "swizzle_bytes"), CASES)
def test_a_load_fills_with_zeros(module, dtype, shape, box, swizzle_bytes, offset):
    tensor = random(shape, dtype)
    padded = np.pad(tensor, [(side, side) for side in box])
    for corner, window in corners(tensor, box):
        seen = np.zeros((2, *box), dtype)
        move(module, "load", seen, corner, tensor_map(module, tensor, box, swizzle_bytes), offset)
        assert (seen[0] == np.iinfo(dtype).max).all()
        np.testing.assert_array_equal(seen[1], swizzle(padded[window], swizzle_bytes, offset))


@pytest.mark.parametrize(("dtype", "shape", "box", "swizzle_bytes"), CASES)
def test_a_store_skips_what_is_outside(module, dtype, shape, box, swizzle_bytes):
    data, inside = random(box, dtype), tuple(slice(side, -side) for side in box)
    for corner, window in corners(np.empty(shape, dtype), box):
        if min(corner) < 0:
            continue
        between = np.zeros((3, *shape), dtype)
        padded = np.pad(between[1], [(side, side) for side in box])
        padded[window] = swizzle(data, swizzle_bytes, 0)
        move(module, "store", data, corner, tensor_map(module, between[1], box, swizzle_bytes))
        np.testing.assert_array_equal(between[1], padded[inside])
        assert not between[::2].any()


@pytest.mark.parametrize(
    ("symbol", "changes", "message"),
    [
        ("load", {"argument": bytes(128)}, "never encoded"),
        ("store", {"argument": bytes(128)}, "never encoded"),
        ("load", {"corner": (0, 0, 0)}, "not as many coordinates"),
        ("load", {"corner": (0, 8)}, "innermost coordinate that is no multiple of 16 bytes"),
        ("load", {"offset": 64}, "no multiple of 128"),
        ("store", {"offset": 8064}, "outside the launch's 8192 bytes"),
        ("store", {"corner": (-1, 0)}, "negative coordinate"),
        ("load", {"swizzle_bytes": 64}, "narrower than their swizzle"),
    ],
)
def test_a_bad_copy(module, symbol, changes, message):
    tensor, options = np.zeros((8, 32), np.uint8), {"corner": (0, 0)} | changes
    argument = tensor_map(module, tensor, (8, 32), options.pop("swizzle_bytes", 0))
    with pytest.raises(EmulationError, match=message):
        move(module, symbol, np.zeros(16, np.uint8), **{"argument": argument} | options)


LARGEST = {
    "data_type": 1,
    "rank": 3,
    "address": 16,
    "dims": (2**32, 64, 2**32),
    "strides": (2**33, 2**40 - 16),
    "box": (64, 256, 1),
    "element_strides": (1, 1, 8),
    "interleave": 0,
    "swizzle": 3,
    "l2_promotion": 3,
    "oob_fill": 0,
}
SIX = {"dims": (8,) * 6, "strides": (16,) * 5, "box": (8,) * 6, "element_strides": (1,) * 6}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_type": 13}, "data type"),
        ({"rank": 6} | SIX, "the rank must"),
        ({"rank": 2}, "lists don't suit"),
        ({"address": 8}, "misaligned"),
        ({"dims": (2**32 + 1, 64, 1)}, "each dimension"),
        ({"dims": (8, 0, 1)}, "each dimension"),
        ({"strides": (2**33 + 8, 2**39)}, "multiple of 16"),
        ({"strides": (2**33, 2**40)}, r"under 2\^40"),
        ({"strides": (2**33 - 16, 2**39)}, "cover"),
        ({"box": (64, 257, 1)}, "each side"),
        ({"box": (64, 1, 0)}, "each side"),
        ({"box": (60, 1, 1)}, "rows must be multiples"),
        ({"box": (72, 1, 1)}, "no wider than the swizzle"),
        ({"swizzle": 2}, "no wider than the swizzle"),
        ({"swizzle": 4}, "no such swizzle"),
        ({"element_strides": (1, 9, 1)}, "element stride"),
        ({"interleave": 2}, "needs a swizzle of 32"),
        ({"l2_promotion": 4}, "L2"),
        ({"oob_fill": 1}, "floating-point"),
    ],
)
def test_the_encoder_has_the_limits_of_the_driver(module, changes, message):
    assert len(module.encode_tensor_map(**LARGEST)) == 128
    with pytest.raises(EmulationError, match=message):
        module.encode_tensor_map(**LARGEST | changes)
