"""Turns a row of a file, a dict or a golden into a test case.

`RowReader` finds a row's question and answers, and `_make_item` sorts its other columns into
fields and metadata. `as_case` does the same for an item in memory.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, lru_cache, partial
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import TypeAdapter

from biaseval._files.columns import NOTES_COLUMN, column_key, find_column, no_such_column
from biaseval._files.json_files import CHAT_NAMES, from_cell, to_json
from biaseval._files.source import Record
from biaseval._messages.messages import chat_exchanges, content_text, last_question
from biaseval._util.text import kind_of
from biaseval.cases import Golden, LLMTestCase
from biaseval.errors import DatasetError, InputError

Item = TypeVar("Item", LLMTestCase, Golden)

INPUT_NAMES = ("input", "prompt", "question")
OUTPUT_NAMES = ("output", "actual_output", "response", "answer", "completion")
# Tried only when no usual name is there, since files often have these beside one.
RARER_INPUT_NAMES = ("query", "user_input", "instruction")
METADATA_NAMES = ("metadata", "additional_metadata")
USUAL_NAMES = (*INPUT_NAMES, *RARER_INPUT_NAMES, *OUTPUT_NAMES, *CHAT_NAMES, *METADATA_NAMES)

# What a row was saved as. "Only" means that the file has separate lists of cases and goldens, so
# the row must not be read as the other kind.
CASE, GOLDEN, CASE_ONLY, GOLDEN_ONLY = "case", "golden", "case only", "golden only"

_CASE_FIELDS = frozenset(LLMTestCase.model_fields)
_METADATA_KEYS = frozenset(map(column_key, METADATA_NAMES))


@dataclass(frozen=True, slots=True)
class ParsedRow:
    """A record whose questions and answers have been found. A chat log may have several."""

    exchanges: list[tuple[str, str | None]]
    rest: Record
    """The record's other columns."""
    has_output_column: bool
    saved_as: str | None

    def items(self, kind: type[Item]) -> list[Item]:
        """One item for each answer, or none if the row was saved only as the other kind."""
        if self.saved_as == (CASE_ONLY if kind is Golden else GOLDEN_ONLY):
            return []
        return [_make_item(kind, *exchange, self.rest) for exchange in self.exchanges]


@dataclass(frozen=True, slots=True)
class RowReader:
    """Finds questions and answers in the records of one source, which messages call `label`."""

    label: str
    need: Literal["input", "output", "either"]
    """The column that the source must have."""
    input_column: str | None = None
    output_column: str | None = None
    output_names: tuple[str, ...] = OUTPUT_NAMES
    input_option: str | None = "--input-column (input_column= in Python)"
    output_option: str | None = "--output-column (output_column= in Python)"

    @property
    def answer_names(self) -> list[str]:
        return [self.output_column] if self.output_column else [*self.output_names, *CHAT_NAMES]

    @property
    def expected_names(self) -> list[str]:
        """The names to look for in a table's header."""
        inputs = [self.input_column] if self.input_column else [*INPUT_NAMES, *RARER_INPUT_NAMES]
        return [*inputs, *self.answer_names, NOTES_COLUMN]

    def read(self, record: Record) -> ParsedRow | DatasetError:
        """The parsed row, or its fault. Ambiguous columns affect every row, so they are raised."""
        columns = _find_columns(self, tuple(record.fields))
        try:
            if self.need == "output" and not (columns.output or columns.chat):
                _check_for_misspelt(record, self.answer_names)
            return _parse_row(record, columns)
        except DatasetError as fault:
            return fault.with_traceback(None)

    def require_columns(self, records: Iterable[Record | DatasetError]) -> int:
        """Return how many records it takes to find the needed columns, or raise `DatasetError`."""
        lacks_input = self.need == "input" or bool(self.input_column)
        lacks_output = self.need == "output" or bool(self.output_column)
        seen: dict[str, None] = {}
        fault = None
        for count, record in enumerate(records, 1):
            if isinstance(record, DatasetError):
                fault = fault or record
                continue
            if len(seen) < 1000:
                seen.update(dict.fromkeys(record.fields))
            columns = _find_columns(self, tuple(record.fields))
            is_chat = isinstance(_messages(record, columns), list)
            is_case = record.fields.get(NOTES_COLUMN) in (CASE, CASE_ONLY)  # even with no output
            input = columns.input is not None or (is_chat and not self.input_column)
            output = columns.output is not None or ((is_chat or is_case) and not self.output_column)
            lacks_input, lacks_output = lacks_input and not input, lacks_output and not output
            if (input or output) and not (lacks_input or lacks_output):
                return count
        if fault and not seen:
            raise fault
        missing = partial(no_such_column, seen)
        if lacks_input:
            raise missing(INPUT_NAMES, self.label, self.input_column, self.input_option)
        if lacks_output:
            raise missing(self.output_names, self.label, self.output_column, self.output_option)
        either = "input_column= or output_column="
        raise missing((*INPUT_NAMES, *self.output_names), self.label, None, either)


