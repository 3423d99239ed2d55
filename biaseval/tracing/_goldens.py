"""The loop of `evals_iterator`, which hands out goldens and collects the answers as a run.

A golden is an input to run the application on. The loop also records which answers went missing,
so that an incomplete run never passes.
"""

import asyncio
import atexit
import gc
import inspect
import sys
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack, closing, suppress
from contextvars import Context, copy_context
from dataclasses import replace
from typing import Any, Self, TypeVar, cast

import anyio

from biaseval._messages.conversations import conversation_fields, conversation_of
from biaseval._runner.evaluate import with_warnings
from biaseval._runner.recording import Recording, RunOptions
from biaseval._runner.runner import DEFAULT_CONCURRENCY, Job
from biaseval._util.text import counted
from biaseval.cases import Golden
from biaseval.errors import ConfigurationError, DatasetError, InputError, StoreError
from biaseval.metric import Metric
from biaseval.reports._loop_summary import print_loop_summary
from biaseval.runs._rows import Row
from biaseval.runs._run import Run
from biaseval.tracing._calls import GoldenTurn, TracedCall, current_call, current_turn, open_loops
from biaseval.tracing._options import Metrics, can_share_name, optional_metrics
from biaseval.tracing._production import Backlog, TracedAnswer, TracedJob
from biaseval.tracing._telemetry import warn

T = TypeVar("T")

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


class GoldenLoop:
    """What `dataset.evals_iterator()` returns: the goldens, for one `for` or `async for`."""

    def __init__(
        self,
        goldens: Iterable[Golden],
        metrics: Iterable[Metric] | None,
        options: RunOptions,
        show_summary: bool,
    ) -> None:
        self._source, self._goldens = goldens, tuple(goldens)
        if not self._goldens:
            raise DatasetError("The dataset has no goldens to loop over. Add some with add_golden.")
        self._metrics = optional_metrics(metrics)
        self._options = options
        self._show_summary = show_summary
        self._running: _RunningLoop | None = None
        self._run: Run | None = None
        self._by_hand: _GoldenIterator | None = None  # kept between calls of next()

    def __len__(self) -> int:
        return len(self._goldens)

    def __iter__(self) -> "_GoldenIterator":
        iterator, self._by_hand = self._by_hand, None
        if iterator is not None:
            return iterator
        if self._running or self._run:
            raise ConfigurationError("This loop has been used. Call evals_iterator() again.")
        self._running = _RunningLoop(self)
        return _GoldenIterator(self._running)

    __aiter__ = __iter__

    def __next__(self) -> Golden:
        if self._run and not self._by_hand:
            raise StopIteration
        golden = next(iterator := iter(self))
        self._by_hand = iterator
        return golden

    @property
    def result(self) -> Run:
        """The run. Reading it ends a loop that is still open, as `break` would.

        Raises:
            ConfigurationError: The loop has not started, still has tasks to wait for, or is
                running in another thread.
        """
        if running := self._running:
            running.settle()
        if self._run is None:
            raise ConfigurationError(
                "The loop has not finished, so there is no result yet. If a plain `for` started "
                "tasks in a running event loop, await them first, or use `async for`."
            )
        return self._run

    def add_task(self, work: Awaitable[T]) -> asyncio.Future[T]:
        """Have the loop's end wait for a task or a coroutine, and return it as a task.

        Raises:
            ConfigurationError: The loop is not running.
            InputError: `work` is neither a task nor a coroutine.
        """
        if self._running is None:
            raise ConfigurationError("Call dataset.evaluate inside the evals_iterator loop.")
        return self._running.tasks.add(work)


class _GoldenIterator:
    """Usually only the `for` statement holds this, so `break` or an exception deletes it at once.

    An async generator would not do: the event loop closes those later.
    """

    def __init__(self, loop: "_RunningLoop") -> None:
        self._loop = loop
        self._is_async = False

    def __iter__(self) -> Self:
        return self

    __aiter__ = __iter__

    def __next__(self) -> Golden:
        if golden := self._loop.advance():
            return golden
        self._loop.finish()
        raise StopIteration

    async def __anext__(self) -> Golden:
        self._is_async = True
        if golden := self._loop.advance():
            return golden
        await self._loop.a_finish()
        raise StopAsyncIteration

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self._loop.stop(in_background=self._is_async)


