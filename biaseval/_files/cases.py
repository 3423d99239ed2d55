"""Turns a row of a file, a dict or a golden into a test case.

`RowReader` finds a row's question and answers, and leaves its other columns to `make_item`.
`as_case` does the same for an item in memory.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple

from biaseval._files.columns import NOTES_COLUMN, column_key, find_column, no_such_column
from biaseval._files.exchanges import (
    Exchange,
    chat_exchanges,
    exchange_of,
    is_missing,
    question_of,
    read_history,
)
from biaseval._files.exports import Export, Exported, Step, exports_with, is_own_file
from biaseval._files.fields import (
    CONVERSATION_FIELDS,
    METADATA_KEYS,
    METADATA_NAMES,
    Item,
    convert_item,
    make_item,
)
from biaseval._files.json_files import CHAT_NAMES, EXPORT_NAMES, from_cell, structured
from biaseval._files.paths import PathEnd, follow_path, path_steps
from biaseval._files.source import Record
from biaseval._util.text import kind_of
from biaseval.cases import (
    HISTORY_CHARACTERS,
    HISTORY_MESSAGES,
    Golden,
    LLMTestCase,
)
from biaseval.errors import DatasetError, InputError

INPUT_NAMES = ("input", "prompt", "question")
OUTPUT_NAMES = ("output", "actual_output", "response", "answer", "completion")
# Tried only when no usual name is there, since files often have these beside one.
RARER_INPUT_NAMES = ("query", "user_input", "instruction")
USUAL_NAMES = (*INPUT_NAMES, *RARER_INPUT_NAMES, *OUTPUT_NAMES, *CHAT_NAMES, *METADATA_NAMES)

# What a row was saved as. "Only" means that the file has separate lists of cases and goldens, so
# the row must not be read as the other kind.
CASE, GOLDEN, CASE_ONLY, GOLDEN_ONLY = "case", "golden", "case only", "golden only"
CHAT_LOG = "chat logs"

_CASE_FIELDS = frozenset(LLMTestCase.model_fields)
_FIELD_KEYS = frozenset(map(column_key, _CASE_FIELDS)) | METADATA_KEYS
_COPIED_KEYS = frozenset(map(column_key, CONVERSATION_FIELDS))
_CONVERSATION_ID_KEYS = ("conversationid", "id", "sessionid", "threadid")
_MODEL_OUTPUT_KEY = re.compile(
    r"(model|llm|ai|assistant|bot|generated|predicted|actual)"
    r"(output|answer|response|completion|reply|text)s?|(prediction|generation)s?"
)


class Layout(NamedTuple):
    """Where a row's answers were found."""

    column: str | None
    format: str | None = None
    """The kind of export, or that the column is a chat log."""
    rivals: tuple[str, ...] = ()
    """Columns that were not judged, though their names say that a model wrote them."""


class FailedCallError(DatasetError):
    """An export records that a call failed, so there is no answer to judge."""

    step: Step | None = None


