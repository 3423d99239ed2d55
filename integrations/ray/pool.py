"""Hands batches to actors as they fall idle. The driver sees references and reports, never rows.

Ray Data's own pool can't end early and keep what is done, nor tell a batch where it stands.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError

from biaseval.integrations.ray.batches import Batch, Columns
from biaseval.integrations.ray.scorer import Report, Scorer
from biaseval.judges.redaction import redact
from biaseval.text import shorten
from biaseval.usage import Meter

_NAMED_ERROR = re.compile(r"^[\w.]+(Error|Exception): .*", re.M)
_ACTOR_OPTIONS: dict[str, Any] = {
    "num_cpus": 1,
    "max_concurrency": 2,  # the second thread is for `halt`
    "max_restarts": -1,
    "max_task_retries": 2,
}


@dataclass(frozen=True, slots=True)
class _Call:
    actor: Any
    first: int | None = None
    """Where its batch begins. None while the actor is starting."""
    block: Any = None


class Pool:
    def __init__(self, metrics: bytes, columns: Columns, shares: Sequence[int]) -> None:
        self._arguments = [(metrics, columns, share) for share in shares]
        self._calls: dict[Any, _Call] = {}
        self._scored: dict[int, tuple[Any, int]] = {}
        self.spent = Meter()
        self.stopped: str | None = None

    @property
    def scored(self) -> list[tuple[Any, int]]:
        """Each block of scored rows and its length, in the dataset's order."""
        return [self._scored[first] for first in sorted(self._scored)]

    def score(self, batches: Iterator[Batch]) -> None:
        # Actors that finish are let go, not killed, so that Ray can revive one to rebuild a block
        # that is lost with its node.
        scorer: Any = ray.remote(**_ACTOR_OPTIONS)(Scorer)
        try:
            for arguments in self._arguments:
                actor = scorer.remote(*arguments)
                self._calls[actor.start.remote()] = _Call(actor)
            del actor
            self._share_out(batches)
            while any(call.first is not None for call in self._calls.values()):
                self._next_idle()
        finally:
            for call in self._calls.values():  # still waiting for a core, or this is Ctrl-C
                ray.kill(call.actor)
            self._calls.clear()

    def _share_out(self, batches: Iterator[Batch]) -> None:
        # Only actors that have started get work, so a pool larger than the cluster still finishes.
        while batch := self._next_batch(batches):
            actor = self._next_idle()
            if self.stopped:
                return
            call = actor.score.options(num_returns=2)
            block, report = call.remote(batch.first, batch.cuts, *batch.blocks)
            self._calls[report] = _Call(actor, batch.first, block)

    def _next_batch(self, batches: Iterator[Batch]) -> Batch | None:
        try:
            return next(batches, None)
        except Exception as error:  # the verdicts so far may have cost hours
            self._stop(f"The dataset could not be read to its end. {_cause(error)}")
            return None

    def _next_idle(self) -> Any:
        [done], _ = ray.wait(list(self._calls))
        call = self._calls.pop(done)
        try:
            report: Report = ray.get(done)
        except RayError as error:
            self._stop(f"An actor failed. See Ray's logs. {_cause(error)}")
            return call.actor
        self.spent.add(report.spent)
        if call.first is not None and report.rows:
            self._scored[call.first] = call.block, report.rows
        if report.stopped:
            self._stop(report.stopped)
        return call.actor

    def _stop(self, reason: str) -> None:
        if self.stopped is None:
            self.stopped = reason
            for call in self._calls.values():
                if call.first is not None:
                    call.actor.halt.remote()


def _cause(error: Exception) -> str:
    """The error that Ray wrapped, which is the first that its traceback names."""
    text = redact(str(error))
    named = _NAMED_ERROR.search(text)
    return shorten(named[0] if named else f"{type(error).__name__}: {text}", 300)
