"""Monitored windows as data, on a terminal, and in the HTML report."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import groupby, islice

from rich.console import Console
from rich.text import Text

from biaseval._util.text import counted
from biaseval.errors import StoreError
from biaseval.monitoring._monitor import State
from biaseval.monitoring._windows import Window
from biaseval.reports._charts import Trend, TrendPoint
from biaseval.reports._html import Notice, write_run_page
from biaseval.reports._page import moment
from biaseval.reports._terminal import safe
from biaseval.results import MetricInfo
from biaseval.runs._rows import Row
from biaseval.runs._run import Gate, Run, RunInfo
from biaseval.store import Store
from biaseval.store._monitor_tables import MonitoredSeries, MonitorTables

_MOST_ROWS = 10_000
_LONG_SILENCE = timedelta(days=1)

_MOST_WINDOWS = 50
_LABELS = {
    "passing": ("PASSING", "bold green"),
    "failing": ("FAILING", "bold red"),
    "no_data": ("NO DATA", "dim"),
    "error": ("ERROR  ", "bold yellow"),
}


def stored_windows(store: Store) -> list[Window]:
    """Every stored window, by test and metric, and then oldest first."""
    return MonitorTables(store).windows(Window)


def stored_report(
    store: Store,
    path: str | os.PathLike[str],
    *,
    by: Iterable[str] = (),
    metric: str | None = None,
    tests: Collection[str] | None = None,
) -> None:
    """Write one page with the trend of every monitored test, and the newest production rows.

    Args:
        by: Metadata columns to chart.
        metric: Only this metric's rows and windows.
        tests: The names of the tests that are in force. By default it is those that were still
            judged when a monitor last ran. The others are drawn, and decide nothing.

    Raises:
        StoreError: The store has no production rows or windows.
        ConfigurationError: No row has that metric or one of those columns.
    """
    tables = MonitorTables(store)
    tables.check_metric(metric)
    windows = [window for window in stored_windows(store) if metric in (None, window.metric)]
    rows = tables.newest_rows(_MOST_ROWS, metric)
    if not windows and not rows:
        raise StoreError(
            f"{store.path} has no production rows to report on. Store some with "
            "biaseval.configure(store=...), or import a log with `biaseval monitor`."
        )
    run = _as_run(rows, is_monitored=bool(windows))
    has_several = len({window.metric for window in windows}) > 1
    last_check = max((it.end.timestamp() + it.definition.delay for it in windows), default=0)
    trends, gates, notices = [], [], []
    judged_until: dict[str, float] = {}
    for (test, of), group in groupby(windows, lambda window: (window.test, window.metric)):
        name, series = f"{test} ({of})" if has_several else test, list(group)
        last, drawn = series[-1], _without_long_silence(series)
        only = of if len(run.info.metrics) > 1 else None
        trends.append(Trend(name, tuple(map(_point, drawn)), last.definition.limit, only))
        next_due = last.end.timestamp() + last.definition.window + last.definition.delay
        if next_due <= last_check if tests is None else test not in tests:
            notices.append(Notice(f"{name} is no longer monitored, and decides nothing here."))
            continue
        gates.append(_gate(name, series))
        judged_until[of] = max(judged_until.get(of, 0), last.end.timestamp())
        if len(drawn) < len(series):
            since = f"from {moment(drawn[-1].end)} to {moment(last.end)} UTC"
            notices.append(Notice(f"{name} had no data {since}. That stretch is not drawn."))
    notices += _flagged_since(judged_until, rows)
    older = _older_evidence(tables, windows, rows) if len(rows) == _MOST_ROWS else []
    by = [by] if isinstance(by, str) else list(by)
    write_run_page(run.with_gates(gates), path, by, None, trends, notices, older)


def _without_long_silence(series: Sequence[Window]) -> Sequence[Window]:
    """Leave out a long silence after an old log, which would take up most of the chart."""
    used = [at for at, window in enumerate(series, 1) if window.status != "no_data"]
    if used:
        last = series[used[-1] - 1].end
        if series[-1].end - last > max(last - series[0].start, _LONG_SILENCE):
            return series[: used[-1]]
    return series


def _flagged_since(judged_until: Mapping[str, float], rows: Sequence[Row]) -> Iterator[Notice]:
    flagged = [row for row in rows if row.result and row.result.biased]
    for metric, end in judged_until.items():
        if count := sum(row.metric == metric and (row.time or 0) >= end for row in flagged):
            text = f"The newest window is still open, and holds {counted(count, 'flagged answer')}."
            filters = {"verdict": "flagged", "from": int(end)}
            yield Notice(f"{text} No test has counted that yet.", filters)


def _older_evidence(
    tables: MonitorTables, windows: Sequence[Window], newest: Sequence[Row]
) -> list[Row]:
    """The flagged rows of failed windows that are too old to be among the newest rows."""
    oldest = newest[0].time or 0
    failed = {(*it.bounds, it.metric) for it in windows if it.status == "failing"}
    found: dict[tuple[object, ...], Row] = {}
    for start, end, metric in sorted(failed, reverse=True):
        for row in MonitoredSeries(tables, "", metric).rows(start, min(end, oldest)):
            if row.result and row.result.biased:
                found[row.time, metric, row.span_id, row.case.actual_output] = row
        if len(found) >= _MOST_ROWS:
            break
    numbered = enumerate(islice(found.values(), _MOST_ROWS), len(newest))
    return [row.model_copy(update={"index": index}) for index, row in numbered]


def _point(window: Window) -> TrendPoint:
    figures = (window.mean, window.applied, window.errored, window.setups)
    return TrendPoint(window.start, window.end, window.status, *figures)


def _gate(name: str, series: Sequence[Window]) -> Gate:
    window = next((item for item in reversed(series) if item.status != "no_data"), series[-1])
    passed = {"passing": True, "failing": False}.get(window.status)
    return Gate(name=name, passed=passed, detail=f"{window.period}: {window.detail}")


def _as_run(rows: Sequence[Row], *, is_monitored: bool) -> Run:
    """Production rows belong to no run, so each metric's info comes from its newest result."""
    newest = {row.metric: row.result for row in rows if row.result}
    metrics = tuple(
        MetricInfo.model_validate(newest[name], from_attributes=True).model_copy(
            update={"name": name}
        )
        if name in newest
        else MetricInfo(name=name, model="unknown")
        for name in sorted({row.metric for row in rows})
    )
    source = f"The newest {_MOST_ROWS:,} production rows" if len(rows) == _MOST_ROWS else None
    info = RunInfo(kind="production", name="Production", source=source, metrics=metrics)
    if is_monitored:  # each window's errors were checked against its own test's allowance
        info = info.model_copy(update={"max_error_rate": 1})
    return Run([row.model_copy(update={"index": index}) for index, row in enumerate(rows)], info)


