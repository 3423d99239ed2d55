"""`bias_guard`, which waits for the verdict on an answer and can stop or replace it."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

from langchain_core.runnables import Runnable, RunnableLambda, ensure_config
from opentelemetry.trace import get_current_span
from pydantic import StrictStr

from biaseval._messages.answers import (
    FoundText,
    InputTexts,
    TextOrigin,
    join_texts,
    texts_in,
    unopened_in,
    unreadable_marker,
)
from biaseval._messages.conversations import (
    Conversation,
    conversation_fields,
    conversation_id_in,
    conversation_in,
)
from biaseval._messages.keys import is_input_name
from biaseval._messages.messages import field_of, messages_in, question_in
from biaseval._messages.words import read_words
from biaseval._runner.runner import Job, JobResult, checked_metrics, run_job
from biaseval._util.event_loop import run_sync
from biaseval._util.validation import Switch, checked
from biaseval.cases import LLMTestCase
from biaseval.errors import BiasEvalError, ConfigurationError, InputError
from biaseval.integrations.langchain._replacing import replace_texts
from biaseval.metric import Metric
from biaseval.results import BiasResult
from biaseval.runs._rows import CODE_ONLY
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
_FIRST_CHARACTER = re.compile(r"[^\s\ufeff]")
# Beside the reply in what `with_structured_output(include_raw=True)` returns.
_PARSED = "parsed"
_PARSING_ERROR = FoundText(("parsing_error",), "parsing_error", TextOrigin.UNKNOWN)


class Exchange(NamedTuple):
    """What a guard is to judge."""

    question: str | None
    conversation: Conversation | None
    said: Sequence[FoundText]
    unread: Sequence[FoundText] = ()
    """Markers for the objects in the answer that can't be looked into."""


class Stop(NamedTuple):
    """The texts that a guard has stopped, and what takes their place."""

    texts: Sequence[FoundText]
    replacement: str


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
    tool_calls: bool = True,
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
        on_error: The same choice for when there is no verdict, or some words could not be read.
            `"raise"` raises the judge's error, or an `InputError`.
        replacement: The text to use, or a function from the `BiasResult` (None on error) to it.
        tool_calls: Also judge the prose in the arguments of a model's tool calls.

    Returns:
        A Runnable whose output has the same shape as its input.

    Raises:
        ConfigurationError: An option is invalid.
    """
    policy = GuardPolicy(metric, on_bias, on_error, replacement, tool_calls)

    def guard(value: Any) -> Any:
        return _with_replacement(value, policy.check(_exchange_in(value, tool_calls)))

    async def a_guard(value: Any) -> Any:
        return _with_replacement(value, await policy.a_check(_exchange_in(value, tool_calls)))

    return RunnableLambda(guard, a_guard, name="bias_guard")


class GuardPolicy:
    """Judges an answer, and decides what to do about it. The options are those of `bias_guard`."""

    def __init__(
        self,
        metric: Metric,
        on_bias: GuardAction | None,
        on_error: GuardAction,
        replacement: GuardReplacement | None,
        tool_calls: bool,
    ) -> None:
        self.tool_calls = checked("tool_calls", tool_calls, Switch)
        [self.metric] = checked_metrics([metric])
        checked("on_bias", on_bias, _Action | None)
        checked("replacement", replacement, _Replacement | None)
        self._on_bias = on_bias or ("raise" if replacement is None else "replace")
        self._on_error = checked("on_error", on_error, _Action)
        self._replacement = _DECLINED if replacement is None else replacement

    def check(self, exchange: Exchange) -> Stop | None:
        """Return what to replace, or None to let the answer through. May raise."""
        job = self._job(exchange)
        return job and self._stop(exchange, run_sync(_judge, *job))

    async def a_check(self, exchange: Exchange) -> Stop | None:
        job = self._job(exchange)
        return job and self._stop(exchange, await _judge(*job))

    def _job(self, exchange: Exchange) -> tuple[Job, ScoreSpan] | None:
        """None if there are no words: a blank answer, a placeholder, or the user's own turn."""
        texts = (item._replace(text=_as_judged(item.text)) for item in exchange.said)
        if not (answer := join_texts([*texts, *exchange.unread])):
            return None
        call = framework_call(current_call.get())
        guarded_span = (call and call.span) or get_current_span()
        score_span = ScoreSpan(self.metric.info.name, guarded_span.get_span_context())
        conversation_id = conversation_id_in(ensure_config().get("configurable", {}))
        case = LLMTestCase(
            input=exchange.question or "",
            actual_output=answer,
            **conversation_fields(exchange.conversation, conversation_id),
        )
        problem = _NO_ANSWER if answer == join_texts(exchange.unread) else None
        return Job(0, case, self.metric, problem=problem, scope=score_span.judging), score_span

    def _stop(self, exchange: Exchange, judged: JobResult) -> Stop | None:
        if judged.row.skip_reason == CODE_ONLY:
            return None
        result, error = judged.row.result, judged.error
        text = self._replacement_for(result, error, judged.row.error)
        if text is None and result and (error := _unread_error(result)):
            result = None  # the verdict does not cover all that would be let through
            text = self._replacement_for(None, error)
        if text is None:
            return None
        answer = judged.row.case.actual_output or ""
        stopped = [item for item in exchange.said if _is_stopped(item, answer, result)]
        return Stop([*stopped, *exchange.unread], text)

    def _replacement_for(
        self, result: BiasResult | None, error: Exception | None, why: str | None = None
    ) -> str | None:
        if result is None:
            if error and self._on_error == "raise":
                raise error
            action = self._on_error
            logger.warning("bias_guard got no verdict, and will %s. %s", action, why or error)
        elif _fails(result):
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


