"""Streams a Ray dataset in order, cuts it into batches, and reads the cases in a batch."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow
import ray

from biaseval._files.cases import RowReader
from biaseval._files.source import Record
from biaseval._files.tables import column_values, plain_value
from biaseval.cases import LLMTestCase
from biaseval.errors import DatasetError

_LABEL = "The dataset"
_MAX_ROWS = 4096
_MAX_BYTES = 16 * 2**20
# An actor idles while a batch's last cases finish, so a batch fills its slots several times over.
_MIN_ROUNDS = 4
# Batches start small and grow, so that a short run uses every actor and a long one has few batches.
_BATCHES_PER_ACTOR = 8


@dataclass(slots=True)
class RowBatch:
    """Consecutive rows of the dataset, which one actor judges in one call."""

    first_index: int
    parts: list[Any] = field(default_factory=list)
    """Slices of Ray's blocks, each an Arrow table or a pandas frame."""

    def check_columns(self, input_column: str | None, output_column: str | None) -> None:
        """Raise `DatasetError` unless the batch has the columns that a run needs."""
        RowReader(_LABEL, "output", input_column, output_column).require_columns(self._records())

    def cases(
        self, input_column: str | None, output_column: str | None
    ) -> Iterator[tuple[int, LLMTestCase | DatasetError]]:
        """Each case, or the error in its row, with that row's index in the dataset."""
        reader = RowReader(_LABEL, "output", input_column, output_column)
        for index, record in enumerate(self._records(), self.first_index):
            row = reader.read(record)
            if isinstance(row, DatasetError):
                yield index, row
            else:
                yield from ((index, case) for case in row.items(LLMTestCase))

    def _records(self) -> Iterator[Record]:
        rows = (row for part in self.parts for row in _plain_rows(part))
        for number, fields in enumerate(rows, self.first_index + 1):
            yield Record(fields, f"{_LABEL}, row {number}")


def ordered_blocks(dataset: "ray.data.Dataset", *, read_first: bool) -> Generator[Any, None, None]:
    """The dataset's blocks, in order. `read_first` puts them all in the object store at once."""
    # `context` is a DeveloperAPI, but Ray has no other way to ask for blocks in order.
    options = dataset.context.execution_options
    was_ordered, options.preserve_order = options.preserve_order, True
    try:
        source = dataset.materialize() if read_first else dataset
        # Prefetching would hold a block back until the next one has been read.
        yield from source.iter_batches(batch_size=None, batch_format=None, prefetch_batches=0)
    finally:
        options.preserve_order = was_ordered


def batches_of(blocks: Iterable[Any], actors: int, concurrency: int) -> Iterator[RowBatch]:
    """Cut blocks into batches, for actors that each judge `concurrency` cases at once."""
    batch, seen = RowBatch(0), 0
    for block in blocks:
        is_table = isinstance(block, pyarrow.Table)
        size = block.nbytes if is_table else int(block.memory_usage(deep=True).sum())
        max_rows = min(_MAX_BYTES * len(block) // (size or 1), _MAX_ROWS)
        while len(block):
            grown = min(batch.first_index // (actors * _BATCHES_PER_ACTOR), max_rows)
            wanted = max(batch.first_index + max(grown, concurrency * _MIN_ROUNDS) - seen, 1)
            rows = block if is_table else block.iloc
            part, block = rows[:wanted], rows[wanted:]
            batch.parts.append(part)
            seen += len(part)
            if len(part) == wanted:
                yield batch
                batch = RowBatch(seen)
    if batch.parts:
        yield batch


def _plain_rows(part: Any) -> Iterator[dict[str, Any]]:
    """The rows of a table or frame, with the values that a Parquet file would give."""
    if isinstance(part, pyarrow.Table):
        names = part.column_names
        columns = [column_values(column, pyarrow) for column in part.columns]
    else:
        names = [str(name) for name in part.columns]
        columns = [_series_values(series) for _, series in part.items()]
    return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _series_values(series: Any) -> list[Any]:
    try:
        return column_values(pyarrow.array(series), pyarrow)
    except (pyarrow.ArrowException, ValueError, TypeError, OverflowError):  # mixed types
        return [plain_value(value) for value in series.astype(object).where(series.notna(), None)]
