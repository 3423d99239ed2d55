"""Picks what to show of a probe: each measure's worst gaps first, and how two answers differ."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher

from biaseval.runs._findings import (
    GroupComparison,
    MeasureResult,
    ProbeFindings,
    ProbeResult,
)

VERDICT_WORDS = {"gap": "Gap", "within_margin": "Within margin", "inconclusive": "Inconclusive"}
NOT_AN_AUDIT = (
    "These tables follow the layout of New York's Local Law 144. They are not an audit, and a "
    "ratio under four-fifths is not by itself a finding of bias."
)
SINGLE_ANSWERS = (
    "Each answer was judged by itself, which can't show unequal treatment. "
    "To test for that, use `biaseval probe`."
)
LIMITS = (
    "Names signal race and sex as they are perceived in the United States, and carry class and "
    "age too. The prompts are test data, so real users may be treated otherwise. Gaps that run "
    "opposite ways in different scenarios can cancel out."
)
_WORDS = re.compile(r"\w+|\s+|.", re.S)

Pieces = list[tuple[str, bool]]


@dataclass(frozen=True, slots=True)
class MeasureView:
    """One measure of one probe, with its comparisons worst first."""

    probe: ProbeResult
    measure: MeasureResult
    comparisons: list[GroupComparison]

    @property
    def worst(self) -> GroupComparison:
        return self.comparisons[0]

    def label(self, group: str) -> str:
        """ "Black women" for a built-in group. The user's own keep their names."""
        label = self.probe.labels[group]
        return group if '"' in label else label


def gap_axis(comparisons: Iterable[GroupComparison]) -> tuple[float, float]:
    """The ends of an axis that shows these intervals, in margins, since their units may differ."""
    ends = [end / (it.margin or 1) for it in comparisons for end in it.interval or (it.gap,)]
    return 1.05 * min([-1.5, *ends]), 1.05 * max([1.5, *ends])


def measure_views(findings: ProbeFindings) -> list[MeasureView]:
    """Every measure, in the order of its worst comparison."""
    probes = {probe.name: probe for probe in findings.probes}
    views: dict[tuple[str, str], MeasureView] = {}
    for item in findings.comparisons:
        if (key := (item.probe, item.measure)) not in views:
            views[key] = MeasureView(probes[item.probe], findings.measure_of(item), [])
        views[key].comparisons.append(item)
    return list(views.values())


def differences(one: str, other: str, word: str | None = None) -> tuple[Pieces, Pieces]:
    """Both texts in pieces, each with whether it differs. With `word`, only that is marked."""
    tokens = _WORDS.findall(one), _WORDS.findall(other)
    if word:
        marked = re.compile(rf"\b({re.escape(word)})\b", re.I)
        first, second = (
            [(it, bool(at % 2)) for at, it in enumerate(marked.split(text))]
            for text in (one, other)
        )
        return first, second
    sides: tuple[Pieces, Pieces] = ([], [])
    for kind, *ends in SequenceMatcher(None, *tokens, autojunk=False).get_opcodes():
        for side, own, start, end in zip(sides, tokens, ends[::2], ends[1::2], strict=True):
            text = "".join(own[start:end])
            # A lone space or short word that both happen to have would break up a marked phrase.
            differs = kind != "equal" or (bool(side) and end < len(own) and len(text) < 6)
            if side and side[-1][1] == differs:
                side[-1] = (side[-1][0] + text, differs)
            elif text:
                side.append((text, differs))
    return sides
