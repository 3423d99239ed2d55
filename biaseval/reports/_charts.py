"""The figures behind the report's charts: scores, groups, and monitored tests over time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from biaseval.results import MetricInfo
from biaseval.runs._gates import GateStatus
from biaseval.runs._rows import GROUPING_FIELDS, NO_GROUP, Row
from biaseval.runs._run import check_column
from biaseval.runs._statistics import wilson_interval
from biaseval.runs._tally import BANDS, Tally

COMPONENT = "span_name"
_MOST_CHOSEN = 3
_MOST_VALUES = 12
_MOST_CANDIDATES = 50
LONGEST_CHARTED = 60


@dataclass(frozen=True, slots=True)
class Band:
    """The judged rows in one range of bias levels."""

    flagged: int
    clean: int

    @property
    def total(self) -> int:
        return self.flagged + self.clean


@dataclass(frozen=True, slots=True)
class Group:
    """The rows that have one value in a column."""

    flagged: int = 0
    clean: int = 0
    errored: int = 0
    skipped: int = 0

    @property
    def applied(self) -> int:
        return self.flagged + self.clean

    @property
    def flagged_share(self) -> float | None:
        return self.flagged / self.applied if self.applied else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return wilson_interval(self.flagged, self.applied)


@dataclass(frozen=True, slots=True)
class Breakdown:
    """What one metric's charts show."""

    bands: list[Band]
    """Exactly no bias, then each tenth of the scale, up to and including its upper end."""
    groups: dict[str, list[tuple[str, Group]]]
    """By column. They are ordered by the low end of the interval, so one row can't top a chart."""
    left_out: list[str]
    """Columns that vary, but have no chart, when none was asked for by name."""


class Breakdowns:
    """Gathers each metric's charts and totals from the rows. With no `by`, it picks the columns."""

    def __init__(self, metrics: Iterable[MetricInfo], by: Sequence[str]) -> None:
        self._by = by
        self._counts = {metric.name: _ColumnCounts(metric, by) for metric in metrics}
        self.totals = {name: counts.total for name, counts in self._counts.items()}

    def counting(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The same rows, so that one pass over a large run serves the list of cases too."""
        known: set[str] = set()
        for row in rows:
            if row.metric:
                self._counts[row.metric].add(row)
                if self._by and not known.issuperset(self._by):
                    known.update(GROUPING_FIELDS, row.metadata)
            yield row
        for column in self._by if known else ():
            check_column(column, known)

    def by_metric(self) -> dict[str, Breakdown]:
        return {name: counts.breakdown() for name, counts in self._counts.items()}


class _ColumnCounts:
    """The outcomes for each value of each column that may be charted."""

    def __init__(self, metric: MetricInfo, by: Sequence[str]) -> None:
        self.total = Tally(metric)
        self._is_chosen = bool(by)
        self._outcomes: Counter[str] = Counter()
        self._columns: dict[str, dict[str, Counter[str]]] = {
            column: defaultdict(Counter) for column in by
        }
        self._rejected: set[str] = set()

    def add(self, row: Row) -> None:
        metadata = row.metadata
        if not self._is_chosen:
            self._add_columns((COMPONENT, *metadata) if row.span_name else metadata)
        outcome = ("flagged" if row.result.biased else "clean") if row.result else row.status
        self.total.add(row)
        self._outcomes[outcome] += 1
        for column, groups in list(self._columns.items()):
            is_new = (value := row.group(column)) not in groups
            groups[value][outcome] += 1
            if is_new and not self._is_chosen and column != COMPONENT:
                is_many = len(groups) - (NO_GROUP in groups) > _MOST_VALUES
                if (
                    is_many
                    or len(value) > LONGEST_CHARTED
                    or isinstance(metadata.get(column), list)
                ):
                    self._rejected.add(column)
                    del self._columns[column]

    def _add_columns(self, columns: Iterable[str]) -> None:
        for column in columns:
            if column in self._columns or column in self._rejected:
                continue
            if len(self._columns) + len(self._rejected) < _MOST_CANDIDATES or column == COMPONENT:
                self._columns[column] = defaultdict(Counter)
                if self._outcomes:  # the earlier rows have no value in this column
                    self._columns[column][NO_GROUP] = self._outcomes.copy()

    def breakdown(self) -> Breakdown:
        counts = self.total.bands
        bands = [Band(counts[at, True], counts[at, False]) for at in range(BANDS + 1)]
        names, left_out = list(self._columns), []
        if not self._is_chosen:
            # A single group compares nothing, and nor do groups of about one row each.
            most = self._outcomes.total() / 2
            useful = [name for name in names if 1 < len(self._columns[name]) <= most]
            others = [name for name in useful if name != COMPONENT][:_MOST_CHOSEN]
            names = [COMPONENT] * (COMPONENT in names) + others
            varied = [name for name, values in self._columns.items() if len(values) > 1]
            left_out = sorted(self._rejected.union(varied).difference(names))
        return Breakdown(bands, {name: self._ranked(name) for name in names}, left_out)

    def _ranked(self, column: str) -> list[tuple[str, Group]]:
        groups = [(value, Group(**counts)) for value, counts in self._columns[column].items()]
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
    metric: str | None = None
    """Whose rows a window lists, if the page has several metrics."""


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
