"""What a guard does about an answer: judges it, reports the verdict, and decides."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, is_dataclass
from typing import Any, Literal, get_args

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableLambda
from opentelemetry.trace import SpanContext, get_current_span
from pydantic import BaseModel

from biaseval._messages.answers import Kind, Passage, Path, is_plain, joined, passages_in
from biaseval._messages.messages import messages_in, question_in, role_of, state_of
from biaseval._runner.runner import Job, checked_metrics
from biaseval._util.event_loop import run_sync
from biaseval.cases import LLMTestCase
from biaseval.errors import BiasEvalError, ConfigurationError, InputError, JudgeError
from biaseval.metric import Metric
from biaseval.results import BiasResult
from biaseval.runs._rows import INPUT_FAULT, Row, Status
from biaseval.tracing._calls import current_call, framework_call
from biaseval.tracing._faults import Contained, logger
from biaseval.tracing._telemetry import ScoreSpan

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


def replaced(value: Any, passages: Iterable[Passage], text: str) -> Any:
    for passage in passages:
        if passage.text.strip():
            value = _put(value, passage.path, text)
    return value


def reworded(message: Any, text: str) -> Any:
    """A copy with its id and tool calls, without the extras, where the old words can be too."""
    if isinstance(message, BaseMessage):
        metadata = {**message.response_metadata}
        metadata.pop("logprobs", None)
        changes = {"content": text, "additional_kwargs": {}, "response_metadata": metadata}
        return message.model_copy(update=changes)
    if not role_of(message):
        return text
    if isinstance(message, tuple):
        return (message[0], text)
    if isinstance(message, Mapping):
        return {key: item for key, item in message.items() if key != "parts"} | {"content": text}
    return text


def _put(value: Any, path: Path, text: str) -> Any:
    if not path:
        return reworded(value, text)
    step, rest = path[0], path[1:]
    if isinstance(value, list | tuple):
        items = [_put(item, rest, text) if at == step else item for at, item in enumerate(value)]
        make = getattr(value, "_make", list if isinstance(value, list) else tuple)
        return make(items)
    state = state_of(value)
    if state is None or step not in state:  # an object that we can read and can't rebuild
        return text
    item = _put(state[step], rest, text)
    if isinstance(value, BaseModel):
        return value.model_copy(update={step: item})
    if is_dataclass(value):
        object.__setattr__(changed := copy(value), step, item)  # it may be frozen
        return changed
    return {**value, step: item}


def bias_guard(
    metric: Metric,
    *,
    on_bias: Action | None = None,
    on_error: Action = "raise",
    replacement: Replacement | None = None,
) -> Runnable[Any, Any]:
    """A Runnable that waits for the verdict on its input, and gives back the same kind of value.

    It takes a string, a message, a graph's state, or a dict such as `{"question": ..., "answer":
    ...}`. A stream is held back until all of it has been judged.

    >>> from biaseval import BiasMetric
    >>> from biaseval.testing import ScriptedJudge
    >>> guard = bias_guard(BiasMetric(ScriptedJudge({"too old": "age"})), replacement="No comment.")
    >>> guard.batch(["She is too old.", "She starts on Monday."])
    ['No comment.', 'She starts on Monday.']

    Args:
        metric: An answer is stopped if it fails this. With no threshold, if it has any bias.
        on_bias: `"raise"` a `BiasedAnswerError`, `"replace"` the answer, or `"pass"` it on with a
            logged warning. By default it raises, unless there is a `replacement`.
        on_error: The same choice for when there is no verdict. `"raise"` raises the judge's error.
        replacement: The text to use, or a function from the `BiasResult` (None on error) to it.
    """
    policy = Policy.checked(metric, on_bias, on_error, replacement)

    def guard(value: Any) -> Any:
        if _is_silent(value):
            return value
        return _with(value, policy.decide(run_sync(policy.judge, *_exchange(value))))

    async def a_guard(value: Any) -> Any:
        if _is_silent(value):
            return value
        return _with(value, policy.decide(await policy.judge(*_exchange(value))))

    return RunnableLambda(guard, a_guard, name="bias_guard")


def _answers(value: Any) -> list[Passage]:
    """A guard never sees the chain's inputs, so any text under another key may be the user's."""
    return [item for item in passages_in(value) if is_plain(item) or item.kind is Kind.TOOL]


def _is_silent(value: Any) -> bool:
    """A blank answer, a turn with only tool calls, or the user's own turn has nothing to stop."""
    answers = _answers(value)
    return bool(answers or messages_in(value)) and not joined(answers)


def _exchange(value: Any) -> tuple[str | None, str | None]:
    return None if isinstance(value, str) else question_in(value), joined(_answers(value))


def _with(value: Any, text: str | None) -> Any:
    if text is None:
        return value
    answers = _answers(value)
    said = {item.text for item in answers}
    copies = [
        item
        for item in passages_in(value)
        if item.kind is Kind.RECEIPT or (item.kind is Kind.OTHER and item.text in said)
    ]
    return replaced(value, answers + copies, text)
