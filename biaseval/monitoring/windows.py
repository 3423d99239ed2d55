"""Cuts time into back-to-back windows, and holds the rows of each against a test."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from biaseval.monitoring.definition import BiasTest
from biaseval.monitoring.measuring import Measured, decide, measure
from biaseval.store.ledger import Position, Series, Status

# A longer run of empty windows is kept as one, or an old log would make thousands.
_MOST_EMPTY_WINDOWS = 24


class Window(Measured):
    """One test's verdict on one metric's rows, from `start` up to but not including `end`."""

    test: str
    metric: str
    start: datetime
    end: datetime
    status: Status
    detail: str
    revised: bool = False
    """Rows came after it was first judged, and it was measured again."""
    definition: BiasTest
    """The test as it stood then."""

    @property
    def bounds(self) -> tuple[int, int]:
        return int(self.start.timestamp()), int(self.end.timestamp())

    @property
    def period(self) -> str:
        clock = "%H:%M:%S" if self.start.second or self.end.second else "%H:%M"
        day = "" if self.start.date() == self.end.date() else "%Y-%m-%d "
        return f"{self.start:%Y-%m-%d {clock}} to {self.end:{day}{clock}} UTC"


@dataclass
class Progress:
    """What one look at a series found."""

    judged_until: int
    news: list[Window] = field(default_factory=list)
    """Windows that are new, or whose status late rows have changed. Oldest first."""
    amended: list[Window] = field(default_factory=list)
    """Windows in which late rows changed only the figures."""
    late: int = 0
    too_late: int = 0
    """Late rows whose window was pruned."""


@dataclass(frozen=True)
class Windowing:
    test: BiasTest
    series: Series
    max_error_rate: float

    def advance(self, position: Position | None, now: float) -> Progress | None:
        """Judge what has come due since `position`. None if the series has never had a row."""
        first_start = self.series.first_start()
        if position is None or first_start is None:
            if (first_time := self.series.first_time()) is None:
                return None
            progress = Progress(self.test.floor(first_time))
        else:
            progress = Progress(position.judged_until)
            self._take_late_rows(self.series.late_times(position), first_start, progress)
        due = self.test.due(now)
        progress.news += self._windows(self.test, progress.judged_until, due)
        progress.judged_until = max(progress.judged_until, due)
        return progress

    def _take_late_rows(self, times: list[float], first_start: int, progress: Progress) -> None:
        progress.late = len(times)
        if done := bisect_left(times, first_start):
            progress.news += self._windows(self.test, self.test.floor(times[0]), first_start)
        while done < len(times):
            record, pruned = self.series.window_at(times[done])
            old = Window.model_validate_json(record)
            count = bisect_left(times, old.bounds[1]) - done
            done += count
            if pruned:
                progress.too_late += count
                continue
            for window in self._windows(old.definition, *old.bounds):
                is_news = window.status != old.status or (window.applied and not old.applied)
                revised = window.model_copy(update={"revised": True})
                (progress.news if is_news else progress.amended).append(revised)

    def _windows(self, test: BiasTest, start: int, end: int) -> Iterator[Window]:
        """`start` is off the grid if the window's length was edited. That window is short."""
        while start < end:
            next_time = self.series.first_time(start)
            empty_until = end if next_time is None else min(test.floor(next_time), end)
            is_long_gap = empty_until - start > _MOST_EMPTY_WINDOWS * test.window
            stop = empty_until if is_long_gap else min(test.floor(start) + test.window, end)
            measured = measure(test, self.series.rows(start, stop))
            status, detail = decide(test, measured, self.max_error_rate)
            yield Window(
                **dict(measured),
                test=test.name,
                metric=self.series.metric,
                start=datetime.fromtimestamp(start, UTC),
                end=datetime.fromtimestamp(stop, UTC),
                status=status,
                detail=detail,
                definition=test,
            )
            start = stop
