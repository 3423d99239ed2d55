"""Judges the windows that have come due, keeps each test's state, and sends what changed."""

import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from pydantic import BaseModel, ConfigDict

from biaseval.errors import ConfigurationError
from biaseval.monitoring.alerts import Alert, worst_quotes
from biaseval.monitoring.definition import BiasTest
from biaseval.monitoring.suite import Suite
from biaseval.monitoring.webhook import Webhook, WebhookError
from biaseval.monitoring.windows import Progress, Window, Windowing
from biaseval.runner.recording import checked_error_rate
from biaseval.runs.rows import INPUT_FAULT
from biaseval.store import Store
from biaseval.store.ledger import Ledger, Position, Series, Status
from biaseval.text import did_you_mean

# More changes than this, from an old log or a long outage, are sent as one message.
_MOST_ALERTS = 10
_REST_SECONDS = 60  # between rounds of tries at a webhook that is down


class State(BaseModel):
    """Where one test stands with one metric."""

    model_config = ConfigDict(frozen=True)

    test: str
    metric: str
    status: Status
    """That of the newest window with data."""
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
        self._ledger = Ledger(store)
        self._webhook = None if webhook is None else Webhook(webhook)
        self._metric = metric
        self._max_error_rate = checked_error_rate(max_error_rate)
        self._resting_until = float("-inf")
        self._columns_found: set[str] = set()

    def check(self, now: datetime | None = None) -> Check:
        """Judge every window that is due at `now` and has not been judged, then send alerts."""
        check = Check()
        with self._ledger.turn():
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
        stored = self._ledger.metrics()
        if self._metric is None or not stored:
            return stored
        if self._metric not in stored:
            raise ConfigurationError(
                f"No stored row has the metric {self._metric!r}."
                f"{did_you_mean(self._metric, stored)} There are: {', '.join(stored)}."
            )
        return [self._metric]

    def _check_columns(self, test: BiasTest, metrics: list[str], now: float) -> None:
        """A misspelt column would otherwise give windows without data for ever."""
        if test.name in self._columns_found or not test.unknown_columns(()):
            return
        every = [Series(self._ledger, test.name, metric) for metric in metrics]
        if any(_has_matched(test, series) for series in every):
            self._columns_found.add(test.name)
            return
        columns: set[str] = set()
        is_due = False
        for row in (row for series in every for row in series.rows(0, float("inf"))):
            if row.error_kind != INPUT_FAULT:
                is_due = is_due or (row.time or 0) < test.due(now)
            if not columns.issuperset(row.metadata):
                columns.update(row.metadata)
                if not test.unknown_columns(columns):
                    self._columns_found.add(test.name)
                    return
        if is_due:
            test.check_columns(columns, self._suite.source)

    def _advance(self, test: BiasTest, metric: str, now: float, check: Check) -> Progress | None:
        series = Series(self._ledger, test.name, metric)
        before = series.position()
        progress = Windowing(test, series, self._max_error_rate).advance(before, now)
        if progress is None:
            return None
        position = replace(
            before or Position(0, 0), judged_until=progress.judged_until, last_row=series.last_row
        )
        position, alerts = _follow_state(position, progress.news, series)
        if position != before:
            windows = (*progress.news, *progress.amended)
            series.save(
                position,
                ((window.bounds[0], window.model_dump_json()) for window in windows),
                (alert.model_dump_json() for alert in alerts),
            )
        check.windows += progress.news
        due = test.floor(position.judged_until) + test.window + test.delay
        check.states.append(
            State(
                test=test.name,
                metric=metric,
                status=position.state or "no_data",
                next_due=datetime.fromtimestamp(due, UTC),
            )
        )
        return progress

    def _deliver(self, test: str, metric: str, check: Check) -> None:
        """In order, and each is removed only once the webhook has taken it."""
        waiting = list(self._ledger.alerts(test, metric))
        while waiting and self._webhook and time.monotonic() >= self._resting_until:
            earlier = len(waiting) - 1 if len(waiting) > _MOST_ALERTS else 0
            number, record = waiting[earlier]
            try:
                self._webhook.send(Alert.model_validate_json(record).payload(earlier))
            except WebhookError as error:
                check.webhook_error = str(error)
                self._resting_until = time.monotonic() + _REST_SECONDS
                break
            self._ledger.remove_alerts(test, metric, up_to=number)
            del waiting[: earlier + 1]
            check.alerts_sent += 1
        check.alerts_waiting += len(waiting)


def _has_matched(test: BiasTest, series: Series) -> bool:
    """Whether these filters have picked rows before, which pruning may since have taken."""
    position = series.position()
    if position is None or position.state_from is None:
        return False
    window = Window.model_validate_json(series.window_at(position.state_from)[0])
    same = window.definition.subpopulation_filters == test.subpopulation_filters
    return same and bool(window.applied)


def _follow_state(
    position: Position, windows: list[Window], series: Series
) -> tuple[Position, list[Alert]]:
    """A window without data changes nothing, and nor does one older than the state itself."""
    alerts = []
    for window in windows:
        start, end = window.bounds
        is_past, is_failing = start < (position.state_from or start), window.status == "failing"
        # Bias that overturns a window is news even then. An old log's history is not.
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
