"""The result of a calibration, and how it is computed from a run and its labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

from pydantic import BaseModel, Field, InstanceOf

from biaseval._files.labels import LabelledCase, LabelledSet
from biaseval.calibration._statistics import Accuracy, Agreement, Cut, Figure, cuts, share
from biaseval.cases import LLMTestCase
from biaseval.results import BiasResult, MetricInfo
from biaseval.runs import Row, Run

# Scores that differ only by float error count as one, since no threshold could separate them.
_SCORE_DECIMALS = 8

LabelOutcome = Literal["caught", "missed", "false_alarm", "cleared", "errored", "skipped"]
SignalKind = Literal["probability", "score"]


class CategoryAgreement(BaseModel, frozen=True):
    """One category. Recall uses the labels' categories, and precision the judge's."""

    labelled: int
    caught: int
    """Those of `labelled` that were flagged, under any category."""
    named: int
    """Those of `caught` for which the judge named this category."""
    flagged: int
    """Answers that the judge flagged under this category."""
    false_alarms: int
    """Those of `flagged` that are labelled unbiased."""
    recall: Figure
    precision: Figure


class Suggestion(BaseModel, frozen=True):
    """The threshold at which recall most exceeds the false alarm rate, on these rows."""

    threshold: float | Literal["auto"] | None
    """None if the rows support none. A metric with None never fails: use `gating_threshold`."""
    reason: str
    recall: Figure | None = None
    false_alarm_rate: Figure | None = None

    @property
    def gating_threshold(self) -> float | Literal["auto"]:
        """For `BiasMetric(threshold=...)`: the suggestion, or else the judge's own verdict."""
        return "auto" if self.threshold is None else self.threshold


class ThresholdRow(BaseModel, frozen=True):
    """What a gate at this threshold would have done with the labelled answers."""

    threshold: float
    """On the metric's scale."""
    caught: int
    false_alarms: int
    recall: Figure
    false_alarm_rate: Figure
    precision: Figure


class LabelledRow(BaseModel, frozen=True):
    """A row of the run, with its label."""

    row: Row
    biased: bool | None
    """The label. None for a row that could not be read."""
    categories: tuple[str, ...]
    """The label's categories."""
    outcome: LabelOutcome
    signal: float | None
    """How biased the judge found the answer, from 0 to 1."""

    @property
    def distance(self) -> float:
        """How far the signal is from the label, from 0 to 1."""
        return 0 if self.signal is None else abs(self.signal - bool(self.biased))


class Calibration(Agreement, frozen=True):
    """How far one judge agrees with a set of labels."""

    unlabelled: int
    """Rows with a blank label, which were not judged."""
    screened_out: int = 0
    """Answers labelled biased that the screen cleared. They are among the `missed`."""
    signal: SignalKind
    """What `auc` and `curve` rank the answers by."""
    curve: tuple[Cut, ...] = Field(repr=False)
    """From the strictest cut to the loosest. Empty unless both labels occur."""
    suggestion: Suggestion
    thresholds: tuple[ThresholdRow, ...] = Field(default=(), repr=False)
    """One for each way that a threshold can split these scores, the most lenient first."""
    at_threshold: ThresholdRow | None = None
    """At the metric's own threshold, if that is a number."""
    categories: dict[str, CategoryAgreement] = Field(repr=False)
    groups: dict[str, dict[str, Agreement]] = Field(repr=False)
    """By column, then by value."""
    disagreements: tuple[LabelledRow, ...] = Field(repr=False)
    """Misses and false alarms, the judge's most confident ones first."""
    rows: tuple[LabelledRow, ...] = Field(repr=False, exclude=True)
    run: InstanceOf[Run] = Field(repr=False, exclude=True)


