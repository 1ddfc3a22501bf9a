"""These are the rules for a CPU, in the order in which a stage is offered to them."""

from registry.scheduling.inlining import inline_stages
from registry.scheduling.plan import Plan, Rule
from registry.scheduling.rewrites import merge_siblings
from tensorc import te
from tensorc.frontend import ComputeOp

from . import contractions, rules
from .fusion import reused_axes
from .shared_passes import share_passes as share_passes
from .vectors import pack_strided_reads

RULES: list[Rule] = [
    contractions.epilogue,
    contractions.contraction,
    rules.split_reduction,
    rules.inner_reduction,
    rules.outer_reduction,
    rules.elementwise,
    rules.scalar_loops,
]


def inline(plan: Plan) -> None:
    budget = plan.knob("recompute", [5, 1, 16, 64])
    inline_stages(plan, budget)
    if merge_siblings(plan):  # what they both read may now be read once
        inline_stages(plan, budget)
    # A contraction's own rule packs its operands.
    for stage in plan.stored_stages:
        if isinstance(stage.op, ComputeOp) and not reused_axes(plan, stage):
            pack_strided_reads(plan, stage)


def reduce_in_order(plan: Plan, stage: te.Stage) -> None:
    """Schedules a reduction so that threads and lanes share only its results."""
    if not rules.outer_reduction(plan, stage):
        rules.scalar_loops(plan, stage)
