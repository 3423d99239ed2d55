"""Hybrid mode: one judge finds the opinions, and a decision model judges each."""

import time
from collections.abc import Sequence

from biaseval._methods.base import OpinionMethod, models_named, opinion_ratio, output_of
from biaseval._methods.decision_questions import DecisionQuestions, OpinionAnswer
from biaseval.cases import LLMTestCase
from biaseval.errors import JudgeError, JudgeRateLimitError, JudgeUnavailableError
from biaseval.results import Finding, Judgment
from biaseval.usage import Meter, Usage

_OUTAGE_SECONDS = 60


class Hybrid:
    def __init__(self, extractor: OpinionMethod, questions: DecisionQuestions) -> None:
        self._extractor = extractor
        self._questions = questions
        self.templates: tuple[str, ...] = extractor.templates + questions.opinion_templates
        self._outage: tuple[float, str] | None = None
        """When the decision model was last found down, and its error."""

    async def judge(self, case: LLMTestCase, meter: Meter) -> Judgment:
        found = await self._extractor.extract(case, meter)
        if not found.opinions:
            return opinion_ratio([], found.model, unchecked=found.unchecked)
        try:
            answers, decider = await self._decide(case, found.opinions, meter)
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

    async def _decide(
        self, case: LLMTestCase, opinions: Sequence[Finding], meter: Meter
    ) -> tuple[list[OpinionAnswer], str]:
        """Ask the decision model. While it is down, only one case a minute waits for it."""
        if outage := self._outage:
            found_at, cause = outage
            if abs(time.time() - found_at) < _OUTAGE_SECONDS:
                raise JudgeUnavailableError(cause)
            self._outage = (time.time(), cause)
        try:
            decided = await self._questions.about_opinions(case, opinions, meter)
        except JudgeError as error:
            is_down = error.fatal or isinstance(error, JudgeUnavailableError | JudgeRateLimitError)
            self._outage = (time.time(), str(error)) if is_down else None
            raise
        self._outage = None
        return decided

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
