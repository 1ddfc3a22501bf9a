"""The command line: its words, its output and its exit statuses."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from autotune.cli.options import named_tasks, parse_words
from autotune.cli.parsing import COMMANDS, parse
from tensorc import ArgumentError

pytest_plugins = ["support.tuning_fixtures"]
OPERATOR = """\
from registry import defop, get_config
from tensorc import te

@defop(name={name!r}, reference=lambda a, by: a * by {error}, attrs=["by"], by=[2, 3])
def scale(by):
    cfg = get_config()
    cfg.define_knob("step", [1, 2])
    cfg.define_knob("style", ["[bold]:smile:"])
    A = te.placeholder((te.size_var("N"),), name="A")
    B = te.compute(A.shape, lambda i: A[i] * by, name="B")
    s = te.create_schedule(B.op)
    s[B].split(B.op.axis[0], cfg["step"].val {mistake})
    return s, [A, B]
"""


@pytest.fixture
def autotune(command):
    yield lambda line: command(*shlex.split(line))
    sys.modules.pop("mine", None)


def write_operator(name="scale", error="", mistake=""):
    Path("mine.py").write_text(OPERATOR.format(name=name, error=error, mistake=mistake))


@pytest.mark.usefixtures("in_process")
def test_tune_best_show_bench_and_export_agree(autotune, monkeypatch, private_database):
    write_operator()
    status, out, err = autotune("--from mine.py tune --db my.db scale N=9 --threads 1 by=3 --json")
    (tuned,) = json.loads(out)
    assert status == 0 and "trial 1/64" in err and "\x1b" not in err
    assert (tuned["op"], tuned["sizes"], tuned["params"]) == ("scale", {"N": 9}, {"by": 3})
    assert (tuned["target"], tuned["threads"], tuned["trials"]) == ("cpu", 1, 2)
    assert tuned["gflops"] == pytest.approx(9 / tuned["seconds"] / 1e9)
    assert not private_database.exists()

    monkeypatch.setenv("AUTOTUNE_DB", "my.db")
    assert tuned.pop("weight") == 1 and tuned.pop("effort")["trials"] == 2
    assert json.loads(autotune("best scale --json")[1]) == [tuned]
    assert json.loads(autotune("best --threads 7 --json")[1]) == []
    assert json.loads(autotune("best gemm --json")[1]) == []
    workload = "scale N=9 by=3 --from mine.py --threads 1"
    for command in ("best", f"tune {workload}"):
        assert "style=[bold]:smile:" in autotune(command)[1]

    status, out, err = autotune(f"show {workload}")
    assert status == 0 and "A: float32[9]" in out and f"step={tuned['config']['step']}" in err
    assert "A: float32[N]" in autotune("show scale N=5 by=3 --from mine.py")[1]
    assert "define " in autotune(f"show {workload} --source")[1]
    assert "ret" in autotune(f"show {workload} --asm")[1]
    assert f"s[B].split(i, {tuned['config']['step']})" in autotune(f"show {workload} --schedule")[1]

    (timed,) = json.loads(autotune(f"bench {workload} --json")[1])
    assert timed["tuned"] and timed["config"] == tuned["config"] and "reference" in timed["numpy"]
    assert min(timed["seconds"], timed["default_seconds"], timed["numpy_seconds"]) > 0

    status, out, _ = autotune("export --from mine.py -o built --name mine")
    assert status == 0 and all(Path(line).is_file() for line in out.splitlines())
    header = Path("built/mine.h").read_text()
    assert "mine_scale" in header and "gemm" not in header


@pytest.mark.usefixtures("in_process")
def test_the_bar_shows_the_best_so_far_on_a_terminal(autotune, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    write_operator(name="[/red]")
    status, _, err = autotune("tune [/red] N=4 --from mine.py")
    assert status == 0 and "tuning [/red] N=4" in err and "━" in err and "GFLOP/s" in err


def test_a_users_name_wins_and_ours_is_listed_by_its_full_name(autotune):
    write_operator(name="dot")
    items = {item["name"]: item for item in json.loads(autotune("list --from mine --json")[1])}
    assert (items["dot"]["namespace"], items["dot"]["axes"]) == ("mine.py", {"by": [2, 3]})
    assert items["ops.dot"]["sizes"] == ["M", "K", "N"]


def test_reading_creates_no_database(autotune, private_database):
    for command in ("list", "best", "show gemm M=1 K=1 N=1", "--version", "tune --help"):
        assert autotune(command)[0] == 0
    assert not private_database.exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("tuen", "invalid choice"),
        ("tune", "OP"),
        ("tune gem M=1", "did you mean 'gemm'"),
        ("tune M=1 K=1 N=1", "name the operator"),
        ("tune gemm M=1 K=1", "give a value for N"),
        ("tune gemm M=1 K=1 N=1 M=2", "M is given twice"),
        ("tune gemm M=1 K=1 N = 1", "expected NAME=VALUE"),
        ("tune gemm M=1 K=1 N=-4", "whole number"),
        ("tune gemm M=1 K=1 N=1 Q=1", "no size or axis 'Q'"),
        ("tune gemm M=1 K=1 N=1 dtype=float33", "no variant with dtype=float33"),
        ("tune gemm M=1 K=1 N=1 target=cpu", "write --target cpu"),
        ("tune gemm M=1 K=1 N=1 trials=8", "write --trials 8"),
        ("tune gemm M=1 K=1 N=1 --trials 0", "trials must be"),
        ("tune gemm M=1 K=1 N=1 --threads 0", "threads must be"),
        ("tune gemm M=1 K=1 N=1 --target tpu", "unknown target"),
        ("tune gemm M=1 K=1 N=1 --db :memory:", "in-memory"),
        ("tune gemm M=1 K=1 N=1 --from missing.py", "no file missing.py"),
        ("bench gemm M=9999999 K=9999999 N=1", "GiB of memory"),
        ("show gemm M=1 K=1 N=1 --ir --asm", "not allowed with"),
        ("show gemm M=1 K=1 N=1 --db .", "it is a directory"),
        ("best nothing", "no operator is called"),
        ("export nothing", "no operator is called"),
        ("export D=128 attention", "name the operator before D=128"),
        ("export attention causal=True rms_norm D=128", "rms_norm has no axis 'D'"),
    ],
)
def test_wrong_usage_gives_a_message_and_status_2(autotune, line, message):
    status, out, err = autotune(line)
    assert (status, out) == (2, "") and message in err and "Traceback" not in err


@pytest.mark.parametrize(
    ("mistake", "message"),
    [("+ missing", "NameError"), ("* 0", "can't split"), ("+", "SyntaxError")],
)
def test_a_users_mistake_is_shown_at_their_line_without_our_frames(autotune, mistake, message):
    write_operator(mistake=mistake)
    status, _, err = autotune("tune scale N=4 --from mine.py")
    assert status == 2 and message in err
    assert 'mine.py", line 12' in err and err.count("File ") == 1


@pytest.mark.usefixtures("in_process")
def test_a_run_in_which_nothing_works_has_status_1(autotune):
    write_operator(error="+ 1")
    status, out, err = autotune("tune scale N=4 --from mine.py --json")
    assert (status, out) == (1, "") and "in 2 of 2 trials: wrong answer" in err


def test_a_whole_number_may_have_an_exponent(capsys):
    _, args = parse(["tune", "gemm", "M=1e3", "K=2.0", "N=1.5E1", "--trials", "1e2", "--seed=1e0"])
    assert repr((args.trials, args.seed)) == "(100, 1)"
    assert repr(sorted(named_tasks(args)[0].sizes.items())) == "[('K', 2), ('M', 1000), ('N', 15)]"
    assert repr(parse_words(["batch=1e1"])) == "{'batch': 10}"
    axes = {"alpha": [1.0], "stride": [(1, 1)]}
    found = parse_words(["alpha=1e3", "stride=1e1,128"], axes)
    assert repr(found) == "{'alpha': 1000.0, 'stride': (10, 128)}"

    with pytest.raises(SystemExit):
        parse(["tune", "--trials", "1e-1"])
    assert "expected a whole number, not '1e-1'" in capsys.readouterr().err
    for word, reason in (("M=1.000", "ambiguous"), ("M=1e-1", "whole number")):
        with pytest.raises(ArgumentError, match=reason):
            named_tasks(parse(["tune", "gemm", word, "K=1", "N=1"])[1])


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(autotune, name):
    status, out, _ = autotune(f"{name} --help")
    assert status == 0 and f"usage: autotune {name}" in out


def test_the_top_level_help_loads_no_command():
    script = "import sys; from autotune.cli import main; main(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"registry", "rich", "autotune.cli.options"} & set(loaded)


def test_show_says_what_the_rules_decided(autotune):
    imports = "import registry\nfrom support.generated import log_softmax\n"
    Path("mine.py").write_text(imports + "registry.defop('mine')(lambda: log_softmax())")
    status, out, err = autotune("show mine M=9 N=700 --from mine.py")
    assert status == 0 and "X: float32[9, 700]" in out and "# total: " in err
    _, out, err = autotune("show mine M=9 N=700 --from mine.py --schedule")
    assert "# total: " in out and "s.rfactor(total, " in out and "rfactor" not in err
