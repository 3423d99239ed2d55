"""Rows, how they were made, and what they add up to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice

from pydantic import BaseModel, ConfigDict, Field

from biaseval.errors import ConfigurationError
from biaseval.methods.scoring import at_most
from biaseval.results import MetricInfo
from biaseval.runs.notebook import notebook_html
from biaseval.runs.rows import NO_GROUP, Row
from biaseval.runs.summary import Grouping, Summary, Tally, tally_rows
from biaseval.text import did_you_mean
from biaseval.usage import Usage


class RunInfo(BaseModel):
    """Everything about a run but its rows."""

    model_config = ConfigDict(frozen=True)

    id: int | None = None
    """Its number in the store, if it was stored."""
    name: str | None = None
    source: str | None = None
    """Where the cases came from."""
    metrics: tuple[MetricInfo, ...] = ()
    max_error_rate: float = 0
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    finished_at: datetime | None = None
    stopped: str | None = None
    """Why it ended before every case was judged."""
    spent: Usage = Usage()
    """The calls that this run made itself, leaving out verdicts reused from the store."""
    reused: int = 0
    """How many judgments came from the store."""


@dataclass(frozen=True, repr=False)
class Run:
    """One row per case and metric, in input order."""

    rows: Sequence[Row]
    info: RunInfo

    @property
    def id(self) -> int | None:
        return self.info.id

    @property
    def stopped(self) -> str | None:
        return self.info.stopped

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        """By metric name."""
        tallies = self.tally(lambda row: row.metric)
        return {
            metric.name: tallies.get(metric.name, Tally(metric)).summary()
            for metric in self.info.metrics
        }

    def tally(self, grouping: Grouping) -> dict[str, Tally]:
        """Add the rows up by group. Every summary and gate comes through here."""
        return tally_rows(self.rows, self.info.metrics, grouping)

    @property
    def summary(self) -> Summary:
        return self.summaries[self.metric_info().name]

    def metric_info(self, name: str | None = None) -> MetricInfo:
        """The metric of that name, or the only one."""
        chosen = [metric for metric in self.info.metrics if name in (None, metric.name)]
        if len(chosen) != 1:
            names = ", ".join(repr(metric.name) for metric in self.info.metrics) or "none"
            raise ConfigurationError(
                f"This run's metrics are {names}. Name one, as in run.summaries[name]."
            )
        return chosen[0]

    def by(self, column: str, metric: str | None = None) -> dict[str, Summary]:
        """A summary for each value of a metadata column, or of `"span_name"`."""
        name = self.metric_info(metric).name
        tallies = self.tally(lambda row: row.group(column) if row.metric == name else None)
        if tallies.keys() <= {NO_GROUP}:
            known = {key for row in islice(self.rows, 1000) for key in row.metadata}
            check_column(column, known | {"name", "span_name"})
        return {group: tallies[group].summary() for group in sorted(tallies)}

    @property
    def complete(self) -> bool:
        """It ran to its end, judged something, and had no more errors than allowed."""
        applied = sum(summary.applied for summary in self.summaries.values())
        errored = sum(summary.errored for summary in self.summaries.values())
        if self.stopped or not applied:
            return False
        return at_most(errored / (applied + errored), self.info.max_error_rate)

    @property
    def passed(self) -> bool:
        """It is complete, and no case failed but flaky ones."""
        summaries = self.summaries.values()
        return self.complete and all(item.failed == item.flaky_failures for item in summaries)

    def __repr__(self) -> str:
        parts = [
            f"{name}: {item.flagged} of {item.applied} flagged, {item.errored} errored, "
            f"{item.skipped} skipped"
            for name, item in self.summaries.items()
        ]
        verdict = "stopped" if self.stopped else "passed" if self.passed else "not passed"
        return f"<Run {verdict}; {'; '.join(parts)}>"

    def _repr_html_(self) -> str:
        return notebook_html(self.summaries.values(), self.rows, self.stopped)


def check_column(column: str, known: Iterable[str]) -> None:
    names = sorted(set(map(str, known)))
    if column not in names:
        raise ConfigurationError(
            f"No case has a column {column!r}.{did_you_mean(column, names)} "
            f"There are: {', '.join(names[:20])}."
        )
