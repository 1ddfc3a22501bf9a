"""Renders a function's kernels as one source text."""

from typing import NamedTuple

from ... import ir
from ...runtime.launch_plan import LaunchPlan
from ...runtime.signature import Signature
from ..launch_planning import Planner
from .dialects import Dialect
from .helpers import Helpers
from .kernels import KernelRenderer


class Rendered(NamedTuple):
    text: str
    errors: tuple[str, ...]
    plan: LaunchPlan


def render(function: ir.Function, signature: Signature, dialect: Dialect) -> Rendered:
    planner, helpers, kernels = Planner(function, signature), Helpers(dialect), []
    for symbol, launch in zip(planner.symbols, planner.launches, strict=True):
        args = planner.arguments(launch)
        renderer = KernelRenderer(launch, args, function.sizes, helpers, planner.errors)
        kernels.append(renderer.render(symbol))
    code = "\n".join(["".join(helpers.definitions.values()), *kernels])
    preludes = [text for words, text in dialect.preludes if any(word in code for word in words)]
    return Rendered("".join(preludes) + code, tuple(planner.errors), planner.plan())
