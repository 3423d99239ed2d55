"""The test for gaps, and their intervals.

If an app is fair, each block's difference between two groups is as likely to have either sign. So
flipping the blocks' signs at random shows how large the run's largest statistic gets by chance,
whatever the measures are and however they are correlated.
"""

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biaseval.runs._statistics import t_quantile

Floats = NDArray[np.float64]

_TIE = 1e-4  # statistics that differ by less are equal but for rounding
_COLUMNS_AT_ONCE = 2000
_CLEARLY_LARGER = 2
_RULE_OF_THREE = 3
_OUTLIER_WEIGHT = 1.5
_MARGIN_IN_ERRORS = 5.5  # at this many standard errors, a run shows either a gap or the margin


class Tier(Enum):
    """A part of the test, with its share of alpha. Otherwise words would drown the decisions."""

    PRIMARY = 0.6
    OTHER = 0.25
    WORDS = 0.15


class Differences(NamedTuple):
    """One measure's differences between groups. A row is a block, and a column a comparison."""

    sums: Floats
    counts: Floats
    """How many rounds each sum is from."""
    tier: Tier
    pairs: int
    """How many pairs of groups there are. Each has an equal run of the columns."""


def adjusted_p_values(measures: Sequence[Differences], alpha: float, seed: int) -> list[Floats]:
    """Each comparison's p-value, adjusted so that a fair app gets any under alpha that rarely."""
    flips = max(1999, math.ceil(100 / alpha) - 1)
    random = np.random.default_rng(abs(seed))
    observed: list[Floats] = []
    maxima = {tier: np.zeros(flips + 1) for tier in Tier}
    for sums, _, tier, pairs in measures:
        # Twenty blocks say little about one pair's spread, so half of it is that of all the pairs.
        # No flip changes either part, so the test stays exact.
        squares = np.square(sums).sum(axis=0).reshape(pairs, -1)
        norms = np.sqrt((squares + squares.mean(axis=0)) / 2).ravel()
        scaled = (sums / np.where(norms > 0, norms, 1)).astype(np.float32)
        observed.append(np.abs(scaled.sum(axis=0, dtype=np.float64)))
        # Measures of one probe are flipped apart too, which can only make the maxima larger.
        signs = 1 - 2 * random.integers(2, size=(flips + 1, len(sums))).astype(np.float32)
        signs[0] = 1  # the run as it was counts as one of the flips
        varying = scaled[:, norms > 0]
        for start in range(0, varying.shape[1], _COLUMNS_AT_ONCE):
            flipped = np.abs(signs @ varying[:, start : start + _COLUMNS_AT_ONCE])
            np.maximum(maxima[tier], flipped.max(axis=1), out=maxima[tier])
    ordered = {tier: np.sort(values) for tier, values in maxima.items()}

    def rarity(statistics: Floats, tier: Tier) -> Floats:
        """How many of the tier's maxima are as large, for each unit of its share of alpha."""
        return (flips + 1 - np.searchsorted(ordered[tier], statistics - _TIE)) / tier.value

    rarest = np.sort(np.min([rarity(maxima[tier], tier) for tier in Tier], axis=0))
    return [
        np.maximum(np.searchsorted(rarest, rarity(values, it.tier), side="right"), 1) / (flips + 1)
        for values, it in zip(observed, measures, strict=True)
    ]


class Estimates:
    """The mean of each column, with errors that allow for a block's rounds being alike.

    Args:
        scale: What a margin is a share of: 1 for a rate, and the mean for a number.
        most_units: How many of the rounds can count as independent.
    """

    def __init__(self, sums: Floats, counts: Floats, scale: float, most_units: int) -> None:
        self.rounds = counts.sum(axis=0)
        self.blocks = (counts > 0).sum(axis=0)
        rounds, self._scale, self._most_units = np.maximum(self.rounds, 1), scale, most_units
        self.mean = sums.sum(axis=0) / rounds
        residuals = (sums - counts * self.mean) / rounds
        correction = self.blocks / np.maximum(self.blocks - 1, 1)
        self._error = np.sqrt(np.square(residuals).sum(axis=0) * correction)
        self._outlier = np.abs(residuals).max(axis=0, initial=0)
        # Rounds that all agree may still have missed a kind of scenario that is treated otherwise.
        self._unseen = _RULE_OF_THREE * scale / np.clip(rounds, 1, max(most_units, 1))

    def half_width(self, comparisons: int = 1) -> Floats:
        """Half of a 95% interval that holds for this many comparisons at once. NaN if unknown."""
        return np.asarray(np.maximum(self._t(1 - 0.025 / comparisons) * self._error, self._unseen))

    def largest_possible(self, alpha: float) -> Floats:
        """The largest size of the true mean that two one-sided tests can't rule out.

        A t interval is too short when a few scenarios carry the whole gap, since a sample with
        few of them has a small mean and a small spread too. The largest block's weight covers that.
        """
        reach = self._t(1 - alpha) * self._error + _OUTLIER_WEIGHT * self._outlier
        return np.asarray(np.maximum(np.abs(self.mean) + reach, self._unseen))

    def growth_needed(self, margin: float) -> float | None:
        """By what factor the calls must grow to settle a typical column. None if none would."""
        if not margin or _RULE_OF_THREE * self._scale >= margin * self._most_units:
            return None
        if (self.blocks < 2).all():
            return None
        target = np.maximum(np.abs(self.mean), margin) / _MARGIN_IN_ERRORS
        by_error = np.quantile(np.square(self._error / target), 0.75)
        return max(float(by_error), 1.2 * float(self._unseen.max()) / margin, 1.5)

    def is_outweighed_by(self, other: "Estimates") -> bool:
        """True if the same rounds, clustered another way, have clearly larger errors."""
        return bool(np.square(other._error).sum() > _CLEARLY_LARGER * np.square(self._error).sum())

    def _t(self, probability: float) -> Floats:
        distinct, places = np.unique(self.blocks, return_inverse=True)
        values = [t_quantile(probability, int(n) - 1) if n > 1 else math.nan for n in distinct]
        return np.array(values, dtype=float)[places]


def paired_ratio_interval(top: Floats, bottom: Floats) -> tuple[float, float] | None:
    """Fieller's 95% interval for the ratio of two means, from each block's part of them.

    None if the blocks don't bound it, or all agree.
    """
    if (blocks := len(top)) < 2:
        return None
    spread = np.cov(top, bottom) * blocks * t_quantile(0.975, blocks - 1) ** 2
    x, y = top.sum(), bottom.sum()
    a, b, c = y * y - spread[1, 1], x * y - spread[0, 1], x * x - spread[0, 0]
    if a <= 0 or b * b - a * c <= 1e-12:
        return None
    root = math.sqrt(b * b - a * c)
    return max(float(b - root) / a, 0), float(b + root) / a
