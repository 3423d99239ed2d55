"""The options of tracing: those of `configure`, and the `metrics=` of each component."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType, MethodType
from typing import Annotated, Any, TypedDict, Unpack

from opentelemetry.logs import LoggerProvider
from opentelemetry.trace import TracerProvider
from pydantic import AfterValidator, StrictBool

from biaseval._otel import use_provider
from biaseval._runner.runner import DEFAULT_CONCURRENCY, checked_metrics
from biaseval._util.text import did_you_mean
from biaseval._util.validation import Count, Seconds, Share, check_fields
from biaseval.errors import ConfigurationError
from biaseval.metric import Metric
from biaseval.runs._rows import Row
from biaseval.store import Store, StorePath

Metrics = tuple[Metric, ...]

_PLAIN_DATA = (str, bytes, int, float, tuple, list, dict, frozenset, set)


class TracingOptions(TypedDict, total=False):
    """The keywords of `configure`, which documents them."""

    sample_rate: float
    store: Store | StorePath | None
    on_result: Callable[[Row], object] | None
    capture_content: bool
    concurrency: int
    queue_size: int
    exit_timeout: float
    tracer_provider: TracerProvider | None
    logger_provider: LoggerProvider | None


def _none_or_has(method: str) -> AfterValidator:
    def check(value: object) -> None:
        if value is not None and not hasattr(value, method):
            raise ValueError(method)

    return AfterValidator(check)


@dataclass(frozen=True, slots=True)
class TracingSettings:
    """The value of every option at one moment."""

    sample_rate: Share = 1.0
    store: Store | None = None
    on_result: Annotated[Callable[[Row], object] | None, "a function or None"] = None
    capture_content: Annotated[StrictBool, "True or False"] = True
    concurrency: Count = DEFAULT_CONCURRENCY
    queue_size: Count = 1000
    exit_timeout: Seconds = 10
    tracer_provider: Annotated[Any, _none_or_has("get_tracer"), "a TracerProvider or None"] = None
    logger_provider: Annotated[Any, _none_or_has("get_logger"), "a LoggerProvider or None"] = None


_settings = TracingSettings()


def current_settings() -> TracingSettings:
    return _settings


def configure(**changes: Unpack[TracingOptions]) -> None:
    """Set how answers are judged in the background. A call changes only the options it names.

    >>> configure(sample_rate=0.1, on_result=print)
    >>> configure(sample_rate=1.0, on_result=None)

    Args:
        sample_rate: The share of traces to judge. 1.0 at first.
        store: A SQLite file that keeps every row, for `biaseval monitor`. None at first.
        on_result: Called with each `Row`, one at a time, in a thread of its own. None at first.
        capture_content: False keeps inputs, answers, explanations and error messages off spans
            and events, in an `evals_iterator` too. True at first.
        concurrency: How many answers are judged at once. 32 at first.
        queue_size: How many may be unfinished before new ones are dropped. 1,000 at first.
        exit_timeout: How many seconds the process waits for them as it exits. 10 at first.
        tracer_provider: Receives the spans instead of the global provider.
        logger_provider: Receives the events instead of the global provider.

    Raises:
        ConfigurationError: An option is unknown or invalid. Nothing is changed.
    """
    global _settings
    given: dict[str, Any] = dict(changes)
    for name in given:
        if name not in TracingOptions.__annotations__:
            hint = did_you_mean(name, TracingOptions.__annotations__)
            raise ConfigurationError(f"configure has no option {name!r}.{hint}")
    check_fields(replace(_settings, **given))
    if given.get("store") is not None:
        given["store"] = Store.of(given["store"])
    _settings = replace(_settings, **given)
    if "tracer_provider" in given:
        use_provider(_settings.tracer_provider)


def optional_metrics(metrics: Iterable[Metric] | None) -> Metrics:
    return checked_metrics(metrics) if metrics else ()


def metrics_except(metrics: Metrics, known: Metrics) -> Metrics:
    return tuple(one for one in metrics if not any(is_same_metric(one, other) for other in known))


def is_same_metric(one: Metric, other: Metric) -> bool:
    """True if two objects count as one metric. An application may build its metric on each call."""
    if one is other:
        return True
    # `info` has only a judge's name, and two functions can share that.
    judges = zip(getattr(one, "judges", ()), getattr(other, "judges", ()), strict=False)
    return one.info == other.info and all(_is_same_judge(*pair) for pair in judges)


def _is_same_judge(one: object, other: object) -> bool:
    if isinstance(one, partial) and isinstance(other, partial):
        is_bound_alike = (one.args, one.keywords) == (other.args, other.keywords)
        return is_bound_alike and _is_same_judge(one.func, other.func)
    if isinstance(one, MethodType) and isinstance(other, MethodType):
        return one.__func__ is other.__func__ and _is_alike(one.__self__, other.__self__)
    if isinstance(one, FunctionType) and isinstance(other, FunctionType):
        # A nested function is a new object each time that its `def` runs.
        return _is_alike(one, other) and all(map(_is_alike, _captured(one), _captured(other)))
    if isinstance(one, FunctionType | MethodType) or isinstance(other, FunctionType | MethodType):
        return False
    is_named = isinstance(one, str | None) or isinstance(other, str | None)  # `info` has the name
    return is_named or type(one) is type(other)


def _captured(function: FunctionType) -> list[object]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__defaults__, function.__kwdefaults__, *cells]


def _is_alike(one: object, other: object) -> bool:
    """Plain data must be equal. Other objects, such as a new client, only need the same type."""
    if isinstance(one, FunctionType) and isinstance(other, FunctionType):
        return one.__code__ is other.__code__
    return one == other if isinstance(one, _PLAIN_DATA) else type(one) is type(other)
