"""The Chat Completions wire format, which most vendors and local servers speak."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Unpack

from biaseval._http.credentials import bearer
from biaseval.cases import ChatMessage
from biaseval.errors import ConfigurationError, InvalidReplyError, JudgeAuthError
from biaseval.judges._base import Prompt
from biaseval.judges._custom import call_user_code
from biaseval.judges._dialect import Dialect
from biaseval.judges._http_models import ChatModel, ChatOptions
from biaseval.judges._prices import Tokens, token_count

TokenProvider = Callable[[], str | Awaitable[str]]

OLLAMA_PORT = 11434
OLLAMA_CONTEXT_TOKENS = 4096
_MOST_CATEGORIES = 4
_TOKENS_KEPT = 8
# Google advises the default temperature from Gemini 3 on: a lower one can make it loop.
_KEEPS_ITS_TEMPERATURE = re.compile(r"\bgemini-(?![12]\b)", re.I)


class OpenAICompatible(ChatModel):
    """Any Chat Completions server: vLLM, llama.cpp, a gateway. It reads no vendor's variables.

    `token_provider` returns a bearer token, in place of `api_key`, and may be async. It is asked
    before each call, so it should cache.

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
        *,
        token_provider: TokenProvider | None = None,
        **options: Unpack[ChatOptions],
    ) -> None:
        if token_provider is not None and not callable(token_provider):
            raise ConfigurationError("token_provider must be a function that returns a token.")
        self._token_provider = token_provider
        self._recent_tokens: tuple[str, ...] = ()
        if token_provider:
            self.key_hint, api_key = "the token provider", None
        dialect = Dialect(self.cap_names, formats=("schema", "json", "text"))
        super().__init__(model, base_url, self._key_headers(api_key), dialect, **options)

    def known_secrets(self) -> Sequence[str]:
        return *super().known_secrets(), *self._recent_tokens

    async def _fresh_headers(self) -> Mapping[str, str] | None:
        if self._token_provider is None:
            return None
        token = await call_user_code(
            self._token_provider, "The token provider", JudgeAuthError, secrets=self.known_secrets()
        )
        if not isinstance(token, str) or not token.strip():
            raise JudgeAuthError("The token provider must return the token as a string.")
        if token not in self._recent_tokens:
            self._recent_tokens = (token, *self._recent_tokens[: _TOKENS_KEPT - 1])
        return bearer(token)

    def _apply_server_quirks(self) -> None:
        if self.provider == "ollama" or self._address.port == OLLAMA_PORT:
            # Ollama cuts long prompts, and ignores max_completion_tokens, without any error.
            self.context_tokens = self.context_tokens or OLLAMA_CONTEXT_TOKENS
            self._dialect = replace(self._dialect, cap_names=("max_tokens",))

    def _key_headers(self, api_key: str | None) -> dict[str, str]:
        return bearer(api_key)

    @property
    def _model_field(self) -> str:
        return self.model

    def _request(self, prompt: Prompt, dialect: Dialect) -> dict[str, Any]:
        messages = (
            [{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.user}]
            if dialect.system_role
            else [{"role": "user", "content": prompt.text}]
        )
        shape = _with_item_limits(prompt.schema) if self._is_self_hosted else prompt.schema
        schema = {"name": "bias_verdict", "strict": True, "schema": shape}
        formats = {
            "schema": {"type": "json_schema", "json_schema": schema},
            "json": {"type": "json_object"},
        }
        return {
            "model": self._model_field,
            "messages": messages,
            "response_format": formats.get(dialect.formats[0]),
            **self.default_fields,
        } | ({"temperature": None} if _KEEPS_ITS_TEMPERATURE.search(self.model) else {})

    def _chat_request(self, messages: Sequence[ChatMessage]) -> dict[str, Any]:
        fields = {**self.default_fields, "temperature": None}
        return {"model": self._model_field, "messages": list(messages), **fields}

    def _content(self, reply: Mapping[str, Any]) -> tuple[object, object, object]:
        match reply.get("choices"):
            case [dict() as choice, *_]:
                message = choice.get("message")
                message = message if isinstance(message, dict) else {}
                return message.get("content"), choice.get("finish_reason"), message.get("refusal")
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


def _with_item_limits(schema: Any) -> Any:
    """Limit lists of categories: under a grammar, a small model can repeat one for ever."""
    if not isinstance(schema, Mapping):
        return schema
    choices = schema.get("items", {}).get("enum")
    limit = {"maxItems": min(len(choices), _MOST_CATEGORIES)} if choices else {}
    return {key: _with_item_limits(value) for key, value in schema.items()} | limit
