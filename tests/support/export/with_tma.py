"""Checks of exported TMA kernels that any libcuda.so.1 of an sm_90 can run."""

import json

import numpy as np
from numpy.testing import assert_array_equal

import ops
import registry
from tensorc import Target, te
from tensorc.schedules import Contraction, TmaTiling, schedule_tma_gemm

from .helpers import add_record

ALIGNED, RAGGED = (300, 72, 136), (131, 45, 51)
CONFIG = {"block": [128, 128], "stages": 3, "split_k": 1, "pack": "", "group": 8}
CONFIG |= {"cluster": 2, "tma_store": True}


@registry.defop("product", "cuda")
def product():
    """Its one kernel takes any sizes, so a call decides what is packed and which maps are zeros."""
    B, M, K, N = map(te.size_var, "BMKN")
    X, Y = te.placeholder((B, M, K), "float16", "X"), te.placeholder((B, K, N), "float16", "Y")
    k = te.reduce_axis((0, K), "k")
    sums = te.compute(
        (B, M, N),
        lambda b, i, j: te.sum(X[b, i, k].astype("float32") * Y[b, k, j].astype("float32"), axis=k),
    )
    Z = te.compute(sums.shape, lambda *at: sums[at].astype("float16"), name="Z")
    s = te.create_schedule(Z.op)
    tiling = TmaTiling((64, 64), stages=2, cluster=2, tma_store=True, multiprocessors=4)
    schedule_tma_gemm(s, Contraction.of(s[sums]), tiling, s[Z])
    return s, [X, Y, Z]


def check_product(gpu, entry, *sizes):
    """Runs a product at once and in a graph, and returns the bytes of its workspace."""
    *batch, M, K, N = sizes
    random = np.random.default_rng(0)
    shapes = (*batch, M, K), (*batch, K, N), (*batch, M, N)
    pointers = [gpu.garbage(2 * int(np.prod(shape))) for shape in shapes]
    call = entry, *pointers, *sizes

    def check(run):
        # The sums of such small integers are exact in float16.
        x, y = (random.integers(-2, 3, shape).astype("float16") for shape in shapes[:2])
        for array, pointer in zip((x, y), pointers, strict=False):
            gpu.put(array, into=pointer)
        message = run()
        assert not message, message
        assert_array_equal(gpu.get(pointers[2], shapes[2], "float16"), x.astype("f") @ y)

    check(lambda: gpu.plain(*call))
    nbytes = gpu.workspace_size(*call)
    workspace = gpu.garbage(nbytes)
    with gpu.capture() as replay:
        assert not gpu.with_workspace(*call, workspace=workspace, nbytes=nbytes)
    check(replay)
    if not nbytes:  # The plain entry then neither allocates nor waits.
        with gpu.capture() as replay:
            assert not gpu.plain(*call)
        check(replay)
    return nbytes


def check_any_sizes(gpu):
    assert check_product(gpu, "product_float16", 2, 130, 72, 136) == 0
    assert check_product(gpu, "product_float16", 2, 67, 45, 51) > 0
    assert check_product(gpu, "product_float16", 1, 5, 0, 8) == 0


def add_tma_record(db, sizes, target, **fields):
    values = {**dict(zip("MKN", sizes, strict=True)), "dtype": "float16"}
    add_record(db, ops.gemm, values, CONFIG, target=Target(target), template="tma", **fields)


def export_gemm(folder, db, target):
    """Returns the template of each kernel, by its sizes. Those of the generic one are ()."""
    registry.export(ops.gemm, folder, target=target, db=db, tuned=True)
    (entry,) = json.loads((folder / "myops.json").read_text())["operators"][0]["cuda"]
    return {tuple((one["sizes"] or {}).values()): one["template"] for one in entry["kernels"]}


def export_tuned_gemm(folder, db):
    for sizes in (ALIGNED, RAGGED):
        add_tma_record(db, sizes, "cuda")
    assert export_gemm(folder, db, "cuda") == {ALIGNED: "tma", RAGGED: "tma", (): "warpgroups"}


def check_tuned_gemm(gpu):
    assert check_product(gpu, "gemm_float16", *ALIGNED) == 0
    assert check_product(gpu, "gemm_float16", *RAGGED) > 0
