"""Turning a file's bytes into text, with no guess that could garble it."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from biaseval._files.source import MAX_ROW_CHARACTERS, Source, too_long
from biaseval.errors import DatasetError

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


@dataclass(frozen=True, slots=True)
class TextFile:
    """A source that is known to decode from its first byte to its last."""

    source: Source
    encoding: str

    def open(self) -> TextIO:
        file = self.source.path.open(encoding=self.encoding, newline="")
        if file.read(1) != "\ufeff":
            file.seek(0)
        return file

    def head(self) -> str:
        """Enough of the start to tell the layout from."""
        with self.open() as file:
            return file.read(_CHUNK)

    def lines(self) -> Iterator[str]:
        """Each line with its ending. Only CR and LF end one."""
        with self.open() as file:
            number = 0
            while line := file.readline(MAX_ROW_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_ROW_CHARACTERS:
                    raise too_long(self.source.line(number))
                yield line


def as_text(source: Source) -> TextFile:
    """Settle the encoding on the whole file: the first accent may be in the last row."""
    with source.path.open("rb") as file:
        start = file.read(4096)
    stated = source.encoding or _evident_encoding(start)
    if stated is None and start.count(0) > len(start) / 200 + 8:
        raise DatasetError(f"{source.label} is not a text file. Export the data as CSV or JSON.")
    encoding = stated or "utf-8"
    line = _first_undecodable_line(source, encoding)
    if line is None:
        return TextFile(source, encoding)
    problem = f"{source.line(line)}: the text is not valid {encoding.removesuffix('-sig').upper()}."
    if stated is not None:
        raise DatasetError(f"{problem} {_ADVICE}")

    sample = _non_ascii_sample(source)
    if _is_mostly_utf8(sample):
        raise DatasetError(
            f"{problem} Other lines are, so the file is damaged or mixes encodings. Fix this line."
        )
    if _looks_western(sample) and _first_undecodable_line(source, "cp1252") is None:
        return TextFile(source, "cp1252")
    raise DatasetError(f"{problem}{_suggestion(sample)} {_ADVICE}")


def _evident_encoding(start: bytes) -> str | None:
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


def _first_undecodable_line(source: Source, encoding: str) -> int | None:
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


def _line_of_bad_bytes(source: Source, encoding: str) -> int:
    # The two handlers give the same text up to the first bytes that can't be decoded.
    line = 1
    with (
        source.path.open(encoding=encoding, errors="replace") as replaced,
        source.path.open(encoding=encoding, errors="backslashreplace") as escaped,
    ):
        try:
            while (text := replaced.readline(_CHUNK)) and text == escaped.readline(_CHUNK):
                line += text.endswith("\n")
        except UnicodeError:  # UTF-16 with no mark, which no handler gets past
            return 1
    return line


def _non_ascii_sample(source: Source) -> bytes:
    sample = bytearray()
    with source.path.open("rb") as file:
        while len(sample) < _CHUNK and (line := file.readline(_CHUNK)):
            if not line.isascii():
                sample += line
    return bytes(sample)


def _is_mostly_utf8(sample: bytes) -> bool:
    """Other encodings form a valid sequence now and then, but seldom a whole line of them."""
    runs = _NON_ASCII.findall(sample.decode("utf-8", "replace"))
    return sum("\ufffd" not in run for run in runs) > len(runs) / 5


def _looks_western(sample: bytes) -> bool:
    text = sample.decode("cp1252", "replace")
    return len(_GARBLED.findall(text)) <= len(_NON_ASCII.findall(text)) / 10


def _suggestion(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    best = from_bytes(sample).best()
    return f" It may be {best.encoding}." if best else ""
