"""Saving cases and goldens so that they load back equal."""

import csv
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

from biaseval._files.cases import metadata_field, values_of
from biaseval._files.columns import USUAL_NAMES, column_key
from biaseval._files.json_values import to_json
from biaseval._files.records import format_of
from biaseval._files.source import MAX_NESTING, MAX_ROW_CHARACTERS, too_deep, too_long
from biaseval._files.tables import (
    CASE,
    GOLDEN,
    NOTES_COLUMN,
    is_plain_name,
    is_plain_text,
    spell_row,
)
from biaseval._util.output_files import replacing
from biaseval.cases import Golden, LLMTestCase
from biaseval.errors import DatasetError

_FIELDS = list({**LLMTestCase.model_fields, **Golden.model_fields})
# Under any of these names, a metadata column would be read back as something else.
_RESERVED = {
    kind: frozenset(map(column_key, (*kind.model_fields, *USUAL_NAMES, NOTES_COLUMN)))
    for kind in (LLMTestCase, Golden)
}
_MAX_METADATA_COLUMNS = 200

_Rows = list[tuple[str, dict[str, Any], str]]
"""For each row, its place in messages, its values, and what it is saved as."""


def write_items(
    path: str | os.PathLike[str],
    items: Sequence[tuple[LLMTestCase | Golden, str]],
    format: str | None = None,
) -> Path:
    """Write items, each with what it is saved as. The file is replaced whole or not at all."""
    label = os.fspath(path)
    format = format_of(path, format)
    if format not in ("csv", "tsv", "json", "jsonl"):
        raise DatasetError(f"{label} can't be saved: end its name in .csv, .tsv, .json or .jsonl.")
    if not items:
        raise DatasetError(f"{label} can't be saved: the dataset is empty.")
    rows: _Rows = []
    numbers: Counter[str] = Counter()
    for item, saved_as in items:
        noun = "golden" if isinstance(item, Golden) else "test case"
        numbers[noun] += 1
        place = f"{label}, {noun} {numbers[noun]}"
        values = values_of(item)
        for name, value in values.items():
            _check(value, place, name, depth=1)
        if format in ("csv", "tsv"):
            values = _spread(values, Golden if isinstance(item, Golden) else LLMTestCase)
        rows.append((place, values, saved_as))

    target = Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises on "~name.csv"
    with replacing(target, DatasetError) as file:
        if format in ("csv", "tsv"):
            _write_table(file, rows, "\t" if format == "tsv" else ",")
        else:
            _write_json(file, rows, as_lines=format == "jsonl")
    return target


def _check(value: object, place: str, path: str, depth: int) -> None:
    """Refuse what JSON would quietly turn into something else, such as a tuple or a date."""
    if value is None or isinstance(value, str | int | float):
        return
    if depth >= MAX_NESTING:
        raise too_deep(place)
    if isinstance(value, list):
        for index, inner in enumerate(value):
            _check(inner, place, f"{path}[{index}]", depth + 1)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if not isinstance(key, str):
                raise DatasetError(f"{place}: {path} has the key {key!r}. Make it a string.")
            _check(inner, place, f"{path}[{key!r}]", depth + 1)
    else:
        raise DatasetError(
            f"{place}: {path} is of type {type(value).__name__}, which would not load back as it "
            "is. Convert it to a string, number, bool, list or dict."
        )


def _spread(values: dict[str, Any], kind: type[LLMTestCase | Golden]) -> dict[str, Any]:
    """Give metadata columns of its own, where the keys can serve as column names."""
    field, kept = metadata_field(kind), {}
    for number, (key, value) in enumerate(values.pop(field, {}).items()):
        is_free = is_plain_name(key) and column_key(key) not in _RESERVED[kind]
        if is_free and number < _MAX_METADATA_COLUMNS:
            values[key] = value
        else:
            kept[key] = value
    return {**values, field: kept} if kept else values


def _write_table(file: TextIO, rows: _Rows, separator: str) -> None:
    used = dict.fromkeys(name for _, values, _ in rows for name in values)
    if any(saved_as.startswith(CASE) for *_, saved_as in rows):
        used["actual_output"] = None
    names = [name for name in _FIELDS if name in used] + [n for n in used if n not in _FIELDS]
    table = [spell_row(values, saved_as) for _, values, saved_as in rows]
    if not all(_is_self_evident(values, saved_as, names) for _, values, saved_as in rows):
        names.append(NOTES_COLUMN)
    for (place, *_), cells in zip(rows, table, strict=True):
        if sum(len(cell) + cell.count('"') + 3 for cell in cells.values()) > MAX_ROW_CHARACTERS:
            raise too_long(place)
    if not all(name.isascii() and cell.isascii() for row in table for name, cell in row.items()):
        file.write("\ufeff")  # or Excel takes the file for a legacy code page
    writer = csv.DictWriter(file, names, delimiter=separator, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(table)


def _is_self_evident(values: dict[str, Any], saved_as: str, names: list[str]) -> bool:
    """Whether the row would read back the same from anyone's file, and so needs no notes."""
    return (
        saved_as == CASE
        and len(values) == len(names)
        and all(map(is_plain_text, values.values()))
        and values["input"].lstrip("\ufeff") != "input"  # a repeated header is skipped
    )


def _write_json(file: TextIO, rows: _Rows, *, as_lines: bool) -> None:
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
