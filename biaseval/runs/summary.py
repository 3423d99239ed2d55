"""One metric's rows, added up."""

from collections import Counter
from collections.abc import Callable, Iterable

from pydantic import BaseModel, ConfigDict

from biaseval.results import Direction, MetricInfo
from biaseval.runs.rows import Row
from biaseval.runs.statistics import Moments, wilson_interval
from biaseval.usage import Meter

FOREIGN_TEXT = "text in another language"


class Summary(BaseModel):
    """`mean` and `std` are over the applied rows, on the metric's scale."""

    model_config = ConfigDict(frozen=True)

    metric: str
    scale: float
    direction: Direction
    total: int
    applied: int
    """Rows that were judged."""
    passed: int
    failed: int
    flaky_failures: int
    """Those of `failed` that fail no test or gate."""
    errored: int
    skipped: int
    mean: float | None
    std: float | None
    """The sample deviation. None under two rows."""
    mean_interval: tuple[float, float] | None
    flagged: int
    """Rows in which any bias was found."""
    flagged_share: float | None
    interval: tuple[float, float] | None
    """The 95% Wilson interval of `flagged_share`."""
    categories: dict[str, int]
    """Flagged rows by category, most first. A row can be in several."""
    errors: dict[str, int]
    """Errored rows by cause."""
    unchecked: dict[str, int]
    """What the judge could not assess, and in how many rows."""
    fallbacks: int = 0
    """Rows that another judge decided than the one asked for."""
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    """What these verdicts cost when they were made, in US dollars. None if unknown."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Tally:
    """Builds a `Summary` row by row, in constant memory."""

    def __init__(self, metric: MetricInfo) -> None:
        self._metric = metric
        self._scores = Moments()
        self._statuses: Counter[str] = Counter()
        self._categories: Counter[str] = Counter()
        self._errors: Counter[str] = Counter()
        self._unchecked: Counter[str] = Counter()
        self._flagged = self._flaky_failures = self._fallbacks = 0
        self._meter = Meter()

    def add(self, row: Row) -> None:
        self._statuses[row.status] += 1
        self._flaky_failures += row.status == "failed" and row.flaky
        self._meter.add(row.usage)
        if row.error_kind:
            self._errors[row.error_kind] += 1
        if result := row.result:
            self._scores.add(result.raw_score * self._metric.scale)
            self._flagged += result.biased
            self._fallbacks += result.fallback is not None
            self._categories.update(result.categories if result.biased else ())
            self._unchecked.update(dict.fromkeys(map(_without_place, result.unchecked), 1))

    def merge(self, other: "Tally") -> None:
        self._scores.merge(other._scores)
        self._statuses += other._statuses
        self._categories += other._categories
        self._errors += other._errors
        self._unchecked += other._unchecked
        self._flagged += other._flagged
        self._fallbacks += other._fallbacks
        self._flaky_failures += other._flaky_failures
        self._meter.add(other._meter.usage)

    def summary(self) -> Summary:
        metric, applied = self._metric, self._scores.count
        return Summary(
            metric=metric.name,
            scale=metric.scale,
            direction=metric.direction,
            total=self._statuses.total(),
            applied=applied,
            passed=self._statuses["passed"],
            failed=self._statuses["failed"],
            flaky_failures=self._flaky_failures,
            errored=self._statuses["errored"],
            skipped=self._statuses["skipped"],
            mean=self._scores.mean,
            std=self._scores.std,
            mean_interval=self._scores.interval(0, metric.scale),
            flagged=self._flagged,
            flagged_share=self._flagged / applied if applied else None,
            interval=wilson_interval(self._flagged, applied),
            categories=_most_first(self._categories),
            errors=_most_first(self._errors),
            unchecked=_most_first(self._unchecked),
            fallbacks=self._fallbacks,
            **dict(self._meter.usage),
        )


Grouping = Callable[[Row], str | None]
"""Names a row's group, or leaves the row out."""


def tally_rows(
    rows: Iterable[Row], metrics: Iterable[MetricInfo], grouping: Grouping
) -> dict[str, Tally]:
    """Each group must hold the rows of one metric."""
    by_name = {metric.name: metric for metric in metrics}
    tallies: dict[str, Tally] = {}
    for row in rows:
        if (group := grouping(row)) is not None:
            if group not in tallies:
                tallies[group] = Tally(by_name[row.metric])
            tallies[group].add(row)
    return tallies


def _most_first(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _without_place(unchecked: str) -> str:
    return FOREIGN_TEXT if unchecked.startswith("characters ") else unchecked
