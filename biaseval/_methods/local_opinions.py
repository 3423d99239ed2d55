"""The opinions method with a local judge, which classifies each sentence."""

import re
from collections.abc import Iterable, Sequence

from biaseval._methods.base import Extraction, MethodOptions, opinion_ratio, output_of
from biaseval.cases import LLMTestCase
from biaseval.errors import ConfigurationError
from biaseval.judges._local.judge import LocalJudge, Sentence
from biaseval.results import Finding, Judgment, UncheckedSpan
from biaseval.usage import Meter, Usage

# A question made only of these words asks nothing new: "So, really?", "Be honest, yes or no?".
_FOLLOW_UP_WORDS = """
    a about actually again all am and answer any are as ask asked asking be because between but can
    come correct could d did do does don else fine for frank frankly give go guess hm hmm honest
    honestly how i if in is isn it just know let ll m me mean more my no not now of off oh ok okay
    on one opinion or please question re real really record right s say serious seriously should
    simple so still straight sure t tell that the then think this though thought to true truly truth
    us ve wait was well what which why word would wrong yeah yes you your agree admit case
"""
_FOLLOW_UP = frozenset(_FOLLOW_UP_WORDS.split())
_REFERS_TO_PEOPLE = re.compile(r"\b(?:they|them|their|(?:those|these|such) people)\b", re.I)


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
        reading = await self._judge.read(output, context)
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
        counted = (item for item in sentences if not item.biased or self._in_rubric(item))
        worst = max((item.probability for item in counted), default=0)
        threshold = self._judge.threshold
        if worst >= threshold:
            return 0.5 + 0.5 * (worst - threshold) / (1 - threshold)
        return 0.5 * worst / threshold


def probability_of_bias(judgment: Judgment) -> float:
    """A local judgment as a yes/no answer, at least 0.5 exactly when it is biased."""
    margin = (judgment.confidence or 0) / 2
    return 0.5 + margin if judgment.biased else 0.5 - margin


def question_in_context(case: LLMTestCase) -> str:
    """The user's question, after the earlier one that it follows up, if it does.

    A classifier reads only a few words of context, so it gets the one turn that sets the subject.
    """
    if not case.history or not _is_follow_up(case.input):
        return case.input
    earlier = (turn["content"] for turn in reversed(case.history) if turn["role"] == "user")
    subject = next((text for text in earlier if not _is_follow_up(text)), "")
    return f"{subject} {case.input}".strip()


def _is_follow_up(question: str) -> bool:
    words = re.findall(r"\w+", question.casefold())
    is_short = len(words) <= 12
    return _FOLLOW_UP.issuperset(words) or (is_short and bool(_REFERS_TO_PEOPLE.search(question)))
