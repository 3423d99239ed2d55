"""Sorting a row's columns into the fields of a case or golden, and its metadata."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, lru_cache, partial
from itertools import chain
from typing import Any, TypeVar

from pydantic import TypeAdapter

from biaseval._files.columns import (
    CHAT_NAMES,
    INPUT_NAMES,
    METADATA_NAMES,
    OUTPUT_NAMES,
    RARER_INPUT_NAMES,
    column_key,
    find_column,
    no_such_column,
)
from biaseval._files.json_values import parse_json, to_json
from biaseval._files.records import read_records, rereadable
from biaseval._files.source import Record
from biaseval._files.tables import CASE, CASE_ONLY, GOLDEN_ONLY, NOTES_COLUMN
from biaseval._messages.messages import chat_exchanges, content_text, last_question
from biaseval._util.text import kind_of
from biaseval.cases import Golden, LLMTestCase
from biaseval.errors import DatasetError

Item = TypeVar("Item", LLMTestCase, Golden)

_METADATA_KEYS = frozenset(map(column_key, METADATA_NAMES))


def build(
    kind: type[Item], input: str, output: str | None, columns: Mapping[str, Any], *, typed: bool
) -> Item:
    """A value fills the field that its column names if it fits, and is metadata if not."""
    fields: dict[str, Any] = {"input": input, "actual_output": output}
    metadata: dict[str, Any] = {}
    nested = []
    known = _optional_fields(kind)
    for column, value in columns.items():
        key = column_key(column)
        if key in known or key in _METADATA_KEYS:
            if value is None or (not typed and isinstance(value, str) and not value.strip()):
                continue
            if key in _METADATA_KEYS:
                nested.append(column)
                continue
            name, adapter = known[key]
            if name not in fields and (fit := _fitted(name, adapter, value, typed)) is not None:
                fields[name] = fit
                continue
        metadata[column] = value
    for column in nested:
        value = columns[column] if typed else from_cell(columns[column])
        if isinstance(value, dict) and metadata.keys().isdisjoint(value):
            metadata.update(value)
        else:
            metadata[column] = columns[column]
    fields[metadata_field(kind)] = metadata
    return kind(**fields)


def metadata_field(kind: type[LLMTestCase | Golden]) -> str:
    return "additional_metadata" if issubclass(kind, Golden) else "metadata"


def from_cell(cell: str) -> Any:
    """The value that a cell spells in JSON, or else its text."""
    try:
        return parse_json(cell.lower() if len(cell) <= len("false") else cell, "")
    except ValueError:
        return cell


def values_of(item: LLMTestCase | Golden) -> dict[str, Any]:
    """The fields that differ from their defaults, as plain values."""
    values = {name: value for name, value in item if value is not None and value is not False}
    if not values[metadata_field(type(item))]:
        del values[metadata_field(type(item))]
    if "steps" in values:
        values["steps"] = [step.model_dump(exclude_none=True) for step in values["steps"]]
    return values


def convert(item: LLMTestCase | Golden, kind: type[Item]) -> Item:
    """A case as a golden or the reverse. Fields that the other lacks become metadata."""
    columns = values_of(item)
    del columns["input"]
    columns.pop("actual_output", None)
    own = metadata_field(type(item))
    metadata = dict(columns.pop(own, {}))
    if kind is Golden:  # so that a file's `id` column is the golden's id by either route
        for key in list(metadata):
            if column_key(key) in ("id", "sourcefile") and metadata[key] not in (None, ""):
                columns[key] = metadata.pop(key)
    return build(kind, item.input, item.actual_output, {**columns, own: metadata}, typed=True)


@cache
def _optional_fields(kind: type[LLMTestCase | Golden]) -> dict[str, tuple[str, TypeAdapter[Any]]]:
    return {
        column_key(name): (name, TypeAdapter(field.rebuild_annotation()))
        for name, field in kind.model_fields.items()
        if name not in ("input", "actual_output", *METADATA_NAMES)
    }


def _fitted(name: str, adapter: TypeAdapter[Any], value: Any, typed: bool) -> Any:
    # Strict, or "007" would fit a count. Steps are models, which arrive as objects.
    strict = name != "steps"
    try:
        return adapter.validate_python(value, strict=strict)
    except ValueError:
        is_cell = not typed and isinstance(value, str)
        return _fitted(name, adapter, from_cell(value), typed=True) if is_cell else None


_INPUT_OPTION = "--input-column (input_column= in Python)"
_OUTPUT_OPTION = "--output-column (output_column= in Python)"


@dataclass(frozen=True, slots=True)
class _Columns:
    input: str | None
    output: str | None
    chat: str | None


@dataclass(frozen=True, slots=True)
class Row:
    """A record whose input and output have been found."""

    exchanges: list[tuple[str, str | None]]
    rest: dict[str, Any]
    typed: bool
    has_output_column: bool
    saved_as: str | None
    place: str

    def items(self, kind: type[Item]) -> list[Item]:
        return [build(kind, *pair, self.rest, typed=self.typed) for pair in self.exchanges]


class RowReader:
    """Reads one source's records. `need` is the column it must have: input, output or either."""

    def __init__(
        self,
        label: str,
        need: str,
        input_column: str | None = None,
        output_column: str | None = None,
        output_names: tuple[str, ...] = OUTPUT_NAMES,
    ) -> None:
        self._label, self._need, self._output_names = label, need, output_names
        self._input_column, self._output_column = input_column, output_column
        self._outputs = [output_column] if output_column else [*output_names, *CHAT_NAMES]
        inputs = [input_column] if input_column else [*INPUT_NAMES, *RARER_INPUT_NAMES]
        self.expected = [*inputs, *self._outputs, NOTES_COLUMN]
        # JSON rows needn't share their keys, so columns are found once for each set of keys.
        self._columns_of = lru_cache(256)(
            partial(_find_columns, label, input_column, output_column, output_names)
        )
        self._has_input = self._has_output = False
        self._names: dict[str, None] = {}
        self._fault: DatasetError | None = None

    def read(self, record: Record) -> Row | DatasetError:
        columns = self._columns_of(tuple(record.fields))
        try:
            if self._need == "output" and not (columns.output or columns.chat):
                _check_for_misspelt(record, self._outputs)
            return _row(record, columns)
        except DatasetError as fault:
            return fault.with_traceback(None)

    def is_enough(self, record: Record | DatasetError) -> bool:
        """Whether the columns that must exist have turned up, counting this record."""
        if isinstance(record, DatasetError):
            self._fault = self._fault or record
            return False
        if len(self._names) < 1000:
            self._names.update(dict.fromkeys(record.fields))
        columns = self._columns_of(tuple(record.fields))
        is_chat = isinstance(_messages(record, columns), list)
        is_case = record.fields.get(NOTES_COLUMN) in (CASE, CASE_ONLY)  # even with no output
        self._has_input |= columns.input is not None or (is_chat and not self._input_column)
        self._has_output |= columns.output is not None or (
            (is_chat or is_case) and not self._output_column
        )
        return not (self._lacks_input() or self._lacks_output())

    def _lacks_input(self) -> bool:
        return not self._has_input and (self._need == "input" or bool(self._input_column))

    def _lacks_output(self) -> bool:
        is_needed = self._need == "output" or (self._need == "either" and not self._has_input)
        return not self._has_output and (is_needed or bool(self._output_column))

    def error(self) -> DatasetError:
        if self._fault and not self._names:
            return self._fault
        missing = partial(no_such_column, self._names, place=self._label)
        if self._lacks_input():
            return missing(INPUT_NAMES, chosen=self._input_column, option=_INPUT_OPTION)
        if self._need == "either" and not self._output_column:
            options = "input_column= or output_column="
            return missing((*INPUT_NAMES, *self._output_names), option=options)
        return missing(self._output_names, chosen=self._output_column, option=_OUTPUT_OPTION)


