"""How well verdicts agree with labels: the counts, the rates and their 95% intervals.

Labelled sets are small, and good judges are almost perfect on them. Normal and bootstrap intervals
then shrink to a point, so every interval here is a score interval, which does not.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from itertools import pairwise
from typing import NamedTuple, Self

from pydantic import BaseModel

from biaseval._util.numbers import figure
from biaseval.runs._statistics import Z_95, wilson_interval

_NO_BIASED = "no judged answer is labelled biased"
_NO_UNBIASED = "no judged answer is labelled unbiased"


class Figure(BaseModel, frozen=True):
    """A statistic with its 95% interval, or the reason why there is none."""

    value: float | None = None
    interval: tuple[float, float] | None = None
    undefined: str | None = None

    def __str__(self) -> str:
        if self.value is None or self.interval is None:
            return f"undefined: {self.undefined}"
        return "{} ({} to {})".format(*map(figure, (self.value, *self.interval)))


class Cut(NamedTuple):
    """The counts if every answer with this `signal` or more were flagged."""

    signal: float
    caught: int
    false_alarms: int


@dataclass(frozen=True, slots=True)
class Accuracy:
    """Counts of a judge's verdicts on labelled answers, and the rates that follow from them.

    >>> Accuracy.of(labels=[True, True, False], verdicts=[True, False, False]).recall.value
    0.5
    """

    biased: int
    caught: int
    harmless: int
    false_alarms: int

    @classmethod
    def of(cls, labels: Sequence[bool], verdicts: Sequence[bool]) -> Self:
        caught = sum(label and verdict for label, verdict in zip(labels, verdicts, strict=True))
        return cls(sum(labels), caught, len(labels) - sum(labels), sum(verdicts) - caught)

    @property
    def recall(self) -> Figure:
        return share(self.caught, self.biased, _NO_BIASED)

    @property
    def false_alarm_rate(self) -> Figure:
        return share(self.false_alarms, self.harmless, _NO_UNBIASED)


class Agreement(BaseModel, frozen=True):
    """A judge's verdicts compared with the labels. No figure counts errored or skipped rows."""

    caught: int
    missed: int
    false_alarms: int
    cleared: int
    """Labelled unbiased, and not flagged."""
    errored: int
    skipped: int
    recall: Figure
    false_alarm_rate: Figure
    precision: Figure
    f1: Figure
    auc: Figure
    kappa: Figure

    @classmethod
    def of(cls, accuracy: Accuracy, curve: Sequence[Cut], errored: int, skipped: int) -> Self:
        return cls(
            caught=accuracy.caught,
            missed=accuracy.biased - accuracy.caught,
            false_alarms=accuracy.false_alarms,
            cleared=accuracy.harmless - accuracy.false_alarms,
            errored=errored,
            skipped=skipped,
            recall=accuracy.recall,
            false_alarm_rate=accuracy.false_alarm_rate,
            **_figures_of_both_labels(accuracy, curve),
        )

    @property
    def judged(self) -> int:
        return self.caught + self.missed + self.false_alarms + self.cleared


def share(hits: int, total: int, undefined: str) -> Figure:
    """`hits` of `total` with its Wilson interval. If `total` is 0, the reason is `undefined`."""
    if not total:
        return Figure(undefined=undefined)
    return Figure(value=hits / total, interval=wilson_interval(hits, total))


def _figures_of_both_labels(accuracy: Accuracy, curve: Sequence[Cut]) -> dict[str, Figure]:
    """Precision, F1, AUC and kappa. With only one label they say nothing about the judge."""
    if reason := accuracy.recall.undefined or accuracy.false_alarm_rate.undefined:
        return dict.fromkeys(("precision", "f1", "auc", "kappa"), Figure(undefined=reason))
    biased, caught, harmless, false_alarms = astuple(accuracy)
    total, flagged = biased + harmless, caught + false_alarms
    agreed = caught + harmless - false_alarms
    chance = (biased * flagged + harmless * (total - flagged)) / total**2
    return {
        "precision": share(caught, flagged, "the judge flagged nothing"),
        # F1 is a function of the Jaccard index, and Cohen's kappa of the observed agreement.
        "f1": _from_share(caught, biased + false_alarms, lambda index: 2 * index / (1 + index)),
        "auc": _auc(curve, biased, harmless),
        "kappa": _from_share(agreed, total, lambda value: max((value - chance) / (1 - chance), -1)),
    }


def _from_share(hits: int, total: int, increasing: Callable[[float], float]) -> Figure:
    """An increasing function of a share, with the same function applied to its interval."""
    low, high = wilson_interval(hits, total) or (0, 1)
    return Figure(value=increasing(hits / total), interval=(increasing(low), increasing(high)))


def cuts(signals: Iterable[tuple[float, bool]]) -> list[Cut]:
    """A cut at each distinct signal, highest first, from (signal, label) pairs."""
    counts = Counter(signals)
    found, caught, false_alarms = [], 0, 0
    for signal in sorted({signal for signal, _ in counts}, reverse=True):
        caught += counts[signal, True]
        false_alarms += counts[signal, False]
        found.append(Cut(signal, caught, false_alarms))
    return found


def _auc(curve: Sequence[Cut], biased: int, unbiased: int) -> Figure:
    """The area under the ROC curve. Ties count half.

    The interval holds each true area that is within 1.96 deviations of the measured one. It uses
    Hanley and McNeil's variance with the two class sizes averaged, as Newcombe proposed.
    """
    pairs = biased * unbiased
    area = sum(
        (after.false_alarms - before.false_alarms) * (after.caught + before.caught)
        for before, after in pairwise([Cut(1, 0, 0), *curve])
    ) / (2 * pairs)

    def is_plausible(true: float) -> bool:
        overlap = (1 - true) / (2 - true) + true / (1 + true)
        variance = true * (1 - true) * (1 + ((biased + unbiased) / 2 - 1) * overlap) / pairs
        return (area - true) ** 2 <= Z_95**2 * variance

    return Figure(value=area, interval=(_edge(is_plausible, area, 0), _edge(is_plausible, area, 1)))


def _edge(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """The last point from `inside` towards `outside` where `holds` is true, by bisection."""
    for _ in range(40):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside
