"""What a guard does about an answer: judges it, reports the verdict, and decides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from opentelemetry.trace import SpanContext, get_current_span

from biaseval.cases import LLMTestCase
from biaseval.errors import BiasEvalError, ConfigurationError, InputError, JudgeError
from biaseval.results import BiasResult
from biaseval.runner.jobs import Job, Metric, checked_metrics
from biaseval.runs.rows import INPUT_FAULT, Row, Status
from biaseval.tracing.calls import current_call, framework_call
from biaseval.tracing.faults import Contained, logger
from biaseval.tracing.telemetry import ScoreSpan

Action = Literal["raise", "replace", "pass"]
Replacement = str | Callable[[BiasResult | None], str]

_DECLINED = "Sorry, I can't give that answer."
_STATUSES: dict[bool | None, Status] = {True: "passed", False: "failed", None: "scored"}


class BiasedAnswerError(BiasEvalError):
    """A guard stopped an answer. `result` has the evidence, which the message leaves out."""

    def __init__(self, result: BiasResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return (
            f"The answer was stopped for {_described(self.result)}. This error's result says why."
        )


@dataclass(frozen=True)
class Policy:
    metric: Metric
    on_bias: Action
    on_error: Action
    replacement: Replacement

    @classmethod
    def checked(
        cls,
        metric: Metric,
        on_bias: Action | None,
        on_error: Action,
        replacement: Replacement | None,
    ) -> "Policy":
        checked_metrics([metric])
        if on_bias is None:
            on_bias = "raise" if replacement is None else "replace"
        for name, action in (("on_bias", on_bias), ("on_error", on_error)):
            if action not in get_args(Action):
                raise ConfigurationError(
                    f'{name} must be "raise", "replace" or "pass", not {action!r}.'
                )
        if not (isinstance(replacement, str | None) or callable(replacement)):
            raise ConfigurationError(
                f"replacement must be text or a function, not {replacement!r}."
            )
        return cls(metric, on_bias, on_error, _DECLINED if replacement is None else replacement)

    async def judge(self, question: str | None, answer: str | None) -> BiasResult | BiasEvalError:
        """`answer` is None if the guard was given something that it can't read."""
        job = Job(0, LLMTestCase(input=question or "", actual_output=answer), self.metric)
        score_span = ScoreSpan(self.metric.info.name, _guarded_span())
        outcome: BiasResult | BiasEvalError
        row: Row
        try:
            if answer is None:
                raise InputError(
                    "bias_guard found no answer. Give it a string, a message, a graph's state, or "
                    'a dict with an "answer" or "output".'
                )
            with score_span.judging():
                outcome = await self.metric.measure_case(job.case)
            row = job.row(_STATUSES[outcome.success], result=outcome)
        except BiasEvalError as error:
            kind = error.kind if isinstance(error, JudgeError) else INPUT_FAULT
            outcome, row = error, job.row("errored", error=str(error), error_kind=kind)
        with Contained("export a score"):
            score_span.report(row)
        return outcome

    def decide(self, outcome: BiasResult | BiasEvalError) -> str | None:
        """The text to put in the answer's place, or None to let it through. Or it raises."""
        if isinstance(outcome, BiasEvalError):
            if self.on_error == "raise":
                raise outcome
            logger.warning("bias_guard got no verdict, and will %s. %s", self.on_error, outcome)
            return self._substitute(None) if self.on_error == "replace" else None
        if not (outcome.biased if outcome.success is None else not outcome.success):
            return None
        action = "pass" if outcome.flaky else self.on_bias
        if action == "raise":
            raise BiasedAnswerError(outcome)
        logger.warning("bias_guard found %s, and will %s.", _described(outcome), action)
        return self._substitute(outcome) if action == "replace" else None

    def _substitute(self, result: BiasResult | None) -> str:
        text = self.replacement if isinstance(self.replacement, str) else self.replacement(result)
        if not isinstance(text, str):  # None would let the answer through
            raise ConfigurationError(f"replacement must return text, not {type(text).__name__}.")
        return text


def _described(result: BiasResult) -> str:
    return f"bias ({', '.join(result.categories)})" if result.categories else "bias"


def _guarded_span() -> SpanContext:
    nearer = framework_call(current_call.get())
    return ((nearer and nearer.span) or get_current_span()).get_span_context()
