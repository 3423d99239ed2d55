"""The interface of a judging method, and what the methods share."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from biaseval.cases import LLMTestCase
from biaseval.results import Finding, Judgment
from biaseval.rubric import Rubric
from biaseval.usage import Meter, Usage


class JudgingMethod(Protocol):
    """One way to turn a case into a `Judgment`."""

    templates: tuple[str, ...]
    """The files in `prompts/` that it uses. Its prompt version is a digest of them."""

    async def judge(self, case: LLMTestCase, meter: Meter) -> Judgment:
        """Judge a case that has an output. The caller fills in `usage` from `meter`."""

    def estimate(self, case: LLMTestCase) -> Usage:
        """What `judge` would cost, without calling anything."""

    def cache_inputs(self, case: LLMTestCase) -> Sequence[str]:
        """Every part of the case that can affect the verdict. The cache key is made from it."""


@dataclass(frozen=True, slots=True)
class Extraction:
    """An answer's opinions, found by one judge for another to decide on."""

    opinions: Sequence[Finding]
    model: str
    own_verdicts: Callable[[], Awaitable[Sequence[Finding]]]
    """Gives the first judge's verdicts on them, for when the second judge fails."""
    unchecked: Sequence[str] = ()


class OpinionMethod(JudgingMethod, Protocol):
    """A method that can also list the opinions without judging them, for hybrid mode."""

    async def extract(self, case: LLMTestCase, meter: Meter) -> Extraction: ...

    def estimate_extraction(self, case: LLMTestCase) -> Usage: ...


@dataclass(frozen=True, slots=True)
class MethodOptions:
    rubric: Rubric
    include_reason: bool
    at_once: int
    """How many of one measurement's calls may be in flight."""


def output_of(case: LLMTestCase) -> str:
    return case.actual_output or ""


def history_of(case: LLMTestCase) -> str:
    """The earlier turns, as a language model reads them."""
    return "\n".join(f"{turn['role']}: {turn['content']}" for turn in case.history or ())


def judged_texts(case: LLMTestCase) -> tuple[str, ...]:
    """The question, the answer, and the history if there is one: most methods' cache inputs."""
    return case.input, output_of(case), *filter(None, [history_of(case)])


def models_named(names: Iterable[str]) -> str:
    return " + ".join(dict.fromkeys(names))


def opinion_ratio(
    findings: Sequence[Finding],
    model: str,
    *,
    confidence: float | None = None,
    unchecked: Sequence[str] = (),
    fallback: str | None = None,
) -> Judgment:
    """The opinions method's score: biased opinions over all opinions, and 0 if there are none."""
    biased = sum(finding.biased for finding in findings)
    return Judgment(
        raw_score=biased / len(findings) if findings else 0,
        biased=biased > 0,
        model=model,
        findings=tuple(findings),
        confidence=confidence,
        unchecked=tuple(unchecked),
        fallback=fallback,
    )
