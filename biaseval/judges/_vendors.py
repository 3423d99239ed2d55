"""The vendors: each one's address, environment variables and differences in wire format."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Unpack

from biaseval._http.credentials import (
    bearer,
    from_environment,
    headers_from_environment,
    path_of,
    required_key,
    with_path,
)
from biaseval.cases import ChatMessage
from biaseval.judges._base import Prompt
from biaseval.judges._dialect import Dialect
from biaseval.judges._http_models import ChatModel, ChatOptions
from biaseval.judges._openai_compatible import OLLAMA_PORT, OpenAICompatible, TokenProvider
from biaseval.judges._prices import Tokens, token_count

_API_VERSION = "2026-10-21"  # this version rejects any temperature


class Vendor(OpenAICompatible):
    """A Chat Completions service whose address and key have defaults."""

    default_url: ClassVar[str] = ""
    url_variables: ClassVar[tuple[str, ...]]
    key_variables: ClassVar[tuple[str, ...]]
    key_advice: ClassVar[str] = ""
    """How to get a key, for when there is none."""

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        token_provider: TokenProvider | None = None,
        **options: Unpack[ChatOptions],
    ) -> None:
        url = self._api_root(base_url or from_environment(*self.url_variables) or self.default_url)
        key = None if token_provider else self._key(api_key)
        super().__init__(model, url, key, token_provider=token_provider, **options)

    def _api_root(self, url: str) -> str:
        return url

    def _under_prefix(self, url: str, api_path: str) -> str:
        """`url` with `api_path` after any path of its own, as the vendor's client treats it."""
        path = path_of(url)
        if path.endswith(("/v1", "/openai", self.path)):
            return url
        if path:  # a gateway may serve the API at that very path
            self._literal_url = url
        return with_path(url, path + api_path)

    def _key(self, given: str | None) -> str | None:
        judge = f"The {self.provider} judge"
        return required_key(given, judge, *self.key_variables, advice=self.key_advice)


class OpenAI(Vendor):
    """`"openai/MODEL"`, with options."""

    provider = "openai"
    default_url = "https://api.openai.com/v1"
    url_variables = ("OPENAI_BASE_URL",)
    key_hint = "OPENAI_API_KEY"
    key_variables = (key_hint,)
    cap_names = ("max_completion_tokens", "max_tokens")
    # Without `store`, the project's logging setting decides whether the judged text is kept.
    default_fields: ClassVar[Mapping[str, Any]] = {"temperature": 0, "store": False}

    def _key_headers(self, api_key: str | None) -> dict[str, str]:
        named = {
            "openai-organization": from_environment("OPENAI_ORG_ID"),
            "openai-project": from_environment("OPENAI_PROJECT_ID"),
        }
        headers = {name: value for name, value in named.items() if value}
        return bearer(api_key) | headers | headers_from_environment("OPENAI_CUSTOM_HEADERS")


class Gemini(Vendor):
    """`"gemini/MODEL"`, with options."""

    provider = "gemini"
    default_url = "https://generativelanguage.googleapis.com"
    url_variables = ("GEMINI_BASE_URL", "GOOGLE_GEMINI_BASE_URL")
    key_hint = "GEMINI_API_KEY"
    key_variables = (key_hint, "GOOGLE_API_KEY")

    def _api_root(self, url: str) -> str:
        has_version = re.search(r"/v1(alpha|beta)$", path_of(url))
        return self._under_prefix(url, "/openai" if has_version else "/v1beta/openai")


class OpenRouter(Vendor):
    """`"openrouter/VENDOR/MODEL"`, with options."""

    provider = "openrouter"
    default_url = "https://openrouter.ai/api/v1"
    url_variables = ("OPENROUTER_BASE_URL",)
    key_hint = "OPENROUTER_API_KEY"
    key_variables = (key_hint,)

    def _apply_server_quirks(self) -> None:
        super()._apply_server_quirks()
        # Without strict routing, an upstream may ignore the schema. The user's own routing may
        # be what keeps their text private, so it is never dropped.
        essential = self._dialect.essential | {"provider"}
        self._dialect = replace(self._dialect, strict_routing=True, essential=essential)

    def _request(self, prompt: Prompt, dialect: Dialect) -> dict[str, Any]:
        routing = {"require_parameters": True} if dialect.strict_routing else None
        return super()._request(prompt, dialect) | {"provider": routing}


class Ollama(Vendor):
    """`"ollama/MODEL"`, with options. Its context is taken as 4,096 tokens unless you say more."""

    provider = "ollama"
    default_url = "localhost"
    url_variables = ("OLLAMA_BASE_URL", "OLLAMA_HOST")
    key_hint = "OLLAMA_API_KEY"

    def _api_root(self, url: str) -> str:
        url = url.strip().strip("\"'")
        return self._under_prefix(url if "://" in url else _ollama_url(url), "/v1")

    def _key(self, given: str | None) -> str | None:
        return given or from_environment(self.key_hint)


def _ollama_url(address: str) -> str:
    """Read an address with no scheme as Ollama reads `OLLAMA_HOST`."""
    host, slash, path = address.partition("/")
    if host == "ollama.com":
        return f"https://{address}"
    if re.fullmatch(r"[\da-f.]*(:[\da-f.]*){2,}", host, re.I):
        host = f"[{host}]"
    if not re.search(r":\d+$", host):
        host = f"{host}:{OLLAMA_PORT}"
    return f"http://{'127.0.0.1' if host.startswith(':') else ''}{host}{slash}{path}"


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
        custom = headers_from_environment("ANTHROPIC_CUSTOM_HEADERS")
        super().__init__(
            model,
            url.rstrip("/").removesuffix("/v1"),
            bearer(key) | {"anthropic-version": _API_VERSION} | custom,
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

    def _chat_request(self, messages: Sequence[ChatMessage]) -> dict[str, Any]:
        system = [message["content"] for message in messages if message["role"] == "system"]
        turns = [message for message in messages if message["role"] != "system"]
        return {"model": self.model, "system": "\n\n".join(system) or None, "messages": turns}

    def _content(self, reply: Mapping[str, Any]) -> tuple[object, object, object]:
        stop, details = reply.get("stop_reason"), reply.get("stop_details")
        refused = stop == "refusal" and isinstance(details, dict)
        explanation = details.get("explanation") if refused and details else None
        return reply.get("content"), stop, explanation

    def _tokens(self, counts: dict[str, Any]) -> Tokens:
        read = token_count(counts, "cache_read_input_tokens")
        written = token_count(counts, "cache_creation_input_tokens")
        fresh = token_count(counts, "input_tokens")
        return Tokens(fresh + read + written, token_count(counts, "output_tokens"), read, written)
