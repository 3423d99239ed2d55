"""`@observe`: a span for each call of a function, judged if it has metrics."""

import functools
import inspect
import weakref
from collections.abc import Awaitable, Callable, Iterable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, TypeVar, overload

from biaseval.errors import ConfigurationError
from biaseval.runner.jobs import Metric
from biaseval.tracing.arguments import Parameters
from biaseval.tracing.calls import Call, finders, framework_call, observed_call
from biaseval.tracing.drafts import Metrics, optional_metrics
from biaseval.tracing.faults import Contained
from biaseval.tracing.scopes import Scope
from biaseval.tracing.streams import relaying, relaying_async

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
