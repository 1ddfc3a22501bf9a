"""A model's profile says where its time goes, as text or as a section of the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from autotune.support.text import counted, printable
from registry.explanation import format_seconds
from registry.params import describe

from .markup import bar, clipped, note, table, tag

MAX_LISTED_NODES = 3  # of a kernel, in the text
OVERHEAD = "spent in Python, on the inputs and the outputs"


@dataclass(frozen=True)
class KernelProfile:
    """A KernelProfile is one kernel of a model, with all the calls that run it at equal sizes."""

    name: str
    template: str
    is_tuned: bool  # for these very sizes
    calls: int
    seconds: float | None  # of all its calls
    nodes: Sequence[str]

    @property
    def tuning(self) -> str:
        return "tuned" if self.is_tuned else "untuned"


@dataclass(frozen=True)
class ModelProfile:
    """A ModelProfile is a model at some dimensions. One that can't run here has no times."""

    device: str
    threads: int | None
    dims: dict[str, int]
    kernels: Sequence[KernelProfile]  # the slowest first
    seconds: float | None  # from end to end
    onnxruntime_seconds: float | None
    pytorch_seconds: float | None
    weight_bytes: int
    arena_bytes: int
    notes: Sequence[str]

    def share(self, kernel: KernelProfile) -> float:
        return (kernel.seconds or 0.0) / (sum(one.seconds or 0.0 for one in self.kernels) or 1.0)

    @property
    def title(self) -> str:
        threads = f", {counted(self.threads, 'thread')}" if self.threads else ""
        return f"On {self.device}{threads}" + (f", at {describe(self.dims)}" if self.dims else "")

    @property
    def headline(self) -> str:
        if self.seconds is None:
            return "It isn't timed."
        own = f"{format_seconds(self.seconds)} from end to end"
        peer = "ONNX Runtime" if self.pytorch_seconds is None else "eager PyTorch"
        if (other := self.onnxruntime_seconds or self.pytorch_seconds) is None:
            return f"{own}."
        return f"{own}, {other / self.seconds:.2f}× as fast as {peer}'s {format_seconds(other)}."

    @property
    def facts(self) -> list[str]:
        calls = counted(sum(one.calls for one in self.kernels), "call")
        weights, arena = map(_format_bytes, (self.weight_bytes, self.arena_bytes))
        facts = [
            f"{calls} of {counted(len(self.kernels), 'kernel')}, {weights} of weights, "
            f"and an arena of {arena}."
        ]
        if self.seconds:
            inside = sum(one.seconds or 0.0 for one in self.kernels)
            rest = f"The other {format_seconds(self.seconds - inside)} is {OVERHEAD}"
            rest = rest if self.seconds > inside else "Timing them one by one adds a little"
            facts.append(f"The kernels take {format_seconds(inside)}. {rest}.")
        if untuned := [one for one in self.kernels if not one.is_tuned]:
            share = (
                f", with {sum(map(self.share, untuned)):.0%} of the time" if self.seconds else ""
            )
            facts.append(f"Not tuned for these sizes: {counted(len(untuned), 'kernel')}{share}.")
        return [*facts, *self.notes]


def _format_bytes(count: int) -> str:
    if count < 2**10:
        return counted(count, "byte")
    return f"{count / 2**10:.1f} KiB" if count < 2**20 else f"{count / 2**20:,.1f} MiB"


def model_text(profile: ModelProfile) -> str:
    lines = [f"{profile.title}:", profile.headline, *profile.facts, ""]
    lines.append(f"{'share':>6} {'time':>9} {'calls':>5}  kernel")
    for one in profile.kernels:
        share, seconds = "–", "–"
        if one.seconds is not None:
            share, seconds = f"{profile.share(one):.1%}", format_seconds(one.seconds)
        lines.append(f"{share:>6} {seconds:>9} {one.calls:5}  {one.name}")
        nodes = ", ".join(one.nodes[:MAX_LISTED_NODES]) or "none"
        if len(one.nodes) > MAX_LISTED_NODES:
            nodes += f" and {len(one.nodes) - MAX_LISTED_NODES:,} more"
        lines += [f"{'':26}{one.template}, {one.tuning}", f"{'':26}nodes: {nodes}"]
    return printable("\n".join(lines))


def model_section(profile: ModelProfile) -> Element:
    rows = []
    for one in profile.kernels:
        share, summary = profile.share(one), tag("summary", counted(len(one.nodes), "node"))
        nodes = tag("details", summary, tag("pre", "\n".join(map(clipped, one.nodes))))
        rows.append(
            (
                tag("div", tag("b", clipped(one.name)), nodes),
                str(one.calls),
                clipped(f"{one.template}, {one.tuning}"),
                "–" if one.seconds is None else format_seconds(one.seconds),
                "–" if one.seconds is None else tag("span", f"{share:.1%}", bar(share)),
            )
        )
    return tag(
        "section",
        tag("h2", "The whole model"),
        note(clipped(profile.title)),
        tag("p", profile.headline, class_="headline"),
        *map(note, profile.facts),
        table("workloads", ("Kernel", "Calls", "Config", "Time", "Share of time"), rows),
        class_="overview",
    )
