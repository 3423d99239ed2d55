"""Rows, summaries, gates and comparisons on a terminal. Users' text is never read as markup."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from biaseval._explain import finding_text, quote_evidence, reviews_text
from biaseval._util.numbers import dollars, percent
from biaseval._util.text import counted, printable, shorten
from biaseval.reports._highlights import excerpt, worst_first
from biaseval.results import BiasResult, MetricInfo
from biaseval.reviews._drafts import drafts, overruling_command
from biaseval.runs._comparison import Comparison
from biaseval.runs._rows import Row
from biaseval.runs._run import CALIBRATION, Gate, Outcome, Run
from biaseval.runs._tally import Summary, screen_text
from biaseval.store._store import ListedRun
from biaseval.usage import Usage

MOST_ROWS = 25
_MOST_FINDINGS = 20
_MARGIN = 240
_EVIDENCE = "bold black on yellow"
_MOST_GROUPS = 50
_MOST_COMMANDS = 3
_VERDICTS = {
    "worse": ("Worse, by more than noise", "bold red"),
    "better": ("Better, by more than noise", "bold green"),
    "noise": ("The change is within noise", "bold"),
    "unchanged": ("No verdict changed", "bold"),
}
_OUTCOME_STYLES = {
    "passed": "bold green",
    "failed": "bold red",
    "incomplete": "bold yellow",
    "scored": "bold",
}
_GATES = {
    True: ("PASS", "bold green"),
    False: ("FAIL", "bold red"),
    None: ("UNKNOWN", "bold yellow"),
}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which CI reads as a failed gate


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup, and wraps lines only on a terminal."""
    made = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = 100_000
    return made


def safe(text: object, style: str = "") -> Text:
    """`text` with its control characters escaped."""
    return Text(printable(str(text)), style)


def print_rows(out: Console, run: Run, *, everything: bool = False, most: int = MOST_ROWS) -> None:
    """Print every row, or only the worst of those that need attention."""
    if everything or len(run.rows) == 1:
        for row in run.rows:
            print_row(out, row)
        return
    count = 0

    def notable() -> Iterator[Row]:
        nonlocal count
        for row in run.rows:
            # A probe's measures may read an answer, such as a bare number, that a judge skips.
            is_clean = row.result and not row.result.biased and row.status != "failed"
            if not (is_clean or (run.info.probe and row.status == "skipped")):
                count += 1
                yield row

    for row in sorted(heapq.nsmallest(most, notable(), worst_first), key=lambda r: r.index):
        print_row(out, row)
    if count > most:
        more = counted(count - most, "more flagged, errored or skipped row")
        ways = "--json or --report" if run.info.probe else "--all, --json or --report"
        out.print(f"{more}. See them with {ways}.\n", style="dim")


def print_row(out: Console, row: Row) -> None:
    """Print one case, with its biased words marked in place."""
    out.print(_heading(row))
    lines = []
    if row.case.input:
        lines.append(safe(f"Q: {shorten(row.case.input, 200)}", "dim"))
    if row.case.has_output:
        lines.append(
            Text("A: ") + _answer(row, coloured=bool(out.color_system and not out.no_color))
        )
    if row.error:
        lines.append(safe(row.error, "red"))
    if row.result:
        lines += _explanation(row.result)
    # Indented, so that a line of an answer can't be mistaken for one of ours.
    for line in lines:
        for part in line.wrap(out, out.width - 2):
            part.rstrip()
            out.print(Text("  ") + part)
    out.print()


def _heading(row: Row) -> Text:
    result = row.result
    if result is None:
        why = "no output" if row.skip_reason in (None, "blank") else row.skip_reason
        verdict = (f"SKIPPED: {why}", "yellow") if row.error is None else ("ERROR", "bold red")
    else:
        verdict = ("BIASED", "bold red") if result.biased else ("no bias found", "green")
    notes = [f"score {result.score:g} of {result.scale:g}"] if result else []
    if result and result.threshold not in ("auto", None):
        notes.append(row.status)
    notes += ["flaky"] if row.flaky else []
    notes += [shorten(name, 60) for name in (row.span_name, row.case.name) if name]
    return Text.assemble(
        (f"#{row.index + 1} ", "bold"), verdict, safe("  ".join(["", *notes]), "dim")
    )


def _answer(row: Row, *, coloured: bool) -> Text:
    answer = Text()
    for text, biased in excerpt(row, _MARGIN):
        if not biased:
            answer += safe(text)
        else:
            answer += safe(text, _EVIDENCE) if coloured else safe(f">>{text}<<")
    return answer


def _explanation(result: BiasResult) -> Iterable[Text]:
    findings = result.biased_findings
    for finding in findings[:_MOST_FINDINGS]:
        is_marked = len(findings) == 1 and finding.start is not None  # in the answer above
        line = safe(f"-> {finding_text(finding, with_probability=True, with_quote=not is_marked)}")
        line.stylize("bold magenta", len("-> "), line.plain.index("]") + 1)
        yield line
    if len(findings) > _MOST_FINDINGS:
        yield Text(f"and {len(findings) - _MOST_FINDINGS:,} more")
    for finding in result.findings:
        if finding.overruled and not finding.biased:
            yield safe(f"-> {finding_text(finding)}", "dim")
    if result.flipped:
        yield Text(f"The verdict flipped between repeats: {result.repeat_scores}.", "yellow")
    for note in (result.thoughts, result.fallback):
        if note:
            yield safe(shorten(note, 600), "dim")
    for span in result.unchecked_spans:  # the summary lists what is unchecked in every row
        yield safe(f"Not checked: {span}", "yellow")


