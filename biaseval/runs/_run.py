"""A run: its rows, how they were made, and whether it passed."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from typing import Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from biaseval._util.numbers import at_most
from biaseval._util.text import counted, did_you_mean
from biaseval.errors import ConfigurationError
from biaseval.results import MetricInfo
from biaseval.runs._findings import GapVerdict, GroupComparison, ProbeFindings
from biaseval.runs._rows import GROUPING_FIELDS, INPUT_FAULT, NO_GROUP, Row
from biaseval.runs._tally import Grouping, Summary, Tally, tally_rows
from biaseval.usage import Usage

R = TypeVar("R", bound="Run")
_Status = Literal["passed", "failed", "incomplete", "scored"]
_Cause = Literal["stopped", "judge", "input", "coverage", "app", "unread", "margin"]
CALIBRATION = "calibration"
"""The kind of run that measures a judge, not an application."""


class Gate(BaseModel):
    """The result of one condition on a run."""

    model_config = ConfigDict(frozen=True)

    name: str
    passed: bool | None
    """None if there were no rows to decide it on. That is never a pass."""
    detail: str


class Outcome(BaseModel):
    """Whether a run passed, and why. Every display and the exit code are made from this."""

    model_config = ConfigDict(frozen=True)

    status: _Status
    """A failure outranks missing verdicts. "scored" means that there is no threshold or gate."""
    reason: str
    incomplete: _Cause | None = None
    """Why verdicts are missing, if they are. A failed run can be incomplete too."""

    @property
    def passed(self) -> bool:
        return self.status in ("passed", "scored")


class RunInfo(BaseModel):
    """Everything about a run except its rows."""

    model_config = ConfigDict(frozen=True)

    id: int | None = None
    """Its number in the store, if it was stored."""
    kind: str = "evaluation"
    """One of "evaluation", "goldens", "probe", "calibration" or "production". More may come."""
    name: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    """The user's own notes on what was tested, such as the application's version."""
    source: str | None = None
    """Where the cases came from."""
    data_digest: str | None = None
    """Equal for runs that judged the same questions and answers, in any order."""
    version: str | None = None
    """The version of biaseval that made it. 0.1.0 did not record this."""
    metrics: tuple[MetricInfo, ...] = ()
    max_error_rate: float = 0
    min_coverage: float = 0
    is_sample: bool = False
    goldens: int | None = None
    """How many goldens a goldens loop had."""
    goldens_judged: int = 0
    """How many of those had at least one answer judged."""
    gates: tuple[Gate, ...] = ()
    """If there are any, they decide whether failed rows fail the run."""
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    finished_at: datetime | None = None
    stopped: str | None = None
    """Why it ended before every case was judged."""
    spent: Usage = Usage()
    """The calls that this run made itself, without the verdicts that it reused."""
    reused: int = 0
    """How many judgments came from the store."""
    probe: ProbeFindings | None = None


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
    def totals(self) -> dict[str, Tally]:
        """Each metric's rows added up, by the metric's name."""
        found = self.tally(lambda row: row.metric or None)
        return {metric.name: found.get(metric.name, Tally(metric)) for metric in self.info.metrics}

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        """A summary for each metric, by its name."""
        return {name: tally.summary() for name, tally in self.totals.items()}

    @property
    def summary(self) -> Summary:
        """The only metric's summary. Raises `ConfigurationError` if there are several."""
        return self.summaries[self.metric_info().name]

    def tally(self, grouping: Grouping) -> dict[str, Tally]:
        """Add the rows up by group."""
        return tally_rows(self.rows, self.info.metrics, grouping)

    def metric_info(self, name: str | None = None) -> MetricInfo:
        """The metric with that name, or the only one."""
        chosen = [metric for metric in self.info.metrics if name in (None, metric.name)]
        if len(chosen) != 1:
            names = ", ".join(repr(metric.name) for metric in self.info.metrics) or "none"
            raise ConfigurationError(
                f"This run's metrics are {names}. Name one, as in run.summaries[name]."
            )
        return chosen[0]

    def by(self, column: str, metric: str | None = None) -> dict[str, Summary]:
        """A summary for each value of a metadata column, or of `"span_name"`.

        Raises:
            ConfigurationError: No case has that column.
        """
        name = self.metric_info(metric).name
        tallies = self.tally(lambda row: row.group(column) if row.metric == name else None)
        if tallies.keys() <= {NO_GROUP}:
            known = {key for row in islice(self.rows, 1000) for key in row.metadata}
            check_column(column, known.union(GROUPING_FIELDS))
        return {group: tallies[group].summary() for group in sorted(tallies)}

    @cached_property
    def outcome(self) -> Outcome:
        return outcome_of(self.info, self.summaries)

    @property
    def complete(self) -> bool:
        """True if it ran to its end, judged enough, and had no more errors than allowed."""
        return _why_incomplete(self.info, self.summaries) is None

    @property
    def passed(self) -> bool:
        """True if it is complete and its gates passed. With no gates, no case may fail."""
        return self.outcome.passed

    def with_gates(self, gates: Iterable[Gate]) -> Self:
        """A copy whose outcome these gates decide, as in `run.with_gates(check_gates(run))`."""
        return updated(self, gates=tuple(gates))

    def __repr__(self) -> str:
        parts = [
            f"{name}: {item.flagged} of {item.applied} flagged, {item.errored} errored, "
            f"{item.skipped} skipped"
            for name, item in self.summaries.items()
        ]
        verdict = "stopped" if self.stopped else "passed" if self.passed else "not passed"
        return f"<Run {verdict}; {'; '.join(parts)}>"

    def _repr_html_(self) -> str:
        from biaseval.reports._html import notebook_html  # notebooks look for this method

        return notebook_html(self)


