"""The figures behind the report's charts: scores, groups, and monitored tests over time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import groupby

from biaseval.results import MetricInfo
from biaseval.runs._gates import GateStatus
from biaseval.runs._rows import NO_GROUP, Row
from biaseval.runs._run import Run, check_column
from biaseval.runs._tally import BANDS, Summary, Tally

COMPONENT = "span_name"
_MOST_CHOSEN = 3
_MOST_VALUES = 12
_MOST_CANDIDATES = 50
_LONGEST_VALUE = 60


@dataclass(frozen=True, slots=True)
class Band:
    """The judged rows in one range of bias levels."""

    flagged: int
    clean: int

    @property
    def total(self) -> int:
        return self.flagged + self.clean


@dataclass(frozen=True, slots=True)
class Breakdown:
    """What one metric's charts show."""

    bands: list[Band]
    """Exactly no bias, then each tenth of the scale, up to and including its upper end."""
    groups: dict[str, list[tuple[str, Summary]]]
    """By column. They are ordered by the low end of the interval, so one row can't top a chart."""


def break_down(run: Run, by: Sequence[str]) -> dict[str, Breakdown]:
    """Each metric's charts, from one pass over the rows. With no `by`, it picks the columns."""
    tallies = {metric.name: _ColumnTallies(metric, by) for metric in run.info.metrics}
    known: set[str] = set()
    for row in run.rows:
        tallies[row.metric].add(row)
        if not known.issuperset(by):
            known.update(("name", COMPONENT), row.metadata)
    for column in by if known else ():
        check_column(column, known)
    return {name: item.breakdown() for name, item in tallies.items()}


class _ColumnTallies:
    """A tally for each value of each column that may be charted."""

    def __init__(self, metric: MetricInfo, by: Sequence[str]) -> None:
        self._new_tally = partial(Tally, metric)
        self._all = self._new_tally()
        self._is_chosen = bool(by)
        self._columns: dict[str, dict[str, Tally]] = {
            column: defaultdict(self._new_tally) for column in by
        }
        self._rejected: set[str] = set()

    def add(self, row: Row) -> None:
        if not self._is_chosen:
            self._add_columns(row)
        self._all.add(row)
        for column, tallies in list(self._columns.items()):
            tallies[value := row.group(column)].add(row)
            count = len(tallies) - (NO_GROUP in tallies)
            is_too_varied = count > _MOST_VALUES or len(value) > _LONGEST_VALUE
            if is_too_varied and not self._is_chosen and column != COMPONENT:
                self._rejected.add(column)
                del self._columns[column]

    def _add_columns(self, row: Row) -> None:
        for column in (COMPONENT, *row.metadata) if row.span_name else row.metadata:
            is_new = column not in self._columns and column not in self._rejected
            has_room = len(self._columns) + len(self._rejected) < _MOST_CANDIDATES
            if is_new and (has_room or column == COMPONENT):
                self._columns[column] = defaultdict(self._new_tally)
                if self._all.statuses:  # the earlier rows have no value in this column
                    self._columns[column][NO_GROUP].merge(self._all)

    def breakdown(self) -> Breakdown:
        counts = self._all.bands
        bands = [Band(counts[at, True], counts[at, False]) for at in range(BANDS + 1)]
        names = list(self._columns)
        if not self._is_chosen:
            # A single group compares nothing, and nor do groups of about one row each.
            most = self._all.statuses.total() / 2
            useful = [name for name in names if 1 < len(self._columns[name]) <= most]
            others = [name for name in useful if name != COMPONENT][:_MOST_CHOSEN]
            names = [COMPONENT] * (COMPONENT in names) + others
        return Breakdown(bands, {name: self._ranked(name) for name in names})

    def _ranked(self, column: str) -> list[tuple[str, Summary]]:
        groups = [(value, tally.summary()) for value, tally in self._columns[column].items()]
        return sorted(groups, key=lambda group: (-(group[1].interval or (-1,))[0], group[0]))


@dataclass(frozen=True, slots=True)
class TrendPoint:
    """One window, from `start` up to `end`, both aware and in UTC."""

    start: datetime
    end: datetime
    status: GateStatus
    mean: float | None
    """From 0, no bias, to 1. None if nothing was judged."""
    applied: int
    errored: int
    setups: tuple[str, ...]
    """A label for each judge and rubric version that gave verdicts in this window."""


@dataclass(frozen=True, slots=True)
class Trend:
    """One monitored test over time, for `write_report(trend=...)`."""

    name: str
    points: tuple[TrendPoint, ...]
    limit: float | None
    """The threshold on the mean, if the test has one."""


@dataclass(frozen=True, slots=True)
class PlacedPoint:
    point: TrendPoint
    left: float
    right: float

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2


@dataclass(frozen=True, slots=True)
class Timeline:
    """A trend, placed on a time axis that runs from 0 to 1."""

    trend: Trend
    windows: list[PlacedPoint]
    """Oldest first."""
    lines: list[list[tuple[float, float]]]
    """The means. A window without one breaks the line, which would otherwise invent data."""
    spells: list[tuple[str, float, float]]
    """Each stretch of one status, with its left and right ends."""
    changes: list[PlacedPoint]
    """Where the judges and rubrics differ from those of the last window that had any."""


def lay_out(trend: Trend) -> Timeline:
    points = sorted(trend.points, key=lambda point: point.start)

    def place(moment: datetime) -> float:
        whole = points[-1].end - points[0].start
        return (moment - points[0].start) / whole if whole else 0.5

    windows = [PlacedPoint(point, place(point.start), place(point.end)) for point in points]
    lines, spells = [], []
    for stretch in _unbroken(windows):
        for _, group in groupby(stretch, lambda window: window.point.mean is None):
            if line := [(w.middle, w.point.mean) for w in group if w.point.mean is not None]:
                lines.append(line)
        for status, group in groupby(stretch, lambda window: window.point.status):
            spell = list(group)
            spells.append((str(status), spell[0].left, spell[-1].right))
    judged = (window for window in windows if window.point.setups)
    eras = [next(era) for _, era in groupby(judged, lambda window: set(window.point.setups))]
    return Timeline(trend, windows, lines, spells, changes=eras[1:])


def _unbroken(windows: list[PlacedPoint]) -> list[list[PlacedPoint]]:
    stretches: list[list[PlacedPoint]] = []
    for window in windows:
        if not stretches or window.point.start > stretches[-1][-1].point.end:
            stretches.append([])
        stretches[-1].append(window)
    return stretches
