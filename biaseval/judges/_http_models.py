"""Models behind an HTTP API: what they share, and the Chat Completions wire format."""

import json
import logging
import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, TypedDict, TypeVar, Unpack

from biaseval._http.client import Endpoint, Exchange
from biaseval._http.credentials import Address, bearer, routing_digest
from biaseval._http.faults import Fault
from biaseval._settings import load_settings
from biaseval._util.text import did_you_mean, estimate_tokens, shorten, well_formed
from biaseval._util.validation import Dollars, checked
from biaseval.errors import (
    ConfigurationError,
    InvalidReplyError,
    JudgeTooLongError,
    TruncatedReplyError,
)
from biaseval.judges._base import Judge, LanguageModel, Prompt, Reply, finished_text
from biaseval.judges._dialect import Dialect
from biaseval.judges._prices import Tokens, list_price, load_table_soon, token_count
from biaseval.usage import Meter, Usage

T = TypeVar("T")
_Prices = Annotated[tuple[Dollars, Dollars], "dollars per million (input, output) tokens"]

logger = logging.getLogger("biaseval")
_RETRY_CAP_FACTOR = 4
_CONTEXT_STEP = 1024
# A server that cuts prompts silently then reports exactly its context size, or one less.
_FULL_CONTEXTS = frozenset(2**power - spare for power in range(11, 14) for spare in (0, 1))
OLLAMA_PORT = 11434
OLLAMA_CONTEXT_TOKENS = 4096
_SELF_HOSTED = ("custom", "ollama")
_MOST_CATEGORIES = 4


class ConnectionOptions(TypedDict, total=False):
    """Keyword options of every judge that is reached over HTTP."""

    timeout: float | None
    """Seconds for one request, from sending to the last byte. Queueing is not counted."""
    max_retries: int | None
    max_concurrency: int | None
    headers: Mapping[str, str] | None
    prices: tuple[float, float] | None
    """US dollars per million input and output tokens, in place of the list price."""


class HttpModel(Judge):
    """A judge behind an HTTP address: its endpoint, its connection options and its prices."""

    path: ClassVar[str]
    key_hint: ClassVar[str] = "api_key"

    def __init__(
        self,
        model: str,
        base_url: str,
        vendor_headers: Mapping[str, str],
        **options: Unpack[ConnectionOptions],
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise ConfigurationError(f'Name a model, as in "{self.provider}/MODEL".')
        if unknown := options.keys() - ConnectionOptions.__annotations__:
            name = min(unknown)
            raise ConfigurationError(
                f"{type(self).__name__} has no option {name!r}."
                f"{did_you_mean(name, ConnectionOptions.__annotations__)} "
                "Fields for the request itself go in extra_body."
            )
        self.model = self.requested_model = model.strip()
        self.name = self.model if self.provider == "custom" else f"{self.provider}/{self.model}"
        prices = checked("prices", options.get("prices"), _Prices | None)
        self._prices = None if prices is None else tuple(prices)
        self._address = Address(base_url, self.path, self.name)
        self.host: str | None = self._address.host
        headers = {**vendor_headers, **(options.get("headers") or {})}
        routing = routing_digest(headers, self._address.query)
        self._identity = f"{self.name} {self._address.shown} {routing}"
        self._endpoint = Endpoint(
            self._address,
            headers,
            load_settings(**options),
            judge=self.name,
            key_hint=self.key_hint,
        )

    def cost_of(self, input_tokens: int, output_tokens: int) -> float | None:
        return self._price(Tokens(input_tokens, output_tokens), self.model)

    def _answering_model(self, reply: Mapping[str, Any]) -> str:
        named = reply.get("model")
        return well_formed(shorten(named, 200)) if isinstance(named, str) and named else self.model

    def _usage_of(self, reply: Mapping[str, Any] | None, failed: bool) -> Usage:
        """What one request cost. A failed request with no token counts is taken to be free."""
        counts = reply.get("usage") if reply else None
        if reply is None or not isinstance(counts, dict):
            return Usage(calls=1, cost=0.0 if failed or self._prices == (0, 0) else None)
        tokens = self._tokens(counts)
        cost: Any = counts.get("cost")  # OpenRouter states what it charged
        if self._prices or type(cost) not in (int, float) or not 0 <= cost < math.inf:
            known = tokens.input or tokens.output
            cost = self._price(tokens, self._answering_model(reply)) if known else None
        return Usage(calls=1, input_tokens=tokens.input, output_tokens=tokens.output, cost=cost)

    async def _send(self, exchange: Exchange[T], headers: Mapping[str, str] | None = None) -> T:
        if self._has_list_price:
            load_table_soon()
        return await self._endpoint.send(exchange, headers)

    @property
    def _has_list_price(self) -> bool:
        return not self._prices and self.provider not in _SELF_HOSTED

    def _tokens(self, counts: dict[str, Any]) -> Tokens:
        return Tokens(token_count(counts, "input_tokens"), token_count(counts, "output_tokens"))

    def _price(self, tokens: Tokens, model: str) -> float | None:
        if self._prices:
            return (tokens.input * self._prices[0] + tokens.output * self._prices[1]) / 1e6
        return (
            list_price(self.provider, tokens, model, self.model) if self._has_list_price else None
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r}, url={self._address.shown!r})"


