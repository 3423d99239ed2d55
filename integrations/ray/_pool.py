"""What runs in each actor: one copy of the metrics, and one runner."""

import os
import pickle
import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow
import ray
from ray import cloudpickle
from ray.exceptions import RayError

from biaseval._runner.runner import Job, Runner, jobs_for
from biaseval._util.event_loop import run_sync
from biaseval._util.redaction import redact
from biaseval._util.text import shorten
from biaseval.errors import ConfigurationError
from biaseval.integrations.ray._batches import Batch, Columns
from biaseval.metric import Metric
from biaseval.runs._rows import Row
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


_NAMED_ERROR = re.compile(r"^[\w.]+(Error|Exception): .*", re.M)
_ACTOR_OPTIONS: dict[str, Any] = {
    "num_cpus": 1,
    "max_concurrency": 2,  # the second thread is for `halt`
    "max_restarts": -1,
    "max_task_retries": 2,
}


@dataclass(frozen=True, slots=True)
class _Call:
    actor: Any
    first: int | None = None
    """Where its batch begins. None while the actor is starting."""
    block: Any = None


class Pool:
    def __init__(self, metrics: bytes, columns: Columns, shares: Sequence[int]) -> None:
        self._arguments = [(metrics, columns, share) for share in shares]
        self._calls: dict[Any, _Call] = {}
        self._scored: dict[int, tuple[Any, int]] = {}
        self.spent = Meter()
        self.stopped: str | None = None

    @property
    def scored(self) -> list[tuple[Any, int]]:
        """Each block of scored rows and its length, in the dataset's order."""
        return [self._scored[first] for first in sorted(self._scored)]

    def score(self, batches: Iterator[Batch]) -> None:
        # Actors that finish are let go, not killed, so that Ray can revive one to rebuild a block
        # that is lost with its node.
        scorer: Any = ray.remote(**_ACTOR_OPTIONS)(Scorer)
        try:
            for arguments in self._arguments:
                actor = scorer.remote(*arguments)
                self._calls[actor.start.remote()] = _Call(actor)
            del actor
            self._share_out(batches)
            while any(call.first is not None for call in self._calls.values()):
                self._next_idle()
        finally:
            for call in self._calls.values():  # still waiting for a core, or this is Ctrl-C
                ray.kill(call.actor)
            self._calls.clear()

    def _share_out(self, batches: Iterator[Batch]) -> None:
        # Only actors that have started get work, so a pool larger than the cluster still finishes.
        while batch := self._next_batch(batches):
            actor = self._next_idle()
            if self.stopped:
                return
            call = actor.score.options(num_returns=2)
            block, report = call.remote(batch.first, batch.cuts, *batch.blocks)
            self._calls[report] = _Call(actor, batch.first, block)

    def _next_batch(self, batches: Iterator[Batch]) -> Batch | None:
        try:
            return next(batches, None)
        except Exception as error:  # the verdicts so far may have cost hours
            self._stop(f"The dataset could not be read to its end. {_cause(error)}")
            return None

    def _next_idle(self) -> Any:
        [done], _ = ray.wait(list(self._calls))
        call = self._calls.pop(done)
        try:
            report: Report = ray.get(done)
        except RayError as error:
            self._stop(f"An actor failed. See Ray's logs. {_cause(error)}")
            return call.actor
        self.spent.add(report.spent)
        if call.first is not None and report.rows:
            self._scored[call.first] = call.block, report.rows
        if report.stopped:
            self._stop(report.stopped)
        return call.actor

    def _stop(self, reason: str) -> None:
        if self.stopped is None:
            self.stopped = reason
            for call in self._calls.values():
                if call.first is not None:
                    call.actor.halt.remote()


def _cause(error: Exception) -> str:
    """The error that Ray wrapped, which is the first that its traceback names."""
    text = redact(str(error))
    named = _NAMED_ERROR.search(text)
    return shorten(named[0] if named else f"{type(error).__name__}: {text}", 300)