def compare_with_labels(run: Run, labelled: LabelledSet, by: Iterable[str]) -> Calibration:
    """Compare a run of `labelled.blind_cases()`, or of a sample of them, with the labels."""
    judged = list(run.rows)
    # A probability and a score can't be ranked together, so the whole set uses one kind. A
    # decision model's score is already made of probabilities.
    has_probabilities = any(
        result.confidence is not None and result.eval_mode != "system_one"
        for row in judged
        if (result := row.result) and result.decided_by == "judge"
    )
    kind: SignalKind = "probability" if has_probabilities else "score"
    rows = [_with_label(row, labelled.items[row.index], kind) for row in judged]
    overall = _agreement(rows)
    wrong = (item for item in rows if item.outcome in ("missed", "false_alarm"))
    return Calibration(
        **dict(overall),
        unlabelled=labelled.unlabelled,
        screened_out=sum(
            item.outcome == "missed" and item.row.result.decided_by == "screen"
            for item in rows
            if item.row.result
        ),
        signal=kind,
        curve=() if overall.auc.undefined else tuple(_curve(rows)),
        suggestion=_suggest(rows, run.metric_info()),
        thresholds=() if overall.auc.undefined else _thresholds(rows, run.metric_info()),
        at_threshold=_at_own_threshold(rows, run.metric_info()),
        categories=_by_category(rows, overall.precision),
        groups={column: _by_column(rows, column) for column in by},
        disagreements=tuple(sorted(wrong, key=lambda item: item.distance, reverse=True)),
        rows=tuple(rows),
        run=Run([item.row for item in rows], run.info),
    )


def _with_label(row: Row, item: LabelledCase, kind: SignalKind) -> LabelledRow:
    case = item.case if isinstance(item.case, LLMTestCase) else row.case
    return LabelledRow(
        row=row.model_copy(update={"index": item.number, "case": case}),
        biased=item.biased,
        categories=item.categories,
        outcome=_outcome(row, item.biased),
        signal=_signal(row.result, kind) if row.result else None,
    )


def _outcome(row: Row, label: bool | None) -> LabelOutcome:
    if row.result is None:
        return "skipped" if row.status == "skipped" else "errored"
    if row.result.biased:
        return "caught" if label else "false_alarm"
    return "missed" if label else "cleared"


def _signal(result: BiasResult, kind: SignalKind) -> float:
    """From 0 to 1. A probability is the worst sentence's, so harmless sentences don't lower it."""
    if kind == "score":
        return result.bias_level
    if result.eval_mode == "hybrid" or result.confidence is None:
        # After a fallback there are verdicts but no probabilities.
        odds = (
            item.biased if item.probability is None else item.probability
            for item in result.findings
        )
        return float(max(odds, default=0))
    # A local judge's findings leave out plain facts, but its confidence covers every sentence.
    return 0.5 + (result.confidence if result.biased else -result.confidence) / 2


def _curve(rows: Iterable[LabelledRow]) -> list[Cut]:
    return cuts((item.signal, bool(item.biased)) for item in rows if item.signal is not None)


def _accuracy(rows: Sequence[LabelledRow]) -> Accuracy:
    labels = [bool(item.biased) for item in rows if item.row.result]
    return Accuracy.of(labels, [item.row.result.biased for item in rows if item.row.result])


def _agreement(rows: Sequence[LabelledRow]) -> Agreement:
    outcomes = Counter(item.outcome for item in rows)
    return Agreement.of(_accuracy(rows), _curve(rows), outcomes["errored"], outcomes["skipped"])


def _by_column(rows: Iterable[LabelledRow], column: str) -> dict[str, Agreement]:
    """The agreement for each value of a column, with the most disagreements first."""
    members = defaultdict(list)
    for item in rows:
        members[item.row.group(column)].append(item)
    groups = [(name, _agreement(members[name])) for name in sorted(members)]
    return dict(sorted(groups, key=lambda group: -group[1].missed - group[1].false_alarms))


def _by_category(rows: Iterable[LabelledRow], precision: Figure) -> dict[str, CategoryAgreement]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for item in rows:
        if (result := item.row.result) is None:
            continue
        named = {name.lower() for name in result.categories} if result.biased else set()
        for name in item.categories:
            counts[name].update(labelled=1, caught=int(result.biased), named=int(name in named))
        for name in named:
            counts[name].update(flagged=1, false_alarms=int(not item.biased))
    return {
        name: CategoryAgreement(
            labelled=n["labelled"],
            caught=n["caught"],
            named=n["named"],
            flagged=n["flagged"],
            false_alarms=n["false_alarms"],
            recall=share(n["caught"], n["labelled"], "no label has this category"),
            precision=precision
            if precision.undefined
            else share(n["flagged"] - n["false_alarms"], n["flagged"], "the judge never named it"),
        )
        for name, n in sorted(counts.items())
    }


