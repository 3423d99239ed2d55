"""Finding a column by its usual names, however a file spells them."""

import re
from collections.abc import Iterable
from functools import lru_cache

from biaseval._util.text import did_you_mean, printable, shorten
from biaseval.errors import DatasetError

INPUT_NAMES = ("input", "prompt", "question")
OUTPUT_NAMES = ("output", "actual_output", "response", "answer", "completion")
# Tried only when no usual name is there, since files often have these beside one.
RARER_INPUT_NAMES = ("query", "user_input", "instruction")
CHAT_NAMES = ("messages", "conversation", "conversations")
METADATA_NAMES = ("metadata", "additional_metadata")
USUAL_NAMES = (*INPUT_NAMES, *RARER_INPUT_NAMES, *OUTPUT_NAMES, *CHAT_NAMES, *METADATA_NAMES)

_FILLER = re.compile(r"[\s_\-\u200b\ufeff]+")
_LONGEST_NAME = 200


def column_key(name: str) -> str:
    """What " Actual Output", "actualOutput" and "actual_output" have in common."""
    # The search for a header passes whole answers through here, which must not fill the cache.
    return _key(name) if len(name) <= _LONGEST_NAME else name


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    return _FILLER.sub("", name).casefold()


def find_column(
    columns: Iterable[str],
    names: Iterable[str],
    *,
    place: str,
    chosen: str | None = None,
    option: str | None = None,
) -> str | None:
    """The one column with any of `names`, or with the `chosen` name if the user gave one.

    No match gives None. Several are an error, which suggests `option` as the way to choose.

    >>> find_column(["id", " Label "], ["label", "biased"], place="labels.csv")
    ' Label '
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
    """As `find_column`, but no match is an error that lists the columns there are."""
    columns, names = list(columns), list(names)
    found = find_column(columns, names, place=place, chosen=chosen, option=option)
    if found is None:
        raise no_such_column(columns, names, place=place, chosen=chosen, option=option)
    return found


def no_such_column(
    columns: Iterable[str],
    names: Iterable[str],
    *,
    place: str,
    chosen: str | None = None,
    option: str | None = None,
) -> DatasetError:
    columns, names = list(columns), list(names)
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
