"""A report says how much of a graph we run, and which of the user's lines stay in PyTorch."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import starmap
from pathlib import Path

import torch
from torch import fx

from autotune.support.text import counted
from autotune.ui.terminal import console, print_table

from .fallbacks import is_work, tensors_of, wrapped
from .parameters import describe_unpacked
from .region import Region

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_PYTORCH = Path(torch.__file__).parent


def report(title: str, regions: Sequence[Region], fallbacks: Mapping[fx.Node, str]) -> str:
    """Returns a summary of a graph that has run, with a table of what PyTorch ran."""
    reasons = {
        node: why
        for node, why in fallbacks.items()
        if any(map(tensors_of, (node, *node.all_input_nodes)))  # The others only check sizes.
    }
    ours = kernels = 0
    for region in regions:
        calls = [node for node in region.part.calls if is_work(node)]
        if region.compiled:
            ours, kernels = ours + len(calls), kernels + len(region.compiled.plan.calls)
        else:
            reasons |= dict.fromkeys(calls, f"its region failed: {region.failure}")
    native = counted(sum(region.compiled is not None for region in regions), "region")
    summary = f"{title}: {counted(ours, 'call')} in {native} with {counted(kernels, 'kernel')}, "
    summary += f"and {len(reasons) or 'none'} in PyTorch"
    unpacked = Counter(why for region in regions for why in region.unpacked.values())
    summary = "\n".join([summary, *starmap(describe_unpacked, unpacked.items())])
    if not reasons:
        return summary
    counts = Counter((_name(node), _place(node), why) for node, why in reasons.items())
    out = console()
    with out.capture() as table:
        rows = [(str(count), *row) for row, count in counts.most_common()]
        print_table(out, ("count", "operator", "where", "why"), rows)
    return f"{summary}\n{table.get().rstrip()}"


def _name(node: fx.Node) -> str:
    target = wrapped(node)
    return str(getattr(target, "overloadpacket", target))


def _place(node: fx.Node) -> str:
    """Returns the innermost line outside PyTorch that made a call, or else its module's class."""
    for file, line in reversed(_FRAME.findall(node.stack_trace or "")):
        if not Path(file).is_relative_to(_PYTORCH):
            return f"{Path(file).name}:{line}"
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    return next((getattr(kind, "__name__", kind) for _, kind in reversed(modules.values())), "-")
