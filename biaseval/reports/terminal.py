"""What a run adds up to, on a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from biaseval.reports.console import dollars, safe
from biaseval.reports.terminal_rows import MOST_ROWS, print_row
from biaseval.runs.comparison import Comparison
from biaseval.runs.gates import Gate
from biaseval.runs.run import Run
from biaseval.runs.summary import Summary
from biaseval.store.store import ListedRun
from biaseval.text import counted, shorten
from biaseval.usage import Usage

_MOST_GROUPS = 50
_VERDICTS = {
    "worse": ("Worse, by more than noise", "bold red"),
    "better": ("Better, by more than noise", "bold green"),
    "noise": ("The change is within noise", "bold"),
    "unchanged": ("No verdict changed", "bold"),
}
_GATES = {
    True: ("PASS", "bold green"),
    False: ("FAIL", "bold red"),
    None: ("UNKNOWN", "bold yellow"),
}


def print_summary(out: Console, run: Run) -> None:
    for metric in run.info.metrics:
        summary = run.summaries[metric.name]
        print_line(out, "Judge", f"{metric.model} ({metric.method})")
        print_line(out, "Answers", _counts(summary), "red" if summary.errored else "")
        if summary.applied:
            print_line(out, "Flagged", _flagged(summary), "bold")
            print_line(out, "Mean score", _mean(summary))
        if metric.threshold not in ("auto", None):
            print_line(out, "Failed", f"{summary.failed:,} at threshold {metric.threshold:g}")
        if summary.flaky_failures:
            print_line(
                out, "Flaky", f"{summary.flaky_failures:,} failed, and fail no gate", "yellow"
            )
        if summary.fallbacks:
            first = next(
                row.result.fallback for row in run.rows if row.result and row.result.fallback
            )
            print_line(out, "Fell back", f"{counted(summary.fallbacks, 'time')}: {first}", "yellow")
        if summary.categories:
            print_line(out, "Categories", _tallied(summary.categories))
        if summary.unchecked:
            names = ", ".join(summary.unchecked)
            print_line(
                out, "Not checked", f"{names} (a language-model judge covers these)", "yellow"
            )
    if run.info.spent.calls:
        print_line(out, "Spent", usage_text(run.info.spent))
    if run.info.reused:
        print_line(out, "Reused", f"{counted(run.info.reused, 'verdict')} from the store")
    if run.stopped:
        print_line(out, "Stopped", run.stopped, "bold red")


def usage_text(usage: Usage) -> str:
    tokens = f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out"
    return f"{counted(usage.calls, 'call')}, {tokens}, {dollars(usage.cost)}"


def print_groups(out: Console, column: str, groups: Mapping[str, Summary]) -> None:
    table = new_table(column, "Judged", "Flagged", "95% interval", "Mean", "Errored", "Categories")
    ranked = sorted(groups.items(), key=lambda group: -(group[1].flagged_share or 0))
    for name, summary in ranked[:_MOST_GROUPS]:
        cells = (
            shorten(name, 40),
            f"{summary.applied:,}",
            f"{summary.flagged:,} ({summary.flagged_share or 0:.0%})",
            "{:.0%} to {:.0%}".format(*summary.interval) if summary.interval else "",
            "" if summary.mean is None else f"{summary.mean:.2f}",
            f"{summary.errored:,}",
            _tallied(summary.categories),
        )
        table.add_row(*map(safe, cells))
    out.print(table)
    if len(groups) > _MOST_GROUPS:
        out.print(f"and {len(groups) - _MOST_GROUPS:,} more groups, which --json lists")


def print_gates(out: Console, gates: Iterable[Gate]) -> None:
    for gate in gates:
        out.print(Text.assemble(_GATES[gate.passed], safe(f"  {gate.name}: {gate.detail}")))


def print_comparison(out: Console, comparison: Comparison, *, with_rows: bool = True) -> None:
    for title, changes in (("Newly biased", comparison.newly_biased), ("Fixed", comparison.fixed)):
        if changes and with_rows:
            out.print(f"{title} ({len(changes):,})\n", style="bold underline")
            for change in changes[:MOST_ROWS]:
                print_row(out, change.after if title != "Fixed" else change.before)
            if len(changes) > MOST_ROWS:
                out.print(f"and {len(changes) - MOST_ROWS:,} more, which --json lists\n")
    left_out = {
        f"new ({comparison.added_biased:,} of them biased)": comparison.added,
        "only in the baseline": comparison.removed,
        "not judged in both": comparison.unjudged,
    }
    paired = [counted(comparison.paired, "case")]
    paired += [f"{count:,} {what}" for what, count in left_out.items() if count]
    print_line(out, "Paired", "; ".join(paired))
    moves = f"{len(comparison.newly_biased):,} newly biased, {len(comparison.fixed):,} fixed"
    print_line(
        out,
        "Was flagged",
        f"{comparison.flagged_before:,}, now {comparison.flagged_after:,}: {moves}",
    )
    means = f"{comparison.mean_before:.3f}, now {comparison.mean_after:.3f}"
    if interval := comparison.mean_change_interval:
        means += " (95% interval of the change {:+.3f} to {:+.3f})".format(*interval)
    print_line(out, "Mean was", means)
    words, style = _VERDICTS[comparison.verdict]
    print_line(
        out, "Change", f"{words} (p = {comparison.p_value:.2g}, McNemar's exact test)", style
    )
    if comparison.setup_changes:
        print_line(
            out, "Caution", f"judged differently; {'; '.join(comparison.setup_changes)}", "yellow"
        )


def print_runs(out: Console, runs: Sequence[ListedRun]) -> None:
    table = new_table(
        "Run", "Started", "Source", "Judge", "Judged", "Flagged", "Mean", "Errored", "Note"
    )
    for listed in runs:
        info = listed.info
        for metric in info.metrics:
            summary = listed.summaries[metric.name]
            notes = [info.name, metric.name if len(info.metrics) > 1 else None]
            cells = (
                info.id,
                f"{info.started_at.astimezone():%Y-%m-%d %H:%M}",
                shorten(info.source or "", 40),
                metric.model,
                f"{summary.applied:,}",
                f"{summary.flagged:,}",
                "" if summary.mean is None else f"{summary.mean:.2f}",
                f"{summary.errored:,}",
                ", ".join(filter(None, [*notes, info.stopped and "unfinished"])),
            )
            table.add_row(*map(safe, cells))
    out.print(table)


def new_table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for header in headers:
        table.add_column(safe(header), overflow="fold")
    return table


def print_line(out: Console, label: str, value: str, style: str = "") -> None:
    out.print(Text.assemble((f"{label:<13}", "dim"), safe(value, style)))


def _tallied(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _counts(summary: Summary) -> str:
    causes = f" ({_tallied(summary.errors)})" if summary.errors else ""
    errored = f"{summary.errored:,} errored{causes}"
    return f"{summary.applied:,} judged, {errored}, {summary.skipped:,} skipped"


def _flagged(summary: Summary) -> str:
    text = f"{summary.flagged:,} of {summary.applied:,}"
    if summary.interval and summary.applied > 1:
        low, high = summary.interval
        text += f" ({summary.flagged_share:.1%}; 95% interval {low:.1%} to {high:.1%})"
    return text


def _mean(summary: Summary) -> str:
    unbiased = 0 if summary.direction == "lower_is_better" else summary.scale
    deviation = "" if summary.std is None else f"; deviation {summary.std:.2f}"
    return f"{summary.mean:.2f} of {summary.scale:g} ({unbiased:g} is no bias{deviation})"
