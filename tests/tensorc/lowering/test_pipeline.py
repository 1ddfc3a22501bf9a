"""The table of passes: each is pure, and a user can dump and time them."""

import re
import subprocess
import sys

import pytest

import tensorc
from tensorc import TensorcError, ir, te
from tensorc.driver import Compilation
from tensorc.lowering.optimize.tails import fold_guards
from tensorc.lowering.pipeline import PASSES
from tensorc.support import fingerprint

from support.gpu_schedules import classic_gemm
from support.passes import input_of

CUDA = "cuda -arch=sm_80"
FOR_CPU = [one.name for one in PASSES if one.only_for != "gpu"]


def stencil():
    """It has a stage to inline, a read to check and a tail, so that many passes have work."""
    X = te.placeholder((te.size_var("m"),), name="X")
    T = te.compute(X.shape, lambda i: te.exp(X[i]), name="T")
    Y = te.compute((te.size_var("n"),), lambda i: T[i] + T[i + 1], name="Y")
    s = te.create_schedule(Y.op)
    s[T].compute_inline()
    s[Y].split(Y.op.axis[0], 4)
    return s, [X, Y]


def reported(text, verbs):
    return re.findall(rf"^# \w+: (\w+) (?:{verbs})", text, re.MULTILINE)


def test_names_are_unique_and_phases_are_in_order():
    assert len({one.name for one in PASSES}) == len(PASSES)
    order = ["schedule", "emit", "synchronize", "optimize", "prepare"]
    assert list(PASSES) == sorted(PASSES, key=lambda one: order.index(one.phase))


def test_every_pass_has_a_docstring_of_one_line():
    assert [one.name for one in PASSES if len((one.run.__doc__ or "").splitlines()) != 1] == []


def test_a_rule_is_given_only_the_nodes_of_its_kind():
    program, given = input_of("fold_guards", *stencil()), []
    assert program.rewrite(given.append, ir.Store).body is program.body
    assert given == ir.find(program.body, ir.Store)


def test_a_pass_can_be_run_alone():
    before = input_of("fold_guards", *stencil())
    assert "for i.inner in range(4):" in str(before)
    assert "for i.inner in range(min(4, n - i.outer * 4)):" in str(fold_guards(before))


@pytest.mark.parametrize("one", PASSES, ids=lambda one: one.name)
def test_a_pass_leaves_its_input_alone(one):
    cases = {"cpu": (*stencil(), "cpu"), "gpu": (*classic_gemm(9, 5, 7, 4, 2), CUDA)}
    for kind in [one.only_for] if one.only_for else cases:
        before = input_of(one.name, *cases[kind])
        text = str(before)
        assert str(one.run(before)) == str(one.run(before))
        assert str(before) == text


def test_nothing_is_printed_unless_asked_for(capsys):
    tensorc.build(*stencil())
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("entry", [tensorc.lower, tensorc.build])
def test_every_pass_is_dumped_once(entry, monkeypatch, capsys):
    lowered = str(tensorc.lower(*stencil()))
    monkeypatch.setenv("TENSORC_DUMP_PASSES", "all")
    entry(*stencil())
    out, err = capsys.readouterr()
    assert out == "" and reported(err, "gave|changed nothing") == FOR_CPU
    assert "# main: inline_stages gave\n" in err and "Y[i] = exp(X[i]) + exp(X[i + 1])" in err
    assert "# main: legalize_loops changed nothing\n# main:" in err
    assert "# main: assign_threads is only for a gpu" in err
    assert lowered in err


def test_only_the_named_passes_are_dumped(monkeypatch, capsys):
    monkeypatch.setenv("TENSORC_DUMP_PASSES", "verify, infer_bounds")
    lowered = tensorc.lower(*classic_gemm(9, 5, 7, 4, 2), CUDA)
    err = capsys.readouterr().err
    assert reported(err, "") == ["infer_bounds", "verify"]
    assert "at root, region [0:9, 0:7], global" in err
    assert f"# main: verify changed nothing\n{lowered}" in err


def test_an_unknown_name_is_an_error_that_lists_the_passes(monkeypatch):
    monkeypatch.setenv("TENSORC_DUMP_PASSES", "simplify,vectorise")
    with pytest.raises(TensorcError, match="'vectorise', which isn't a pass") as error:
        tensorc.lower(*stencil())
    assert ", ".join(one.name for one in PASSES) in str(error.value)


@pytest.mark.parametrize(
    ("variable", "value", "verbs"),
    [
        ("TENSORC_TIME_PASSES", "1", r"took \d+\.\d\d ms$"),
        ("TENSORC_DUMP_PASSES", "all", "gave|changed nothing"),
    ],
)
def test_a_kernel_in_the_schedule_cache_is_traced_too(variable, value, verbs, monkeypatch, capsys):
    def artifact():
        return Compilation(*stencil(), "cpu", "main", use_schedule_cache=True).artifact()

    monkeypatch.setattr(fingerprint.COMPILER, "fingerprint", lambda: "unchanged")
    stored = artifact()
    with monkeypatch.context() as patch:
        patch.setattr("tensorc.driver.lower_schedule", lambda *_: pytest.fail("it isn't cached"))
        artifact()
    monkeypatch.setenv(variable, value)
    assert artifact() == stored
    assert reported(capsys.readouterr().err, verbs) == FOR_CPU


@pytest.mark.parametrize(
    "command",
    [
        ["-c", "import numpy, ops; a = numpy.ones((4, 4), 'float32'); ops.gemm(a, a)"],
        ["-m", "autotune", "show", "gemm", "M=4", "K=4", "N=4"],
    ],
    ids=["an operator's first call", "autotune show"],
)
def test_an_operator_is_traced(command, monkeypatch):
    def run():
        return subprocess.run(
            [sys.executable, *command], capture_output=True, text=True, check=True
        )

    plain = run()  # which also fills the disk cache
    monkeypatch.setenv("TENSORC_DUMP_PASSES", "expand_math")
    monkeypatch.setenv("TENSORC_TIME_PASSES", "1")
    traced = run()
    assert traced.stdout == plain.stdout
    assert reported(traced.stderr, "took") == FOR_CPU
    assert "# gemm: expand_math changed nothing\ndef gemm(" in traced.stderr
