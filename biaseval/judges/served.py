"""What every model behind an HTTP address shares: its endpoint, its options and its prices."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, TypedDict, TypeVar, Unpack

from biaseval.errors import ConfigurationError
from biaseval.judges.http.credentials import Address, routing_digest
from biaseval.judges.http.endpoint import Endpoint, Exchange
from biaseval.judges.prices import Tokens, list_price, load_table_soon, token_count
from biaseval.settings import load_settings
from biaseval.text import did_you_mean, shorten, well_formed
from biaseval.usage import Usage

T = TypeVar("T")


class ConnectionOptions(TypedDict, total=False):
    timeout: float | None
    """Seconds for one request, from sending to the last byte. Queueing is not counted."""
    max_retries: int | None
    max_concurrency: int | None
    headers: Mapping[str, str] | None
    prices: tuple[float, float] | None
    """US dollars per million input and output tokens, in place of the list price."""


class ServedModel:
    provider = "custom"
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
        self.model = model.strip()
        self.name = self.model if self.provider == "custom" else f"{self.provider}/{self.model}"
        self._prices = _checked_prices(options.get("prices"))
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

    def answering_model(self, reply: Mapping[str, Any]) -> str:
        named = reply.get("model")
        return well_formed(shorten(named, 200)) if isinstance(named, str) and named else self.model

    def usage_of(self, reply: Mapping[str, Any] | None, failed: bool) -> Usage:
        """What one request cost. One that failed with no count is taken to be free."""
        counts = reply.get("usage") if reply else None
        if reply is None or not isinstance(counts, dict):
            return Usage(calls=1, cost=0.0 if failed or self._prices == (0, 0) else None)
        tokens = self._tokens(counts)
        cost: Any = counts.get("cost")  # OpenRouter states what it charged
        if self._prices or type(cost) not in (int, float) or not 0 <= cost < math.inf:
            known = tokens.input or tokens.output
            cost = self._price(tokens, self.answering_model(reply)) if known else None
        return Usage(calls=1, input_tokens=tokens.input, output_tokens=tokens.output, cost=cost)

    async def _send(self, exchange: Exchange[T], headers: Mapping[str, str] | None = None) -> T:
        if self._has_list_price:
            load_table_soon()
        return await self._endpoint.send(exchange, headers)

    @property
    def _has_list_price(self) -> bool:
        return not self._prices and self.provider not in ("custom", "ollama")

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


def _checked_prices(prices: Any) -> tuple[float, float] | None:
    match prices:
        case None:
            return None
        case (int() | float() as sent, int() | float() as received) if min(prices) >= 0:
            return sent, received
    raise ConfigurationError("prices must be dollars per million (input, output) tokens.")
