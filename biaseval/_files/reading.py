"""Opens a file of any supported format, and streams its cases, goldens or plain records."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from biaseval._files.cases import ParsedRow, RowReader
from biaseval._files.columns import column_key
from biaseval._files.json_files import looks_like_json, read_json
from biaseval._files.source import Record, SourceFile, format_of, with_encoding
from biaseval._files.tables import read_delimited, read_parquet, read_workbook
from biaseval._util.output_files import FilePath
from biaseval.cases import Golden, LLMTestCase
from biaseval.errors import DatasetError

_SIGNATURES = {b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx", b"PAR1\x15": "parquet"}
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")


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
    for row in read_rows(path, reader, format=format, encoding=encoding, sheet=sheet):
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
    path: FilePath, reader: RowReader, **options: Any
) -> Iterator[ParsedRow | DatasetError]:
    """The file's rows, as `reader` parses them. `options` are those of `read_records`."""
    with rereadable(path, reader.label) as file:
        read = partial(read_records, file, expect=reader.expected_names, label=reader.label)
        records = read(**options)
        first = next(records)
        is_first_enough = reader.require_columns(chain([first], records)) == 1
        # Otherwise read the file again: keeping the searched rows could hold it all in memory.
        for record in chain([first], records) if is_first_enough else read(**options):
            yield record if isinstance(record, DatasetError) else reader.read(record)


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
    """Stream a file's rows as `Record`s, whatever its columns mean.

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
