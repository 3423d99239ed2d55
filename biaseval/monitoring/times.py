"""The times in a log, however it spells them. Nothing that could mean two moments is guessed."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from email.utils import parsedate_to_datetime
from zoneinfo import ZoneInfo

from biaseval.errors import ConfigurationError
from biaseval.text import shorten

_NUMBER = re.compile(r"\d+(?:[.,]\d+)?|\d\.\d{9,}[eE]\+?\d\d")  # Excel's 1.7E+09 has lost hours
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T\s]+(\d\d?)(:.*))?", re.I)
_UTC_NAME = re.compile(r"\s*(?:UTC|GMT|Z)$", re.I)
_HTTP_DATE = re.compile(r"(?:\w{3}, )?\d\d? \w{3} \d{4} [\d:]+ (?:GMT|UTC|[+-]\d{4})")
# 1998 to 2286. Held to these years, seconds and their fractions can't be taken for each other,
# nor for a spreadsheet's day number.
_EARLIEST, _LATEST = 9e8, 1e10


@dataclass(frozen=True)
class Clock:
    """`zone` is that of times that name none, and `pattern` is for `strptime`."""

    zone: tzinfo = UTC
    pattern: str | None = None

    def seconds(self, value: object) -> float:
        """Unix seconds. The ValueError says what would help."""
        text = "" if value is None else str(value).strip()
        if not text:
            raise ValueError("there is no time.")
        if not self.pattern and _NUMBER.fullmatch(text):
            number = float(text.replace(",", "."))
            for unit in (1, 1e3, 1e6, 1e9):
                if _EARLIEST <= number / unit < _LATEST:
                    return number / unit
        with suppress(ValueError, OverflowError, re.error):
            moment = self._parse(text)
            seconds = moment.replace(tzinfo=moment.tzinfo or self.zone).timestamp()
            if _EARLIEST <= seconds < _LATEST:
                return seconds
        shown = repr(shorten(text, 40))
        if self.pattern:
            raise ValueError(f"{shown} does not fit --time-format {self.pattern!r}.")
        raise ValueError(
            f"{shown} is not an ISO 8601 or Unix time from 1998 on. "
            "Describe it with --time-format, as in '%d/%m/%Y %H:%M'."
        )

    def _parse(self, text: str) -> datetime:
        if self.pattern:
            return datetime.strptime(text, self.pattern)
        if _HTTP_DATE.fullmatch(text):
            moment = parsedate_to_datetime(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC)  # "-0000" is parsed as no zone
        if text.isdecimal() and len(text) != len("20260131"):
            raise ValueError  # fromisoformat would skip a digit, as the separator
        text = _UTC_NAME.sub("Z", text)
        if parts := _YEAR_FIRST.fullmatch(text):
            year, month, day, hour, rest = parts.groups()
            clock = f"T{hour:0>2}{rest.replace(' ', '')}" if hour else ""
            text = f"{year}-{month:0>2}-{day:0>2}{clock}"
        return datetime.fromisoformat(text)


def zone_named(name: str) -> tzinfo:
    """A name such as Europe/Paris, or an offset such as +01:00."""
    if name.upper() == "UTC":
        return UTC
    with suppress(ValueError):
        return datetime.strptime(name, "%z").tzinfo or UTC
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ConfigurationError(
            f"{name!r} is not a time zone that this system knows. "
            "Give a name such as Europe/Paris, or an offset such as +01:00."
        ) from None