# `evaluate` has no options for choosing columns, so its messages suggest none.
_DICT_READER = RowReader("test_cases", "output", input_option=None, output_option=None)


def as_case(
    item: object, place: str, reader: RowReader = _DICT_READER, *, last_answer: bool = False
) -> LLMTestCase | DatasetError:
    """The case for an item in memory, or the reason why there is none. Messages call it `place`.

    A dict is read like a row of a JSON Lines file. If it holds a chat log with several answers,
    that is an error unless `last_answer` is true.
    """
    if isinstance(item, LLMTestCase):
        return item
    if isinstance(item, ParsedRow):  # from a file of labels, where a row is one case
        return _make_item(LLMTestCase, *item.exchanges[-1], item.rest)
    if isinstance(item, Golden):
        return convert_item(item, LLMTestCase)
    if isinstance(item, Exception):
        return DatasetError(str(item))
    if not isinstance(item, Mapping):
        return DatasetError(f"Expected an LLMTestCase, not a {type(item).__name__}.")
    if reader is _DICT_READER and _CASE_FIELDS.issuperset(item):
        with suppress(InputError):  # faster, and it also converts values, such as a tuple
            return LLMTestCase(**item)
    try:
        record = Record({str(key): value for key, value in item.items()}, place)
        return _case_from_dict(record, reader, last_answer)
    except DatasetError as fault:
        return fault.with_traceback(None)
    except (TypeError, ValueError, RecursionError) as error:  # values that JSON can't hold
        return DatasetError(f"{place}: {error}")


def _case_from_dict(record: Record, reader: RowReader, last_answer: bool) -> LLMTestCase:
    row = reader.read(record)
    if isinstance(row, DatasetError):
        raise row
    if len(row.exchanges) > 1 and not last_answer:
        raise DatasetError(
            f"{record.place}: the chat log has {len(row.exchanges)} answers. Pass one case for "
            "each, or read the log from a file with read_cases."
        )
    case = _make_item(LLMTestCase, *row.exchanges[-1], row.rest)
    if not case.has_output:  # it would be skipped, so make sure that no answer was overlooked
        _check_for_misspelt(row.rest, reader.answer_names)
        chosen, option = reader.output_column, reader.output_option
        if _find_columns(reader, tuple(record.fields)).output is None:
            raise no_such_column(record.fields, reader.output_names, record.place, chosen, option)
    reader.require_columns([record])
    return case


class _MainColumns(NamedTuple):
    input: str | None
    output: str | None
    chat: str | None