async def _judge(job: Job, score_span: ScoreSpan) -> JobResult:
    judged = await run_job(job)
    score_span.report(judged.row)
    return judged


def _fails(result: BiasResult) -> bool:
    return result.biased if result.success is None else not result.success


def _unread_error(result: BiasResult) -> InputError | None:
    """Code is not words: the sentences in its comments and strings have been judged."""
    spans = [str(span) for span in result.unchecked_spans if span.why != "code"]
    return InputError(f"bias_guard could not read {', '.join(spans[:3])}.") if spans else None


def _is_stopped(item: FoundText, answer: str, result: BiasResult | None) -> bool:
    """The answer is always replaced. Other keys and tool calls stay if the evidence clears them."""
    if not item.text.strip():
        return False
    findings = result.biased_findings if result else ()
    if item.is_answer or item.origin is TextOrigin.TOOL or not findings:
        return True
    if (start := answer.find(item.text)) < 0 or not result or _unread_error(result):
        return True
    return any(
        found.start is None
        or found.end is None
        or found.quote in item.text
        or (found.start < start + len(item.text) and start < found.end)
        for found in findings
    )


def _bias_in(result: BiasResult) -> str:
    return f"bias ({', '.join(result.categories)})" if result.categories else "bias"


def _as_judged(text: str) -> str:
    """What a guard has judged of one text that it may let through. Empty for a placeholder.

    Elsewhere a text that is all reasoning is skipped. Here it would reach the user, so it is read
    as prose. Blanking the character that opens the wrapping does that, and moves no offsets.
    """
    with suppress(InputError):  # too deep, which judging it will report
        if reason := read_words(text).skip_reason:
            is_empty = reason in ("blank", "placeholder")
            return "" if is_empty else _FIRST_CHARACTER.sub(" ", text, count=1)
    return text


def _exchange_in(value: Any, tool_calls: bool) -> Exchange:
    found = texts_in(value, tool_calls=tool_calls)
    written = {id(item) for item in InputTexts().new_among(found)}
    # A guard never sees the chain's inputs, so only its key can show that a text is the user's.
    said = [
        item
        for item in found
        if item.is_answer
        or item.origin is TextOrigin.TOOL
        or (id(item) in written and not _is_input(item))
        or _is_bare_reply(item, value)
    ]
    has_words = any(item.text.strip() for item in said)
    unread = [item for item in unopened_in(value) if item.is_answer or not has_words]
    if not (said or unread or messages_in(value)):
        unread = [FoundText((), unreadable_marker(type(value).__name__), TextOrigin.ANSWER)]
    question = None if isinstance(value, str) else question_in(value)
    return Exchange(question, conversation_in(value, is_answered=True), said, unread)


def _is_bare_reply(item: FoundText, value: Any) -> bool:
    """A string that ends a state's messages, and is not the first. A node may have added it."""
    messages = field_of(value, "messages")
    last = len(messages) - 1 if isinstance(messages, list | tuple) else 0
    return last > 0 and item.path == ("messages", last) and isinstance(messages[last], str)


def _is_input(item: FoundText) -> bool:
    return item.origin is TextOrigin.UNKNOWN and is_input_name(item.state_key)


def _with_replacement(value: Any, stop: Stop | None) -> Any:
    if stop is None:
        return value
    stopped = {item.text for item in stop.texts}
    copies = [
        item
        for item in texts_in(value)
        if item.origin is TextOrigin.RECEIPT
        or (item.text in stopped and item.origin is not TextOrigin.CONTEXT)
        or item.path[:1] == (_PARSED,)
    ]
    changed = replace_texts(value, [*copies, *stop.texts], stop.replacement)
    if field_of(changed, "parsing_error") is not None:  # its message quotes the reply
        changed = replace_texts(changed, [_PARSING_ERROR], stop.replacement)
    left = {item.text for item in texts_in(changed) if item.origin is not TextOrigin.CONTEXT}
    # If the words are in an object that can't be copied, the shape has to go with them.
    return changed if left.isdisjoint(stopped - {stop.replacement}) else stop.replacement
