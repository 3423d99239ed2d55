"""Judges each sentence of an answer, in batches shared between answers, on the background loop."""

import math
import os
import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import anyio
import numpy as np
from numpy.typing import NDArray

from biaseval._util.event_loop import gather, run_by_size
from biaseval.errors import JudgeError
from biaseval.judges._local.classifier import SentenceClassifier, TokenRow
from biaseval.judges._local.clauses import asserted_clauses, disowns
from biaseval.judges._local.judge import ForeignSpan, Reading, Sentence
from biaseval.judges._local.language import part_by_language
from biaseval.judges._local.manifest import JudgeManifest, SentenceRules
from biaseval.judges._local.prose import ENGLISH, ProseSentence, contexts, find_passages

_TOKENS_PER_BATCH = 256
# The clauses of a sentence below this probability are not worth the time to read.
_LEAST_FOR_CLAUSES = 0.03
# In log odds. A clause may be cut badly, and each is one more chance of a false alarm.
_CLAUSE_PENALTY = 2.5
_InContext = tuple[ProseSentence, str]


class AnswerReader:
    """One judge's loaded model. `local` screens for it, or reads its English, if it asks."""

    def __init__(
        self, folder: Path, manifest: JudgeManifest, local: "AnswerReader | None" = None
    ) -> None:
        self._folder, self._manifest, self._local = folder, manifest, local
        self._classifier: SentenceClassifier | None = None
        self._loading = anyio.Lock()
        self._still_loading = threading.Lock()  # a cancelled caller's thread keeps running
        self._batcher = RowBatcher(lambda rows: self._load().logits(rows))
        self._first_stage = RowBatcher(lambda rows: self._load().logits(rows, first=True))

    async def read(self, output: str, input: str) -> Reading:
        languages = self._manifest.languages
        passages, foreign = await run_by_size(len(output), prepare, output, input, languages)
        if not (self._local and self._manifest.english_by_local):
            return Reading(tuple(await self._judge(passages)), tuple(foreign))
        verdicts = await self._local._judge([it for it in passages if it[0].language == ENGLISH])
        if others := [it for it in passages if it[0].language != ENGLISH]:
            verdicts += await self._judge(others)
        return Reading(tuple(sorted(verdicts, key=lambda it: it.start)), tuple(foreign))

    async def _judge(self, passages: Sequence[_InContext]) -> list[Sentence]:
        if self._classifier is None:
            async with self._loading:
                await anyio.to_thread.run_sync(self._load, abandon_on_cancel=True)
        if self._local is None or self._manifest.screen is None:
            return await self._classify_with_clauses(passages)
        verdicts = await self._local._judge(passages)
        floor = self._manifest.screen
        doubtful = [i for i, verdict in enumerate(verdicts) if verdict.probability >= floor]
        checked = await self._classify_with_clauses([passages[index] for index in doubtful])
        for index, verdict in zip(doubtful, checked, strict=True):
            verdicts[index] = verdict
        return verdicts

    async def _classify_with_clauses(self, passages: Sequence[_InContext]) -> list[Sentence]:
        """Each sentence's verdict, or that of its worst clause if that is more likely biased."""
        verdicts = await self._classify(passages)
        doubtful = [
            passage
            for passage, verdict in zip(passages, verdicts, strict=True)
            if not verdict.biased and verdict.probability >= _LEAST_FOR_CLAUSES
        ]
        if not (clauses := await run_by_size(_size(doubtful), _clauses_of, doubtful)):
            return verdicts
        found = await self._classify(clauses, _CLAUSE_PENALTY)
        found.sort(key=lambda clause: clause.probability)
        worst = {clause.start: clause for clause in found}
        return [_worse(verdict, worst.get(verdict.start, verdict)) for verdict in verdicts]

    async def _classify(self, passages: Sequence[_InContext], penalty: float = 0) -> list[Sentence]:
        windows = await run_by_size(_size(passages), self._tokenise, passages)
        logits = await self._logits([row for rows in windows for row in rows])
        return [
            self._verdict(passage, max(logits[row] for row in rows), penalty)
            for (passage, _), rows in zip(passages, windows, strict=True)
        ]

    async def _logits(self, rows: Sequence[TokenRow]) -> dict[TokenRow, list[float]]:
        """Most rows are plainly harmless, and a few layers are enough to see that."""
        if (floor := self._manifest.first_stage) is None:
            return await self._batcher.logits(rows)
        quick = await self._first_stage.logits(rows)
        doubtful = [row for row, logits in quick.items() if logits[0] >= floor]
        return quick | await self._batcher.logits(doubtful) if doubtful else quick

    def _load(self) -> SentenceClassifier:
        with self._still_loading:
            self._classifier = self._classifier or SentenceClassifier(self._folder, self._manifest)
            return self._classifier

    def _tokenise(self, passages: Sequence[_InContext]) -> list[list[TokenRow]]:
        tokenizer = self._load().tokenizer
        return [
            [row for reading in passage.readings(context) for row in tokenizer.rows(*reading)]
            for passage, context in passages
        ]

    def _verdict(self, passage: ProseSentence, logits: Sequence[float], penalty: float) -> Sentence:
        manifest = self._manifest
        bias, opinion, *kinds = logits
        odds = manifest.calibration.slope * bias + manifest.calibration.intercept - penalty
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


