"""This script runs the CUDA tests on a real GPU, and then the benchmarks for one.

Its arguments go to `gpu_gemm.py`. It needs no network and no installation, so it imports only the
standard library.
"""

import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from itertools import groupby, zip_longest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEELS = ROOT / ".whl"
MARK = "cuda_hardware"
# A test with such a word in its name or its file's may hang, or leave its CUDA context unusable.
ISOLATED = re.compile(r"(?<![a-z])(tma|tensor_maps?)(?![a-z])")
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", MARK]
MAX_PROCESSES = 14

# Every step is stopped at its limit or at the total, so the whole takes less than 8 minutes.
TOTAL_SECONDS = 465.0
SETUP_SECONDS = 30.0  # for each of installing and finding the GPU
LISTING_SECONDS = 60.0  # the first import of PyTorch may be from a cold disk
ISOLATED_SECONDS = 70.0  # for all such tests
ONE_TEST_SECONDS = 40.0
TEST_SECONDS = 110.0  # for the rest
ATTENTION_SECONDS = 30.0
GEMM_SECONDS = 270.0
MIN_FORMULA_SECONDS = 45.0  # torch.compile needs much of this to start
STOPPING_SECONDS = 5.0  # for a step to print what it has
SPARE_SECONDS = 20.0  # between a benchmark's own aim and its limit

PROBE = """
import sys
try:
    import tensorc
    tensorc.Target("cuda").check_runs_here()
except Exception as error:
    why = " ".join(str(error).split()).partition(", or set TENSORC_EMULATE")[0]  # not for this
    sys.exit(f"gpu-check: no usable CUDA GPU: {why}")
"""


def test_files() -> list[Path]:
    """Returns the files that may have marked tests. Others may need packages that aren't here."""

    def gives_mark(file: Path) -> bool:
        text = file.read_text("utf-8")
        return MARK in text or "gpu_fixtures" in text

    conftests = filter(gives_mark, ROOT.glob("tests/**/conftest.py"))
    folders = {conftest.parent for conftest in conftests}
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    return [file for file in files if gives_mark(file) or folders & set(file.parents)]


def in_turns(tests: Sequence[str]) -> list[str]:
    """Takes a test from each file in turn, so that one file's hangs can't use up all the time."""
    files = [list(group) for _, group in groupby(tests, lambda test: test.partition("::")[0])]
    return [test for turn in zip_longest(*files) for test in turn if test]


