"""What an application calls from inside a traced function."""

import functools
from collections.abc import Callable, Iterable
from contextvars import copy_context
from typing import ParamSpec, TypeVar, Unpack

from biaseval.cases import LLMTestCase
from biaseval.runner.jobs import Metric
from biaseval.tracing.calls import Call, current_call, framework_call
from biaseval.tracing.drafts import CaseFields, Draft, Metrics, optional_metrics
from biaseval.tracing.faults import logger
from biaseval.tracing.sameness import without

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
