"""Suggests a threshold. It is a score, since that is what a metric's threshold is held against."""

from collections.abc import Sequence
from itertools import pairwise

from biaseval.calibration.results import Agreement, Suggestion
from biaseval.calibration.statistics import NO_BIASED, NO_UNBIASED, cuts, one_class, share
from biaseval.results import MetricInfo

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
