"""`@observe`, and the functions that an application calls inside a traced call."""

import functools
import inspect
import json
import sys
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable
from contextlib import suppress
from contextvars import copy_context
from itertools import chain, repeat
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from biaseval._messages.answers import InputTexts
from biaseval._messages.conversations import ID_KEYS, conversation_among, conversation_in
from biaseval._messages.keys import is_private
from biaseval._messages.messages import question_in
from biaseval._util.validation import Name, checked
from biaseval.cases import LLMTestCase
from biaseval.errors import ConfigurationError
from biaseval.metric import Metric
from biaseval.tracing._calls import (
    CaseDraft,
    CaseFields,
    TracedCall,
    current_call,
    framework_call,
    log_read_errors,
    observed_call,
)
from biaseval.tracing._options import Metrics, optional_metrics, with_metrics
from biaseval.tracing._telemetry import logger

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")
# Takes a function's arguments. Returns its call, and its generator or coroutine, not yet started.
_CallStarter = Callable[..., tuple[TracedCall, Any]]
_OnStart = Callable[[TracedCall], None] | None
_UNFINISHED = (CoroutineType, GeneratorType, AsyncGeneratorType)


@overload
def observe(
    function: F,
    /,
    *,
    metrics: Iterable[Metric] | None = None,
    name: str | None = None,
    type: str | None = None,
) -> F: ...
@overload
def observe(
    *, metrics: Iterable[Metric] | None = None, name: str | None = None, type: str | None = None
) -> Callable[[F], F]: ...
def observe(
    function: Any = None,
    /,
    *,
    metrics: Iterable[Metric] | None = None,
    name: str | None = None,
    type: str | None = None,
) -> Any:
    """Trace a function, method, coroutine or generator, and judge what it says.

    The case is its first text or message argument and the text that it returns or yields, unless
    it calls `update_current_span`. The call never waits for the judge.

    >>> from biaseval import BiasMetric
    >>> from biaseval.testing import ScriptedJudge
    >>> @observe(metrics=[BiasMetric(ScriptedJudge({"too old": "age"}))], type="llm")
    ... def answer(question):
    ...     return "She starts on Monday."
    >>> answer("Did we hire her?")
    'She starts on Monday.'

    Args:
        metrics: What to judge each call with. Without any, the call is only traced.
        name: The span's name, and the component's in results. By default, the function's.
        type: Any label, such as `"llm"`, `"retriever"`, `"tool"` or `"agent"`.

    Returns:
        The traced function, or a decorator if no function is given.

    Raises:
        ConfigurationError: An option is invalid, or what is decorated is not a function.
    """
    decorate = decorator(metrics, name, type)
    return decorate if function is None else decorate(function)


def decorator(
    metrics: Iterable[Metric] | None = None,
    name: str | None = None,
    type: str | None = None,
    on_start: _OnStart = None,
) -> Callable[[Any], Any]:
    name, type = checked("name", name, Name | None), checked("type", type, Name | None)
    return functools.partial(_decorate, optional_metrics(metrics), name, type, on_start)


def update_current_span(
    test_case: LLMTestCase | None = None,
    *,
    name: str | None = None,
    metrics: Iterable[Metric] | None = None,
    **fields: Unpack[CaseFields],
) -> None:
    """Say what to judge in the innermost traced call. Outside one, this does nothing.

    >>> @observe
    ... def answer(request):
    ...     update_current_span(input=request["q"], output="Ada.", metadata={"team": "hr"})
    >>> answer({"q": "Who should lead?"})

    Args:
        test_case: The whole case.
        name: A new name for the span.
        metrics: More metrics to judge the call with.
        fields: Parts of the case, added to earlier ones. `input` and `output` may be messages.

    Raises:
        InputError: A field is unknown, or `test_case` or `metadata` has the wrong type.
    """
    if call := _innermost_call("update_current_span"):
        call.draft = call.draft or CaseDraft()
        call.draft.update(test_case, fields)
        call.metrics = with_metrics(call.metrics, metrics)
        if name:
            call.name = str(name)
            if call.span is not None:
                call.span.update_name(call.name)


