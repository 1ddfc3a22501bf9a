"""An export takes the variants whose axis values are named, and its loader finds them again."""

import pytest

import ops
import registry
from registry.exporting.build import Build
from registry.exporting.conditions import holds
from registry.exporting.package import _is_implied
from registry.exporting.plan import plan_library
from registry.store import Store
from tensorc import ArgumentError, Target

from support.export.helpers import add_record

FLOAT32 = {"dtype": "float32"}


def symbols(*wanted, **options):
    return [entry.symbol for entry in plan_library(wanted, "x", [Target()], **options).typed]


def test_other_attrs_have_their_defaults_and_other_axes_every_value():
    assert symbols((ops.rms_norm, {"eps": 1e-5, "ndim": 3})) == [
        f"x_rms_norm_{dtype}_3_eps_1em05" for dtype in ("float32", "float64", "float16", "bfloat16")
    ]


def test_a_variant_is_spelled_as_a_call_s_is_and_exported_once():
    values = {**FLOAT32, "stride": 2, "bias": True}
    constant = (ops.conv2d, {**values, "constant": "weights"})
    assert symbols((ops.conv2d, values), (ops.conv2d, {**values, "stride": [2, 2]}), constant) == [
        "x_conv2d_float32_stride_2_bias_True",
        "x_conv2d_float32_stride_2_bias_True_constant_weights",
    ]


def test_named_variants_join_the_listed_and_the_tuned(private_database):
    named = ops.softmax, {**FLOAT32, "ndim": 2, "axis": 0}
    assert symbols(ops.softmax, named) == [*symbols(ops.softmax), "x_softmax_float32_2_axis_m2"]
    add_record(private_database, ops.softmax, {"M": 2, "N": 8}, {})
    assert symbols(ops.softmax, named, stores=[Store(private_database)], only_tuned=True) == [
        "x_softmax_float32_2",
        "x_softmax_float32_2_axis_m2",
    ]


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ((ops.dense, {"M": 4}), "dense has no axis 'M'; it has dtype"),
        ((ops.dense, {"activation": "tanh"}), "it lists activation: None, relu"),
        ((ops.dense, {"constant": ["w"]}), "no input 'w' to be constant; it has X, W"),
        ((ops.dense, {"constant": 1}), "constant must list inputs' names"),
        ([(ops.dense, "bias=False")], "in a pair with a dict of axis values"),
    ],
)
def test_wrong_values_are_refused(wanted, message, tmp_path):
    with pytest.raises(ArgumentError, match=message):
        registry.export(wanted, tmp_path)


@pytest.mark.parametrize(
    ("operator", "values", "implied"),
    [
        (ops.attention, {"D": 128, "Dv": 64, "causal": True, "scale": 0.5}, ["D", "Dv"]),
        (ops.dense, {"bias": False, "residual": True, "activation": "relu"}, ["bias"]),
        (ops.dense_quantized, {"bits": 8, "bias": True}, []),
        (ops.conv2d, {"layout": "NCHW8c", "stride": 8}, []),
        (ops.avg_pool2d, {"count_include_pad": False}, []),
    ],
)
def test_a_loader_s_call_may_omit_only_the_attrs_that_its_inputs_show(operator, values, implied):
    entry = plan_library([(operator, FLOAT32 | values)], "x", [Target()]).typed[0]
    assert [name for name in entry.attrs if _is_implied(operator, entry, name)] == implied


def candidate_at(jobs, sizes):
    """Returns the template and the preset of the kernel that a library would run."""
    job = next(job for job in jobs if holds(job.when, sizes))
    candidate = job.choose().candidate
    return candidate.template, candidate.preset


def jobs_of(operator, values, target):
    return Build(plan_library([(operator, values)], "x", [target]), []).jobs


def test_each_count_of_queries_gets_the_default_that_python_runs():
    jobs, reached = jobs_of(ops.attention, FLOAT32, Target()), set()
    for H, Hkv, M in [(4, 4, 1), (4, 2, 1), (9, 3, 1), (8, 2, 1), (6, 2, 2), (4, 4, 100)]:
        given = {"B": 1, "H": H, "Hkv": Hkv, "M": M, "N": 100}
        variant, sizes = ops.attention.resolve_sizes(given, Target())
        expected = variant.default_for(sizes)
        assert candidate_at(jobs, sizes) == (expected.template, expected.preset)
        reached.add(repr(expected.key))
    assert len(reached) > 2


def test_a_named_gpu_variant_packs_operands_of_odd_sizes():
    jobs = jobs_of(ops.gemm, {"dtype": "float16"}, Target("cuda -arch=sm_80"))
    shapes = [(512, 512, 512), (512, 512, 511), (512, 511, 512), (512, 511, 511), (99, 99, 99)]
    presets = [candidate_at(jobs, dict(zip("MKN", one, strict=True)))[1] for one in shapes]
    assert [preset["pack"] for preset in presets] == ["", "b", "a", "ab", ""]
    listed = Build(plan_library([ops.dot], "x", [Target("cuda -arch=sm_80")]), []).jobs
    assert not any(job.preset or job.suited for job in listed)


def test_a_kernel_that_no_call_would_reach_is_left_out():
    jobs = jobs_of(ops.dense_quantized, {**FLOAT32, "constant": ["packed", "scales"]}, Target())
    assert all(job.choose().candidate.template.constant for job in jobs)


@pytest.mark.slow
def test_attention_reads_a_slice_of_a_kv_cache_in_place():
    jobs = Build(plan_library([ops.attention], "x", [Target()]), []).jobs
    job = next(job for job in jobs if holds(job.when, {"B": 1, "H": 9, "Hkv": 3, "M": 1, "N": 99}))
    assert {1, 2} <= set(job.run().strided)
