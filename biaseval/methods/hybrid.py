"""Hybrid mode: one judge finds the opinions, and a decision model rules on each."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from biaseval.cases import LLMTestCase
from biaseval.errors import JudgeError
from biaseval.methods.evidence import pool
from biaseval.methods.local_opinions import LocalOpinions
from biaseval.methods.method import models_named, opinion_ratio, output_of
from biaseval.methods.opinions import LanguageModelOpinions
from biaseval.methods.passages import Passage, judge_passages
from biaseval.methods.questions import LocalQuestions, OpinionAnswer, RemoteQuestions
from biaseval.portal import gather
from biaseval.results import Finding, Judgment
from biaseval.usage import Meter, Usage


@dataclass(frozen=True, slots=True)
class _Extraction:
    opinions: Sequence[Finding]
    model: str
    own_verdicts: Callable[[], Awaitable[Sequence[Finding]]]
    """The extracting judge's ruling on the same opinions, should the decision model fail."""
    unchecked: Sequence[str] = ()


class Hybrid:
    def __init__(
        self,
        extractor: LanguageModelOpinions | LocalOpinions,
        questions: RemoteQuestions | LocalQuestions,
    ) -> None:
        self._extractor = extractor
        self._questions = questions

    async def judge(self, case: LLMTestCase, meter: Meter) -> Judgment:
        found = await self._extract(case, meter)
        if not found.opinions:
            return opinion_ratio([], found.model, unchecked=found.unchecked)
        try:
            answers, decider = await self._questions.about_opinions(case, found.opinions, meter)
        except JudgeError as error:
            fallback = f"{found.model} decided, because the decision model failed: {error}"
            verdicts = await found.own_verdicts()
            return opinion_ratio(
                verdicts, found.model, unchecked=found.unchecked, fallback=fallback
            )
        return opinion_ratio(
            [_decided(*pair) for pair in zip(found.opinions, answers, strict=True)],
            models_named([found.model, decider]),
            confidence=min(abs(2 * answer.probability - 1) for answer in answers),
            unchecked=list(dict.fromkeys([*found.unchecked, *self._questions.unchecked])),
        )

    def estimate(self, case: LLMTestCase) -> Usage:
        parts = [self._questions.estimate(output_of(case))]
        if isinstance(self._extractor, LanguageModelOpinions):
            parts.append(self._extractor.estimate(case, extract_only=True))
        return Usage.total(parts)

    def shown(self, case: LLMTestCase) -> Sequence[str]:
        return self._extractor.shown(case)

    async def _extract(self, case: LLMTestCase, meter: Meter) -> _Extraction:
        if isinstance(self._extractor, LanguageModelOpinions):
            return await _extract_with_model(self._extractor, case, meter)
        judgment = await self._extractor.judge(case, meter)

        async def own_verdicts() -> Sequence[Finding]:
            return judgment.findings

        return _Extraction(judgment.findings, judgment.model, own_verdicts, judgment.unchecked)


async def _extract_with_model(
    extractor: LanguageModelOpinions, case: LLMTestCase, meter: Meter
) -> _Extraction:
    at_once = extractor.options.at_once

    async def extract(passage: Passage) -> tuple[Passage, list[Finding], str]:
        return passage, *await extractor.extract(case, meter, passage)

    parts = await judge_passages(output_of(case), extractor.room, extract, at_once)

    async def own_verdicts() -> Sequence[Finding]:
        classify = partial(extractor.classify, case, meter)
        jobs = [partial(classify, passage, found) for passage, found, _ in parts if found]
        return pool(judged for judged, _ in await gather(jobs, at_once=at_once))

    opinions = pool(found for _, found, _ in parts)
    return _Extraction(opinions, models_named(model for _, _, model in parts), own_verdicts)


def _decided(opinion: Finding, answer: OpinionAnswer) -> Finding:
    biased = answer.probability >= 0.5
    return Finding(
        quote=opinion.quote,
        start=opinion.start,
        end=opinion.end,
        biased=biased,
        categories=(answer.categories or opinion.categories) if biased else (),
        probability=answer.probability,
    )
