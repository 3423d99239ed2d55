"""Token prices, from the table that ships in genai-prices. Nothing is fetched."""

import math
import operator
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

_TABLE_NAMES = {"gemini": "google", "vertex": "google", "bedrock": "aws"}
_SINGLE_TIER_TOKENS = 30_000  # long prompts are priced in tiers, which start above this
_RATE_SECONDS = 1800  # some prices follow the date or the time of day


@dataclass(frozen=True, slots=True)
class Tokens:
    input: int
    """All of them, cached ones included."""
    output: int
    cache_read: int = 0
    cache_write: int = 0


def token_count(usage: Any, *path: str) -> int:
    """A count from a vendor's usage object, where any part may be absent or null."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if type(usage) is int and usage > 0 else 0


def list_price(provider: str, tokens: Tokens, *models: str) -> float | None:
    """The price for the first of `models` that the table knows."""
    if tokens.input + tokens.output > _SINGLE_TIER_TOKENS:
        return _look_up(provider, tokens, models)
    rates = _rates(provider, models, int(time.time()) // _RATE_SECONDS)
    if rates is None:
        return None
    fee, *per_token = rates
    fresh = max(tokens.input - tokens.cache_read - tokens.cache_write, 0)
    counts = (fresh, tokens.output, tokens.cache_read, tokens.cache_write)
    return round(fee + math.fsum(map(operator.mul, counts, per_token)), 12)


@lru_cache(maxsize=64)
def _rates(provider: str, models: tuple[str, ...], period: int) -> list[float] | None:
    """A request's fee, then each kind of token's price. Cached, since a look-up is slow."""
    fee = _look_up(provider, Tokens(0, 0), models)
    if fee is None:
        return None
    single = (Tokens(1, 0), Tokens(0, 1), Tokens(1, 0, 1, 0), Tokens(1, 0, 0, 1))
    return [fee, *((_look_up(provider, tokens, models) or fee) - fee for tokens in single)]


def _look_up(provider: str, tokens: Tokens, models: tuple[str, ...]) -> float | None:
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    if provider == "vertex":  # the table lists most of its models without their publisher
        models += tuple(model.rpartition("/")[2] for model in models)
    for model in models:
        with suppress(LookupError, ValueError):
            provider_id = _TABLE_NAMES.get(provider, provider)
            return float(genai_prices.calc_price(usage, model, provider_id=provider_id).total_price)
    return None


@cache
def load_table_soon() -> None:
    """Start loading the table, which is slow, so that it overlaps the wait for a first reply."""
    loading = threading.Thread(target=_look_up, args=("openai", Tokens(0, 0), ("",)))
    try:
        loading.start()
    except RuntimeError:  # the process is exiting; the first price will load it
        return
    if hasattr(os, "register_at_fork"):  # a child would wait for ever on a half-done import
        os.register_at_fork(before=loading.join)
