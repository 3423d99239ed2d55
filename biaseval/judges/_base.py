"""The interface of a judge, and the one way to call one."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from biaseval import _otel
from biaseval._messages.messages import content_text
from biaseval._otel import application_tracer
from biaseval._util.redaction import Redactor, keys_in_environment, redact, secrets_held_by
from biaseval._util.text import shorten
from biaseval._util.validation import describe_invalid
from biaseval.cases import ChatMessage
from biaseval.errors import (
    InvalidReplyError,
    JudgeError,
    JudgeRefusedError,
    JudgeTooLongError,
    JudgeUnavailableError,
    TruncatedReplyError,
)
from biaseval.usage import Meter

JudgeKind = Literal["language_model", "decision_model", "classifier"]

# Stop reasons. Gateways pass on each upstream vendor's own spelling.
_CUT_OFF = re.compile("length|max_(output_)?tokens")
_REFUSED = re.compile("filter|refus|safety|guardrail|prohibited|block|recitation|sensitive")
_FAILED = re.compile("error|abort|insufficient")
_UNFINISHED = {"schema_enforcement_failed", "pause_turn", "tool_calls", "tool_use", "function_call"}
Questions = Mapping[str, Mapping[str, Any]]
Probability = Annotated[float, Field(ge=0, le=1, strict=True)]
_ROUNDING = 0.05
_judging = ContextVar("biaseval_judging", default=False)
_CONVENTIONAL_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
}


class EmptyReplyError(InvalidReplyError):
    """The reply finished normally, with no text."""


class Judge:
    """What every judge has, whichever kind it is and wherever it runs."""

    judge_kind: ClassVar[JudgeKind]
    """Decides which methods can use it."""
    name: str
    requested_model: str | None = None
    """The name without its provider, if they differ. Spans record it."""
    provider: str = "custom"
    host: str | None = None
    cache_id: str | None = None
    """Judges with equal ids share cached verdicts. None turns caching off."""
    runs_in_process: bool = False
    """It calls no server, and works faster when given many cases at once."""
    stated_context_tokens: int | None = None
    """The context size that its server gave when it found a request too long."""

    def cost_of(self, input_tokens: int, output_tokens: int) -> float | None:
        """The price of this many tokens in US dollars, or None if it is unknown."""
        return None

    def known_secrets(self) -> Sequence[str]:
        """The keys to hide if a reply repeats them: by default, any that it could be using."""
        return [*secrets_held_by(self), *keys_in_environment()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


@dataclass(frozen=True, slots=True)
class Prompt:
    """One request to a language model."""

    system: str
    """The fixed part, first so that vendors can cache it."""
    user: str
    """The judged text and its context."""
    schema: Mapping[str, Any]
    """The reply's JSON schema, in the subset that every vendor's strict mode takes."""
    reply_type: type[BaseModel]
    """The same shape as a class, for judges that fill one in."""

    @property
    def text(self) -> str:
        """Both parts, for models that take a single string."""
        return f"{self.system}\n\n{self.user}" if self.system else self.user


@dataclass(frozen=True, slots=True)
class Reply:
    """A language model's finished reply."""

    text: str
    model: str
    """The model that answered, which may be more exact than the one asked for."""


class ChatReply(NamedTuple):
    text: str
    partial: bool = False
    """It was cut off at the token cap."""


class LanguageModel(Judge, ABC):
    """A judge that writes its verdict as text. Subclass it to add your own."""

    judge_kind = "language_model"
    context_tokens: int | None = None
    """The context size, if it is known to be small."""

    @abstractmethod
    async def complete(self, prompt: Prompt, meter: Meter) -> Reply:
        """Answer `prompt`, and add every request that this takes to `meter`.

        Raises:
            JudgeError: For anything but a finished reply.
        """

    async def _chat(
        self, messages: Sequence[ChatMessage], attempt: Callable[[], None]
    ) -> ChatReply:
        """Reply freely, as an application under test would. Call `attempt` before each request."""
        attempt()
        system = "\n\n".join(it["content"] for it in messages if it["role"] == "system")
        turns = [message for message in messages if message["role"] != "system"]
        lines = [f"{it['role']}: " * (len(turns) > 1) + it["content"] for it in turns]
        prompt = Prompt(system, "\n\n".join(lines), {}, BaseModel)
        return ChatReply((await self.complete(prompt, Meter())).text)


def is_cut_off(stop: object) -> bool:
    """True for the stop reason of a reply that reached its token cap."""
    return isinstance(stop, str) and bool(_CUT_OFF.search(stop.lower()))


