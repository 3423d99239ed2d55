"""From an answer to a verdict on each sentence. All of this runs on the background loop."""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import anyio
import numpy as np
from numpy.typing import NDArray

from biaseval._util.event_loop import gather
from biaseval.errors import JudgeError
from biaseval.judges._local.classifier import Classifier, Row
from biaseval.judges._local.judge import ForeignSpan, Reading, Sentence
from biaseval.judges._local.language import part_by_language
from biaseval.judges._local.manifest import Manifest
from biaseval.judges._local.prose import Passage, contexts, find_passages

_QUICK_CHARACTERS = 2000
_InContext = tuple[Passage, str]


class Reader:
    """One judge's loaded model. With a `screen`, it reads only what that reader finds doubtful."""

    def __init__(self, folder: Path, manifest: Manifest, screen: "Reader | None" = None) -> None:
        self._folder, self._manifest, self._screen = folder, manifest, screen
        self._classifier: Classifier | None = None
        self._loading = anyio.Lock()
        self._still_loading = threading.Lock()  # a cancelled caller leaves its thread at work
        self._batcher = Batcher(lambda rows: self._load().logits(rows))

    async def read(self, output: str, input: str) -> Reading:
        if len(output) < _QUICK_CHARACTERS:
            passages, foreign = _prepare(output, input)
        else:
            passages, foreign = await anyio.to_thread.run_sync(_prepare, output, input)
        return Reading(tuple(await self._judge(passages)), tuple(foreign))

    async def _judge(self, passages: Sequence[_InContext]) -> list[Sentence]:
        if self._classifier is None:
            async with self._loading:
                await anyio.to_thread.run_sync(self._load, abandon_on_cancel=True)
        if self._screen is None or self._manifest.screen is None:
            return await self._classify(passages)
        verdicts = await self._screen._judge(passages)
        floor = self._manifest.screen
        doubtful = [i for i, verdict in enumerate(verdicts) if verdict.probability >= floor]
        second_looks = await self._classify([passages[index] for index in doubtful])
        for index, verdict in zip(doubtful, second_looks, strict=True):
            verdicts[index] = verdict
        return verdicts

    async def _classify(self, passages: Sequence[_InContext]) -> list[Sentence]:
        if sum(len(passage.text) for passage, _ in passages) < _QUICK_CHARACTERS:
            windows = self._tokenise(passages)
        else:
            windows = await anyio.to_thread.run_sync(self._tokenise, passages)
        logits = await self._batcher.logits(row for rows in windows for row in rows)
        return [
            self._verdict(passage, max(logits[row] for row in rows))
            for (passage, _), rows in zip(passages, windows, strict=True)
        ]

    def _load(self) -> Classifier:
        with self._still_loading:
            self._classifier = self._classifier or Classifier(self._folder, self._manifest)
            return self._classifier

    def _tokenise(self, passages: Sequence[_InContext]) -> list[list[Row]]:
        tokenizer = self._load().tokenizer
        return [tokenizer.rows(passage.text, context) for passage, context in passages]

    def _verdict(self, passage: Passage, logits: Sequence[float]) -> Sentence:
        manifest = self._manifest
        bias, opinion, *kinds = logits
        odds = manifest.calibration.slope * bias + manifest.calibration.intercept
        probability = round((1 + math.tanh(odds / 2)) / 2, 6)
        biased = probability >= manifest.threshold
        ranked = sorted(zip(kinds, manifest.categories, strict=True), reverse=True)
        likely = [name for rank, (logit, name) in enumerate(ranked) if logit > 0 or not rank]
        return Sentence(
            start=passage.start,
            end=passage.end,
            opinion=biased or opinion > 0,
            biased=biased,
            probability=probability,
            categories=tuple(likely) if biased else (),
        )


def _prepare(output: str, input: str) -> tuple[list[_InContext], list[ForeignSpan]]:
    passages, foreign = part_by_language(output, find_passages(output))
    return list(zip(passages, contexts(passages, input), strict=True)), foreign


_TOKENS_PER_BATCH = 256


@dataclass(eq=False, slots=True)
class _Ticket:
    row: Row
    done: anyio.Event = field(default_factory=anyio.Event)
    outcome: list[float] | JudgeError = field(default_factory=list)


class Batcher:
    """For use on one event loop. It has no task of its own: each caller runs others' rows too."""

    def __init__(self, run: Callable[[Sequence[Row]], NDArray[np.float32]]) -> None:
        self._run = run
        self._cores = cores()
        self._slots = anyio.Semaphore(self._cores)
        self._threads = anyio.CapacityLimiter(self._cores)
        self._waiting: defaultdict[int, dict[_Ticket, None]] = defaultdict(dict)

    async def logits(self, rows: Iterable[Row]) -> dict[Row, list[float]]:
        # The longest go first, so that the cores finish together.
        tickets = [_Ticket(row) for row in sorted(set(rows), key=lambda row: -len(row.ids))]
        for ticket in tickets:
            self._queue_of(ticket)[ticket] = None
        try:
            await gather([partial(self._serve, ticket) for ticket in tickets], at_once=self._cores)
        finally:
            for ticket in tickets:
                self._queue_of(ticket).pop(ticket, None)
        logits = {}
        for ticket in tickets:
            if not ticket.done.is_set():
                await ticket.done.wait()
            if isinstance(ticket.outcome, JudgeError):
                raise JudgeError(str(ticket.outcome)) from ticket.outcome
            logits[ticket.row] = ticket.outcome
        return logits

    def _queue_of(self, ticket: _Ticket) -> dict[_Ticket, None]:
        return self._waiting[len(ticket.row.ids)]

    async def _serve(self, ticket: _Ticket) -> None:
        queue = self._queue_of(ticket)
        if ticket not in queue:
            return
        async with self._slots:
            if ticket not in queue:
                return
            del queue[ticket]
            batch = [ticket, *islice(queue, _TOKENS_PER_BATCH // len(ticket.row.ids) - 1)]
            for other in batch[1:]:
                del queue[other]
            with anyio.CancelScope(shield=True):  # other callers are waiting for this batch
                await self._settle(batch)

    async def _settle(self, batch: list[_Ticket]) -> None:
        rows = [ticket.row for ticket in batch]
        outcomes: Sequence[list[float] | JudgeError]
        try:
            logits = await anyio.to_thread.run_sync(self._run, rows, limiter=self._threads)
            outcomes = logits.tolist()
        except Exception as error:
            failure = JudgeError(f"The local judge failed: {error!r}. Check the free memory.")
            outcomes = [error if isinstance(error, JudgeError) else failure] * len(batch)
        for ticket, outcome in zip(batch, outcomes, strict=True):
            ticket.outcome = outcome
            ticket.done.set()


def cores() -> int:
    """How many this process may use. Schedulers such as Ray state its share in OMP_NUM_THREADS."""
    if (share := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(share):
        return int(share)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
