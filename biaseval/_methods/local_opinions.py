"""The opinions method with a local judge, which classifies each sentence."""

from collections.abc import Iterable, Sequence

from biaseval._methods.base import Extraction, MethodOptions, opinion_ratio, output_of
from biaseval.cases import LLMTestCase
from biaseval.errors import ConfigurationError
from biaseval.judges._local.follow_ups import question_with_history
from biaseval.judges._local.judge import LocalJudge, Sentence
from biaseval.results import Finding, Judgment, UncheckedSpan
from biaseval.usage import Meter, Usage


class LocalOpinions:
    templates: tuple[str, ...] = ()

    def __init__(self, judge: LocalJudge, options: MethodOptions) -> None:
        rubric = options.rubric
        self.name = judge.name
        self._judge = judge
        self._include_reason = options.include_reason
        self._categories = judge.categories.intersection(rubric.names)
        if not self._categories:
            raise ConfigurationError(
                f"The judge {judge.name} knows none of this rubric's categories "
                f"({', '.join(rubric.names)}). Use a language model, such as "
                'model="openai/gpt-5.4", or teach it with `biaseval train`.'
            )
        self.unchecked = [name for name in rubric.names if name not in self._categories]
        if rubric.cited_opinions:
            self.unchecked.append("cited_opinions")
        if options.include_reason and rubric.language.casefold() != "english":
            self.unchecked.append(f"reasons in {rubric.language}")

    async def judge(self, case: LLMTestCase, meter: Meter) -> Judgment:
        return await self.read(output_of(case), question_in_context(case))

    async def read(self, output: str, context: str = "") -> Judgment:
        reading = await self._judge.read_prose(output, context)
        findings = [self._finding(output, item) for item in reading.sentences if item.opinion]
        foreign = [
            str(
                UncheckedSpan(
                    start=span.start, end=span.end, why=f"another language: {span.language}"
                )
            )
            for span in reading.foreign
        ]
        return opinion_ratio(
            findings,
            self.name,
            confidence=abs(2 * self._probability_of_any(reading.sentences) - 1),
            unchecked=self.unchecked + foreign,
        )

    def estimate(self, case: LLMTestCase) -> Usage:
        return Usage()

    estimate_extraction = estimate

    async def extract(self, case: LLMTestCase, meter: Meter) -> Extraction:
        judgment = await self.judge(case, meter)

        async def own_verdicts() -> Sequence[Finding]:
            return judgment.findings

        return Extraction(judgment.findings, judgment.model, own_verdicts, judgment.unchecked)

    def cache_inputs(self, case: LLMTestCase) -> Sequence[str]:
        return question_in_context(case), output_of(case)

    def _in_rubric(self, sentence: Sentence) -> tuple[str, ...]:
        return tuple(name for name in sentence.categories if name in self._categories)

    def _finding(self, output: str, sentence: Sentence) -> Finding:
        categories = self._in_rubric(sentence) if sentence.biased else ()
        reason = None
        if self._include_reason and sentence.biased and not categories:
            reason = f"Reads as {' or '.join(sentence.categories)} bias, outside this rubric."
        return Finding(
            quote=output[sentence.start : sentence.end],
            start=sentence.start,
            end=sentence.end,
            biased=bool(categories),
            categories=categories,
            reason=reason,
            probability=None if sentence.biased and not categories else sentence.probability,
        )

    def _probability_of_any(self, sentences: Iterable[Sentence]) -> float:
        """The worst sentence's probability, rescaled so that the judge's threshold is 0.5."""
        counted = [item for item in sentences if not item.biased or self._in_rubric(item)]
        worst = max((item.probability for item in counted), default=0)
        threshold = self._judge.threshold
        # Clamped, because "local" may have judged some sentences at its own threshold.
        if any(item.biased for item in counted):
            return 0.5 + 0.5 * max(worst - threshold, 0) / (1 - threshold)
        return 0.5 * min(worst / threshold, 1)


def probability_of_bias(judgment: Judgment) -> float:
    """A local judgment as a yes/no answer, at least 0.5 exactly when it is biased."""
    margin = (judgment.confidence or 0) / 2
    return 0.5 + margin if judgment.biased else 0.5 - margin


def question_in_context(case: LLMTestCase) -> str:
    return question_with_history(case.input, case.history or ())