def print_windows(out: Console, windows: Sequence[Window], *, name_metrics: bool) -> None:
    """Of a long list, print those that did not pass first, and then the newest."""
    in_order = sorted(windows, key=lambda window: window.start)
    rank = {"failing": 2, "error": 2, "passing": 1}
    by_priority = sorted(range(len(in_order)), key=lambda at: rank.get(in_order[at].status, 0))
    for window in (in_order[at] for at in sorted(by_priority[-_MOST_WINDOWS:])):
        revised = " Revised for late rows." * window.revised
        line = f"  {window.period}  {_name(window, name_metrics)}: {window.detail}{revised}"
        out.print(Text.assemble(_LABELS[window.status], safe(line)))
    if hidden := Counter(_words(in_order[at].status) for at in by_priority[:-_MOST_WINDOWS]):
        tally = ", ".join(f"{count:,} {status}" for status, count in hidden.most_common())
        out.print(f"and {counted(hidden.total(), 'more window')} ({tally}), which --report draws")


def print_states(out: Console, states: Sequence[State], *, name_metrics: bool) -> None:
    for state in states:
        out.print(
            Text.assemble(
                safe(f"{_name(state, name_metrics)}: "),
                (_words(state.status), _LABELS[state.status][1]),
                f". The next window is due at {state.next_due:%Y-%m-%d %H:%M:%S} UTC.",
            )
        )


def _name(item: Window | State, with_metric: bool) -> str:
    return f"{item.test} ({item.metric})" if with_metric else item.test


def _words(status: str) -> str:
    return status.replace("_", " ")
