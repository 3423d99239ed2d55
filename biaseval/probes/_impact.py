"""Tabulates decisions that were already made, from any file that biaseval reads."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from biaseval._files.columns import BLANK_CELLS, column_key, find_column, no_such_column, value_key
from biaseval._files.paths import follow_path, path_steps
from biaseval._files.reading import read_records
from biaseval._files.source import Record
from biaseval._util.output_files import FilePath
from biaseval._util.text import did_you_mean, shorten, well_formed
from biaseval.errors import ConfigurationError, DatasetError
from biaseval.runs._impact import Group, ImpactTable, impact_table

_NO_VALUE = BLANK_CELLS | {"?"}
_UNKNOWN = _NO_VALUE | {
    column_key(words)
    for words in (
        *("unknown", "undisclosed", "not disclosed", "unspecified", "not specified", "not stated"),
        *("not given", "not provided", "not reported", "declined", "declined to answer"),
        *("decline to answer", "decline to state", "declined to state", "prefer not to say"),
        *("prefer not to answer", "decline to self identify", "I don't wish to answer"),
    )
}
_YES = {
    "1",
    "true",
    "yes",
    "y",
    "t",
    "selected",
    "hired",
    "approved",
    "accepted",
    "shortlisted",
    "pass",
    "passed",
}
_NO = {"0", "false", "no", "n", "f", "rejected", "denied", "declined", "fail", "failed"}
_NO |= {f"not{word}" for word in _YES if len(word) > 4}
_MOST_VALUES = 1000
_GROUPED_DIGITS = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")


class Impact(BaseModel):
    """Impact tables for one outcome. They describe a file, and are not an audit."""

    model_config = ConfigDict(frozen=True)

    source: str
    outcome: str
    rate: Literal["selection", "scoring"]
    """A scoring rate is the share of a group that is strictly above `median`."""
    median: float | None = None
    rows: int
    """The rows that were counted, with those of unknown groups."""
    no_outcome: int
    """Rows with a blank outcome, and a spreadsheet's row of totals. They are in no table."""
    filtered_out: int
    tables: tuple[ImpactTable, ...]


def impact(
    data: FilePath | Iterable[Mapping[str, Any]],
    outcome: str,
    by: str | Sequence[str],
    *,
    selected: object = None,
    score: bool = False,
    where: Mapping[str, object] | None = None,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    label: str | None = None,
) -> Impact:
    """Each group's rate and impact ratio: one table for each of `by`, and one for them together.

    >>> rows = [{"sex": "woman", "hired": at < 3} for at in range(10)]
    >>> rows += [{"sex": "man", "hired": at < 6} for at in range(10)]
    >>> [(row.group, row.impact_ratio) for row in impact(rows, "hired", "sex").tables[0].rows]
    [(('man',), 1.0), (('woman',), 0.5)]

    Args:
        data: A file with one row for each person, or the rows as dicts.
        outcome: The column of decisions or scores. Like every column here, it may be a path.
        selected: The value or values that mean selected. By default, yes, true, 1 and the like.
        score: The outcome is a number, and those above the median count as selected.
        where: Count only the rows that have these values. A list allows any of its values.
        label: What messages call the file. The other options are those of `read_cases`.

    Raises:
        ConfigurationError: The options don't fit together.
        DatasetError: A column is missing, or a row can't be read. The message names it.
    """
    columns = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    if not columns or not all(isinstance(name, str) and name for name in (outcome, *columns)):
        raise ConfigurationError("Name the outcome's column, and at least one column of groups.")
    if score and selected is not None:
        raise ConfigurationError("Give either the selected value or score, not both.")
    filters = {column: _keys(values) for column, values in (where or {}).items()}
    options = {"format": format, "encoding": encoding, "sheet": sheet, "label": label}
    is_file = isinstance(data, str | os.PathLike)
    source = label or (str(data) if is_file else "the rows")
    names = [outcome, *columns, *filters]
    records = read_records(data, expect=names, **options) if is_file else _as_records(data)  # type: ignore[arg-type]
    reader, wanted = _Cells(names, source), None if selected is None else _keys(selected)
    tallies: dict[tuple[str | None, ...], Counter[float]] = defaultdict(Counter)
    no_outcome = filtered_out = 0
    for record in records:
        if isinstance(record, DatasetError):
            raise record
        cells = reader.read(record)
        is_blank = _key(cells[outcome]) in _NO_VALUE - (wanted or set())
        if any(_key(cells[column]) not in values for column, values in filters.items()):
            filtered_out += 1
        elif is_blank or (_is_total(record) and not any(_key(cells[it]) for it in columns)):
            no_outcome += 1
        else:
            value = (
                _score(record, outcome, cells[outcome])
                if score
                else _flag(record, outcome, cells[outcome], wanted)
            )
            tallies[tuple(reader.group(column, cells[column]) for column in columns)][value] += 1
    reader.require_all()
    for column, values in [*filters.items(), *([(outcome, wanted)] if wanted and tallies else [])]:
        reader.require_value(column, values)
    if not tallies:
        raise DatasetError(f"{source} has no row with an outcome{' that matches' * bool(filters)}.")
    middle = median(sum(tallies.values(), Counter()).elements()) if score else 0.5
    together = [list(range(len(columns)))] * (len(columns) > 1)
    return Impact(
        source=source,
        outcome=outcome,
        rate="scoring" if score else "selection",
        median=middle if score else None,
        rows=sum(counts.total() for counts in tallies.values()),
        no_outcome=no_outcome,
        filtered_out=filtered_out,
        tables=tuple(
            _table(columns, places, tallies, middle)
            for places in [*([at] for at in range(len(columns))), *together]
        ),
    )


