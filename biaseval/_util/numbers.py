"""Comparing and formatting numbers."""

import math

UNDEFINED = "n/a"


def at_most(value: float, limit: float) -> bool:
    """`value <= limit`, allowing for float error."""
    return value <= limit or math.isclose(value, limit, rel_tol=1e-9)


def percent(share: float | None) -> str:
    """A share as a percentage. Rounding never turns a few into 0%, or most into 100%."""
    if share is None:
        return UNDEFINED
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share * 100:.1f}".removesuffix(".0") + "%"


def figure(value: float | None) -> str:
    """Two decimals, or three close to 0 or 1, where the third matters."""
    if value is None:
        return UNDEFINED
    close = round(value, 3)
    return f"{value:z,.{3 if 0 < abs(close) < 0.1 or 0.99 < close < 1 else 2}f}"


def ratio(value: float | None) -> str:
    """Three decimals, so that a ratio just under four-fifths does not show as 0.80."""
    return UNDEFINED if value is None else f"{value:,.3f}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:,.2f}" if cost >= 1 or cost == 0 else f"${cost:.4f}"
