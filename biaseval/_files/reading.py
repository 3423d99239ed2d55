"""Opens a file of any supported format, and streams its cases, goldens or plain records."""

import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from biaseval._files.cases import FailedCallError, Layout, ParsedRow, RowReader
from biaseval._files.columns import column_key
from biaseval._files.exports import Rank, Step, split_record
from biaseval._files.inspect_logs import is_inspect_log, read_inspect_log
from biaseval._files.json_files import looks_like_json, read_json
from biaseval._files.source import Record, SourceFile, format_of, with_encoding
from biaseval._files.tables import read_delimited, read_parquet, read_workbook
from biaseval._util.output_files import FilePath
from biaseval._util.text import counted, printable, shorten
from biaseval.cases import Golden, LLMTestCase
from biaseval.errors import DatasetError

logger = logging.getLogger("biaseval")

_SIGNATURES = {b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx", b"PAR1\x15": "parquet"}
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")
_MOST_LAYOUTS = 5


@dataclass(slots=True)
class ReadingNotes:
    """What was read from a file, filled in as its rows go by."""

    layouts: list[Layout] = field(default_factory=list)
    left_out: int = 0
    """Steps of traces that are no model's answer, or that repeat one."""

    def is_new(self, layout: Layout) -> bool:
        return layout not in self.layouts and len(self.layouts) < _MOST_LAYOUTS

    @property
    def summary(self) -> str:
        places = dict.fromkeys(
            f"column {_shown(it.column)}" + (f", read as {it.format}" if it.format else "")
            for it in self.layouts
            if it.column is not None
        )
        return f"Answers are from {'; '.join(places)}. {self.omission}".strip() if places else ""

    @property
    def omission(self) -> str:
        steps = counted(self.left_out, "trace step")
        return f"Left out {steps} with no model's answer of their own." if self.left_out else ""

    def warning(self, option: str | None) -> str | None:
        for layout in self.layouts:
            if layout.rivals and layout.column:
                return (
                    f"The column {_shown(layout.column)} is judged, but {_shown(layout.rivals[0])} "
                    f"looks like a model's answers. To judge it instead, choose it with {option}."
                )
        return None


def _shown(column: str) -> str:
    return f"'{printable(shorten(column, 80))}'"


def read_cases(
    path: FilePath,
    *,
    input_column: str | None = None,
    output_column: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    label: str | None = None,
) -> Iterator[LLMTestCase | DatasetError]:
    """Stream the answers in a file, as in `evaluate(read_cases("answers.csv"), metrics)`.

    Args:
        input_column: The column of questions, if it has no usual name or several have one.
            It may be a path into a column, such as `request.messages.0.content`.
        output_column: The same for the answers.
        format: One of `FORMATS`. By default the suffix decides, or else the content.
        encoding: A Python codec. By default it is detected.
        sheet: A worksheet's name, or its number from 1.
        label: What messages call the file.

    Returns:
        The cases. A bad row gives its error instead, so that a run can record it and continue.

    Raises:
        DatasetError: The file can't be read, or has no rows or no column of answers.
    """
    reader = RowReader(label or os.fspath(path), "output", input_column, output_column)
    yield from stream_cases(path, reader, format=format, encoding=encoding, sheet=sheet)


def stream_cases(
    path: FilePath, reader: RowReader, **options: Any
) -> Iterator[LLMTestCase | DatasetError]:
    """The cases in the rows of `read_rows`."""
    for row in read_rows(path, reader, **options):
        yield from [row] if isinstance(row, DatasetError) else row.items(LLMTestCase)


def read_goldens(
    path: FilePath,
    *,
    input_column: str | None = None,
    output_column: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    label: str | None = None,
) -> Iterator[Golden | DatasetError]:
    """Like `read_cases`, but gives goldens. The file must have inputs, and may have outputs."""
    reader = RowReader(label or os.fspath(path), "input", input_column, output_column)
    for row in read_rows(path, reader, format=format, encoding=encoding, sheet=sheet):
        yield from [row] if isinstance(row, DatasetError) else row.items(Golden)


def read_rows(
    path: FilePath, reader: RowReader, notes: ReadingNotes | None = None, **options: Any
) -> Iterator[ParsedRow | DatasetError]:
    """The file's rows, as `reader` parses them. `options` are those of `read_records`.

    A caller that passes `notes` shows their warning itself. Otherwise it is logged.
    """
    must_warn, notes = notes is None, notes or ReadingNotes()
    with rereadable(path, reader.label) as file:

        def read() -> Iterator[Record | DatasetError]:
            for it in read_records(
                file, expect=reader.expected_names, label=reader.label, **options
            ):
                yield from [it] if isinstance(it, DatasetError) else split_record(it)

        def parse(records: Iterable[Record | DatasetError]) -> Iterator[ParsedRow | DatasetError]:
            return (it if isinstance(it, DatasetError) else reader.read(it) for it in records)

        records = read()
        if (first := next(records, None)) is None:
            raise DatasetError(f"{reader.label} is empty: it has no spans.")
        is_first_enough = reader.require_columns(chain([first], records)) == 1
        traces = _TraceFilter(lambda: parse(read()))
        # Otherwise read the file again: keeping the searched rows could hold it all in memory.
        for row in parse(chain([first], records) if is_first_enough else read()):
            if not traces.keeps(row):
                notes.left_out += 1
                continue
            if isinstance(row, ParsedRow) and notes.is_new(row.layout):
                notes.layouts.append(row.layout)
                if must_warn and (warning := notes.warning(reader.output_option)):
                    logger.warning("%s: %s", reader.label, warning)
                    must_warn = False
            yield row


class _TraceFilter:
    """Keeps one row for each answer in a trace, where a chain repeats what its model said."""

    def __init__(self, read_again: Callable[[], Iterable[ParsedRow | DatasetError]]) -> None:
        # A trace's steps come in any order, so finding its best rank takes a pass of its own.
        self._best_ranks = cache(lambda: _best_ranks(read_again()))
        self._seen: dict[bytes, Step] = {}

    def keeps(self, row: ParsedRow | DatasetError) -> bool:
        step = _step_of(row)
        if step and step.rank is Rank.NEVER:
            return False
        if step is None or not step.trace:
            return True
        if step.rank > Rank.MODEL and step.rank != self._best_ranks().get(step.trace, Rank.ROOT):
            return False
        if isinstance(row, DatasetError) or not _has_answer(row):
            return True
        said = repr((step.trace, [(it.input, it.output) for it in row.exchanges]))
        key = hashlib.sha256(said.encode("utf-8", "replace")).digest()
        other, self._seen[key] = self._seen.get(key), step
        # Two instrumentations of one call overlap in time. A call that was made again does not.
        return other is None or "" < other.end <= step.start or "" < step.end <= other.start


def _step_of(row: ParsedRow | DatasetError) -> Step | None:
    return row.step if isinstance(row, ParsedRow | FailedCallError) else None


def _has_answer(row: ParsedRow) -> bool:
    return any(exchange.output for exchange in row.exchanges)


def _best_ranks(rows: Iterable[ParsedRow | DatasetError]) -> dict[str, Rank]:
    """For each trace, the rank of the steps that best show what became of its question."""
    best: dict[str, tuple[bool, bool, Rank]] = {}
    for row in rows:
        if (step := _step_of(row)) and (isinstance(row, DatasetError) or _has_answer(row)):
            # If the call failed, an inner step's output is only what led up to it.
            merit = (step.rank > Rank.ROOT, isinstance(row, DatasetError), step.rank)
            best[step.trace] = min(merit, best.get(step.trace, merit))
    return {trace: rank for trace, (*_, rank) in best.items()}


def read_all_rows(path: FilePath, reader: RowReader, **options: Any) -> list[ParsedRow]:
    """Like `read_rows`, but the first bad row raises its error."""
    rows = []
    for row in read_rows(path, reader, **options):
        if isinstance(row, DatasetError):
            raise row
        rows.append(row)
    return rows


def read_records(
    path: FilePath,
    *,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    expect: Iterable[str] = (),
    label: str | None = None,
) -> Iterator[Record | DatasetError]:
    """Stream a file's rows as `Record` objects, whatever its columns mean.

    `expect` names some columns, which helps to find the header below a title. The other arguments
    and the errors are those of `read_cases`.
    """
    label = label or os.fspath(path)
    format = format_of(path, format)
    is_empty = True
    with rereadable(path, label) as file, _reading_errors(label):
        source = SourceFile(file, label, encoding, frozenset(map(column_key, expect)))
        for record in _read_format(source, format, sheet):
            is_empty = False
            yield record
    if is_empty:
        raise DatasetError(f"{label} is empty: it has no rows of data.")


@contextmanager
def rereadable(path: FilePath, label: str) -> Iterator[Path]:
    """The file's path, or a temporary copy's if it is a pipe."""
    file = Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises on "~name.csv"
    with ExitStack() as stack:
        with _reading_errors(label):
            if file.is_dir():
                raise DatasetError(f"{label} is a folder. Name a file in it.")
            if file.is_fifo():
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="biaseval-"))
                with file.open("rb") as pipe, (file := Path(folder, file.name)).open("wb") as copy:
                    shutil.copyfileobj(pipe, copy)
        yield file


@contextmanager
def _reading_errors(label: str) -> Iterator[None]:
    """Turn an `OSError` into a `DatasetError`. The block must only read the file."""
    try:
        yield
    except OSError as error:
        raise DatasetError(f"{label} can't be read: {error.strerror or error}.") from None


def _read_format(
    source: SourceFile, format: str | None, sheet: str | int | None
) -> Iterator[Record | DatasetError]:
    with source.path.open("rb") as file:
        start = file.read(8)
    if not start:
        return iter(())
    if start.startswith(_COMPRESSED):
        raise DatasetError(f"{source.label} is compressed. Unpack it first.")
    format = next((name for mark, name in _SIGNATURES.items() if start.startswith(mark)), format)
    if start.startswith(b"PK") and format == "xlsx" and sheet is None and is_inspect_log(source):
        return read_inspect_log(source)
    if format == "xlsx":
        return read_workbook(source, sheet)
    if sheet is not None:
        raise DatasetError(f"{source.label} is not a workbook, so it has no sheet {sheet!r}.")
    if format == "parquet":
        return read_parquet(source)
    text = with_encoding(source)
    if format in ("json", "jsonl") or (format is None and looks_like_json(text.head())):
        return read_json(text, format)
    return read_delimited(text, format)
