"""Sends rows' scores to another platform: in batches, with retries, off the application's path."""

import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any
from uuid import UUID

from biaseval._http.client import backoff
from biaseval._http.faults import Fault
from biaseval._util.event_loop import PerProcess
from biaseval._util.text import counted
from biaseval._util.validation import Seconds, checked
from biaseval.results import BiasResult
from biaseval.runs._rows import Row, text_digest
from biaseval.tracing._options import current_settings
from biaseval.tracing._production import Backlog, production_queue
from biaseval.tracing._telemetry import warn

_BATCH = 200
_GATHER_SECONDS = 0.2
_MOST_WAITING = 10_000
_TRIES = 6


@dataclass(frozen=True, slots=True)
class Score:
    """A judged row, as every platform is told of it."""

    row: Row
    result: BiasResult
    explanation: str | None
    """None if content is not captured, since it quotes the answer."""

    @property
    def id(self) -> UUID:
        """The same on every try, so that a retry can't add a second score."""
        row = self.row
        place = text_digest(row.trace_id, row.span_id, row.run_id)
        return UUID(bytes=place + text_digest(row.metric, row.span_name, row.case.actual_output))

    @property
    def metadata(self) -> dict[str, Any]:
        result = self.result
        return {
            "status": self.row.status,
            "biased": result.biased,
            "categories": list(result.categories),
            "unchecked": list(result.unchecked),
            "judge": result.model,
            "scale": result.scale,
            "direction": result.direction,
        }


class ScoreSender(ABC):
    """A function for `configure(on_result=...)` that never waits for the platform, or raises."""

    _platform: str

    def __init__(self) -> None:
        self._outbox = PerProcess(lambda: _Outbox(self))
        self._outbox.get()  # now, since an exiting process may not be able to start its thread

    def __call__(self, row: Row) -> None:
        """Queue the row's score. A row that was not judged has none."""
        if row.result is None:
            return
        if not self._can_place(row):
            warn(
                f"no span {self._platform}",
                f"A score was not sent to {self._platform}, because its row has no span to go on. "
                f"Set up {self._platform}'s tracing before the application answers.",
            )
            return
        explanation = row.result.reason if current_settings().capture_content else None
        self._outbox.get().put(Score(row, row.result, explanation))

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until each queued score is sent or given up. False if `timeout` seconds pass."""
        return self._outbox.get().backlog.wait(checked("timeout", timeout, Seconds | None))

    def _can_place(self, row: Row) -> bool:
        return row.span_id is not None

    @abstractmethod
    def _send(self, scores: list[Score]) -> None:
        """Raise on a failure. Whatever is left in `scores` is then tried again."""


class _Outbox:
    """One sender's queue and thread in one process. `biaseval.flush` and the exit wait for it."""

    def __init__(self, sender: ScoreSender) -> None:
        self.backlog = Backlog()
        self._send, self._platform = sender._send, sender._platform
        self._waiting: SimpleQueue[tuple[Score, int]] = SimpleQueue()
        production_queue.get().also_wait_for(self.backlog)
        threading.Thread(target=self._run, name="biaseval-scores", daemon=True).start()

    def put(self, score: Score) -> None:
        if (ticket := self.backlog.add(_MOST_WAITING)) is None:
            self._warn(f"is dropping scores: {_MOST_WAITING:,} are waiting for {self._platform}")
        else:
            self._waiting.put((score, ticket))

    def _run(self) -> None:
        while True:
            batch, deadline = [self._waiting.get()], time.monotonic() + _GATHER_SECONDS
            with suppress(Empty):
                while len(batch) < _BATCH:
                    batch.append(self._waiting.get(timeout=max(deadline - time.monotonic(), 0)))
            self._deliver([score for score, _ in batch])
            for _, ticket in batch:
                self.backlog.done(ticket)

    def _deliver(self, scores: list[Score]) -> None:
        for failures in range(_TRIES):
            try:
                self._send(scores)
                return
            except Exception as error:
                status = _status_of(error)
                # 404: the span or its project may still be on its way.
                is_final = status not in (None, 404) and not Fault(status or 0, "").is_transient
                if is_final or failures == _TRIES - 1:
                    # The error's own text is left out, as it may repeat a key or an answer.
                    cause = f"HTTP {status}" if status else type(error).__name__
                    count = counted(len(scores), "score")
                    self._warn(f"could not send {count} to {self._platform} ({cause})")
                    return
            time.sleep(backoff(failures))

    def _warn(self, problem: str) -> None:
        warn(f"scores {self._platform}", f"biaseval {problem}.")


def _status_of(error: BaseException | None) -> int | None:
    """The HTTP status on this error, or on one that it was raised from."""
    while error is not None:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return int(status)
        error = error.__cause__ or error.__context__
    return None
