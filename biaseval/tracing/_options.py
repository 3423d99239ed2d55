"""The options of tracing: those of `configure`, and the `metrics=` of each component."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType, MethodType
from typing import Annotated, Any, TypedDict, Unpack

from opentelemetry.trace import TracerProvider
from pydantic import AfterValidator, StrictBool

from biaseval._otel import use_provider
from biaseval._runner.runner import DEFAULT_CONCURRENCY, checked_metrics
from biaseval._util.text import did_you_mean
from biaseval._util.validation import Count, Dollars, Seconds, Share, check_fields
from biaseval.errors import ConfigurationError
from biaseval.judges._base import Prompt
from biaseval.metric import Metric
from biaseval.runs._rows import Row
from biaseval.store import Store, StorePath

try:
    from opentelemetry import logs as logs
except ImportError:  # its name before OpenTelemetry 1.46
    from opentelemetry import _logs as logs  # type: ignore[no-redef]

Metrics = tuple[Metric, ...]
_Comparison = Callable[[object, object], bool]

_PLAIN_DATA = (str, bytes, int, float, tuple, list, dict, frozenset, set)


class TracingOptions(TypedDict, total=False):
    """The keywords of `configure`, which documents them."""

    sample_rate: float
    store: Store | StorePath | None
    on_result: Callable[[Row], object] | None
    capture_content: bool
    max_cost: float | None
    concurrency: int
    queue_size: int
    exit_timeout: float
    tracer_provider: TracerProvider | None
    logger_provider: logs.LoggerProvider | None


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
    max_cost: Dollars | None = None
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
        store: A SQLite file that keeps every row, for `biaseval monitor`, and spares the judge
            an answer that it has already judged. None at first.
        on_result: Called with each `Row`, one at a time, in a thread of its own. None at first.
        capture_content: False keeps inputs, answers, explanations and error messages off spans
            and events, in an `evals_iterator` too. True at first.
        max_cost: The most dollars that this process may spend in a day (UTC). An answer that it
            can't pay for becomes an errored row. None at first.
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


def with_metrics(known: Metrics, more: Iterable[Metric] | None) -> Metrics:
    """Raises `ConfigurationError` if that gives one name to metrics that are set up differently."""
    added = metrics_except(optional_metrics(more), known)
    for metric in added:
        for other in known:
            if not can_share_name(metric, other):
                checked_metrics([metric, other])
    return known + added


def metrics_except(metrics: Metrics, known: Metrics) -> Metrics:
    """Leave out only those that are sure to give the same verdict as a known one."""
    return tuple(
        one for one in metrics if not any(_matches(one, other, _is_equal) for other in known)
    )


def can_share_name(one: Metric, other: Metric) -> bool:
    """True if their rows can be added up. An application may build its metric on each call."""
    return _matches(one, other, _is_alike)


def _matches(one: Metric, other: Metric, compare: _Comparison) -> bool:
    if one is other:
        return True
    # `info` has only a judge's name, and two judges can share that.
    judges = zip(getattr(one, "judges", [one]), getattr(other, "judges", [other]), strict=False)
    return one.info == other.info and all(_judges_match(*pair, compare) for pair in judges)


def _judges_match(one: object, other: object, compare: _Comparison) -> bool:
    if isinstance(one, partial) and isinstance(other, partial):
        is_bound_alike = (one.args, one.keywords) == (other.args, other.keywords)
        return is_bound_alike and _judges_match(one.func, other.func, compare)
    if isinstance(one, MethodType) and isinstance(other, MethodType):
        return one.__func__ is other.__func__ and compare(one.__self__, other.__self__)
    if isinstance(one, FunctionType) and isinstance(other, FunctionType):
        # A nested function is a new object each time that its `def` runs.
        captured = map(compare, _captured(one), _captured(other))
        return one.__code__ is other.__code__ and all(captured)
    if isinstance(one, FunctionType | MethodType) or isinstance(other, FunctionType | MethodType):
        return False
    named = [isinstance(judge, str | None) for judge in (one, other)]  # `info` has the name
    if any(named):
        return all(named) or compare is _is_alike
    return compare(one, other) or _has_equal_attributes(one, other)


def _has_equal_attributes(one: object, other: object) -> bool:
    if type(one) is not type(other) or not hasattr(one, "__dict__"):
        return False
    ours, theirs = (
        {name: value for name, value in vars(judge).items() if not _is_prompt_log(value)}
        for judge in (one, other)
    )
    return ours.keys() == theirs.keys() and all(_is_equal(ours[key], theirs[key]) for key in ours)


def _is_prompt_log(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, Prompt) for item in value)


def _captured(function: FunctionType) -> list[object]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__defaults__, function.__kwdefaults__, *cells]


def _is_equal(one: object, other: object) -> bool:
    """The same object, equal plain data, or judges with the same `cache_id`."""
    if one is other or (isinstance(one, _PLAIN_DATA) and one == other):
        return True
    cache_id = getattr(one, "cache_id", None)
    return cache_id is not None and cache_id == getattr(other, "cache_id", None)


def _is_alike(one: object, other: object) -> bool:
    """Plain data must be equal. Other objects, such as a new client, only need the same type."""
    if isinstance(one, FunctionType) and isinstance(other, FunctionType):
        return one.__code__ is other.__code__
    return one == other if isinstance(one, _PLAIN_DATA) else type(one) is type(other)