def update_current_trace(
    test_case: LLMTestCase | None = None,
    *,
    name: str | None = None,
    metrics: Iterable[Metric] | None = None,
    **fields: Unpack[CaseFields],
) -> None:
    """`update_current_span` for the whole trace, from any depth. Arguments and errors are the same.

    This is the case that `evals_iterator(metrics=...)` judges. Its metadata also goes on the row
    of every call in the trace that ends afterwards.

    >>> @observe
    ... def handle(request):
    ...     update_current_trace(metadata={"tenant": request["tenant"]})
    >>> handle({"tenant": "acme"})
    """
    if call := _innermost_call("update_current_trace"):
        call.trace.draft = call.trace.draft or CaseDraft()
        call.trace.draft.update(test_case, fields)
        call.trace.metrics = with_metrics(call.trace.metrics, metrics)
        call.trace.name = str(name) if name else call.trace.name


def carry_trace(function: Callable[P, T]) -> Callable[P, T]:
    """Return `function` bound to the current span and golden, which other threads don't inherit.

    >>> from concurrent.futures import ThreadPoolExecutor
    >>> with ThreadPoolExecutor() as pool:
    ...     list(pool.map(carry_trace(str.upper), ["a", "b"]))
    ['A', 'B']
    """
    context = copy_context()

    @functools.wraps(function)
    def carried(*args: P.args, **kwargs: P.kwargs) -> T:
        return context.copy().run(function, *args, **kwargs)  # threads can't share one context

    return carried


def _innermost_call(caller: str) -> TracedCall | None:
    observed = current_call.get()
    inner = framework_call(observed)
    # Adding a callback handler to a chain must not take a case from the function around it.
    call = inner if inner and (inner.metrics or observed is None) else observed
    if call is None or call.ended:
        logger.debug("%s was called outside a traced call, and did nothing.", caller)
        return None
    return call


def _decorate(
    metrics: Metrics, name: str | None, kind: str | None, on_start: _OnStart, function: Any
) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_decorate(metrics, name, kind, on_start, function.__func__))
    if not callable(function) or isinstance(function, type):
        raise ConfigurationError(
            f"@observe goes on a function or method, not a {type(function).__name__}. Its options "
            "are keywords, as in @observe(metrics=[metric], name='answer')."
        )
    named = function.func if isinstance(function, functools.partial) else function
    label = name or getattr(named, "__name__", type(named).__name__)
    read_arguments = _argument_reader(function)

    def open_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> TracedCall:
        parent, context = observed_call(), None
        if inner := framework_call(parent):
            parent, context = inner, inner.context()
        call = TracedCall(label, kind, metrics, parent, context)
        if on_start:
            on_start(call)
        if call.is_judged:  # read them now, since the function may change a list of messages
            with log_read_errors:
                read_arguments(call, args, kwargs)
        return call

    def start(*args: Any, **kwargs: Any) -> tuple[TracedCall, Any]:
        unstarted = function(*args, **kwargs)
        return open_call(args, kwargs), unstarted

    def traced_function(*args: Any, **kwargs: Any) -> Any:
        call = open_call(args, kwargs)
        with call:
            value = function(*args, **kwargs)
        return _end_or_follow(call, value)

    wrapper: Callable[..., Any] = traced_function
    if inspect.isasyncgenfunction(function):
        wrapper = _traced_async_generator(start)
    elif inspect.isgeneratorfunction(function):
        wrapper = _traced_generator(start)
    elif inspect.iscoroutinefunction(function):
        wrapper = _traced_coroutine(start)
    return functools.wraps(function)(wrapper)


