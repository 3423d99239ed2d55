"""Gathers what the report on a run shows, and hands it to the template."""

import os
from collections.abc import Iterable

from biaseval.reports.html.breakdown import break_down
from biaseval.reports.html.cases import CaseStream, run_cases
from biaseval.reports.html.page import write_page
from biaseval.reports.html.timeline import lay_out
from biaseval.reports.trend import Trend
from biaseval.runs.comparison import Comparison
from biaseval.runs.gates import Gate
from biaseval.runs.run import Run

_VERDICTS = {
    "flagged": "Flagged",
    "errored": "Error",
    "skipped": "Skipped",
    "clean": "No bias found",
}


def write_report(
    run: Run,
    path: str | os.PathLike[str],
    *,
    by: Iterable[str] = (),
    comparison: Comparison | None = None,
    gates: Iterable[Gate] = (),
    trend: Iterable[Trend] = (),
) -> None:
    """Write one HTML file that works offline. The rows are streamed, however many there are.

        write_report(evaluate(cases, [BiasMetric()]), "report.html", by=["team"])

    Args:
        by: Metadata columns to chart. Left out, a few that have few values are chosen.
        comparison: Shows the change from a baseline, and marks the cases that changed.
        gates: Listed at the top. With any, they decide whether the page says "Passed".
        trend: Monitored tests, each drawn over time.
    """
    gates = list(gates)
    breakdowns = break_down(run, [by] if isinstance(by, str) else list(by))
    columns = list(dict.fromkeys(name for item in breakdowns.values() for name in item.groups))
    write_page(
        "reports/html/templates/report.html",
        path,
        run=run,
        outcome=_outcome(run, gates),
        gates=gates,
        breakdowns=breakdowns,
        columns=columns,
        comparison=comparison,
        timelines=[lay_out(item) for item in trend],
        cases=CaseStream(run_cases(run, columns, comparison), _VERDICTS),
    )


def _outcome(run: Run, gates: list[Gate]) -> str:
    """As with exit codes, a failure among the judged rows outranks an incomplete run."""
    if gates:
        verdicts = [gate.passed for gate in gates]
    else:
        verdicts = [item.failed == item.flaky_failures for item in run.summaries.values()]
    if False in verdicts:
        return "failed"
    if None in verdicts or not run.complete:
        return "incomplete"
    is_held = gates or any(metric.threshold is not None for metric in run.info.metrics)
    return "passed" if is_held else "scored"