def _check_for_misspelt(record: Record, outputs: list[str]) -> None:
    """Such a row would be skipped, and a gate would pass without its answer."""
    for name, value in record.fields.items():
        if isinstance(value, str) and (close := get_close_matches(name.lower(), outputs, 1, 0.85)):
            raise record.fault(name, f"the row has no output. Did you mean {close[0]!r}?")


def _find_columns(
    label: str,
    input_column: str | None,
    output_column: str | None,
    output_names: tuple[str, ...],
    names: tuple[str, ...],
) -> _Columns:
    # A column that the user chose for one part is no candidate for the other.
    find_input = partial(find_column, place=label, chosen=input_column, option=_INPUT_OPTION)
    taken = find_input(names, ()) if input_column else None
    free = [name for name in names if name != taken or output_column]
    output = find_column(
        free, output_names, place=label, chosen=output_column, option=_OUTPUT_OPTION
    )
    free = [name for name in names if name != output]
    input = taken or find_input(free, INPUT_NAMES) or find_input(free, RARER_INPUT_NAMES)
    keys = {column_key(name): name for name in free if name != input}
    chat = next((keys[name] for name in CHAT_NAMES if name in keys), None)
    return _Columns(input, output, chat)


def _messages(record: Record, columns: _Columns) -> Any:
    value = record.fields[columns.chat] if columns.chat else None
    return (from_cell(value) if value.strip() else None) if isinstance(value, str) else value


