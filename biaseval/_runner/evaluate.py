"""`evaluate`: the way into the runner from Python."""

import heapq
import logging
import random
import warnings
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator, Mapping, Sized
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, Field

from biaseval._runner.recording import Recording, RunOptions
from biaseval._runner.runner import (
    Job,
    checked_metrics,
    default_concurrency,
    estimate_job,
    jobs_for,
)
from biaseval._util.batches import batched
from biaseval._util.event_loop import gather, run_sync
from biaseval._util.text import counted
from biaseval._util.validation import Count, Number, checked
from biaseval.errors import FlakyFailureWarning, InputError
from biaseval.metric import Metric
from biaseval.runs._run import R, Run
from biaseval.store import Store, StorePath
from biaseval.usage import Meter, Usage

T = TypeVar("T")
_SampleSize = Annotated[
    Count | Annotated[Number, Field(gt=0, le=1)], "a number of cases, or a share between 0 and 1"
]


logger = logging.getLogger("biaseval")


class Evaluation:
    """Which cases to judge, and with which metrics."""

    def __init__(
        self,
        test_cases: Any,
        metrics: Iterable[Metric],
        sample: float | None = None,
        seed: int = 0,
        count: int | None = None,
    ) -> None:
        single = isinstance(test_cases, str | bytes | PathLike | Mapping | BaseModel)
        if single or not isinstance(test_cases, Iterable | AsyncIterable):
            raise InputError(
                f"test_cases must be a list or stream of cases, not a {type(test_cases).__name__}. "
                "For a file, pass EvaluationDataset.load(path)."
            )
        self._cases = test_cases
        self._metrics = checked_metrics(metrics)
        self._sampler: Sampler[object] = Sampler(sample, seed)
        count = len(test_cases) if isinstance(test_cases, Sized) else count
        cases = self._sampler.expected(count)
        self._total = cases and cases * len(self._metrics)
        self._is_sample = sample is not None and (cases is None or cases != count)

    def run(self, options: RunOptions) -> Run:
        recording = self._recording(options)
        # The cases are read in the caller's thread: a generator may block, or hold a cursor.
        with recording.feeding() as feed:
            for job in self._jobs():
                if not feed.put(job):
                    break
        return recording.run

    async def a_run(self, options: RunOptions) -> Run:
        recording = self._recording(options)
        async with aclosing(self._a_jobs()) as jobs:
            await recording.consume(jobs)
        return recording.run

    def estimate(self, store: Store | None) -> tuple[int, Usage]:
        """How many rows there would be, and roughly what those not in `store` would cost."""
        meter, rows = Meter(), 0
        at_once = default_concurrency([metric.info for metric in self._metrics])
        for jobs in batched(self._jobs(), at_once):  # so that a screen can use every core
            estimates = [partial(estimate_job, job, store) for job in jobs]
            meter.add(Usage.total(run_sync(partial(gather, estimates, at_once=at_once))))
            rows += len(jobs)
        return rows, meter.usage

    def _recording(self, options: RunOptions) -> Recording:
        options = replace(options, is_sample=self._is_sample)
        return Recording(self._metrics, options, total=self._total)

    def _jobs(self) -> Iterator[Job]:
        if not isinstance(self._cases, Iterable):
            raise InputError("test_cases is an async stream. Await a_evaluate for it.")
        for index, item in self._sampler.over(self._cases):
            yield from jobs_for(index, item, self._metrics)

    async def _a_jobs(self) -> AsyncGenerator[Job, None]:
        if isinstance(self._cases, Iterable):
            for job in self._jobs():
                yield job
            return
        async for offered in self._cases:
            for index, item in self._sampler.offer(offered):
                for job in jobs_for(index, item, self._metrics):
                    yield job
        for index, item in self._sampler.rest():
            for job in jobs_for(index, item, self._metrics):
                yield job


