"""The few statistics that runs need."""

import math

Z_95 = 1.959963984540054
# Student's t at 97.5% for 1 to 4 degrees of freedom; beyond that a series is good to 0.1%.
_T_95 = (12.7062, 4.3027, 3.1824, 2.7764)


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
    if freedom <= len(_T_95):
        return _T_95[freedom - 1]
    return Z_95 + 2.37227 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3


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
