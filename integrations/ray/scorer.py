"""What runs in each actor: one copy of the metrics, and one runner."""

import os
import pickle
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow
from ray import cloudpickle

from biaseval.errors import ConfigurationError
from biaseval.integrations.ray.batches import Columns
from biaseval.judges.redaction import redact
from biaseval.portal import run_sync
from biaseval.runner.jobs import Job, Metric, jobs_for
from biaseval.runner.runner import Runner
from biaseval.runs.rows import Row
from biaseval.usage import Meter, Usage

ROW_COLUMN = "row"


def packed(metrics: Sequence[Metric]) -> bytes:
    """Pickled here, since Ray's own complaint would print the objects, and any key in them."""
    dumps: Callable[[object], bytes] = cloudpickle.dumps
    try:
        return dumps(metrics)
    except Exception as error:
        raise ConfigurationError(
            f"The metrics can't be sent to Ray's actors ({redact(str(error))}). Name the judge, "
            'as in "openai/gpt-5.4", or have yours make its client on first use.'
        ) from None


@dataclass(frozen=True, slots=True)
class Report:
    """All that the driver hears of a batch."""

    rows: int
    spent: Usage
    stopped: str | None


class Scorer:
    def __init__(self, metrics: bytes, columns: Columns, concurrency: int) -> None:
        os.environ["OMP_NUM_THREADS"] = "1"  # the actor's neighbours have the other cores
        self._packed = metrics
        self._columns = columns
        self._runner = Runner(concurrency)
        self._halted = False

    @cached_property
    def _metrics(self) -> tuple[Metric, ...]:
        return tuple(pickle.loads(self._packed))

    def start(self) -> Report:
        """Load the metrics. An error is returned, because Ray would log one that was raised."""
        try:
            self._metrics  # noqa: B018
        except Exception as error:
            problem = redact(f"{type(error).__name__}: {error}").rstrip(".")
            advice = "Every node needs the same packages, and any local judge's folder."
            return Report(0, Usage(), f"An actor can't load the metrics ({problem}). {advice}")
        return Report(0, Usage(), None)

    def score(self, first: int, cuts: Sequence[range], *blocks: Any) -> tuple[Any, Report]:
        """A block with each row as JSON, in order, and the report on it."""
        cases = list(self._columns.cases(first, cuts, blocks))
        rows: dict[int, str] = {}

        async def jobs() -> AsyncIterator[Job]:
            for place, (index, case) in enumerate(cases):
                if self._halted:
                    return
                # Positions count cases, since a chat's answers all come from one row.
                for job in jobs_for(place, case, self._metrics):
                    yield Job(job.position, job.case, job.metric, {"index": index}, job.problem)

        async def keep(job: Job, row: Row) -> None:
            rows[job.position] = row.to_json()

        self._runner.spent = Meter()
        run_sync(self._runner.run, jobs(), keep)
        column = pyarrow.array(
            [rows[position] for position in sorted(rows)], pyarrow.large_string()
        )
        report = Report(len(rows), self._runner.spent.usage, self._runner.stopped)
        return pyarrow.table({ROW_COLUMN: column}), report

    def halt(self) -> None:
        """Called beside `score`, which then finishes the cases that it has begun, and no more."""
        self._halted = True
