"""`evaluate` for a Ray dataset: the driver hands batches to actors, and each has one runner."""

import logging
import math
import os
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import pyarrow
import ray  # it loads ray.data on first use, which spares each actor a slow import

from biaseval._runner.evaluate import with_warnings
from biaseval._runner.recording import RunOptions
from biaseval._runner.runner import DEFAULT_CONCURRENCY, Job, Runner, checked_metrics, jobs_for
from biaseval._util.event_loop import run_sync
from biaseval._util.redaction import redact
from biaseval._util.text import shorten
from biaseval._util.validation import Count, checked
from biaseval.errors import ConfigurationError, InputError
from biaseval.integrations.ray._batches import RowBatch, batches_of, ordered_blocks
from biaseval.integrations.ray._run import RayRows, RayRun
from biaseval.metric import Metric
from biaseval.runs._rows import Row
from biaseval.runs._run import finished
from biaseval.usage import Meter, Usage

_CORES_PER_READER = 16
_RESERVATION_SECONDS = 3
_NAMED_ERROR = re.compile(r"^[\w.]+(Error|Exception): .*", re.M)
_ACTOR_OPTIONS: dict[str, Any] = {
    "num_cpus": 1,
    "max_concurrency": 2,  # the second thread is for `halt`
    "max_restarts": -1,
    "max_task_retries": 2,
}