def stop(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(STOPPING_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class Check:
    """A Check runs each step in a Python of its own, within one deadline."""

    def __init__(self, site: Path) -> None:
        self._site, self._deadline = site, time.monotonic() + TOTAL_SECONDS
        env = {name: value for name, value in os.environ.items() if name != "TENSORC_EMULATE"}
        path = [str(ROOT), str(site), *filter(None, [env.get("PYTHONPATH")])]
        env |= {"PYTHONPATH": os.pathsep.join(path), "PYTHONUNBUFFERED": "1"}
        self._env = env | {"TENSORC_REQUIRE_GPU": "1"}

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def run(
        self, arguments: Sequence[str | Path], seconds: float, output: int | None = None
    ) -> bool:
        """Tells whether a step succeeded in time. `output` is a file descriptor to print to."""
        command, seconds = [sys.executable, *arguments], max(0, min(seconds, self.seconds_left))
        streams = {"stdout": output, "stderr": output}
        with subprocess.Popen(
            command, cwd=ROOT, env=self._env, start_new_session=True, **streams
        ) as process:
            try:
                return process.wait(seconds) == 0
            except subprocess.TimeoutExpired:
                os.write(output or 2, f"gpu-check: stopped after {seconds:.0f} s\n".encode())
                return False
            finally:
                stop(process)

    def run_quietly(self, arguments: Sequence[str | Path], seconds: float) -> tuple[bool, str]:
        with tempfile.TemporaryFile("w+", errors="replace") as file:
            succeeded = self.run(arguments, seconds, file.fileno())
            file.seek(0)
            return succeeded, file.read()

    def set_up(self) -> bool:
        # The wheels are for another Python, and the project's own environment doesn't need them.
        wheels = [] if Path(sys.prefix).resolve().parent == ROOT else sorted(WHEELS.glob("*.whl"))
        options = ["--quiet", "--no-index", "--no-deps", "--no-cache-dir", "--target", self._site]
        if wheels and not self.run(["-m", "pip", "install", *options, *wheels], SETUP_SECONDS):
            return False
        return self.run(["-c", PROBE], SETUP_SECONDS)

    def list_tests(self, files: Sequence[Path]) -> list[str]:
        """Returns the marked tests, or else says why there are none."""
        succeeded, text = self.run_quietly([*PYTEST, "--collect-only", *files], LISTING_SECONDS)
        if not succeeded:
            print(text)
        return [line for line in text.splitlines() if succeeded and ".py::" in line]

    def test_apart(self, tests: Sequence[str]) -> bool:
        """Runs each test in a process of its own, several at a time."""
        deadline = time.monotonic() + ISOLATED_SECONDS

        def outcome(test: str) -> str:
            seconds = min(ONE_TEST_SECONDS, deadline - time.monotonic())
            if seconds <= 0:
                return "not started, for lack of time"
            # Each pytest deletes the older temporary folders in a place that they would share.
            with tempfile.TemporaryDirectory() as folder:
                command = [*PYTEST, "--tb=short", f"--basetemp={folder}", test]
                passed, text = self.run_quietly(command, seconds)
            return "" if passed else "\n".join(["failed", *text.splitlines()[-15:]])

        with ThreadPoolExecutor(min(MAX_PROCESSES, os.cpu_count() or 1)) as pool:
            outcomes = dict(zip(tests, pool.map(outcome, tests), strict=True))
        failures = [f"{test}: {why}" for test, why in outcomes.items() if why]
        print(*failures, f"{len(failures)} of {len(tests)} isolated tests failed", sep="\n")
        return bool(tests) and not failures

    def test_together(self, files: Sequence[Path], but: Sequence[str]) -> bool:
        command = [*PYTEST, *files, *(f"--deselect={test}" for test in but)]
        if find_spec("xdist"):  # it replaces a process that a hung test has ended
            command += ["-o", f"faulthandler_timeout={TEST_SECONDS * 2 / 3:.0f}"]
            command += ["-o", "faulthandler_exit_on_timeout=true"]
            command += ["-n", "auto", f"--maxprocesses={MAX_PROCESSES}", "--dist", "worksteal"]
        return self.run(command, TEST_SECONDS)

    def benchmark(
        self, script: str, seconds: float, arguments: Sequence[str] = (), limit: float = math.inf
    ) -> bool:
        """Runs a benchmark that aims to take `seconds`, and stops at `limit` or the total."""
        aim = min(seconds, self.seconds_left - SPARE_SECONDS)
        command = [f"benchmarks/{script}", "--seconds", f"{aim:.0f}", *arguments]
        return self.run(command, limit)

    def run_all(self, arguments: Sequence[str]) -> bool:
        if not self.set_up():
            return False
        files = test_files()
        isolated = list(filter(ISOLATED.search, self.list_tests(files)))
        passed = {
            "the tests of tma": self.test_apart(in_turns(isolated)),
            "the other tests": self.test_together(files, but=isolated),
            "attention": self.benchmark(
                "gpu_attention.py", ATTENTION_SECONDS, limit=ATTENTION_SECONDS + SPARE_SECONDS
            ),
            "the matrix products": self.benchmark("gpu_gemm.py", GEMM_SECONDS, arguments),
        }
        if self.seconds_left >= MIN_FORMULA_SECONDS:
            passed["the formulas"] = self.benchmark("gpu_formulas.py", self.seconds_left)
        else:
            print("\ngpu-check: no time was left for benchmarks/gpu_formulas.py")
        for step, succeeded in passed.items():
            print(f"gpu-check: {step} {'passed' if succeeded else 'FAILED; see above'}")
        return all(passed.values())


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # to stay in order with the steps' own output
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if Check(Path(folder)).run_all(sys.argv[1:]) else 1)