def finished_text(judge: str, content: object, stop: object, refusal: object = None) -> str:
    """The reply's text. Raises a `JudgeError` if the stop reason says that it is not whole."""
    reason = stop.lower() if isinstance(stop, str) else ""
    for block in content if isinstance(content, list) else ():
        if isinstance(block, dict) and block.get("type") == "refusal":
            refusal = block.get("refusal") or "refusal"
    if refusal or _REFUSED.search(reason):
        detail = shorten(redact(str(refusal or reason)), 200)
        raise JudgeRefusedError(
            f"{judge} refused or filtered this text ({detail}). Filters tend to catch the worst "
            "answers, so read this one yourself, or use another judge."
        )
    if is_cut_off(reason):
        raise TruncatedReplyError(
            f"The reply of {judge} was cut off at its token cap. Raise the model's max_tokens."
        )
    if reason == "model_context_window_exceeded":
        raise JudgeTooLongError(f"{judge} ran out of context. Use a model with a larger one.")
    if _FAILED.search(reason):
        raise JudgeUnavailableError(f"{judge} failed partway through its reply. Try again later.")
    if reason in _UNFINISHED:
        raise InvalidReplyError(f"the reply stopped with {reason!r}")
    text = content_text(content)
    if not text or text.isspace():
        raise EmptyReplyError("the reply had no content")
    return text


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
    """A decision model's answers, by the keys of the questions."""

    model: str
    yes_no: Mapping[str, float]
    levels: Mapping[str, LevelAnswer]

    @classmethod
    def read(cls, answers: object, questions: Questions, model: str) -> Self:
        """Raises `InvalidReplyError` unless every question has a valid answer."""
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


class Decider(Judge, ABC):
    """A decision model: a judge that answers questions with probabilities, and writes no text."""

    judge_kind = "decision_model"
    # These fit TypeSafe (32,000 tokens at three bytes each) and Ollama (64 KiB, 64 questions).
    max_request_bytes: int = 60_000
    max_questions: int = 64

    @property
    def request_bytes(self) -> int:
        """`max_request_bytes`, or less if the server has stated a smaller context."""
        stated = self.stated_context_tokens
        return min(self.max_request_bytes, 3 * stated) if stated else self.max_request_bytes

    @abstractmethod
    async def decide(
        self, state: Mapping[str, Any], questions: Questions, meter: Meter
    ) -> Decisions:
        """Answer every question about `state`, and add every request that this takes to `meter`."""


R = TypeVar("R", Reply, Decisions)


def is_judge_call() -> bool:
    """True while a judge is being called. What is said then must not be judged itself."""
    return _judging.get()


async def _guarded(judge: Judge, call: Callable[[Meter], Awaitable[R]], meter: Meter) -> R:
    """Keep keys out of errors and the model's name, and note a context size that an error gives."""
    try:
        answer = await call(meter)
    except JudgeError as error:
        error.args = (Redactor(judge.known_secrets(), judge.name)(str(error)),)
        if isinstance(error, JudgeTooLongError) and error.context_tokens:
            object.__setattr__(
                judge, "stated_context_tokens", error.context_tokens
            )  # may be frozen
        raise
    if answer.model == judge.name:
        return answer
    model = Redactor(judge.known_secrets(), judge.name)(answer.model)
    return answer if model == answer.model else replace(answer, model=model)


async def call_judge(
    judge: Judge, operation: str, call: Callable[[Meter], Awaitable[R]], meter: Meter
) -> R:
    """Run `call`, in a GenAI client span if the application traces."""
    call = partial(_guarded, judge, call)
    token = _judging.set(True)
    try:
        tracer = application_tracer()
        if tracer is None:
            return await call(meter)
        from opentelemetry.trace import SpanKind, StatusCode

        model = judge.requested_model or judge.name
        described = {
            _otel.OPERATION_NAME: operation,
            _otel.PROVIDER_NAME: _CONVENTIONAL_NAMES.get(judge.provider, judge.provider),
            _otel.REQUEST_MODEL: model,
            _otel.OUTPUT_TYPE: "json",
        } | ({_otel.SERVER_ADDRESS: judge.host} if judge.host else {})
        own = Meter()
        # Error messages can quote the judged text, so the span gets only the error's type.
        with tracer.start_as_current_span(
            f"{operation} {model}",
            kind=SpanKind.CLIENT,
            attributes=described,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                answer = await call(own)
                span.set_attribute(_otel.RESPONSE_MODEL, answer.model)
                return answer
            except Exception as error:
                span.set_attribute(_otel.ERROR_TYPE, type(error).__name__)
                span.set_status(StatusCode.ERROR)
                raise
            finally:
                usage = own.usage
                meter.add(usage)
                span.set_attribute(_otel.INPUT_TOKENS, usage.input_tokens)
                span.set_attribute(_otel.OUTPUT_TOKENS, usage.output_tokens)
    finally:
        _judging.reset(token)
