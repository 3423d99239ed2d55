"""`configure`: how traced answers are judged and reported in this process."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, Unpack

from pydantic import StrictBool

from biaseval._otel import use_provider
from biaseval._runner.runner import DEFAULT_CONCURRENCY
from biaseval._util.text import did_you_mean
from biaseval._util.validation import Count, Seconds, Share, check_fields
from biaseval.errors import ConfigurationError
from biaseval.runs._rows import Row
from biaseval.store import Store, StorePath

if TYPE_CHECKING:
    from opentelemetry.logs import LoggerProvider
    from opentelemetry.trace import TracerProvider


@dataclass(frozen=True, slots=True)
class Options:
    sample_rate: Share = 1.0
    store: Store | None = None
    on_result: Annotated[Callable[[Row], object] | None, "a function or None"] = None
    capture_content: Annotated[StrictBool, "True or False"] = True
    concurrency: Count = DEFAULT_CONCURRENCY
    queue_size: Count = 1000
    exit_timeout: Seconds = 10
    tracer_provider: "TracerProvider | None" = None
    logger_provider: "LoggerProvider | None" = None


class _Changes(TypedDict, total=False):
    sample_rate: float
    store: Store | StorePath | None
    on_result: Callable[[Row], object] | None
    capture_content: bool
    concurrency: int
    queue_size: int
    exit_timeout: float
    tracer_provider: "TracerProvider | None"
    logger_provider: "LoggerProvider | None"


_PROVIDERS = {
    "tracer_provider": ("a TracerProvider", "get_tracer"),
    "logger_provider": ("a LoggerProvider", "get_logger"),
}
_options = Options()


def current_options() -> Options:
    return _options


def configure(**changes: Unpack[_Changes]) -> None:
    """Steer the judging that happens in the background. A call changes only what it names.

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
        tracer_provider: Takes the spans in place of the global provider.
        logger_provider: Takes the events in place of the global provider.
    """
    global _options
    given: dict[str, Any] = dict(changes)
    for name, value in given.items():
        if name not in _Changes.__annotations__:
            hint = did_you_mean(name, _Changes.__annotations__)
            raise ConfigurationError(f"configure has no option {name!r}.{hint}")
        if name in _PROVIDERS and value is not None and not hasattr(value, _PROVIDERS[name][1]):
            raise ConfigurationError(
                f"{name} must be {_PROVIDERS[name][0]} or None, not {value!r}."
            )
    check_fields(replace(_options, **given))
    if given.get("store") is not None:
        given["store"] = Store.of(given["store"])
    _options = replace(_options, **given)
    if "tracer_provider" in given:
        use_provider(_options.tracer_provider)
