"""This package generates a schedule, and its knobs, for a compute that has none.

First `inlining` decides which stages are stored, and `rewrites` merges some. Then each, from
the outputs back, goes to the first rule in `cpu.RULES` or `gpu.RULES` that takes it. Rules see the
compute through a `Plan`, and are built from `tensorc.schedules`. `listing` prints the result.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import TypeVar

from registry.errors import OperatorError
from registry.space import get_config
from tensorc import ir, te
from tensorc.analysis import read_arguments
from tensorc.frontend import ComputeOp, Var

from . import cpu, gpu
from .plan import KnobKey, Plan
from .rewrites import break_ties_in_order

_Argument = TypeVar("_Argument", bound=te.Tensor | Var)


def autoschedule(args: Sequence[_Argument]) -> tuple[te.Schedule, list[_Argument]]:
    """Returns a generated schedule for the current target, and declares its knobs.

    A template that returns only its arguments gets this schedule. Call it yourself to adjust the
    schedule before you return it, or to pass it to `tensorc.build`.

    Args:
        args: The kernel's arguments: its input tensors, any scalars, and its output tensors.

    Returns:
        The schedule and the arguments, as a template returns them.
    """
    if not isinstance(args, Sequence) or not all(isinstance(a, te.Tensor | Var) for a in args):
        raise OperatorError(f"autoschedule takes a list of tensors, as in [A, B, C], not {args!r}")
    outputs = [arg for arg in args if isinstance(arg, te.Tensor) and arg.is_computed]
    if not outputs:
        raise OperatorError("autoschedule's tensors include no computed one")

    # A space is the same for every config, so its knobs are those that the default meets.
    config = get_config()
    hints = read_arguments(args).values_of(config.hints)
    plan = _run_rules(outputs, hints, {})
    chosen: dict[KnobKey, object] = {}
    for stem, values in plan.knobs:
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in config)
        config.define_knob(name, values)
        chosen[stem, values] = config[name].val
    if chosen != plan.knobs:
        plan = _run_rules(outputs, hints, chosen)
    config.decisions = plan.decisions
    config.is_tuned_only |= plan.is_tuned_only
    return plan.schedule, list(args)


def _run_rules(
    outputs: Sequence[te.Tensor], sizes: Mapping[ir.Var, ir.Index], chosen: Mapping[KnobKey, object]
) -> Plan:
    plan = Plan(outputs, sizes, chosen)
    device = gpu if plan.target.gpu else cpu
    with ir.recursion_limit(outputs[0].name):
        break_ties_in_order(plan)
        device.inline(plan)
        for one in reversed(plan.stored_stages):  # first, or a consumer's rule might take them
            if not plan.may_reorder(one) and one not in plan.decisions:
                device.reduce_in_order(plan, one)
                plan.decide(one, f"{plan.decisions[one]}; its reducer needs the terms in order")
        if device is cpu:
            cpu.share_passes(plan)
        while stage := _last_undecided(plan):
            if not any(rule(plan, stage) for rule in device.RULES):
                plan.decide(stage, "left as plain loops")
    return plan


def _last_undecided(plan: Plan) -> te.Stage | None:
    """Returns the next stage to schedule, which may be one that a rule has added."""
    decided = plan.decisions
    stages = reversed(plan.stored_stages)
    return next((s for s in stages if isinstance(s.op, ComputeOp) and s not in decided), None)
