"""Reads tables: CSV and similar text files, Excel workbooks and Parquet."""

import csv
import importlib.util
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from functools import cache
from itertools import chain, islice
from typing import Any

from biaseval._files.columns import NOTES_COLUMN, column_key
from biaseval._files.saving import restore_record
from biaseval._files.source import (
    DAMAGED_ZIP,
    MAX_ROW_CHARACTERS,
    MAX_UNPACKED_BYTES,
    NotATableError,
    Record,
    SourceFile,
    too_long,
)
from biaseval._util.text import counted
from biaseval.errors import DatasetError

_HEADER_SEARCH_ROWS = 50
_PARQUET_BATCH_ROWS = 512
# A table of one column has no separator, so its commas are text.
_NO_SEPARATOR = "\udfff"
_FENCE = "```"
_NAME = re.compile(r"[\w#][\w.()/%#:-]*(?: [\w.()/%#-]+){0,2}")
# python-calamine holds a whole sheet in memory, blanks included, and aborts when it can't.
_MAX_SHEET_CELLS = 50_000_000
_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')

_PlacedRows = Iterator[tuple[str, list[str]]]
"""For each row, its place in messages and its cells."""


@dataclass(frozen=True, slots=True)
class _Header:
    index: int
    """Its position among the rows that were searched."""
    width: int
    matches: int
    """How many of its names the caller expects."""


def _find_header(rows: Sequence[Sequence[str]], expected: frozenset[str]) -> _Header | None:
    """The row that names the columns, below any title or notes. None if all are blank."""
    filled = [
        _Header(index, len(cells), sum(column_key(cell) in expected for cell in cells))
        for index, row in enumerate(rows)
        if (cells := [cell for cell in row if cell.strip()])
    ]
    if not filled:
        return None
    widths = Counter(row.width for row in filled)
    usual = max(widths, key=lambda width: (widths[width], width))
    named = [row for row in filled if row.matches]
    if not named or _is_data(named, filled, rows):
        return next(row for row in filled if row.width > usual / 2)
    # The first match wins, unless it is a title such as "Answer" over a wider header.
    first = named[0]
    for row in named[1:]:
        is_better = row.matches > first.matches or first.width == 1 < usual
        if row.width > first.width and row.width >= usual and is_better:
            return row
    return first


def _is_data(named: list[_Header], filled: list[_Header], rows: Sequence[Sequence[str]]) -> bool:
    """True if a word such as "answer" is a value, below a header that has no expected name."""
    first = named[0]
    as_wide = sum(row.index < first.index and row.width >= first.width for row in filled)
    if not as_wide or any(row.matches > 1 for row in named):
        return False
    recurs = any(rows[row.index] != rows[first.index] for row in named)
    # A title or two may be as wide as a narrow table.
    return recurs or first.width > 2 or as_wide > 3


def _table_records(rows: _PlacedRows, expected: frozenset[str]) -> Iterator[Record | DatasetError]:
    """A record for each row below the first, which is the header."""
    place, header = next(rows)
    names = _column_names(header, place, expected)
    unnamed = [name for name, cell in zip(names, header, strict=True) if not cell.strip()]
    is_saved = NOTES_COLUMN in names
    width = len(names)
    for place, cells in rows:
        if not any(map(str.strip, cells)):
            continue
        if cells[0].lstrip("\ufeff") == header[0] and cells[1:] == header[1:] and width > 1:
            continue  # exports joined end to end repeat the header
        if len(cells) > width and any(map(str.strip, cells[width:])):
            yield DatasetError(
                f"{place}, column {width + 1}: the row has {counted(len(cells), 'cell')} but the "
                f"header has {width}. Put quotes around text that holds the separator."
            )
            continue
        fields = dict(zip(names, cells + [""] * (width - len(cells)), strict=False))
        for name in unnamed:
            if not fields[name].strip():
                del fields[name]
        record = Record(fields, place, typed=False)
        yield restore_record(record) if is_saved else record


def _column_names(header: list[str], place: str, expected: frozenset[str]) -> list[str]:
    names: dict[str, int] = {}
    for number, cell in enumerate(header, 1):
        name = cell.strip().lstrip("\ufeff") or f"column {number}"
        if name in names and column_key(name) in expected:
            raise DatasetError(
                f"{place}: columns {names[name]} and {number} are both named {name!r}. Rename one."
            )
        while name in names:
            name = f"{name} (column {number})"
        names[name] = number
    return list(names)


@dataclass(frozen=True, slots=True)
class _CsvLayout:
    separator: str
    header: _Header
    rows: list[list[str]]
    """The header and the first rows under it."""
    lines_above: int
    quoted: bool = True

    @property
    def regularity(self) -> float:
        """The share of rows that have as many cells as the header."""
        rows = [row for row in self.rows if any(row)]
        return sum(len(row) == len(rows[0]) for row in rows) / len(rows)


@cache
def _private_csv() -> Any:
    """A copy of the parser whose cell size limit is not shared with the host application."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_ROW_CHARACTERS)
    return module


def read_delimited(source: SourceFile, format: str | None) -> Iterator[Record | DatasetError]:
    """The rows of a CSV file. With no `format`, raises `NotATableError` if it is plain text."""
    head = source.head()
    separators = "\t,;|" if format == "tsv" else ",;\t|"
    layouts = [found for s in separators if (found := _layout(head, s, source.expected))]
    if not layouts:
        return
    layout = max(layouts, key=_rank)
    if format is None and not _is_table(layout, head):
        raise NotATableError(
            f"{source.label} holds plain text, not a table with a header. "
            "If it is a table, name its format with --format (format= in Python)."
        )
    if len(layout.rows[0]) == 1:
        layout = replace(layout, separator=_NO_SEPARATOR)
    elif layout.separator == "\t" and _quotes_are_text(source, layout):
        layout = replace(layout, quoted=False)
    rows = _csv_rows(source, layout)
    if head.lstrip().startswith(_FENCE):  # pasted from a chat; the first fence is read as a title
        rows = (row for row in rows if row[1] != [_FENCE])
    yield from _table_records(rows, source.expected)


def _layout(head: str, separator: str, expected: frozenset[str]) -> _CsvLayout | None:
    lines = io.StringIO(head, newline="")
    reader = _private_csv().reader(lines, delimiter=separator, skipinitialspace=True)
    rows: list[list[str]] = []
    starts, read = [], 0
    for row in reader:
        if any(map(str.strip, row)):
            rows.append(row)
            starts.append(read)
        read = reader.line_num
        if len(rows) == _HEADER_SEARCH_ROWS:
            break
    header = _find_header(rows, expected)
    if header is None:
        return None
    return _CsvLayout(separator, header, rows[header.index :], starts[header.index])


def _rank(layout: _CsvLayout) -> tuple[float, ...]:
    header = layout.header
    # Two expected names identify the header. A later row with more of them is data.
    height = -layout.lines_above if header.matches > 1 else 0
    return min(header.matches, 2), height, header.width > 1, layout.regularity, header.width


def _is_table(layout: _CsvLayout, head: str) -> bool:
    """False for plain text, which has commas too, and may have "answer" between two of them."""
    header, names = layout.header, [cell.strip() for cell in layout.rows[0] if cell.strip()]
    above = "".join(islice(io.StringIO(head, newline=""), layout.lines_above))
    is_markdown = _FENCE in above or (layout.separator == "|" and not layout.rows[0][0].strip())
    if is_markdown or (header.index > 0 and layout.regularity < 0.9):
        return False  # an answer that has a table in it
    if header.matches == header.width:
        return header.width > 1 or (header.index == 0 and len(layout.rows) > 1)
    are_names = all(_NAME.fullmatch(name) and not name.endswith(".") for name in names)
    if header.width == 1 or len(layout.rows) == 1:
        return False
    if header.matches:
        return header.matches > 1 or are_names or layout.regularity == 1
    is_sentence = layout.separator in ",;" and any(" " in name for name in names)
    return are_names and not is_sentence and header.index == 0 and layout.regularity == 1


def _is_spaced(source: SourceFile, layout: _CsvLayout) -> bool:
    """Whether the file was typed with a space after each separator, in its rows as well."""
    lines = list(islice(filter(str.strip, islice(source.lines(), layout.lines_above, None)), 2))
    bare = re.compile(re.escape(layout.separator) + r'[^ "\r\n]')
    return f"{layout.separator} " in lines[0] and not any(map(bare.search, lines))


def _quotes_are_text(source: SourceFile, layout: _CsvLayout) -> bool:
    """True if a tab-separated file has no quoting. Databases write those; spreadsheets quote."""
    width = len(layout.rows[0])
    try:
        if all(len(cells) in (0, width) for _, cells in _csv_rows(source, layout)):
            return False
    except DatasetError:
        pass  # reading raises it again, unless every line is a whole row without quoting
    lines = filter(str.strip, islice(source.lines(), layout.lines_above, None))
    return all(line.count("\t") == width - 1 for line in lines)


def _csv_rows(source: SourceFile, layout: _CsvLayout) -> _PlacedRows:
    parser = _private_csv()
    reader = parser.reader(
        islice(source.lines(), layout.lines_above, None),
        delimiter=layout.separator,
        quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
        skipinitialspace=_is_spaced(source, layout),
        strict=True,  # or one stray quote would swallow the rows after it
    )
    start = first = layout.lines_above + 1
    try:
        for cells in reader:
            yield source.place(start), cells
            start = first + reader.line_num
    except parser.Error as error:
        if "field limit" in str(error):
            raise too_long(source.place(start)) from None
        raise _quoting_error(source, layout, start, layout.lines_above + reader.line_num) from None


def _quoting_error(source: SourceFile, layout: _CsvLayout, start: int, end: int) -> DatasetError:
    text = "".join(islice(source.lines(), start - 1, end))
    separator = re.escape(layout.separator)
    quoted = r' *"(?:[^"]|"")*+"'
    good_cell = re.compile(rf'(?:{quoted}|(?! *")[^{separator}\r\n]*){separator}')
    position = index = 0
    while match := good_cell.match(text, position):
        position, index = match.end(), index + 1
    names = layout.rows[0]
    column = repr(names[index].strip()) if index < len(names) else index + 1
    if not re.compile(quoted).match(text, position):
        cause = "the quote that opens this cell is never closed"
    elif start == end:
        cause = "text follows the quote that closes this cell"
    else:
        cause = f"the quote that opens this cell is unclosed, or closed too early on line {end}"
    return DatasetError(
        f"{source.place(start)}, column {column}: {cause}. "
        'Put quotes around the whole cell, and write each quote inside it as "".'
    )


def read_workbook(source: SourceFile, sheet: str | int | None) -> Iterator[Record | DatasetError]:
    """The rows of one sheet, with the text that a CSV export of it would hold."""
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise _missing_extra(source.label, "xlsx") from None
    try:
        _check_workbook_size(source)
        # Given a path, the library would choose the format by its suffix.
        with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            rows = _choose_sheet(book, source, sheet)
    except (CalamineError, *DAMAGED_ZIP) as error:
        raise DatasetError(
            f"{source.label} can't be read as a workbook ({error}). "
            "Save it again as .xlsx with no password, or as CSV."
        ) from None
    if rows is not None:
        yield from _table_records(rows, source.expected)


def _check_workbook_size(source: SourceFile) -> None:
    if not zipfile.is_zipfile(source.path):
        return
    with zipfile.ZipFile(source.path) as archive:
        if "conversations.json" in archive.namelist():
            raise DatasetError(
                f"{source.label} is a ChatGPT archive. Unpack it, and name its conversations.json."
            )
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise DatasetError(
                f"{source.label} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes. "
                "Save the sheet as CSV."
            )
        for member in archive.infolist():
            if member.filename.startswith("xl/worksheets/") and not member.flag_bits & 1:
                with archive.open(member) as xml:
                    last = _LAST_CELL.search(xml.read(4096))
                if last and _column_number(last[1]) * int(last[2]) > _MAX_SHEET_CELLS:
                    raise DatasetError(
                        f"{source.label}: a sheet reaches cell {(last[1] + last[2]).decode()}, "
                        f"past the limit of {_MAX_SHEET_CELLS:,} cells. "
                        "Delete the unused rows and columns, or save the sheet as CSV."
                    )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _choose_sheet(book: Any, source: SourceFile, sheet: str | int | None) -> _PlacedRows | None:
    """The sheet that was named, or else the only visible one with the expected columns."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    if sheet is None:
        names = [
            it.name
            for it in book.sheets_metadata
            if it.visible == SheetVisibleEnum.Visible and it.typ == SheetTypeEnum.WorkSheet
        ]
    else:
        names = [_find_sheet(book.sheet_names, sheet, source)]
    tables, expected = {}, []
    for name in names:
        cells = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = _sheet_rows(cells, f"{source.label}, sheet {name!r}")
        top = list(islice(rows, _HEADER_SEARCH_ROWS))
        if header := _find_header([cells for _, cells in top], source.expected):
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


