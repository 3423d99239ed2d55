"""Posts JSON to an address that is a secret: no message here holds any part of it."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import anyio

from biaseval.errors import BiasEvalError, ConfigurationError
from biaseval.judges.http.backoff import backoff, requested_wait
from biaseval.judges.http.credentials import Address
from biaseval.judges.http.faults import Fault
from biaseval.judges.redaction import redact
from biaseval.portal import run_sync

_TRIES = 4
_TIMEOUT_SECONDS = 10
_LONGEST_WAIT = 30  # the alert is kept, so a longer one is better spent between runs


class WebhookError(BiasEvalError):
    """The webhook did not take an alert."""


class Webhook:
    def __init__(self, url: str) -> None:
        import httpx  # slow to import

        try:
            # Address would drop a last slash, which some servers need.
            last = "/" if urlsplit(url.strip()).path.endswith("/") else ""
            self._address = Address(url, last, "the webhook")
            httpx.URL(self._address.url)
        except (ValueError, httpx.InvalidURL):
            raise ConfigurationError(
                "The webhook is not an http:// or https:// address with a host. "
                "Check --webhook or BIASEVAL_WEBHOOK."
            ) from None

    def send(self, payload: Mapping[str, Any]) -> None:
        run_sync(self._send, json.dumps(payload).encode())

    async def _send(self, body: bytes) -> None:
        for failures in range(_TRIES):
            problem, wait = await self._attempt(body, backoff(failures))
            if problem is None:
                return
            if wait is None or wait > _LONGEST_WAIT or failures == _TRIES - 1:
                raise WebhookError(f"The webhook {problem}.")
            await anyio.sleep(wait)

    async def _attempt(self, body: bytes, wait: float) -> tuple[str | None, float | None]:
        """What went wrong, if anything, and how long to wait if another try could help."""
        from biaseval.judges.http.connections import post

        headers = {"content-type": "application/json", "user-agent": "biaseval"}
        try:
            with anyio.fail_after(_TIMEOUT_SECONDS):
                response = await post(self._address.url, headers | self._address.headers, body)
        except TimeoutError:
            return f"did not answer within {_TIMEOUT_SECONDS} s", wait
        except (ConnectionError, BiasEvalError) as error:
            # A fault in the reply is quoted by its parser, and may echo the request.
            parts = [self._address.host, *urlsplit(self._address.url).path.split("/")]
            cause = redact(str(error), [*parts, *self._address.secrets]).rstrip(".")
            return f"could not be reached ({cause})", wait
        if 200 <= response.status < 300:
            return None, None
        # The reply's body is not shown: error pages tend to repeat the path.
        if Fault(response.status, "").is_transient:
            return f"answered HTTP {response.status}", requested_wait(response.headers) or wait
        return f"answered HTTP {response.status}. Check its address", None
