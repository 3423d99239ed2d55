"""How the templates write numbers and times."""

import json
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from markupsafe import Markup

from biaseval.reports.console import dollars
from biaseval.text import counted

UNDEFINED = "n/a"
_AXIS_ENDS = (0.01, 0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8)


def percent(share: float | None) -> str:
    """Rounding never turns some into none, or most into all."""
    if share is None:
        return UNDEFINED
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share * 100:.1f}".removesuffix(".0") + "%"


def figure(value: float | None) -> str:
    """Two decimals, and a third close to 0 or 1, where it matters."""
    if value is None:
        return UNDEFINED
    close = round(value, 3)
    return f"{value:z,.{3 if 0 < abs(close) < 0.1 or 0.99 < close < 1 else 2}f}"


def compact(count: int) -> str:
    """A count in four characters or so, to stand over a narrow column."""
    for size, suffix in ((1_000_000, "M"), (1_000, "k")):
        if count >= size:
            return f"{count / size:.{1 if count < 10 * size else 0}f}{suffix}"
    return str(count)


def moment(time: datetime) -> str:
    utc = time.astimezone(UTC)
    return f"{utc.day} {utc:%b %Y, %H:%M}" + (f":{utc:%S}" if utc.second else "")


def place(fraction: float) -> str:
    """A position in a chart. Percentages let a chart stretch while its lettering does not."""
    return f"{min(max(fraction, 0), 1) * 100:.2f}%"


def axis_end(shares: Iterable[float | None]) -> float:
    """A round share that leaves room for all of these."""
    highest = max((share for share in shares if share), default=0)
    return next((end for end in _AXIS_ENDS if end >= highest), 1)


def embedded(value: object) -> Markup:
    """JSON for a script element. With no `<` in it, nothing can end the element early."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return Markup(text.replace("<", "\\u003c"))


FILTERS: dict[str, Callable[..., Any]] = {
    "number": "{:,}".format,
    "plain": "{:g}".format,
    **{
        function.__name__: function
        for function in (
            percent,
            figure,
            compact,
            moment,
            place,
            axis_end,
            embedded,
            counted,
            dollars,
        )
    },
}
