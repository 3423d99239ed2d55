"""`evaluate`: many cases through the runner, into a `Run`."""

import logging
import warnings
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator, Mapping, Sized
from contextlib import aclosing
from os import PathLike
from typing import Any

from pydantic import BaseModel

from biaseval.errors import InputError
from biaseval.judges.resolve import all_local
from biaseval.portal import run_sync
from biaseval.runner.jobs import Job, Metric, checked_metrics, jobs_for
from biaseval.runner.recording import Recording, checked_error_rate
from biaseval.runner.runner import DEFAULT_CONCURRENCY, check_limits, estimate_job
from biaseval.runner.sampling import Sampler
from biaseval.runs.run import Run, RunInfo
from biaseval.store import Store, StorePath
from biaseval.text import counted
from biaseval.usage import Meter, Usage

logger = logging.getLogger("biaseval")

# A local judge batches sentences of equal length, and 32 cases hold too few of those.
_LOCAL_CONCURRENCY = 256


class FlakyFailureWarning(UserWarning):
    """A flaky metric or case failed, which fails no test."""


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
        cases = self._sampler.expected(len(test_cases) if isinstance(test_cases, Sized) else count)
        self._total = cases and cases * len(self._metrics)

    def recording(
        self, max_error_rate: float, name: str | None, source: str | None = None, **options: Any
    ) -> Recording:
        check_limits(options["concurrency"], options["max_cost"])  # before a store is made
        info = RunInfo(
            name=name,
            source=source,
            metrics=tuple(metric.info for metric in self._metrics),
            max_error_rate=checked_error_rate(max_error_rate),
        )
        if options["concurrency"] == DEFAULT_CONCURRENCY and all_local(info.metrics):
            options["concurrency"] = _LOCAL_CONCURRENCY
        return Recording(info, total=self._total, **options)

    def run(self, recording: Recording) -> Run:
        # The cases are drawn in the caller's thread: a generator may block, or hold a cursor.
        with recording.feeding() as feed:
            for job in self._jobs():
                if not feed.put(job):
                    break
        return recording.run

    async def a_run(self, recording: Recording) -> Run:
        async with aclosing(self._a_jobs()) as jobs:
            await recording.consume(jobs)
        return recording.run

    def estimate(self, store: Store | None) -> tuple[int, Usage]:
        """How many rows there would be, and roughly what those not in `store` would cost."""
        meter, rows = Meter(), 0
        for job in self._jobs():
            meter.add(run_sync(estimate_job, job, store))
            rows += 1
        return rows, meter.usage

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
    concurrency: int = DEFAULT_CONCURRENCY,
    store: Store | StorePath | None = None,
    max_error_rate: float = 0,
    sample: float | None = None,
    seed: int = 0,
    max_cost: float | None = None,
    name: str | None = None,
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
        test_cases: Any iterable of `LLMTestCase`s, or of dicts of their fields. It is streamed.
        metrics: Each needs a name of its own.
        concurrency: How many cases are judged at once. With only local judges, the default
            widens to 256, so that their batches fill.
        store: A SQLite file. Rows are written as they finish, and known verdicts are reused.
        max_error_rate: The share of rows that may error in a run that passes.
        sample: Judge only this many cases, or this share of them, chosen by `seed`.
        max_cost: Stop before spending more US dollars than this.
        name: A name to find the run by in the store.
        show_progress: False hides the bar that terminals and notebooks get.
    """
    evaluation = Evaluation(test_cases, metrics, sample, seed)
    recording = evaluation.recording(
        max_error_rate,
        name,
        concurrency=concurrency,
        store=store,
        max_cost=max_cost,
        show_progress=show_progress,
    )
    return announced(evaluation.run(recording))


async def a_evaluate(
    test_cases: Iterable[object] | AsyncIterable[object],
    metrics: Iterable[Metric],
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    store: Store | StorePath | None = None,
    max_error_rate: float = 0,
    sample: float | None = None,
    seed: int = 0,
    max_cost: float | None = None,
    name: str | None = None,
    show_progress: bool = True,
) -> Run:
    """`evaluate`, for async code. The cases may be an async stream too."""
    evaluation = Evaluation(test_cases, metrics, sample, seed)
    recording = evaluation.recording(
        max_error_rate,
        name,
        concurrency=concurrency,
        store=store,
        max_cost=max_cost,
        show_progress=show_progress,
    )
    return announced(await evaluation.a_run(recording))


def estimate(
    test_cases: Iterable[object], metrics: Iterable[Metric], *, store: Store | None = None
) -> Usage:
    """Roughly the calls, tokens and cost of `evaluate`, without calling any judge."""
    return Evaluation(test_cases, metrics).estimate(store)[1]


def announced(run: Run) -> Run:
    """Speak up about what a caller who only reads `run.passed` would miss."""
    if run.stopped:
        logger.warning("The run stopped early. %s", run.stopped)
    if fallbacks := sum(summary.fallbacks for summary in run.summaries.values()):
        rows = counted(fallbacks, "row")
        logger.warning("The decision model failed for %s; see row.result.fallback.", rows)
    if flaky := sum(summary.flaky_failures for summary in run.summaries.values()):
        message = f"{counted(flaky, 'flaky row')} failed for bias. That does not fail the run."
        warnings.warn(message, FlakyFailureWarning, stacklevel=3)
    return run
