"""The analyses see what a script's tensor-core instructions compute, and ignore its pipeline."""

from tensorc import script as T
from tensorc.analysis import (
    Access,
    compute_hash,
    compute_properties,
    output_accesses,
    same_compute,
)

from support.tensor_core_scripts import gemm


def square(stages=2, swizzle=False, transposed=False, first=0, wgmma=False, reduce=T.mma.row_sum):
    @T.prim_func
    def kernel(A: T.Buffer((3, 64, 64), "float16"), B: T.Buffer((64,))):
        warp, lane = T.launch_thread("threadIdx.y", 4), T.launch_thread("threadIdx.x", 32)
        a = T.alloc_buffer((16, 64), "float16", "mma.a")
        b = T.alloc_buffer((64, 64), "float16", "mma.b")
        c = T.alloc_buffer((16, 64), "float32", "mma.accumulator")
        rows = T.alloc_buffer((16,), "float32", "mma.accumulator")
        for i, j in T.mma.elements(c):
            c[i, j] = 0
        for k in T.pipelined(3, stages=stages):
            S = T.alloc_buffer((64, 64), "float16", "shared", swizzle=swizzle or wgmma)
            for i, j in T.grid(16, 2):
                S[warp * 16 + i, j * 32 + lane] = A[k, warp * 16 + i, j * 32 + lane]
            if wgmma:
                T.mma.multiply_shared(c, S, S, transposed_b=transposed)
            else:
                T.mma.load(a, S[first : first + 16, :])
                T.mma.load(b, S, transposed)
                T.mma.multiply(c, a, b)
        for i in T.mma.elements(rows):
            B[warp * 16 + i] += reduce(c[i, :])

    return kernel.args


def test_stages_and_swizzles_change_nothing_that_is_computed():
    for other in (square(stages=1), square(stages=4, swizzle=True)):
        assert compute_hash(other) == compute_hash(square())
        assert same_compute(other, square())


def test_instructions_and_operands_do():
    changes = [{}, {"transposed": True}, {"first": 16}, {"reduce": T.mma.row_max}]
    changes += [{"wgmma": True}, {"wgmma": True, "transposed": True}]
    first, *others = scripts = [square(**change) for change in changes]
    assert len(set(map(compute_hash, scripts))) == len(scripts)
    assert not any(same_compute(first, other) for other in others)


def test_the_hashes_that_records_are_stored_under_stay_as_they_are():
    assert compute_hash(square()) == "33a0e1bd21543ca9-de1910e870083233"
    assert compute_hash(square(wgmma=True)) == "a3893dc84d37dc75-67db7d8311a2c76b"


def test_the_products_count_as_operations_and_as_sums():
    sizes = {"M": 128, "N": 64, "K": 256}
    for options in ({}, {"wgmma": True, "depth": 64}):
        found = compute_properties(gemm(**options).args, sizes, on_gpu=True)
        assert found.flops == 2 * 128 * 64 * 256
        assert found.accumulators == {"float32"} and found.reduction_length >= 256
    found = compute_properties(gemm("int8", transposed=False).args, sizes, on_gpu=True)
    assert found.flops == 2 * 128 * 64 * 256 and not found.accumulators


def test_an_update_of_each_row_is_in_place():
    assert output_accesses(square())[0].reads
    assert output_accesses(gemm().args) == [Access.STORES]
