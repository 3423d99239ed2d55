"""The vendors: each one's address, environment variables and differences in wire format."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar, Unpack
from urllib.parse import urlsplit

from biaseval._http.credentials import bearer, from_environment, required_key
from biaseval.errors import ConfigurationError, JudgeAuthError
from biaseval.judges._base import Prompt, finished_text
from biaseval.judges._custom import call_user_code
from biaseval.judges._dialect import Dialect
from biaseval.judges._http_models import OLLAMA_PORT, ChatModel, ChatOptions, OpenAICompatible
from biaseval.judges._prices import Tokens, token_count

_API_VERSION = "2026-10-21"  # this version rejects any temperature


class _Vendor(OpenAICompatible):
    default_url: ClassVar[str]
    url_variables: ClassVar[tuple[str, ...]]
    key_variables: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        **options: Unpack[ChatOptions],
    ) -> None:
        url = base_url or from_environment(*self.url_variables) or self.default_url
        super().__init__(model, self._api_root(url), self._key(api_key), **options)

    def _api_root(self, url: str) -> str:
        return url

    def _key(self, given: str | None) -> str | None:
        return required_key(given, f"The {self.provider} judge", *self.key_variables)


class OpenAI(_Vendor):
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
        for line in (from_environment("OPENAI_CUSTOM_HEADERS") or "").splitlines():
            name, _, value = line.partition(":")
            named[name.strip()] = value
        return bearer(api_key) | {name: value for name, value in named.items() if value}


class AzureOpenAI(_Vendor):
    """`"azure/DEPLOYMENT"`, with options.

    `token_provider` returns an Entra token, and may be async. It is asked before each call, so it
    should cache, as azure-identity's `get_bearer_token_provider` does.
    """

    provider = "azure"
    default_url = ""
    url_variables = ("AZURE_OPENAI_ENDPOINT",)
    key_hint = "AZURE_OPENAI_API_KEY, AZURE_OPENAI_AD_TOKEN or the token provider"
    key_variables = ("AZURE_OPENAI_API_KEY",)
    cap_names = OpenAI.cap_names

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        token_provider: Callable[[], str | Awaitable[str]] | None = None,
        **options: Unpack[ChatOptions],
    ) -> None:
        if token_provider is not None and not callable(token_provider):
            raise ConfigurationError("token_provider must be a function that returns a token.")
        self._token_provider = token_provider
        super().__init__(model, base_url, api_key, **options)

    def _api_root(self, url: str) -> str:
        if not url:
            raise ConfigurationError(
                "Set AZURE_OPENAI_ENDPOINT to your resource, https://NAME.openai.azure.com."
            )
        return url if "/openai/" in url else url.rstrip("/").removesuffix("/openai") + "/openai/v1"

    def _key(self, given: str | None) -> str | None:
        has_token = self._token_provider or from_environment("AZURE_OPENAI_AD_TOKEN")
        return given if has_token else super()._key(given)

    def _key_headers(self, api_key: str | None) -> dict[str, str]:
        if self._token_provider:
            return {}
        return (
            {"api-key": api_key} if api_key else bearer(from_environment("AZURE_OPENAI_AD_TOKEN"))
        )

    async def _fresh_headers(self) -> Mapping[str, str] | None:
        if self._token_provider is None:
            return None
        token = await call_user_code(self._token_provider, "The token provider", JudgeAuthError)
        if not isinstance(token, str) or not token.strip():
            raise JudgeAuthError("The token provider must return the token as a string.")
        return bearer(token)


class Gemini(_Vendor):
    """`"gemini/MODEL"`, with options."""

    provider = "gemini"
    default_url = "https://generativelanguage.googleapis.com"
    url_variables = ("GEMINI_BASE_URL", "GOOGLE_GEMINI_BASE_URL")
    key_hint = "GEMINI_API_KEY"
    key_variables = (key_hint, "GOOGLE_API_KEY")

    def _api_root(self, url: str) -> str:
        return _with_default_path(url, "/v1beta/openai")


class OpenRouter(_Vendor):
    """`"openrouter/VENDOR/MODEL"`, with options."""

    provider = "openrouter"
    default_url = "https://openrouter.ai/api/v1"
    url_variables = ("OPENROUTER_BASE_URL",)
    key_hint = "OPENROUTER_API_KEY"
    key_variables = (key_hint,)


class Ollama(_Vendor):
    """`"ollama/MODEL"`, with options. Its context is taken as 4,096 tokens unless you say more."""

    provider = "ollama"
    default_url = "localhost"
    url_variables = ("OLLAMA_BASE_URL", "OLLAMA_HOST")
    key_hint = "OLLAMA_API_KEY"

    def _api_root(self, url: str) -> str:
        if "://" not in url:  # OLLAMA_HOST is usually a bare host, with or without a port
            has_port = url.rstrip("/").rpartition(":")[2].isdigit() and ":" in url
            url = f"http://{url}" if has_port else f"http://{url.rstrip('/')}:{OLLAMA_PORT}"
        return _with_default_path(url, "/v1")

    def _key(self, given: str | None) -> str | None:
        return given or from_environment(self.key_hint)


def _with_default_path(url: str, path: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return url  # reported, with the judge's name, when the address is checked
    return url if parts.path.strip("/") else parts._replace(path=path).geturl()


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
