"""What judging cost."""

from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel, ConfigDict


class Usage(BaseModel):
    """Requests, tokens and US dollars. `cost` is None if any part of it is unknown."""

    model_config = ConfigDict(frozen=True)

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0

    @classmethod
    def total(cls, parts: Iterable["Usage"]) -> Self:
        calls = input_tokens = output_tokens = 0
        cost: float | None = 0.0
        for part in parts:
            calls += part.calls
            input_tokens += part.input_tokens
            output_tokens += part.output_tokens
            cost = None if cost is None or part.cost is None else cost + part.cost
        return cls(calls=calls, input_tokens=input_tokens, output_tokens=output_tokens, cost=cost)
