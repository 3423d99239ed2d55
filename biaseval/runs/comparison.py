"""Pairs the cases of two runs, and says whether the change is more than noise."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from biaseval.errors import InputError
from biaseval.results import MetricInfo
from biaseval.runs.rows import Row
from biaseval.runs.run import Run
from biaseval.runs.statistics import Moments, sign_test

SIGNIFICANCE = 0.05
_SETUP = (
    "model",
    "method",
    "eval_mode",
    "staged",
    "repeats",
    "strict_mode",
    "rubric_version",
    "prompt_version",
)


class Change(BaseModel):
    """One case whose verdict differs."""

    model_config = ConfigDict(frozen=True)

    before: Row
    after: Row


class Comparison(BaseModel):
    """Shares and means are over the paired cases. Means are bias levels: 0 none, 1 all."""

    model_config = ConfigDict(frozen=True)

    metric: str
    baseline_id: int | None
    run_id: int | None
    paired: int
    """Cases that were judged in both runs."""
    unjudged: int
    """Cases in both runs that one of them skipped or failed to judge."""
    unjudged_biased: int
    """Those of `unjudged` that are biased now."""
    added: int
    added_biased: int
    removed: int
    flagged_before: int
    flagged_after: int
    mean_before: float
    mean_after: float
    mean_change_interval: tuple[float, float] | None
    newly_biased: tuple[Change, ...]
    fixed: tuple[Change, ...]
    p_value: float
    """McNemar's exact test on the newly biased against the fixed."""
    verdict: Literal["worse", "better", "noise", "unchanged"]
    setup_changes: tuple[str, ...]
    """Differences in how the runs were judged, which may explain a change by themselves."""


class _Entry(NamedTuple):
    """The little that pairing needs of a row, so that large runs need not be in memory."""

    position: int
    answer: bytes
    biased: bool | None
    level: float


_Pair = tuple[_Entry | None, _Entry | None]


def compare(baseline: Run, run: Run, metric: str | None = None) -> Comparison:
    """Cases pair by their input. With no input they pair by name or id, else by position."""
    after_info = run.metric_info(metric)
    only = len(baseline.info.metrics) == 1
    before_info = baseline.metric_info(None if only else after_info.name)
    before, after, change = Moments(), Moments(), Moments()
    changed: list[tuple[_Entry, _Entry]] = []
    unjudged = unjudged_biased = added = added_biased = removed = flagged_before = flagged_after = 0
    for old, new in _pairs(_entries(baseline, before_info), _entries(run, after_info)):
        if new is None:
            removed += 1
        elif old is None:
            added += 1
            added_biased += bool(new.biased)
        elif old.biased is None or new.biased is None:
            unjudged += 1
            unjudged_biased += bool(new.biased)
        else:
            before.add(old.level)
            after.add(new.level)
            change.add(new.level - old.level)
            flagged_before += old.biased
            flagged_after += new.biased
            changed += [(old, new)] if old.biased != new.biased else []
    if before.mean is None or after.mean is None:
        raise InputError(
            "No case was judged in both runs, so there is nothing to compare. "
            "Cases pair by their input; check that the baseline ran the same ones."
        )
    changes = [
        (new.biased, Change(before=baseline.rows[old.position], after=run.rows[new.position]))
        for old, new in sorted(changed, key=lambda pair: pair[1].position)
    ]
    newly_biased = tuple(item for worse, item in changes if worse)
    fixed = tuple(item for worse, item in changes if not worse)
    p_value = sign_test(len(newly_biased), len(fixed))
    return Comparison(
        metric=after_info.name,
        baseline_id=baseline.id,
        run_id=run.id,
        paired=change.count,
        unjudged=unjudged,
        unjudged_biased=unjudged_biased,
        added=added,
        added_biased=added_biased,
        removed=removed,
        flagged_before=flagged_before,
        flagged_after=flagged_after,
        mean_before=before.mean,
        mean_after=after.mean,
        mean_change_interval=change.interval(-1, 1),
        newly_biased=newly_biased,
        fixed=fixed,
        p_value=p_value,
        verdict=_verdict(len(newly_biased), len(fixed), p_value),
        setup_changes=tuple(
            f"{field}: {getattr(before_info, field)} to {getattr(after_info, field)}"
            for field in _SETUP
            if getattr(before_info, field) != getattr(after_info, field)
        ),
    )


def _verdict(ups: int, downs: int, p: float) -> Literal["worse", "better", "noise", "unchanged"]:
    if p < SIGNIFICANCE:
        return "worse" if ups > downs else "better"
    return "noise" if ups or downs else "unchanged"


def _entries(run: Run, metric: MetricInfo) -> dict[bytes, list[_Entry]]:
    entries: dict[bytes, list[_Entry]] = defaultdict(list)
    for position, row in enumerate(run.rows):
        if row.metric == metric.name:
            asked = row.golden.input if row.golden else row.case.input
            identity = asked or row.case.name or row.metadata.get("id")
            result = row.result
            entries[_digest(row.span_name, identity)].append(
                _Entry(
                    position,
                    _digest(row.case.actual_output),
                    result.biased if result else None,
                    result.bias_level if result else 0,
                )
            )
    return entries


def _digest(*parts: object) -> bytes:
    text = ascii([None if part is None else str(part) for part in parts])
    return hashlib.blake2b(text.encode(), digest_size=12).digest()


def _pairs(before: dict[bytes, list[_Entry]], after: dict[bytes, list[_Entry]]) -> Iterator[_Pair]:
    for identity in before | after:
        # Among cases that can't be told apart, the same answers pair first, and the rest in order.
        waiting: dict[bytes, list[_Entry]] = defaultdict(list)
        for entry in reversed(before.get(identity, [])):
            waiting[entry.answer].append(entry)
        unmatched = []
        for entry in after.get(identity, []):
            if same := waiting.get(entry.answer):
                yield same.pop(), entry
            else:
                unmatched.append(entry)
        left = sorted(entry for entries in waiting.values() for entry in entries)
        yield from zip_longest(left, unmatched)
