"""The page has an overview of each device, and then a section for each workload."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from autotune.support.text import counted
from autotune.ui.terminal import format_config, format_speed
from registry.explanation import format_seconds, with_threads
from registry.params import describe
from registry.ranges import describe_lengths, describe_sizes, may_serve
from registry.store import Trial, Workload

from .markup import Content, bar, clipped, note, table, tag
from .model import ModelProfile, model_section
from .summary import MIN_KERNELS, AlgorithmImportance, KnobImportance, LoweredIR, Summary

MAX_LOOPS = 50  # for each device and thread count, as lowering is slow
MAX_ALGORITHMS, MAX_KNOBS, MAX_CAUSES = 8, 24, 8
MAX_TEXT, MAX_CODE = 1000, 20_000  # characters
OPEN_LINES = 40  # longer loops are folded
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_ON_MODELS = (
    "Times and shares are those of the tuned workloads alone, and leave out the rest of any model. "
    "For a whole model's, run autotune compile with --report."
)
_ON_KNOBS = (
    "A knob's variance explained is the share of the variance in log time that its values account "
    "for, adjusted for their number, and shown only if it is well above chance. A guided search "
    "changes knobs together, so the shares overlap, and a knob with no clear effect may still "
    "matter. The winner needn't have the value that is fastest on average."
)


def page(
    summaries: Sequence[Summary],
    lower: Callable[[Workload, Trial], LoweredIR],
    model: ModelProfile | None = None,
) -> str:
    """Returns the report as HTML. `lower` gives the loops of a workload's winner."""
    groups = _by_device(summaries)
    ordered = [one for group in groups for one in group]
    anchors = {one.workload: f"w{number}" for number, one in enumerate(ordered, start=1)}
    sections = []
    for group in groups:
        for rank, one in enumerate(group):
            loops = LoweredIR(note="For the loops of a workload this cheap, run autotune show.")
            if one.winner and rank < MAX_LOOPS:
                loops = lower(one.workload, one.winner)
            sections.append(_section(one, anchors[one.workload], loops))
    trials = sum(one.trials for one in summaries)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "Tuning report"),
        tag("style", files(__package__).joinpath("style.css").read_text("utf-8")),
    )
    main = tag(
        "main",
        tag("h1", "Tuning report", id="top"),
        note(f"{counted(len(summaries), 'workload')}, {counted(trials, 'trial')}"),
        model_section(model) if model else note(_ON_MODELS),
        *(_overview(group, anchors) for group in groups),
        *sections,
        tag("footer", note(_ON_KNOBS)),
    )
    root = tag("html", head, tag("body", main), lang="en")
    return f"<!DOCTYPE html>\n{tostring(root, encoding='unicode', method='html')}\n"


def _by_device(summaries: Sequence[Summary]) -> list[list[Summary]]:
    """Groups workloads whose times add up, by device and thread count, the largest group first."""
    groups = defaultdict(list)
    for one in sorted(summaries, key=lambda one: -one.cost):
        groups[one.workload.target, one.workload.device, one.workload.threads].append(one)
    return sorted(groups.values(), key=lambda group: -len(group))


def _device(workload: Workload) -> str:
    back_end = "" if workload.target == "cpu" else f" ({workload.target})"
    return clipped(workload.device + back_end) + with_threads(workload)


def _name(workload: Workload) -> list[Content]:
    rest = f"{describe_sizes(workload)} {describe(workload.axes)}".strip()
    return [tag("b", clipped(workload.op)), " ", clipped(rest)]


def _speedup(one: Summary) -> str:
    mark = "≈" if one.caveat else ""
    return f"{mark}{one.speedup:.2f}×" if one.speedup else "–"


def _comparison(before: float, after: float, labels: tuple[str, str]) -> Element:
    longest = max(before, after) or 1.0
    cells = []
    for kind, seconds, label in zip(("default", "tuned"), (before, after), labels, strict=True):
        cells += [tag("span", kind), tag("span", bar(seconds / longest, kind)), tag("span", label)]
    return tag("div", *cells, class_="comparison")


def _overview(group: Sequence[Summary], anchors: Mapping[Workload, str]) -> Element:
    total = sum(one.cost for one in group) or 1.0
    rows = [
        (
            tag("a", *_name(one.workload), href=f"#{anchors[one.workload]}"),
            f"{one.weight:g}",
            _time(one.default_seconds, "fails" if one.default else "–"),
            _time(one.seconds, "fails"),
            _speedup(one),
            tag("span", f"{one.cost / total:.0%}", bar(one.cost / total)) if one.winner else "–",
        )
        for one in group
    ]
    headers = ("Workload", "Weight", "Default", "Tuned", "Speed-up", "Share of time")
    caveats = " or ".join(sorted({one.caveat for one in group if one.caveat}))
    return tag(
        "section",
        tag("h2", _device(group[0].workload)),
        *_saving(group),
        table("workloads", headers, rows),
        note(f"≈ marks a speed-up that is unreliable: {caveats}.") if caveats else None,
        class_="overview",
    )


