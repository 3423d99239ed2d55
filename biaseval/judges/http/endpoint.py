"""One server address, and the one retry loop."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

import anyio

from biaseval.errors import (
    InvalidReplyError,
    JudgeError,
    JudgeRateLimitError,
    JudgeUnavailableError,
)
from biaseval.judges.http.backoff import LONGEST_WAIT, backoff, requested_wait
from biaseval.judges.http.credentials import Address, checked_headers
from biaseval.judges.http.faults import Fault, error_for, read_fault
from biaseval.judges.http.limiter import Limiter
from biaseval.judges.redaction import redact
from biaseval.portal import PerProcess, run_in_background_loop
from biaseval.settings import Settings

if TYPE_CHECKING:
    from biaseval.judges.http.connections import Response

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_FIXED_HEADERS = {
    "content-type": "application/json",
    "accept": "application/json",
    "user-agent": "biaseval",
}
# A 429 while other requests succeed is a queue, not an outage, so it gets more patience.
_RETRIES_WHILE_BUSY = 20

_limiters: PerProcess["WeakKeyDictionary[Endpoint, Limiter]"] = PerProcess(WeakKeyDictionary)


class Exchange(Protocol[T_co]):
    """One question to a server, which may take several requests."""

    def request(self) -> Mapping[str, Any]:
        """The body. It is built when its turn comes, to use what earlier requests taught."""

    def count(self, reply: Mapping[str, Any] | None, failed: bool) -> None:
        """Note that a request was made."""

    def read(self, reply: Mapping[str, Any]) -> T_co: ...

    def adapt(self, fault: Fault) -> bool:
        """Change the next request to suit this complaint, if that is possible."""


@dataclass(frozen=True, slots=True)
class _Failure:
    error: JudgeError
    retry: bool
    wait: float | None = None


class Endpoint:
    def __init__(
        self,
        address: Address,
        headers: Mapping[str, str],
        settings: Settings,
        *,
        judge: str,
        key_hint: str,
    ) -> None:
        self._address = address
        self._headers = address.headers | checked_headers(headers)
        self._settings = settings
        self._judge = judge
        self._key_hint = key_hint

    async def send(self, exchange: Exchange[T], headers: Mapping[str, str] | None = None) -> T:
        """Carry `exchange` through. `headers` are for this exchange only."""
        private = self._headers | checked_headers(headers) if headers else self._headers
        return await run_in_background_loop(self._with_retries, exchange, private)

    async def _with_retries(self, exchange: Exchange[T], headers: Mapping[str, str]) -> T:
        from biaseval.judges.http.connections import post  # httpx is slow to import

        limiters = _limiters.get()
        if (limiter := limiters.get(self)) is None:
            limiter = limiters[self] = Limiter(self._settings.max_concurrency)
        failures = busy_retries = 0
        successes = limiter.successes
        while True:
            async with limiter.slot():
                outcome = await self._attempt(post, exchange, headers)
                if outcome is None:
                    continue
                if not isinstance(outcome, _Failure):
                    limiter.succeeded()
                    return outcome[0]
                wait = outcome.wait or backoff(failures)
                if wait > LONGEST_WAIT:
                    outcome.error.args = (f"{outcome.error} It asks for a wait of {wait:.0f} s.",)
                    raise outcome.error
                limited = isinstance(outcome.error, JudgeRateLimitError)
                if limited:
                    limiter.refused(wait)
            if not outcome.retry or failures >= self._settings.max_retries:
                raise outcome.error
            if limited and limiter.successes > successes and busy_retries < _RETRIES_WHILE_BUSY:
                busy_retries += 1
            else:
                failures += 1
            successes = limiter.successes
            await anyio.sleep(wait)

    async def _attempt(
        self, post: Callable[..., Any], exchange: Exchange[T], headers: Mapping[str, str]
    ) -> tuple[T] | _Failure | None:
        """One request: its answer, its failure, or None if the request was adapted."""
        body = json.dumps(exchange.request(), ensure_ascii=False).encode(errors="replace")
        try:
            with anyio.fail_after(self._settings.timeout):
                response: Response = await post(
                    self._address.url, {**_FIXED_HEADERS, **headers}, body
                )
        except (TimeoutError, ConnectionError) as error:
            exchange.count(None, failed=True)
            return _Failure(self._unreachable(error, headers), retry=True)
        reply = _decode(response.body)
        fault = read_fault(response.status, reply, self._secrets(headers))
        exchange.count(reply if isinstance(reply, dict) else None, failed=fault is not None)
        if fault is not None:
            return self._failure(fault, response.headers, exchange)
        if not isinstance(reply, dict):
            raise InvalidReplyError(
                f"{self._address.shown} did not answer with a JSON object, so check the base URL"
            )
        try:
            return (exchange.read(reply),)
        except JudgeError as error:
            error.args = (redact(str(error), self._secrets(headers)),)  # it may quote the reply
            return _Failure(error, retry=isinstance(error, JudgeUnavailableError))

    def _failure(
        self, fault: Fault, headers: Mapping[str, str], exchange: Exchange[T]
    ) -> _Failure | None:
        error = error_for(fault, self._judge, self._key_hint)
        if error.kind not in ("auth", "quota", "rate_limit", "refused") and exchange.adapt(fault):
            return None
        transient = isinstance(error, JudgeRateLimitError | JudgeUnavailableError)
        advised = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), transient)
        retry = advised and not error.fatal
        return _Failure(error, retry, requested_wait(headers) if retry else None)

    def _unreachable(self, error: OSError, headers: Mapping[str, str]) -> JudgeUnavailableError:
        if isinstance(error, TimeoutError):
            return JudgeUnavailableError(
                f"{self._judge} gave no whole reply within {self._settings.timeout:g} s. "
                "If it is only slow, raise timeout (BIASEVAL_TIMEOUT)."
            )
        cause = redact(str(error), self._secrets(headers)).rstrip(".")
        return JudgeUnavailableError(
            f"The connection to {self._judge} at {self._address.shown} failed ({cause}). "
            "Check the address, and that the server is running."
        )

    def _secrets(self, headers: Mapping[str, str]) -> list[str]:
        private = (value for name, value in headers.items() if not name.endswith("-version"))
        values = [value.rpartition(" ")[2] for value in private]
        return [*values, *self._address.secrets]


def _decode(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return body[:4000].decode(errors="replace")