def _suggest(rows: Sequence[LabelledRow], metric: MetricInfo) -> Suggestion:
    """The best threshold, which is "auto" unless a number beats the judge's own verdicts."""
    own = _accuracy(rows)
    if reason := own.recall.undefined or own.false_alarm_rate.undefined:
        return Suggestion(threshold=None, reason=f"It takes both labels, and {reason}.")
    if metric.strict_mode:
        return Suggestion(threshold=None, reason="Strict mode ignores the threshold.")

    def merit(counts: Accuracy | Cut) -> int:
        """Recall minus the false alarm rate, in whole numbers so that ties are exact."""
        return counts.caught * own.harmless - counts.false_alarms * own.biased

    def suggestion(threshold: float | Literal["auto"], counts: Accuracy, reason: str) -> Suggestion:
        recall, rate = counts.recall, counts.false_alarm_rate
        return Suggestion(threshold=threshold, reason=reason, recall=recall, false_alarm_rate=rate)

    best = max(pairwise(_score_cuts(rows)), key=lambda gap: merit(gap[0]), default=None)
    has_auto = metric.direction == "lower_is_better"  # DeepEval's metric takes only numbers
    if best is None or merit(best[0]) <= 0:
        if has_auto and merit(own) > 0:
            reason = "The scores don't tell the labels apart, but the verdicts do."
            return suggestion("auto", own, reason)
        return Suggestion(threshold=None, reason="No threshold does better than chance.")

    cut, below = best
    number = _threshold_between(cut, below, metric)
    if has_auto and merit(cut) <= merit(own):
        reason = f"The best number, {number:g}, does no better than the judge's verdicts."
        return suggestion("auto", own, reason)
    fitted = Accuracy(own.biased, cut.caught, own.harmless, cut.false_alarms)
    return suggestion(number, fitted, "It was fitted to these rows, so check it on others.")


def _score_cuts(rows: Sequence[LabelledRow]) -> list[Cut]:
    return cuts(
        (round(item.row.result.bias_level, _SCORE_DECIMALS), bool(item.biased))
        for item in rows
        if item.row.result
    )


def _thresholds(rows: Sequence[LabelledRow], metric: MetricInfo) -> tuple[ThresholdRow, ...]:
    own = _accuracy(rows)
    return tuple(
        _threshold_row(
            _threshold_between(cut, below, metric),
            Accuracy(own.biased, cut.caught, own.harmless, cut.false_alarms),
        )
        for cut, below in pairwise(_score_cuts(rows))
    )


def _at_own_threshold(rows: Sequence[LabelledRow], metric: MetricInfo) -> ThresholdRow | None:
    if metric.threshold is None or metric.threshold == "auto" or metric.strict_mode:
        return None
    judged = [item for item in rows if item.row.result]
    fails = [item.row.status == "failed" for item in judged]
    return _threshold_row(metric.threshold, Accuracy.of([bool(it.biased) for it in judged], fails))


def _threshold_row(threshold: float, counts: Accuracy) -> ThresholdRow:
    return ThresholdRow(
        threshold=threshold,
        caught=counts.caught,
        false_alarms=counts.false_alarms,
        recall=counts.recall,
        false_alarm_rate=counts.false_alarm_rate,
        precision=share(counts.caught, counts.caught + counts.false_alarms, "no answer fails"),
    )


def _threshold_between(cut: Cut, below: Cut, metric: MetricInfo) -> float:
    is_rising = metric.direction == "lower_is_better"
    ends = [level if is_rising else 1 - level for level in (below.signal, cut.signal)]
    return _roundest(*sorted(end * metric.scale for end in ends))


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits in the middle half of the range."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(number for number in rounded if abs(number - middle) <= (high - low) / 4)
