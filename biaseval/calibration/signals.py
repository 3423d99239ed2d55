"""The finest measure of bias that each kind of judge gives."""

from collections.abc import Iterable
from typing import Literal

from biaseval.results import BiasResult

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
