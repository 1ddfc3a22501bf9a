"""An entry picks among its generic kernels by conditions on the sizes."""

import itertools
import json
import math

import numpy as np
import pytest

import ops
import registry
from registry.exporting.conditions import NEVER, holds, relaxed, traced
from tensorc import Target

from support.export.helpers import add_record, import_loader
from support.export.with_constants import inputs, scale


@pytest.mark.parametrize(
    "predicate",
    [
        lambda M, N: 1 < M <= min(N, 4),
        lambda M, N: M == N == 3 or not (M * N >= 12),
        lambda M, N: M in (1, 5) and N != 2,
        lambda M, N: M % 2 and max(M, N, 2) > 7 - N // 2,
        lambda M, N: -(-M // 4) * 4 - M < 20 // (N + 1) - 13 % (M + 1),
    ],
)
def test_a_traced_predicate_holds_where_python_s_does(predicate):
    condition = traced(lambda sizes: predicate(**sizes), {}, "MN")
    for M, N in itertools.product(range(9), repeat=2):
        assert holds(condition, {"M": M, "N": N}) == bool(predicate(M, N)), (M, N)
        assert holds(relaxed(condition, ["N"]), {"N": N}) or not predicate(M, N)


@pytest.mark.parametrize("predicate", [math.log, lambda n: n > 0.5, lambda n: n in {1, 2}, range])
def test_a_predicate_that_c_cannot_evaluate_never_holds(predicate):
    assert traced(lambda sizes: predicate(sizes["N"]), {}, "N") == NEVER


def test_an_entry_runs_the_template_that_a_call_in_python_does(tmp_path, private_database):
    """Each template sums in its own order, so equal bits show that the same one ran."""
    tuned = {"M": 1, "K": 2000, "N": 2000}
    add_record(private_database, ops.dot, tuned, {}, template="gemv", is_default=True)
    registry.export(ops.dot, tmp_path, target="cpu", tuned=True)
    loader = import_loader(tmp_path / "myops.py")
    (entry,) = json.loads((tmp_path / "myops.json").read_text())["operators"][0]["typed"]
    generic = [kernel for kernel in entry["kernels"] if not kernel["sizes"]]
    random, reached = np.random.default_rng(0), set()
    for M, K, N in [(1, 40, 9), (9, 40, 2), (7, 9, 20), (7, 300, 20), (33, 600, 20)]:
        sizes = {"M": M, "K": K, "N": N}
        a, b = (random.standard_normal(shape, "float32") for shape in ((M, K), (K, N)))
        assert np.array_equal(loader.dot(a, b), ops.dot(a, b)), sizes
        first = next(k for k in generic if holds(as_tuples(k["when"] or 0), sizes))
        assert first["template"] == ops.dot.resolve_sizes(sizes, Target())[0].default.template.name
        reached.add(first["template"])
    assert len(reached) == 5
    assert next(k for k in generic if k["template"] == "gemv")["tuned"]["sizes"] == tuned


def as_tuples(length):
    return tuple(map(as_tuples, length)) if isinstance(length, list) else length


def test_each_length_of_a_tuned_range_runs_its_piece_s_kernel(tmp_path, private_database):
    values = {"N": 6, "constant": ["W"]}
    for low, high, template, step in [(1, 4, "few_rows", 1), (5, 16, "scale", 4)]:
        piece = {"template": template, "ranges": {"M": (low, high)}, "final_round": "last"}
        add_record(private_database, scale, {"M": high, **values}, {"step": step}, **piece)
    exported = registry.export(scale, tmp_path, target="cpu", tuned=True)
    assert (exported.variants, exported.tuned_shapes) == (1, 0)
    (entry,) = json.loads((tmp_path / "myops.json").read_text())["operators"][0]["constant"]
    assert [kernel["sizes"] for kernel in entry["kernels"]] == [None] * 3
    loader = import_loader(tmp_path / "myops.py")
    for M, N, at in [(0, 6, 2), (1, 6, 0), (4, 6, 0), (5, 6, 1), (16, 6, 1), (17, 6, 2), (4, 7, 2)]:
        conditions = [as_tuples(kernel["when"] or 0) for kernel in entry["kernels"]]
        assert [holds(one, {"M": M, "N": N}) for one in conditions].index(True) == at
        x, w, b, expected = inputs(M, N)
        assert loader.scale(x, loader.constant(w), b).tolist() == expected.tolist()
    assert [kernel["config"] for kernel in entry["kernels"][:2]] == [{"step": 1}, {"step": 4}]


@pytest.mark.parametrize("name", ["attention", "conv2d", "dense", "dense_quantized", "gemm"])
def test_c_can_evaluate_when_each_built_in_template_suits(name):
    """One that it couldn't would be left out of every library, with no error."""
    operator = getattr(ops, name)
    _, variant = next(operator.variants(Target()))
    for template in filter(lambda one: one.suits, operator.templates):

        def suits(values, template=template):
            try:
                return template.suits(values)
            except TypeError as error:
                pytest.fail(f"{template.name}: {error}")

        axes = {axis: values[0] for axis, values in template.axes.items()}
        traced(suits, axes, variant.signature.sizes)