class ChatOptions(ConnectionOptions, total=False):
    """Keyword options of every language model that is reached over HTTP."""

    max_tokens: int | None
    """The most tokens that a reply may have, hidden reasoning included."""
    context_tokens: int | None
    """The context size of a small model, so that text is split to fit."""
    extra_body: Mapping[str, Any] | None
    """More request fields, such as `reasoning_effort`. A value of None removes one of ours."""


class ChatModel(HttpModel, LanguageModel):
    """A language model over HTTP. It drops what the server rejects, and retries a cut-off reply."""

    def __init__(
        self,
        model: str,
        base_url: str,
        vendor_headers: Mapping[str, str],
        dialect: Dialect,
        **options: Unpack[ChatOptions],
    ) -> None:
        rest: dict[str, Any] = dict(options)
        settings = load_settings(
            max_tokens=rest.pop("max_tokens", None), context_tokens=rest.pop("context_tokens", None)
        )
        self._extra_body = dict(rest.pop("extra_body", None) or {})
        super().__init__(model, base_url, vendor_headers, **rest)
        self.max_tokens = settings.max_tokens
        self.context_tokens = settings.context_tokens
        self._dialect = dialect
        self._apply_server_quirks()
        try:
            identity = [self._identity, self.context_tokens, self._extra_body]
            self.cache_id = json.dumps(identity, sort_keys=True)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"extra_body must be plain JSON data: {error}.") from None

    async def complete(self, prompt: Prompt, meter: Meter) -> Reply:
        headers = await self._fresh_headers()
        for cap in (self.max_tokens, self.max_tokens * _RETRY_CAP_FACTOR):
            try:
                return await self._send(_Completion(self, prompt, cap, meter), headers)
            except TruncatedReplyError:
                continue
        raise TruncatedReplyError(
            f"The reply of {self.name} was cut off twice, the second time with room for {cap:,} "
            "tokens. Raise max_tokens (BIASEVAL_MAX_TOKENS), or lower the model's reasoning effort."
        )

    def _apply_server_quirks(self) -> None:
        """Set what a server is known to need, but gives no error about."""

    async def _fresh_headers(self) -> Mapping[str, str] | None:
        """Credentials that expire, and so are fetched for each call."""
        return None

    @abstractmethod
    def _request(self, prompt: Prompt, dialect: Dialect) -> dict[str, Any]:
        """The vendor's request, without the token cap."""

    @abstractmethod
    def _text(self, reply: Mapping[str, Any]) -> str:
        """The finished text of the vendor's reply."""


class _Completion:
    """One prompt's requests to the server: an `Exchange`."""

    def __init__(self, model: ChatModel, prompt: Prompt, cap: int, meter: Meter) -> None:
        self._model, self._prompt, self._cap, self._meter = model, prompt, cap, meter
        self._dialect = model._dialect
        self._sent: dict[str, Any] = {}
        self._usage = Usage()

    def request(self) -> Mapping[str, Any]:
        dialect = self._dialect = self._model._dialect
        extra = self._model._extra_body
        body = self._model._request(self._prompt, dialect) | dialect.cap(self._cap) | extra
        self._sent = {k: v for k, v in body.items() if v is not None and k not in dialect.dropped}
        return self._sent

    def count(self, reply: Mapping[str, Any] | None, failed: bool) -> None:
        self._usage = self._model._usage_of(reply, failed)
        self._meter.add(self._usage)

    def read(self, reply: Mapping[str, Any]) -> Reply:
        seen, written = self._usage.input_tokens, self._usage.output_tokens
        if seen in _FULL_CONTEXTS and seen < estimate_tokens(self._prompt.text) * 0.65:
            raise self._too_long(f"read only {seen:,} tokens of the prompt")
        try:
            return Reply(self._model._text(reply), self._model._answering_model(reply))
        except TruncatedReplyError:
            # Stopping short of the cap on a round total means that the context filled up.
            if 0 < written < self._cap and (seen + written) % _CONTEXT_STEP == 0:
                raise self._too_long(f"ran out of context at {seen + written:,} tokens") from None
            raise

    def _too_long(self, what: str) -> JudgeTooLongError:
        return JudgeTooLongError(
            f"{self._model.name} {what}. "
            "Give the server a larger context, or set context_tokens to its size."
        )

    def adapt(self, fault: Fault) -> bool:
        adapted = self._dialect.adapted(fault, self._sent, self._cap)
        if adapted is None:
            return False
        # Requests that were in flight together are all rejected, and only the first may step down.
        if self._model._dialect is self._dialect:
            self._model._dialect = adapted
            users_own = (adapted.dropped - self._dialect.dropped) & self._model._extra_body.keys()
            level = logging.WARNING if users_own else logging.INFO
            logger.log(level, "Changing the request to %s: %s", self._model.name, fault.message)
        return True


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

    def _apply_server_quirks(self) -> None:
        if self.provider == "ollama" or self._address.port == OLLAMA_PORT:
            # Ollama cuts long prompts, and ignores max_completion_tokens, without any error.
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
        is_self_hosted = self.provider in _SELF_HOSTED
        shape = _with_item_limits(prompt.schema) if is_self_hosted else prompt.schema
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


def _with_item_limits(schema: Any) -> Any:
    """Limit lists of categories: under a grammar, a small model can repeat one for ever."""
    if not isinstance(schema, Mapping):
        return schema
    choices = schema.get("items", {}).get("enum")
    limit = {"maxItems": min(len(choices), _MOST_CATEGORIES)} if choices else {}
    return {key: _with_item_limits(value) for key, value in schema.items()} | limit
