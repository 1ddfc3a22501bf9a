"""The documentation's examples run, its links and paths exist, and its dumps are current."""

import re
import runpy
import subprocess
import sys

import pytest

import registry.catalog
from tensorc.lowering.pipeline import PASSES

from support import ROOT
from support.requirements import framework, require

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
LOWERING = ROOT / "docs/internals/lowering.md"
FOR_A_GPU = ("gpu.md", "math.md", "scripts.md")
FRAGMENTS = ("export.md", "remote.md")  # they go on from a library or a cluster of the reader's


def python_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry.catalog, "_operators", dict(registry.catalog._operators))

    def run(script):
        text = script.read_text()
        if re.search(r"^import torch", text, re.MULTILINE):
            framework("torch")
        if not re.search(r"^(import|from) tvm", text, re.MULTILINE):
            runpy.run_path(str(script), run_name="__main__")
            return
        # The facade can't be taken out of a process again.
        words = [] if "compat.install()" in text else ["-m", "autotune", "run"]
        done = subprocess.run([sys.executable, *words, script], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


@pytest.mark.parametrize(
    "page", [p for p in PAGES if python_of(p) and p.name not in FRAGMENTS], ids=lambda p: p.name
)
def test_a_pages_python_runs_as_one_script(page, run, tmp_path, monkeypatch):
    if page.name in FOR_A_GPU:
        require("emulator")
        monkeypatch.setenv("TENSORC_EMULATE", "1")
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(python_of(page))
    run(script)


# The decoder would download its model, so test_decoder.py gives it a tiny one.
EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*.py") if path.name != "decoder.py")


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda p: p.name)
def test_an_example_runs(script, run):
    run(script)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_to_files_and_headings(page):
    def leads_somewhere(name, heading):
        file = page.parent / name if name else page
        return file.exists() and (not heading or heading in anchors(file))

    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page))
    assert [link for link in links if not leads_somewhere(*link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_paths_that_a_page_names_exist(page):
    folders = "tensorc|registry|ops|autotune|tests|benchmarks|examples|fuzz|docs|.ci"
    paths = re.findall(rf"[` ]((?:{folders})/[\w./-]*\w)", prose_of(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_page_on_lowering_lists_every_pass_in_order():
    table = LOWERING.read_text().partition("## Every pass")[2]
    assert re.findall(r"^\|[^|]*\| `(\w+)`", table, re.MULTILINE) == [one.name for one in PASSES]


def test_the_page_on_lowering_shows_what_the_passes_print(monkeypatch, capsys):
    monkeypatch.setenv("TENSORC_DUMP_PASSES", "all")
    exec(python_of(LOWERING), {})
    printed = capsys.readouterr().err
    shown = re.findall(r"```text\n(.*?)```", LOWERING.read_text(), re.DOTALL)
    assert shown
    assert [dump for dump in shown if dump not in printed] == []


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
