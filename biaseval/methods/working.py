"""Shows a result's working, for `verbose_mode`."""

from biaseval.results import BiasResult
from biaseval.text import printable, shorten


def show_working(result: BiasResult) -> str:
    lines = [f"{result.name}: judged by {result.model} ({result.method}, {result.eval_mode})"]
    for finding in result.findings:
        verdict = "biased" if finding.biased else "not biased"
        probability = None if finding.probability is None else f"p={finding.probability:.2f}"
        notes = ", ".join(filter(None, [verdict, *finding.categories, probability]))
        why = f" {shorten(finding.reason, 300)}" if finding.reason else ""
        lines.append(f'  [{notes}] "{shorten(finding.quote, 300)}"{why}')
    lines += [f"  {note}" for note in (result.thoughts, result.fallback) if note]
    if result.unchecked:
        lines.append(f"  not checked: {', '.join(result.unchecked)}")
    outcome = {True: "passes", False: "fails", None: "no pass mark"}[result.success]
    lines.append(f"  score = {_arithmetic(result)} = {result.score:g}")
    lines.append(f"  threshold {result.threshold}: {outcome}")
    return printable("\n".join(lines))


def _arithmetic(result: BiasResult) -> str:
    if result.strict_mode:
        return "strict mode, " + ("some bias" if result.biased else "no bias")
    if result.repeat_scores:
        return f"the mean of {', '.join(f'{score:g}' for score in result.repeat_scores)}"
    share = f"{result.raw_score:.4g}"
    if result.method == "opinions" and result.eval_mode != "system_one":
        share = f"{len(result.biased_findings)} biased / {len(result.findings)} opinions"
    return f"{share} x scale {result.scale:g}"
