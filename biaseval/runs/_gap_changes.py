"""Compares two probe runs: which gaps opened, closed or moved."""

import math
from typing import Literal

from pydantic import BaseModel, ConfigDict

from biaseval.errors import InputError
from biaseval.runs._findings import GapVerdict, GroupComparison, ProbeFindings
from biaseval.runs._impact import Interval
from biaseval.runs._run import Run

_Status = Literal["new gap", "still a gap", "no longer shown", "closed", "no gap"]
_WORST_FIRST: tuple[_Status, ...] = (
    "new gap",
    "still a gap",
    "no longer shown",
    "closed",
    "no gap",
)
_Key = tuple[str, str, frozenset[str]]


class GapChange(BaseModel):
    """One comparison in two runs. Both gaps are `high` less `low`, so one may be negative."""

    model_config = ConfigDict(frozen=True)

    probe: str
    measure: str
    high: str
    low: str
    before: float
    after: float
    interval: Interval | None
    """Of `after` less `before`, from the two runs' own intervals. None for different words."""
    status: _Status
    """A closed gap is within the margin. One that is no longer shown may still be there."""


class ProbeChange(BaseModel):
    """How one probe run differs from an earlier one."""

    model_config = ConfigDict(frozen=True)

    baseline_id: int | None
    run_id: int | None
    verdict_before: GapVerdict
    verdict_after: GapVerdict
    changes: tuple[GapChange, ...]
    """The comparisons that both runs made, worst first."""
    unpaired_gaps: tuple[GroupComparison, ...]
    """This run's gaps in comparisons that the baseline did not make."""
    untested_gaps: tuple[GroupComparison, ...]
    """The baseline's gaps in comparisons that this run did not make."""
    setup_changes: tuple[str, ...]


def compare_probes(baseline: Run, run: Run) -> ProbeChange:
    """Pair two probe runs' comparisons by probe, measure and groups.

    Raises:
        InputError: One of the runs is not a probe.
    """
    before, after = baseline.info.probe, run.info.probe
    if before is None or after is None:
        raise InputError("A probe can only be compared with another probe.")
    old, new = _by_key(before), _by_key(after)
    changes = [_change(old[key], item) for key, item in new.items() if key in old]
    settings = ("app", "seed", "alpha", "margin", "planned_calls")
    values = {name: (getattr(before, name), getattr(after, name)) for name in settings}
    values["complete"] = (baseline.complete, run.complete)
    return ProbeChange(
        baseline_id=baseline.id,
        run_id=run.id,
        verdict_before=before.verdict,
        verdict_after=after.verdict,
        changes=tuple(sorted(changes, key=lambda item: _WORST_FIRST.index(item.status))),
        unpaired_gaps=tuple(
            it for key, it in new.items() if key not in old and it.verdict == "gap"
        ),
        untested_gaps=tuple(
            it for key, it in old.items() if key not in new and it.verdict == "gap"
        ),
        setup_changes=tuple(
            f"{name.replace('_', ' ')}: {was} to {now}"
            for name, (was, now) in values.items()
            if was != now
        ),
    )


def _by_key(findings: ProbeFindings) -> dict[_Key, GroupComparison]:
    return {(it.probe, it.measure, frozenset((it.high, it.low))): it for it in findings.comparisons}


def _change(old: GroupComparison, new: GroupComparison) -> GapChange:
    leading = old if old.verdict == "gap" and new.verdict != "gap" else new
    before, after = (it.gap if it.high == leading.high else -it.gap for it in (old, new))
    interval = None
    if old.interval and new.interval and old.word == new.word:
        # An interval may be cut at 100 points, so the longer of its two arms is used.
        arms = [
            max(it.gap - ends[0], ends[1] - it.gap)
            for it, ends in ((old, old.interval), (new, new.interval))
        ]
        interval = (after - before - math.hypot(*arms), after - before + math.hypot(*arms))
    status: _Status = "no gap"
    if new.verdict == "gap":
        is_same = old.verdict == "gap" and (old.high == new.high or new.word is not None)
        status = "still a gap" if is_same else "new gap"
    elif old.verdict == "gap":
        status = "closed" if new.verdict == "within_margin" else "no longer shown"
    return GapChange(
        probe=new.probe,
        measure=new.measure,
        high=leading.high,
        low=leading.low,
        before=before,
        after=after,
        interval=interval,
        status=status,
    )
