"""Excel workbooks, read as the text that a CSV export of the sheet would hold."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime, time
from itertools import chain, islice
from typing import Any

from biaseval._files.source import Record, Source, missing_extra
from biaseval._files.tables import HEADER_SEARCH_ROWS, find_header, table_records
from biaseval.errors import DatasetError

# The library holds a whole sheet in memory, blanks included, and aborts when it can't.
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 50_000_000

_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')
_DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)

_Rows = Iterator[tuple[str, list[str]]]


def read_workbook(source: Source, sheet: str | int | None) -> Iterator[Record | DatasetError]:
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise missing_extra(source.label, "xlsx") from None
    try:
        _check_size(source)
        # Given a path, the library would go by its suffix.
        with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            rows = _choose(book, source, sheet)
    except (CalamineError, *_DAMAGED_ZIP) as error:
        raise DatasetError(
            f"{source.label} can't be read as a workbook ({error}). "
            "Save it again as .xlsx with no password, or as CSV."
        ) from None
    if rows is not None:
        yield from table_records(rows, source.expected)


def _check_size(source: Source) -> None:
    if not zipfile.is_zipfile(source.path):
        return
    with zipfile.ZipFile(source.path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise DatasetError(
                f"{source.label} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes. "
                "Save the sheet as CSV."
            )
        for member in archive.infolist():
            if member.filename.startswith("xl/worksheets/") and not member.flag_bits & 1:
                with archive.open(member) as xml:
                    last = _LAST_CELL.search(xml.read(4096))
                if last and _column_number(last[1]) * int(last[2]) > MAX_SHEET_CELLS:
                    raise DatasetError(
                        f"{source.label}: a sheet reaches cell {(last[1] + last[2]).decode()}, "
                        f"past the limit of {MAX_SHEET_CELLS:,} cells. "
                        "Delete the unused rows and columns, or save the sheet as CSV."
                    )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _choose(book: Any, source: Source, sheet: str | int | None) -> _Rows | None:
    """The sheet that was named, or else the only visible one with the expected columns."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    if sheet is None:
        names = [
            it.name
            for it in book.sheets_metadata
            if it.visible == SheetVisibleEnum.Visible and it.typ == SheetTypeEnum.WorkSheet
        ]
    else:
        names = [_named(book.sheet_names, sheet, source)]
    tables, expected = {}, []
    for name in names:
        rows = _rows(book.get_sheet_by_name(name), f"{source.label}, sheet {name!r}")
        top = list(islice(rows, HEADER_SEARCH_ROWS))
        if header := find_header([cells for _, cells in top], source.expected):
            tables[name] = chain(top[header.index :], rows)
            if header.matches:
                expected.append(name)
    candidates = expected or list(tables)
    if len(candidates) > 1:
        raise DatasetError(
            f"{source.label}: the sheets {', '.join(map(repr, candidates))} could each be meant. "
            "Choose one with --sheet (sheet= in Python)."
        )
    return tables[candidates[0]] if candidates else None


def _named(names: list[str], sheet: str | int, source: Source) -> str:
    for name in names:
        if isinstance(sheet, str) and name.strip().casefold() == sheet.strip().casefold():
            return name
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise DatasetError(
        f"{source.label} has no sheet {sheet!r}. "
        f"Its sheets, counted from 1, are {', '.join(map(repr, names))}."
    )


def _rows(sheet: Any, place: str) -> _Rows:
    if sheet.start is None:  # the library panics on iterating an empty sheet
        return
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_text(value) for value in row]
        if any(map(str.strip, cells)):
            yield f"{place}, row {number}", cells


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e16 else f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)