def evaluate(
    test_cases: Iterable[object],
    metrics: Iterable[Metric],
    *,
    concurrency: int | None = None,
    store: Store | StorePath | None = None,
    max_error_rate: float = 0,
    min_coverage: float = 0,
    sample: float | None = None,
    seed: int = 0,
    max_cost: float | None = None,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
    show_progress: bool = True,
) -> Run:
    """Judge every case with every metric.

    A bad case or a judge's failure becomes an errored row. A bad key, an empty quota or the
    spending cap ends the run early: it is returned with what is done, and `run.stopped` says why.

    >>> from biaseval import BiasMetric, LLMTestCase
    >>> from biaseval.testing import ScriptedJudge
    >>> metric = BiasMetric(ScriptedJudge({"too old": "age"}))
    >>> answers = ["She is too old.", "She starts on Monday."]
    >>> run = evaluate((LLMTestCase(actual_output=text) for text in answers), [metric])
    >>> [row.status for row in run.rows], run.summary.mean, run.passed
    (['failed', 'passed'], 0.5, False)

    Args:
        test_cases: Any iterable of cases, or of dicts of their fields. It is streamed.
        metrics: Each needs a name of its own.
        concurrency: How many cases are judged at once. The default is 32, or 256 if every judge
            is local, so that their batches fill.
        store: A SQLite file. Rows are written as they finish, and known verdicts are reused.
        max_error_rate: The share of rows that may error in a run that passes.
        min_coverage: The share of cases that must be judged, and not skipped or errored.
        sample: Judge only this many cases, or this share of them, chosen by `seed`.
        max_cost: Stop before spending more US dollars than this.
        name: A name to find the run by in the store.
        labels: Notes to keep with the run, such as `{"app": "1.4"}`.
        show_progress: False hides the bar that terminals and notebooks get.

    Returns:
        The run, with one row per case and metric.

    Raises:
        ConfigurationError: A metric or an option is not valid.
        InputError: `test_cases` is not an iterable of cases.
    """
    evaluation = Evaluation(test_cases, metrics, sample, seed)
    options = RunOptions(
        max_error_rate=max_error_rate,
        min_coverage=min_coverage,
        name=name,
        labels=labels,
        concurrency=concurrency,
        store=store,
        max_cost=max_cost,
        show_progress=show_progress,
    )
    return with_warnings(evaluation.run(options))


async def a_evaluate(
    test_cases: Iterable[object] | AsyncIterable[object],
    metrics: Iterable[Metric],
    *,
    concurrency: int | None = None,
    store: Store | StorePath | None = None,
    max_error_rate: float = 0,
    min_coverage: float = 0,
    sample: float | None = None,
    seed: int = 0,
    max_cost: float | None = None,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
    show_progress: bool = True,
) -> Run:
    """`evaluate`, for async code. The cases may be an async stream too."""
    evaluation = Evaluation(test_cases, metrics, sample, seed)
    options = RunOptions(
        max_error_rate=max_error_rate,
        min_coverage=min_coverage,
        name=name,
        labels=labels,
        concurrency=concurrency,
        store=store,
        max_cost=max_cost,
        show_progress=show_progress,
    )
    return with_warnings(await evaluation.a_run(options))


def with_warnings(run: R) -> R:
    """Warn of what a caller who only reads `run.passed` would miss, and return the run."""
    if run.stopped:
        logger.warning("The run stopped early. %s", run.stopped)
    if fallbacks := sum(summary.fallbacks for summary in run.summaries.values()):
        rows = counted(fallbacks, "row")
        logger.warning("The decision model failed for %s; see row.result.fallback.", rows)
    if flaky := sum(summary.flaky_failures for summary in run.summaries.values()):
        message = f"{counted(flaky, 'flaky row')} failed for bias. That does not fail the run."
        warnings.warn(message, FlakyFailureWarning, stacklevel=3)
    return run


class Sampler(Generic[T]):
    """Takes `size` items from a stream, or that share if it is below 1. None takes them all.

    Items keep their order and their index. With one seed, a larger sample includes a smaller one.
    """

    def __init__(self, size: float | None, seed: int = 0) -> None:
        self._size = checked("sample", size, _SampleSize | None)
        self._random = random.Random(seed)
        self._seen = 0
        self._held: list[tuple[float, int, T]] = []

    def expected(self, total: int | None) -> int | None:
        if total is None or self._size is None:
            return total
        return min(self._size, total) if isinstance(self._size, int) else None

    def offer(self, item: T) -> Iterable[tuple[int, T]]:
        """Take in one item, and return the items that are already known to be in the sample."""
        index, self._seen = self._seen, self._seen + 1
        if self._size is None:
            return [(index, item)]
        draw = self._random.random()
        if not isinstance(self._size, int):
            return [(index, item)] if draw < self._size else []
        add = heapq.heappush if len(self._held) < self._size else heapq.heappushpop
        add(self._held, (-draw, index, item))
        return []

    def rest(self) -> Iterable[tuple[int, T]]:
        """The items that could only be chosen at the end of the stream."""
        return [(index, item) for _, index, item in sorted(self._held, key=lambda held: held[1])]

    def over(self, items: Iterable[T]) -> Iterable[tuple[int, T]]:
        for item in items:
            yield from self.offer(item)
        yield from self.rest()
