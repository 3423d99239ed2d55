"""Holds a run's verdicts against the labels. Nothing here calls a judge."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from biaseval.calibration import statistics
from biaseval.calibration.reading import Labelled, LabelledSet
from biaseval.calibration.results import (
    Agreement,
    Calibration,
    CategoryAgreement,
    Cut,
    Figure,
    LabelledRow,
    Outcome,
)
from biaseval.calibration.signals import Kind, signal_kind, signal_of
from biaseval.calibration.statistics import NO_BIASED, NO_UNBIASED, share
from biaseval.calibration.threshold import suggest
from biaseval.cases import LLMTestCase
from biaseval.runs.rows import Row
from biaseval.runs.run import Run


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
