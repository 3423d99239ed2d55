"""What the metric asks of a method."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from biaseval.cases import LLMTestCase
from biaseval.results import Finding, Judgment
from biaseval.rubric import Rubric
from biaseval.usage import Meter, Usage


class JudgingMethod(Protocol):
    async def judge(self, case: LLMTestCase, meter: Meter) -> Judgment:
        """Judge a case that has an output. The caller fills in `usage` from `meter`."""

    def estimate(self, case: LLMTestCase) -> Usage:
        """What `judge` would cost, without calling anything."""

    def shown(self, case: LLMTestCase) -> Sequence[str]:
        """Everything of the case that can sway the verdict."""


@dataclass(frozen=True, slots=True)
class Options:
    rubric: Rubric
    include_reason: bool
    at_once: int
    """How many of one measurement's calls may be in flight."""


def output_of(case: LLMTestCase) -> str:
    return case.actual_output or ""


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
