"""Cuts a dataset into batches without fetching it, and reads the cases in a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow
import ray

from biaseval._files.cases import RowReader
from biaseval._files.parquet import column_values, plain_value
from biaseval._files.source import Record
from biaseval._files.tables import GOLDEN_ONLY
from biaseval.cases import LLMTestCase
from biaseval.errors import DatasetError

_LABEL = "The dataset"
_MOST_ROWS = 4096
_MOST_BYTES = 16 * 2**20
# An actor idles while a batch's last cases finish, so a batch fills its slots several times over.
_FEWEST_ROUNDS = 4
# Batches start small and grow, so that a short run is shared out and a long one has few of them.
_BATCHES_PER_ACTOR = 8


@dataclass(slots=True)
class Batch:
    """Consecutive rows, from one or more blocks."""

    first: int
    """The first row's place in the dataset."""
    blocks: list[Any] = field(default_factory=list)
    """References into Ray's object store."""
    cuts: list[range] = field(default_factory=list)
    """Which rows of each block."""


def batches_of(dataset: "ray.data.Dataset", actors: int, at_once: int) -> Iterator[Batch]:
    batch, seen = Batch(0), 0
    for bundle in dataset.iter_internal_ref_bundles():
        for block, about in zip(bundle.block_refs, bundle.metadata, strict=True):
            rest = range(about.num_rows)
            most = min(_MOST_BYTES * len(rest) // (about.size_bytes or 1), _MOST_ROWS)
            while rest:
                grown = min(batch.first // (actors * _BATCHES_PER_ACTOR), most)
                end = max(batch.first + max(grown, at_once * _FEWEST_ROUNDS), seen + 1)
                cut, rest = rest[: end - seen], rest[end - seen :]
                batch.blocks.append(block)
                batch.cuts.append(cut)
                seen += len(cut)
                if seen == end:
                    yield batch
                    batch = Batch(seen)
    if batch.blocks:
        yield batch


@dataclass(frozen=True, slots=True)
class Columns:
    """The columns that the user chose, if any."""

    input: str | None
    output: str | None

    def check(self, batch: Batch, blocks: Sequence[Any]) -> None:
        """Raise a `DatasetError` unless the batch has the columns that a run needs."""
        reader = self._reader()
        if not any(map(reader.is_enough, _records(batch.first, batch.cuts, blocks))):
            raise reader.error()

    def cases(
        self, first: int, cuts: Sequence[range], blocks: Sequence[Any]
    ) -> Iterator[tuple[int, LLMTestCase | DatasetError]]:
        """Each case, or the fault in its row, with that row's place in the dataset."""
        reader = self._reader()
        for index, record in enumerate(_records(first, cuts, blocks), first):
            row = reader.read(record)
            if isinstance(row, DatasetError):
                yield index, row
            elif row.saved_as != GOLDEN_ONLY:
                yield from ((index, case) for case in row.items(LLMTestCase))

    def _reader(self) -> RowReader:
        return RowReader(_LABEL, "output", self.input, self.output)


def _records(first: int, cuts: Sequence[range], blocks: Sequence[Any]) -> Iterator[Record]:
    rows = (row for cut, block in zip(cuts, blocks, strict=True) for row in _fields(block, cut))
    for number, fields in enumerate(rows, first + 1):
        yield Record(fields, f"{_LABEL}, row {number}")


def _fields(block: Any, cut: range) -> Iterator[dict[str, Any]]:
    """A block is an Arrow table or a pandas frame. Either gives the values that a file would."""
    if isinstance(block, pyarrow.Table):
        names = block.column_names
        columns = [column_values(column, pyarrow) for column in block[cut.start : cut.stop].columns]
    else:
        names = [str(name) for name in block.columns]
        columns = [_series_values(series) for _, series in block.iloc[cut.start : cut.stop].items()]
    return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _series_values(series: Any) -> list[Any]:
    try:
        return column_values(pyarrow.array(series), pyarrow)
    except (pyarrow.ArrowException, ValueError, TypeError, OverflowError):  # mixed types
        return [plain_value(value) for value in series.astype(object).where(series.notna(), None)]