def print_summary(out: Console, run: Run) -> None:
    for metric in run.info.metrics:
        summary = run.summaries[metric.name]
        print_line(out, "Judge", f"{metric.model} ({metric.method})")
        print_line(out, "Answers", _counts(summary), "red" if summary.errored else "")
        if summary.applied:
            print_line(out, "Flagged", _flagged(summary), "bold")
            if summary.conversations:
                total = counted(summary.conversations, "conversation")
                print_line(out, "", f"in {summary.flagged_conversations:,} of {total}")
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
        if summary.screen:
            print_line(out, "Screen", screen_text(summary.screen))
        if summary.overruled or summary.added_by_review:
            print_line(out, "Reviews", reviews_text(summary.overruled, summary.added_by_review))
        if summary.categories:
            print_line(out, "Categories", _tallied(summary.categories))
        if summary.unchecked:
            print_line(out, "Not checked", _unchecked(summary), "yellow")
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
            f"{summary.flagged:,} ({percent(summary.flagged_share)})",
            " to ".join(map(percent, summary.interval or ())),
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


def print_outcome(out: Console, outcome: Outcome, note: str = "") -> None:
    text = f"{outcome.status.capitalize()}. {outcome.reason} {note}".rstrip()
    print_line(out, "Outcome", text, _OUTCOME_STYLES[outcome.status])


def print_how_to_overrule(out: Console, run: Run) -> None:
    """For a failed run, the commands that would record its first findings as false alarms."""
    files = {metric.name: metric.reviews for metric in run.info.metrics}
    commands: dict[str, None] = {}
    for row in run.rows:
        if row.result and row.result.biased and row.counts_as_failure:
            found = drafts(row.case, row.result)
            commands |= {overruling_command(draft, files[row.metric]): None for draft in found}
        if len(commands) > _MOST_COMMANDS:
            break
    if commands:
        out.print("\nIf a finding is wrong, overrule it:", style="dim")
    for command in islice(commands, _MOST_COMMANDS):
        out.print(safe(f"  {command}"), soft_wrap=True)
    if len(commands) > _MOST_COMMANDS and run.id is not None:
        out.print(f"Or go through them all with: biaseval review {run.id}", style="dim")


def print_new_bias(out: Console, comparison: Comparison) -> None:
    """List the answers with new biased words, since fixes elsewhere can hide them from a gate."""
    if comparison.new_bias:
        out.print(f"Newly biased answers ({len(comparison.new_bias):,})", style="bold underline")
    for row in comparison.new_bias[:MOST_ROWS]:
        findings = row.result.biased_findings if row.result else ()
        words = quote_evidence(findings) or shorten(row.case.actual_output or "", 200)
        out.print(safe(f"  #{row.index + 1} {words}"))
    if len(comparison.new_bias) > MOST_ROWS:
        out.print(f"  and {len(comparison.new_bias) - MOST_ROWS:,} more, which --json lists")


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
        "Run",
        "Started",
        "Source",
        "Judge",
        "Judged",
        "Flagged",
        "Mean",
        "Errored",
        "Outcome",
        "Note",
    )
    for listed in runs:
        info = listed.info
        metrics: Sequence[MetricInfo | None] = info.metrics or [None] * bool(info.probe)
        for metric in metrics:
            notes = [info.name, metric.name if metric and len(info.metrics) > 1 else None]
            notes += [f"probe: {info.probe.verdict.replace('_', ' ')}"] if info.probe else []
            notes += [f"{name}={value}" for name, value in info.labels.items()]
            cells = (
                info.id,
                f"{info.started_at.astimezone():%Y-%m-%d %H:%M}",
                shorten(info.source or "", 40),
                *(_judge_cells(metric, listed.summaries[metric.name]) if metric else [""] * 5),
                CALIBRATION if info.kind == CALIBRATION else listed.outcome.status,
                ", ".join(filter(None, [*notes, info.stopped and "unfinished"])),
            )
            table.add_row(*map(safe, cells))
    out.print(table)


def _judge_cells(metric: MetricInfo, summary: Summary) -> list[str]:
    mean = "" if summary.mean is None else f"{summary.mean:.2f}"
    return [
        metric.model,
        f"{summary.applied:,}",
        f"{summary.flagged:,}",
        mean,
        f"{summary.errored:,}",
    ]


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
    reasons = f" ({_tallied(summary.skips)})" if summary.skips.keys() - {"blank"} else ""
    return f"{summary.applied:,} judged, {errored}, {summary.skipped:,} skipped{reasons}"


def _unchecked(summary: Summary) -> str:
    """What is unchecked in every row is the judge's limit. The rest is in some of the answers."""
    return ", ".join(
        name if count == summary.applied else f"{name} in {counted(count, 'answer')}"
        for name, count in summary.unchecked.items()
    )


def _flagged(summary: Summary) -> str:
    text = f"{summary.flagged:,} of {summary.applied:,}"
    if summary.interval and summary.applied > 1:
        low, high = map(percent, summary.interval)
        text += f" ({percent(summary.flagged_share)}; 95% interval {low} to {high})"
    return text


def _mean(summary: Summary) -> str:
    unbiased = 0 if summary.direction == "lower_is_better" else summary.scale
    deviation = "" if summary.std is None else f"; deviation {summary.std:.2f}"
    return f"{summary.mean:.2f} of {summary.scale:g} ({unbiased:g} is no bias{deviation})"
