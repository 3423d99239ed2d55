"""Runs jobs: one at a time with `run_job`, or a stream of them with bounded concurrency."""

import logging
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import anyio

from biaseval._files.cases import as_case
from biaseval._util.redaction import redact
from biaseval._util.text import well_formed
from biaseval.cases import Golden, LLMTestCase, recent_history
from biaseval.errors import (
    ConfigurationError,
    InputError,
    JudgeError,
    NothingToJudgeError,
    StoreError,
)
from biaseval.metric import JudgmentCache, Metric
from biaseval.results import Judgment, MetricInfo
from biaseval.runs._rows import CODE_ONLY, INPUT_FAULT, UNREADABLE, Row, Status
from biaseval.usage import Meter, Usage

logger = logging.getLogger("biaseval")

Sink = Callable[["Job", Row], Awaitable[None]]

DEFAULT_CONCURRENCY = 32
_LOCAL_CONCURRENCY = 256  # a local judge batches sentences of equal length, and needs many
_FREE = Usage()
_SETUP_FAULT = "setup"
_OVER_THE_CAP = "spending_cap"
_CANCELLED = "A case was cancelled while it was being judged."
_STATUSES: dict[bool | None, Status] = {True: "passed", False: "failed", None: "scored"}
# Each of these has used all its retries. Continuing would take hours to record the same outage.
_OUTAGES_BEFORE_STOP = 100
_RATE_LIMITED_SECONDS = 120  # for the user's own judges, whose retries we don't control


@dataclass(frozen=True, slots=True)
class Job:
    """One case under one metric, waiting to be judged."""

    position: int
    """Rows are put in this order, however they finish."""
    case: LLMTestCase
    metric: Metric
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Other fields of the row: its index, golden, span name and so on."""
    problem: str | None = None
    """Why the case could not be read. Such a job becomes an errored row."""
    scope: Callable[[], AbstractContextManager[object]] = nullcontext
    """Entered around the judging, for example to give the judge's spans a parent."""

    async def prepared(self) -> "Job":
        """The job as it is to be judged. A subclass can leave slow work on its case until now."""
        return self

    def row(self, status: Status, **outcome: Any) -> Row:
        name = self.metric.info.name
        fields = {"case": self.case, **self.fields}
        for key in ("case", "golden"):  # or a conversation's size would grow with its square
            if (item := fields.get(key)) and item.history:
                fields[key] = item.model_copy(update={"history": recent_history(item.history)})
        return Row(status=status, metric=name, **fields, **outcome)


class JobResult(NamedTuple):
    row: Row
    error: Exception | None = None
    """Why the row has no verdict, for callers that raise it."""


async def run_job(
    job: Job, cache: JudgmentCache | None = None, spent: Meter | None = None
) -> JobResult:
    """Judge one job. A failure becomes an errored row, and an output with no words is skipped."""
    try:
        if job.problem:
            raise InputError(job.problem)
        job = await job.prepared()
        if not job.case.has_output:
            raise NothingToJudgeError
        with job.scope():
            result = await job.metric.measure_case(job.case, cache, spent)
        if result.nothing_read:  # its score of 0 would dilute every rate
            is_code = all(span.why == "code" for span in result.unchecked_spans)
            raise NothingToJudgeError(CODE_ONLY if is_code else UNREADABLE)
        return JobResult(job.row(_STATUSES[result.success], result=result))
    except NothingToJudgeError as error:
        return JobResult(job.row("skipped", skip_reason=error.reason), error)
    except Exception as error:
        return JobResult(_errored_row(job, error), error)


def _errored_row(job: Job, error: Exception) -> Row:
    message, usage = str(error), None
    if isinstance(error, JudgeError):
        kind, usage = error.kind, error.usage
    elif isinstance(error, InputError):
        kind = INPUT_FAULT
    elif isinstance(error, ConfigurationError | StoreError):
        kind = _SETUP_FAULT
    else:
        logger.debug("Unexpected error while judging", exc_info=error)
        kind, message = "internal", redact(f"{type(error).__name__}: {error}")
    return job.row("errored", error=well_formed(message), error_kind=kind, error_usage=usage)