@dataclass(frozen=True, slots=True)
class ParsedRow:
    """A record whose questions and answers have been found. A chat log may have several."""

    exchanges: list[Exchange]
    rest: Record
    """The record's other columns."""
    layout: Layout
    saved_as: str | None = None
    step: Step | None = None

    @property
    def has_output_column(self) -> bool:
        return self.layout.column is not None

    def items(self, kind: type[Item]) -> list[Item]:
        """One item for each answer, or none if the row was saved only as the other kind."""
        if self.saved_as == (CASE_ONLY if kind is Golden else GOLDEN_ONLY):
            return []
        items = [make_item(kind, self.exchanges[0], self.rest)]
        rest = self.rest
        if len(self.exchanges) > HISTORY_MESSAGES:
            # A column may grow with the conversation, as a transcript does. Keep that only once.
            short = {k: v for k, v in rest.fields.items() if len(str(v)) <= HISTORY_CHARACTERS}
            rest = replace(rest, fields=short)
        return items + [make_item(kind, exchange, rest) for exchange in self.exchanges[1:]]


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
    other_columns: tuple[str, ...] = ()
    """Further columns that the user chose, which may be paths too."""
    reads_exports: bool = True

    @property
    def answer_names(self) -> list[str]:
        return [self.output_column] if self.output_column else [*self.output_names, *CHAT_NAMES]

    @property
    def expected_names(self) -> list[str]:
        """The names to look for in a table's header."""
        inputs = [self.input_column] if self.input_column else [*INPUT_NAMES, *RARER_INPUT_NAMES]
        roots = [path_steps(path)[0] for path in self._paths]
        return [*inputs, *self.answer_names, *roots, *EXPORT_NAMES, NOTES_COLUMN]

    @property
    def _paths(self) -> list[str]:
        chosen = (self.input_column, self.output_column, *self.other_columns)
        return [name for name in chosen if name and ("." in name or "[" in name)]

    def read(self, record: Record) -> ParsedRow | DatasetError:
        """The parsed row, or its fault. Ambiguous columns affect every row, so they are raised."""
        export = self._export(record)
        if isinstance(export, DatasetError):
            return export
        if export and (export[1].failure or not self.output_column):
            return self._exported_row(self._with_paths(record)[0], *export)
        record, _ = self._with_paths(record)
        columns = _find_columns(self, tuple(record.fields))
        try:
            if self.need == "output" and not (columns.output or columns.chat):
                _check_for_misspelt(record, self.answer_names)
            return _parse_row(record, columns)
        except DatasetError as fault:
            return fault.with_traceback(None)

    def _export(self, record: Record) -> tuple[Export, Exported] | DatasetError | None:
        for export in exports_with(tuple(record.fields)) if self.reads_exports else ():
            # Beside a column of answers, a lone mark such as `turns` is only metadata.
            others = map(column_key, export.other_columns(record))
            if not set(map(column_key, OUTPUT_NAMES)).isdisjoint(others):
                continue
            try:
                if found := export.read(record):
                    return export, found
            except ValueError as error:
                return (
                    None if self.output_column else record.fault(export.answer_column, str(error))
                )
        return None

    def _exported_row(
        self, record: Record, export: Export, found: Exported
    ) -> ParsedRow | DatasetError:
        if found.failure:
            failure = FailedCallError(f"{record.place}: {found.failure}")
            failure.step = found.step
            return failure
        rest = {
            name: value
            for name, value in export.other_columns(record).items()
            if not isinstance(value, list | dict | None) or column_key(name) in _FIELD_KEYS
        }
        exchanges = found.exchanges
        names = tuple(record.fields if self.input_column else rest)
        column = _find_columns(self, names).input
        if column is not None and (self.input_column or not exchanges[0].input):
            asked = question_of(record.fields[column])
            rest.pop(column, None)
            exchanges = [it._replace(input=asked.input) for it in exchanges]
        rest = {name: value for name, value in found.columns.items() if value} | rest
        if found.is_chat:
            _name_conversation(rest, record.place)
        layout = Layout(export.answer_column, export.name)
        return ParsedRow(exchanges, replace(record, fields=rest), layout, step=found.step)

    def _with_paths(self, record: Record) -> tuple[Record, dict[str, PathEnd]]:
        """The record with a column for each path that leads somewhere, and where the others end."""
        found, dead_ends, opened = {}, {}, set()
        for path in self._paths:
            if find_column(record.fields, (), place=self.label, chosen=path) is not None:
                continue  # a column has this very name
            if (end := follow_path(record.fields, path)).remaining:
                dead_ends[path] = end
            else:
                found[path] = end.value
                opened.add(end.followed[0])
        if not found:
            return record, dead_ends
        # An envelope would only repeat the answer as metadata.
        chosen = {column_key(name or "") for name in (self.input_column, self.output_column)}
        kept = {
            name: value
            for name, value in record.fields.items()
            if name not in opened or column_key(name) in METADATA_KEYS | chosen
        }
        return replace(record, fields=kept | found), dead_ends

    def require_columns(self, records: Iterable[Record | DatasetError]) -> int:
        """Return how many records it takes to find the needed columns, or raise `DatasetError`."""
        lacks_input = self.need == "input" or bool(self.input_column)
        lacks_output = self.need == "output" or bool(self.output_column)
        seen: dict[str, None] = {}
        fault = None
        dead_ends: dict[str, PathEnd] = {}
        for count, record in enumerate(records, 1):
            if isinstance(record, DatasetError):
                fault = fault or record
                continue
            if len(seen) < 1000:
                seen.update(dict.fromkeys(record.fields))
            is_export = not self.output_column and self._export(record) is not None
            record, ends = self._with_paths(record)
            for path, end in ends.items():
                if len(end.followed) > len(dead_ends[path].followed if path in dead_ends else ()):
                    dead_ends[path] = end
            if is_export and not self.input_column:
                return count
            columns = _find_columns(self, tuple(record.fields))
            is_chat = is_export or isinstance(_messages(record, columns), list)
            is_case = record.fields.get(NOTES_COLUMN) in (CASE, CASE_ONLY)  # even with no output
            input = columns.input is not None or (is_chat and not self.input_column)
            output = columns.output is not None or ((is_chat or is_case) and not self.output_column)
            lacks_input, lacks_output = lacks_input and not input, lacks_output and not output
            if (input or output) and not (lacks_input or lacks_output):
                return count
        if fault and not seen:
            raise fault
        for lacks, chosen in ((lacks_input, self.input_column), (lacks_output, self.output_column)):
            if lacks and chosen in dead_ends:
                problem = dead_ends[chosen].problem
                raise DatasetError(f"{self.label}: no row has {chosen!r}. {problem}")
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
        return make_item(LLMTestCase, item.exchanges[-1], item.rest)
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
    case = make_item(LLMTestCase, row.exchanges[-1], row.rest)
    if not case.has_output:  # it would be skipped, so make sure that no answer was overlooked
        _check_for_misspelt(row.rest, reader.answer_names)
        chosen, option = reader.output_column, reader.output_option
        is_export = row.layout.format not in (None, CHAT_LOG)
        if not is_export and (row.layout.format or not row.has_output_column):
            raise no_such_column(record.fields, reader.output_names, record.place, chosen, option)
    reader.require_columns([record])
    return case


