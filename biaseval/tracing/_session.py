"""The answers that a goldens loop should have had and did not, so that its run can't pass."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol, cast

from biaseval._runner.recording import Recording, RunOptions
from biaseval._runner.runner import Job
from biaseval._util.text import counted
from biaseval.cases import Golden
from biaseval.errors import ConfigurationError, StoreError
from biaseval.metric import Metric
from biaseval.runs._rows import Row
from biaseval.runs._run import Run
from biaseval.tracing._answers import Answer, Backlog, SpanJob
from biaseval.tracing._drafts import Metrics
from biaseval.tracing._faults import warn
from biaseval.tracing._sameness import is_same


class OpenCall(Protocol):
    name: str

    @property
    def owes_answer(self) -> bool: ...

    def stop_streaming(self) -> None: ...


class Losses:
    def __init__(self) -> None:
        self.open: set[OpenCall] = set()
        self.raised: set[int] = set()
        """The goldens for which a call ended in an exception and no answer."""
        self.answered: set[int] = set()

    def settle(self) -> str | None:
        """Judge the open streams on what they gave, and say what is missing."""
        if any(call.owes_answer for call in self.open.copy()):
            gc.collect()  # a cancelled LangChain run ends only when it is collected
        calls = self.open.copy()
        owing = [call.name for call in calls if call.owes_answer]
        for call in calls:
            call.stop_streaming()
        self.open.clear()
        if owing:
            return (
                f"The loop ended with {counted(len(owing), 'judged call')} still running, in "
                f"{min(owing)}. Pass tasks to dataset.evaluate(), and wait for threads in the loop."
            )
        if lost := self.raised - self.answered:
            return (
                f"The application raised, and gave no answer, for {counted(len(lost), 'golden')}. "
                f"The first was golden {min(lost) + 1:,}."
            )
        return None


_POSITIONS_PER_GOLDEN = 2**24
_NOTHING_TRACED = (
    "The loop traced nothing. Call a function that has @observe, or a chain with "
    "BiasCallbackHandler. Pass async work to dataset.evaluate(), and wrap work for other threads "
    "in biaseval.tracing.carry_trace()."
)
_NOTHING_JUDGED = (
    "The loop traced the application, but no component with a metric gave an answer. Pass "
    "metrics=[BiasMetric()] to @observe, BiasCallbackHandler or evals_iterator."
)


@dataclass(slots=True)
class Turn:
    """One golden's time in the loop. Tasks keep theirs, however far the loop has moved on."""

    session: "Session"
    index: int
    golden: Golden
    rows: Iterator[int] = field(default_factory=count)


current_turn: ContextVar[Turn | None] = ContextVar("biaseval_turn", default=None)
_open_sessions: set["Session"] = set()


def is_any_loop_open() -> bool:
    return any(session.is_open for session in _open_sessions.copy())


class Session:
    def __init__(
        self,
        goldens: Sequence[Golden],
        metrics: Metrics,
        options: RunOptions,
        around: object,
    ) -> None:
        self.around = around
        """The observed call that the loop itself is in, if any."""
        self.metrics = metrics
        """Those that score each whole trace."""
        self.traced = False
        self.losses = Losses()
        self.at_close: list[Callable[[], None]] = []
        self.backlog = Backlog()
        self.error: ConfigurationError | None = None
        self._inputs = {golden.input for golden in goldens}
        self._known = {metric.info.name: metric for metric in metrics}
        self._closed = False
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._recording = Recording(metrics, options, on_row=self._record)
        self._exits = ExitStack()
        # No bound, so that an async application is never blocked. The rows are all kept anyway.
        feeding = self._recording.feeding(sys.maxsize, on_end=self.backlog.clear)
        self._feed = Context().run(self._exits.enter_context, feeding)
        _open_sessions.add(self)

    @property
    def is_open(self) -> bool:
        return not self._closed and self._process == os.getpid()

    @property
    def is_stopped(self) -> bool:
        """Going on would run the application for nothing."""
        return bool(self.error or self._recording.stopped)

    def submit(self, turn: Turn, answer: Answer, metrics: Metrics) -> bool:
        """False if the run is over."""
        if not self.is_open:  # before the lock, which a forked child may have inherited locked
            return False
        with self._lock:
            if self._closed:
                return False
            for metric in filter(self._admit, metrics):
                self.losses.answered.add(turn.index)
                ticket = cast(int, self.backlog.add())
                position = turn.index * _POSITIONS_PER_GOLDEN + next(turn.rows)
                job = answer.job(metric, ticket, position, index=turn.index, golden=turn.golden)
                if not self._feed.put(job):
                    self.backlog.done(ticket)
        if answer.case.input != turn.golden.input and answer.case.input in self._inputs:
            warn(
                "wrong golden",
                f"{answer.span_name} was given another golden's input, but its row goes to golden "
                f"{turn.index + 1:,}. A coroutine or generator belongs to the golden at which it "
                "starts to run, and a worker to the one at which it was created. Finish each in "
                "its own turn, or pass it to dataset.evaluate().",
            )
        return True

    def close(self, stopped: str | None) -> None:
        """Take no more answers. `stopped` is why some goldens may have no rows."""
        lost = self.losses.settle()
        with self._lock:
            self._closed = True
        _open_sessions.discard(self)
        while self.at_close:
            self.at_close.pop()()
        if not (stopped or self.error or self.losses.answered):
            nothing = _NOTHING_JUDGED if self.traced else _NOTHING_TRACED
            self.error = ConfigurationError(lost or nothing)
        if reason := str(self.error or stopped or lost or ""):
            self._recording.stop(reason)

    def wait(self) -> Run:
        """Once closed, wait for the judges."""
        self._exits.close()
        return self._recording.run

    def _admit(self, metric: Metric) -> bool:
        info = metric.info
        if info.name not in self._known:
            self._known[info.name] = metric
            with suppress(StoreError):  # the row's own write will stop the run, and say why
                self._recording.add_metric(info)
        if not (is_known := is_same(self._known[info.name], metric)):
            self.error = ConfigurationError(
                f"Two different metrics are named {info.name!r}, so their scores would be mixed. "
                "Share one metric, or tell them apart with BiasMetric(name=...)."
            )
        return is_known

    def _record(self, job: Job, row: Row) -> None:
        job = cast(SpanJob, job)
        job.announce(row)
        self.backlog.done(job.ticket)
