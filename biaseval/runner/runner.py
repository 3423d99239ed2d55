"""Judges a stream of jobs with bounded concurrency. One job's failure is only its own row's."""

import logging
from collections.abc import AsyncIterable, Awaitable, Callable

import anyio

from biaseval.errors import ConfigurationError, InputError, JudgeError, StoreError
from biaseval.judges.redaction import redact
from biaseval.methods.scoring import is_number
from biaseval.metric import JudgmentCache
from biaseval.results import Judgment
from biaseval.runner.budget import Budget
from biaseval.runner.jobs import Job
from biaseval.runs.rows import INPUT_FAULT, Row, Status
from biaseval.text import well_formed
from biaseval.usage import Meter, Usage

logger = logging.getLogger("biaseval")

Sink = Callable[[Job, Row], Awaitable[None]]

DEFAULT_CONCURRENCY = 32
_FREE = Usage()
_CANCELLED = "A case was cancelled while it was being judged."
_STATUSES: dict[bool | None, Status] = {True: "passed", False: "failed", None: "scored"}
# Each of these has had all its retries. Going on would spend hours to record the same outage.
_OUTAGES_BEFORE_STOP = 100


class _CountedCache:
    def __init__(self, cache: JudgmentCache) -> None:
        self._cache = cache
        self.hits = 0

    async def get(self, key: str) -> Judgment | None:
        judgment = await self._cache.get(key)
        self.hits += judgment is not None
        return judgment

    async def put(self, key: str, judgment: Judgment) -> None:
        await self._cache.put(key, judgment)


class Runner:
    """`keep_going` is for production, where a bad key or an outage must not end the judging."""

    def __init__(
        self,
        concurrency: int = DEFAULT_CONCURRENCY,
        *,
        cache: JudgmentCache | None = None,
        max_cost: float | None = None,
        keep_going: bool = False,
    ) -> None:
        check_limits(concurrency, max_cost)
        self.concurrency = concurrency
        self.spent = Meter()
        self.stopped: str | None = None
        self._cache = cache
        self._counted = _CountedCache(cache) if cache else None
        self._max_cost = max_cost
        self._keep_going = keep_going
        self._outages = 0

    @property
    def reused(self) -> int:
        return self._counted.hits if self._counted else 0

    async def run(self, jobs: AsyncIterable[Job], sink: Sink) -> None:
        """Give `sink` each row as it finishes. An error from `jobs` is raised once they have."""
        slots = anyio.Semaphore(self.concurrency, fast_acquire=True)
        budget = None if self._max_cost is None else Budget(self._max_cost)
        failure: Exception | None = None

        async def work(job: Job, estimate: Usage, reserved: float) -> None:
            used, judged = Meter(), False
            try:
                row, stop = await self._judge(job, used)
                judged = row.result is not None
                await sink(job, row)
            except StoreError as error:
                stop = str(error)
            except anyio.get_cancelled_exc_class():
                # Whoever cancelled, this row is missing, and so the run must not pass.
                self.stopped = self.stopped or _CANCELLED
                raise
            finally:
                self.spent.add(used.usage)
                if budget:
                    budget.settle(estimate, reserved, used.usage, judged)
                slots.release()
            if stop and not self._keep_going:
                self.stopped = self.stopped or stop
                group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            try:
                async for job in jobs:
                    await slots.acquire()
                    await anyio.lowlevel.checkpoint_if_cancelled()
                    estimate, reserved = _FREE, 0.0
                    if budget:
                        estimate = await estimate_job(job, self._cache)
                        if (granted := await budget.reserve(estimate)) is None:
                            self.stopped = budget.why_stopped()
                            break
                        reserved = granted
                    group.start_soon(work, job, estimate, reserved)
            except Exception as error:
                failure = error
        if failure:
            raise failure

    async def _judge(self, job: Job, used: Meter) -> tuple[Row, str | None]:
        """The row, and the reason to stop the run if there is one."""
        if job.problem:
            return _errored(job, job.problem, INPUT_FAULT), None
        if not job.case.has_output:
            return job.row("skipped"), None
        try:
            with job.scope():
                result = await job.metric.measure_case(job.case, self._counted, used)
        except InputError as error:
            return _errored(job, str(error), INPUT_FAULT), None
        except JudgeError as error:
            return _errored(job, str(error), error.kind, error.usage), self._reason_to_stop(error)
        except (ConfigurationError, StoreError) as error:
            return _errored(job, str(error), "setup"), str(error)
        except Exception as error:
            logger.debug("Unexpected error while judging", exc_info=True)
            return _errored(job, redact(f"{type(error).__name__}: {error}"), "internal"), None
        self._outages = 0
        return job.row(_STATUSES[result.success], result=result), None

    def _reason_to_stop(self, error: JudgeError) -> str | None:
        self._outages += error.kind in ("unavailable", "rate_limit")
        if self._outages >= _OUTAGES_BEFORE_STOP:
            return f"{self._outages} cases in a row could not reach the judge. {error}"
        return str(error) if error.fatal else None


def check_limits(concurrency: int, max_cost: float | None) -> None:
    if type(concurrency) is not int or concurrency < 1:
        raise ConfigurationError(f"concurrency must be a whole number from 1, not {concurrency!r}.")
    if max_cost is not None and not (is_number(max_cost) and max_cost >= 0):
        raise ConfigurationError(f"max_cost must be a number of dollars, not {max_cost!r}.")


async def estimate_job(job: Job, cache: JudgmentCache | None) -> Usage:
    try:
        return await job.metric.estimate(job.case, cache)
    except InputError:
        return _FREE


def _errored(job: Job, message: str, kind: str, usage: Usage | None = None) -> Row:
    return job.row("errored", error=well_formed(message), error_kind=kind, error_usage=usage)
