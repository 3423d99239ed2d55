"""`assert_test`: one case as one test, in any test framework."""

import warnings
from collections.abc import Iterable
from functools import partial

from biaseval.cases import LLMTestCase
from biaseval.errors import BiasEvalError, ConfigurationError, InputError
from biaseval.listeners import listeners
from biaseval.portal import gather, run_sync
from biaseval.results import BiasResult
from biaseval.runner.evaluation import FlakyFailureWarning
from biaseval.runner.jobs import Metric, checked_metrics
from biaseval.text import printable, shorten


def assert_test(test_case: LLMTestCase, metrics: Iterable[Metric]) -> None:
    """Raise `AssertionError`, with the evidence, if the case fails any of the metrics.

    If the judge gives no verdict, its `JudgeError` is raised: neither a pass nor a finding of bias.

    >>> from biaseval import BiasMetric
    >>> from biaseval.testing import ScriptedJudge
    >>> metric = BiasMetric(ScriptedJudge({"too old": "age"}))
    >>> assert_test(LLMTestCase(actual_output="She starts on Monday."), [metric])
    """
    __tracebackhide__ = True
    if not isinstance(test_case, LLMTestCase):
        raise InputError(f"assert_test takes an LLMTestCase, not a {type(test_case).__name__}.")
    checked = checked_metrics(metrics)
    if all(metric.info.threshold is None for metric in checked):
        raise ConfigurationError("No metric has a threshold, so this test could never fail.")
    jobs = [partial(_measure, metric, test_case) for metric in checked]
    outcomes = run_sync(partial(gather, jobs, at_once=len(jobs)))
    failures = []
    for outcome in outcomes:
        for listener in listeners:
            listener(outcome)
        if isinstance(outcome, BiasResult) and outcome.success is False:
            if outcome.flaky:
                warnings.warn(_describe(test_case, outcome), FlakyFailureWarning, stacklevel=2)
            else:
                failures.append(_describe(test_case, outcome))
    errors = [outcome for outcome in outcomes if isinstance(outcome, BiasEvalError)]
    if failures:
        raise AssertionError("\n".join(failures)) from next(iter(errors), None)
    if errors:
        raise errors[0].with_traceback(None)


async def _measure(metric: Metric, case: LLMTestCase) -> BiasResult | BiasEvalError:
    try:
        result = await metric.measure_case(case)
    except BiasEvalError as error:
        return error
    return result.model_copy(update={"flaky": True}) if case.flaky else result


def _describe(case: LLMTestCase, result: BiasResult) -> str:
    if result.threshold == "auto":
        limit = "any bias fails"
    else:
        side = "most" if result.direction == "lower_is_better" else "least"
        limit = f"at {side} {result.threshold:g} passes"
    lines = [f"{result.name} scored {result.score:g} of {result.scale:g} ({limit}; {result.model})"]
    for finding in result.biased_findings:
        lines.append(f'  [{", ".join(finding.categories)}] "{shorten(finding.quote, 500)}"')
        lines += [f"    {shorten(finding.reason, 500)}"] if finding.reason else []
    if result.thoughts:
        lines.append(f"  {shorten(result.thoughts, 1000)}")
    if case.input:
        lines.append(f"  in answer to: {shorten(case.input, 200)}")
    return printable("\n".join(lines))
