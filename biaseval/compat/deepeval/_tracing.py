"""The core's tracing, taking the keywords that DeepEval has for its cloud."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from biaseval import tracing
from biaseval.cases import LLMTestCase
from biaseval.compat.deepeval._tested_traces import keep_for_test
from biaseval.errors import ConfigurationError
from biaseval.metric import Metric
from biaseval.tracing._observe import decorator

F = TypeVar("F", bound=Callable[..., Any])

_LABELS = ("thread_id", "user_id", "turn_id", "test_case_id", "test_run_id", "provider")
_NOT_KEPT = ("metric_collection", "confident_api_key", "integration")


@overload
def observe(function: F, /) -> F: ...
@overload
def observe(
    *,
    metrics: Iterable[Metric] | None = None,
    name: str | None = None,
    type: str | None = None,
    **described: object,
) -> Callable[[F], F]: ...
def observe(function: Any = None, /, **options: Any) -> Any:
    """`biaseval.observe`. Keywords that only describe a span, such as `model=`, are not kept."""
    if "metric" in options:  # ignoring this slip would leave the component unjudged
        raise ConfigurationError("@observe has no option 'metric'. Did you mean metrics=[...]?")
    ours = {name: options[name] for name in ("metrics", "name", "type") if name in options}
    decorate = decorator(**ours, on_start=keep_for_test)
    return decorate if function is None else decorate(function)


def update_current_span(test_case: LLMTestCase | None = None, **fields: Any) -> None:
    tracing.update_current_span(test_case, **core_fields(fields))


def update_current_trace(test_case: LLMTestCase | None = None, **fields: Any) -> None:
    tracing.update_current_trace(test_case, **core_fields(fields))


def core_fields(fields: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in fields.items() if name not in (*_LABELS, *_NOT_KEPT)}
    if labels := {name: fields[name] for name in _LABELS if fields.get(name) is not None}:
        kept["metadata"] = {**labels, **(fields.get("metadata") or {})}
    return kept
