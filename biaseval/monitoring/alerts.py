"""A change of state, and the message that tells of it."""

import heapq
import html
from collections.abc import Iterable
from typing import Any
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field

from biaseval.monitoring.windows import Window
from biaseval.runs.highlights import worst_first
from biaseval.runs.rows import Row
from biaseval.store.ledger import Status
from biaseval.text import counted, printable, shorten

_MOST_QUOTES = 3
_HEADLINES = {"failing": "is failing", "passing": "is passing again", "error": "can't be judged"}


class Alert(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str = Field(default_factory=lambda: uuid4().hex)
    """The same on every try, so that a receiver can tell a repeat."""
    previous: Status | None
    window: Window
    quotes: tuple[str, ...] = ()
    past: bool = False
    """Late rows have failed an earlier window, and the test's state stays as it is."""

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
            "text": _inert("\n".join(lines)),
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
            categories = shorten(", ".join(finding.categories), 80) or "bias"
            quotes[f'{categories}: "{shorten(finding.quote, 200)}"'] = None
    return tuple(quotes)[:_MOST_QUOTES]


def _inert(text: str) -> str:
    """Slack obeys <!channel> and <url|label>. Its imitators also obey @here and [label](url)."""
    escaped = html.escape(printable(text), quote=False)
    return escaped.replace("@", "@\u200b").replace("](", "]\u200b(").replace("://", ":\u200b//")
