"""Finds the input and the output in a record, whatever its source."""

import math
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import Any

from biaseval.datasets import chats
from biaseval.datasets.cells import CASE, CASE_ONLY, NOTES_COLUMN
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
from biaseval.datasets.source import Record
from biaseval.errors import DatasetError
from biaseval.text import content_text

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
