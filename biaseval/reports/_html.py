"""A run as HTML: the report, and the tables that a notebook shows."""

import heapq
import os
from collections.abc import Iterable

from biaseval._util.output_files import check_report_path
from biaseval.reports._case_list import CaseStream, run_cases
from biaseval.reports._charts import Trend, break_down, lay_out
from biaseval.reports._highlights import excerpt, worst_first
from biaseval.reports._page import render, write_page
from biaseval.runs._comparison import Comparison
from biaseval.runs._run import Gate, Run

_MOST_NOTEBOOK_ROWS = 50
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
        by: Metadata columns to chart. By default, up to three that have few values.
        comparison: Shows the change from a baseline, and marks the cases that changed.
        gates: Used instead of the run's own gates. They decide whether the page says "Passed".
        trend: Monitored tests, each drawn over time.

    Raises:
        ConfigurationError: `path` can't be written or holds data, or `by` names no column.
    """
    check_report_path(path, [run.info.source])
    if gates := tuple(gates):
        run = run.with_gates(gates)
    breakdowns = break_down(run, [by] if isinstance(by, str) else list(by))
    columns = list(dict.fromkeys(name for item in breakdowns.values() for name in item.groups))
    write_page(
        "report.html",
        path,
        run=run,
        breakdowns=breakdowns,
        columns=columns,
        comparison=comparison,
        timelines=[lay_out(item) for item in trend],
        cases=CaseStream(run_cases(run, columns, comparison), _VERDICTS),
    )


def notebook_html(run: Run) -> str:
    """The summaries and the worst rows, as tables for a notebook."""
    worst = heapq.nsmallest(_MOST_NOTEBOOK_ROWS, run.rows, key=worst_first)
    return "".join(render("notebook.html", run=run, rows=worst, excerpt=excerpt))
