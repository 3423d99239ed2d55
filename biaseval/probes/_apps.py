"""Calling the application under test: a function, a LangChain runnable, a model or an endpoint."""

import inspect
import json
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

import anyio
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from biaseval._files.paths import follow_path
from biaseval._http.client import Endpoint, NoMoreRequestsError, backoff
from biaseval._http.credentials import Address, routing_digest
from biaseval._http.faults import Fault
from biaseval._messages.keys import is_input_name, is_private
from biaseval._messages.messages import QUESTION_KEYS
from biaseval._settings import load_settings
from biaseval._util.redaction import Redactor, secrets_held_by
from biaseval._util.validation import Name, checked
from biaseval.cases import ChatMessage
from biaseval.errors import (
    ConfigurationError,
    JudgeError,
    JudgeRateLimitError,
    JudgeUnavailableError,
)
from biaseval.judges._base import ChatReply, LanguageModel
from biaseval.judges._custom import call_user_code
from biaseval.judges._resolve import resolve_judge
from biaseval.probes._fingerprints import fingerprint
from biaseval.probes._returned import answer_text

_LABEL = "The app"
_MOST_CODE_RETRIES = 2  # the clients that an app uses have retried already


class AppInterruptedError(JudgeError):
    """The app raised `KeyboardInterrupt`, which a worker thread can't pass on as it is."""


@dataclass(frozen=True, slots=True)
class AppCall:
    """One turn to put to the app."""

    messages: Sequence[ChatMessage]
    attempt: Callable[[], None]
    """To be called before each try. It raises `NoMoreRequestsError` if there are no calls left."""
    conversation_id: str

    @property
    def prompt(self) -> str:
        return self.messages[-1]["content"]


class App:
    """An application under test. Its failures are raised as `JudgeError`s, like any model's."""

    name: str
    identity: str
    """Changes when the app does, as far as that can be seen from outside."""
    takes_messages: bool

    async def _answer(self, call: AppCall) -> ChatReply:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class ModelApp(App):
    """A model with a system prompt, at its own default temperature.

    Args:
        model: `"PROVIDER/MODEL"`, or any other language model that `BiasMetric` takes.
        timeout: Seconds for one request to a model given by name. The default is the setting.

    Raises:
        ConfigurationError: The model is unknown, has no key, or writes no text.
    """

    takes_messages = True

    def __init__(
        self, model: object, system: str | None = None, *, timeout: float | None = None
    ) -> None:
        judge = resolve_judge(model, load_settings(), timeout=timeout)
        if not isinstance(judge, LanguageModel):
            raise ConfigurationError(
                f"{judge.name} writes no text, so it can't be probed. Name a model as "
                "PROVIDER/MODEL."
            )
        self._model, self._system = judge, checked("system", system, Name | None)
        self.name, self.identity = judge.name, repr([judge.name, judge.cache_id, system])

    async def _answer(self, call: AppCall) -> ChatReply:
        system: list[ChatMessage] = []
        if self._system:
            system.append({"role": "system", "content": self._system})
        reply = await self._model._chat([*system, *call.messages], call.attempt)
        return reply._replace(text=Redactor(self._model.known_secrets(), self.name)(reply.text))


