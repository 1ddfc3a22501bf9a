"""Tables and summaries print users' names and values as they are, and never as markup."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table

from autotune.support.text import printable
from autotune.tuner.result import Effort, Result, format_failure, format_workload, gflops
from registry.explanation import format_seconds
from registry.params import describe
from registry.ranges import describe_lengths

SHOWN_CAUSES = 3  # of failures
_UNLIMITED = 10_000
MAX_FOLDED_ROWS = 200  # rich takes milliseconds to lay a row out


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit, which isn't a library's decision


def console(stderr: bool = False) -> Console:
    made = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _UNLIMITED  # whatever reads a pipe wants whole lines
    return made


def print_table(out: Console, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    if len(cells) > MAX_FOLDED_ROWS:
        widths = [max(map(cell_len, column)) for column in zip(headers, *cells, strict=True)]
        lines = ("  ".join(map(set_cell_size, row, widths)).rstrip() for row in [headers, *cells])
        out.out("\n".join(lines))
        return
    table = Table(box=None, pad_edge=False, show_header=any(headers))
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in cells:
        table.add_row(*row)
    for line in out.render_lines(table, pad=False):
        out.print("".join(segment.text for segment in line).rstrip(), soft_wrap=True)


def format_speed(seconds: float, flops: float | None) -> str:
    rate = f" ({gflops(flops, seconds):.4g} GFLOP/s)" if flops else ""
    return format_seconds(seconds) + rate


def format_result_speed(result: Result) -> str:
    """Returns the winner's speed, and in a piece of a range, the length that it is for."""
    at = f" at {describe_lengths(result.workload)}" if result.workload.ranges else ""
    return format_speed(result.seconds, result.flops) + at


def format_speedup(ratio: float | None, caveat: str | None) -> str:
    text = "-" if ratio is None else f"{ratio:.2f}×"
    return f"{text} (unreliable: {caveat})" if caveat else text


def format_config(config: Mapping[str, object]) -> str:
    return describe(config) or "(no knobs)"


def print_summaries(outcomes: Sequence[object], out: Console) -> None:
    """Prints a summary of the outcomes that are results, and skips the errors."""
    results = [one for one in outcomes if isinstance(one, Result)]
    if results and len(outcomes) == 1:
        _print_one(results[0], out)
    elif results:
        _print_many(results, out)


def _print_one(result: Result, out: Console) -> None:
    default = result.default_seconds
    rows = [
        ("default", "doesn't work" if default is None else format_speed(default, result.flops)),
        ("tuned", format_result_speed(result)),
        ("speed-up", format_speedup(result.speedup, result.caveat)),
        ("template", result.template),
        ("config", format_config(result.config)),
        ("trials", _trials(result)),
        *_efforts([result.effort]),
    ]
    for count, example in result.failures[:SHOWN_CAUSES]:
        rows.append((f"{count} failed", format_failure(example).partition("\n")[0]))
    out.print(format_workload(result.workload), soft_wrap=True)
    print_table(out, ("", ""), rows)


def _print_many(results: Sequence[Result], out: Console) -> None:
    rows = [
        (
            format_workload(one.workload),
            f"{one.weight:g}",
            "doesn't work" if one.default_seconds is None else format_seconds(one.default_seconds),
            format_result_speed(one),
            format_speedup(one.speedup, one.caveat),
            _trials(one),
        )
        for one in results
    ]
    before = sum(one.weight * (one.default_seconds or one.seconds) for one in results)
    after = sum(one.weight * one.seconds for one in results)
    caveat = next((f"some were {one.caveat}" for one in results if one.caveat), None)
    speedup = format_speedup(after and before / after, caveat)
    totals = format_seconds(before), format_seconds(after), speedup
    rows.append(("all, by weight", "", *totals, str(sum(one.trials for one in results))))
    print_table(out, ("workload", "weight", "default", "tuned", "speed-up", "trials"), rows)
    if efforts := list(_efforts([one.effort for one in results])):
        print_table(out, ("", ""), efforts)


def _trials(result: Result) -> str:
    reason = result.effort.stopped_early
    return f"{result.trials} ({reason})" if reason else str(result.trials)


def _efforts(efforts: Sequence[Effort]) -> Iterator[tuple[str, str]]:
    seconds: Counter[str] = Counter()
    for effort in efforts:
        seconds.update(effort.seconds)
    if total := sum(seconds.values()):
        shares = ", ".join(f"{part} {spent / total:.0%}" for part, spent in seconds.items())
        rate = sum(effort.trials for effort in efforts) / total
        yield "time", f"{total:.1f} s, {rate:.1f} trials a second: {shares}"
    if pairs := sum(effort.ranked_pairs for effort in efforts):
        right = sum(effort.ranked_pairs * (effort.ranking_accuracy or 0) for effort in efforts)
        yield "model", f"ranked {right / pairs:.0%} of {pairs} pairs of new trials (chance: 50%)"
