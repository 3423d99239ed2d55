"""Sends requests to one server: the retry loop and its backoff."""

import json
import math
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

import anyio

from biaseval._http.credentials import Address, checked_headers, routing_values
from biaseval._http.faults import Fault, error_for, read_fault
from biaseval._http.limiter import Flight, Limiter
from biaseval._settings import Settings
from biaseval._util.event_loop import PerProcess, run_in_background_loop
from biaseval._util.redaction import redact
from biaseval.errors import (
    InvalidReplyError,
    JudgeError,
    JudgeRateLimitError,
    JudgeRefusedError,
    JudgeTooLongError,
    JudgeUnavailableError,
)

if TYPE_CHECKING:
    from biaseval._http.connections import Response

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_FIXED_HEADERS = {
    "content-type": "application/json",
    "accept": "application/json",
    "user-agent": "biaseval",
}
# A 429, or a timeout under too much load, while others succeed means busy, not down.
_RETRIES_WHILE_BUSY = 20

_limiters: PerProcess["WeakKeyDictionary[Endpoint, Limiter]"] = PerProcess(WeakKeyDictionary)

LONGEST_WAIT = 120
"""A server that asks for more than this many seconds gets no retry."""
FIRST_WAIT = 0.5
_LONGEST_BACKOFF = 8
_jitter = random.SystemRandom()  # leaves the application's seeded generator alone
_PATIENCE_SECONDS = 130  # of nothing but 429s: the longest wait, and time to try once after it
_USUAL_TRIES = 5


class NoMoreRequestsError(Exception):
    """Raised by an exchange that may send no more. If a request has failed, that error wins."""


class Exchange(Protocol[T_co]):
    """One question to a server, which may take several requests."""

    def request(self) -> Mapping[str, Any]:
        """The body. It is built just before sending, to use what earlier failures showed."""

    def count(self, reply: Mapping[str, Any] | None, failed: bool) -> None:
        """Record the usage of one request."""

    def read(self, reply: Any) -> T_co: ...

    def adapt(self, fault: Fault) -> bool:
        """Change the next request to avoid this fault. Returns False if that is not possible."""


@dataclass(frozen=True, slots=True)
class _Failure:
    error: JudgeError
    retry: bool
    wait: float | None = None
    timed_out: bool = False