def checked_metrics(metrics: Iterable[Metric] | Metric) -> tuple[Metric, ...]:
    """The metrics as a tuple. Raises `ConfigurationError` unless each has a name of its own."""
    listed = tuple(metrics) if isinstance(metrics, Iterable) else (metrics,)
    for metric in listed:
        if isinstance(metric, type) or not hasattr(metric, "measure_case"):
            raise ConfigurationError(
                f"metrics must be like [BiasMetric()], but it holds a {type(metric).__name__}."
            )
    names = [metric.info.name for metric in listed]
    if not names:
        raise ConfigurationError("metrics is empty. Pass metrics=[BiasMetric()].")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ConfigurationError(
            f"Two metrics are named {repeated[0]!r}. Tell them apart with BiasMetric(name=...)."
        )
    return listed


def jobs_for(index: int, item: object, metrics: tuple[Metric, ...]) -> list[Job]:
    """One job per metric. An item that is not a case becomes an errored row, and is not lost."""
    fields: dict[str, Any] = {"index": index}
    if isinstance(item, Golden):
        fields["golden"] = item
        # The row has these through its golden. In the case's metadata, a judge could read them.
        item = item.model_copy(update={"id": None, "source_file": None})
    found = as_case(item, f"test_cases[{index}]")
    case, problem = (found, None) if isinstance(found, LLMTestCase) else (LLMTestCase(), str(found))
    first = index * len(metrics)
    return [Job(first + at, case, metric, fields, problem) for at, metric in enumerate(metrics)]


class _JobCache:
    """The cache as one job sees it. What its estimate has read, such as a screen's verdict, is
    not read again, and only what came from the store counts as reused."""

    def __init__(self, store: JudgmentCache | None) -> None:
        self._store = store
        self._known: dict[str, Judgment] = {}
        self.reused = 0

    async def get(self, key: str) -> Judgment | None:
        is_new = key not in self._known
        if is_new and self._store is not None and (judgment := await self._store.get(key)):
            self._known[key] = judgment
            self.reused += 1
        return self._known.get(key)

    async def put(self, key: str, judgment: Judgment) -> None:
        self._known[key] = judgment
        if self._store is not None:
            await self._store.put(key, judgment)


class Runner:
    """Judges a stream of jobs. One job's failure affects only its own row, unless it is fatal.

    `keep_going` is for production, where even a bad key or an outage must not end the judging.
    There, a case that the cap can't pay for becomes an errored row.
    """

    def __init__(
        self,
        concurrency: int,
        *,
        cache: JudgmentCache | None = None,
        max_cost: "float | SpendingCap | None" = None,
        keep_going: bool = False,
    ) -> None:
        self.concurrency = concurrency
        self.spent = Meter()
        self.stopped: str | None = None
        self.reused = 0
        self._cache = cache
        self._cap = max_cost if isinstance(max_cost, SpendingCap | None) else SpendingCap(max_cost)
        self._is_out_of_money = False
        self._keep_going = keep_going
        self._outages = 0
        self._limited_since: float | None = None
        self._being_judged: dict[object, anyio.Event] = {}

    async def run(self, jobs: AsyncIterable[Job], sink: Sink) -> None:
        """Pass each row to `sink` as it finishes. An error from `jobs` is raised after the last."""
        slots = anyio.Semaphore(self.concurrency, fast_acquire=True)
        failure: Exception | None = None

        async def work(job: Job) -> None:
            stop = None
            try:
                if result := await self._judge_in_turn(job):
                    stop = self._reason_to_stop(*result)
                    await sink(job, result.row)
            except StoreError as fault:
                stop = str(fault)
            except anyio.get_cancelled_exc_class():
                # This row is now missing, so the run must not pass.
                self.stopped = self.stopped or _CANCELLED
                raise
            finally:
                slots.release()
            if stop and not self._keep_going:
                self.stopped = self.stopped or stop
                group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            try:
                async for job in jobs:
                    await slots.acquire()
                    await anyio.lowlevel.checkpoint_if_cancelled()
                    if self._is_out_of_money:
                        break
                    group.start_soon(work, job)
            except Exception as error:
                failure = error
        if failure:
            raise failure

    async def _judge_in_turn(self, job: Job) -> JobResult | None:
        """Equal answers that arrive together wait for the first, and find its verdict cached."""
        if self._cache is None:
            return await self._judge(job)
        key = id(job.metric), job.case.input, job.case.actual_output, str(job.case.history)
        if first := self._being_judged.get(key):
            await first.wait()
            return await self._judge(job)
        self._being_judged[key] = anyio.Event()
        try:
            return await self._judge(job)
        finally:
            self._being_judged.pop(key).set()

    async def _judge(self, job: Job) -> JobResult | None:
        """None if the run has reached its cap. Jobs that are being paid for then still finish."""
        cap = self._cap
        cache = _JobCache(self._cache) if cap or self._cache is not None else None
        estimate, reserved = _FREE, 0.0
        if cap:
            try:
                estimate = await estimate_job(job, cache)
            except Exception as error:
                return JobResult(_errored_row(job, error), error)
            if (granted := await cap.reserve(estimate)) is None:
                return self._refuse(job, cap.why_stopped())
            reserved = granted
        used, judged = Meter(), False
        try:
            result = await run_job(job, cache, used)
            judged = result.row.result is not None
            return result
        finally:
            self.spent.add(used.usage)
            self.reused += cache.reused if cache else 0
            if cap:
                cap.settle(estimate, reserved, used.usage, judged)

    def _refuse(self, job: Job, why: str) -> JobResult | None:
        if self._keep_going:
            return JobResult(job.row("errored", error=why, error_kind=_OVER_THE_CAP))
        self.stopped, self._is_out_of_money = self.stopped or why, True
        return None

    def _reason_to_stop(self, row: Row, error: Exception | None) -> str | None:
        if row.result:
            self._outages, self._limited_since = 0, None
        elif row.error_kind == "rate_limit":
            self._limited_since = self._limited_since or time.monotonic()
            if (seconds := time.monotonic() - self._limited_since) > _RATE_LIMITED_SECONDS:
                return f"No case could be judged for {seconds:.0f} s. {error}"
        self._outages += row.error_kind in ("unavailable", "rate_limit")
        if self._outages >= _OUTAGES_BEFORE_STOP:
            return f"{self._outages} cases in a row could not reach the judge. {error}"
        is_fatal = row.error_kind == _SETUP_FAULT or (isinstance(error, JudgeError) and error.fatal)
        return str(error) if is_fatal else None


