"""Judges the windows that are due, keeps each test's state, and sends alerts when it changes."""

import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from pydantic import BaseModel, ConfigDict

from biaseval._util.validation import Share, checked
from biaseval.monitoring._alerts import Alert, Webhook, WebhookError, worst_quotes
from biaseval.monitoring._suite import BiasTest, Suite
from biaseval.monitoring._windows import Window, WindowJudge, WindowUpdates
from biaseval.runs._gates import GateStatus
from biaseval.runs._rows import INPUT_FAULT
from biaseval.store import Store
from biaseval.store._lost_rows import LOST, collect_lost_rows
from biaseval.store._monitor_tables import MonitoredSeries, MonitorTables, SeriesPosition

# More changes than this, from an old log or a long outage, are sent as one message.
_MOST_ALERTS = 10
_WEBHOOK_PAUSE_SECONDS = 60  # between rounds of retries when a webhook is down


class State(BaseModel):
    """One test's current status for one metric."""

    model_config = ConfigDict(frozen=True)

    test: str
    metric: str
    status: GateStatus
    """The status of the newest window with data."""
    next_due: datetime


@dataclass
class Check:
    """What one call of `Monitor.check` did."""

    windows: list[Window] = field(default_factory=list)
    """Those judged for the first time, and those whose status late rows changed."""
    states: list[State] = field(default_factory=list)
    late_rows: int = 0
    too_late_rows: int = 0
    """Late rows that count in no window, because theirs was pruned."""
    alerts_sent: int = 0
    alerts_waiting: int = 0
    webhook_error: str | None = None


class Monitor:
    """Applies a suite's monitoring tests to the production rows in a store.

        with Store("bias.db") as store:
            check = Monitor(Suite.load("tests.json"), store).check()

    Args:
        webhook: The address that alerts are posted to. Without one they wait in the store.
        metric: Only the rows of this metric. By default each metric is tested by itself.
        max_error_rate: The share of a window's rows that may error, for tests with no
            `erroredRowCount` threshold.
    """

    def __init__(
        self,
        suite: Suite,
        store: Store,
        *,
        webhook: str | None = None,
        metric: str | None = None,
        max_error_rate: float = 0,
    ) -> None:
        self._suite = suite.monitored()
        self._store = store
        self._tables = MonitorTables(store)
        self._webhook = None if webhook is None else Webhook(webhook)
        self._metric = metric
        self._max_error_rate = checked("max_error_rate", max_error_rate, Share)
        self._paused_until = float("-inf")
        self._columns_found: set[str] = set()

    def check(self, now: datetime | None = None) -> Check:
        """Judge every window that is due at `now` and has not been judged, then send alerts."""
        check = Check()
        with self._tables.locked():
            collect_lost_rows(self._store)
            moment = time.time() if now is None else now.timestamp()
            metrics = self._metrics()
            for test in self._suite.tests:  # first, so that no window is stored and not returned
                self._check_columns(test, metrics, moment)
            for metric in metrics:
                found = [self._advance(test, metric, moment, check) for test in self._suite.tests]
                check.late_rows += max(item.late if item else 0 for item in found)
                check.too_late_rows += max(item.too_late if item else 0 for item in found)
            for metric in metrics:
                for test in self._suite.tests:
                    self._deliver(test.name, metric, check)
        return check

    def _metrics(self) -> list[str]:
        self._tables.check_metric(self._metric)
        return [metric for metric in self._tables.metrics() if self._metric in (None, metric)]

    def _check_columns(self, test: BiasTest, metrics: list[str], now: float) -> None:
        """Refuse a misspelt column, which would give windows without data for ever."""
        if test.name in self._columns_found or not test.unknown_columns(()):
            return
        every = [MonitoredSeries(self._tables, test.name, metric) for metric in metrics]
        if any(_has_matched(test, series) for series in every):
            self._columns_found.add(test.name)
            return
        columns: set[str] = set()
        is_due = False
        for row in (row for series in every for row in series.rows(0, float("inf"))):
            if row.error_kind not in (INPUT_FAULT, LOST):
                is_due = is_due or (row.time or 0) < test.due(now)
            if not columns.issuperset(row.metadata):
                columns.update(row.metadata)
                if not test.unknown_columns(columns):
                    self._columns_found.add(test.name)
                    return
        if is_due:
            test.check_columns(columns, self._suite.source)

    def _advance(
        self, test: BiasTest, metric: str, now: float, check: Check
    ) -> WindowUpdates | None:
        series = MonitoredSeries(self._tables, test.name, metric)
        before = series.position()
        updates = WindowJudge(test, series, self._max_error_rate).advance(before, now)
        if updates is None:
            return None
        position = replace(
            before or SeriesPosition(0, 0),
            judged_until=updates.judged_until,
            last_row=series.last_row,
        )
        position, alerts = _follow_state(position, updates.changed, series)
        if position != before:
            windows = (*updates.changed, *updates.amended)
            series.save(
                position,
                ((window.bounds[0], window.model_dump_json()) for window in windows),
                (alert.model_dump_json() for alert in alerts),
            )
        check.windows += updates.changed
        due = test.floor(position.judged_until) + test.window + test.delay
        check.states.append(
            State(
                test=test.name,
                metric=metric,
                status=position.state or "no_data",
                next_due=datetime.fromtimestamp(due, UTC),
            )
        )
        return updates

    def _deliver(self, test: str, metric: str, check: Check) -> None:
        """Send the waiting alerts in order. Each is removed only after the webhook accepts it."""
        waiting = list(self._tables.alerts(test, metric))
        while waiting and self._webhook and time.monotonic() >= self._paused_until:
            earlier = len(waiting) - 1 if len(waiting) > _MOST_ALERTS else 0
            number, record = waiting[earlier]
            try:
                self._webhook.send(self._tables.database.parse(Alert, record).payload(earlier))
            except WebhookError as error:
                check.webhook_error = str(error)
                self._paused_until = time.monotonic() + _WEBHOOK_PAUSE_SECONDS
                break
            self._tables.remove_alerts(test, metric, up_to=number)
            del waiting[: earlier + 1]
            check.alerts_sent += 1
        check.alerts_waiting += len(waiting)


def _has_matched(test: BiasTest, series: MonitoredSeries) -> bool:
    """True if these filters have matched rows before, even if those were pruned since."""
    position = series.position()
    if position is None or position.state_from is None:
        return False
    window = series.window_at(Window, position.state_from)[0]
    same = window.definition.subpopulation_filters == test.subpopulation_filters
    return same and bool(window.applied)


def _follow_state(
    position: SeriesPosition, windows: list[Window], series: MonitoredSeries
) -> tuple[SeriesPosition, list[Alert]]:
    """The new state and its alerts. Windows without data, or older ones, don't change the state."""
    alerts = []
    for window in windows:
        start, end = window.bounds
        is_past, is_failing = start < (position.state_from or start), window.status == "failing"
        # A past window alerts only if late rows made it fail, and not if an old log filled it.
        if window.status == "no_data" or (is_past and not (is_failing and window.revised)):
            continue
        if window.status != (position.state or "passing"):
            quotes = worst_quotes(window, series.rows(start, end)) if is_failing else ()
            alerts.append(
                Alert(previous=position.state, window=window, quotes=quotes, past=is_past)
            )
        if not is_past:
            position = replace(position, state=window.status, state_from=start)
    return position, alerts