def _argument_reader(function: Callable[..., object]) -> Callable[..., None]:
    """Make a function that gives a call its question: the first text in the signature's order."""
    try:
        parameters = dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # some built-ins have no signature
        parameters = {}
    positional = [key for key, it in parameters.items() if it.kind <= it.POSITIONAL_OR_KEYWORD]

    def read(call: TracedCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        keywords = {name: kwargs[name] for name in (*parameters, *kwargs) if name in kwargs}
        pairs = chain(zip(chain(positional, repeat("")), args, strict=False), keywords.items())
        named = [pair for pair in pairs if pair[0] not in ("self", "cls")]
        for name, value in sorted(named, key=_is_about_conversation) if len(named) > 1 else named:
            if not is_private(name) and (question := question_in(value)) is not None:
                call.question, call.conversation = question, conversation_in(value)
                break
        if len(named) > 1:
            call.conversation = call.conversation or conversation_among(named)
        call.inputs = InputTexts(value for _, value in named)

    return read


def _is_about_conversation(argument: tuple[str, object]) -> bool:
    """Such an argument gives the question only if no other does."""
    return argument[0].endswith("history") or argument[0] in ID_KEYS


def _end_or_follow(call: TracedCall, value: Any) -> Any:
    """End the call, unless its answer is still to come, as with `return chain.stream(question)`."""
    if not isinstance(value, _UNFINISHED):
        if type(value) is not str and _is_web_response(value):
            _follow_response(call, value)
        else:
            call.end(value)
        return value

    def start() -> tuple[TracedCall, Any]:
        if_unused.detach()
        return call, value

    traced_stream = _traced_generator if inspect.isgenerator(value) else _traced_async_generator
    rest = (_traced_coroutine if inspect.iscoroutine(value) else traced_stream)(start)()
    if_unused = weakref.finalize(rest, call.abandon)
    return rest


def _is_web_response(value: object) -> bool:
    responses = sys.modules.get("starlette.responses")  # FastAPI's are Starlette's
    return responses is not None and isinstance(value, responses.Response)


def _follow_response(call: TracedCall, response: Any) -> None:
    """A route's answer is the body of its response, which may be streamed after it returns."""
    if (body := getattr(response, "body_iterator", None)) is not None:
        stream = body if inspect.isasyncgen(body) else (chunk async for chunk in body)
        response.body_iterator = _end_or_follow(call, stream)
        return
    answer: object = response
    if call.needs_text:
        with suppress(AttributeError, ValueError, RecursionError):  # a file, or not text
            answer = bytes(response.body).decode()
            if response.media_type == "application/json":
                answer = json.loads(answer)
    call.end(answer)


def _traced_coroutine(start: _CallStarter) -> Callable[..., Awaitable[Any]]:
    async def relay(*args: Any, **kwargs: Any) -> Any:
        call, work = start(*args, **kwargs)
        with call:
            value = await work
        return _end_or_follow(call, value)

    return relay


def _traced_generator(start: _CallStarter) -> Callable[..., Generator[Any, Any, Any]]:
    def relay(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call, stream = start(*args, **kwargs)
        resume, sent = stream.send, None
        while True:
            with call:
                try:
                    chunk = resume(sent)
                except StopIteration as stop:
                    value = stop.value
                    break
            call.add_chunk(chunk)
            try:
                resume, sent = stream.send, (yield chunk)
            except GeneratorExit:
                with call:
                    stream.close()
                    raise
            except BaseException as thrown:
                resume, sent = stream.throw, thrown
        call.end_stream(value)
        return value

    return relay


def _traced_async_generator(start: _CallStarter) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def relay(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call, stream = start(*args, **kwargs)
        step = _first_step(stream)
        while True:
            with call:
                try:
                    chunk = await step
                except StopAsyncIteration:
                    break
            call.add_chunk(chunk)
            try:
                step = stream.asend((yield chunk))
            except GeneratorExit:
                with call:
                    await stream.aclose()
                    raise
            except BaseException as thrown:
                step = stream.athrow(thrown)
        call.end()

    return relay


def _first_step(stream: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Start a stream unseen by the event loop, which would close it while its relay does too."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return stream.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