def _saving(group: Sequence[Summary]) -> list[Element]:
    compared = [one for one in group if one.speedup]
    before = sum(one.weight * (one.default_seconds or 0.0) for one in compared)
    after = sum(one.cost for one in compared)
    if not (before and after):
        return [note("No workload has both a default and a tuned time to compare.")]
    change = f"{format_seconds(abs(before - after))} {'saved' if after <= before else 'lost'}"
    mark = "≈" if any(one.caveat for one in compared) else ""
    headline = f"{change}, a speed-up of {mark}{before / after:.2f}×"
    how = f"The sum of weight × time over {counted(len(compared), 'workload')}."
    if others := len(group) - len(compared):
        how += f" It leaves out {others:,} with no default time or no tuned time."
    return [
        tag("p", "No time saved" if before == after else headline, class_="headline"),
        _comparison(before, after, (format_seconds(before), format_seconds(after))),
        note(how),
    ]


def _time(seconds: float | None, otherwise: str) -> str:
    return otherwise if seconds is None else format_seconds(seconds)


def _section(one: Summary, anchor: str, loops: LoweredIR) -> Element:
    workload = one.workload
    facts = [_device(workload), f"from {clipped(workload.namespace)}", f"weight {one.weight:g}"]
    facts.append(counted(one.trials, "trial"))
    if workload.ranges:
        facts.append(f"searched and timed at {clipped(describe_lengths(workload))}")
    if one.winner and not may_serve(workload, one.winner):
        facts.append("interrupted: calls don't use this winner until it has had a final round")
    if one.outdated:
        facts.append(f"{one.outdated:,} more, of an earlier compute, left out")
    return tag(
        "section",
        tag("h2", *_name(workload)),
        note(" · ".join(facts), " · ", tag("a", "top", href="#top")),
        *_times(one),
        *(() if one.chart is None else (tag("h3", "The search"), one.chart)),
        *_importances(one.algorithms),
        *_failures(one.failures),
        *(_winner(one.winner, loops) if one.winner else ()),
        id=anchor,
        class_="workload",
    )


def _times(one: Summary) -> Iterator[Element]:
    if one.winner is None:
        yield tag("p", "No config works", class_="headline")
        return
    before, after, flops = one.default_seconds, one.seconds or 0.0, one.winner.flops
    if not (before and after):
        yield tag("p", format_speed(after, flops), class_="headline")
        yield note("The default doesn't work." if one.default else "The default wasn't measured.")
        return
    headline = "The default is the best" if one.winner.is_default else f"{_speedup(one)} as fast"
    yield tag("p", headline, class_="headline")
    yield _comparison(before, after, (format_speed(before, flops), format_speed(after, flops)))
    if one.caveat:
        yield note(f"These were {one.caveat}. Run tune again to compare them fairly.")


def _importances(algorithms: list[AlgorithmImportance]) -> Iterator[Element]:
    if algorithms:
        yield tag("h3", "Which knobs mattered")
    for one in sorted(algorithms, key=lambda one: -one.kernels)[:MAX_ALGORITHMS]:
        what = tag("code", clipped(one.template)), f": {counted(one.kernels, 'working kernel')}"
        if one.kernels < MIN_KERNELS:
            yield note(*what, f", too few to tell. It takes {MIN_KERNELS}.")
            continue
        yield note(*what)
        headers = ("Knob", "Values tried", "Variance explained", "Fastest on average")
        yield table("knobs", headers, map(_knob, one.knobs[:MAX_KNOBS]))
        yield from _more(len(one.knobs) - MAX_KNOBS, "knob")
    yield from _more(len(algorithms) - MAX_ALGORITHMS, "algorithm")


def _knob(knob: KnobImportance) -> list[Content]:
    if knob.best is not None and knob.share is not None:
        share = tag("span", f"{knob.share:.0%}", bar(knob.share))
    elif knob.share is not None:
        share = tag("span", "no clear effect", class_="note")
    else:
        share = tag("span", "too few trials" if knob.values > 1 else "not varied", class_="note")
    best = None if knob.best is None else tag("code", clipped(knob.best))
    return [tag("code", clipped(knob.name)), str(knob.values), share, best]


def _failures(failures: list[tuple[int, Trial]]) -> Iterator[Element]:
    if failures:
        yield tag("h3", counted(sum(count for count, _ in failures), "failure"))
    for count, example in failures[:MAX_CAUSES]:
        cause = tag("b", f"{count:,} × {clipped(example.status.value)}")
        config = tag("code", clipped(format_config(example.config)))
        error = tag("pre", clipped(example.error, MAX_TEXT)) if example.error else None
        yield tag("div", tag("p", cause, ", as with ", config), error, class_="failure")
    yield from _more(len(failures) - MAX_CAUSES, "rarer cause")


def _winner(winner: Trial, loops: LoweredIR) -> Iterator[Element]:
    yield tag("h3", "The winner")
    config = tag("code", clipped(format_config(winner.config), MAX_TEXT))
    yield tag("p", tag("b", clipped(winner.template)), " with ", config)
    if loops.note:
        yield note(clipped(loops.note))
    if loops.code:
        lines = loops.code.count("\n") + 1
        summary = tag("summary", f"Its loops ({counted(lines, 'line')})")
        details = tag("details", summary, tag("pre", clipped(loops.code, MAX_CODE)))
        if lines <= OPEN_LINES:
            details.set("open", "")
        yield details


def _more(count: int, noun: str) -> Iterator[Element]:
    if count > 0:
        yield note(f"Not shown: {counted(count, noun)}.")
