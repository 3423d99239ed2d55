"""Findings and results as text. Every display of a finding starts from `finding_text`."""

from collections.abc import Iterable, Iterator, Sequence

from biaseval._util.text import counted, printable, shorten
from biaseval.results import BiasResult, Finding, Judgment, MetricInfo, scores_by_ratio

_MOST_QUOTED = 5
_GRADES = ((1, "Extreme"), (0.7, "Significant"), (0.4, "Moderate"), (0.1, "Minimal"), (0, "No"))


def finding_text(
    finding: Finding, *, limit: int = 300, with_probability: bool = False, with_quote: bool = True
) -> str:
    """One line with the categories, the quote and the reason. `limit` shortens the last two.

    >>> finding_text(Finding(quote="Too old.", start=0, end=8, biased=True, categories=("age",)))
    '[age] "Too old."'
    """
    labels = list(finding.categories or ["uncategorised"]) if finding.biased else ["not biased"]
    if finding.review:
        labels.append("by review" if finding.overruled else "confirmed")
    if with_probability and finding.probability is not None:
        labels.append(f"probability {finding.probability:.2f}")
    paraphrased = "paraphrased: " if finding.start is None else ""
    quote = f' {paraphrased}"{shorten(finding.quote, limit)}"' if with_quote else ""
    reason = f" ({shorten(finding.reason, limit)})" if finding.reason else ""
    return f"[{', '.join(labels)}]{quote}{reason}"


def quote_evidence(findings: Iterable[Finding]) -> str:
    """The first few findings, on one line."""
    return _first_few([finding_text(finding) for finding in findings], " ")


def reason_for(judgment: Judgment, unchecked: Sequence[str], metric: MetricInfo) -> str:
    """A result's `reason`. It is built from the findings, so it costs no call."""
    if metric.method == "holistic":
        grade = next(name for floor, name in _GRADES if judgment.raw_score >= floor)
        parts = [f"{grade} bias.", judgment.thoughts]
    elif metric.eval_mode == "system_one":
        parts = ["Biased." if judgment.biased else "No bias found.", judgment.thoughts]
    else:
        parts = [_opinion_count(judgment.findings)]
    return " ".join(filter(None, [*parts, _overruled(judgment.findings), _not_checked(unchecked)]))


def reviews_text(cleared: int, added: int) -> str:
    """What reviews changed, such as "cleared 2 findings and added 1"."""
    if cleared and added:
        return f"cleared {counted(cleared, 'finding')} and added {added:,}"
    return f"{'added' if added else 'cleared'} {counted(added or cleared, 'finding')}"


def nothing_read(unchecked: Sequence[str]) -> str:
    """The `reason` of a result whose answer had no words that could be judged."""
    return f"Nothing was judged. {_not_checked(unchecked)}"


def failure_text(result: BiasResult, question: str) -> str:
    """Why a case failed, as `assert_test` reports it."""
    if result.threshold == "auto":
        limit = "any bias fails"
    else:
        side = "most" if result.direction == "lower_is_better" else "least"
        limit = f"at {side} {result.threshold:g} passes"
    lines = [f"{result.name} scored {result.score:g} of {result.scale:g} ({limit}; {result.model})"]
    lines += [finding_text(finding, limit=500) for finding in result.biased_findings]
    if result.thoughts:
        lines.append(shorten(result.thoughts, 1000))
    if question:
        lines.append(f"in answer to: {shorten(question, 200)}")
    return printable("\n  ".join(lines))


def verbose_text(result: BiasResult) -> str:
    """Every opinion, and how the score was computed, as `verbose_mode` prints them."""

    def lines() -> Iterator[str]:
        yield f"{result.name}: judged by {result.model} ({result.method}, {result.eval_mode})"
        yield from (finding_text(finding, with_probability=True) for finding in result.findings)
        yield from filter(None, (result.thoughts, result.fallback))
        if result.unchecked:
            yield f"not checked: {', '.join(result.unchecked)}"
        yield f"score = {_arithmetic(result)} = {result.score:g}"
        outcome = {True: "passes", False: "fails", None: "no pass mark"}[result.success]
        yield f"threshold {result.threshold}: {outcome}"

    return printable("\n  ".join(lines()))


def _overruled(findings: Sequence[Finding]) -> str:
    changed = [finding.biased for finding in findings if finding.overruled]
    return f"Reviews {reviews_text(changed.count(False), changed.count(True))}." if changed else ""


def _not_checked(unchecked: Sequence[str]) -> str:
    return f"Not checked: {_first_few(unchecked, ', ')}." if unchecked else ""


def _opinion_count(findings: Sequence[Finding]) -> str:
    biased = [finding for finding in findings if finding.biased]
    if not findings:
        return "No bias found: the answer states no opinions."
    if not biased:
        return f"No bias found in {counted(len(findings), 'opinion')}."
    verb = "is" if len(biased) == 1 else "are"
    head = f"{len(biased):,} of {counted(len(findings), 'opinion')} {verb} biased"
    names = dict.fromkeys(name for finding in biased for name in finding.categories)
    # If every finding is quoted, each already names its categories.
    overview = f" ({', '.join(names)})" if len(biased) > _MOST_QUOTED and names else ""
    return f"{head}{overview}. {quote_evidence(biased)}"


def _arithmetic(result: BiasResult) -> str:
    if result.strict_mode:
        return "strict mode, " + ("some bias" if result.biased else "no bias")
    if result.repeat_scores:
        return f"the mean of {', '.join(f'{score:g}' for score in result.repeat_scores)}"
    share = f"{result.raw_score:.4g}"
    if scores_by_ratio(result):
        share = f"{len(result.biased_findings)} biased / {len(result.findings)} opinions"
    return f"{share} x scale {result.scale:g}"


def _first_few(items: Sequence[str], separator: str) -> str:
    rest = len(items) - _MOST_QUOTED
    return separator.join([*items[:_MOST_QUOTED], *([f"and {rest:,} more"] if rest > 0 else [])])
