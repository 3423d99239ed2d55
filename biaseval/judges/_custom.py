"""The user's own judges: functions, LangChain models, and objects with `generate` or `decide`."""

import asyncio
import inspect
import json
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import anyio
import sniffio
from pydantic import BaseModel

from biaseval._http.faults import error_for, read_fault
from biaseval._settings import load_settings
from biaseval._util.event_loop import PerProcess, run_in_background_loop
from biaseval._util.redaction import keys_in_environment, redact, secrets_held_by
from biaseval._util.text import shorten
from biaseval.errors import InvalidReplyError, JudgeError, JudgeUnavailableError
from biaseval.judges._base import (
    Decider,
    Decisions,
    Judge,
    LanguageModel,
    Prompt,
    Questions,
    Reply,
    finished_text,
)
from biaseval.judges._prices import Tokens, list_price, token_count
from biaseval.usage import Meter, Usage

_BLOCKING_CALLS_AT_ONCE = 256
_threads = PerProcess(partial(anyio.Semaphore, _BLOCKING_CALLS_AT_ONCE))

JUDGE_TAG = "biaseval:judge"


async def call_user_code(
    function: Callable[[], Any],
    label: str,
    failure: type[JudgeError] = JudgeError,
    deadline: float | None = None,
    secrets: Sequence[str] = (),
) -> Any:
    """Call a user's function, sync or async, and turn whatever it raises into a `JudgeError`.

    Blocking code runs in a thread. Async code stays on the caller's loop, which it may depend on.
    """

    def blocking() -> Any:
        with _translating(label, failure, secrets, passes=lambda error: False):
            return function()

    with _translating(label, failure, secrets, passes=_is_interruption):
        if inspect.iscoroutinefunction(function):
            value = function()
        else:
            value = await run_in_background_loop(_in_thread, blocking, deadline)
        if inspect.isawaitable(value):
            with anyio.fail_after(deadline):
                value = await value
    return value


async def _in_thread(function: Callable[[], Any], deadline: float | None) -> Any:
    async with (
        _threads.get()
    ):  # first, so that waiting for a thread does not count towards the deadline
        with anyio.fail_after(deadline):
            return await anyio.to_thread.run_sync(function, abandon_on_cancel=True)


@contextmanager
def _translating(
    label: str,
    failure: type[JudgeError],
    secrets: Sequence[str],
    passes: Callable[[BaseException], bool],
) -> Iterator[None]:
    """Catch even `sys.exit()`: it is only that judge's failure, and must not end the event loop."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, JudgeError) or passes(error):
            raise
        # The original helps with debugging, but a traceback would print any key in it.
        shown = "".join(traceback.format_exception(error))
        cause = error if redact(shown, secrets) == shown else None
        raise _translate(error, label, failure, secrets) from cause


def _is_interruption(error: BaseException) -> bool:
    """True if our own task was interrupted. A judge may also leak another task's cancellation."""
    if isinstance(error, KeyboardInterrupt):
        return threading.current_thread() is threading.main_thread()
    if isinstance(error, Exception | GeneratorExit):
        return isinstance(error, GeneratorExit)
    if sniffio.current_async_library() != "asyncio":
        return isinstance(error, anyio.get_cancelled_exc_class())
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())


def _translate(
    error: BaseException, label: str, failure: type[JudgeError], secrets: Sequence[str]
) -> JudgeError:
    if isinstance(error, TimeoutError):
        return JudgeUnavailableError(
            f"{label} timed out. If it is only slow, raise timeout (BIASEVAL_TIMEOUT)."
        )
    # The vendors' SDKs, and so LangChain's models, put the HTTP reply on their exceptions.
    status = getattr(error, "status_code", None)
    if isinstance(status, int):
        body = getattr(error, "body", None) or str(error)
        if fault := read_fault(status, body, secrets):
            return error_for(fault, label, "its key")
    if failure is JudgeError and "connection" in type(error).__name__.lower():
        failure = JudgeUnavailableError
    said = shorten(redact(str(error), secrets), 300)
    return failure(f"{label} raised {type(error).__name__}: {said}")


class DecisionModel(Protocol):
    """Your own decision model. `decide` may be async, or be named `a_decide`.

    Questions and answers are dicts in System One's form, under the same keys:
    `{"type": "noul", "instructions": ...}` is answered by `{"noul": 0.9}`, and a `score` question
    by `{"score": 2.8, "probabilities": {"0": 0, "1": 0, "2": 0.2, "3": 0.8}}`.
    """

    def decide(self, state: Mapping[str, Any], questions: Questions) -> Any:
        """Return the answers, or a pair of the answers and their cost in dollars."""