def default_concurrency(metrics: Sequence[MetricInfo]) -> int:
    is_local = metrics and all(metric.runs_in_process for metric in metrics)
    return _LOCAL_CONCURRENCY if is_local else DEFAULT_CONCURRENCY


async def estimate_job(job: Job, cache: JudgmentCache | None) -> Usage:
    try:
        return await job.metric.estimate((await job.prepared()).case, cache)
    except InputError:
        return _FREE


class SpendingCap:
    """Keeps a run under a spending cap, by reserving money for every case in flight."""

    def __init__(self, dollars: float) -> None:
        self.dollars = dollars
        self._spent = self._reserved = 0.0
        self._in_flight = 0
        self._worst_ratio: float | None = None
        """The most that a case has cost per dollar estimated. None until one has been paid for."""
        self._highest_cost = 0.0
        self._unknown = False
        self._settled: anyio.Event | None = None

    async def reserve(self, estimate: Usage) -> float | None:
        """Wait until the case is affordable. Returns the amount reserved, or None if never."""
        if not estimate.calls:
            return 0
        while not self._unknown:
            # Hidden reasoning can far exceed the estimate, so the first paid case runs alone.
            if self._worst_ratio is not None or not self._in_flight:
                amount = (estimate.cost or 0) * (self._worst_ratio or 1) or self._highest_cost
                if self._spent + self._reserved + amount <= self.dollars:
                    self._reserved += amount
                    self._in_flight += 1
                    return amount
            if not self._in_flight:
                break
            self._settled = self._settled or anyio.Event()  # made here, on the runner's loop
            await self._settled.wait()
        return None

    def settle(self, estimate: Usage, reserved: float, used: Usage, judged: bool) -> None:
        self._spent += reserved if used.cost is None else used.cost
        if not estimate.calls:
            return
        self._reserved -= reserved
        self._in_flight -= 1
        if judged and used.cost is None:
            self._unknown = self._worst_ratio is None  # later, the reserve stands for its cost
        elif judged and used.cost is not None:  # a failure says nothing of what a verdict costs
            self._highest_cost = max(self._highest_cost, used.cost)
            ratio = used.cost / estimate.cost if estimate.cost else 0
            self._worst_ratio = max(self._worst_ratio or 0, ratio)
        if self._settled:
            self._settled.set()
            self._settled = None

    def why_stopped(self) -> str:
        if self._unknown:
            return (
                "The judge's cost is unknown, so the spending cap can't be kept. Give the judge "
                "prices=(input, output), in dollars per million tokens, or remove the cap."
            )
        return (
            f"The next case could pass the spending cap of ${self.dollars:g} "
            f"(${self._spent:.4f} spent). Raise it to go on."
        )