def _find_sheet(names: list[str], sheet: str | int, source: SourceFile) -> str:
    for name in names:
        if isinstance(sheet, str) and name.strip().casefold() == sheet.strip().casefold():
            return name
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise DatasetError(
        f"{source.label} has no sheet {sheet!r}. "
        f"Its sheets, counted from 1, are {', '.join(map(repr, names))}."
    )


def _sheet_rows(sheet: Any, place: str) -> _PlacedRows:
    if sheet.start is None:  # the library panics on iterating an empty sheet
        return
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_cell_text(value) for value in row]
        if any(map(str.strip, cells)):
            yield f"{place}, row {number}", cells


def _cell_text(value: object) -> str:
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e16 else f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)


def read_parquet(source: SourceFile) -> Iterator[Record]:
    """The rows, read one batch at a time, with their values converted to JSON's types."""
    try:
        arrow, parquet = map(importlib.import_module, ("pyarrow", "pyarrow.parquet"))
    except ImportError:
        raise _missing_extra(source.label, "parquet") from None
    number = 0
    try:
        with (
            source.path.open("rb") as file,
            # Without a buffer size, a whole row group is read at once.
            parquet.ParquetFile(file, buffer_size=1 << 18, pre_buffer=False) as table,
        ):
            names = table.schema_arrow.names
            if repeated := [name for name in names if names.count(name) > 1]:
                raise DatasetError(
                    f"{source.label}: two columns are named {repeated[0]!r}. Rename one."
                )
            for batch in table.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False):
                columns = [column_values(column, arrow) for column in batch.columns]
                for row in zip(*columns, strict=True):
                    number += 1
                    place = f"{source.label}, row {number}"
                    yield Record(dict(zip(names, row, strict=True)), place)
    except DatasetError:
        raise
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DatasetError(
            f"{source.label} can't be read as Parquet ({error}). Export it again."
        ) from None


def column_values(column: Any, arrow: Any) -> list[Any]:
    """An Arrow column as plain values. `arrow` is the pyarrow module, which is optional."""
    kind = column.type
    if getattr(kind, "unit", None) == "ns":  # finer than Python's own times can hold
        column = column.cast(arrow.string())
    values: list[Any] = column.to_pylist()
    if arrow.types.is_map(kind):
        values = [pairs if pairs is None else dict(pairs) for pairs in values]
    return values if arrow.types.is_string(kind) else [plain_value(value) for value in values]


def plain_value(value: object) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {str(key): plain_value(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(inner) for inner in value]
    if isinstance(value, bytes):  # older writers store text with no annotation
        return value.decode("utf-8", "backslashreplace")
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _missing_extra(label: str, extra: str) -> DatasetError:
    return DatasetError(
        f"{label}: reading {extra} files needs an extra. Run: pip install 'biaseval[{extra}]'"
    )
