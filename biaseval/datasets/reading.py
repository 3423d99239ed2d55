"""Test cases and goldens from files."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from typing import Any

from biaseval.cases import Golden, LLMTestCase
from biaseval.datasets import chats
from biaseval.datasets.cells import CASE, CASE_ONLY, GOLDEN_ONLY, NOTES_COLUMN
from biaseval.datasets.columns import (
    CHAT_NAMES,
    INPUT_NAMES,
    OUTPUT_NAMES,
    RARER_INPUT_NAMES,
    column_key,
    find_column,
    no_such_column,
)
from biaseval.datasets.fields import Item, build, from_cell
from biaseval.datasets.json_values import kind_of, to_json
from biaseval.datasets.records import read_records, rereadable
from biaseval.datasets.source import Record
from biaseval.errors import DatasetError
from biaseval.text import content_text

_INPUT_OPTION = "--input-column (input_column= in Python)"
_OUTPUT_OPTION = "--output-column (output_column= in Python)"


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
    inputs = [input_column] if input_column else [*INPUT_NAMES, *RARER_INPUT_NAMES]
    outputs = [output_column] if output_column else [*output_names, *CHAT_NAMES]
    expect = [*inputs, *outputs, NOTES_COLUMN]
    # JSON rows needn't share their keys, so columns are found once for each set of keys.
    columns_of = lru_cache(256)(
        partial(_find_columns, label, input_column, output_column, output_names)
    )

    with rereadable(path, label) as file:
        read = partial(read_records, file, expect=expect, label=label, **options)
        records = read()
        first = next(records)
        seen = _Survey(label, need, input_column, output_column, columns_of)
        if seen.is_enough(first):
            records = chain([first], records)
        elif any(map(seen.is_enough, records)):
            records = read()  # holding the rows that were passed over would not be streaming
        else:
            raise seen.error(output_names)
        for record in records:
            if isinstance(record, DatasetError):
                yield record
                continue
            columns = columns_of(tuple(record.fields))
            try:
                row = _row(record, columns)
            except DatasetError as fault:
                yield fault.with_traceback(None)
            else:
                yield row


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


class _Survey:
    """Looks through rows until the columns that must exist have turned up."""

    def __init__(
        self,
        label: str,
        need: str,
        input_column: str | None,
        output_column: str | None,
        columns_of: Callable[[tuple[str, ...]], _Columns],
    ) -> None:
        self._label, self._need, self._columns_of = label, need, columns_of
        self._input_column, self._output_column = input_column, output_column
        self._has_input = self._has_output = False
        self._names: dict[str, None] = {}
        self._fault: DatasetError | None = None

    def is_enough(self, record: Record | DatasetError) -> bool:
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

    def error(self, output_names: tuple[str, ...]) -> DatasetError:
        if self._fault and not self._names:
            return self._fault
        missing = partial(no_such_column, self._names, place=self._label)
        if self._lacks_input():
            return missing(INPUT_NAMES, chosen=self._input_column, option=_INPUT_OPTION)
        if self._need == "either" and not self._output_column:
            options = "input_column= or output_column="
            return missing((*INPUT_NAMES, *output_names), option=options)
        return missing(output_names, chosen=self._output_column, option=_OUTPUT_OPTION)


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
            exchanges = [(input or asked, text) for input, text in chats.exchanges(messages)]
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
        return chats.last_question(value)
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
