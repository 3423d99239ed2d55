"""What the calls under one outermost call share."""

from collections import deque
from random import SystemRandom
from typing import Any

from biaseval.cases import TraceStep
from biaseval.judges.redaction import redact
from biaseval.tracing.drafts import Draft, Metrics
from biaseval.tracing.session import current_turn

_MAX_STEPS = 50
_MAX_STEP_CHARACTERS = 4000
# Not the random module's own generator: drawing would move an application's seeded sequence.
_random = SystemRandom()


class Trace:
    __slots__ = ("_draw", "_steps", "draft", "metrics", "name", "turn")

    def __init__(self) -> None:
        self.turn = turn = current_turn.get()
        self.metrics: Metrics = ()
        if turn is not None and turn.session.is_open:
            turn.session.traced = True
            self.metrics = turn.session.metrics
        self.name: str | None = None
        self.draft: Draft | None = None
        self._steps: deque[tuple[str, str | None, str | None, str | None]] | None = None
        self._draw: float | None = None

    @property
    def draw(self) -> float:
        """Decides whether the trace is sampled."""
        if self._draw is None:
            self._draw = _random.random()
        return self._draw

    def add_step(self, name: str, type: str | None, fields: dict[str, Any]) -> None:
        if self._steps is None:
            self._steps = deque(maxlen=_MAX_STEPS)
        self._steps.append((name, type, fields.get("input"), fields.get("actual_output")))

    def steps(self) -> tuple[TraceStep, ...]:
        """The latest calls to have finished, oldest first."""
        return tuple(
            TraceStep(name=name, type=type, input=_clipped(input), output=_clipped(output))
            for name, type, input, output in tuple(self._steps or ())
        )


def _clipped(text: str | None) -> str | None:
    return redact(text)[:_MAX_STEP_CHARACTERS] if text else None
