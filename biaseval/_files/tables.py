"""Values as spreadsheet cells that can't run as formulas, and back again.

A cell can't tell no value from empty text, or 3 from "3". A saved table says so in a last
column of notes, such as "case; empty: input; json: score, tags". That column also marks the
file as ours, so an apostrophe is only ever removed from a file in which we put them.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from biaseval._files.columns import column_key
from biaseval._files.json_values import parse_json, to_json
from biaseval._files.source import Record
from biaseval._util.text import counted
from biaseval.errors import DatasetError

NOTES_COLUMN = "_biaseval"
# What a row was saved as. "Only" marks a file with separate lists of cases and goldens, where
# neither is to be read as the other.
CASE, GOLDEN, CASE_ONLY, GOLDEN_ONLY = "case", "golden", "case only", "golden only"

# Text that starts with our guard is guarded too, so that removing one is never ambiguous.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
_PLAIN_NAME = re.compile(r"\w(?:[\w .()/%#?-]{0,78}[\w.)%?])?")


def is_plain_name(name: str) -> bool:
    """Whether it can head a column and be listed in the notes as it is."""
    return _PLAIN_NAME.fullmatch(name) is not None


def is_plain_text(value: object) -> bool:
    """Whether a cell that holds it reads back the same with no notes."""
    return (
        isinstance(value, str)
        and bool(value[:1].strip())
        and not _FORMULA.match(value)
        and not _UNWRITABLE.search(value)
    )


def spell_row(values: Mapping[str, Any], kind: str) -> dict[str, str]:
    """The cells for one row, notes included."""
    cells: dict[str, str] = {}
    noted: dict[str, list[str]] = {"empty": [], "json": []}
    for name, value in values.items():
        if not isinstance(value, str) or _UNWRITABLE.search(value):
            # A negative number stays a number, but "-Infinity" would be taken for a formula.
            cells[name] = "'-Infinity" if value == -math.inf else to_json(value)
            noted["json"].append(name)
        elif not value:
            noted["empty"].append(name)
        else:
            cells[name] = f"'{value}" if _FORMULA.match(value) else value
    notes = [f"{how}: {', '.join(names)}" for how, names in noted.items() if names]
    cells[NOTES_COLUMN] = "; ".join([kind, *notes])
    return cells


def restore_row(record: Record) -> Record | DatasetError:
    """Undo `spell_row`. Of the notes, only the kind of row is left."""
    kind, *notes = record.fields[NOTES_COLUMN].split("; ")
    if not kind:  # a row that someone has added since
        cells = {name: _unguarded(cell) for name, cell in record.fields.items()}
        return Record(cells, record.place, typed=False)
    noted = {how: names.split(", ") for how, _, names in (n.partition(": ") for n in notes)}
    fields: dict[str, Any] = {}
    for name, cell in record.fields.items():
        if cell and name in noted.get("json", ()):
            try:
                # Spreadsheets save true and false in capitals.
                text = cell.lower() if cell in ("TRUE", "FALSE") else _unguarded(cell)
                fields[name] = parse_json(text, record.place)
            except ValueError:
                cause = f"the cell is not the JSON that column {NOTES_COLUMN!r} says it is."
                return record.fault(name, f"{cause} Fix the cell or that note.")
        elif cell or name in noted.get("empty", ()):
            fields[name] = _unguarded(cell)
    fields[NOTES_COLUMN] = kind
    return Record(fields, record.place)


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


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
