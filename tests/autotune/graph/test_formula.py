"""The operator `fused`, and its text."""

import json

import numpy as np
import pytest

import autotune
from autotune.graph import shapes
from autotune.graph.formula import formula_of, fused
from autotune.graph.ir import call, constant, placeholder, walk
from autotune.graph.sizes import minimum
from tensorc import ArgumentError, Target, dtypes, ir

pytest_plugins = ["support.tuning_fixtures"]

GATHER = "x0:float32[50,8];x1:int64[M];x2:float32[8];y0=take(x0,x1,axis=0)+x2*0.5"


def text_of(*outputs):
    return formula_of(outputs, [node for node in walk(outputs) if node.op == "input"]).text


def layer(rows, columns, scale):
    x, y = (placeholder(name, "float32", (rows + columns, 8)) for name in "xy")
    mask = placeholder("mask", "bool", (rows, columns))
    total = x - (y - 1e-12) * scale
    hidden = call("where", mask, constant(-0.0, "float32"), constant(-np.inf, "float32"))
    active = call(
        "activation",
        call("layer_norm", total, *[placeholder("g", "float32", [8])] * 2, eps=1e-5),
        name="gelu",
    )
    return total, active, shapes.narrow(hidden, 0, 0, minimum(rows, 4))


def test_the_text_never_changes_and_is_the_same_for_any_model():
    """Records are stored under it."""
    a, b = ir.Var.new("a"), ir.Var.new("b")
    expected = (
        "x0:float32[M+N,8];x1:float32[M+N,8];x2:float32;x3:float32[8];x4:bool[M,N];"
        "y0=x0-(x1-1e-12)*x2;y1=activation(layer_norm(y0,x3,x3,eps=1e-05),name=gelu);"
        "y2=strided_slice(where(x4,float32(-0.0),float32(-inf)),"
        "shape=(min(4,M),N),starts=(0,0),steps=(1,1))"
    )
    assert text_of(*layer(a, b, 0.01234567)) == text_of(*layer(b, a, 0.07654321)) == expected
    variant, _ = fused.resolve_sizes({"formula": expected, "M": 5, "N": 2}, Target())
    assert variant.output_shapes({"M": 5, "N": 2}) == [[7, 8], [7, 8], [4, 2]]


def test_an_empty_argument_has_the_sizes_that_the_others_lack():
    x = placeholder("x", "int64", [])
    assert text_of(x + ir.Var.new("n")).startswith("x0:int64;x1:uint8[0,M];y0=x0+from_sizes(")


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("float32", [np.nan, np.inf, -np.inf, -0.0, 0.1, 1e-45]),
        ("bfloat16", [np.nan, -0.0, 0.1, 3e38]),
        ("int64", [-(2**63), 2**63 - 1]),
        ("uint64", [2**64 - 1, 0]),
        ("bool", [True, False]),
    ],
)
def test_numbers_are_exact(dtype, values):
    wanted = np.array(values, dtypes.to_numpy(dtype))
    pick = placeholder("pick", "int32", [len(values)])
    node = placeholder("x", dtype, [])
    for at, value in enumerate(wanted):
        node = call("where", call("equal", pick, at), constant(value, dtype), node)
    got = fused(
        np.arange(len(values), dtype=np.int32), wanted[:1].reshape(()), formula=text_of(node)
    )
    assert got.tobytes() == wanted.tobytes()


@pytest.mark.parametrize(
    "formula",
    [
        "",
        "y0=(",
        "x0:float32[M]",
        "x0:float32[M];y1=x0",
        "x0:complex64[M];y0=x0",
        "x0:float32[M];y0=x1",
        "x0:float32[M];y0=x0**2",
        "x0:float32[M];y0=exp(1.0)",
        "x0:float32[M];y0=exp(x0,wrong=1)",
        "x0:float32[M];y0=print(x0)",
        "x0:float32[M];y0=sum(x0,axis=open('file','w'))",
        "x0:float32[M];y0=" + "x0+" * 5000 + "x0",
    ],
    ids=lambda formula: formula[:50],
)
def test_a_bad_formula_is_refused(formula):
    with pytest.raises(ArgumentError, match=r"fused: the formula .* is invalid"):
        fused.resolve_sizes({"formula": formula, "M": 1}, Target())


def test_it_is_an_ordinary_workload_but_is_never_listed_or_exported(command):
    """Child processes build and time it, on indices that must be in range."""
    (result,) = autotune.tune_all([(fused, {"formula": GATHER, "M": 9})], trials=2)
    assert not result.failures
    assert (
        "the fastest that was measured" in command("show", "fused", f"formula={GATHER}", "M=9")[2]
    )
    assert json.loads(command("best", "fused", "--json")[1])[0]["params"] == {"formula": GATHER}
    assert command("report")[0] == 0
    with open("report.html") as page:
        assert "To see the loops" not in page.read()
    assert "fused" not in command("list")[1]
    assert "nothing to export" in command("export", "--tuned")[2]
