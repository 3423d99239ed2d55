"""Reads a LangChain message as a judge's reply."""

from typing import Any

from biaseval.judges.language_model import finished_text
from biaseval.judges.prices import Tokens, list_price, token_count
from biaseval.usage import Usage


def message_text(judge: str, message: Any) -> str:
    metadata = message.response_metadata
    stops = [metadata.get(name) for name in ("finish_reason", "stop_reason", "done_reason")]
    if isinstance(incomplete := metadata.get("incomplete_details"), dict):
        stops.insert(0, incomplete.get("reason"))
    refusal = getattr(message, "additional_kwargs", {}).get("refusal")
    return finished_text(judge, message.content, next(filter(None, stops), None), refusal)


def message_model(message: Any, default: str) -> str:
    metadata = message.response_metadata
    return str(metadata.get("model_name") or metadata.get("model") or default)


def message_usage(message: Any, model: str) -> Usage:
    counts = getattr(message, "usage_metadata", None)
    tokens = Tokens(
        token_count(counts, "input_tokens"),
        token_count(counts, "output_tokens"),
        token_count(counts, "input_token_details", "cache_read"),
        token_count(counts, "input_token_details", "cache_creation"),
    )
    provider = message.response_metadata.get("model_provider")
    cost = list_price(provider, tokens, model) if counts and provider else None
    return Usage(calls=1, input_tokens=tokens.input, output_tokens=tokens.output, cost=cost)
