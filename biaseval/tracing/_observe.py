"""Finds the input among a function's arguments, and records no other."""

import functools
import inspect
import sys
import weakref
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextvars import Token, copy_context
from itertools import chain, repeat
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from opentelemetry import context

from biaseval._messages.answers import Given, is_private
from biaseval._messages.messages import question_in
from biaseval.cases import LLMTestCase
from biaseval.errors import ConfigurationError
from biaseval.metric import Metric
from biaseval.tracing._calls import Call, current_call, finders, framework_call, observed_call
from biaseval.tracing._drafts import CaseFields, Draft, Metrics, optional_metrics
from biaseval.tracing._faults import Contained, logger
from biaseval.tracing._sameness import without


class Parameters:
    def __init__(self, function: Callable[..., object]) -> None:
        try:
            listed = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # some built-ins have no signature
            listed = []
        self._names = [item.name for item in listed]
        self._positional = [item.name for item in listed if item.kind <= item.POSITIONAL_OR_KEYWORD]

    def input(self, args: Sequence[object], kwargs: Mapping[str, object]) -> str | None:
        """The first text or message in the signature's order, however the caller ordered them."""
        for name, value in self._named(args, kwargs):
            if not is_private(name) and (text := question_in(value)) is not None:
                return text
        return None

    def given(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Given:
        """Kept only to tell what the function said from what it passed on."""
        return Given(value for _, value in self._named(args, kwargs))

    def _named(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Iterator[tuple[str, object]]:
        keywords = dict.fromkeys(name for name in (*self._names, *kwargs) if name in kwargs)
        pairs = chain(
            zip(chain(self._positional, repeat("")), args, strict=False),
            ((name, kwargs[name]) for name in keywords),
        )
        return (pair for pair in pairs if pair[0] not in ("self", "cls"))


class Scope:
    """Entered once for a function, and once per step for a generator."""

    __slots__ = ("_attached", "_context", "_token", "call")

    _token: Token[Call | None]
    _attached: Token[context.Context]

    def __init__(self, call: Call) -> None:
        self.call = call
        self._context = call.context()

    def __enter__(self) -> None:
        self._token = current_call.set(self.call)
        self.call.is_running = True
        if self._context is not None:
            self._attached = context.attach(self._context)

    def __exit__(self, *exception: object) -> None:
        self.call.is_running = False
        try:
            current_call.reset(self._token)
        except ValueError:  # the collector is closing a coroutine whose own context is gone
            return
        if self._context is not None:
            # A generator may have a span of its own open, which it needs back when it resumes.
            self._context = context.get_current()
            context.detach(self._attached)


Begin = Callable[..., tuple[Scope, Any]]
"""Given a function's arguments, opens its span and makes its generator."""


def relaying(begin: Begin) -> Callable[..., Generator[Any, Any, Any]]:
    def relay(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        scope, stream = begin(*args, **kwargs)
        resume, given = stream.send, None
        try:
            while True:
                with scope:
                    chunk = resume(given)
                scope.call.add_chunk(chunk)
                try:
                    resume, given = stream.send, (yield chunk)
                except GeneratorExit:
                    with scope:
                        stream.close()
                    raise
                except BaseException as thrown:
                    resume, given = stream.throw, thrown
        except StopIteration as stop:
            scope.call.end(None if scope.call.streamed else stop.value)
            return stop.value
        except BaseException as error:
            scope.call.end(error=error)
            raise

    return relay


def relaying_async(begin: Begin) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def relay(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        scope, stream = begin(*args, **kwargs)
        step = _first_step(stream)
        try:
            while True:
                with scope:
                    chunk = await step
                scope.call.add_chunk(chunk)
                try:
                    step = stream.asend((yield chunk))
                except GeneratorExit:
                    with scope:
                        await stream.aclose()
                    raise
                except BaseException as thrown:
                    step = stream.athrow(thrown)
        except StopAsyncIteration:
            scope.call.end()
        except BaseException as error:
            scope.call.end(error=error)
            raise

    return relay


def _first_step(stream: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hides the stream from the event loop, which would close it while its relay does too."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return stream.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


F = TypeVar("F", bound=Callable[..., Any])

_UNFINISHED = (GeneratorType, AsyncGeneratorType, CoroutineType)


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
    it calls `update_current_span`. Judging never holds up the call.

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
    """
    for label, value in (("name", name), ("type", type)):
        if value is not None and not (isinstance(value, str) and value):
            raise ConfigurationError(f"{label} must be some text, not {value!r}.")
    decorate = functools.partial(_decorate, optional_metrics(metrics), name, type)
    return decorate if function is None else decorate(function)


def _decorate(metrics: Metrics, name: str | None, kind: str | None, function: Any) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_decorate(metrics, name, kind, function.__func__))
    if not callable(function) or isinstance(function, type):
        raise ConfigurationError(
            f"@observe goes on a function or method, not a {type(function).__name__}. Its options "
            "are keywords, as in @observe(metrics=[metric], name='answer')."
        )
    named = function.func if isinstance(function, functools.partial) else function
    label = name or getattr(named, "__name__", type(named).__name__)
    parameters = Parameters(function)

    def open_span(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Scope:
        parent, context = observed_call(), None
        if finders and (nearer := framework_call(parent)):
            parent, context = nearer, nearer.context()
        call = Call(label, kind, metrics, parent, context)
        if call.is_judged:  # now, since the function may change a list of messages
            with Contained("read a traced call"):
                call.input = parameters.input(args, kwargs)
                call.given = parameters.given(args, kwargs)
        return Scope(call)

    def begin(*args: Any, **kwargs: Any) -> tuple[Scope, Any]:
        unstarted = function(*args, **kwargs)
        return open_span(args, kwargs), unstarted

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await _awaited(*begin(*args, **kwargs))

    def calling(*args: Any, **kwargs: Any) -> Any:
        scope = open_span(args, kwargs)
        try:
            with scope:
                value = function(*args, **kwargs)
        except BaseException as error:
            scope.call.end(error=error)
            raise
        return _returned(scope, value)

    wrapper: Callable[..., Any] = calling
    if inspect.isasyncgenfunction(function):
        wrapper = relaying_async(begin)
    elif inspect.isgeneratorfunction(function):
        wrapper = relaying(begin)
    elif inspect.iscoroutinefunction(function):
        wrapper = awaiting
    return functools.wraps(function)(wrapper)


async def _awaited(scope: Scope, work: Awaitable[Any]) -> Any:
    try:
        with scope:
            value = await work
    except BaseException as error:
        scope.call.end(error=error)
        raise
    return _returned(scope, value)


def _returned(scope: Scope, value: Any) -> Any:
    """End the call, unless its answer is still to come, as with `return chain.stream(question)`."""
    if not isinstance(value, _UNFINISHED):
        scope.call.end(value)
        return value

    def begin() -> tuple[Scope, Any]:
        if_unused.detach()
        return scope, value

    async def awaiting() -> Any:
        return await _awaited(*begin())

    rest: object
    if isinstance(value, CoroutineType):
        rest = awaiting()
    else:
        rest = (relaying if isinstance(value, GeneratorType) else relaying_async)(begin)()
    if_unused = weakref.finalize(rest, scope.call.abandon)
    return rest


P = ParamSpec("P")
T = TypeVar("T")


def update_current_span(
    test_case: LLMTestCase | None = None,
    *,
    name: str | None = None,
    metrics: Iterable[Metric] | None = None,
    **fields: Unpack[CaseFields],
) -> None:
    """Say what to judge in the innermost traced call: a whole case, or some of its fields.

    Later calls add to earlier ones. `input` and `output` may be messages. Outside a traced call it
    does nothing.

    >>> from biaseval.tracing import observe
    >>> @observe
    ... def answer(request):
    ...     update_current_span(input=request["q"], output="Ada.", metadata={"team": "hr"})
    >>> answer({"q": "Who should lead?"})
    """
    if call := _innermost("update_current_span"):
        call.draft = call.draft or Draft()
        call.draft.update(test_case, fields)
        call.metrics = _joined(call.metrics, metrics)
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
    """`update_current_span` for the whole trace, from any depth.

    This is the case that `evals_iterator(metrics=...)` judges. Its metadata also goes on the row
    of every call in the trace that ends afterwards.

    >>> from biaseval.tracing import observe
    >>> @observe
    ... def handle(request):
    ...     update_current_trace(metadata={"tenant": request["tenant"]})
    >>> handle({"tenant": "acme"})
    """
    if call := _innermost("update_current_trace"):
        trace = call.trace
        trace.draft = trace.draft or Draft()
        trace.draft.update(test_case, fields)
        trace.metrics = _joined(trace.metrics, metrics)
        trace.name = str(name) if name else trace.name


def carry_trace(function: Callable[P, T]) -> Callable[P, T]:
    """Bind `function` to the current span and golden, which other threads would not inherit.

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


def _innermost(caller: str) -> Call | None:
    observed = current_call.get()
    nearer = framework_call(observed)
    # Adding a callback handler to a chain must not take a case from the function around it.
    call = nearer if nearer and (nearer.metrics or observed is None) else observed
    if call is None or call.ended:
        logger.debug("%s was called outside a traced call, and did nothing.", caller)
        return None
    return call


def _joined(known: Metrics, more: Iterable[Metric] | None) -> Metrics:
    added = without(optional_metrics(more), known)
    return optional_metrics(known + added) if added else known