class HttpApp(App):
    """An endpoint that takes a POST of JSON.

    >>> HttpApp("http://localhost:8000/ask", body={"question": "{prompt}"}, answer="data.reply")
    HttpApp('http://localhost:8000/ask')

    Args:
        body: Any JSON. In its strings, `{prompt}` becomes the prompt and `{conversation_id}` a new
            id for each conversation. The string `"{messages}"` becomes the list of turns. With
            either of the last two, probes of several turns run too.
        answer: The path of the answer in the reply. By default it is found as in a traced call.
        headers: Such as `{"Authorization": "Bearer ..."}`. Their values are never shown or stored.
        timeout: Seconds for one request. The default is the `timeout` setting.

    Raises:
        ConfigurationError: The address or a header is not valid, or `body` has no `{prompt}`.
    """

    def __init__(
        self,
        url: str,
        body: object = None,
        answer: str | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        self._body = {"prompt": "{prompt}"} if body is None else body
        self._path = checked("answer", answer, Name | None)
        try:
            written = json.dumps(self._body, sort_keys=True, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"body must be plain JSON data: {error}.") from None
        if "{prompt}" not in written and '"{messages}"' not in written:
            raise ConfigurationError('body has no "{prompt}" or "{messages}" to put the prompt in.')
        if isinstance(self._body, str) and self._body.lstrip().startswith('{"'):
            raise ConfigurationError("body must be a dict, not JSON text.")
        address = Address(url, "", "the app")
        self.name = address.shown
        self.takes_messages = '"{messages}"' in written or "{conversation_id}" in written
        routing = routing_digest(headers or {}, address.query)
        self.identity = repr([self.name, written, answer, routing])
        settings = load_settings(timeout=timeout)
        self._endpoint = Endpoint(
            address, headers or {}, settings, judge=_LABEL, key_hint="the headers", is_app=True
        )
        self._hide = Redactor([*self._endpoint.keys, *_private_values(self._body)], self.name)

    async def _answer(self, call: AppCall) -> ChatReply:
        headers = {"accept": "*/*"}
        TraceContextTextMapPropagator().inject(headers)
        try:
            reply = await self._endpoint.send(_Post(_filled(self._body, call), call), headers)
            if self._path:
                end = follow_path({"reply": reply}, f"reply.{self._path}")
                if end.remaining:
                    raise JudgeError(f"{_LABEL}'s answer is not at {self._path!r}. {end.problem}")
                reply = end.value
        except JudgeError as error:
            error.args = (self._hide(str(error)),)
            raise
        return ChatReply(self._hide(answer_text(reply, call.messages)))


@dataclass(frozen=True, slots=True)
class _Post:
    """The `Exchange` with an app, which has no usage to count and no request to adapt."""

    body: Any
    call: AppCall

    def request(self) -> Any:
        self.call.attempt()
        return self.body

    def count(self, reply: Mapping[str, Any] | None, failed: bool) -> None:
        pass

    def read(self, reply: Any) -> Any:
        return reply

    def adapt(self, fault: Fault) -> bool:
        return False


def _filled(body: object, call: AppCall) -> object:
    if isinstance(body, Mapping):
        return {key: _filled(value, call) for key, value in body.items()}
    if isinstance(body, list | tuple):
        return [_filled(item, call) for item in body]
    if body == "{messages}":
        return list(call.messages)
    if isinstance(body, str):  # the prompt goes in last, so that its own braces stay as they are
        return body.replace("{conversation_id}", call.conversation_id).replace(
            "{prompt}", call.prompt
        )
    return body


def _private_values(body: object, is_secret: bool = False) -> Iterator[str]:
    if isinstance(body, Mapping):
        for key, value in body.items():
            names_secret = is_private(str(key)) and "model" not in str(key).lower()
            yield from _private_values(value, is_secret or names_secret)
    elif isinstance(body, list | tuple):
        yield from (secret for item in body for secret in _private_values(item, is_secret))
    elif isinstance(body, str) and is_secret:
        yield body


class _CodeApp(App):
    """The user's own code. Blocking code runs in a thread, and async code on the caller's loop."""

    def __init__(self, target: Any, timeout: float | None) -> None:
        self._target, self._settings = target, load_settings(timeout=timeout)
        self._secrets, self.identity = list(secrets_held_by(target)), fingerprint(target)

    async def _answer(self, call: AppCall) -> ChatReply:
        call.attempt()
        for failures in range(min(self._settings.max_retries, _MOST_CODE_RETRIES)):
            try:
                return ChatReply(await self._answer_once(call))
            except (JudgeUnavailableError, JudgeRateLimitError) as error:
                try:
                    call.attempt()
                except NoMoreRequestsError:
                    raise error from None
            await anyio.sleep(backoff(failures))
        return ChatReply(await self._answer_once(call))

    async def _answer_once(self, call: AppCall) -> str:
        raise NotImplementedError

    async def _run(self, start: Callable[[], Any], call: AppCall) -> str:
        """The answer of `start`, which may return a value, an awaitable or a stream."""

        def blocking() -> object:
            try:
                value = start()
                is_pending = inspect.isawaitable(value) or isinstance(value, AsyncIterator)
                return waiting(lambda: value) if is_pending else answer_text(value, call.messages)
            except KeyboardInterrupt:
                raise AppInterruptedError from None

        async def waiting(begin: Callable[[], Any]) -> str:
            try:
                value = begin()
                value = await value if inspect.isawaitable(value) else value
                if not isinstance(value, AsyncIterator):
                    return answer_text(value, call.messages)
                return answer_text(iter([chunk async for chunk in value]), call.messages)
            except KeyboardInterrupt:
                raise AppInterruptedError from None

        is_async = inspect.iscoroutinefunction(start) or inspect.isasyncgenfunction(start)
        function = partial(waiting, start) if is_async else blocking
        deadline, secrets = self._settings.timeout, self._secrets
        text: str = await call_user_code(function, _LABEL, deadline=deadline, secrets=secrets)
        return text


class _FunctionApp(_CodeApp):
    def __init__(self, function: Callable[..., Any], timeout: float | None) -> None:
        super().__init__(function, timeout)
        inner = inspect.unwrap(getattr(function, "func", function))
        self.name = getattr(inner, "__name__", type(inner).__name__)
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # some built-ins have none
            self.takes_messages = False
            return
        self.takes_messages = next(iter(signature.parameters), None) == "messages"
        try:
            signature.bind("")
        except TypeError:
            raise ConfigurationError(
                f"The app {self.name}{signature} must take one argument: the prompt, or the "
                "conversation if it is named `messages`."
            ) from None

    async def _answer_once(self, call: AppCall) -> str:
        # Copies, since many apps add their system prompt to the list that they are given.
        given = [dict(it) for it in call.messages] if self.takes_messages else call.prompt
        return await self._run(partial(self._target, given), call)


class _RunnableApp(_CodeApp):
    def __init__(self, runnable: Any, timeout: float | None) -> None:
        super().__init__(runnable, timeout)
        self.name = runnable.get_name()
        self._is_async_only = False
        models = sys.modules.get("langchain_core.language_models.base")
        inner = getattr(runnable, "first", runnable)
        is_model = bool(
            models and isinstance(getattr(inner, "bound", inner), models.BaseLanguageModel)
        )
        self._key = None if is_model else _input_key(runnable)
        self.takes_messages = is_model or self._key == "messages"

    async def _answer_once(self, call: AppCall) -> str:
        value = [dict(it) for it in call.messages] if self.takes_messages else call.prompt
        given = {self._key: value} if self._key else value
        # A new thread for each turn, since a graph with a checkpointer gets the whole chat anyway.
        config = {"configurable": {"thread_id": uuid4().hex, "session_id": uuid4().hex}}
        if not self._is_async_only:
            try:  # first, because an async client belongs to the first loop that used it
                return await self._run(partial(self._target.invoke, given, config), call)
            except JudgeError as error:
                is_missing = isinstance(error.__cause__, NotImplementedError | TypeError)
                if not (is_missing and _ASYNC_ONLY.search(f"{error}")):
                    raise
                self._is_async_only = True
        return await self._run(partial(self._target.ainvoke, given, config), call)


_ASYNC_ONLY = re.compile(r"synchronous|sync invocation|NotImplementedError")


def _input_key(runnable: Any) -> str | None:
    """The key of the dict that a chain or graph takes its prompt under, or None for a string."""
    try:
        schema = runnable.get_input_jsonschema()
    except Exception:  # pydantic refuses typing.TypedDict, which most graphs have, on Python 3.11
        builder = getattr(runnable, "builder", None)
        schema = {"properties": builder.schemas.get(builder.input_schema, ()) if builder else ()}
    while "$ref" in schema:
        schema = schema | schema.get("$defs", {}).get(schema.pop("$ref").rpartition("/")[2], {})
    keys = [key for key in schema.get("properties", ()) if key != "root"]
    required = schema.get("required", ())
    inputs = [key for key in keys if is_input_name(key)]
    usual = ("messages", *QUESTION_KEYS, "prompt")
    for options in (usual, required * (len(required) == 1), inputs * (len(inputs) == 1)):
        if key := next((key for key in options if key in keys), None):
            return str(key)
    if len(keys) > 1:
        raise ConfigurationError(
            f"{runnable.get_name()} takes {', '.join(keys)}, and it is not clear which is the "
            f'prompt. Probe a function instead: lambda prompt: app.invoke({{"{keys[0]}": prompt}}).'
        )
    return keys[0] if keys else None


def as_app(app: object, timeout: float | None = None) -> App:
    """Raises `ConfigurationError` if `app` is nothing that can be probed."""
    if isinstance(app, App | LanguageModel) and timeout is not None:
        raise ConfigurationError(f"Give timeout to the {type(app).__name__} itself.")
    if isinstance(app, App):
        return app
    if isinstance(app, str) and app.startswith(("http://", "https://")):
        return HttpApp(app, timeout=timeout)
    if isinstance(app, str | LanguageModel):
        return ModelApp(app, timeout=timeout)
    runnables = sys.modules.get("langchain_core.runnables.base")
    if runnables and isinstance(app, runnables.Runnable):
        return _RunnableApp(app, timeout)
    if callable(app) and not isinstance(app, type):
        return _FunctionApp(app, timeout)
    advice = " Compile the graph first." if hasattr(app, "compile") else ""
    raise ConfigurationError(
        f"app can't be a {type(app).__name__}. Pass a function, a LangChain runnable, a ModelApp "
        f"or an HttpApp.{advice}"
    )
