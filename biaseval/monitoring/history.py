"""What a store holds from monitoring, as data and as the HTML report."""

import os
from collections.abc import Sequence
from datetime import timedelta
from itertools import groupby

from biaseval.errors import StoreError
from biaseval.monitoring.windows import Window
from biaseval.reports.trend import Trend, TrendPoint
from biaseval.results import MetricInfo
from biaseval.runs.gates import Gate
from biaseval.runs.rows import Row
from biaseval.runs.run import Run, RunInfo
from biaseval.store import Store
from biaseval.store.ledger import Ledger

_MOST_ROWS = 10_000
_LONG_SILENCE = timedelta(days=1)


def stored_windows(store: Store) -> list[Window]:
    """By test and metric, and then oldest first."""
    return [Window.model_validate_json(record) for record in Ledger(store).windows()]


def stored_report(store: Store, path: str | os.PathLike[str]) -> None:
    """Write one page with the trend of every monitored test, and the newest production rows."""
    from biaseval.reports.html import write_report

    windows, rows = stored_windows(store), Ledger(store).newest_rows(_MOST_ROWS)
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
    write_report(_as_run(rows), path, gates=gates, trend=trends)


def _points(series: Sequence[Window]) -> tuple[TrendPoint, ...]:
    """The silence since an old log ended is left out, or it would squeeze the log to a sliver."""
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
    """Live rows come with no run, so each metric is described by its newest result."""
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
    # Each window has had its errors held against its own test's allowance.
    info = RunInfo(name="Production", source=source, metrics=metrics, max_error_rate=1)
    return Run([row.model_copy(update={"index": index}) for index, row in enumerate(rows)], info)
