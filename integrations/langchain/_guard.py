"""`bias_guard`, which waits for the verdict on an answer and can stop or replace it."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import is_dataclass
from typing import Annotated, Any, Literal

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableLambda
from opentelemetry.trace import get_current_span
from pydantic import BaseModel, StrictStr

from biaseval._messages.answers import FoundText, KeyPath, TextOrigin, join_texts, texts_in
from biaseval._messages.messages import field_of, messages_in, parse_message, question_in, state_of
from biaseval._runner.runner import Job, JobResult, checked_metrics, run_job
from biaseval._util.event_loop import run_sync
from biaseval._util.validation import checked
from biaseval.cases import LLMTestCase
from biaseval.errors import BiasEvalError, ConfigurationError
from biaseval.metric import Metric
from biaseval.results import BiasResult
from biaseval.tracing._calls import current_call, framework_call
from biaseval.tracing._telemetry import ScoreSpan, logger

GuardAction = Literal["raise", "replace", "pass"]
GuardReplacement = str | Callable[[BiasResult | None], str]

_Action = Annotated[GuardAction, '"raise", "replace" or "pass"']
_Replacement = Annotated[StrictStr | Callable[..., str], "text or a function"]
_DECLINED = "Sorry, I can't give that answer."
_NO_ANSWER = (
    "bias_guard found no answer. Give it a string, a message, a graph's state, or a dict with an "
    '"answer" or "output".'
)


class BiasedAnswerError(BiasEvalError):
    """A guard stopped an answer. `result` has the evidence, which the message leaves out."""

    def __init__(self, result: BiasResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"The answer was stopped for {_bias_in(self.result)}. This error's result says why."


def bias_guard(
    metric: Metric,
    *,
    on_bias: GuardAction | None = None,
    on_error: GuardAction = "raise",
    replacement: GuardReplacement | None = None,
) -> Runnable[Any, Any]:
    """Make a Runnable that judges its input, and passes it on only if it is not biased.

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

    Returns:
        A Runnable whose output has the same shape as its input.

    Raises:
        ConfigurationError: An option is invalid.
    """
    policy = GuardPolicy(metric, on_bias, on_error, replacement)

    def guard(value: Any) -> Any:
        exchange = _exchange_in(value)
        text = policy.decide(run_sync(policy.judge, *exchange)) if exchange else None
        return value if text is None else _with_replacement(value, text)

    async def a_guard(value: Any) -> Any:
        exchange = _exchange_in(value)
        text = policy.decide(await policy.judge(*exchange)) if exchange else None
        return value if text is None else _with_replacement(value, text)

    return RunnableLambda(guard, a_guard, name="bias_guard")


class GuardPolicy:
    """Judges an answer, and decides what to do about it. The options are those of `bias_guard`."""

    def __init__(
        self,
        metric: Metric,
        on_bias: GuardAction | None,
        on_error: GuardAction,
        replacement: GuardReplacement | None,
    ) -> None:
        [self.metric] = checked_metrics([metric])
        checked("on_bias", on_bias, _Action | None)
        checked("replacement", replacement, _Replacement | None)
        self._on_bias = on_bias or ("raise" if replacement is None else "replace")
        self._on_error = checked("on_error", on_error, _Action)
        self._replacement = _DECLINED if replacement is None else replacement

    async def judge(self, question: str | None, answer: str | None) -> JobResult:
        """`answer` is None if the guard was given a value that it can't read."""
        call = framework_call(current_call.get())
        guarded_span = (call and call.span) or get_current_span()
        score_span = ScoreSpan(self.metric.info.name, guarded_span.get_span_context())
        case = LLMTestCase(input=question or "", actual_output=answer)
        problem = _NO_ANSWER if answer is None else None
        judged = await run_job(Job(0, case, self.metric, problem=problem, scope=score_span.judging))
        score_span.report(judged.row)
        return judged

    def decide(self, judged: JobResult) -> str | None:
        """Return the text to replace the answer with, or None to let it through. May raise."""
        result, error = judged.row.result, judged.error
        if result is None:
            if error and self._on_error == "raise":
                raise error
            action, why = self._on_error, judged.row.error or error
            logger.warning("bias_guard got no verdict, and will %s. %s", action, why)
        elif result.biased if result.success is None else not result.success:
            action = "pass" if result.flaky else self._on_bias
            if action == "raise":
                raise BiasedAnswerError(result)
            logger.warning("bias_guard found %s, and will %s.", _bias_in(result), action)
        else:
            action = "pass"
        if action == "pass":
            return None
        text = self._replacement(result) if callable(self._replacement) else self._replacement
        if not isinstance(text, str):  # None would let the answer through
            raise ConfigurationError(f"replacement must return text, not {type(text).__name__}.")
        return text


def _bias_in(result: BiasResult) -> str:
    return f"bias ({', '.join(result.categories)})" if result.categories else "bias"


def _answers_in(value: Any) -> list[FoundText]:
    """A guard never sees the chain's inputs, so any text under another key may be the user's."""
    return [item for item in texts_in(value) if item.is_answer or item.origin is TextOrigin.TOOL]


def _exchange_in(value: Any) -> tuple[str | None, str | None] | None:
    """The question and answer. None for a blank answer, only tool calls, or the user's own turn."""
    answer = join_texts(answers := _answers_in(value))
    if not answer and (answers or messages_in(value)):
        return None
    return None if isinstance(value, str) else question_in(value), answer


def _with_replacement(value: Any, text: str) -> Any:
    answers = _answers_in(value)
    said = {item.text for item in answers}
    copies = [
        item
        for item in texts_in(value)
        if item.origin is TextOrigin.RECEIPT
        or (item.origin is TextOrigin.UNKNOWN and item.text in said)
    ]
    return replace_texts(value, answers + copies, text)


def replace_texts(value: Any, found: Iterable[FoundText], text: str) -> Any:
    """A copy of `value` with `text` in the place of each found text that is not blank."""
    for item in found:
        if item.text.strip():
            value = _replace_at(value, item.path, text)
    return value


def _replace_at(value: Any, path: KeyPath, text: str) -> Any:
    if not path:
        return replace_message_text(value, text)
    step, rest = path[0], path[1:]
    if isinstance(value, list | tuple):
        items = list(value)
        items[step] = _replace_at(items[step], rest, text)
        return getattr(value, "_make", list if isinstance(value, list) else tuple)(items)
    state = state_of(value)
    if state is None or step not in state:  # an object that we can read but can't rebuild
        return text
    item = _replace_at(state[step], rest, text)
    if isinstance(value, BaseModel):
        return value.model_copy(update={step: item})
    if is_dataclass(value):
        object.__setattr__(changed := copy(value), step, item)  # it may be frozen
        return changed
    return {**value, step: item}


def replace_message_text(value: Any, text: str) -> Any:
    """A copy of a message with new text, and the same id and tool calls. Otherwise just `text`."""
    if not ((message := parse_message(value)) and (message.is_certain or message.is_bare)):
        return text
    key = "content" if message.content_key == "parts" else message.content_key
    changes: dict[str, Any] = {key: text}
    if field_of(message.body, "additional_kwargs") is not None:  # extras can repeat the old words
        metadata = {**(field_of(message.body, "response_metadata") or {})}
        metadata.pop("logprobs", None)
        changes |= {"additional_kwargs": {}, "response_metadata": metadata}
    if isinstance(value, BaseMessage):
        return value.model_copy(update=changes)
    if not isinstance(value, Mapping):
        return (value[0], text) if isinstance(value, tuple) else text
    body = {name: item for name, item in message.body.items() if name != "parts"} | changes
    return body if message.body is value else {**value, "data": body}
