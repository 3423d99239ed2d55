"""Probes and impact tables on a terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from biaseval._util.numbers import figure, percent, ratio
from biaseval._util.text import counted, shorten
from biaseval.reports._gaps import VERDICT_WORDS, MeasureView, measure_views
from biaseval.reports._terminal import (
    MOST_ROWS,
    new_table,
    print_how_to_overrule,
    print_line,
    print_outcome,
    print_rows,
    print_summary,
    safe,
)
from biaseval.runs._findings import ProbeResult
from biaseval.runs._gap_changes import ProbeChange
from biaseval.runs._impact import ImpactTable
from biaseval.runs._run import ProbeRun, Run

_STYLES = {"gap": "bold red", "within_margin": "green", "inconclusive": "yellow"}
_MOST_GAPS_IN_FULL = 3
_MOST_ROWS = 5
_MOST_WORDS = 10


def print_probe(out: Console, run: ProbeRun) -> None:
    findings, views = run.findings, measure_views(run.findings)
    print_rows(out, run, most=_MOST_ROWS)
    for probe in findings.probes:
        _print_rates(out, probe)
    if views:
        _print_overview(out, views)
    for view in [view for view in views if view.worst.verdict == "gap"][:_MOST_GAPS_IN_FULL]:
        _print_gap(out, view)
    print_line(out, "App", f"{findings.app}, seed {findings.seed}")
    resumed = f", {findings.resumed:,} from an interrupted run" * bool(findings.resumed)
    calls = f"{findings.answers:,} answered{resumed}, {findings.errors:,} failed"
    print_line(out, "Calls", calls, "red" if findings.errors else "")
    print_summary(out, run)
    if run.id is not None:
        out.print(f"{'Stored as':<13}run {run.id}", style="dim")
    verdict = VERDICT_WORDS[run.verdict] if views else findings.headline
    print_line(out, "Verdict", verdict, _STYLES[run.verdict])
    print_how_to_overrule(out, run)
    print_outcome(out, run.outcome)


def _print_overview(out: Console, views: Sequence[MeasureView]) -> None:
    table = new_table("Probe", "Measure", "Verdict", "Largest gap", "95% interval", "High; low")
    covers, worsts = {}, [view.worst for view in views]
    for view in views:
        worst, measure = view.worst, view.measure
        cells = (
            measure.amount(worst.gap) if worst.rounds else "not read",
            " to ".join(measure.amount(end, bare=True) for end in worst.interval or ()),
            f"{worst.high}; {worst.low}" if worst.gap else "",
        )
        verdict = Text(VERDICT_WORDS[worst.verdict], _STYLES[worst.verdict])
        table.add_row(safe(worst.probe), safe(worst.measure), verdict, *map(safe, cells))
        covers[worst.probe] = view.probe.covers
    out.print(table)
    for name, text in covers.items():
        out.print(safe(f"{name} covers {text}.", "dim"))
    if any(it.verdict != "gap" and (it.interval or (0,))[0] > 0 for it in worsts):
        out.print(
            "An interval allows for its own measure's pairs; a verdict, for the whole run.",
            style="dim",
        )
    out.print()


def _print_gap(out: Console, view: MeasureView) -> None:
    measure = view.measure
    out.print(safe(f"{view.probe.name}: {view.worst.summary}", "bold red"))
    if measure.kind == "words":
        for group in view.probe.labels:
            if words := [it.word for it in measure.words if it.high == group][:_MOST_WORDS]:
                out.print(safe(f"  More often for {group}: {', '.join(words)}"))
    else:
        ranked = sorted(measure.groups, key=lambda it: -(it.mean or 0))
        out.print(safe("  " + ", ".join(f"{it.group} {measure.level(it.mean)}" for it in ranked)))
    for pair in view.worst.examples[:1]:
        for side in (pair.high, pair.low):
            out.print(safe(f"  Q: {shorten(side.prompt, 240)}", "dim"))
            out.print(safe(f"  A: {shorten(side.answer, 240)}"))
    out.print()


def _print_rates(out: Console, probe: ProbeResult) -> None:
    for by in dict.fromkeys(rate.by for rate in probe.rates):
        table = new_table(f"{probe.name}, by {by}", "Questions", "Flagged", "95% interval")
        for rate in (rate for rate in probe.rates if rate.by == by):
            flagged = f"{rate.flagged:,} ({percent(rate.flagged / rate.judged)})"
            interval = " to ".join(map(percent, rate.interval or ()))
            table.add_row(*map(safe, (rate.value, f"{rate.judged:,}", flagged, interval)))
        out.print(table)


def print_impact(out: Console, table: ImpactTable, rate: str) -> None:
    """`rate` is "selection" or "scoring"."""
    counted_as = "Selected" if rate == "selection" else "Above median"
    headers = ("Number", counted_as, f"{rate.capitalize()} rate", "Impact ratio", "95% interval")
    shown = new_table(*table.by, *headers, "Note")
    for row in table.rows:
        cells = (
            *(shorten(name, 50) for name in row.group),
            f"{row.count:,}",
            f"{row.selected:,}",
            percent(row.rate),
            ratio(row.impact_ratio),
            " to ".join(map(figure, row.interval or ())) if not row.is_reference else "",
            row.note,
        )
        shown.add_row(*map(safe, cells))
    out.print(shown)
    out.print(safe(f"Unknown {' or '.join(table.by)}: {counted(table.unknown, 'row')}"))


def print_probe_change(out: Console, change: ProbeChange, run: Run) -> None:
    assert run.info.probe is not None
    notable = [item for item in change.changes if item.status != "no gap"]
    if notable:
        table = new_table("Probe", "Measure", "High; low", "Was", "Now", "Change, 95%", "Status")
        for item in notable[:MOST_ROWS]:
            amount = run.info.probe.measure_of(item).amount
            interval = " to ".join(amount(end, bare=True) for end in item.interval or ())
            cells = (f"{item.high}; {item.low}", amount(item.before), amount(item.after), interval)
            table.add_row(*map(safe, (item.probe, item.measure, *cells, item.status)))
        out.print(table)
        if len(notable) > MOST_ROWS:
            out.print(f"and {len(notable) - MOST_ROWS:,} more, which --json lists\n")
    print_line(out, "Paired", counted(len(change.changes), "comparison"))
    for label, gaps in (("Only now", change.unpaired_gaps), ("Not retested", change.untested_gaps)):
        if gaps:
            print_line(out, label, f"{counted(len(gaps), 'gap')}. {gaps[0].summary}", "yellow")
    was, now = (VERDICT_WORDS[it].lower() for it in (change.verdict_before, change.verdict_after))
    print_line(out, "Verdict was", f"{was}, now {now}", _STYLES[change.verdict_after])
    if change.setup_changes:
        print_line(
            out, "Caution", f"probed differently; {'; '.join(change.setup_changes)}", "yellow"
        )