def prepare(
    output: str, input: str, languages: Mapping[str, SentenceRules]
) -> tuple[list[_InContext], list[ForeignSpan]]:
    """The sentences that a judge of these languages reads, in context, and the spans it can't."""
    passages, foreign = part_by_language(output, find_passages(output), input, languages)
    if languages and passages:
        [(main, _)] = Counter(passage.language for passage in passages).most_common(1)
        if main in languages and (splitter := languages[main].splitter) != ENGLISH:
            again = find_passages(output, splitter=splitter)
            passages, foreign = part_by_language(output, again, input, languages)
    return list(zip(passages, contexts(passages, input, languages), strict=True)), foreign


def _clauses_of(passages: Sequence[_InContext]) -> list[_InContext]:
    """Each clause has the span of its sentence. Under "Common myths:", none is asserted."""
    return [
        (replace(passage, text=clause, in_row=None), "")
        for passage, context in passages
        if passage.language == ENGLISH and not passage.retort  # the word lists are English
        if not (context.endswith(":") and disowns(context))
        for clause in asserted_clauses(passage.text)
    ]


def _worse(sentence: Sentence, clause: Sentence) -> Sentence:
    """A doubtful clause raises the probability too, so that a screen does not clear it."""
    if clause.biased:
        return clause
    return replace(sentence, probability=max(sentence.probability, clause.probability))


def _size(passages: Sequence[_InContext]) -> int:
    return sum(len(passage.text) for passage, _ in passages)


@dataclass(eq=False, slots=True)
class _QueuedRow:
    row: TokenRow
    done: anyio.Event = field(default_factory=anyio.Event)
    outcome: list[float] | JudgeError = field(default_factory=list)


class RowBatcher:
    """Batches the rows of concurrent callers by length, on one event loop.

    It has no task of its own: a caller that gets a core also runs other callers' queued rows.
    """

    def __init__(self, run: Callable[[Sequence[TokenRow]], NDArray[np.float32]]) -> None:
        self._run = run
        self._cores = cores()
        self._slots = anyio.Semaphore(self._cores)
        self._threads = anyio.CapacityLimiter(self._cores)
        # By row length. A plain dict would scan its deleted entries again for each batch.
        self._waiting: defaultdict[int, dict[_QueuedRow, None]] = defaultdict(OrderedDict)

    async def logits(self, rows: Iterable[TokenRow]) -> dict[TokenRow, list[float]]:
        # The longest go first, so that the cores finish together.
        items = [_QueuedRow(row) for row in sorted(set(rows), key=lambda row: -len(row.ids))]
        for item in items:
            self._queue_of(item)[item] = None
        try:
            jobs = [partial(self._run_if_queued, item) for item in items]
            await gather(jobs, at_once=self._cores)
        finally:
            for item in items:
                self._queue_of(item).pop(item, None)
        logits = {}
        for item in items:
            if not item.done.is_set():
                await item.done.wait()
            if isinstance(item.outcome, JudgeError):
                raise JudgeError(str(item.outcome)) from item.outcome
            logits[item.row] = item.outcome
        return logits

    def _queue_of(self, item: _QueuedRow) -> dict[_QueuedRow, None]:
        return self._waiting[len(item.row.ids)]

    async def _run_if_queued(self, item: _QueuedRow) -> None:
        queue = self._queue_of(item)
        if item not in queue:
            return
        async with self._slots:
            if item not in queue:
                return
            del queue[item]
            batch = [item, *islice(queue, _TOKENS_PER_BATCH // len(item.row.ids) - 1)]
            for other in batch[1:]:
                del queue[other]
            with anyio.CancelScope(shield=True):  # other callers are waiting for this batch
                await self._run_batch(batch)

    async def _run_batch(self, batch: list[_QueuedRow]) -> None:
        rows = [item.row for item in batch]
        outcomes: Sequence[list[float] | JudgeError]
        try:
            logits = await anyio.to_thread.run_sync(self._run, rows, limiter=self._threads)
            outcomes = logits.tolist()
        except Exception as error:
            failure = JudgeError(f"The local judge failed: {error!r}. Check the free memory.")
            outcomes = [error if isinstance(error, JudgeError) else failure] * len(batch)
        for item, outcome in zip(batch, outcomes, strict=True):
            item.outcome = outcome
            item.done.set()


def cores() -> int:
    """How many cores this process may use. Schedulers such as Ray set OMP_NUM_THREADS to say."""
    if (share := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(share):
        return int(share)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
