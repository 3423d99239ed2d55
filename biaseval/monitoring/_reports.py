"""Monitored windows as data, on a terminal, and in the HTML report."""

import os
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from itertools import groupby

from rich.console import Console
from rich.text import Text

from biaseval._util.text import counted
from biaseval.errors import StoreError
from biaseval.monitoring._monitor import State
from biaseval.monitoring._windows import Window
from biaseval.reports._charts import Trend, TrendPoint
from biaseval.reports._html import write_report
from biaseval.reports._terminal import safe
from biaseval.results import MetricInfo
from biaseval.runs._rows import Row
from biaseval.runs._run import Gate, Run, RunInfo
from biaseval.store import Store
from biaseval.store._monitor_tables import MonitorTables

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


def stored_report(store: Store, path: str | os.PathLike[str]) -> None:
    """Write one page with the trend of every monitored test, and the newest production rows.

    Raises:
        StoreError: The store has no production rows or windows.
    """

    windows, rows = stored_windows(store), MonitorTables(store).newest_rows(_MOST_ROWS)
    if not windows and not rows:
        raise StoreError(
            f"{store.path} has no production rows to report on. Store some with "
            "biaseval.configure(store=...), or import a log with `biaseval monitor`."
        )
    has_several = len({window.metric for window in windows}) > 1
    trends, gates = [], []
    for (test, metric), group in groupby(windows, lambda window: (window.test, window.metric)):
        name, series = f"{test} ({metric})" if has_several else test, list(group)
        trends.append(Trend(name, _points(series), series[-1].definition.limit))
        gates.append(_gate(name, series))
    write_report(_as_run(rows).with_gates(gates), path, trend=trends)


def _points(series: Sequence[Window]) -> tuple[TrendPoint, ...]:
    """Leave out a long silence after an old log, which would take up most of the chart."""
    used = [at for at, window in enumerate(series, 1) if window.status != "no_data"]
    if used:
        last = series[used[-1] - 1].end
        if series[-1].end - last > max(last - series[0].start, _LONG_SILENCE):
            series = series[: used[-1]]
    return tuple(map(_point, series))


def _point(window: Window) -> TrendPoint:
    figures = (window.mean, window.applied, window.errored, window.setups)
    return TrendPoint(window.start, window.end, window.status, *figures)


def _gate(name: str, series: Sequence[Window]) -> Gate:
    window = next((item for item in reversed(series) if item.status != "no_data"), series[-1])
    passed = {"passing": True, "failing": False}.get(window.status)
    return Gate(name=name, passed=passed, detail=f"{window.period}: {window.detail}")


def _as_run(rows: Sequence[Row]) -> Run:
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
    # Each window's errors were already checked against its own test's allowance.
    info = RunInfo(
        kind="production", name="Production", source=source, metrics=metrics, max_error_rate=1
    )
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
