"""CSV and its relatives: finding the separator and the header, then reading strictly."""

import csv
import importlib.util
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any

from biaseval._files.decoding import TextFile
from biaseval._files.source import MAX_ROW_CHARACTERS, NotATableError, Record, too_long
from biaseval._files.tables import HEADER_SEARCH_ROWS, Header, find_header, table_records
from biaseval.errors import DatasetError

# A table of one column has no separator, so its commas are text.
_NO_SEPARATOR = "\udfff"
_FENCE = "```"
_NAME = re.compile(r"[\w#][\w.()/%#:-]*(?: [\w.()/%#-]+){0,2}")


@dataclass(frozen=True, slots=True)
class _Layout:
    separator: str
    header: Header
    rows: list[list[str]]
    """The header and the first rows under it."""
    lines_above: int
    quoted: bool = True

    @property
    def regularity(self) -> float:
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


def read_delimited(file: TextFile, format: str | None) -> Iterator[Record | DatasetError]:
    """With no `format`, the file may turn out to be prose."""
    source, head = file.source, file.head()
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
    elif layout.separator == "\t" and _quotes_are_text(file, layout):
        layout = replace(layout, quoted=False)
    rows = _rows(file, layout)
    if head.lstrip().startswith(_FENCE):  # pasted from a chat; the opening one passes for a title
        rows = (row for row in rows if row[1] != [_FENCE])
    yield from table_records(rows, source.expected)


def _layout(head: str, separator: str, expected: frozenset[str]) -> _Layout | None:
    lines = io.StringIO(head, newline="")
    reader = _private_csv().reader(lines, delimiter=separator, skipinitialspace=True)
    rows: list[list[str]] = []
    starts, read = [], 0
    for row in reader:
        if any(map(str.strip, row)):
            rows.append(row)
            starts.append(read)
        read = reader.line_num
        if len(rows) == HEADER_SEARCH_ROWS:
            break
    header = find_header(rows, expected)
    if header is None:
        return None
    return _Layout(separator, header, rows[header.index :], starts[header.index])


def _rank(layout: _Layout) -> tuple[float, ...]:
    header = layout.header
    # Two expected names are proof enough: a later row with more of them is data.
    height = -layout.lines_above if header.matches > 1 else 0
    return min(header.matches, 2), height, header.width > 1, layout.regularity, header.width


def _is_table(layout: _Layout, head: str) -> bool:
    """Prose has commas too, and may have the word "answer" between two of them."""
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


def _is_spaced(file: TextFile, layout: _Layout) -> bool:
    """Whether the file was typed with a space after each separator, in its rows as well."""
    lines = list(islice(filter(str.strip, islice(file.lines(), layout.lines_above, None)), 2))
    bare = re.compile(re.escape(layout.separator) + r'[^ "\r\n]')
    return f"{layout.separator} " in lines[0] and not any(map(bare.search, lines))


def _quotes_are_text(file: TextFile, layout: _Layout) -> bool:
    """Databases write tab-separated text with no quoting, and spreadsheets write it with."""
    width = len(layout.rows[0])
    try:
        if all(len(cells) in (0, width) for _, cells in _rows(file, layout)):
            return False
    except DatasetError:
        pass  # reading raises it again, unless every line is a whole row without quoting
    lines = filter(str.strip, islice(file.lines(), layout.lines_above, None))
    return all(line.count("\t") == width - 1 for line in lines)


def _rows(file: TextFile, layout: _Layout) -> Iterator[tuple[str, list[str]]]:
    parser, source = _private_csv(), file.source
    reader = parser.reader(
        islice(file.lines(), layout.lines_above, None),
        delimiter=layout.separator,
        quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
        skipinitialspace=_is_spaced(file, layout),
        strict=True,  # or one stray quote would swallow the rows after it
    )
    start = first = layout.lines_above + 1
    try:
        for cells in reader:
            yield source.line(start), cells
            start = first + reader.line_num
    except parser.Error as error:
        if "field limit" in str(error):
            raise too_long(source.line(start)) from None
        raise _quoting_error(file, layout, start, layout.lines_above + reader.line_num) from None


def _quoting_error(file: TextFile, layout: _Layout, start: int, end: int) -> DatasetError:
    text = "".join(islice(file.lines(), start - 1, end))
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
        f"{file.source.line(start)}, column {column}: {cause}. "
        'Put quotes around the whole cell, and write each quote inside it as "".'
    )
