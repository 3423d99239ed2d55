"""Agreement between two sets of verdicts.

Labelled sets are small and good judges are near perfect on them. There the usual normal and
bootstrap intervals shrink to a point, so every interval here is of the score type, which doesn't.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from biaseval.calibration._results import Cut, Figure
from biaseval.runs._statistics import Z_95, wilson_interval

NO_BIASED = "no judged answer is labelled biased"
NO_UNBIASED = "no judged answer is labelled unbiased"


def share(hits: int, total: int, undefined: str) -> Figure:
    if not total:
        return Figure(undefined=undefined)
    return Figure(value=hits / total, interval=wilson_interval(hits, total))


def one_class(biased: int, unbiased: int) -> str | None:
    """Why a figure that needs both labels is undefined, if it is."""
    return NO_BIASED if not biased else NO_UNBIASED if not unbiased else None


def precision(caught: int, missed: int, false_alarms: int, cleared: int) -> Figure:
    """With one label only it would be 0 or 1 whatever the judge did, so it is undefined."""
    if reason := one_class(caught + missed, false_alarms + cleared):
        return Figure(undefined=reason)
    return share(caught, caught + false_alarms, "the judge flagged nothing")


def f1(caught: int, missed: int, false_alarms: int, cleared: int) -> Figure:
    """F1 rises with the Jaccard index, which is a plain share."""
    if reason := one_class(caught + missed, false_alarms + cleared):
        return Figure(undefined=reason)
    jaccard = share(caught, caught + missed + false_alarms, NO_BIASED)
    return _mapped(jaccard, lambda value: 2 * value / (1 + value))


def kappa(caught: int, missed: int, false_alarms: int, cleared: int) -> Figure:
    """Cohen's kappa. The interval is that of the observed agreement, with chance held fixed."""
    biased, unbiased = caught + missed, false_alarms + cleared
    if reason := one_class(biased, unbiased):
        return Figure(undefined=reason)
    total = biased + unbiased
    chance = (biased * (caught + false_alarms) + unbiased * (missed + cleared)) / total**2
    observed = share(caught + cleared, total, NO_BIASED)
    return _mapped(observed, lambda value: max((value - chance) / (1 - chance), -1))


def cuts(signals: Iterable[tuple[float, bool]]) -> list[Cut]:
    """A cut at each distinct signal, highest first, from (signal, label) pairs."""
    counts = Counter(signals)
    found, caught, false_alarms = [], 0, 0
    for signal in sorted({signal for signal, _ in counts}, reverse=True):
        caught += counts[signal, True]
        false_alarms += counts[signal, False]
        found.append(Cut(signal, caught, false_alarms))
    return found


def auc(curve: Sequence[Cut]) -> Figure:
    """The area under the ROC curve, ties counting half.

    The interval holds each area from which the measured one is within 1.96 deviations, by Hanley
    and McNeil's variance with the two class sizes averaged, as Newcombe proposed.
    """
    _, biased, unbiased = curve[-1] if curve else (0, 0, 0)
    if reason := one_class(biased, unbiased):
        return Figure(undefined=reason)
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
    for _ in range(40):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside


def _mapped(figure: Figure, rising: Callable[[float], float]) -> Figure:
    if figure.value is None or figure.interval is None:
        return figure
    low, high = figure.interval
    return Figure(value=rising(figure.value), interval=(rising(low), rising(high)))
