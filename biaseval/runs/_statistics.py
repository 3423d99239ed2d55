"""The few statistics that runs need."""

import math
from collections.abc import Callable
from functools import lru_cache
from statistics import NormalDist

Z_95 = 1.959963984540054
_MOST_EXACT_FREEDOM = 300


class Moments:
    """A running mean and sample deviation, in constant memory (Welford's method)."""

    def __init__(self) -> None:
        self.count = 0
        self._sum = self._mean = self._squares = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        self._sum += value
        step = value - self._mean
        self._mean += step / self.count
        self._squares += step * (value - self._mean)

    def merge(self, other: "Moments") -> None:
        if not other.count:
            return
        count, step = self.count + other.count, other._mean - self._mean
        self._squares += other._squares + step**2 * self.count * other.count / count
        self._mean += step * other.count / count
        self._sum += other._sum
        self.count = count

    @property
    def mean(self) -> float | None:
        return self._sum / self.count if self.count else None

    @property
    def std(self) -> float | None:
        return math.sqrt(self._squares / (self.count - 1)) if self.count > 1 else None

    def interval(self, lowest: float, highest: float) -> tuple[float, float] | None:
        """The mean's 95% t interval, kept within the values that are possible."""
        if self.mean is None or self.std is None:
            return None
        margin = _t_95(self.count - 1) * self.std / math.sqrt(self.count)
        return max(self.mean - margin, lowest), min(self.mean + margin, highest)


def _t_95(freedom: int) -> float:
    """An approximation, good to 0.1%, kept so that recomputed summaries equal stored ones."""
    if freedom <= 4:
        return round(t_quantile(0.975, freedom), 4)
    return Z_95 + 2.37227 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3


@lru_cache(maxsize=1024)
def t_quantile(probability: float, freedom: int) -> float:
    """The quantile of Student's t, for a probability above one half."""
    if freedom > _MOST_EXACT_FREEDOM:
        z = NormalDist().inv_cdf(probability)
        return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)

    def is_below(angle: float) -> bool:
        """Whether P(|T| < t) is too small, where t is the angle's tangent times root `freedom`."""
        is_odd, total = freedom % 2, 0.0
        term = math.cos(angle) if is_odd else 1.0
        for power in range(is_odd, freedom - 1, 2):
            total += term
            term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
        inside = math.sin(angle) * total
        return (2 / math.pi * (angle + inside) if is_odd else inside) < 2 * probability - 1

    return math.sqrt(freedom) * math.tan(_boundary(is_below, 0, math.pi / 2))


def _boundary(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """Where `holds` stops being true, between a point where it is and one where it is not."""
    for _ in range(50):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside


def ratio_interval(top: tuple[int, int], bottom: tuple[int, int]) -> tuple[float, float]:
    """Koopman's 95% interval for the ratio of two shares, each given as (hits, total).

    It is still valid if `top` has no hits. `bottom` must have some.
    """
    (hits, total), (base_hits, base_total) = top, bottom

    def fits(log_ratio: float) -> bool:
        ratio = math.exp(log_ratio)
        a, c = (total + base_total) * ratio, hits + base_hits
        b = (total + base_hits) * ratio + hits + base_total
        base = 2 * c / (b + math.sqrt(max(b * b - 4 * a * c, 0)))  # the likeliest, at this ratio
        variance = ratio * base * ((1 - ratio * base) / total + ratio * (1 - base) / base_total)
        return (hits / total - ratio * base_hits / base_total) ** 2 <= Z_95**2 * variance + 1e-18

    start = math.log(hits / total / (base_hits / base_total)) if hits else -25
    low, high = (math.exp(_boundary(fits, start, end)) for end in (-30, 30))
    return (low if hits else 0.0), high


def wilson_interval(hits: int, total: int) -> tuple[float, float] | None:
    """A share's 95% Wilson interval. Unlike the normal one, it is still valid at 0 hits."""
    if not total:
        return None
    centre = hits + Z_95**2 / 2
    margin = Z_95 * math.sqrt(hits * (total - hits) / total + Z_95**2 / 4)
    low, high = ((centre + side * margin) / (total + Z_95**2) for side in (-1, 1))
    return (low if hits else 0.0), (high if hits < total else 1.0)


def sign_test(ups: int, downs: int) -> float:
    """The two-sided p-value of this split, if both ways are equally likely (exact McNemar)."""
    total = ups + downs
    whole = math.lgamma(total + 1) - total * math.log(2)
    tail = sum(
        math.exp(whole - math.lgamma(count + 1) - math.lgamma(total - count + 1))
        for count in range(min(ups, downs) + 1)
    )
    return min(2 * tail, 1.0)
