"""Tokens to dollars, from the table that ships in genai-prices. Nothing is fetched."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_TABLE_NAMES = {"gemini": "google"}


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
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    for model in models:
        with suppress(LookupError, ValueError):
            provider_id = _TABLE_NAMES.get(provider, provider)
            return float(genai_prices.calc_price(usage, model, provider_id=provider_id).total_price)
    return None
