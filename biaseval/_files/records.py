"""Rows from a file of any supported format, whatever its columns mean."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from biaseval._files.columns import column_key
from biaseval._files.decoding import as_text
from biaseval._files.delimited import read_delimited
from biaseval._files.json_files import looks_like_json, read_json
from biaseval._files.parquet import read_parquet
from biaseval._files.source import Record, Source
from biaseval._files.workbooks import read_workbook
from biaseval.errors import DatasetError

FORMATS = ("csv", "tsv", "json", "jsonl", "xlsx", "parquet")
_ALIASES = {
    "tab": "tsv",
    "ndjson": "jsonl",
    "xlsm": "xlsx",
    "xls": "xlsx",
    "ods": "xlsx",
    "pq": "parquet",
}
_SIGNATURES = {b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx", b"PAR1\x15": "parquet"}
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")


def read_records(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    expect: Iterable[str] = (),
    label: str | None = None,
) -> Iterator[Record | DatasetError]:
    """Stream a file's rows.

    A fault in one row is yielded in its place. One that puts the whole file in doubt is raised,
    as is a file with no rows. `expect` names columns that help to find the header under a title,
    and `label` is what messages call the file.

        for record in read_records("labels.csv", expect=["text", "label"]):
            if isinstance(record, DatasetError):
                raise record
            print(record.place, record.fields)
    """
    label = label or os.fspath(path)
    format = format_of(path, format)
    is_empty = True
    with rereadable(path, label) as file, reading_errors(label):
        source = Source(file, label, encoding, frozenset(map(column_key, expect)))
        for record in _read(source, format, sheet):
            is_empty = False
            yield record
    if is_empty:
        raise DatasetError(f"{label} is empty: it has no rows of data.")


def format_of(path: str | os.PathLike[str], format: str | None) -> str | None:
    """The format that was asked for, else the one that the suffix tells, if any."""
    name = (format or Path(path).suffix).lower().removeprefix(".")
    name = _ALIASES.get(name, name)
    if format and name not in FORMATS:
        raise DatasetError(f"{format!r} is not a known format. Use one of {', '.join(FORMATS)}.")
    return name if name in FORMATS else None


@contextmanager
def rereadable(path: str | os.PathLike[str], label: str) -> Iterator[Path]:
    """The file's path, or a temporary copy's if it is a pipe."""
    file = Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises on "~name.csv"
    with ExitStack() as stack:
        with reading_errors(label):
            if file.is_dir():
                raise DatasetError(f"{label} is a folder. Name a file in it.")
            if file.is_fifo():
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="biaseval-"))
                with file.open("rb") as pipe, (file := Path(folder, file.name)).open("wb") as copy:
                    shutil.copyfileobj(pipe, copy)
        yield file


@contextmanager
def reading_errors(label: str) -> Iterator[None]:
    """Turn the system's errors into `DatasetError`. The block must do nothing but read the file."""
    try:
        yield
    except OSError as error:
        raise DatasetError(f"{label} can't be read: {error.strerror or error}.") from None


def _read(
    source: Source, format: str | None, sheet: str | int | None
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
    text = as_text(source)
    if format in ("json", "jsonl") or (format is None and looks_like_json(text.head())):
        return read_json(text, format)
    return read_delimited(text, format)
