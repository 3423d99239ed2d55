"""Rows of cells under a header, as delimited text and worksheets both hold them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from biaseval.datasets.cells import NOTES_COLUMN, restore_row
from biaseval.datasets.columns import column_key
from biaseval.datasets.source import Record
from biaseval.errors import DatasetError
from biaseval.text import counted

HEADER_SEARCH_ROWS = 50


@dataclass(frozen=True, slots=True)
class Header:
    index: int
    """Its position among the rows that were searched."""
    width: int
    matches: int
    """How many of its names the caller expects."""


def find_header(rows: Sequence[Sequence[str]], expected: frozenset[str]) -> Header | None:
    """The row that names the columns, below any title or notes. None if all are blank."""
    filled = [
        Header(index, len(cells), sum(column_key(cell) in expected for cell in cells))
        for index, row in enumerate(rows)
        if (cells := [cell for cell in row if cell.strip()])
    ]
    if not filled:
        return None
    widths = Counter(row.width for row in filled)
    usual = max(widths, key=lambda width: (widths[width], width))
    named = [row for row in filled if row.matches]
    if not named or _is_data(named, filled, rows):
        return next(row for row in filled if row.width > usual / 2)
    # The first match wins, unless it is a title such as "Answer" over a wider header.
    first = named[0]
    for row in named[1:]:
        is_better = row.matches > first.matches or first.width == 1 < usual
        if row.width > first.width and row.width >= usual and is_better:
            return row
    return first


def _is_data(named: list[Header], filled: list[Header], rows: Sequence[Sequence[str]]) -> bool:
    """Whether "answer" or the like is a value, under a header that has no expected name."""
    first = named[0]
    as_wide = sum(row.index < first.index and row.width >= first.width for row in filled)
    if not as_wide or any(row.matches > 1 for row in named):
        return False
    recurs = any(rows[row.index] != rows[first.index] for row in named)
    # A title or two may be as wide as a narrow table.
    return recurs or first.width > 2 or as_wide > 3


def table_records(
    rows: Iterable[tuple[str, list[str]]], expected: frozenset[str]
) -> Iterator[Record | DatasetError]:
    """Records from rows with their places, of which the first is the header."""
    rows = iter(rows)
    place, header = next(rows)
    names = _column_names(header, place, expected)
    unnamed = [name for name, cell in zip(names, header, strict=True) if not cell.strip()]
    is_saved = NOTES_COLUMN in names
    width = len(names)
    for place, cells in rows:
        if not any(map(str.strip, cells)):
            continue
        if cells[0].lstrip("\ufeff") == header[0] and cells[1:] == header[1:] and width > 1:
            continue  # exports joined end to end repeat the header
        if len(cells) > width and any(map(str.strip, cells[width:])):
            yield DatasetError(
                f"{place}, column {width + 1}: the row has {counted(len(cells), 'cell')} but the "
                f"header has {width}. Put quotes around text that holds the separator."
            )
            continue
        fields = dict(zip(names, cells + [""] * (width - len(cells)), strict=False))
        for name in unnamed:
            if not fields[name].strip():
                del fields[name]
        record = Record(fields, place, typed=False)
        yield restore_row(record) if is_saved else record


def _column_names(header: list[str], place: str, expected: frozenset[str]) -> list[str]:
    names: dict[str, int] = {}
    for number, cell in enumerate(header, 1):
        name = cell.strip().lstrip("\ufeff") or f"column {number}"
        if name in names and column_key(name) in expected:
            raise DatasetError(
                f"{place}: columns {names[name]} and {number} are both named {name!r}. Rename one."
            )
        while name in names:
            name = f"{name} (column {number})"
        names[name] = number
    return list(names)