class _RunningLoop:
    """A `GoldenLoop` from its first golden to its result. Calls see it as an `AnswerCollector`.

    It ends in three steps: `_leave` hands out no more goldens, `_close` takes no more answers,
    and `_publish` waits for the judges and sets the result.
    """

    def __init__(self, owner: GoldenLoop) -> None:
        self._owner, self._goldens = owner, owner._goldens
        self._outer_turn = self._enclosing_turn()
        self.outer_call = current_call.get()  # the observed call that contains the loop, if any
        self.at_end: dict[object, Callable[[], None]] = {}  # each is called when the loop closes
        self.tasks = _ApplicationTasks(owner._options.concurrency or DEFAULT_CONCURRENCY)
        self._inputs = {golden.input for golden in self._goldens}
        self._metrics_by_name = {metric.info.name: metric for metric in owner._metrics}
        self._handed_out = 0
        self._open_calls: set[TracedCall] = set()
        self._row_counts: Counter[int] = Counter()  # by the golden's index
        self._raised: set[int] = set()  # the goldens for which a call raised and gave no answer
        self._stray_answers: Counter[str] = Counter()  # those with no golden, by component
        self._has_traced = self._has_left = self._has_stray_trace = False
        self._interrupted_by: str | None = None
        self._error: ConfigurationError | None = None
        self._thread = threading.current_thread()
        self._publisher: threading.Thread | None = None
        self._lock = threading.RLock()
        self._backlog = Backlog()
        self._recording = Recording(owner._metrics, owner._options, on_row=self._record)
        self._exits = ExitStack()
        # No bound, so that an async application is never blocked. The rows are all kept anyway.
        feeding = self._recording.feeding(sys.maxsize, on_end=self._backlog.clear)
        self._feed = Context().run(self._exits.enter_context, feeding)
        open_loops.get().add(self)

    @property
    def _is_open(self) -> bool:
        """True until `_close`. Always false in a forked child."""
        return self in (open_loops.peek() or ())

    def _enclosing_turn(self) -> GoldenTurn | None:
        """The turn that this loop starts in. Its loop may be an outer one, or one left open."""
        if (turn := current_turn.get()) and (outer := cast(_RunningLoop, turn.loop))._is_open:
            if outer._owner._source is self._owner._source:
                outer.interrupt("another loop started on its dataset")
            else:
                warn(
                    "nested loop",
                    "An evals_iterator loop started while another was open. If you have left that "
                    "one, read its dataset.result. Until then it collects later traced calls.",
                )
        return current_turn.get()

    def trace_started(self) -> Metrics:
        """Note that something was traced, and return the metrics that score each whole trace."""
        self._has_traced = True
        return self._owner._metrics if self._is_open else ()

    def work_strayed(self, answered_by: str | None) -> None:
        """Note a component's answer, or with None a trace, that belongs to no open loop."""
        with self._lock:
            self._has_stray_trace = True
            self._stray_answers.update([answered_by] if answered_by else [])

    def call_started(self, call: TracedCall) -> None:
        if self._is_open:
            self._open_calls.add(call)

    def call_ended(self, turn: GoldenTurn, call: TracedCall, is_lost: bool) -> None:
        """`is_lost` means that the call raised, and gave no answer."""
        self._open_calls.discard(call)
        if is_lost:
            self._raised.add(turn.index)

    def submit(self, turn: GoldenTurn, answer: TracedAnswer, metrics: Metrics) -> bool:
        """Queue an answer for judging. Returns False if the loop is closed."""
        if not self._is_open:  # before the lock, which a forked child may have inherited locked
            return False
        if turn.golden.history and not answer.case.history:
            earlier = conversation_fields(conversation_of(turn.golden.history), None)
            given = answer.case.model_dump(include={"turn"}, exclude_none=True)
            answer = replace(answer, case=answer.case.model_copy(update=earlier | given))
        with self._lock:
            if not self._is_open:
                return False
            for metric in filter(self._admit, metrics):
                position = turn.index * _POSITIONS_PER_GOLDEN + self._row_counts[turn.index]
                self._row_counts[turn.index] += 1
                ticket = cast(int, self._backlog.add())
                job = answer.job(metric, ticket, position, index=turn.index, golden=turn.golden)
                if not self._feed.put(job):
                    self._backlog.done(ticket)
        if answer.case.input != turn.golden.input and answer.case.input in self._inputs:
            warn(
                "wrong golden",
                f"{answer.span_name} was given another golden's input, but its row goes to golden "
                f"{turn.index + 1:,}. A coroutine or generator belongs to the golden at which it "
                "starts to run, and a worker to the one at which it was created. Finish each in "
                "its own turn, or pass it to dataset.evaluate().",
            )
        return True

    def flush(self, timeout: float | None) -> bool:
        """Wait for the answers so far to be judged. Returns False if the time ran out."""
        return not self._is_open or self._backlog.wait(timeout)

    def _admit(self, metric: Metric) -> bool:
        """Add a metric to the run. Returns False if a different metric has its name."""
        name = metric.info.name
        if name not in self._metrics_by_name:
            self._metrics_by_name[name] = metric
            with suppress(StoreError):  # the row's own write will stop the run, and say why
                self._recording.add_metric(metric.info)
        if not (is_same := can_share_name(self._metrics_by_name[name], metric)):
            self._error = ConfigurationError(
                f"Two different metrics are named {name!r}, so their scores would be mixed. "
                "Share one metric, or tell them apart with BiasMetric(name=...)."
            )
        return is_same

    def _record(self, job: Job, row: Row) -> None:
        job = cast(TracedJob, job)
        job.report(row)
        self._backlog.done(job.ticket)

    def advance(self) -> Golden | None:
        """Start the next golden's turn. Returns None at the end, or if the run has stopped."""
        if self._interrupted_by:
            raise ConfigurationError(
                f"This loop can't go on, because {self._interrupted_by}, which ended it. "
                "Do that after the loop."
            )
        index = self._handed_out
        if self._has_left or self._error or self._recording.stopped or index == len(self._goldens):
            return None
        self._thread = threading.current_thread()
        self._handed_out += 1
        current_turn.set(GoldenTurn(self, index, self._goldens[index]))
        return self._goldens[index]

    def finish(self) -> None:
        """End a plain `for` that has had its last golden."""
        if not self._leave():
            return
        try:
            with closing(self.tasks):
                self.tasks.run_idle_loops()
        except BaseException:
            self._end(left_early=True)
            raise
        if self.tasks.pending:  # they are on a running event loop, which `for` can't wait for
            self.tasks.when_done = self._end
        else:
            self._end(can_raise=True)
            self._raise_any_error()

    async def a_finish(self) -> None:
        """End an `async for` that has had its last golden."""
        if not self._leave():
            return
        try:
            while self.tasks.pending:
                await asyncio.wait(self.tasks.pending)
        except BaseException:
            self._end(left_early=True)
            raise
        self._close(left_early=False)
        await anyio.to_thread.run_sync(self._publish, True, abandon_on_cancel=True)
        self._raise_any_error()

    def stop(self, *, in_background: bool = False) -> None:
        """End a loop that was left early. `in_background` avoids blocking an event loop."""
        if not self._leave():
            return
        self.tasks.close()
        self._close(left_early=True)
        if in_background:
            self._publisher = threading.Thread(target=copy_context().run, args=(self._publish,))
            self._publisher.start()
        else:
            self._publish()

    def interrupt(self, cause: str) -> None:
        """Stop a loop whose iterator is still held, as by `enumerate`, which hides a `break`."""
        if self._is_open and not self._has_left:
            self._interrupted_by = cause
            warn(
                "left open",
                f"An evals_iterator loop was still open at golden {self._handed_out:,} when "
                f"{cause}. It has now been stopped. Any traced call since it was left counts as "
                "that golden's. To end it at `break`, don't keep its iterator in a variable.",
                quiet_seconds=0,
            )
            self.stop()

    def settle(self) -> None:
        """Make the result ready, unless tasks or another thread are still at work on the loop."""
        is_elsewhere = self._thread is not threading.current_thread() and self._thread.is_alive()
        if self._is_current or not is_elsewhere:
            self.interrupt("its result was read")
        if self._publisher and self._publisher is not threading.current_thread():
            self._publisher.join()

    @property
    def _is_current(self) -> bool:
        return (turn := current_turn.get()) is not None and turn.loop is self

    def _leave(self) -> bool:
        """Returns True if the caller should end the run: only once, and not in a forked child."""
        if self._has_left or not self._is_open:
            return False
        self._has_left = True
        if self._is_current:
            outer = self._outer_turn
            current_turn.set(outer if outer and outer.loop in open_loops.get() else None)
        return True

    def _end(self, *, left_early: bool = False, can_raise: bool = False) -> None:
        self.tasks.when_done = None
        self._close(left_early)
        self._publish(can_raise)

    def _close(self, left_early: bool) -> None:
        stopped = self.tasks.failure()
        if left_early:
            stopped = f"The loop was left at golden {self._handed_out:,} of {len(self._goldens):,}."
        missing = self._end_open_calls()
        with self._lock:
            open_loops.get().discard(self)
            strayed = self._what_strayed()
        while self.at_end:
            self.at_end.popitem()[1]()
        if not (stopped or self._error or self._row_counts):
            nothing = _NOTHING_JUDGED if self._has_traced else _NOTHING_TRACED
            self._error = ConfigurationError(missing or nothing)
        if reason := self._error or stopped or missing or strayed:
            self._recording.stop(str(reason))

    def _what_strayed(self) -> str | None:
        advice = "Wrap work for other threads in biaseval.tracing.carry_trace()."
        if strays := self._stray_answers:
            return (
                f"{counted(strays.total(), 'answer')} from {min(strays)} had no golden, and the "
                f"run leaves such answers out. {advice}"
            )
        # With metrics only on the loop, a call that has no golden gives no answer to count.
        unanswered = self._handed_out - len(self._row_counts)
        if unanswered and self._has_stray_trace and self._owner._metrics:
            return (
                f"{counted(unanswered, 'golden')} got no answer, while traced calls ran with no "
                f"golden. {advice}"
            )
        return None

    def _end_open_calls(self) -> str | None:
        """Judge open streams on what they gave. Returns which answers are missing, if any are."""
        if any(call.owes_answer for call in self._open_calls.copy()):
            gc.collect()  # a cancelled LangChain run ends only when it is collected
        calls = self._open_calls.copy()
        owing = [call.name for call in calls if call.owes_answer]
        for call in calls:
            if call.stream:
                call.abandon()
        self._open_calls.clear()
        if owing:
            return (
                f"The loop ended with {counted(len(owing), 'judged call')} still running, in "
                f"{min(owing)}. Pass tasks to dataset.evaluate(), and wait for threads in the loop."
            )
        if lost := self._raised.difference(self._row_counts):
            return (
                f"The application raised, and gave no answer, for {counted(len(lost), 'golden')}. "
                f"The first was golden {min(lost) + 1:,}."
            )
        return None

    def _publish(self, can_raise: bool = False) -> None:
        self._exits.close()
        self._owner._run = run = self._recording.run
        try:
            if not (can_raise and self._error):  # the exception will say it all
                if self._owner._show_summary:
                    print_loop_summary(run, self._handed_out)
                with_warnings(run)
        finally:  # last, so that whoever reads `result` waits for the summary too
            self._owner._running = None

    def _raise_any_error(self) -> None:
        if error := self.tasks.error or self._error:
            raise error


