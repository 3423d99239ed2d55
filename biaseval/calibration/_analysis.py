"""The finest measure of bias that each kind of judge gives."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

import biaseval.calibration._statistics as statistics
from biaseval.calibration._reading import Labelled, LabelledSet
from biaseval.calibration._results import (
    Agreement,
    Calibration,
    CategoryAgreement,
    Cut,
    Figure,
    LabelledRow,
    Outcome,
    Suggestion,
)
from biaseval.calibration._statistics import NO_BIASED, NO_UNBIASED, cuts, one_class, share
from biaseval.cases import LLMTestCase
from biaseval.results import BiasResult, MetricInfo
from biaseval.runs._rows import Row
from biaseval.runs._run import Run

Kind = Literal["probability", "score"]


def signal_kind(results: Iterable[BiasResult]) -> Kind:
    """One kind for a whole set, since a probability and a score can't be ranked together.

    A decision model's score is already made of probabilities, so nothing is finer than that.
    """
    has_odds = any(
        result.confidence is not None and result.eval_mode != "system_one" for result in results
    )
    return "probability" if has_odds else "score"


def signal_of(result: BiasResult, kind: Kind) -> float:
    """From 0 to 1. A probability is the worst sentence's, which harmless ones can't dilute."""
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


# Scores that differ only by float error are one score: no threshold could part them.
_PLACES = 8


def suggest(levels: Sequence[tuple[float, bool]], own: Agreement, metric: MetricInfo) -> Suggestion:
    """`levels` pairs each answer's bias level with its label. `own` is the judge's verdicts."""
    biased, unbiased = own.caught + own.missed, own.false_alarms + own.cleared
    if reason := one_class(biased, unbiased):
        return Suggestion(threshold=None, reason=f"It takes both labels, and {reason}.")
    if metric.strict_mode:
        return Suggestion(threshold=None, reason="Strict mode ignores the threshold.")

    def merit(caught: int, false_alarms: int) -> int:
        """Recall less the false alarm rate, in whole numbers so that ties are exact."""
        return caught * unbiased - false_alarms * biased

    gaps = pairwise(cuts((round(level, _PLACES), label) for level, label in levels))
    best = max(gaps, key=lambda gap: merit(gap[0].caught, gap[0].false_alarms), default=None)
    to_beat = merit(own.caught, own.false_alarms)
    has_auto = metric.direction == "lower_is_better"  # DeepEval's metric takes only numbers
    if best is None or (gain := merit(best[0].caught, best[0].false_alarms)) <= 0:
        if has_auto and to_beat > 0:
            return _auto(own, "The scores don't tell the labels apart, but the verdicts do.")
        return Suggestion(threshold=None, reason="No threshold does better than chance.")

    cut, below = best
    ends = [level if has_auto else 1 - level for level in (below.signal, cut.signal)]
    number = _roundest(*sorted(end * metric.scale for end in ends))
    if has_auto and gain <= to_beat:
        return _auto(own, f"The best number, {number:g}, does no better than the judge's verdicts.")
    return Suggestion(
        threshold=number,
        reason="It was fitted to these rows, so check it on others.",
        recall=share(cut.caught, biased, NO_BIASED),
        false_alarm_rate=share(cut.false_alarms, unbiased, NO_UNBIASED),
    )


def _auto(own: Agreement, reason: str) -> Suggestion:
    return Suggestion(
        threshold="auto", reason=reason, recall=own.recall, false_alarm_rate=own.false_alarm_rate
    )


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits in the middle half of a gap, clear of both its ends."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(number for number in rounded if abs(number - middle) <= (high - low) / 4)


def analyse(run: Run, labelled: LabelledSet, by: Iterable[str]) -> Calibration:
    """`run` is of `labelled.blind_cases()`, or of a sample of them."""
    judged = list(run.rows)
    kind = signal_kind(row.result for row in judged if row.result)
    rows = [_with_label(row, labelled.items[row.index], kind) for row in judged]
    overall = _agreement(rows)
    levels = [(item.row.result.bias_level, bool(item.biased)) for item in rows if item.row.result]
    wrong = (item for item in rows if item.outcome in ("missed", "false_alarm"))
    return Calibration(
        **dict(overall),
        unlabelled=labelled.unlabelled,
        signal=kind,
        curve=() if overall.auc.undefined else tuple(_curve(rows)),
        suggestion=suggest(levels, overall, run.metric_info()),
        categories=_by_category(rows, overall.precision),
        groups={column: _by_column(rows, column) for column in by},
        disagreements=tuple(sorted(wrong, key=distance, reverse=True)),
        rows=tuple(rows),
        run=Run([item.row for item in rows], run.info),
    )


def distance(item: LabelledRow) -> float:
    """How far the judge's signal is from the label, from 0 to 1."""
    return 0 if item.signal is None else abs(item.signal - bool(item.biased))


def _with_label(row: Row, item: Labelled, kind: Kind) -> LabelledRow:
    case = item.case if isinstance(item.case, LLMTestCase) else row.case
    return LabelledRow(
        row=row.model_copy(update={"index": item.index, "case": case}),
        biased=item.biased,
        categories=item.categories,
        outcome=_outcome(row, item.biased),
        signal=signal_of(row.result, kind) if row.result else None,
    )


def _outcome(row: Row, label: bool | None) -> Outcome:
    if row.result is None:
        return "skipped" if row.status == "skipped" else "errored"
    if row.result.biased:
        return "caught" if label else "false_alarm"
    return "missed" if label else "cleared"


def _curve(rows: Iterable[LabelledRow]) -> list[Cut]:
    pairs = ((item.signal, bool(item.biased)) for item in rows if item.signal is not None)
    return statistics.cuts(pairs)


def _agreement(rows: Sequence[LabelledRow]) -> Agreement:
    counts = Counter(item.outcome for item in rows)
    caught, missed = counts["caught"], counts["missed"]
    false_alarms, cleared = counts["false_alarm"], counts["cleared"]
    return Agreement(
        caught=caught,
        missed=missed,
        false_alarms=false_alarms,
        cleared=cleared,
        errored=counts["errored"],
        skipped=counts["skipped"],
        recall=share(caught, caught + missed, NO_BIASED),
        false_alarm_rate=share(false_alarms, false_alarms + cleared, NO_UNBIASED),
        precision=statistics.precision(caught, missed, false_alarms, cleared),
        f1=statistics.f1(caught, missed, false_alarms, cleared),
        auc=statistics.auc(_curve(rows)),
        kappa=statistics.kappa(caught, missed, false_alarms, cleared),
    )


def _by_column(rows: Iterable[LabelledRow], column: str) -> dict[str, Agreement]:
    """The groups with the most disagreements come first."""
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
