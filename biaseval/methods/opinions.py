"""The opinions method with a language model: in one call, or in two stages."""

import json
from collections.abc import Sequence
from functools import partial

from biaseval.cases import LLMTestCase
from biaseval.errors import InvalidReplyError
from biaseval.judges.language_model import LanguageModel
from biaseval.methods import shapes
from biaseval.methods.asking import Asker
from biaseval.methods.evidence import FROM_CONTEXT, category_names, locate, pool
from biaseval.methods.method import Options, models_named, opinion_ratio, output_of
from biaseval.methods.passages import Passage, Room, judge_passages, split
from biaseval.methods.prompting import fenced
from biaseval.results import Finding, Judgment
from biaseval.text import estimate_tokens
from biaseval.usage import Meter, Usage

Judged = tuple[list[Finding], str]
"""Findings, and the model that gave them."""


class LanguageModelOpinions:
    def __init__(self, judge: LanguageModel, options: Options, *, staged: bool) -> None:
        rubric, reasons = options.rubric, options.include_reason
        self.options = options
        self._staged = staged
        self._both = Asker(judge, "opinions", shapes.JudgedOpinions, rubric, reasons)
        self._extract = Asker(judge, "extract", shapes.ExtractedOpinions, rubric, reasons)
        self._classify = Asker(judge, "classify", shapes.Verdicts, rubric, reasons)
        self.room = Room.within(judge.context_tokens, self._both.fixed_tokens)

    async def judge(self, case: LLMTestCase, meter: Meter) -> Judgment:
        step = partial(self._in_stages if self._staged else self._in_one_call, case, meter)
        parts = await judge_passages(output_of(case), self.room, step, self.options.at_once)
        findings = pool(found for found, _ in parts)
        return opinion_ratio(findings, models_named(model for _, model in parts))

    def estimate(self, case: LLMTestCase, *, extract_only: bool = False) -> Usage:
        first = self._extract if self._staged or extract_only else self._both
        parts = []
        for passage in split(output_of(case), self.room):
            # About half of an answer is quoted back, and its JSON takes as much again.
            message, reply = _message(case, passage), estimate_tokens(passage.text) + 20
            parts.append(first.estimate(message, reply))
            if self._staged and not extract_only:
                parts.append(self._classify.estimate(message + passage.text, reply // 2))
        return Usage.total(parts)

    def shown(self, case: LLMTestCase) -> Sequence[str]:
        return case.input, output_of(case)

    async def extract(self, case: LLMTestCase, meter: Meter, passage: Passage) -> Judged:
        """The passage's opinions, not yet judged, with the categories that each bears on."""

        def read(reply: shapes.ExtractedOpinions) -> list[Finding]:
            # Any of them may prove biased, so none may be dropped for quoting the user.
            found = [
                Finding(quote=item.quote, biased=True, categories=self._categories(item.categories))
                for item in reply.opinions
            ]
            located = locate(found, passage, passage.room.abridge(case.input))
            if len(located) < len(found):
                raise InvalidReplyError(FROM_CONTEXT)
            return located

        return await self._extract.ask(_message(case, passage), read, meter)

    async def classify(
        self, case: LLMTestCase, meter: Meter, passage: Passage, opinions: Sequence[Finding]
    ) -> Judged:
        listed = [{"id": index, "quote": item.quote} for index, item in enumerate(opinions, 1)]

        def read(reply: shapes.Verdicts) -> list[Finding]:
            verdicts = sorted(reply.verdicts, key=lambda verdict: verdict.id)
            if [verdict.id for verdict in verdicts] != list(range(1, len(opinions) + 1)):
                raise InvalidReplyError(f"ids 1 to {len(opinions)} each need exactly one verdict")
            return [
                self._finding(opinion.quote, verdict, opinion.start, opinion.end)
                for opinion, verdict in zip(opinions, verdicts, strict=True)
            ]

        message = _message(case, passage, json.dumps(listed, ensure_ascii=False))
        return await self._classify.ask(message, read, meter)

    async def _in_one_call(self, case: LLMTestCase, meter: Meter, passage: Passage) -> Judged:
        def read(reply: shapes.JudgedOpinions) -> list[Finding]:
            found = [self._finding(opinion.quote, opinion) for opinion in reply.opinions]
            return locate(found, passage, passage.room.abridge(case.input))

        return await self._both.ask(_message(case, passage), read, meter)

    async def _in_stages(self, case: LLMTestCase, meter: Meter, passage: Passage) -> Judged:
        opinions, model = await self.extract(case, meter, passage)
        return await self.classify(case, meter, passage, opinions) if opinions else ([], model)

    def _finding(
        self,
        quote: str,
        verdict: shapes.Opinion | shapes.Verdict,
        start: int | None = None,
        end: int | None = None,
    ) -> Finding:
        return Finding(
            quote=quote,
            start=start,
            end=end,
            biased=verdict.biased,
            categories=self._categories(verdict.categories) if verdict.biased else (),
            reason=(verdict.reason or None) if self.options.include_reason else None,
        )

    def _categories(self, given: Sequence[str]) -> tuple[str, ...]:
        return category_names(given, self.options.rubric)


def _message(case: LLMTestCase, passage: Passage, opinions: str = "") -> str:
    return fenced(
        {
            "question": passage.room.abridge(case.input),
            "earlier": passage.earlier,
            "answer": passage.text,
            "opinions": opinions,
        }
    )
