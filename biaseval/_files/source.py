"""The file being read: its format and encoding, the records it gives, and the limits on them."""

import codecs
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

from biaseval.errors import DatasetError

FORMATS = ("csv", "tsv", "json", "jsonl", "xlsx", "parquet")
# Room for the longest answer that can be judged, even with every character escaped.
MAX_ROW_CHARACTERS = 16_000_000
MAX_UNPACKED_BYTES = 1_000_000_000
DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)

_ALIASES = {
    "tab": "tsv",
    "ndjson": "jsonl",
    "xlsm": "xlsx",
    "xls": "xlsx",
    "ods": "xlsx",
    "pq": "parquet",
}
_CHUNK = 1 << 18
# UTF-32 comes first because its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
# What other code pages look like when read as cp1252: long runs of accented letters, or
# capitals and symbols in the middle of a word.
_GARBLED = re.compile(
    r"[^\x00-\x7f\xa0‘’“”«»–—…•]{4}|[a-z][À-ÖØ-ÞŠŒŽŸ]|[A-Za-z][¡-¬¯-³µ¶¸-º¼-¿ƒˆ˜†‡‰‚][a-z]"
)
_ADVICE = "Save it as UTF-8, or name its encoding with --encoding (encoding= in Python)."


class NotATableError(DatasetError):
    """The file's format was not given, and it holds plain text instead of rows."""


@dataclass(frozen=True, slots=True)
class Record:
    """One row of a file."""

    fields: dict[str, Any]
    place: str
    """Where the row starts, for messages: "answers.csv, line 7"."""
    typed: bool = True
    """False if every cell is text, as in CSV. Then a blank may mean no value, and "3" a number."""
    also_metadata: tuple[str, ...] = ()
    """Columns that stay in the metadata even if they fill one of a case's fields."""

    def fault(self, column: str, cause: str) -> DatasetError:
        """An error whose message names this row and `column`."""
        return DatasetError(f"{self.place}, column {column!r}: {cause}")


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A file that can be opened more than once. Call `with_encoding` before reading it as text."""

    path: Path
    label: str
    """What messages call the file."""
    encoding: str | None
    expected: frozenset[str] = frozenset()
    """The `column_key` of each column that the caller is looking for."""

    def place(self, line: int) -> str:
        return f"{self.label}, line {line}"

    def open(self) -> TextIO:
        file = self.path.open(encoding=self.encoding, newline="")
        if file.read(1) != "\ufeff":
            file.seek(0)
        return file

    def head(self) -> str:
        """The start of the text, long enough to detect the layout."""
        with self.open() as file:
            return file.read(_CHUNK)

    def lines(self) -> Iterator[str]:
        """Each line with its ending. Only CR and LF count as line endings."""
        with self.open() as file:
            number = 0
            while line := file.readline(MAX_ROW_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_ROW_CHARACTERS:
                    raise too_long(self.place(number))
                yield line


def format_of(path: str | os.PathLike[str], format: str | None) -> str | None:
    """`format` if it is given, or else the format of the path's suffix. None if that is unknown."""
    name = (format or Path(path).suffix).lower().removeprefix(".")
    name = _ALIASES.get(name, name)
    if format and name not in FORMATS:
        raise DatasetError(f"{format!r} is not a known format. Use one of {', '.join(FORMATS)}.")
    return name if name in FORMATS else None


def too_long(place: str) -> DatasetError:
    return DatasetError(
        f"{place}: the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. "
        "Shorten it, or look for a quote that is never closed."
    )


def with_encoding(source: SourceFile) -> SourceFile:
    """`source` with an encoding that decodes all of it: the first accent may be in the last row."""
    with source.path.open("rb") as file:
        start = file.read(4096)
    stated = source.encoding or _detect_unicode(start)
    if stated is None and start.count(0) > len(start) / 200 + 8:
        raise DatasetError(f"{source.label} is not a text file. Export the data as CSV or JSON.")
    encoding = stated or "utf-8"
    line = _first_undecodable_line(source, encoding)
    if line is None:
        return replace(source, encoding=encoding)
    name = encoding.removesuffix("-sig").upper()
    problem = f"{source.place(line)}: the text is not valid {name}."
    if stated is not None:
        raise DatasetError(f"{problem} {_ADVICE}")

    sample = _non_ascii_sample(source)
    if _is_mostly_utf8(sample):
        raise DatasetError(
            f"{problem} Other lines are, so the file is damaged or mixes encodings. Fix this line."
        )
    if _looks_western(sample) and _first_undecodable_line(source, "cp1252") is None:
        return replace(source, encoding="cp1252")
    from charset_normalizer import from_bytes

    guess = f" It may be {best.encoding}." if (best := from_bytes(sample).best()) else ""
    raise DatasetError(f"{problem}{guess} {_ADVICE}")


def _detect_unicode(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # Column names are nearly always ASCII, which in UTF-16 is every other byte a zero.
    even, odd = start[0:12:2], start[1:12:2]
    if len(odd) > 1 and not any(odd) and all(even):
        return "utf-16-le"
    if len(odd) > 1 and not any(even) and all(odd):
        return "utf-16-be"
    return None


def _first_undecodable_line(source: SourceFile, encoding: str) -> int | None:
    try:
        with source.path.open(encoding=encoding, newline="") as file:
            while file.read(_CHUNK):
                pass
    except LookupError:
        raise DatasetError(
            f"{source.label}: {encoding!r} is not a text encoding. Try utf-8, utf-16 or cp1252."
        ) from None
    except UnicodeError:
        return _line_of_bad_bytes(source, encoding)
    return None


def _line_of_bad_bytes(source: SourceFile, encoding: str) -> int:
    # The two handlers give the same text up to the first bytes that can't be decoded.
    line = 1
    with (
        source.path.open(encoding=encoding, errors="replace") as replaced,
        source.path.open(encoding=encoding, errors="backslashreplace") as escaped,
    ):
        try:
            while (text := replaced.readline(_CHUNK)) and text == escaped.readline(_CHUNK):
                line += text.endswith("\n")
        except UnicodeError:  # UTF-16 with no mark, which fails with any handler
            return 1
    return line


def _non_ascii_sample(source: SourceFile) -> bytes:
    sample = bytearray()
    with source.path.open("rb") as file:
        while len(sample) < _CHUNK and (line := file.readline(_CHUNK)):
            if not line.isascii():
                sample += line
    return bytes(sample)


def _is_mostly_utf8(sample: bytes) -> bool:
    """True if over a fifth of the non-ASCII runs are valid UTF-8, which is rare by chance."""
    runs = _NON_ASCII.findall(sample.decode("utf-8", "replace"))
    return sum("\ufffd" not in run for run in runs) > len(runs) / 5


def _looks_western(sample: bytes) -> bool:
    text = sample.decode("cp1252", "replace")
    return len(_GARBLED.findall(text)) <= len(_NON_ASCII.findall(text)) / 10
