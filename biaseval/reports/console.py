"""Consoles on which users' text stays text."""

from rich.console import Console
from rich.text import Text

from biaseval.text import printable


def console(*, stderr: bool = False) -> Console:
    """It reads no markup, and leaves lines whole unless a person is looking at them."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = 100_000
    return made


def safe(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:,.2f}" if cost >= 1 or cost == 0 else f"${cost:.4f}"