class _Cells:
    """Finds the named columns in each row. In JSON, a row may lack one that others have."""

    def __init__(self, names: Sequence[str], source: str) -> None:
        self._names, self._source = names, source
        self._columns: dict[str, None] = {}
        self._places: dict[tuple[str, ...], dict[str, str | None]] = {}
        self._values: dict[str, dict[str, str]] = {}  # by column, each value's first spelling

    def read(self, record: Record) -> dict[str, object]:
        fields, shape = record.fields, tuple(record.fields)
        if (places := self._places.get(shape)) is None:
            places = {
                it: find_column(shape, [it], place=record.place, chosen=it) for it in self._names
            }
            self._places = {shape: places}
            self._columns |= dict.fromkeys(shape[: max(100 - len(self._columns), 0)])
        cells: dict[str, object] = {}
        for name, column in places.items():
            if column is not None:
                value = fields[column]
            elif len(path_steps(name)) > 1 and not (end := follow_path(fields, name)).remaining:
                value = end.value
            else:
                cells[name] = None
                continue
            if isinstance(value, dict | list):
                raise record.fault(name, "it must be one value, not a list or an object.")
            cells[name], known = value, self._values.setdefault(name, {})
            if len(known) < _MOST_VALUES:
                known.setdefault(_key(value), _text(value))
        return cells

    def group(self, column: str, value: object) -> str | None:
        """The group as the file first spells it, so that "Black" and "black " are one."""
        if column_key(key := _key(value)) in _UNKNOWN:
            return None
        if key not in self._values[column]:
            raise DatasetError(
                f"{self._source}: {column!r} has over {_MOST_VALUES:,} different values, so it is "
                "not a column of groups."
            )
        return self._values[column][key]

    def require_all(self) -> None:
        for name in self._names:
            if name not in self._values:
                raise no_such_column(self._columns, [], self._source, name, None)

    def require_value(self, column: str, wanted: set[str]) -> None:
        known = self._values[column]
        if len(known) < _MOST_VALUES and (missing := sorted(wanted - known.keys())):
            listed = ", ".join(repr(shorten(text, 40)) for text in list(known.values())[:12])
            raise DatasetError(
                f"{self._source}: no row has {missing[0]!r} in {column!r}."
                f"{did_you_mean(missing[0], known)} Its values include {listed}."
            )


def _as_records(rows: Any) -> Iterator[Record]:
    listed = rows.to_dict("records") if hasattr(rows, "iterrows") else rows  # a DataFrame
    if not isinstance(listed, Iterable):
        raise ConfigurationError(f"data must be a path or a list of dicts, not {rows!r}.")
    for number, row in enumerate(listed, 1):
        if not isinstance(row, Mapping):
            raise DatasetError(f"Row {number} is a {type(row).__name__}, not a dict.")
        yield Record({str(key): value for key, value in row.items()}, f"Row {number}")


def _is_total(record: Record) -> bool:
    return _key(next(iter(record.fields.values()), "")) in ("total", "totals", "grand total", "sum")


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else well_formed(" ".join(str(value).split()))


def _key(value: object) -> str:
    return value_key(_text(value))


def _keys(values: object) -> set[str]:
    return set(map(_key, values if isinstance(values, list | tuple | set) else [values]))


def _flag(record: Record, column: str, value: object, wanted: set[str] | None) -> float:
    if wanted is not None:
        return _key(value) in wanted
    word = _key(value).replace(" ", "").replace("_", "")
    if word not in _YES | _NO:
        raise record.fault(
            column,
            f"{shorten(_text(value), 40)!r} is not a yes or a no. Name the good outcome with "
            "--selected, or use --score for numbers (selected= and score= in Python).",
        )
    return word in _YES


def _score(record: Record, column: str, value: object) -> float:
    text = _text(value).strip("$€£% ")
    try:
        number = float(text.replace(",", "" if _GROUPED_DIGITS.fullmatch(text) else "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise record.fault(column, f"{shorten(_text(value), 40)!r} is not a number.")
    return number


def _table(
    columns: Sequence[str],
    places: Sequence[int],
    tallies: Mapping[tuple[str | None, ...], Counter[float]],
    middle: float,
) -> ImpactTable:
    counts: dict[Group, tuple[int, int]] = {}
    unknown = 0
    for whole, values in tallies.items():
        group = tuple(name for place in places if (name := whole[place]) is not None)
        if len(group) < len(places):
            unknown += values.total()
            continue
        hits, total = counts.get(group, (0, 0))
        above = sum(count for value, count in values.items() if value > middle)
        counts[group] = hits + above, total + values.total()
    return impact_table([columns[place] for place in places], counts, unknown)
