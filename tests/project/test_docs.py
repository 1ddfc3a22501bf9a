"""The documentation's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from framework_needs import framework
from needs import require

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(script, folder):
    if re.search(r"^import torch", (folder / script).read_text(), re.MULTILINE):
        framework("torch")
    is_for_tvm = re.search(r"^(import|from) tvm", (folder / script).read_text(), re.MULTILINE)
    command = [sys.executable, *(["-m", "autotune", "run"] if is_for_tvm else []), script]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in (
                "built_in",
                "operators",
                "pytorch",
                "script",
                "search",
                "tuning",
                "tvm",
                "workloads",
            )
        ),
    ],
)
def test_a_pages_python_runs_as_one_script(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    (tmp_path / "page.py").write_text("\n".join(blocks))
    run("page.py", tmp_path)


@pytest.mark.parametrize("name", ["gpu", "libraries", "math"])
def test_a_gpu_page_runs_under_emulation(name, tmp_path, monkeypatch):
    require("emulator")
    monkeypatch.setenv("TENSORC_EMULATE", "1")
    test_a_pages_python_runs_as_one_script(f"docs/{name}.md", tmp_path)


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_an_example_runs(script, tmp_path):
    run(script, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