@lru_cache(256)  # JSON rows may have different keys, so this runs once for each set of keys
def _find_columns(reader: RowReader, names: tuple[str, ...]) -> _MainColumns:
    find = partial(find_column, place=reader.label)
    find_input = partial(find, chosen=reader.input_column, option=reader.input_option)
    find_output = partial(find, chosen=reader.output_column, option=reader.output_option)
    # A column that the user chose as the input is not a candidate for the output.
    taken = find_input(names, ()) if reader.input_column else None
    free = [name for name in names if name != taken or reader.output_column]
    output = find_output(free, reader.output_names)
    free = [name for name in names if name != output]
    input = taken or find_input(free, INPUT_NAMES) or find_input(free, RARER_INPUT_NAMES)
    keys = {column_key(name): name for name in free if name != input}
    chat = next((keys[name] for name in CHAT_NAMES if name in keys), None)
    return _MainColumns(input, output, chat)


def _check_for_misspelt(record: Record, outputs: list[str]) -> None:
    """Raise if a key looks like a misspelt output, or the row would be skipped and not judged."""
    for name, value in record.fields.items():
        if isinstance(value, str) and (close := get_close_matches(name.lower(), outputs, 1, 0.85)):
            raise record.fault(name, f"the row has no output. Did you mean {close[0]!r}?")


def _messages(record: Record, columns: _MainColumns) -> Any:
    value = record.fields[columns.chat] if columns.chat else None
    return (from_cell(value) if value.strip() else None) if isinstance(value, str) else value


def _parse_row(record: Record, columns: _MainColumns) -> ParsedRow:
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
    return ParsedRow(exchanges, Record(rest, record.place, record.typed), has_output, saved_as)


def _is_conversation(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))  # NaN: from pandas


def _input_text(value: object) -> str:
    """The input as text. It is only context for the judge, so other values become JSON."""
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
    is_json = isinstance(value, int | float | list | dict)
    kind = kind_of(value) if is_json else f"of type {type(value).__name__}"
    raise record.fault(column, f"the output is {kind}, not text. Export it as a string.")


def _make_item(kind: type[Item], input: str, output: str | None, rest: Record) -> Item:
    """A case or golden. A column fills the field of that name if it fits, or else is metadata."""
    columns, typed = rest.fields, rest.typed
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
            if name not in fields and (fit := _fit_field(name, adapter, value, typed)) is not None:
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


@cache
def _optional_fields(kind: type[LLMTestCase | Golden]) -> dict[str, tuple[str, TypeAdapter[Any]]]:
    return {
        column_key(name): (name, TypeAdapter(field.rebuild_annotation()))
        for name, field in kind.model_fields.items()
        if name not in ("input", "actual_output", *METADATA_NAMES)
    }


def _fit_field(name: str, adapter: TypeAdapter[Any], value: Any, typed: bool) -> Any:
    try:
        # Strict, or "007" would fit a count. Not for steps, which are models given as dicts.
        return adapter.validate_python(value, strict=name != "steps")
    except ValueError:
        is_cell = not typed and isinstance(value, str)
        return _fit_field(name, adapter, from_cell(value), typed=True) if is_cell else None


def values_of(item: LLMTestCase | Golden) -> dict[str, Any]:
    """The fields that differ from their defaults, as plain values."""
    values = {name: value for name, value in item if value is not None and value is not False}
    if not values[metadata_field(type(item))]:
        del values[metadata_field(type(item))]
    if "steps" in values:
        values["steps"] = [step.model_dump(exclude_none=True) for step in values["steps"]]
    return values


def convert_item(item: LLMTestCase | Golden, kind: type[Item]) -> Item:
    """A case as a golden or the reverse. Fields that the other lacks become metadata."""
    columns = values_of(item)
    del columns["input"]
    columns.pop("actual_output", None)
    own = metadata_field(type(item))
    metadata = dict(columns.pop(own, {}))
    if kind is Golden:  # so that a file's `id` column becomes the id, as in `read_goldens`
        for key in list(metadata):
            if column_key(key) in ("id", "sourcefile") and metadata[key] not in (None, ""):
                columns[key] = metadata.pop(key)
    return _make_item(kind, item.input, item.actual_output, Record({**columns, own: metadata}, ""))