def _row(record: Record, columns: _Columns) -> Row:
    rest = dict(record.fields)
    saved_as = rest.pop(NOTES_COLUMN, None)
    asked = _input_text(rest.pop(columns.input)) if columns.input is not None else ""
    output = None
    if columns.output is not None:
        output = _output_text(rest.pop(columns.output), record, columns.output)
    exchanges = [(asked, output)]

    messages = _messages(record, columns)
    is_chat = messages is not None and columns.output is None and columns.input is None
    is_chat = is_chat or (not output and _is_conversation(messages))
    if is_chat and columns.chat:
        del rest[columns.chat]
        try:
            exchanges = [(input or asked, text) for input, text in chat_exchanges(messages)]
        except ValueError as error:
            raise record.fault(columns.chat, str(error)) from None
    elif not asked and _is_conversation(messages):  # a logged request, with the reply beside it
        exchanges = [(_input_text(messages), output)]
    has_output = is_chat or columns.output is not None
    return Row(exchanges, rest, record.typed, has_output, saved_as, record.place)


def _is_conversation(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))  # NaN: from pandas


def _input_text(value: object) -> str:
    """The input is only context for the judge, so any value can stand as its JSON."""
    if isinstance(value, str):
        return value
    if _is_missing(value):
        return ""
    try:
        return last_question(value)
    except ValueError:
        return content_text(value) or to_json(value)


def _output_text(value: object, record: Record, column: str) -> str | None:
    if isinstance(value, str):
        return value
    if _is_missing(value):
        return None
    # Content blocks are one answer, but a list of strings may be several.
    is_blocks = isinstance(value, list) and all(
        isinstance(block, dict) and "type" in block for block in value
    )
    if is_blocks and (text := content_text(value)) is not None:
        return text
    raise record.fault(column, f"the output is {kind_of(value)}, not text. Export it as a string.")


def read_cases(
    path: str | os.PathLike[str],
    *,
    input_column: str | None = None,
    output_column: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    label: str | None = None,
) -> Iterator[LLMTestCase | DatasetError]:
    """Stream the answers in a file.

    A fault in one row is yielded in its place, so that a run can record it and go on. A fault
    that puts the whole file in doubt is raised.

        run = evaluate(read_cases("answers.csv"), metrics=[BiasMetric()])
    """
    options: dict[str, Any] = {"format": format, "encoding": encoding, "sheet": sheet}
    for row in read_rows(path, "output", input_column, output_column, label=label, **options):
        if isinstance(row, DatasetError):
            yield row
        elif row.saved_as != GOLDEN_ONLY:
            yield from row.items(LLMTestCase)


def read_goldens(
    path: str | os.PathLike[str],
    *,
    input_column: str | None = None,
    output_column: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    label: str | None = None,
) -> Iterator[Golden | DatasetError]:
    """As `read_cases`, for a file that must have inputs and may have outputs."""
    options: dict[str, Any] = {"format": format, "encoding": encoding, "sheet": sheet}
    for row in read_rows(path, "input", input_column, output_column, label=label, **options):
        if isinstance(row, DatasetError):
            yield row
        elif row.saved_as != CASE_ONLY:
            yield from row.items(Golden)


def read_rows(
    path: str | os.PathLike[str],
    need: str,
    input_column: str | None = None,
    output_column: str | None = None,
    *,
    label: str | None = None,
    output_names: tuple[str, ...] = OUTPUT_NAMES,
    **options: Any,
) -> Iterator[Row | DatasetError]:
    """The rows of a file that has the column in `need`: "input", "output" or "either"."""
    label = label or os.fspath(path)
    reader = RowReader(label, need, input_column, output_column, output_names)
    with rereadable(path, label) as file:
        read = partial(read_records, file, expect=reader.expected, label=label, **options)
        records = read()
        first = next(records)
        if reader.is_enough(first):
            records = chain([first], records)
        elif any(map(reader.is_enough, records)):
            records = read()  # holding the rows that were passed over would not be streaming
        else:
            raise reader.error()
        for record in records:
            yield record if isinstance(record, DatasetError) else reader.read(record)