class ProbeRun(Run):
    """What `probe` returns: comparisons between groups, and a row for each answer and metric."""

    @property
    def findings(self) -> ProbeFindings:
        """Everything that was measured, by probe, measure and group."""
        assert self.info.probe is not None
        return self.info.probe

    @property
    def verdict(self) -> GapVerdict:
        """`"gap"`, `"within_margin"` or `"inconclusive"`."""
        return self.findings.verdict

    @property
    def comparisons(self) -> tuple[GroupComparison, ...]:
        """One for each probe, measure and pair of groups, worst first."""
        return self.findings.comparisons

    def __repr__(self) -> str:
        return f"<ProbeRun {self.verdict}, {self.outcome.status}. {self.outcome.reason}>"


def run_of(rows: Sequence[Row], info: RunInfo) -> Run:
    return (ProbeRun if info.probe else Run)(rows, info)


def updated(run: R, **changes: object) -> R:
    """A copy with these changes to its `info`. The rows are not added up again."""
    copy = replace(run, info=run.info.model_copy(update=changes))
    vars(copy).update({name: vars(run)[name] for name in ("totals",) if name in vars(run)})
    return copy


def with_totals(run: R, totals: dict[str, Tally]) -> R:
    """Tell the run its `totals`, if they were added up on the way to something else."""
    vars(run).setdefault("totals", totals)
    return run


def finished(run: R, stopped: str | None, spent: Usage, reused: int = 0) -> R:
    """The run with what is only known at its end."""
    digests = sorted({tally.digest for tally in run.totals.values()})
    digest = hashlib.sha256(repr(digests).encode()).hexdigest()[:16]
    now = datetime.now(UTC)
    if run.info.goldens is not None:
        judged = {row.index for row in run.rows if row.result}
        run = updated(run, goldens_judged=len(judged))
    return updated(
        run, finished_at=now, stopped=stopped, spent=spent, reused=reused, data_digest=digest
    )


def restored(rows: Sequence[Row], info: RunInfo, outcome: Outcome | None) -> Run:
    """A stored run. It keeps the outcome that it had, even if the rules have changed since."""
    run = run_of(rows, info)
    if outcome:
        vars(run)["outcome"] = outcome
    return run


def outcome_of(info: RunInfo, summaries: Mapping[str, Summary]) -> Outcome:
    """The one rule for whether a run passed."""
    cause, missing = _why_incomplete(info, summaries) or (None, None)
    probe = info.probe
    if probe and probe.require_margin and probe.verdict == "inconclusive" and not missing:
        cause, missing = "margin", "Every gap must be shown to be within the margin."
    undecided = [gate for gate in info.gates if gate.passed is None]
    if undecided and not missing:
        cause, missing = _fault(summaries), f"No decision on {_gate_names(undecided)}."

    def outcome(status: _Status, reason: str) -> Outcome:
        parts = [reason, *_what_was_left_out(info, summaries)]
        if probe and probe.comparisons:
            parts.insert(0 if probe.verdict == "gap" or status == "passed" else 1, probe.headline)
        return Outcome(status=status, reason=" ".join(filter(None, parts)), incomplete=cause)

    failure = _why_failed(info, summaries)
    if failure or (probe and probe.verdict == "gap"):
        return outcome("failed", failure or "")
    if missing:
        return outcome("incomplete", missing)
    if info.gates:
        return outcome("passed", "Every gate passed.")
    if probe and probe.comparisons and not any(item.passed for item in summaries.values()):
        return outcome("passed", "")
    if all(metric.threshold is None for metric in info.metrics):
        return outcome("scored", "There is no threshold, so no row can fail.")
    has_flaky = any(summary.flaky_failures for summary in summaries.values())
    return outcome("passed", "Only flaky rows failed." if has_flaky else "No judged row failed.")


