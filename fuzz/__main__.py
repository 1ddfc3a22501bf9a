"""This is the command `python -m fuzz [PART]`."""

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from tensorc import dtypes

from . import indices
from .campaign import Campaign, Kind
from .formulas import check as formulas
from .gradients import check as gradients
from .histories import check as histories
from .outcome import judge
from .programs.generate import generate
from .programs.schedules import PRIMITIVES
from .rules import check as rules
from .scripts import check as scripts
from .shrink import CASE_EDITS
from .tensor_cores import check as tensor_cores

PROGRAMS = Kind(
    "programs",
    judge,
    generate,
    CASE_EDITS,
    {"ran": ("compiled", "interpreted"), "primitives": PRIMITIVES, "dtypes": dtypes.ALL},
)
SCRIPTS = Kind(
    "scripts",
    scripts.judge,
    scripts.generate,
    [scripts.without_a_statement],
    {"constructs": scripts.CONSTRUCTS, "dtypes": dtypes.ALL},
)
HISTORIES = Kind(
    "histories", histories.check, histories.generate, [histories.smaller], histories.FEATURES
)
RULES = Kind("rules", rules.judge, rules.generate, rules.EDITS, rules.FEATURES)
FORMULAS = Kind("formulas", formulas.judge, formulas.generate, formulas.EDITS, formulas.FEATURES)
GRADIENTS = Kind(
    "gradients", gradients.judge, gradients.generate, gradients.EDITS, gradients.FEATURES, 0.95
)
KINDS = [PROGRAMS, RULES, FORMULAS, GRADIENTS, SCRIPTS, HISTORIES]
TENSOR_CORES = Kind(
    "tensor_cores",
    tensor_cores.judge,
    tensor_cores.generate,
    tensor_cores.EDITS,
    tensor_cores.FEATURES,
    min_accepted=0.95,
)


def seed_range(text):
    first, colon, stop = text.partition(":")
    return range(int(first), int(stop) if colon else int(first) + 1)


def parse(argv):
    parser = argparse.ArgumentParser("python -m fuzz", description="Looks for wrong code.")
    add = parser.add_argument
    add("part", nargs="?", choices=PARTS, help="what to fuzz; by default, each in turn")
    add("--seeds", type=seed_range, default="0:1000", help="FIRST:STOP, or one seed")
    add("--target", default="cpu", help="such as opencl, vulkan, cuda, nvptx or rocm")
    add("--emulate", action="store_true", help="emulate cuda, nvptx or rocm, and check for races")
    add("--jobs", type=int, default=1, help="how many cases to check at once")
    add("--timeout", type=float, default=120, help="seconds for one case")
    add("--shrink", type=float, default=60, help="seconds to spend on shrinking a failure")
    add("--log", type=Path, help="a file of results. Seeds that have passed in it are skipped")
    add("--show", action="store_true", help="print the cases instead of checking them")
    return parser.parse_args(argv)


def run_campaign(kind, options):
    if options.emulate:
        os.environ |= {"TENSORC_EMULATE": "1", "TENSORC_CHECK_RACES": "1"}
    if options.show:
        for seed in options.seeds:
            print(kind.generate(seed, options.target) if kind.generate else seed)
        return True
    campaign = Campaign(kind, options.target, options.timeout, options.shrink, options.log)
    summary = campaign.run(options.seeds, options.jobs)
    print(summary)
    return summary.passed


def run_tensor_cores(options):
    if options.target == "cpu":  # which has none, so it emulates them
        options = argparse.Namespace(**vars(options) | {"target": "cuda", "emulate": True})
    return run_campaign(TENSOR_CORES, options)


def run_graphs(options):
    from .graphs import check as graphs  # which needs onnx

    kind = Kind("graphs", graphs.judge, graphs.generate, graphs.EDITS, graphs.FEATURES, 0.95)
    return run_campaign(kind, options)


def run_indices(options):
    counts = indices.run(options.seeds)
    shown = ", ".join(f"{name} {count}" for name, count in counts.items())
    print(f"index problems: {len(options.seeds)}, {shown}")
    return not counts["wrong"]


def run_readers(options):
    seeds = options.seeds
    command = ["-m", "fuzz.readers", "--seed", str(seeds.start), "--examples", str(len(seeds))]
    return subprocess.run([sys.executable, *command]).returncode == 0


PARTS = {kind.name: partial(run_campaign, kind) for kind in KINDS}
PARTS |= {"indices": run_indices, "readers": run_readers, "tensor_cores": run_tensor_cores}
PARTS |= {"graphs": run_graphs}


def main(argv=None):
    options = parse(argv)
    passed = [run(options) for part, run in PARTS.items() if options.part in (None, part)]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
