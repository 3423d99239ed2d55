"""A run whose rows stay in Ray's object store, and are added up and exported there."""

import html
import json
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, overload

import pyarrow
import ray

from biaseval.results import MetricInfo
from biaseval.runs._rows import Row
from biaseval.runs._run import Run
from biaseval.runs._tally import Grouping, Tally, tally_rows

_TASKS_AT_ONCE = 4096
_MAX_NOTEBOOK_ROWS = 10_000

_TEXT = pyarrow.large_string()
_SCHEMA = pyarrow.schema(
    {
        "index": pyarrow.int64(),
        "metric": _TEXT,
        "status": _TEXT,
        "input": _TEXT,
        "output": _TEXT,
        "score": pyarrow.float64(),
        "direction": _TEXT,
        "biased": pyarrow.bool_(),
        "categories": pyarrow.list_(_TEXT),
        "reason": _TEXT,
        "error": _TEXT,
        "error_kind": _TEXT,
        "metadata": _TEXT,
        "result": _TEXT,
    }
)


class RayRows(Sequence[Row]):
    """The rows of a `RayRun`, in the dataset's order. Reading them fetches one block at a time."""

    def __init__(self, lengths: Mapping[Any, int], inputs: Sequence[Any]) -> None:
        """`lengths` maps each block's reference to its number of rows."""
        self.blocks = list(lengths)
        self._starts = [0, *accumulate(lengths.values())]
        self._inputs = inputs  # Ray can rebuild a lost block only while its inputs are referenced

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Row]:
        for block in self.blocks:
            yield from _rows(ray.get(block))

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        position = range(len(self))[index]
        number = bisect_right(self._starts, position) - 1
        return next(_rows(ray.get(self.blocks[number]).slice(position - self._starts[number], 1)))


@dataclass(frozen=True, repr=False)
class RayRun(Run):
    """A `Run` whose summaries and gates are added up on the cluster, so Ray must still be up."""

    rows: RayRows

    def tally(self, grouping: Grouping) -> dict[str, Tally]:
        """Add the rows up by group, with one Ray task for each block."""
        task, metrics = ray.remote(_tally_block), self.info.metrics
        total: dict[str, Tally] = {}
        for start in range(0, len(self.rows.blocks), _TASKS_AT_ONCE):
            blocks = self.rows.blocks[start : start + _TASKS_AT_ONCE]
            for pending in [task.remote(block, metrics, grouping) for block in blocks]:
                for group, tally in ray.get(pending).items():
                    if group in total:
                        total[group].merge(tally)
                    else:
                        total[group] = tally
        return total

    def to_dataset(self) -> "ray.data.Dataset":
        """Export the rows. Nothing is judged again.

        Returns:
            A dataset with flat columns, and one row for each case and metric.
        """
        if not self.rows:
            return ray.data.from_arrow(_SCHEMA.empty_table())
        numbers = ray.data.range(len(self.rows.blocks))
        # Not `fn_args`: Ray iterates over those on the driver, which would fetch the rows.
        return numbers.map_batches(partial(_flat_tables, self.rows), batch_size=None)

    def _repr_html_(self) -> str:
        if len(self.rows) > _MAX_NOTEBOOK_ROWS:  # finding the worst rows would fetch them all
            return f"<pre>{html.escape(repr(self))}</pre>"
        return super()._repr_html_()


def _rows(block: Any) -> Iterator[Row]:
    return map(Row.model_validate_json, block.to_pylist())


def _tally_block(block: Any, metrics: Sequence[MetricInfo], grouping: Grouping) -> dict[str, Tally]:
    return tally_rows(_rows(block), metrics, grouping)


def _flat_tables(rows: RayRows, numbers: Mapping[str, Any]) -> Iterator[Any]:
    for number in numbers["id"]:
        block = ray.get(rows.blocks[number])
        yield pyarrow.Table.from_pylist([_flat_row(row) for row in _rows(block)], _SCHEMA)


def _flat_row(row: Row) -> dict[str, Any]:
    fields = dict(row) | {
        "input": row.case.input,
        "output": row.case.actual_output,
        "metadata": json.dumps(row.case.metadata, ensure_ascii=False),
    }
    if result := row.result:
        verdict = ("score", "direction", "biased", "categories", "reason")
        fields |= {name: getattr(result, name) for name in verdict}
        fields["result"] = result.model_dump_json()
    return fields