def evaluate(
    dataset: "ray.data.Dataset",
    metrics: Iterable[Metric],
    *,
    actors: int | None = None,
    concurrency: int | None = None,
    input_column: str | None = None,
    output_column: str | None = None,
    max_error_rate: float = 0,
    min_coverage: float = 0,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> RayRun:
    """Judge every row of `dataset` with every metric, as `biaseval.evaluate` does on one machine.

    Args:
        dataset: Its columns are found by name, as in a file. The others become metadata.
        metrics: Each actor gets a copy, so they must pickle.
        actors: How many processes judge, on one core each. The default is nearly every core.
        concurrency: How many cases are judged at once, by all the actors together. The default
            is 32, or 32 for each actor if every judge is local.
        input_column: The column with the user's message, if it has an unusual name.
        output_column: The column with the answer, if it has an unusual name.
        max_error_rate: The share of rows that may error in a run that passes.
        min_coverage: The share of cases that must be judged, and not skipped or errored.
        name: A name for the run, which reports show.
        labels: Notes to keep with the run, such as `{"app": "1.4"}`.

    Returns:
        The run. If it ended early it has the rows that were done, and `run.stopped` says why.

    Raises:
        ConfigurationError: A metric or an option is not valid, or the metrics can't be pickled.
        DatasetError: The first rows lack a column that is needed.
        InputError: `dataset` is not a Ray dataset.
    """
    if not isinstance(dataset, ray.data.Dataset):
        raise InputError(
            f"dataset must be a Ray dataset, not a {type(dataset).__name__}. "
            "Make one with ray.data.read_parquet or ray.data.from_items."
        )
    metrics = checked_metrics(metrics)
    info = RunOptions(
        name=name, labels=labels, max_error_rate=max_error_rate, min_coverage=min_coverage
    ).run_info(metrics)
    shares = _concurrency_shares(actors, concurrency, metrics)
    pool = JudgePool(metrics)

    # Actors on every free core would wait forever for rows that no core is left to read.
    read_first = not _has_free_cores(len(shares) + 1)
    with closing(ordered_blocks(dataset, read_first=read_first)) as blocks:
        batches = batches_of(blocks, len(shares), max(shares))
        if first := next(batches, None):
            first.check_columns(input_column, output_column)
            pool.judge(chain([first], batches), shares, input_column, output_column)

    run = finished(RayRun(pool.rows(), info), pool.stopped, pool.spent.usage)
    with_warnings(run)
    return run


def _concurrency_shares(
    actors: int | None, concurrency: int | None, metrics: Sequence[Metric]
) -> list[int]:
    """For each actor, how many cases it judges at once."""
    checked("actors", actors, Count | None)
    checked("concurrency", concurrency, Count | None)
    # A DeveloperAPI, but Ray has no other way to tell the size of the cluster.
    cores = int(ray.cluster_resources().get("CPU", 0))
    spare = max(cores - math.ceil(cores / _CORES_PER_READER), 1)
    if concurrency is None and all(metric.info.runs_in_process for metric in metrics):
        return [DEFAULT_CONCURRENCY] * (actors or spare)
    concurrency = concurrency or DEFAULT_CONCURRENCY
    actors = actors or min(spare, concurrency)
    if actors > concurrency:
        raise ConfigurationError(
            f"{actors} actors can't share a concurrency of {concurrency}. "
            "Raise concurrency, or use fewer actors."
        )
    share, rest = divmod(concurrency, actors)
    return [share + (number < rest) for number in range(actors)]


def _has_free_cores(count: int) -> bool:
    """Finds out by reserving that many cores for a moment."""
    reservation = ray.util.placement_group([{"CPU": 1}] * count)
    try:
        return bool(reservation.wait(_RESERVATION_SECONDS))
    finally:
        ray.util.remove_placement_group(reservation)


class ActorReply(NamedTuple):
    """What the driver learns from a call. The rows themselves stay in the object store."""

    rows: int = 0
    spent: Usage = Usage()
    stopped: str | None = None


class JudgePool:
    """The driver's side: gives each batch to an idle actor, and stops them all if one fails."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        try:
            self._metrics = ray.put(metrics)
        except Exception as error:  # Ray's own message prints the metrics, and any key in them
            problem = _cause(error.__cause__ or error)
            raise ConfigurationError(
                f"The metrics can't be sent to Ray's actors ({problem}). Name the judge, "
                'as in "openai/gpt-5.4", or have yours make its client on first use.'
            ) from None
        self.spent = Meter()
        self.stopped: str | None = None
        self._inputs: list[Any] = [self._metrics]
        self._busy: dict[Any, Any] = {}
        """The actor that owes each pending reply."""
        self._blocks: dict[Any, Any] = {}
        """The block of judged rows that comes with each reply, in the dataset's order."""
        self._row_counts: dict[Any, int] = {}

    def judge(self, batches: Iterator[RowBatch], shares: list[int], *columns: str | None) -> None:
        """Start an actor for each share of the concurrency, and judge until done or stopped."""
        # Idle actors are released, not killed, so that Ray can restart one to rebuild a lost block.
        actor_class: Any = ray.remote(**_ACTOR_OPTIONS)(JudgeActor)
        try:
            for share in shares:
                actor = actor_class.remote(share, *columns)
                self._busy[actor.load.remote([self._metrics])] = actor
            # Only actors that have loaded get work, so a pool larger than the cluster finishes.
            while batch := self._next_batch(batches):
                actor = self._next_idle_actor()
                if self.stopped:
                    break
                self._inputs.append(stored := ray.put(batch))
                block, reply = actor.judge.options(num_returns=2).remote([self._metrics], stored)
                self._busy[reply], self._blocks[reply] = actor, block
            del actor  # releases its core
            while any(reply in self._blocks for reply in self._busy):
                self._next_idle_actor()
        finally:
            while self._busy:  # still waiting for a core, or this is Ctrl-C
                ray.kill(self._busy.popitem()[1])

    def rows(self) -> RayRows:
        counts = {block: self._row_counts.get(reply) for reply, block in self._blocks.items()}
        return RayRows({block: count for block, count in counts.items() if count}, self._inputs)

    def _next_batch(self, batches: Iterator[RowBatch]) -> RowBatch | None:
        try:
            return next(batches, None)
        except Exception as error:  # the verdicts so far may have taken hours
            self._stop(f"The dataset could not be read to its end. {_cause(error)}")
            return None

    def _next_idle_actor(self) -> Any:
        [reply], _ = ray.wait(list(self._busy))
        actor = self._busy.pop(reply)
        try:
            self._row_counts[reply], spent, stopped = ray.get(reply)
            self.spent.add(spent)
        except ray.exceptions.RayError as error:
            stopped = f"An actor failed. See Ray's logs. {_cause(error)}"
        if stopped:
            self._stop(stopped)
        return actor

    def _stop(self, reason: str) -> None:
        if self.stopped is None:
            self.stopped = reason
            for actor in self._busy.values():
                actor.halt.remote()


class JudgeActor:
    """The actor's side: one copy of the metrics, and one runner."""

    def __init__(
        self, concurrency: int, input_column: str | None, output_column: str | None
    ) -> None:
        os.environ["OMP_NUM_THREADS"] = "1"  # other actors have the other cores
        self._runner = Runner(concurrency)
        self._columns = input_column, output_column
        self._metrics: tuple[Metric, ...] = ()
        self._halted = False

    def load(self, metrics: list[Any]) -> ActorReply:
        """Fetch the metrics, once. Their reference comes in a list, or Ray would fetch it."""
        logging.disable()  # Ray logs an error from unpickling, and it may quote a key
        try:
            self._metrics = self._metrics or ray.get(metrics[0])
        except Exception as error:
            self._runner.stopped = (
                f"An actor can't load the metrics ({_cause(error).rstrip('.')}). "
                "Every node needs the same packages, and any local judge's folder."
            )
        logging.disable(logging.NOTSET)
        return ActorReply(stopped=self._runner.stopped)

    def judge(self, metrics: list[Any], batch: RowBatch) -> tuple[Any, ActorReply]:
        """The batch's rows as an Arrow array of JSON, in order, and the reply for the driver."""
        self.load(metrics)  # Ray may have restarted this actor
        cases = list(batch.cases(*self._columns))
        rows: dict[int, str] = {}

        async def jobs() -> AsyncIterator[Job]:
            # Positions count cases and not rows, since one row can hold a chat with many answers.
            for position, (index, case) in enumerate(cases):
                if self._halted:
                    return
                for job in jobs_for(position, case, self._metrics):
                    yield replace(job, fields={"index": index})

        async def keep(job: Job, row: Row) -> None:
            rows[job.position] = row.to_json()

        self._runner.spent = Meter()
        run_sync(self._runner.run, jobs(), keep)
        block = pyarrow.array([rows[position] for position in sorted(rows)], pyarrow.large_string())
        return block, ActorReply(len(rows), self._runner.spent.usage, self._runner.stopped)

    def halt(self) -> None:
        """Make a running `judge` finish the cases that it has started, and return."""
        self._halted = True


def _cause(error: BaseException) -> str:
    """The error that Ray wrapped, which is the first one that its traceback names."""
    text = redact(str(error))
    named = _NAMED_ERROR.search(text)
    return shorten(named[0] if named else f"{type(error).__name__}: {text}", 300)
