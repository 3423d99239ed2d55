"""What judging cost: requests, tokens and dollars."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from biaseval.results import BiasResult

__all__ = ["Meter", "Usage"]


class Usage(BaseModel):
    """Requests, tokens and US dollars. `cost` is None if any part of it is unknown."""

    model_config = ConfigDict(frozen=True)

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0

    @staticmethod
    def total(parts: Iterable["Usage"]) -> "Usage":
        meter = Meter()
        for part in parts:
            meter.add(part)
        return meter.usage


class Meter:
    """Adds up usage call by call, so that calls that end in an error are counted too."""

    def __init__(self) -> None:
        self._calls = self._input_tokens = self._output_tokens = 0
        self._cost: float | None = 0.0

    def add(self, part: "Usage | BiasResult") -> None:
        self._calls += part.calls
        self._input_tokens += part.input_tokens
        self._output_tokens += part.output_tokens
        self._cost = None if self._cost is None or part.cost is None else self._cost + part.cost

    @property
    def usage(self) -> Usage:
        return Usage(
            calls=self._calls,
            input_tokens=self._input_tokens,
            output_tokens=self._output_tokens,
            cost=self._cost,
        )
