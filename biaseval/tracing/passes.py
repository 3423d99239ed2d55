"""The course of one goldens loop: whose turn it is, and the several ways in which it can end."""

import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial

import anyio

from biaseval.cases import Golden
from biaseval.runs.run import Run
from biaseval.text import counted
from biaseval.tracing.session import Session, Turn, current_turn
from biaseval.tracing.tasks import Tasks


class Pass:
    def __init__(
        self,
        goldens: Sequence[Golden],
        session: Session,
        tasks: Tasks,
        keep: Callable[[Run, int, bool], None],
    ) -> None:
        self.tasks = tasks
        self._goldens = goldens
        self._session = session
        self._keep = keep
        self._given = 0
        self._left = False
        self._waiter: threading.Thread | None = None
        self._outer_turn = current_turn.get()

    def advance(self) -> Golden | None:
        if self._left or self._given == len(self._goldens) or self._session.is_stopped:
            return None
        golden = self._goldens[self._given]
        current_turn.set(Turn(self._session, self._given, golden))
        self._given += 1
        return golden

    def finish(self, *, left_early: bool = False) -> None:
        if not self._leave():
            return
        try:
            if not left_early:
                self.tasks.run()
        except BaseException:
            left_early = True
            raise
        finally:
            self.tasks.close()
            if self.tasks.pending and not left_early:
                # They are on a running event loop, which a plain `for` can't wait for.
                self.tasks.when_done = partial(self._close, left_early=False)
            else:
                self._close(left_early)
        if not (left_early or self.tasks.when_done):
            self._raise_any_error()

    def leave_async(self) -> None:
        """After a `break` in an `async for`, a thread waits for the judges, not the event loop."""
        if self._leave():
            self.tasks.close()
            self._session.close(self._why_stopped(left_early=True))
            self._waiter = threading.Thread(target=copy_context().run, args=(self._collect, False))
            self._waiter.start()

    def wait(self) -> None:
        if self._waiter and self._waiter is not threading.current_thread():
            self._waiter.join()

    async def a_finish(self) -> None:
        if not self._leave():
            return
        try:
            await self.tasks.wait()
        except BaseException:
            self._close(left_early=True)
            raise
        self._session.close(self._why_stopped(left_early=False))
        will_raise = self._session.error is not None
        await anyio.to_thread.run_sync(self._collect, will_raise, abandon_on_cancel=True)
        self._raise_any_error()

    def _leave(self) -> bool:
        """Whether the run is this caller's to end: not twice, and not in a forked child."""
        if self._left or not self._session.is_open:
            return False
        self._left = True
        if (turn := current_turn.get()) and turn.session is self._session:
            current_turn.set(self._outer_turn)
        return True

    def _close(self, left_early: bool) -> None:
        has_caller = not (left_early or self.tasks.when_done)
        self.tasks.when_done = None
        self._session.close(self._why_stopped(left_early))
        self._collect(has_caller and self._session.error is not None)

    def _collect(self, will_raise: bool) -> None:
        self._keep(self._session.wait(), self._given, will_raise)

    def _why_stopped(self, left_early: bool) -> str | None:
        if left_early:
            return f"The loop was left at golden {self._given:,} of {len(self._goldens):,}."
        if self.tasks.error:
            return f"The application raised {type(self.tasks.error).__name__}."
        if self.tasks.cancelled:
            return f"The application had {counted(self.tasks.cancelled, 'task')} cancelled."
        return None

    def _raise_any_error(self) -> None:
        if error := self.tasks.error or self._session.error:
            raise error
