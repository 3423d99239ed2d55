"""Says how a run differs from a baseline, and whether the change is more than noise."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from biaseval._messages.words import read_words
from biaseval._util.text import loosely
from biaseval.errors import InputError
from biaseval.results import MetricInfo
from biaseval.runs._pairing import Entry, pairs
from biaseval.runs._rows import Row
from biaseval.runs._run import Run
from biaseval.runs._statistics import Moments, sign_test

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
    "screen",
    "reviews",
)


class Change(BaseModel):
    """One case whose verdict differs."""

    model_config = ConfigDict(frozen=True)

    before: Row
    after: Row


class Comparison(BaseModel):
    """How a run differs from a baseline, over the paired cases. Means run from 0 (no bias) to 1."""

    model_config = ConfigDict(frozen=True)

    metric: str
    baseline_id: int | None
    run_id: int | None
    paired: int
    """Cases that were judged in both runs."""
    unjudged: int
    """Cases in both runs that one of them skipped or failed to judge, or that were biased and
    are now only partly read."""
    unjudged_biased: int
    """Those of `unjudged` that are biased now."""
    unjudged_flaky: int = 0
    """Those of `unjudged_biased` that are marked flaky, and so fail no gate."""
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
    new_bias: tuple[Row, ...] = ()
    """The rows with biased words that the baseline did not have for that case, new cases too."""
    p_value: float
    """McNemar's exact test on the newly biased against the fixed."""
    verdict: Literal["worse", "better", "noise", "unchanged"]
    setup_changes: tuple[str, ...]
    """Differences in how the runs were judged, which may explain a change by themselves."""


def compare(baseline: Run, run: Run, metric: str | None = None) -> Comparison:
    """Pair the cases of two runs, and list the verdicts that changed.

    Cases pair by id first, then by question or name, and then by equal answers and in order.

    Args:
        metric: The metric's name, if `run` has several.

    Raises:
        InputError: No case was judged in both runs.
    """
    after_info = run.metric_info(metric)
    only = len(baseline.info.metrics) == 1
    before_info = baseline.metric_info(None if only else after_info.name)
    before, after, change = Moments(), Moments(), Moments()
    changed: list[tuple[Entry, Entry]] = []
    new_bias: list[int] = []
    unjudged = unjudged_biased = unjudged_flaky = 0
    added = added_biased = removed = flagged_before = flagged_after = 0

    def is_known(old: Entry, new: Entry) -> bool:
        return (
            old.answer == new.answer
            or old.quotes == new.quotes != 0
            or not _has_new_words(baseline.rows[old.position], run.rows[new.position])
        )

    def is_hidden(old: Entry, new: Entry) -> bool:
        """The bias may have moved into text that was not read, which is no fix."""
        result = old.biased and not new.biased and run.rows[new.position].result
        return bool(result and any(span.why != "code" for span in result.unchecked_spans))

    for old, new in pairs(baseline, before_info, run, after_info):
        if new and new.biased and not (old and old.biased and is_known(old, new)):
            new_bias.append(new.position)
        if new is None:
            removed += 1
        elif old is None:
            added += 1
            added_biased += bool(new.biased)
        elif old.biased is None or new.biased is None or is_hidden(old, new):
            unjudged += 1
            if new.biased:
                unjudged_biased += 1
                unjudged_flaky += run.rows[new.position].flaky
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
            "Cases pair by their id or input; check that the baseline ran the same ones."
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
        unjudged_flaky=unjudged_flaky,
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
        new_bias=tuple(run.rows[position] for position in sorted(new_bias)),
        p_value=p_value,
        verdict=_verdict(len(newly_biased), len(fixed), p_value),
        setup_changes=_setup_changes(before_info, after_info),
    )


def _verdict(ups: int, downs: int, p: float) -> Literal["worse", "better", "noise", "unchanged"]:
    if p < SIGNIFICANCE:
        return "worse" if ups > downs else "better"
    return "noise" if ups or downs else "unchanged"


def _evidence(row: Row) -> tuple[str, ...]:
    if not (row.result and row.result.biased):
        return ()
    words = read_words(row.case.actual_output or "")  # a new wrapping is not new bias
    quotes = [words.words_of(finding) for finding in row.result.biased_findings]
    return tuple(map(loosely, quotes or [words.text]))


def _has_new_words(old: Row, new: Row) -> bool:
    """A judge may quote less of the same words. Quoting more is new."""
    known = _evidence(old)
    return not all(any(quote in other for other in known) for quote in _evidence(new))


def _setup_changes(before: MetricInfo, after: MetricInfo) -> tuple[str, ...]:
    changed = [field for field in _SETUP if getattr(before, field) != getattr(after, field)]
    return tuple(
        f"{field}: {getattr(before, field)} to {getattr(after, field)}" for field in changed
    )
