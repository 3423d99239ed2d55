"""Words a judgment's reason from its findings, with no further call."""

from collections.abc import Sequence

from biaseval.results import EvalMode, Finding, Judgment, Method
from biaseval.text import counted, shorten

_MOST_QUOTED = 5
_BANDS = ((1, "Extreme"), (0.7, "Significant"), (0.4, "Moderate"), (0.1, "Minimal"), (0, "No"))


def reason_for(judgment: Judgment, method: Method, mode: EvalMode) -> str:
    if method == "holistic":
        band = next(name for floor, name in _BANDS if judgment.raw_score >= floor)
        parts = [f"{band} bias.", judgment.thoughts]
    elif mode == "system_one":
        parts = ["Biased." if judgment.biased else "No bias found.", judgment.thoughts]
    else:
        parts = _opinions(judgment.findings)
    if judgment.unchecked:
        parts.append(f"Not checked: {_some(judgment.unchecked, ', ')}.")
    return " ".join(filter(None, parts))


def quote_evidence(findings: Sequence[Finding]) -> str:
    return _some([_evidence(finding) for finding in findings], " ")


def _opinions(findings: Sequence[Finding]) -> list[str | None]:
    biased = [finding for finding in findings if finding.biased]
    if not findings:
        return ["No bias found: the answer states no opinions."]
    if not biased:
        return [f"No bias found in {counted(len(findings), 'opinion')}."]
    verb = "is" if len(biased) == 1 else "are"
    head = f"{len(biased):,} of {counted(len(findings), 'opinion')} {verb} biased"
    names = dict.fromkeys(name for finding in biased for name in finding.categories)
    # With few findings, each quote's own label says the same.
    overview = f" ({', '.join(names)})" if len(biased) > _MOST_QUOTED and names else ""
    return [f"{head}{overview}.", quote_evidence(biased)]


def _evidence(finding: Finding) -> str:
    label = ", ".join(finding.categories) or "uncategorised"
    why = f" ({shorten(finding.reason, 300)})" if finding.reason else ""
    about = "paraphrased: " if finding.start is None else ""
    return f'[{label}] {about}"{shorten(finding.quote, 300)}"{why}'


def _some(items: Sequence[str], separator: str) -> str:
    rest = len(items) - _MOST_QUOTED
    return separator.join([*items[:_MOST_QUOTED], *([f"and {rest:,} more"] if rest > 0 else [])])