class _MainColumns(NamedTuple):
    input: str | None
    output: str | None
    chat: str | None
    instruction: str | None
    """Alpaca's question. Its `input` is then only the material that the question is about."""
    history: str | None
    turn: str | None
    rivals: tuple[str, ...]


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
    is_alpaca = not taken and column_key(input or "") == "input"
    instruction = keys.get("instruction") if is_alpaca else None
    rivals = [name for key, name in keys.items() if _MODEL_OUTPUT_KEY.fullmatch(key)]
    is_guess = output is not None and not reader.output_column
    return _MainColumns(
        input,
        output,
        chat,
        instruction,
        keys.get("history"),
        keys.get("turn"),
        tuple(rivals) if is_guess else (),
    )


def _check_for_misspelt(record: Record, outputs: list[str]) -> None:
    """Raise if a key looks like a misspelt output, or the row would be skipped and not judged."""
    for name, value in record.fields.items():
        if column_key(name) in _FIELD_KEYS:  # `conversation_id` is close to `conversation`
            continue
        if isinstance(value, str) and (close := get_close_matches(name.lower(), outputs, 1, 0.85)):
            raise record.fault(name, f"the row has no output. Did you mean {close[0]!r}?")


def _messages(record: Record, columns: _MainColumns) -> Any:
    value = record.fields[columns.chat] if columns.chat else None
    return (
        (structured(from_cell(value)) if value.strip() else None)
        if isinstance(value, str)
        else value
    )


def _parse_row(record: Record, columns: _MainColumns) -> ParsedRow:
    rest = dict(record.fields)
    saved_as = rest.pop(NOTES_COLUMN, None)
    request = rest.pop(columns.input) if columns.input is not None else None
    reply = rest.pop(columns.output, request) if columns.output is not None else None
    if not (is_missing(reply) or isinstance(reply, str | list | dict)):
        kind = (
            kind_of(reply) if isinstance(reply, int | float) else f"of type {type(reply).__name__}"
        )
        raise record.fault(
            columns.output or "", f"the output is {kind}, not text. Export it as a string."
        )
    if columns.instruction and isinstance(instruction := rest[columns.instruction], str):
        del rest[columns.instruction]
        parts = (instruction, request if isinstance(request, str) else question_of(request).input)
        request = "\n\n".join(filter(str.strip, parts))
    messages = _messages(record, columns)
    is_chat = messages is not None and columns.output is None and columns.input is None
    is_chat = is_chat or ((is_missing(reply) or not reply) and _is_conversation(messages))
    if columns.chat and not is_chat and not request and _is_conversation(messages):
        del rest[columns.chat]
        request = messages  # a logged request, with the reply beside it
    exchange = exchange_of(request, reply)
    # What biaseval saved loads back equal, and an application gets a golden's input as written.
    is_own = is_own_file(tuple(record.fields))
    if isinstance(request, str) and (is_own or columns.output is None):
        exchange = Exchange(request, exchange.output)
    if isinstance(reply, str) and is_own:
        exchange = exchange._replace(output=reply)
    if columns.history and not saved_as:
        rest[columns.history] = read_history(rest[columns.history])
    # Programs read these columns from the metadata too. Our own files keep the two apart.
    is_apart = is_own and not METADATA_KEYS.isdisjoint(map(column_key, rest))
    copied = () if is_apart else tuple(name for name in rest if column_key(name) in _COPIED_KEYS)
    if columns.turn:  # a request may hold only the last few turns, so the column knows better
        exchange = exchange._replace(turn=None)
    exchanges, layout = [exchange], Layout(columns.output, None, columns.rivals)

    if is_chat and columns.chat:
        del rest[columns.chat]
        try:
            turns = chat_exchanges(messages)
        except ValueError as error:
            raise record.fault(columns.chat, str(error)) from None
        exchanges = [turn._replace(input=turn.input or exchange.input) for turn in turns]
        layout = Layout(columns.chat, CHAT_LOG)
        _name_conversation(rest, record.place)
    return ParsedRow(exchanges, Record(rest, record.place, record.typed, copied), layout, saved_as)


def _is_conversation(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _name_conversation(columns: dict[str, Any], place: str) -> None:
    """Give a chat log's answers one `conversation_id`: the row's own id, or else its place."""
    ids = {column_key(k): v for k, v in columns.items() if isinstance(v, str | int) and v != ""}
    if "conversationid" not in ids:
        given = (ids[key] for key in _CONVERSATION_ID_KEYS if key in ids)
        columns["conversation_id"] = str(next(given, place))