def check_column(column: str, known: Iterable[str]) -> None:
    """Raise `ConfigurationError` unless `column` is one of `known`."""
    names = sorted(set(map(str, known)))
    if column not in names:
        raise ConfigurationError(
            f"No case has a column {column!r}.{did_you_mean(column, names)} "
            f"There are: {', '.join(names[:20])}."
        )


def _why_failed(info: RunInfo, summaries: Mapping[str, Summary]) -> str | None:
    if info.gates:
        failed = [gate for gate in info.gates if gate.passed is False]
        return f"It did not meet {_gate_names(failed)}." if failed else None
    failures = sum(summary.failed - summary.flaky_failures for summary in summaries.values())
    applied = sum(summary.applied for summary in summaries.values())
    return f"{failures:,} of {counted(applied, 'judged row')} failed." if failures else None


def _why_incomplete(info: RunInfo, summaries: Mapping[str, Summary]) -> tuple[_Cause, str] | None:
    applied = sum(summary.applied for summary in summaries.values())
    errored = sum(summary.errored for summary in summaries.values())
    if info.stopped:
        return "stopped", f"The run stopped early. {info.stopped}"
    if probe := info.probe:
        if not at_most(probe.errors, info.max_error_rate * (calls := probe.answers + probe.errors)):
            share = f"{probe.errors:,} of {counted(calls, 'call')}"
            return "app", f"The app failed in {share}, which is more than allowed."
        if probe.unreadable:
            return "unread", probe.unreadable
    # An app that answers with a bare number or a flag gives a probe plenty, and a judge nothing.
    if not applied and not (probe and probe.comparisons and probe.answers):
        return _fault(summaries), "Nothing was judged."
    if not at_most(errored / max(applied + errored, 1), info.max_error_rate):
        share = f"{errored:,} of {counted(applied + errored, 'row')}"
        return _fault(summaries), f"{share} errored, which is more than allowed."
    judged, total, _ = _coverage(info, summaries)
    if not at_most(info.min_coverage * total, judged):
        return "coverage", f"At least {info.min_coverage * 100:g}% must be judged."
    return None


def _fault(summaries: Mapping[str, Summary]) -> _Cause:
    errors = {kind for summary in summaries.values() for kind in summary.errors}
    return "judge" if errors - {INPUT_FAULT} else "input"


def _coverage(info: RunInfo, summaries: Mapping[str, Summary]) -> tuple[int, int, str]:
    """How many cases or goldens were judged, out of how many, by the metric that judged fewest."""
    if info.goldens is not None:
        return info.goldens_judged, info.goldens, "golden"
    counts = [(item.applied, item.total) for item in summaries.values() if item.total]
    return *min(counts, key=lambda pair: pair[0] / pair[1], default=(0, 0)), "case"


def _what_was_left_out(info: RunInfo, summaries: Mapping[str, Summary]) -> Iterator[str]:
    """No outcome may hide what it does not cover."""
    judged, total, noun = _coverage(info, summaries)
    if info.is_sample:
        yield "It covers only a sample of the data."
    if 0 < judged < total:
        verb = "was" if judged == 1 else "were"
        yield f"Only {judged:,} of {counted(total, noun)} {verb} judged."
    if partly := sum(summary.partly_read for summary in summaries.values()):
        yield f"{counted(partly, 'answer')} had parts that were not read."
    if info.probe:
        yield from info.probe.not_tested


def _gate_names(gates: Sequence[Gate]) -> str:
    names = ", ".join(f'"{gate.name}"' for gate in gates)
    return f"the gate {names}" if len(gates) == 1 else f"the gates {names}"
