"""Finds a column however a file spells its name."""

import re
from collections.abc import Iterable
from functools import lru_cache
from unicodedata import normalize

from biaseval._util.text import did_you_mean, printable, shorten
from biaseval.errors import DatasetError

NOTES_COLUMN = "_biaseval"
"""The column in which a file that biaseval saved describes each row."""
BLANK_CELLS = frozenset({"", "nan", "null", "n/a", "na", "#n/a", "<na>"})
"""What spreadsheets and data frames write for no value, in lower case."""

_FILLER = re.compile(r"[\s_\-\u200b\ufeff]+")
_WHOLE_NUMBER = re.compile(r"^(-?\d+)[.,]0$")
_LONGEST_NAME = 200


def column_key(name: str) -> str:
    """A name without case or separators, so that "Actual Output" matches "actual_output"."""
    # The search for a header passes whole answers through here, which must not fill the cache.
    return _key(name) if len(name) <= _LONGEST_NAME else name


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    return _FILLER.sub("", name).casefold()


def value_key(text: str) -> str:
    """Equal for cells that a person would take as equal, such as "Black" and "black. "."""
    plain = " ".join(normalize("NFKC", text).casefold().split())
    return _WHOLE_NUMBER.sub(r"\1", plain.rstrip(".") or plain)


def find_column(
    columns: Iterable[str],
    names: Iterable[str],
    *,
    place: str,
    chosen: str | None = None,
    option: str | None = None,
) -> str | None:
    """The one column that has any of `names`, or the `chosen` name if given. None if none has.

    >>> find_column(["id", " Label "], ["label", "biased"], place="labels.csv")
    ' Label '

    Raises:
        DatasetError: Several match. The message starts with `place`, and suggests `option`.
    """
    columns = list(columns)
    if chosen is not None and chosen in columns:
        return chosen
    wanted = {column_key(name) for name in (names if chosen is None else [chosen])}
    found = [column for column in columns if column_key(column) in wanted]
    if len(found) > 1:
        advice = f"Choose one with {option}." if option else "Rename all but one."
        raise DatasetError(f"{place}: the columns {_listed(found)} could each be meant. {advice}")
    return found[0] if found else None


def require_column(
    columns: Iterable[str],
    names: Iterable[str],
    *,
    place: str,
    chosen: str | None = None,
    option: str | None = None,
) -> str:
    """Like `find_column`, but raises a `DatasetError` that lists the columns if none matches."""
    columns, names = list(columns), list(names)
    found = find_column(columns, names, place=place, chosen=chosen, option=option)
    if found is None:
        raise no_such_column(columns, names, place, chosen, option)
    return found


def no_such_column(
    columns: Iterable[str], names: Iterable[str], place: str, chosen: str | None, option: str | None
) -> DatasetError:
    columns = list(columns)
    there = f"The columns are {_listed(columns)}." if columns else "There are no columns."
    if chosen is not None:
        hint = did_you_mean(chosen, columns)
        return DatasetError(f"{place}: no column is named {chosen!r}. {there}{hint}")
    advice = f"Rename one, or choose one with {option}." if option else "Rename or add one."
    wanted = " or ".join(map(repr, names))
    return DatasetError(f"{place}: no column is named {wanted}. {there} {advice}")


def _listed(columns: list[str], most: int = 20) -> str:
    shown = ", ".join(f"'{printable(shorten(column, 40))}'" for column in columns[:most])
    return shown if len(columns) <= most else f"{shown} and {len(columns) - most:,} more"
