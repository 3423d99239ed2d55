"""The course of one goldens loop: whose turn it is, and the several ways in which it can end."""

from collections.abc import Callable, Sequence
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

    async def a_finish(self) -> None:
        if not self._leave():
            return
        try:
            await self.tasks.wait()
        except BaseException:
            self._close(left_early=True)
            raise
        await anyio.to_thread.run_sync(self._close, False, abandon_on_cancel=True)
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
        stopped = None
        if left_early:
            stopped = f"The loop was left at golden {self._given:,} of {len(self._goldens):,}."
        elif self.tasks.error:
            stopped = f"The application raised {type(self.tasks.error).__name__}."
        elif self.tasks.cancelled:
            stopped = f"The application had {counted(self.tasks.cancelled, 'task')} cancelled."
        run = self._session.close(stopped)
        will_raise = has_caller and self._session.error is not None
        self._keep(run, self._given, will_raise)

    def _raise_any_error(self) -> None:
        if error := self.tasks.error or self._session.error:
            raise error
