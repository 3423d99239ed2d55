"""Cuts time into consecutive windows, and applies a test to the rows of each."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pydantic import BaseModel, ConfigDict

from biaseval._util.text import counted
from biaseval.monitoring._suite import BiasTest, gate_rule
from biaseval.results import MetricInfo
from biaseval.runs._gates import GateFigures, GateStatus
from biaseval.runs._rows import UNREADABLE, Row
from biaseval.runs._tally import tally_rows
from biaseval.store._lost_rows import LOST
from biaseval.store._monitor_tables import MonitoredSeries, SeriesPosition

# A longer stretch of empty windows is stored as one, or an old log would make thousands.
_MOST_EMPTY_WINDOWS = 24


class Window(BaseModel):
    """One test's verdict on one metric's rows, from `start` up to but not including `end`.

    Scores run from 0 (no bias) to 1, whatever the metric's scale and direction.
    """

    model_config = ConfigDict(frozen=True)

    mean: float | None = None
    std: float | None = None
    """The sample deviation. None with fewer than two rows."""
    applied: int = 0
    errored: int = 0
    """Rows with no verdict, and those in `unsorted`."""
    unsorted: int = 0
    """Judged rows with a value that a filter could not compare."""
    lost: int = 0
    """Rows that never reached the store. Any of them may have been biased."""
    flagged: int = 0
    flaky: int = 0
    """Judged rows that are marked flaky, which no gate counts."""
    setups: tuple[str, ...] = ()
    """Each judge, method and rubric that gave these scores."""
    test: str
    metric: str
    start: datetime
    end: datetime
    status: GateStatus
    detail: str
    revised: bool = False
    """Rows came after it was first judged, and it was measured again."""
    definition: BiasTest
    """The test as it was when the window was judged."""

    @property
    def bounds(self) -> tuple[int, int]:
        return int(self.start.timestamp()), int(self.end.timestamp())

    @property
    def period(self) -> str:
        clock = "%H:%M:%S" if self.start.second or self.end.second else "%H:%M"
        day = "" if self.start.date() == self.end.date() else "%Y-%m-%d "
        return f"{self.start:%Y-%m-%d {clock}} to {self.end:{day}{clock}} UTC"


@dataclass
class WindowUpdates:
    """The windows that one check of a series added or changed."""

    judged_until: int
    changed: list[Window] = field(default_factory=list)
    """Windows that are new, or whose status late rows have changed. Oldest first."""
    amended: list[Window] = field(default_factory=list)
    """Windows in which late rows changed only the figures."""
    late: int = 0
    too_late: int = 0
    """Late rows whose window was pruned."""


@dataclass(frozen=True)
class WindowJudge:
    """Applies one test to the windows of one series."""

    test: BiasTest
    series: MonitoredSeries
    max_error_rate: float

    def advance(self, position: SeriesPosition | None, now: float) -> WindowUpdates | None:
        """Judge what has come due since `position`. None if the series has never had a row."""
        first_start = self.series.first_start()
        if position is None or first_start is None:
            if (first_time := self.series.first_time()) is None:
                return None
            updates = WindowUpdates(self.test.floor(first_time))
        else:
            updates = WindowUpdates(position.judged_until)
            self._take_late_rows(self.series.late_times(position), first_start, updates)
        due = self.test.due(now)
        updates.changed += self._windows(self.test, updates.judged_until, due)
        updates.judged_until = max(updates.judged_until, due)
        return updates

    def _take_late_rows(self, times: list[float], first_start: int, updates: WindowUpdates) -> None:
        updates.late = len(times)
        if done := bisect_left(times, first_start):
            updates.changed += self._windows(self.test, self.test.floor(times[0]), first_start)
        while done < len(times):
            old, pruned = self.series.window_at(Window, times[done])
            count = bisect_left(times, old.bounds[1]) - done
            done += count
            if pruned:
                updates.too_late += count
                continue
            for window in self._windows(old.definition, *old.bounds):
                is_changed = window.status != old.status or (window.applied and not old.applied)
                revised = window.model_copy(update={"revised": True})
                (updates.changed if is_changed else updates.amended).append(revised)

    def _windows(self, test: BiasTest, start: int, end: int) -> Iterator[Window]:
        """The windows in a period. The first is short if the test's window length was edited."""
        rule = gate_rule(test, self.max_error_rate)
        metric = MetricInfo(name=self.series.metric, model="")  # production rows have no run

        def group_of(row: Row) -> str | None:  # no filter or error allowance applies to a lost row
            return LOST if row.error_kind == LOST else rule.group_of(row)

        while start < end:
            next_time = self.series.first_time(start)
            empty_until = end if next_time is None else min(test.floor(next_time), end)
            is_long_gap = empty_until - start > _MOST_EMPTY_WINDOWS * test.window
            stop = empty_until if is_long_gap else min(test.floor(start) + test.window, end)
            rows = map(_unread_as_errored, self.series.rows(start, stop))
            tallies = tally_rows(rows, [metric], group_of)
            figures = GateFigures(tallies, metric)
            status, detail = rule.decide(figures)
            if lost := tallies[LOST].statuses["errored"] if LOST in tallies else 0:
                status = "failing" if status == "failing" and figures.applied else "error"
                detail = f"The store lost {counted(lost, 'row')}. {detail}"
            yield Window(
                mean=figures.mean,
                std=figures.std,
                applied=figures.applied,
                errored=figures.errored,
                unsorted=figures.unsorted,
                lost=lost,
                flagged=figures.counted.flagged,
                flaky=figures.flaky,
                setups=figures.counted.setups,
                test=test.name,
                metric=self.series.metric,
                start=datetime.fromtimestamp(start, UTC),
                end=datetime.fromtimestamp(stop, UTC),
                status=status,
                detail=detail,
                definition=test,
            )
            start = stop


def _unread_as_errored(row: Row) -> Row:
    """Nobody reads a window's summary of skips, so unread words count against its error limit."""
    return row.model_copy(update={"status": "errored"}) if row.skip_reason == UNREADABLE else row
