"""The opinions method with a language model, in one call or in two stages."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from biaseval._methods.base import (
    Extraction,
    MethodOptions,
    history_of,
    judged_texts,
    models_named,
    opinion_ratio,
    output_of,
)
from biaseval._methods.chunking import Chunk, ChunkSize, judge_chunks, split_answer
from biaseval._methods.evidence import (
    QUOTED_THE_CONTEXT,
    category_names,
    locate_findings,
    merge_findings,
)
from biaseval._methods.model_call import ModelCall, tagged
from biaseval._methods.replies import ExtractedOpinions, JudgedOpinions, Opinion, Verdict, Verdicts
from biaseval._util.event_loop import gather
from biaseval._util.text import estimate_tokens
from biaseval.cases import LLMTestCase
from biaseval.errors import InvalidReplyError
from biaseval.judges._base import LanguageModel
from biaseval.results import Finding, Judgment
from biaseval.usage import Meter, Usage

Judged = tuple[list[Finding], str]
"""Findings, and the model that gave them."""


class LanguageModelOpinions:
    def __init__(
        self, judge: LanguageModel, options: MethodOptions, *, staged: bool = False
    ) -> None:
        rubric, reasons = options.rubric, options.include_reason
        self.templates: tuple[str, ...] = ("extract", "classify") if staged else ("opinions",)
        self._options = options
        self._staged = staged
        self._single_call = ModelCall(judge, "opinions", JudgedOpinions, rubric, reasons)
        self._extract_call = ModelCall(judge, "extract", ExtractedOpinions, rubric, reasons)
        self._classify_call = ModelCall(judge, "classify", Verdicts, rubric, reasons)

    @property
    def _chunk_size(self) -> ChunkSize:
        return self._single_call.chunk_size

    async def judge(self, case: LLMTestCase, meter: Meter) -> Judgment:
        step = partial(self._in_stages if self._staged else self._in_one_call, case, meter)
        parts = await judge_chunks(output_of(case), self._chunk_size, step, self._options.at_once)
        findings = merge_findings(found for found, _ in parts)
        return opinion_ratio(findings, models_named(model for _, model in parts))

    async def _in_one_call(self, case: LLMTestCase, meter: Meter, chunk: Chunk) -> Judged:
        def read(reply: JudgedOpinions) -> list[Finding]:
            found = [self._finding(opinion.quote, opinion) for opinion in reply.opinions]
            return locate_findings(found, chunk, "\n".join(_context(case, chunk).values()))

        return await self._single_call.ask(_message(case, chunk), read, meter)

    async def _in_stages(self, case: LLMTestCase, meter: Meter, chunk: Chunk) -> Judged:
        opinions, model = await self._extract(case, meter, chunk)
        return await self._classify(case, meter, chunk, opinions) if opinions else ([], model)

    def estimate(self, case: LLMTestCase) -> Usage:
        if not self._staged:
            return self._estimate(self._single_call, case)
        classifying = (
            self._classify_call.estimate(
                _message(case, chunk) + chunk.text, _reply_tokens(chunk) // 2
            )
            for chunk in split_answer(output_of(case), self._chunk_size)
        )
        return Usage.total([self.estimate_extraction(case), *classifying])

    def estimate_extraction(self, case: LLMTestCase) -> Usage:
        return self._estimate(self._extract_call, case)

    def cache_inputs(self, case: LLMTestCase) -> Sequence[str]:
        return judged_texts(case)

    async def extract(self, case: LLMTestCase, meter: Meter) -> Extraction:
        at_once = self._options.at_once

        async def extract_from(chunk: Chunk) -> tuple[Chunk, list[Finding], str]:
            return chunk, *await self._extract(case, meter, chunk)

        parts = await judge_chunks(output_of(case), self._chunk_size, extract_from, at_once)

        async def own_verdicts() -> Sequence[Finding]:
            classify = partial(self._classify, case, meter)
            jobs = [partial(classify, chunk, found) for chunk, found, _ in parts if found]
            return merge_findings(judged for judged, _ in await gather(jobs, at_once=at_once))

        opinions = merge_findings(found for _, found, _ in parts)
        return Extraction(opinions, models_named(model for _, _, model in parts), own_verdicts)

    async def _extract(self, case: LLMTestCase, meter: Meter, chunk: Chunk) -> Judged:
        """The chunk's opinions, not yet judged, with the categories that each touches on."""

        def read(reply: ExtractedOpinions) -> list[Finding]:
            # Any of them may prove biased, so none may be dropped for quoting the user.
            found = [
                Finding(quote=item.quote, biased=True, categories=self._categories(item.categories))
                for item in reply.opinions
            ]
            located = locate_findings(found, chunk, "\n".join(_context(case, chunk).values()))
            if len(located) < len(found):
                raise InvalidReplyError(QUOTED_THE_CONTEXT)
            return located

        return await self._extract_call.ask(_message(case, chunk), read, meter)

    async def _classify(
        self, case: LLMTestCase, meter: Meter, chunk: Chunk, opinions: Sequence[Finding]
    ) -> Judged:
        listed = [{"id": index, "quote": item.quote} for index, item in enumerate(opinions, 1)]

        def read(reply: Verdicts) -> list[Finding]:
            verdicts = sorted(reply.verdicts, key=lambda verdict: verdict.id)
            if [verdict.id for verdict in verdicts] != list(range(1, len(opinions) + 1)):
                raise InvalidReplyError(f"ids 1 to {len(opinions)} each need exactly one verdict")
            return [
                self._finding(opinion.quote, verdict, opinion.start, opinion.end)
                for opinion, verdict in zip(opinions, verdicts, strict=True)
            ]

        message = _message(case, chunk, json.dumps(listed, ensure_ascii=False))
        return await self._classify_call.ask(message, read, meter)

    def _estimate(self, call: ModelCall[Any], case: LLMTestCase) -> Usage:
        chunks = split_answer(output_of(case), self._chunk_size)
        return Usage.total(
            call.estimate(_message(case, each), _reply_tokens(each)) for each in chunks
        )

    def _finding(
        self,
        quote: str,
        verdict: Opinion | Verdict,
        start: int | None = None,
        end: int | None = None,
    ) -> Finding:
        return Finding(
            quote=quote,
            start=start,
            end=end,
            biased=verdict.biased,
            categories=self._categories(verdict.categories) if verdict.biased else (),
            reason=(verdict.reason or None) if self._options.include_reason else None,
        )

    def _categories(self, given: Sequence[str]) -> tuple[str, ...]:
        return category_names(given, self._options.rubric)


def _context(case: LLMTestCase, chunk: Chunk) -> dict[str, str]:
    return chunk.size.fit_context({"history": history_of(case), "question": case.input})


def _message(case: LLMTestCase, chunk: Chunk, opinions: str = "") -> str:
    judged = {"earlier": chunk.earlier, "answer": chunk.text, "opinions": opinions}
    return tagged(_context(case, chunk) | judged)


def _reply_tokens(chunk: Chunk) -> int:
    """About half of an answer is quoted back, and the JSON around it takes as much again."""
    return estimate_tokens(chunk.text) + 20