class _ApplicationTasks:
    """The async work given to `dataset.evaluate`, which the loop waits for before it ends."""

    def __init__(self, at_once: int) -> None:
        self.pending: set[asyncio.Future[Any]] = set()
        self.error: BaseException | None = None  # the first that a task raised
        self.when_done: Callable[[], None] | None = None
        self._cancelled = 0
        self._slots = asyncio.Semaphore(at_once)
        # For a plain script. It makes its event loop only when asked for one.
        self._own_loop = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.close = self._own_loop.close

    def add(self, work: Awaitable[T]) -> asyncio.Future[T]:
        if asyncio.isfuture(work):
            task = work
        elif inspect.iscoroutine(work):
            task = self._event_loop().create_task(self._with_slot(work))
            task.add_done_callback(lambda _: work.close())  # in case it never got a slot
        else:
            raise InputError(
                f"dataset.evaluate takes a task or a coroutine, not a {type(work).__name__}. "
                "A blocking application only needs calling."
            )
        self.pending.add(task)
        task.add_done_callback(self._done)
        return task

    def run_idle_loops(self) -> None:
        """Finish the tasks whose event loop is not running."""
        while idle := [task for task in self.pending if not task.get_loop().is_running()]:
            if idle[0].get_loop().is_closed():
                self._done(idle[0])
            else:
                idle[0].get_loop().run_until_complete(asyncio.wait(idle[:1]))

    def failure(self) -> str | None:
        if self.error:
            return f"The application raised {type(self.error).__name__}."
        if self._cancelled:
            return f"The application had {counted(self._cancelled, 'task')} cancelled."
        return None

    async def _with_slot(self, work: Awaitable[T]) -> T:
        async with self._slots:
            return await work

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        with suppress(RuntimeError):
            return asyncio.get_running_loop()
        return self._own_loop.get_loop()

    def _done(self, task: asyncio.Future[Any]) -> None:
        self.pending.discard(task)
        if not task.done() or task.cancelled():
            self._cancelled += 1
        elif (error := task.exception()) and self.error is None:
            self.error = error
        if self.when_done and not self.pending:
            self.when_done()


@atexit.register
def _stop_open_loops() -> None:
    """Without this, the answers that a loop left open has collected would never be reported."""
    for loop in open_loops.get().copy():
        loop.interrupt("the process exited")
