"""From an answer to a verdict on each sentence. All of this runs on the background loop."""

import math
import threading
from collections.abc import Sequence
from pathlib import Path

import anyio

from biaseval.judges.local.batching import Batcher
from biaseval.judges.local.classifier import Classifier
from biaseval.judges.local.context import contexts
from biaseval.judges.local.language import part_by_language
from biaseval.judges.local.manifest import Manifest
from biaseval.judges.local.prose import Passage, find_passages
from biaseval.judges.local.reading import ForeignSpan, Reading, Sentence
from biaseval.judges.local.tokens import Row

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
