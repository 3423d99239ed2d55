"""The Chat Completions wire format."""

from collections.abc import Mapping
from typing import Any, ClassVar, Unpack

from biaseval.errors import InvalidReplyError
from biaseval.judges.chat import ChatModel, ChatOptions
from biaseval.judges.dialect import Dialect
from biaseval.judges.http.credentials import bearer
from biaseval.judges.language_model import Prompt, finished_text
from biaseval.judges.prices import Tokens, token_count

OLLAMA_PORT = 11434
OLLAMA_CONTEXT_TOKENS = 4096
_MOST_CATEGORIES = 4


class OpenAICompatible(ChatModel):
    """Any Chat Completions server: vLLM, llama.cpp, a gateway. It reads no vendor's variables.

    >>> OpenAICompatible("qwen3", base_url="http://localhost:8000/v1", context_tokens=8192)
    OpenAICompatible('qwen3', url='http://localhost:8000/v1/chat/completions')
    """

    path = "/chat/completions"
    cap_names: ClassVar[tuple[str, ...]] = ("max_tokens", "max_completion_tokens")
    default_fields: ClassVar[Mapping[str, Any]] = {"temperature": 0}

    def __init__(
        self,
        model: str,
        base_url: str,
        api_key: str | None = None,
        **options: Unpack[ChatOptions],
    ) -> None:
        dialect = Dialect(self.cap_names, formats=("schema", "json", "text"))
        super().__init__(model, base_url, self._key_headers(api_key), dialect, **options)

    def _allow_for_server(self) -> None:
        if self.provider == "ollama" or self._address.port == OLLAMA_PORT:
            # Ollama cuts long prompts, and ignores the newer cap, without a word.
            self.context_tokens = self.context_tokens or OLLAMA_CONTEXT_TOKENS
            self._dialect = Dialect(("max_tokens",), self._dialect.formats)

    def _key_headers(self, api_key: str | None) -> dict[str, str]:
        return bearer(api_key)

    def _request(self, prompt: Prompt, dialect: Dialect) -> dict[str, Any]:
        messages = (
            [{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.user}]
            if dialect.system_role
            else [{"role": "user", "content": prompt.text}]
        )
        shape = _bounded(prompt.schema) if self.provider in ("custom", "ollama") else prompt.schema
        schema = {"name": "bias_verdict", "strict": True, "schema": shape}
        formats = {
            "schema": {"type": "json_schema", "json_schema": schema},
            "json": {"type": "json_object"},
        }
        return {
            "model": self.model,
            "messages": messages,
            "response_format": formats.get(dialect.formats[0]),
            **self.default_fields,
        }

    def _text(self, reply: Mapping[str, Any]) -> str:
        match reply.get("choices"):
            case [dict() as choice, *_]:
                message = choice.get("message")
                message = message if isinstance(message, dict) else {}
                stop, refusal = choice.get("finish_reason"), message.get("refusal")
                return finished_text(self.name, message.get("content"), stop, refusal)
        raise InvalidReplyError("the reply had no choices")

    def _tokens(self, counts: dict[str, Any]) -> Tokens:
        sent = token_count(counts, "prompt_tokens")
        # Gemini shows thinking tokens only in the total.
        unlisted = token_count(counts, "total_tokens") - sent
        return Tokens(
            sent,
            max(token_count(counts, "completion_tokens"), unlisted),
            token_count(counts, "prompt_tokens_details", "cached_tokens"),
            token_count(counts, "prompt_tokens_details", "cache_write_tokens"),
        )


def _bounded(schema: Any) -> Any:
    """Under a grammar, a small model can repeat one category until it runs out of tokens."""
    if not isinstance(schema, Mapping):
        return schema
    choices = schema.get("items", {}).get("enum")
    limit = {"maxItems": min(len(choices), _MOST_CATEGORIES)} if choices else {}
    return {key: _bounded(value) for key, value in schema.items()} | limit
