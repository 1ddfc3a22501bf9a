"""These check which config a matmul on CUDA gets, untuned and from other shapes' records."""

import numpy as np
import pytest

import ops
import tensorc
from autotune.tuner.task import Task
from registry.selection import Source, choose
from registry.store import Record, Trial
from registry.store.shipped import RecordList
from tensorc import Target

from support.gpu_schedules import integers

ODD, ALIGNED = {"M": 2047, "K": 2049, "N": 4095}, {"M": 2048, "K": 2048, "N": 4096}
HOPPER = "cuda -arch=sm_90"
WARPGROUPS = {"block": [256, 128], "stages": 3, "split_k": 1}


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


@pytest.mark.slow
def test_an_untuned_call_that_packs_is_right(cuda):
    a, b = integers(257, 9, dtype="float16"), integers(9, 259, dtype="float16", seed=1)
    x, y = (tensorc.array(one, tensorc.cuda()) for one in (a, b))
    assert "pack=ab" in ops.gemm.explain(x, y)
    np.testing.assert_array_equal(ops.gemm(x, y).numpy(), a.astype("f4") @ b.astype("f4"))