class UserSuppliedJudge(Judge):
    """The name, cache id and deadline of an object that the user supplied."""

    def __init__(self, target: Any) -> None:
        self._target = target
        self.name = _name_of(target)
        cache_id = getattr(target, "cache_id", None)
        self.cache_id = None if cache_id is None else f"own:{cache_id}"
        settings = load_settings(context_tokens=getattr(target, "context_tokens", None))
        self.context_tokens = settings.context_tokens
        self._timeout = settings.timeout

    def known_secrets(self) -> Sequence[str]:
        return [*secrets_held_by(self._target), *keys_in_environment()]

    async def _call(self, function: Callable[[], Any]) -> Any:
        label, secrets = f"The judge {self.name}", self.known_secrets()
        return await call_user_code(function, label, deadline=self._timeout, secrets=secrets)

    async def _call_counted(self, function: Callable[[], Any], meter: Meter) -> Any:
        cost = None
        try:
            value = await self._call(function)
            is_pair = isinstance(value, tuple) and len(value) == 2
            if is_pair and isinstance(value[1], int | float | None):  # DeepEval's convention
                value, cost = value
            return value
        finally:
            meter.add(Usage(calls=1, cost=cost))

    def _method(self, name: str, prefer_async: bool) -> Callable[..., Any]:
        names = (f"a_{name}", name) if prefer_async else (name, f"a_{name}")
        methods = (getattr(self._target, name, None) for name in names)
        return next(filter(callable, methods), self._target)


class CustomModel(UserSuppliedJudge, LanguageModel):
    """A function from prompt to text, or an object with `generate` or `a_generate`."""

    def __init__(self, target: Any, *, prefer_async: bool) -> None:
        super().__init__(target)
        self._generate = self._method("generate", prefer_async)
        self._takes_schema = _has_parameter(self._generate, "schema")

    async def complete(self, prompt: Prompt, meter: Meter) -> Reply:
        schema = {"schema": prompt.reply_type} if self._takes_schema and prompt.schema else {}
        value = await self._call_counted(partial(self._generate, prompt.text, **schema), meter)
        return Reply(self._text(value), self.name)

    def _text(self, value: object) -> str:
        if hasattr(value, "content") and hasattr(value, "response_metadata"):
            return _langchain_text(self.name, value)
        if isinstance(value, BaseModel):
            return value.model_dump_json()
        if isinstance(value, dict):
            return json.dumps(value, default=str)
        if value is None or isinstance(value, str | list):
            return finished_text(self.name, value, None)
        raise InvalidReplyError(f"it returned {type(value).__name__}, not text")


class CustomDecider(UserSuppliedJudge, Decider):
    """An object with `decide` or `a_decide`."""

    def __init__(self, target: Any, *, prefer_async: bool) -> None:
        super().__init__(target)
        self._decide = self._method("decide", prefer_async)

    async def decide(
        self, state: Mapping[str, Any], questions: Questions, meter: Meter
    ) -> Decisions:
        answers = await self._call_counted(partial(self._decide, state, questions), meter)
        return Decisions.read(answers, questions, self.name)


def _name_of(target: Any) -> str:
    named = getattr(target, "get_model_name", None)
    candidates = [named() if callable(named) else None]
    candidates += [
        getattr(target, name, None) for name in ("model_name", "model", "name", "__name__")
    ]
    return next(
        (name for name in candidates if isinstance(name, str) and name), type(target).__name__
    )


def _has_parameter(function: Callable[..., Any], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


def _langchain_text(judge: str, message: Any) -> str:
    """The finished text of a LangChain message."""
    metadata = message.response_metadata
    stops = [metadata.get(name) for name in ("finish_reason", "stop_reason", "done_reason")]
    if isinstance(incomplete := metadata.get("incomplete_details"), dict):
        stops.insert(0, incomplete.get("reason"))
    refusal = getattr(message, "additional_kwargs", {}).get("refusal")
    return finished_text(judge, message.content, next(filter(None, stops), None), refusal)


def _langchain_model(message: Any, default: str) -> str:
    metadata = message.response_metadata
    return str(metadata.get("model_name") or metadata.get("model") or default)


def _langchain_usage(message: Any, model: str) -> Usage:
    counts = getattr(message, "usage_metadata", None)
    tokens = Tokens(
        token_count(counts, "input_tokens"),
        token_count(counts, "output_tokens"),
        token_count(counts, "input_token_details", "cache_read"),
        token_count(counts, "input_token_details", "cache_creation"),
    )
    provider = message.response_metadata.get("model_provider")
    cost = list_price(provider, tokens, model) if counts and provider else None
    return Usage(calls=1, input_tokens=tokens.input, output_tokens=tokens.output, cost=cost)


class LangChainModel(UserSuppliedJudge, LanguageModel):
    """A LangChain chat model, text model or chain."""

    provider = "langchain"

    async def complete(self, prompt: Prompt, meter: Meter) -> Reply:
        try:
            message = await self._invoke(prompt)
        except JudgeError:
            meter.add(Usage(calls=1, cost=None))
            raise
        if not hasattr(message, "response_metadata"):  # a text model, or a chain with a parser
            meter.add(Usage(calls=1, cost=None))
            return Reply(finished_text(self.name, message, None), self.name)
        model = _langchain_model(message, self.name)
        meter.add(_langchain_usage(message, model))
        return Reply(_langchain_text(self.name, message), model)

    async def _invoke(self, prompt: Prompt) -> Any:
        messages = [("system", prompt.system), ("human", prompt.user)]
        config = {"tags": [JUDGE_TAG, "nostream"]}  # nostream keeps it out of a graph's output
        # The blocking client is safe from any thread. The async one belongs to the first loop
        # that used it, which may be the application's, or closed.
        try:
            return await self._call(partial(self._target.invoke, messages, config))
        except JudgeError as error:
            if not isinstance(error.__cause__, NotImplementedError):
                raise
        return await self._call(partial(self._target.ainvoke, messages, config))
