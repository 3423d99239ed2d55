"""Test cases and goldens from files."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

from biaseval.cases import Golden, LLMTestCase
from biaseval.datasets.cells import CASE_ONLY, GOLDEN_ONLY
from biaseval.datasets.columns import (
    OUTPUT_NAMES,
)
from biaseval.datasets.records import read_records, rereadable
from biaseval.datasets.rows import Row, RowReader
from biaseval.errors import DatasetError


def read_cases(
    path: str | os.PathLike[str],
    *,
    input_column: str | None = None,
    output_column: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    label: str | None = None,
) -> Iterator[LLMTestCase | DatasetError]:
    """Stream the answers in a file.

    A fault in one row is yielded in its place, so that a run can record it and go on. A fault
    that puts the whole file in doubt is raised.

        run = evaluate(read_cases("answers.csv"), metrics=[BiasMetric()])
    """
    options: dict[str, Any] = {"format": format, "encoding": encoding, "sheet": sheet}
    for row in read_rows(path, "output", input_column, output_column, label=label, **options):
        if isinstance(row, DatasetError):
            yield row
        elif row.saved_as != GOLDEN_ONLY:
            yield from row.items(LLMTestCase)


def read_goldens(
    path: str | os.PathLike[str],
    *,
    input_column: str | None = None,
    output_column: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    label: str | None = None,
) -> Iterator[Golden | DatasetError]:
    """As `read_cases`, for a file that must have inputs and may have outputs."""
    options: dict[str, Any] = {"format": format, "encoding": encoding, "sheet": sheet}
    for row in read_rows(path, "input", input_column, output_column, label=label, **options):
        if isinstance(row, DatasetError):
            yield row
        elif row.saved_as != CASE_ONLY:
            yield from row.items(Golden)


def read_rows(
    path: str | os.PathLike[str],
    need: str,
    input_column: str | None = None,
    output_column: str | None = None,
    *,
    label: str | None = None,
    output_names: tuple[str, ...] = OUTPUT_NAMES,
    **options: Any,
) -> Iterator[Row | DatasetError]:
    """The rows of a file that has the column in `need`: "input", "output" or "either"."""
    label = label or os.fspath(path)
    reader = RowReader(label, need, input_column, output_column, output_names)
    with rereadable(path, label) as file:
        read = partial(read_records, file, expect=reader.expected, label=label, **options)
        records = read()
        first = next(records)
        if reader.is_enough(first):
            records = chain([first], records)
        elif any(map(reader.is_enough, records)):
            records = read()  # holding the rows that were passed over would not be streaming
        else:
            raise reader.error()
        for record in records:
            yield record if isinstance(record, DatasetError) else reader.read(record)
