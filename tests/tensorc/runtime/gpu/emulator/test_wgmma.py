"""wgmma reads each of the layouts that the PTX ISA gives for shared memory."""

import ml_dtypes
import numpy as np
import pytest

from tensorc.runtime.abi import POINTER

from support.cuda_kernels import launch, load

SHARED_BYTES, B_START = 1 << 16, 1 << 14
KINDS = {np.float16: "FLOAT16", ml_dtypes.bfloat16: "BFLOAT16", np.int8: "INT8"}
SOURCE = (
    f"const tc_warp_operation KINDS[] = {{TC_MMA_{', TC_MMA_'.join(KINDS.values())}}};"
    + """
KERNEL void multiply(const Four *image, const tc_operand *operands, int *sums, int kind, int n) {
  for (int at = threadIdx.x; at < 4096; at += 128) ((Four *)tc_shared)[at] = image[at];
  tc_fence_proxy_async();
  __syncthreads();
  tc_wgmma_begin();
  int *mine = sums + threadIdx.x * n / 2;
  tc_start_product({KINDS[kind], (unsigned)n, mine, operands[0], operands[1]});
  tc_wgmma_commit();
  tc_wgmma_wait<0>();
}
"""
)


@pytest.fixture(scope="module")
def module():
    return load(SOURCE, {"multiply": [POINTER] * 3 + ["int32"] * 2})


def place(image, start, matrix, swizzle, transposed):
    """Writes a matrix of lines by depth in a canonical layout, and returns its `tc_operand`."""
    line, depth = np.indices(matrix.shape)
    width, size = max(swizzle, 16), matrix.itemsize
    if transposed:
        across, byte = np.divmod(line * size, width)
        eights, panels = 8 * width, 16 * width
        at = across * panels + depth // 8 * eights + depth % 8 * width + byte
        leading, stride = (panels, eights) if swizzle else (eights, panels)
    else:
        across, byte = np.divmod(depth * size, width)
        leading, stride = 128, max(8 * width, 256)
        at = line // 8 * stride + across * leading + line % 8 * width + byte
    at ^= at // 128 % (width // 16) * 16
    image.view(matrix.dtype)[(start + at) // size] = matrix
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    return [start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | mode << 62, transposed]


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize(
    ("dtype", "columns", "transposes"),
    [
        (np.float16, 256, (0, 0)),
        (np.float16, 8, (1, 0)),
        (ml_dtypes.bfloat16, 136, (0, 1)),
        (np.int8, 112, (0, 0)),
    ],
)
def test_a_product_is_added_to_the_sums(module, swizzle, dtype, columns, transposes):
    random, depth = np.random.default_rng(0), 32 // np.dtype(dtype).itemsize
    a, b = (random.integers(-9, 9, (lines, depth)) for lines in (64, columns))
    image = np.full(SHARED_BYTES, 0xFF, np.uint8)
    operands = [
        place(image, start, matrix.astype(dtype), swizzle, transposed)
        for start, matrix, transposed in zip((0, B_START), (a, b), transposes, strict=True)
    ]
    sums = np.ones((128, columns // 2), np.int32 if dtype == np.int8 else np.float32)
    args = image, np.array(operands, np.uint64), sums, list(KINDS).index(dtype), columns
    launch(module, "multiply", *args, block=(128, 1, 1), shared=SHARED_BYTES)

    thread, i = np.indices(sums.shape)
    row = thread // 32 * 16 + thread % 32 // 4 + i // 2 % 2 * 8
    column = i // 4 * 8 + thread % 4 * 2 + i % 2
    np.testing.assert_array_equal(sums, 1 + (a @ b.T)[row, column])
