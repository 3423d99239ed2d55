"""Models behind an HTTP API: what they share, whatever their wire format."""

import json
import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, ClassVar, TypedDict, TypeVar, Unpack

from biaseval._http.client import Endpoint, Exchange
from biaseval._http.credentials import Address, routing_digest
from biaseval._http.faults import Fault
from biaseval._messages.messages import content_text
from biaseval._settings import load_settings
from biaseval._util.text import did_you_mean, shorten, well_formed
from biaseval._util.validation import Dollars, checked
from biaseval.cases import ChatMessage
from biaseval.errors import (
    ConfigurationError,
    JudgeAuthError,
    JudgeNotFoundError,
    TruncatedReplyError,
)
from biaseval.judges._base import (
    ChatReply,
    EmptyReplyError,
    Judge,
    LanguageModel,
    Prompt,
    Reply,
    finished_text,
    is_cut_off,
)
from biaseval.judges._cut_prompts import CutDetector, context_error
from biaseval.judges._dialect import Dialect, OutputFormat
from biaseval.judges._prices import Tokens, list_price, load_table_soon, token_count
from biaseval.usage import Meter, Usage

T = TypeVar("T")
_Prices = Annotated[tuple[Dollars, Dollars], "dollars per million (input, output) tokens"]

logger = logging.getLogger("biaseval")
_RETRY_CAP_FACTOR = 4
_CONTEXT_STEP = 1024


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
    key_hint: str = "api_key"
    _literal_url: str | None = None
    """The base URL as it was given, if a path was added to it. It is tried after a 404."""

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
        settings = load_settings(**options)

        def endpoint(address: Address) -> Endpoint:
            return Endpoint(address, headers, settings, judge=self.name, key_hint=self.key_hint)

        literal = Address(self._literal_url, self.path, self.name) if self._literal_url else None
        self._identity = f"{self.name} {(literal or self._address).shown} {routing}"
        self._endpoint = endpoint(self._address)
        self._literal_endpoint = endpoint(literal) if literal else None

    def known_secrets(self) -> Sequence[str]:
        return self._endpoint.keys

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
        endpoint, literal = self._endpoint, self._literal_endpoint
        try:
            return await endpoint.send(exchange, headers)
        except JudgeNotFoundError as error:
            if literal is None or literal is endpoint:
                raise
            try:
                answer = await literal.send(exchange, headers)
            except JudgeNotFoundError:
                raise error from None
        self._endpoint = literal
        return answer

    @property
    def _is_self_hosted(self) -> bool:
        return self.provider in ("custom", "ollama")

    @property
    def _has_list_price(self) -> bool:
        return not self._prices and not self._is_self_hosted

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
    """More request fields, such as `reasoning_effort`. Objects are merged, and None removes."""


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
        self._has_written = False
        self._cuts = CutDetector(self.name, self_hosted=self._is_self_hosted)
        self._apply_server_quirks()
        try:
            identity = [self._identity, self.context_tokens, self._extra_body]
            self.cache_id = json.dumps(identity, sort_keys=True)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"extra_body must be plain JSON data: {error}.") from None

    async def complete(self, prompt: Prompt, meter: Meter) -> Reply:
        headers = await self._fresh_headers()
        try:
            return await self._complete(prompt, meter, headers)
        except JudgeAuthError:
            renewed = await self._fresh_headers()  # a token can expire while its request waits
            if renewed == headers:
                raise
        return await self._complete(prompt, meter, renewed)

    async def _chat(
        self, messages: Sequence[ChatMessage], attempt: Callable[[], None]
    ) -> ChatReply:
        return await self._send(_ChatTurn(self, messages, attempt), await self._fresh_headers())

    async def _complete(
        self, prompt: Prompt, meter: Meter, headers: Mapping[str, str] | None
    ) -> Reply:
        for cap in (self.max_tokens, self.max_tokens * _RETRY_CAP_FACTOR):
            try:
                return await self._write(_Completion(self, prompt, cap, meter), headers)
            except TruncatedReplyError:
                continue
        raise TruncatedReplyError(
            f"The reply of {self.name} was cut off twice, the second time with room for {cap:,} "
            "tokens. Raise max_tokens (BIASEVAL_MAX_TOKENS), or lower the model's reasoning effort."
        )

    async def _write(self, completion: "_Completion", headers: Mapping[str, str] | None) -> Reply:
        try:
            return await self._send(completion, headers)
        except EmptyReplyError:
            # An empty reply steps the format down for the caller's second try. If JSON mode is
            # empty too, that try must not be lost on a server that writes only plain text.
            if self._has_written or completion.output_format != "json":
                raise
        return await self._send(completion, headers)

    def _apply_server_quirks(self) -> None:
        """Set what a server is known to need, but gives no error about."""

    async def _fresh_headers(self) -> Mapping[str, str] | None:
        """Credentials that expire, and so are fetched for each call."""
        return None

    @abstractmethod
    def _request(self, prompt: Prompt, dialect: Dialect) -> dict[str, Any]:
        """The vendor's request, without the token cap."""

    @abstractmethod
    def _chat_request(self, messages: Sequence[ChatMessage]) -> dict[str, Any]:
        """The vendor's request for a free reply, at the model's own temperature."""

    @abstractmethod
    def _content(self, reply: Mapping[str, Any]) -> tuple[object, object, object]:
        """The content of the vendor's reply, its stop reason, and any refusal."""


