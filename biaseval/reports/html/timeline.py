"""Places a trend's windows on a time axis that runs from 0 to 1."""

from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from biaseval.reports.trend import Trend, TrendPoint


@dataclass(frozen=True, slots=True)
class Window:
    point: TrendPoint
    left: float
    right: float

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2


@dataclass(frozen=True, slots=True)
class Timeline:
    trend: Trend
    windows: list[Window]
    """Oldest first."""
    lines: list[list[tuple[float, float]]]
    """The means. A window without one breaks the line, which would otherwise invent data."""
    spells: list[tuple[str, float, float]]
    """Each stretch of one status, with its left and right ends."""
    changes: list[Window]
    """Where the judges and rubrics differ from those of the last window that had any."""


def lay_out(trend: Trend) -> Timeline:
    points = sorted(trend.points, key=lambda point: point.start)

    def place(moment: datetime) -> float:
        whole = points[-1].end - points[0].start
        return (moment - points[0].start) / whole if whole else 0.5

    windows = [Window(point, place(point.start), place(point.end)) for point in points]
    lines, spells = [], []
    for stretch in _unbroken(windows):
        for _, group in groupby(stretch, lambda window: window.point.mean is None):
            if line := [(w.middle, w.point.mean) for w in group if w.point.mean is not None]:
                lines.append(line)
        for status, group in groupby(stretch, lambda window: window.point.status):
            spell = list(group)
            spells.append((str(status), spell[0].left, spell[-1].right))
    judged = (window for window in windows if window.point.setups)
    eras = [next(era) for _, era in groupby(judged, lambda window: set(window.point.setups))]
    return Timeline(trend, windows, lines, spells, changes=eras[1:])


def _unbroken(windows: list[Window]) -> list[list[Window]]:
    stretches: list[list[Window]] = []
    for window in windows:
        if not stretches or window.point.start > stretches[-1][-1].point.end:
            stretches.append([])
        stretches[-1].append(window)
    return stretches
