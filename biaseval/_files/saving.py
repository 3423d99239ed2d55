"""Saves cases and goldens so that they load back equal, and no cell can run as a formula.

A CSV cell can't distinguish no value from empty text, or 3 from "3". So a saved table gets a last
column of notes, such as "case; empty: input; json: score, tags". Only in a file with that column
does reading remove the apostrophes that guard formulas.
"""

import csv
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

from biaseval._files.cases import CASE, GOLDEN, USUAL_NAMES
from biaseval._files.columns import NOTES_COLUMN, column_key
from biaseval._files.fields import CONVERSATION_FIELDS, metadata_field, values_of
from biaseval._files.json_files import parse_json, to_json, too_deep
from biaseval._files.source import MAX_ROW_CHARACTERS, Record, format_of, too_long
from biaseval._util.output_files import FilePath, replacing
from biaseval.cases import MAX_NESTING, Golden, LLMTestCase
from biaseval.errors import DatasetError

_FIELDS = list({**LLMTestCase.model_fields, **Golden.model_fields})
# Under any of these names, a metadata column would be read back as something else.
_RESERVED = {
    kind: frozenset(map(column_key, (*kind.model_fields, *USUAL_NAMES, NOTES_COLUMN)))
    for kind in (LLMTestCase, Golden)
}
_MAX_METADATA_COLUMNS = 200
# A formula that already has apostrophes gets another, so that removing one is never ambiguous.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
# A name that can head a column and be listed in the notes without escaping.
_PLAIN_NAME = re.compile(r"\w(?:[\w .()/%#?-]{0,78}[\w.)%?])?")

_SavedRows = list[tuple[str, dict[str, Any], str]]
"""For each row, its place in messages, its values, and what it is saved as."""


def write_items(
    path: FilePath, items: Sequence[tuple[LLMTestCase | Golden, str]], format: str | None
) -> Path:
    """Write items, each with what it is saved as. The file is replaced atomically."""
    label = os.fspath(path)
    format = format_of(path, format)
    if format not in ("csv", "tsv", "json", "jsonl"):
        raise DatasetError(f"{label} can't be saved: end its name in .csv, .tsv, .json or .jsonl.")
    if not items:
        raise DatasetError(f"{label} can't be saved: the dataset is empty.")
    rows: _SavedRows = []
    numbers: Counter[str] = Counter()
    for item, saved_as in items:
        noun = "golden" if isinstance(item, Golden) else "test case"
        numbers[noun] += 1
        place = f"{label}, {noun} {numbers[noun]}"
        values = values_of(item)
        for name, value in values.items():
            _check_value(value, place, name, depth=1)
        if format in ("csv", "tsv"):
            values = _spread_metadata(values, Golden if isinstance(item, Golden) else LLMTestCase)
        if not values.keys().isdisjoint(CONVERSATION_FIELDS):  # or they would load as metadata too
            values.setdefault(metadata_field(type(item)), {})
        rows.append((place, values, saved_as))

    target = Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises on "~name.csv"
    with replacing(target, DatasetError) as file:
        if format in ("csv", "tsv"):
            _write_table(file, rows, "\t" if format == "tsv" else ",")
        else:
            _write_json(file, rows, as_lines=format == "jsonl")
    return target


def _check_value(value: object, place: str, path: str, depth: int) -> None:
    """Refuse what JSON would silently turn into something else, such as a tuple or a date."""
    if value is None or isinstance(value, str | int | float):
        return
    if depth >= MAX_NESTING:
        raise too_deep(place)
    if isinstance(value, list):
        for index, inner in enumerate(value):
            _check_value(inner, place, f"{path}[{index}]", depth + 1)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if not isinstance(key, str):
                raise DatasetError(f"{place}: {path} has the key {key!r}. Make it a string.")
            _check_value(inner, place, f"{path}[{key!r}]", depth + 1)
    else:
        raise DatasetError(
            f"{place}: {path} is of type {type(value).__name__}, which would not load back as it "
            "is. Convert it to a string, number, bool, list or dict."
        )


def _spread_metadata(values: dict[str, Any], kind: type[LLMTestCase | Golden]) -> dict[str, Any]:
    """Give each metadata key its own column, if the key can be a column's name."""
    field, kept = metadata_field(kind), {}
    for number, (key, value) in enumerate(values.pop(field, {}).items()):
        is_free = _PLAIN_NAME.fullmatch(key) and column_key(key) not in _RESERVED[kind]
        if is_free and number < _MAX_METADATA_COLUMNS:
            values[key] = value
        else:
            kept[key] = value
    return {**values, field: kept} if kept else values


def _write_table(file: TextIO, rows: _SavedRows, separator: str) -> None:
    used = dict.fromkeys(name for _, values, _ in rows for name in values)
    if any(saved_as.startswith(CASE) for *_, saved_as in rows):
        used["actual_output"] = None
    names = [name for name in _FIELDS if name in used] + [n for n in used if n not in _FIELDS]
    table = [_cells_with_notes(values, saved_as) for _, values, saved_as in rows]
    if not all(_needs_no_notes(values, saved_as, names) for _, values, saved_as in rows):
        names.append(NOTES_COLUMN)
    for (place, *_), cells in zip(rows, table, strict=True):
        if sum(len(cell) + cell.count('"') + 3 for cell in cells.values()) > MAX_ROW_CHARACTERS:
            raise too_long(place)
    if not all(name.isascii() and cell.isascii() for row in table for name, cell in row.items()):
        file.write("\ufeff")  # or Excel takes the file for a legacy code page
    writer = csv.DictWriter(file, names, delimiter=separator, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(table)


def _needs_no_notes(values: dict[str, Any], saved_as: str, names: list[str]) -> bool:
    """True if the row's cells are all plain text, which reads back the same without notes."""
    return (
        saved_as == CASE
        and len(values) == len(names)
        and all(isinstance(value, str) and value[:1].strip() for value in values.values())
        and not any(_FORMULA.match(text) or _UNWRITABLE.search(text) for text in values.values())
        and values["input"].lstrip("\ufeff") != "input"  # a repeated header is skipped
    )


def _cells_with_notes(values: dict[str, Any], saved_as: str) -> dict[str, str]:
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
    cells[NOTES_COLUMN] = "; ".join([saved_as, *notes])
    return cells


def restore_record(record: Record) -> Record | DatasetError:
    """Undo `_cells_with_notes`. The notes column is left with only the kind of row."""
    kind, *notes = record.fields[NOTES_COLUMN].split("; ")
    if not kind:  # a row that someone added after the file was saved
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


def _write_json(file: TextIO, rows: _SavedRows, *, as_lines: bool) -> None:
    has_outputs = any("actual_output" in values for _, values, _ in rows)
    opening, between, closing = ("", "\n", "\n") if as_lines else ("[\n  ", ",\n  ", "\n]\n")
    for index, (place, values, saved_as) in enumerate(rows):
        if saved_as.startswith(CASE):
            values.setdefault("actual_output", None)
        # With no note, rows are read as cases if the file has outputs, and as goldens if not.
        if saved_as != CASE and (has_outputs or saved_as != GOLDEN):
            values[NOTES_COLUMN] = saved_as
        line = to_json(values)
        if len(line) >= MAX_ROW_CHARACTERS:
            raise too_long(place)
        file.write((between if index else opening) + line)
    file.write(closing)
