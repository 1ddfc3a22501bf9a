"""An explanation is the text of `Operator.explain`: which config a call uses, and why."""

from .params import CONSTANT, describe
from .ranges import contains, describe_lengths, describe_sizes
from .selection import Choice
from .store import Workload
from .template import Instance
from .variant import NO_THREADS, Sizes, Variant


def format_seconds(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale:
            return f"{seconds / scale:.4g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def explain(
    variant: Variant, sizes: Sizes, threads: int, choice: Choice, with_schedule: bool = True
) -> str:
    instance = choice.candidate.instantiate()
    wanted = variant.workload(sizes, threads)
    is_default = choice.candidate.values is None
    lines = [
        f"{variant} {describe(wanted.sizes)} on {wanted.device}{with_threads(wanted)}",
        f"template: {choice.candidate.template.name}",
        f"config:   {instance.config}{' (the default)' if is_default else ''}",
        f"kernel:   {_kernel_kind(choice, sizes)}",
    ]
    if variant.constants:
        lines.append(f"constant: {_use_of_constants(variant, choice)}")
    if choice.record is None:
        lines.append("why:      no record of this variant on this device applies; tune it")
    else:
        workload, trial = choice.record.workload, choice.record.trial
        if choice.is_exact:
            why = "the fastest that was measured for this shape"
        elif choice.bounds and contains(choice.bounds, sizes):
            why = f"the fastest that was measured over {describe_sizes(workload)}"
        else:
            why = (
                f"this shape has no record, and the nearest that has is {describe_sizes(workload)}"
            )
        had = tuple(workload.params.get(CONSTANT, ())) if variant.constants else ()
        if had != variant.constants:
            why += f", with only {', '.join(had)} constant" if had else ", with no constants"
        if workload.threads != wanted.threads:
            why += f", with {_threads(workload.threads)}"
        measured = format_seconds(trial.seconds or 0)
        if workload.ranges:
            measured += f" at {describe_lengths(workload)}"
        measured += f", in {choice.source}"
        compiled = variant.compiled(choice.candidate, choice.fixed)
        was_timed = (choice.is_exact or choice.bounds) and had == variant.constants
        if was_timed and compiled.code_hash != trial.code_hash:
            measured += "; the time is stale, as the code has changed since"
        lines += [f"record:   {measured}", f"why:      {why}"]
    lines += [f"note:     {reason}" for reason in choice.skipped]
    if instance.is_generated and with_schedule:
        lines.append("schedule: generated, as if by these calls")
        lines += [f"  {line}" for line in schedule_listing(instance, sizes)]
    return "\n  ".join(lines)


def _kernel_kind(choice: Choice, sizes: Sizes) -> str:
    if choice.fixed is None:
        return "generic, for any shape"
    free = [name for name in sizes if name not in choice.fixed]
    return f"specialised, but for any {', '.join(free)}" if free else "specialised"


def _use_of_constants(variant: Variant, choice: Choice) -> str:
    hoisted = choice.candidate.instantiate().hoisted(choice.fixed)
    params = variant.signature.params
    read = [params[at].name for at in hoisted.constants if at not in hoisted.unread]
    once = [tensor.name for tensor in hoisted.tensors]
    uses = [f"computed once: {', '.join(once)}"] if once else []
    return "; ".join([*uses, f"read as given: {', '.join(read)}"] if read else uses) or "unused"


def schedule_listing(instance: Instance, sizes: Sizes) -> list[str]:
    """Returns the `te` calls that make a schedule, with the rules' reasons if they made it."""
    from .scheduling.listing import Listing

    return Listing(instance.schedule, instance.args, sizes, instance.config.decisions or {}).lines


def with_threads(workload: Workload) -> str:
    """Returns a suffix such as ", 4 threads", which is empty for a GPU."""
    return "" if workload.threads == NO_THREADS else f", {_threads(workload.threads)}"


def _threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"
