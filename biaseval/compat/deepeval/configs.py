"""DeepEval's option objects, with their most used fields."""

from dataclasses import dataclass
from typing import Any

from biaseval.store.store import DEFAULT_FOLDER


@dataclass(frozen=True)
class AsyncConfig:
    """`throttle_value` changes nothing: judges slow down by themselves when a server asks."""

    run_async: bool = True
    throttle_value: float = 0
    max_concurrent: int = 20


@dataclass(frozen=True)
class DisplayConfig:
    """For verbose output, set `verbose_mode` on the metric; here it changes nothing."""

    show_indicator: bool = True
    print_results: bool = True
    verbose_mode: bool | None = None


@dataclass(frozen=True)
class CacheConfig:
    """Files are written only if `use_cache` is set, in `.biaseval/`."""

    write_cache: bool = True
    use_cache: bool = False


@dataclass(frozen=True)
class ErrorConfig:
    """Errors never end a run here, and a case with no output is always skipped.

    `ignore_errors` lets `passed` be true in spite of errors. Their cases still have no success.
    """

    ignore_errors: bool = False
    skip_on_missing_params: bool = False


def core_options(
    identifier: str | None,
    async_config: AsyncConfig | None,
    cache_config: CacheConfig | None,
    error_config: ErrorConfig | None,
) -> dict[str, Any]:
    """The same wishes, as arguments of the core's `evaluate`."""
    options: dict[str, Any] = {"name": identifier}
    if async_config:
        options["concurrency"] = async_config.max_concurrent if async_config.run_async else 1
    if cache_config and cache_config.use_cache:
        options["store"] = DEFAULT_FOLDER
    if error_config and error_config.ignore_errors:
        options["max_error_rate"] = 1
    return options
