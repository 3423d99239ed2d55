"""What every reader shares: the file being read, the rows it gives, and the limits on both."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from biaseval.errors import DatasetError

# Room for the longest answer that can be judged, even with every character escaped.
MAX_ROW_CHARACTERS = 16_000_000
MAX_NESTING = 100


class NotATableError(DatasetError):
    """A file of no stated format holds plain prose, not rows."""


@dataclass(frozen=True, slots=True)
class Record:
    """One row of a file."""

    fields: dict[str, Any]
    place: str
    """Where the row starts, for messages: "answers.csv, line 7"."""
    typed: bool = True
    """False where every cell is text, so that a blank may mean no value and "3" a number."""

    def fault(self, column: str, cause: str) -> DatasetError:
        """An error that points at one cell of this row."""
        return DatasetError(f"{self.place}, column {column!r}: {cause}")


@dataclass(frozen=True, slots=True)
class Source:
    """A file that can be opened more than once, and what the caller knows about it."""

    path: Path
    label: str
    encoding: str | None
    expected: frozenset[str]
    """The columns that the caller is looking for, as `column_key` spells them."""

    def line(self, number: int) -> str:
        return f"{self.label}, line {number}"


def too_long(place: str) -> DatasetError:
    return DatasetError(
        f"{place}: the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. "
        "Shorten it, or look for a quote that is never closed."
    )


def too_deep(place: str) -> DatasetError:
    return DatasetError(
        f"{place}: values are nested deeper than the limit of {MAX_NESTING} levels. Flatten them."
    )


def missing_extra(label: str, extra: str) -> DatasetError:
    return DatasetError(
        f"{label}: reading {extra} files needs an extra. Run: pip install 'biaseval[{extra}]'"
    )
