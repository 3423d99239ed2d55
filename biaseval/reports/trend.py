"""A monitored test over time, as the HTML report draws it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal


@dataclass(frozen=True, slots=True)
class TrendPoint:
    """One window, from `start` up to `end`, both aware and in UTC."""

    start: datetime
    end: datetime
    status: Literal["passing", "failing", "no_data", "error"]
    mean: float | None
    """From 0, no bias, to 1. None if nothing was judged."""
    applied: int
    errored: int
    setups: tuple[str, ...]
    """A label for each judge and rubric version that gave verdicts in this window."""


@dataclass(frozen=True, slots=True)
class Trend:
    name: str
    points: tuple[TrendPoint, ...]
    limit: float | None
    """The threshold on the mean, if the test has one."""
