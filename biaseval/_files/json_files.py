"""Reads JSON: one value within the limits, JSON Lines, and documents one row at a time."""

import json
import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TextIO

from biaseval._files.columns import column_key
from biaseval._files.source import MAX_ROW_CHARACTERS, Record, SourceFile, too_long
from biaseval._messages.literals import parse_literal
from biaseval._messages.located import LocatedText
from biaseval._util.text import kind_of
from biaseval.cases import MAX_NESTING
from biaseval.errors import DatasetError, InputError

CHAT_NAMES = ("messages", "conversation", "conversations")
"""Keys whose list is one row's chat log, and not a list of rows."""
EXPORT_NAMES = ("custom_id", "inputs", "outputs", "run_type", "turns", "mapping")
"""Columns of exports, which mark a table's header. A wrapper around rows may have them too."""

_CHUNK = 1 << 16
_LINE_END = re.compile(r"[\r\n]")
_SPACE = re.compile(r"[\s\ufeff]*")
# Lines that hold no data: comments, and the fence around a file pasted from a chat.
_COMMENTS = ("//", "#", "```")
_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*(?:[{\["]|\]\s*$))')
# Keys under which exports put their rows. Only lists under these keys are streamed.
_ROW_LISTS = frozenset(
    {"data", "rows", "records", "items", "results", "examples", "cases", "testcases", "goldens"}
    | {"conversationaltestcases", "resourcespans"}
)
# These names are too common to mean rows, except after the key that Inspect or Langfuse puts first.
_ROW_LISTS_AFTER = {"samples": "eval", "observations": "trace"}
# promptfoo and DeepEval put their lists one object further down.
_ENVELOPES = ("results", "testRunData")
_STRUCTURE = re.compile(r"\s*(?:[\[{]|[A-Z]\w*\(\w+=)")


class _DuplicateKeyError(ValueError):
    """An object repeats a key. The standard parser would silently keep only the last value."""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _DuplicateKeyError(f"the key {key!r} appears more than once")
    return result


# strict=False allows a raw tab or line break inside a string.
_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, strict=False)
_KEEPING_LAST = json.JSONDecoder(strict=False)


def parse_json(text: str, place: str) -> Any:
    """All of `text` as one value. Raises `ValueError`, or `DatasetError` if nested too deep."""
    value, end = _parse_at(text, len(text) - len(text.lstrip()), place)
    if text[end:].strip():
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def _parse_at(text: str, start: int, place: str, *, unique: bool = True) -> tuple[Any, int]:
    """The value that begins at `start`, and where it ends."""
    try:
        value, end = (_DECODER if unique else _KEEPING_LAST).raw_decode(text, start)
    except RecursionError:
        raise too_deep(place) from None
    brackets = text.count("[", start, end) + text.count("{", start, end)
    if brackets > MAX_NESTING and _is_too_deep(value):
        raise too_deep(place)
    return value, end


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
    return bool(level)


def too_deep(place: str) -> DatasetError:
    return DatasetError(
        f"{place}: values are nested deeper than the limit of {MAX_NESTING} levels. Flatten them."
    )


def from_cell(cell: str) -> Any:
    """The cell's value if it holds JSON, and otherwise its text."""
    try:
        is_word = len(cell) <= len("false") and cell.strip().isalpha()  # TRUE, from a spreadsheet
        return parse_json(cell.lower() if is_word else cell, "")
    except ValueError:
        return cell


def structured(value: Any) -> Any:
    """The list or object that a text holds as JSON or as a Python repr. Otherwise `value`."""
    if not isinstance(value, str) or not _STRUCTURE.match(value):
        return value
    with suppress(ValueError, DatasetError):
        return parse_json(value, "")
    with suppress(InputError):  # too deep, which judging it will report
        parsed = parse_literal(LocatedText.whole(value).trimmed())
        if parsed and not parsed.is_cut_off:
            return json.loads(to_json(parsed.value))  # plain strings, without their positions
    return value


def is_damaged(value: object) -> bool:
    """True for text that starts like a list or an object, and is neither."""
    return isinstance(value, str) and bool(_STRUCTURE.match(value)) and structured(value) is value


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def looks_like_json(head: str) -> bool:
    return _START.match(head) is not None


def read_json(source: SourceFile, format: str | None) -> Iterator[Record | DatasetError]:
    """The file's rows. The content decides the layout, since .json and .jsonl are often swapped."""
    if _has_row_per_line(source.head(), format):
        yield from _line_records(source)
        return
    with source.open() as stream:
        yield from _document_records(_JsonScanner(stream, source), source)


def _has_row_per_line(head: str, format: str | None) -> bool:
    lines = map(str.strip, _LINE_END.split(head))
    data = (line for line in lines if line and not line.startswith(_COMMENTS))
    first, second = next(data, ""), next(data, "")
    if first.startswith("["):
        return first.endswith("]") and second.startswith(("[", "{"))
    if second.startswith("{") and not first.endswith(("[", ",", ":")):
        return True
    return format == "jsonl" and first != "{"


def _line_records(source: SourceFile) -> Iterator[Record | DatasetError]:
    for number, line in enumerate(source.lines(), 1):
        text = line.lstrip("\ufeff").rstrip()
        if not text or text.lstrip().startswith(_COMMENTS):
            continue
        place = source.place(number)
        try:
            value = parse_json(text, place)
        except DatasetError:
            raise
        except json.JSONDecodeError as error:
            yield _invalid(f"{place}, column {error.pos + 1}", error.msg)
        except ValueError as error:
            yield _invalid(place, str(error))
        else:
            yield _record(value, place)


def _invalid(place: str, cause: str) -> DatasetError:
    cause = cause.removesuffix(" at").removesuffix(" starting").partition(": ")[0]
    return DatasetError(f"{place}: not valid JSON ({cause[0].lower()}{cause[1:]}).")


def _record(value: Any, place: str) -> Record | DatasetError:
    if isinstance(value, DatasetError):
        return value
    if isinstance(value, dict):
        return Record(value, place)
    if _is_rows(value) and all("role" in message for message in value):
        return Record({"messages": value}, place)
    return DatasetError(
        f'{place}: the row is {kind_of(value)}, not an object such as {{"output": "..."}}.'
    )


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(it, dict) for it in value)


class _JsonScanner:
    """Reads a JSON document piece by piece, holding little more than the current value."""

    def __init__(self, stream: TextIO, source: SourceFile) -> None:
        self._stream, self._source = stream, source
        self._text, self._at = "", 0
        self._line, self._column = 1, 1

    @property
    def place(self) -> str:
        return self._source.place(self._line)

    def peek(self) -> str:
        """The next character that isn't white space or in a comment, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space is not None
            self._advance(space.end())
            if self._at > len(self._text) - 3 and self._refill():
                continue
            if not self._text.startswith(_COMMENTS, self._at):
                return self._text[self._at : self._at + 1]
            if line_end := _LINE_END.search(self._text, self._at):
                self._advance(line_end.end())
            elif not self._refill():
                self._advance(len(self._text))

    def take(self, allowed: str) -> str:
        found = self.peek()
        if not found or found not in allowed:
            wanted = " or ".join(map(repr, allowed))
            raise self.error(f"expecting {wanted}" if found else "the file ends too early")
        self._advance(self._at + 1)
        return found

    def members(self, brackets: str) -> Iterator[None]:
        """Yield before each member of a list or object, so that the caller can read the member."""
        opening, closing = brackets[0], brackets[1]
        self.take(opening)
        while self.peek() != closing:  # also allows a comma after the last member
            yield
            if self.take("," + closing) == closing:
                return
        self.take(closing)

    def value(self) -> Any:
        """The next value, or an error if it has a duplicate key."""
        self.peek()
        duplicate = None
        while True:
            try:
                value, end = _parse_at(self._text, self._at, self.place, unique=not duplicate)
            except DatasetError:
                raise
            except _DuplicateKeyError as error:
                duplicate = _invalid(self.place, str(error))
            except json.JSONDecodeError as error:
                may_be_cut = "Unterminated" in error.msg or error.pos > len(self._text) - 16
                if not (may_be_cut and self._refill()):
                    self._advance(error.pos)
                    raise self.error(error.msg) from None
            except ValueError as error:
                raise self.error(str(error)) from None
            else:
                # A number at the end of the buffer may continue in the next chunk.
                if end - self._at > 64 or end < len(self._text) - 2 or not self._refill():
                    self._advance(end)
                    return duplicate or value

    def error(self, cause: str) -> DatasetError:
        return _invalid(f"{self.place}, column {self._column}", cause)

    def _advance(self, to: int) -> None:
        if breaks := self._text.count("\n", self._at, to):
            self._line += breaks
            self._column = to - self._text.rfind("\n", self._at, to)
        else:
            self._column += to - self._at
        self._at = to

    def _refill(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_ROW_CHARACTERS:
            raise too_long(self.place)
        # Doubling keeps the repeated attempts at a long value linear.
        more = self._stream.read(min(max(_CHUNK, held), MAX_ROW_CHARACTERS + 1 - held))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _document_records(scanner: _JsonScanner, source: SourceFile) -> Iterator[Record | DatasetError]:
    while start := scanner.peek():  # tools such as jq print one value after another
        if start == "[":
            yield from _list_records(scanner)
        elif start == "{":
            yield from _object_records(scanner, source)
        else:
            raise scanner.error("expecting a list of objects")


def _list_records(scanner: _JsonScanner) -> Iterator[Record | DatasetError]:
    previous = None
    for number, _ in enumerate(scanner.members("[]"), 1):
        line = scanner.place
        place = f"{line}, item {number}" if line == previous else line
        previous = line
        yield _record(scanner.value(), place)


@dataclass(slots=True)
class _Members:
    """An object's members, apart from the lists of rows that were streamed."""

    fields: dict[str, Any] = field(default_factory=dict)
    is_row: bool = False
    is_wrapper: bool = False
    fault: DatasetError | None = None


def _stream_rows(
    scanner: _JsonScanner, source: SourceFile, envelopes: tuple[str, ...] = _ENVELOPES
) -> Generator[Record | DatasetError, None, _Members]:
    place, found = scanner.place, _Members()
    fields = found.fields
    for _ in scanner.members("{}"):
        if scanner.peek() != '"':
            raise scanner.error("expecting a key in double quotes")
        key = scanner.value()
        scanner.take(":")
        found.is_row |= column_key(key) in source.expected and key not in EXPORT_NAMES
        is_list = column_key(key) in _ROW_LISTS or _ROW_LISTS_AFTER.get(key) in fields
        if not found.is_row and is_list and scanner.peek() == "[":
            found.is_wrapper = True
            if key == "observations":
                yield _record(fields["trace"], place)
            yield from _list_records(scanner)
            continue
        if key in fields:
            found.fault = _invalid(place, f"the key {key!r} appears more than once")
        if not found.is_row and key in envelopes and scanner.peek() == "{":
            inner = yield from _stream_rows(scanner, source, ())
            found.is_wrapper |= inner.is_wrapper
            fields[key] = inner.fault or inner.fields
        else:
            fields[key] = scanner.value()
        if isinstance(fields[key], DatasetError):
            found.fault = fields[key]
    return found


def _object_records(scanner: _JsonScanner, source: SourceFile) -> Iterator[Record | DatasetError]:
    """The rows of a top-level object, which is either one row or a wrapper around a list."""
    place = scanner.place
    found = yield from _stream_rows(scanner, source)
    fields, is_row, is_wrapper, fault = found.fields, found.is_row, found.is_wrapper, found.fault

    lists = [k for k, v in fields.items() if _is_rows(v) and column_key(k) not in CHAT_NAMES]
    inner = {column_key(name) for key in lists for row in fields[key] for name in row}
    with_columns = not inner.isdisjoint(source.expected)
    # A row may hold a list of tool results, but rarely a list with questions and answers.
    are_cases = len(inner & source.expected) > 1
    hides_rows = is_row and are_cases and not _ROW_LISTS.isdisjoint(map(column_key, lists))
    if hides_rows or (is_wrapper and (is_row or with_columns)):
        raise DatasetError(
            f"{place}: the object holds a list of rows and other data that looks like rows. "
            "Save the rows alone, as one list."
        )
    if fault:
        yield fault
    elif is_wrapper:
        return
    elif not is_row and len(lists) == 1 and (len(fields) == 1 or with_columns):
        for number, row in enumerate(fields[lists[0]], 1):
            yield Record(row, f"{place}, item {number} of {lists[0]!r}")
    else:
        yield Record(fields, place)
