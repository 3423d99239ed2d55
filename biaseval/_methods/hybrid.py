"""Hybrid mode: one judge finds the opinions, and a decision model judges each."""

from collections.abc import Sequence

from biaseval._methods.base import OpinionMethod, models_named, opinion_ratio, output_of
from biaseval._methods.decision_questions import DecisionQuestions, OpinionAnswer
from biaseval.cases import LLMTestCase
from biaseval.errors import JudgeError
from biaseval.results import Finding, Judgment
from biaseval.usage import Meter, Usage


class Hybrid:
    def __init__(self, extractor: OpinionMethod, questions: DecisionQuestions) -> None:
        self._extractor = extractor
        self._questions = questions
        self.templates: tuple[str, ...] = extractor.templates + questions.opinion_templates

    async def judge(self, case: LLMTestCase, meter: Meter) -> Judgment:
        found = await self._extractor.extract(case, meter)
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
        deciding = self._questions.estimate(output_of(case))
        return Usage.total([deciding, self._extractor.estimate_extraction(case)])

    def cache_inputs(self, case: LLMTestCase) -> Sequence[str]:
        return self._extractor.cache_inputs(case)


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
