"""These check which config a matmul on CUDA gets, untuned and from other shapes' records."""

import numpy as np
import pytest

import ops
import tensorc
from autotune.tuner.task import Task
from registry.errors import RecordWarning
from registry.exporting.records import RecordFinder
from registry.nearest import Source
from registry.selection import choose
from registry.store import Record, Trial
from registry.store.shipped import RecordList
from tensorc import Target

from support.gpu_schedules import integers

ODD, ALIGNED = {"M": 2047, "K": 2049, "N": 4095}, {"M": 2048, "K": 2048, "N": 4096}
HOPPER = "cuda -arch=sm_90"
WARPGROUPS = {"block": [256, 128], "stages": 3, "split_k": 1}
TMA = {**WARPGROUPS, "pack": "", "group": 8, "cluster": 2, "tma_store": False}


def resolve(values, op=ops.gemm, target=HOPPER):
    return op.resolve_sizes({"dtype": "float16", **values}, Target(target))


def chosen(variant, sizes, *records):
    choice = choose(variant, sizes, 0, [Source("the test", RecordList(records))])
    return choice.candidate.template.name, choice.candidate.instantiate().config.to_dict()


def record(variant, sizes, template, config, **fields):
    trial = Trial(template, "built-in", config, **{"seconds": 1.0, **fields})
    return Record(variant.workload(sizes, 0), trial)


@pytest.mark.parametrize(
    ("op", "values", "pack"),
    [
        ("gemm", ODD, "ab"),
        ("gemm", ALIGNED, ""),
        ("gemm", ALIGNED | {"M": 2047}, ""),  # no operand has rows of M
        ("gemm", ALIGNED | {"M": 2047, "trans_a": True}, "a"),
        ("gemm", ALIGNED | {"N": 4095, "trans_b": True}, ""),
        ("gemm", ODD | {"M": 255}, "a"),  # too few rows read B
        ("gemm", ALIGNED | {"dtype": "int8"}, "b"),
        ("gemm", ALIGNED | {"dtype": "int8", "K": 2056}, "ab"),
        ("dot", ALIGNED | {"N": 4092}, "b"),
        ("batch_matmul", ALIGNED | {"B": 3, "K": 2049}, "a"),
        ("dense", ALIGNED | {"K": 2049}, "ab"),
    ],
)
@pytest.mark.parametrize(("arch", "template"), [("sm_90", "warpgroups"), ("sm_80", "tensor_cores")])
def test_the_default_packs_the_unaligned_operands_that_are_reused(op, values, pack, arch, template):
    variant, sizes = resolve(values, getattr(ops, op), f"cuda -arch={arch}")
    name, config = chosen(variant, sizes)
    assert (name, config["pack"]) == (template, pack)
    assert Task(variant, sizes, 0).default_config == config


def test_shapes_that_pack_alike_share_one_generic_kernel():
    variant, _ = resolve(ODD)
    shapes = [ODD, {"M": 300, "K": 9, "N": 301}, ALIGNED, None]  # the last is an export's
    choices = [choose(variant, sizes, 0, []) for sizes in shapes]
    odd, other, aligned, exported = (variant.compiled(c.candidate, c.fixed) for c in choices)
    assert odd is other and odd.code_hash != aligned.code_hash == exported.code_hash


@pytest.mark.parametrize("is_default", [False, True])
@pytest.mark.parametrize(
    ("tuned", "stored", "called", "pack"),
    [
        (ALIGNED, "", ODD, "ab"),
        (ODD, "ab", ALIGNED, ""),
        (ODD, "b", ODD | {"K": 2051}, "b"),  # what was measured holds where the rows are alike
        (ODD, "", ODD, ""),
    ],
)
def test_a_borrowed_config_packs_for_its_new_shape(tuned, stored, called, pack, is_default):
    variant, _ = resolve(tuned)
    config = {**WARPGROUPS, "pack": stored}
    one = record(variant, tuned, "warpgroups", config, is_default=is_default)
    _, config = chosen(variant, called, one)
    assert (config["pack"], config["stages"]) == (pack, 4 if is_default else 3)


@pytest.mark.parametrize("op", [ops.gemm, ops.dot, ops.batch_matmul, ops.dense], ids=str)
def test_tma_is_a_candidate_and_no_default(op):
    variants = [one for _, one in op.variants(Target(HOPPER)) if "warpgroups" in one.templates]
    assert variants and all("tma" in list(one.templates)[1:] for one in variants)


def test_tma_runs_only_at_the_shape_and_on_the_device_of_its_record():
    variant, sizes = resolve(ALIGNED, target=f"{HOPPER} -name=H100")
    records = [record(variant, sizes, "warpgroups", WARPGROUPS | {"pack": ""}, seconds=2.0)]
    # There are more of these than a call would reject before it gave up.
    others = [{}, {"group": 4}, {"group": 16}, {"stages": 4}, {"cluster": 1}]
    records += [record(variant, sizes, "tma", TMA | other) for other in others]
    assert chosen(variant, sizes, *records)[0] == "tma"
    for shape in (ALIGNED | {"M": 1024}, None):  # the last is an export's generic kernel
        assert chosen(variant, shape, *records) == ("warpgroups", records[0].trial.config)
    (note,) = choose(variant, ODD, 0, [Source("the test", RecordList(records))]).skipped
    assert "a faster config runs only at M=2048" in note

    similar, _ = resolve(ALIGNED, target=f"{HOPPER} -name=H200")
    [(borrowed, _)] = RecordFinder([Source("the test", RecordList(records))]).sources_for(similar)
    with pytest.warns(RecordWarning, match="runs only on cuda-H100-sm_90"):
        assert choose(similar, sizes, 0, [borrowed]).candidate.template.name == "warpgroups"


@pytest.mark.parametrize(
    ("M", "block", "stages", "storing"), [(4096, [128, 256], 4, 3), (256, [128, 128], 6, 6)]
)
def test_the_tuner_starts_with_the_likely_winners_of_tma(M, block, stages, storing):
    task = Task(*resolve({"M": M, "K": 4096, "N": 8192}), 0)
    first = [task.candidate(point) for point in task.starting_points[:7]]
    tried = [one.values for one in first if one.template.name == "tma"]
    for depth, tma_store in [(stages, False), (storing, True)]:
        for cluster in (1, 2):
            ways = {"block": block, "stages": depth, "cluster": cluster, "tma_store": tma_store}
            assert TMA | ways in tried


@pytest.mark.slow
def test_an_untuned_call_that_packs_is_right(cuda):
    a, b = integers(257, 9, dtype="float16"), integers(9, 259, dtype="float16", seed=1)
    x, y = (tensorc.array(one, tensorc.cuda()) for one in (a, b))
    assert "pack=ab" in ops.gemm.explain(x, y)
    np.testing.assert_array_equal(ops.gemm(x, y).numpy(), a.astype("f4") @ b.astype("f4"))