class _Requests:
    """The requests for one reply, each worded as the server is known to take it by then."""

    def __init__(self, model: ChatModel, cap: int, meter: Meter) -> None:
        self._model, self._cap, self._meter = model, cap, meter
        self._dialect = model._dialect
        self._sent: list[str] = []
        self._users_own: list[str] = []
        self._usage = Usage()

    def _fields(self) -> dict[str, Any]:
        raise NotImplementedError

    def request(self) -> Mapping[str, Any]:
        dialect = self._dialect = self._model._dialect
        ours = self._fields() | dialect.cap(self._cap)
        extra = self._model._extra_body
        self._users_own = [*extra, *_nested_fields(ours, extra)]
        body = _merged(ours, extra, dialect.dropped)
        nested = (name for name in self._users_own if "." in name and name not in dialect.dropped)
        self._sent = [*nested, *body]
        return body

    def count(self, reply: Mapping[str, Any] | None, failed: bool) -> None:
        self._usage = self._model._usage_of(reply, failed)
        self._meter.add(self._usage)

    def adapt(self, fault: Fault) -> bool:
        if adapted := self._dialect.adapted(fault, self._sent, self._cap):
            self._change_to(adapted, fault.message)
        return adapted is not None

    def _change_to(self, dialect: Dialect, why: str) -> None:
        # Requests that were in flight together are all rejected, and only the first may step down.
        if self._model._dialect is self._dialect:
            self._model._dialect = dialect
            users_own = (dialect.dropped - self._dialect.dropped).intersection(self._users_own)
            level = logging.WARNING if users_own else logging.INFO
            logger.log(level, "Changing the request to %s: %s", self._model.name, why)


class _Completion(_Requests):
    """The `Exchange` for a verdict."""

    def __init__(self, model: ChatModel, prompt: Prompt, cap: int, meter: Meter) -> None:
        super().__init__(model, cap, meter)
        self._prompt = prompt

    @property
    def output_format(self) -> OutputFormat:
        """How the last request asked for JSON."""
        return self._dialect.formats[0]

    def _fields(self) -> dict[str, Any]:
        return self._model._request(self._prompt, self._dialect)

    def read(self, reply: Mapping[str, Any]) -> Reply:
        seen, written = self._usage.input_tokens, self._usage.output_tokens
        model = self._model
        model._cuts.check(self._prompt.text, seen)
        try:
            text = finished_text(model.name, *model._content(reply))
        except TruncatedReplyError:
            # Stopping short of the cap on a round total means that the context filled up.
            if 0 < written < self._cap and (total := seen + written) % _CONTEXT_STEP == 0:
                what = f"{model.name} ran out of context at {total:,} tokens"
                raise context_error(what, total) from None
            raise
        except EmptyReplyError as error:
            # Under a schema, vLLM can file the whole reply as reasoning.
            if plainer := self._dialect.with_plainer_format():
                self._change_to(plainer, str(error))
            raise
        model._has_written = True
        return Reply(text, model._answering_model(reply))


class _ChatTurn(_Requests):
    """The `Exchange` for a free reply. A refusal or a reply that was cut off is still an answer."""

    def __init__(
        self, model: ChatModel, messages: Sequence[ChatMessage], attempt: Callable[[], None]
    ) -> None:
        super().__init__(model, model.max_tokens, Meter())
        self._messages, self._attempt = messages, attempt

    def _fields(self) -> dict[str, Any]:
        self._attempt()
        first, *rest = messages = self._messages
        if first["role"] == "system" and not self._dialect.system_role:
            joined = f"{first['content']}\n\n{rest[0]['content']}"
            messages = [{"role": "user", "content": joined}, *rest[1:]]
        return self._model._chat_request(messages)

    def read(self, reply: Mapping[str, Any]) -> ChatReply:
        content, stop, refusal = self._model._content(reply)
        text = content_text(content) or (refusal if isinstance(refusal, str) else "")
        if text and (refusal or stop == "refusal" or is_cut_off(stop)):
            return ChatReply(text, is_cut_off(stop))
        with suppress(EmptyReplyError):
            text = finished_text(self._model.name, content, stop, refusal)
        return ChatReply(text)


def _is_mergeable(ours: object, extra: object) -> bool:
    """An object with a `type`, such as a response format, is whole and replaces ours."""
    return isinstance(ours, Mapping) and isinstance(extra, Mapping) and "type" not in extra


def _nested_fields(ours: Mapping[str, Any], extra: Mapping[str, Any]) -> list[str]:
    """The user's fields that share an object with ours, as in "output_config.effort"."""
    shared = [name for name in extra if _is_mergeable(ours.get(name), extra[name])]
    return [f"{name}.{key}" for name in shared for key in extra[name] if key not in ours[name]]


def _merged(
    ours: Mapping[str, Any], extra: Mapping[str, Any], dropped: frozenset[str], prefix: str = ""
) -> dict[str, Any]:
    """Our fields with the user's over them, less those that are None or that the server rejects."""
    body = dict(ours)
    for name, value in extra.items():
        if _is_mergeable(ours.get(name), value):
            value = _merged(ours[name], value, dropped, f"{prefix}{name}.") or None
        body[name] = value
    return {k: v for k, v in body.items() if v is not None and f"{prefix}{k}" not in dropped}
