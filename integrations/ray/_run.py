"""A run whose rows stay in Ray's object store."""

import html
import json
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, overload

import pyarrow
import ray

from biaseval.integrations.ray._pool import ROW_COLUMN
from biaseval.results import MetricInfo
from biaseval.runs._rows import Row
from biaseval.runs._run import Run
from biaseval.runs._tally import Grouping, Tally, tally_rows

_ROWS_PER_TASK = 4096
_TASKS_AHEAD = 4096
_MOST_NOTEBOOK_ROWS = 10_000

_TEXT, _NUMBER = pyarrow.large_string(), pyarrow.float64()
_SCHEMA = pyarrow.schema(
    {
        "index": pyarrow.int64(),
        "metric": _TEXT,
        "status": _TEXT,
        "input": _TEXT,
        "output": _TEXT,
        "score": _NUMBER,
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


class ScoredRows(Sequence[Row]):
    """Fetches a block at a time."""

    def __init__(self, scored: Sequence[tuple[Any, int]]) -> None:
        self.blocks = [block for block, _ in scored]
        self._starts = [0, *accumulate(length for _, length in scored)]

    def groups(self) -> Iterator[list[Any]]:
        """The blocks, with small ones put together so that each group is worth a task."""
        first = 0
        for last, end in enumerate(self._starts[1:], 1):
            if end - self._starts[first] >= _ROWS_PER_TASK or last == len(self.blocks):
                yield self.blocks[first:last]
                first = last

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
        place = range(len(self))[index]
        number = bisect_right(self._starts, place) - 1
        return next(_rows(ray.get(self.blocks[number]).slice(place - self._starts[number], 1)))


@dataclass(frozen=True, repr=False)
class RayRun(Run):
    """A `Run` whose summaries and gates are added up on the cluster, so Ray must still be up.

    run.by("team")["sales"].flagged_share
    run.to_dataset().write_parquet("scored/")
    """

    rows: ScoredRows

    def tally(self, grouping: Grouping) -> dict[str, Tally]:
        total: dict[str, Tally] = {}
        for part in self._tallies(grouping):
            for group, tally in part.items():
                if group in total:
                    total[group].merge(tally)
                else:
                    total[group] = tally
        return total

    def to_dataset(self) -> "ray.data.Dataset":
        """The rows, in flat columns. Nothing is judged again."""
        if not self.rows:
            return ray.data.from_arrow(_SCHEMA.empty_table())
        stored = ray.data.from_arrow_refs(self.rows.blocks)
        return stored.map_batches(_flattened, batch_size=None, batch_format="pyarrow")

    def _tallies(self, grouping: Grouping) -> Iterator[dict[str, Tally]]:
        task = ray.remote(_tally)
        pending: deque[Any] = deque()
        for blocks in self.rows.groups():
            pending.append(task.remote(self.info.metrics, grouping, *blocks))
            if len(pending) > _TASKS_AHEAD:
                yield ray.get(pending.popleft())
        while pending:
            yield ray.get(pending.popleft())

    def _repr_html_(self) -> str:
        if len(self.rows) > _MOST_NOTEBOOK_ROWS:  # finding the worst would fetch them all
            return f"<pre>{html.escape(repr(self))}</pre>"
        return super()._repr_html_()


def _rows(block: Any) -> Iterator[Row]:
    return map(Row.model_validate_json, block[ROW_COLUMN].to_pylist())


def _tally(metrics: Sequence[MetricInfo], grouping: Grouping, *blocks: Any) -> dict[str, Tally]:
    return tally_rows((row for block in blocks for row in _rows(block)), metrics, grouping)


def _flattened(block: Any) -> Any:
    return pyarrow.Table.from_pylist([_flat(row) for row in _rows(block)], _SCHEMA)


def _flat(row: Row) -> dict[str, Any]:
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
