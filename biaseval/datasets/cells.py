"""Values as spreadsheet cells that can't run as formulas, and back again.

A cell can't tell no value from empty text, or 3 from "3". A saved table says so in a last
column of notes, such as "case; empty: input; json: score, tags". That column also marks the
file as ours, so an apostrophe is only ever removed from a file in which we put them.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

from biaseval.datasets.json_values import parse_json, to_json
from biaseval.datasets.source import Record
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
