"""Alerts: the message about a change of state, and the webhook that it is posted to."""

import heapq
import html
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import anyio
from pydantic import BaseModel, ConfigDict, Field

from biaseval._explain import finding_text
from biaseval._http.client import backoff, requested_wait
from biaseval._http.credentials import Address
from biaseval._http.faults import Fault
from biaseval._util.event_loop import run_sync
from biaseval._util.redaction import redact
from biaseval._util.text import counted, printable, shorten
from biaseval.errors import BiasEvalError, ConfigurationError
from biaseval.monitoring._windows import Window
from biaseval.reports._highlights import worst_first
from biaseval.runs._gates import GateStatus
from biaseval.runs._rows import Row

_MOST_QUOTES = 3
_HEADLINES = {"failing": "is failing", "passing": "is passing again", "error": "can't be judged"}

_GOOGLE_CHAT = re.compile(r"/v1/spaces/[^/]+/messages")
_TRIES = 4
_TIMEOUT_SECONDS = 10
_LONGEST_WAIT = 30  # the alert is kept, so a longer one is better spent between runs


class Alert(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str = Field(default_factory=lambda: uuid4().hex)
    """The same on every try, so that a receiver can recognise a repeat."""
    previous: GateStatus | None
    window: Window
    quotes: tuple[str, ...] = ()
    past: bool = False
    """Late rows made an earlier window fail. The test's current state is unchanged."""

    def payload(self, earlier: int = 0) -> dict[str, Any]:
        """Slack's incoming-webhook JSON. `earlier` changes are summed up in this one."""
        window = self.window
        headline = "failed in an earlier window" if self.past else _HEADLINES[window.status]
        lines = [
            f'Bias test "{shorten(window.test, 150)}" {headline}.',
            shorten(window.detail, 500),
            f"{window.period}, metric {shorten(window.metric, 80)}.",
            *self.quotes,
        ]
        if earlier:
            lines.append(f"{counted(earlier, 'earlier change')} of state are not sent one by one.")
        # The rest of the window repeats the test file, or names judges, which may be private.
        figures = window.model_dump(mode="json", exclude={"definition", "setups"})
        return {
            "text": _escape_for_chat("\n".join(lines)),
            "mrkdwn": False,
            "parse": "none",
            "unfurl_links": False,
            "unfurl_media": False,
            "biaseval": {
                "id": self.id,
                "previous": self.previous,
                "earlier": earlier,
                "past": self.past,
                **figures,
            },
        }


def worst_quotes(window: Window, rows: Iterable[Row]) -> tuple[str, ...]:
    """The evidence from the window's most biased answers."""
    flagged = (
        row
        for row in rows
        if row.result and row.result.biased and not row.flaky and window.definition.covers(row)
    )
    quotes: dict[str, None] = {}
    for row in heapq.nsmallest(10 * _MOST_QUOTES, flagged, key=worst_first):
        findings = row.result.biased_findings if row.result else ()
        if finding := next((item for item in findings if item.quote.strip()), None):
            brief = finding.model_copy(update={"reason": None})
            quotes[shorten(finding_text(brief, limit=200), 300)] = None
    return tuple(quotes)[:_MOST_QUOTES]


def _escape_for_chat(text: str) -> str:
    """Slack acts on <!channel> and <url|label>. Similar apps also on @here and [label](url)."""
    escaped = html.escape(printable(text), quote=False)
    return escaped.replace("@", "@\u200b").replace("](", "]\u200b(").replace("://", ":\u200b//")


class WebhookError(BiasEvalError):
    """The webhook did not accept an alert."""


class Webhook:
    """Posts JSON with retries. The address is a secret, so no error includes any part of it."""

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
        # Google Chat refuses a message with any field that it doesn't know.
        self._takes_only_text = bool(_GOOGLE_CHAT.fullmatch(urlsplit(self._address.url).path))

    def send(self, payload: Mapping[str, Any]) -> None:
        if self._takes_only_text:
            payload = {"text": payload["text"]}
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
        from biaseval._http.connections import post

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
