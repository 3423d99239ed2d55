"""What the charts need beyond a run's summaries, added up in one pass over its rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from biaseval.runs.rows import NO_GROUP, Row
from biaseval.runs.run import Run, check_column
from biaseval.runs.statistics import wilson_interval

BANDS = 10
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
class Group:
    name: str
    flagged: int
    applied: int
    errored: int
    skipped: int

    @property
    def share(self) -> float | None:
        return self.flagged / self.applied if self.applied else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return wilson_interval(self.flagged, self.applied)


@dataclass(frozen=True, slots=True)
class Breakdown:
    bands: list[Band]
    """Exactly no bias, then each tenth of the scale, up to and including its upper end."""
    groups: dict[str, list[Group]]
    """By column. Those surest to be flagged often come first, so one row can't top a chart."""
    partial: int


def verdict_of(row: Row) -> str:
    """One of "flagged", "clean", "errored" and "skipped"."""
    if row.result is None:
        return row.status
    return "flagged" if row.result.biased else "clean"


def break_down(run: Run, by: Sequence[str]) -> dict[str, Breakdown]:
    """By metric name. With no columns in `by`, a few that have few values are chosen."""
    counts = {metric.name: _Counts(by) for metric in run.info.metrics}
    known: set[str] = set()
    for row in run.rows:
        counts[row.metric].add(row)
        if not known.issuperset(by):
            known.update(("name", COMPONENT), row.metadata)
    for column in by if known else ():
        check_column(column, known)
    return {name: item.breakdown() for name, item in counts.items()}


class _Counts:
    def __init__(self, by: Sequence[str]) -> None:
        self._by = list(dict.fromkeys(by))
        self._verdicts: Counter[str] = Counter()
        self._bands: Counter[tuple[int, bool]] = Counter()
        self._columns: dict[str, defaultdict[str, Counter[str]]] = {}
        self._unfit: set[str] = set()
        self._partial = 0

    def add(self, row: Row) -> None:
        verdict = verdict_of(row)
        self._verdicts[verdict] += 1
        self._partial += row.partial
        if row.result:
            band = math.ceil(round(row.result.bias_level * BANDS, 9))
            self._bands[band, row.result.biased] += 1
        for column in self._by or self._candidates(row):
            values = self._columns.setdefault(column, defaultdict(Counter))
            if (value := row.group(column)) != NO_GROUP:
                values[value][verdict] += 1
            is_unwieldy = len(values) > _MOST_VALUES or len(value) > _LONGEST_VALUE
            if is_unwieldy and not self._by and column != COMPONENT:
                self._unfit.add(column)
                del self._columns[column]

    def _candidates(self, row: Row) -> Iterable[str]:
        if row.span_name:
            yield COMPONENT
        for column in row.metadata:
            has_room = len(self._columns) + len(self._unfit) < _MOST_CANDIDATES
            is_new = has_room and column not in self._unfit
            if (column in self._columns or is_new) and not (row.span_name and column == COMPONENT):
                yield column

    def breakdown(self) -> Breakdown:
        bands = [Band(self._bands[at, True], self._bands[at, False]) for at in range(BANDS + 1)]
        groups = {column: self._groups(column) for column in self._columns}
        if not self._by:
            # One group, or about one row in each, compares nothing.
            most = self._verdicts.total() / 2
            telling = [
                name for name in groups if name != COMPONENT and 1 < len(groups[name]) <= most
            ]
            chosen = [COMPONENT] * (COMPONENT in groups) + telling[:_MOST_CHOSEN]
            groups = {column: groups[column] for column in chosen}
        return Breakdown(bands, groups, self._partial)

    def _groups(self, column: str) -> list[Group]:
        values = dict(self._columns[column])
        rest = self._verdicts.copy()
        for verdicts in values.values():
            rest.subtract(verdicts)
        if rest.total():
            values[NO_GROUP] = rest
        groups = [
            Group(name, n["flagged"], n["flagged"] + n["clean"], n["errored"], n["skipped"])
            for name, n in values.items()
        ]
        return sorted(groups, key=lambda group: (-(group.interval or (-1,))[0], group.name))
