"""Anthropic's Messages wire format."""

from collections.abc import Mapping
from typing import Any, Unpack

from biaseval.judges.chat import ChatModel, ChatOptions
from biaseval.judges.dialect import Dialect
from biaseval.judges.http.credentials import bearer, from_environment, required_key
from biaseval.judges.language_model import Prompt, finished_text
from biaseval.judges.prices import Tokens, token_count

_API_VERSION = "2026-10-21"  # under which any temperature is an error


class Anthropic(ChatModel):
    """`"anthropic/MODEL"`, with options."""

    provider = "anthropic"
    path = "/v1/messages"
    key_hint = "ANTHROPIC_API_KEY"

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        **options: Unpack[ChatOptions],
    ) -> None:
        url = base_url or from_environment("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
        key = required_key(api_key, "The anthropic judge", self.key_hint, "ANTHROPIC_AUTH_TOKEN")
        super().__init__(
            model,
            url.rstrip("/").removesuffix("/v1"),
            bearer(key) | {"anthropic-version": _API_VERSION},
            Dialect(("max_tokens",), formats=("schema", "text"), cap_required=True),
            **options,
        )

    def _request(self, prompt: Prompt, dialect: Dialect) -> dict[str, Any]:
        structured = {"format": {"type": "json_schema", "schema": prompt.schema}}
        return {
            "model": self.model,
            "system": prompt.system if dialect.system_role else None,
            "messages": [
                {"role": "user", "content": prompt.user if dialect.system_role else prompt.text}
            ],
            "output_config": structured if dialect.formats[0] == "schema" else None,
        }

    def _text(self, reply: Mapping[str, Any]) -> str:
        stop, details = reply.get("stop_reason"), reply.get("stop_details")
        refused = stop == "refusal" and isinstance(details, dict)
        explanation = details.get("explanation") if refused and details else None
        return finished_text(self.name, reply.get("content"), stop, explanation)

    def _tokens(self, counts: dict[str, Any]) -> Tokens:
        read = token_count(counts, "cache_read_input_tokens")
        written = token_count(counts, "cache_creation_input_tokens")
        fresh = token_count(counts, "input_tokens")
        return Tokens(fresh + read + written, token_count(counts, "output_tokens"), read, written)
