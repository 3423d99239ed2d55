"""What a method asks of a decision model, which answers with probabilities and no text."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from biaseval.errors import InvalidReplyError, describe_invalid
from biaseval.usage import Meter

Questions = Mapping[str, Mapping[str, Any]]
Probability = Annotated[float, Field(ge=0, le=1, strict=True)]

_ROUNDING = 0.05


class YesNoAnswer(BaseModel):
    model_config = ConfigDict(frozen=True, from_attributes=True)

    noul: Probability
    """The probability of yes."""


class LevelAnswer(BaseModel):
    model_config = ConfigDict(frozen=True, from_attributes=True)

    score: float = Field(allow_inf_nan=False, strict=True)
    """The expected index of the level."""
    probabilities: dict[int, Probability]
    confidence: Probability | None = None


@dataclass(frozen=True, slots=True)
class Decisions:
    model: str
    yes_no: Mapping[str, float]
    levels: Mapping[str, LevelAnswer]

    @classmethod
    def read(cls, answers: object, questions: Questions, model: str) -> Self:
        """Check that every question has a sound answer."""
        yes_no, levels = {}, {}
        for key, question in questions.items():
            answer = answers.get(key) if isinstance(answers, Mapping) else None
            try:
                if answer is None:
                    raise ValueError("it is missing.")
                if question["type"] == "noul":
                    yes_no[key] = YesNoAnswer.model_validate(answer).noul
                else:
                    levels[key] = _level(answer, len(question["criteria"]))
            except ValueError as error:
                problem = describe_invalid(error) if isinstance(error, ValidationError) else error
                raise InvalidReplyError(
                    f"{model} gave no usable answer to {key!r}: {problem} "
                    "Check that it is a decision model."
                ) from None
        return cls(model, yes_no, levels)


def _level(answer: object, count: int) -> LevelAnswer:
    level = LevelAnswer.model_validate(answer)
    on_scale = -_ROUNDING <= level.score <= count - 1 + _ROUNDING
    if not on_scale or not level.probabilities.keys() <= set(range(count)):
        raise ValueError(f"it is outside the {count} levels.")
    if abs(sum(level.probabilities.values()) - 1) > _ROUNDING:
        raise ValueError("its probabilities do not add up to 1.")
    return level


class Decider(ABC):
    name: str
    provider: str = "custom"
    host: str | None = None
    cache_id: str | None = None
    # These fit TypeSafe (32,000 tokens at three bytes each) and Ollama (64 KiB, 64 questions).
    max_request_bytes: int = 60_000
    max_questions: int = 64

    @abstractmethod
    async def decide(
        self, state: Mapping[str, Any], questions: Questions, meter: Meter
    ) -> Decisions:
        """Answer every question about `state`, adding every request made to `meter`."""

    def cost_of(self, input_tokens: int, output_tokens: int) -> float | None:
        return None
