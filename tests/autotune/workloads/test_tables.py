"""Tables of workloads."""

import numpy as np
import pytest

import ops
from autotune.workloads.columns import ColumnMatcher
from autotune.workloads.literals import parse_value
from autotune.workloads.table import Row, read_table
from registry import defop
from tensorc import ArgumentError, Target, TensorcError, te

PLAIN = "op,B,M,dtype,flag,count\ngemm,,1024,float32,true,2.5\nbmm,3,16,int8,false,\n"
ROWS = [
    ("gemm", {"M": 1024, "dtype": "float32", "flag": True}, 2.5),
    ("bmm", {"B": 3, "M": 16, "dtype": "int8", "flag": False}, 1.0),
]
SEMICOLONS = PLAIN.replace(",", ";").replace("2.5", "2,5")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, encoding="utf-8"):
        (tmp_path / "shapes.csv").write_bytes(text.encode(encoding))
        return read_table("shapes.csv")

    return read


@defop(name="cased", attrs=["alpha", "step"], alpha=[1.0], step=[(1, 1)])
def cased(alpha, step):
    A = te.placeholder((te.size_var("ab"), te.size_var("AB")), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * alpha, name="B")
    return te.create_schedule(B.op), [A, B]


def resolve(op, **values):
    columns = ColumnMatcher([ops.gemm, cased], Target())
    (task,) = columns.tasks(Row(op, values, 1, "a.csv, line 3"), 1)
    return task.variant, task.sizes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n").replace("true", "TRUE").replace("op,", "Op,"),
        PLAIN.replace("\n", "\r").replace(",", "\t").replace("count", "Weight"),
        PLAIN.replace(",", " , ").replace("1024", "1024.0").replace("\n", ",\n"),
        PLAIN.replace("1024", '"1,024.00"').replace("\nbmm", '\n\n,,,,,\n# a "note\nbmm'),
        "Modèle; v2,,,,,\n\n" + PLAIN.replace("1024", "1 024"),
        "sep=;\n" + SEMICOLONS.replace("1024", "1024,0"),
        SEMICOLONS.replace("1024", "1,024E+03").replace("\nbmm", "\nop;B;M;dtype;flag;count\nbmm"),
    ],
    ids=range(8),
)
def test_a_table_reads_the_same_however_it_was_saved(read, text, encoding):
    rows = read(text, encoding)
    assert [(row.op, row.values, row.weight) for row in rows] == ROWS
    assert type(rows[0].values["M"]) is int


def test_a_row_knows_its_line(read):
    (row,) = read('title\nop,step\n\nconv,"1,2"')
    assert row == Row("conv", {"step": (1, 2)}, 1.0, "shapes.csv, line 4")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('op,M\ngemm,"1,024"', "line 2: M: 1,024 is ambiguous"),
        ("op;M\ngemm;1.024", "line 2: M: 1.024 is ambiguous"),
        ("op,M\ngemm,1.02E+03", "line 2: M: .* rounded"),
        ("op,M\ngemm,1,024", "line 2: it has 3 cells"),
        ("op,M,N\n\ngemm,1", "line 3: it has 2 cells"),
        ("op,M,M\ngemm,1,2", "line 1: the column M repeats"),
        ("op,weight,Count\ngemm,1,2", "line 1: the column Count repeats"),
        ("op,\ngemm,1", "line 2: .* no name"),
        ("op,M\n,1", "line 2: it names no operator"),
        ('op,M\ngemm,"1\ngemm,2', "line 2: a quote"),
        ("op,count\ngemm,0", "line 2: the weight"),
        ("op,count\ngemm,many", "line 2: the weight"),
        ("gemm,1,2", "no header"),
        ("", "no header"),
        ("op,M\n", "no workloads"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(read, text, message):
    with pytest.raises(ArgumentError, match=message):
        read(text)


@pytest.mark.parametrize(("dtype", "out_dtype"), [("Float32", "FLOAT32"), ("INT8", "Int32")])
def test_the_natural_out_dtype_means_the_workload_of_a_plain_call(dtype, out_dtype):
    variant, sizes = resolve("GEMM", m=2, k=3, N=4, DType=dtype, **{"Out dtype": out_dtype})
    arrays = [np.ones(shape, dtype.lower()) for shape in ((2, 3), (3, 4))]
    called, called_sizes = ops.gemm.resolve_call(arrays, None, {})
    assert variant.workload(sizes, 1) == called.workload(called_sizes, 1)


def test_an_exact_name_wins_and_a_float_axis_stays_a_float():
    variant, sizes = resolve("cased", AB=1, ab=2, alpha=2)
    assert (sizes, repr(variant.params["alpha"])) == ({"ab": 2, "AB": 1}, "2.0")


@pytest.mark.parametrize(
    ("op", "values", "message"),
    [
        ("gem", {}, "did you mean 'gemm'"),
        ("gemm", {"M": 1, "m": 2}, "two columns give M"),
        ("gemm", {"M": 1.5, "K": 1, "N": 1}, "whole number"),
        ("cased", {"Ab": 1}, "could be AB or ab"),
        ("cased", {"step": 2.2}, "in brackets"),
        ("cased", {"note": "x"}, "no size or axis 'note'"),
    ],
)
def test_a_mistake_in_a_row_starts_with_its_place(op, values, message):
    with pytest.raises(TensorcError, match=f"^a.csv, line 3: .*{message}"):
        resolve(op, **values)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("512", 512),
        ("-1.5e2", -150.0),
        ("TRUE", True),
        ("False", False),
        ("none", None),
        ("float32", "float32"),
        ("nan", "nan"),
        ("'12'", "12"),
        ("1,2", (1, 2)),
        ("(3,)", (3,)),
        ("[3]", (3,)),
        ("()", ()),
        ("((1, 2), same)", ((1, 2), "same")),
        ("((1,2),)", ((1, 2),)),
        ("([)", "([)"),
        ("(])", "(])"),
    ],
)
def test_a_value_parses_as_what_it_looks_like(text, value):
    assert repr(parse_value(text)) == repr(value)