class Endpoint:
    """One server address, with its headers and its retry settings."""

    def __init__(
        self,
        address: Address,
        headers: Mapping[str, str],
        settings: Settings,
        *,
        judge: str,
        key_hint: str,
        is_app: bool = False,
    ) -> None:
        """With `is_app` it is the user's application, whose reply may be any JSON or plain text."""
        self._is_app = is_app
        self._address = address
        self._headers = address.headers | checked_headers(headers)
        self._settings = settings
        self._judge = judge
        self._key_hint = key_hint
        routing = routing_values(self._headers, address.query)
        self.keys = [secret for secret in self._secrets(self._headers) if secret not in routing]
        """What to hide in a verdict. An error hides more: every header's value."""

    async def send(self, exchange: Exchange[T], headers: Mapping[str, str] | None = None) -> T:
        """Send `exchange`'s request until it is answered. `headers` are for this exchange only.

        Raises:
            JudgeError: The failure is not worth a retry, or the retries are used up.
        """
        private = self._headers | checked_headers(headers) if headers else self._headers
        return await run_in_background_loop(self._with_retries, exchange, private)

    async def _with_retries(self, exchange: Exchange[T], headers: Mapping[str, str]) -> T:
        from biaseval._http.connections import post  # httpx is slow to import

        limiters = _limiters.get()
        if (limiter := limiters.get(self)) is None:
            settings = self._settings
            limiter = limiters[self] = Limiter(settings.max_concurrency, settings.timeout)
        failures = busy_retries = 0
        started, replies = anyio.current_time(), limiter.replies
        last_error: JudgeError | None = None
        while True:
            async with limiter.slot(started):
                outcome: tuple[T] | _Failure | None = None
                with limiter.flight() as flight:
                    try:
                        outcome = await self._attempt(post, exchange, headers)
                    except NoMoreRequestsError as refusal:
                        raise last_error or refusal from None
                if flight.scope.cancelled_caught:
                    exchange.count(None, failed=True)
                    outcome = _Failure(self._too_slow(), retry=True, timed_out=True)
                if outcome is None:
                    continue
                if not isinstance(outcome, _Failure):
                    limiter.answered(flight)
                    return outcome[0]
                wait = outcome.wait or backoff(failures)
                self._slow_down(limiter, flight, outcome, wait)
            if not outcome.retry or failures >= self._settings.max_retries:
                raise outcome.error
            last_error = outcome.error
            overloaded = outcome.timed_out and limiter.is_too_many(flight.crowd)
            limited = overloaded or isinstance(outcome.error, JudgeRateLimitError)
            if limited and limiter.replies > replies and busy_retries < _RETRIES_WHILE_BUSY:
                busy_retries += 1
            else:
                failures += 1
            replies = limiter.replies
            await anyio.sleep(wait)

    def _slow_down(self, limiter: Limiter, flight: Flight, failure: _Failure, wait: float) -> None:
        """Tell the limiter of a failure. Raises its error if waiting any longer is pointless.

        The limit is on the server's whole stall, since the waits of queued requests add up.
        """
        error, is_too_far_off = failure.error, wait > LONGEST_WAIT
        tries = max(self._settings.max_retries + 1, _USUAL_TRIES)
        if is_too_far_off:
            error.args = (f"{error} It asks for a wait of {wait:.0f} s.",)
            wait = 0
        if isinstance(error, JudgeRateLimitError):
            stalled = limiter.refused(flight, wait)
            if stalled + wait > _PATIENCE_SECONDS * tries / _USUAL_TRIES:
                error.args = (f"{error} It has refused every request for {stalled:.0f} s.",)
                error.fatal = True
                limiter.give_up(error)
                raise error
        elif failure.timed_out:
            if limiter.timed_out(flight, wait) > self._settings.timeout * tries:
                limiter.give_up(error)
                raise error
        elif isinstance(error, InvalidReplyError | JudgeRefusedError | JudgeTooLongError):
            limiter.answered(flight)  # no verdict, but the server's queue has moved
        if is_too_far_off:
            raise error

    async def _attempt(
        self, post: Callable[..., Any], exchange: Exchange[T], headers: Mapping[str, str]
    ) -> tuple[T] | _Failure | None:
        """One request: its answer, its failure, or None if the request was adapted."""
        body = json.dumps(exchange.request(), ensure_ascii=False).encode(errors="replace")
        try:
            response: Response = await post(self._address.url, {**_FIXED_HEADERS, **headers}, body)
        except (TimeoutError, ConnectionError) as cause:
            exchange.count(None, failed=True)
            failure = self._unreachable(cause, headers)
            return _Failure(failure, retry=not failure.fatal)
        reply = _decode(response.body, whole=self._is_app and response.status < 300)
        fault = read_fault(response.status, reply, self._secrets(headers))
        exchange.count(reply if isinstance(reply, dict) else None, failed=fault is not None)
        if fault is not None:
            return self._failure(fault, response.headers, exchange)
        if not isinstance(reply, dict) and not self._is_app:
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
        error = error_for(fault, self._judge, self._key_hint, is_app=self._is_app)
        if error.kind not in ("auth", "quota", "rate_limit", "refused") and exchange.adapt(fault):
            return None
        transient = isinstance(error, JudgeRateLimitError | JudgeUnavailableError)
        advised = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), transient)
        retry = advised and not error.fatal
        return _Failure(error, retry, (requested_wait(headers) or fault.wait) if retry else None)

    def _too_slow(self) -> JudgeUnavailableError:
        return JudgeUnavailableError(
            f"{self._judge} gave no whole reply within {self._settings.timeout:g} s. "
            "If it is only slow, raise timeout (BIASEVAL_TIMEOUT)."
        )

    def _unreachable(self, cause: OSError, headers: Mapping[str, str]) -> JudgeUnavailableError:
        from biaseval._http.certificates import CertificateError

        failed = f"The connection to {self._judge} at {self._address.shown} failed"
        why = redact(str(cause), self._secrets(headers)).rstrip(".")
        if isinstance(cause, CertificateError):
            error = JudgeUnavailableError(f"{failed}, because {why}.")
            error.fatal = True
            return error
        return JudgeUnavailableError(
            f"{failed} ({why}). Check the address, and that the server is running."
        )

    def _secrets(self, headers: Mapping[str, str]) -> list[str]:
        private = (value for name, value in headers.items() if not name.endswith("-version"))
        values = [value.rpartition(" ")[2] for value in private]
        return [*values, *self._address.secrets]


def _decode(body: bytes, *, whole: bool) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return body[: None if whole else 4000].decode(errors="replace")


def backoff(failures: int) -> float:
    """How many seconds to wait after this many failures."""
    wait: float = min(FIRST_WAIT * 2 ** min(failures, 10), _LONGEST_BACKOFF)
    return wait * _jitter.uniform(0.75, 1)


def requested_wait(headers: Mapping[str, str]) -> float | None:
    """The server's Retry-After in seconds, in any of its three formats."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    with suppress(KeyError, ValueError, OverflowError):
        moment = parsedate_to_datetime(headers["retry-after"])
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time(), 0)
    return None
