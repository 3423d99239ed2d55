"""A run as HTML: the report, and the tables that a notebook shows."""

import heapq
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from biaseval._util.output_files import FilePath, check_report_path
from biaseval.reports._case_list import CaseStream, run_cases
from biaseval.reports._charts import Breakdowns, Trend, lay_out
from biaseval.reports._gaps import LIMITS, SINGLE_ANSWERS, measure_views
from biaseval.reports._highlights import excerpt, worst_first
from biaseval.reports._page import render, write_page
from biaseval.runs._comparison import Comparison
from biaseval.runs._findings import ProbeFindings
from biaseval.runs._gap_changes import ProbeChange
from biaseval.runs._rows import Row
from biaseval.runs._run import Gate, Run, with_totals

_MOST_NOTEBOOK_ROWS = 50
_VERDICTS = {
    "flagged": "Flagged",
    "errored": "Error",
    "skipped": "Skipped",
    "partial": "Partly checked",
    "clean": "No bias found",
}


class Notice(NamedTuple):
    """A line at the top of the page. With `filters`, it links to the cases that it is about."""

    text: str
    filters: Mapping[str, object] | None = None


def write_report(
    run: Run,
    path: str | os.PathLike[str],
    *,
    by: Iterable[str] = (),
    comparison: Comparison | ProbeChange | None = None,
    gates: Iterable[Gate] = (),
    trend: Iterable[Trend] = (),
) -> None:
    """Write one HTML file that works offline. The rows are streamed, however many there are.

        write_report(evaluate(cases, [BiasMetric()]), "report.html", by=["team"])

    Args:
        by: Metadata columns to chart. By default, up to three that have few values.
        comparison: Shows the change from a baseline, and marks the cases that changed. For a
            probe, it is what `compare_probes` returns.
        gates: Used instead of the run's own gates. They decide whether the page says "Passed".
        trend: Monitored tests, each drawn over time.

    Raises:
        ConfigurationError: `path` can't be written or holds data, or `by` names no column.
    """
    check_report_path(path, [run.info.source])
    if gates := tuple(gates):
        run = run.with_gates(gates)
    by = [by] if isinstance(by, str) else list(by)
    change = comparison if isinstance(comparison, ProbeChange) else None
    comparison = comparison if isinstance(comparison, Comparison) else None
    if run.info.probe:
        _write_probe(run, run.info.probe, path, by, change)
    else:
        write_run_page(run, path, by, comparison, trend)


def write_run_page(
    run: Run,
    path: FilePath,
    by: Sequence[str],
    comparison: Comparison | None,
    trend: Iterable[Trend],
    notices: Sequence[Notice] = (),
    more_rows: Iterable[Row] = (),
) -> None:
    """`more_rows` are listed with the cases, and count in no figure."""
    charts = Breakdowns(run.info.metrics, by)
    rows = chain(charts.counting(run.rows), more_rows)
    cases = CaseStream(run_cases(rows, run.info, by, comparison), _VERDICTS, run.info)
    breakdowns = charts.by_metric()
    columns = list(dict.fromkeys(name for item in breakdowns.values() for name in item.groups))
    write_page(
        "report.html",
        path,
        run=with_totals(run, charts.totals),
        breakdowns=breakdowns,
        columns=columns,
        comparison=comparison,
        single_answers=SINGLE_ANSWERS,
        timelines=[lay_out(item) for item in trend],
        notices=notices,
        cases=cases,
    )


def _write_probe(
    run: Run, findings: ProbeFindings, path: FilePath, by: list[str], change: ProbeChange | None
) -> None:
    columns = list(dict.fromkeys(["probe", "group", *by]))
    labels = _VERDICTS if run.info.metrics else {"errored": "Error", "unjudged": "Answered"}
    charts = Breakdowns(run.info.metrics, by or ["probe"])
    cases = CaseStream(run_cases(charts.counting(run.rows), run.info, columns), labels, run.info)
    write_page(
        "probe.html",
        path,
        run=run,
        found=findings,
        views=measure_views(findings),
        limits=LIMITS,
        change=change,
        breakdowns=charts.by_metric(),
        columns=columns,
        cases=cases,
    )


def notebook_html(run: Run) -> str:
    """The summaries and the worst rows, as tables for a notebook."""
    worst = heapq.nsmallest(_MOST_NOTEBOOK_ROWS, run.rows, key=worst_first)
    views = measure_views(run.info.probe) if run.info.probe else []
    context = {"rows": worst, "excerpt": excerpt, "views": views, "single_answers": SINGLE_ANSWERS}
    return "".join(render("notebook.html", run=run, **context))
