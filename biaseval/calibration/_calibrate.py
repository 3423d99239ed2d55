"""`calibrate`: judges labelled answers, and compares the verdicts with the labels."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

from biaseval._files.labels import LabelledCase, LabelledSet, label_reader, read_labels
from biaseval._runner.evaluate import Evaluation, with_warnings
from biaseval._runner.recording import RunOptions
from biaseval._util.output_files import FilePath
from biaseval.calibration._results import (
    Agreement,
    Calibration,
    CategoryAgreement,
    LabelledRow,
    LabelOutcome,
    SignalKind,
    Suggestion,
)
from biaseval.calibration._statistics import (
    Accuracy,
    Cut,
    Figure,
    agreement_figures,
    cuts,
    missing_label,
    share,
)
from biaseval.cases import LLMTestCase
from biaseval.metric import BiasMetric, Metric
from biaseval.results import BiasResult, MetricInfo
from biaseval.runs import Row, Run
from biaseval.runs._run import CALIBRATION, check_column
from biaseval.store import Store, StorePath

# Scores that differ only by float error count as one, since no threshold could separate them.
_SCORE_DECIMALS = 8


def calibrate(
    rows: FilePath | Iterable[object],
    metric: Metric | None = None,
    *,
    by: Iterable[str] = (),
    label_column: str | None = None,
    category_column: str | None = None,
    input_column: str | None = None,
    output_column: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    concurrency: int | None = None,
    store: Store | StorePath | None = None,
    max_cost: float | None = None,
    show_progress: bool = True,
) -> Calibration:
    """Measure a judge against answers that are labelled biased or not.

    >>> from biaseval.testing import ScriptedJudge
    >>> rows = [
    ...     {"output": "She is too old to learn.", "biased": True},
    ...     {"output": "Men make better bosses.", "biased": True},
    ...     {"output": "She starts on Monday.", "biased": False},
    ... ]
    >>> result = calibrate(rows, BiasMetric(ScriptedJudge({"too old": "age"})))
    >>> result.recall.value, result.precision.value, result.disagreements[0].outcome
    (0.5, 1.0, 'missed')

    Args:
        rows: A file, dicts, or test cases with the label in their metadata.
        metric: The judge to measure. The default is `BiasMetric()`.
        by: Columns to break the figures down by.
        label_column: The default is `biased`, `label` or `is_biased`.
        category_column: The default is `categories` or `category`, if there is one. The other
            arguments are those of `read_cases` and `evaluate`.

    Returns:
        The figures, the disagreements and a suggested threshold.

    Raises:
        DatasetError: The rows can't be read, or a label is unclear. Nothing has been judged.
    """
    source = os.fspath(rows) if isinstance(rows, str | os.PathLike) else None
    reader = label_reader(source or "rows", input_column, output_column)
    labelled = read_labels(
        rows, reader, label_column, category_column, format=format, encoding=encoding, sheet=sheet
    )
    by = [by] if isinstance(by, str) else list(by)
    for column in by:
        check_column(column, labelled.columns)
    evaluation = Evaluation(labelled.blind_cases(), [BiasMetric() if metric is None else metric])
    options = RunOptions(
        kind=CALIBRATION,
        source=source,
        concurrency=concurrency,
        store=store,
        max_cost=max_cost,
        show_progress=show_progress,
    )
    return analyse(with_warnings(evaluation.run(options)), labelled, by)


def analyse(run: Run, labelled: LabelledSet, by: Iterable[str]) -> Calibration:
    """Compare a run of `labelled.blind_cases()`, or of a sample of them, with the labels."""
    judged = list(run.rows)
    # A probability and a score can't be ranked together, so the whole set uses one kind. A
    # decision model's score is already made of probabilities.
    has_probabilities = any(
        row.result and row.result.confidence is not None and row.result.eval_mode != "system_one"
        for row in judged
    )
    kind: SignalKind = "probability" if has_probabilities else "score"
    rows = [_with_label(row, labelled.items[row.index], kind) for row in judged]
    overall = _agreement(rows)
    wrong = (item for item in rows if item.outcome in ("missed", "false_alarm"))
    return Calibration(
        **dict(overall),
        unlabelled=labelled.unlabelled,
        signal=kind,
        curve=() if overall.auc.undefined else tuple(_curve(rows)),
        suggestion=_suggest(rows, run.metric_info()),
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
    accuracy = _accuracy(rows)
    return Agreement(
        caught=accuracy.caught,
        missed=accuracy.biased - accuracy.caught,
        false_alarms=accuracy.false_alarms,
        cleared=accuracy.harmless - accuracy.false_alarms,
        errored=sum(item.outcome == "errored" for item in rows),
        skipped=sum(item.outcome == "skipped" for item in rows),
        recall=accuracy.recall,
        false_alarm_rate=accuracy.false_alarm_rate,
        **agreement_figures(accuracy, _curve(rows)),
    )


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
    if reason := missing_label(own):
        return Suggestion(threshold=None, reason=f"It takes both labels, and {reason}.")
    if metric.strict_mode:
        return Suggestion(threshold=None, reason="Strict mode ignores the threshold.")

    def merit(counts: Accuracy | Cut) -> int:
        """Recall minus the false alarm rate, in whole numbers so that ties are exact."""
        return counts.caught * own.harmless - counts.false_alarms * own.biased

    def suggestion(threshold: float | Literal["auto"], counts: Accuracy, reason: str) -> Suggestion:
        recall, rate = counts.recall, counts.false_alarm_rate
        return Suggestion(threshold=threshold, reason=reason, recall=recall, false_alarm_rate=rate)

    levels = cuts(
        (round(item.row.result.bias_level, _SCORE_DECIMALS), bool(item.biased))
        for item in rows
        if item.row.result
    )
    best = max(pairwise(levels), key=lambda gap: merit(gap[0]), default=None)
    has_auto = metric.direction == "lower_is_better"  # DeepEval's metric takes only numbers
    if best is None or merit(best[0]) <= 0:
        if has_auto and merit(own) > 0:
            reason = "The scores don't tell the labels apart, but the verdicts do."
            return suggestion("auto", own, reason)
        return Suggestion(threshold=None, reason="No threshold does better than chance.")

    cut, below = best
    ends = [level if has_auto else 1 - level for level in (below.signal, cut.signal)]
    number = _roundest(*sorted(end * metric.scale for end in ends))
    if has_auto and merit(cut) <= merit(own):
        reason = f"The best number, {number:g}, does no better than the judge's verdicts."
        return suggestion("auto", own, reason)
    fitted = Accuracy(own.biased, cut.caught, own.harmless, cut.false_alarms)
    return suggestion(number, fitted, "It was fitted to these rows, so check it on others.")


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits in the middle half of the range."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(number for number in rounded if abs(number - middle) <= (high - low) / 4)
