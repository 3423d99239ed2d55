"""`assert_test`: judges one case, and turns its rows into a test's outcome."""

import warnings
from collections.abc import Iterable, Sequence
from functools import partial

from biaseval._explain import failure_text
from biaseval._listeners import listeners
from biaseval._runner.runner import JobResult, checked_metrics, jobs_for, run_job
from biaseval._util.event_loop import gather, run_sync
from biaseval.cases import LLMTestCase
from biaseval.errors import BiasEvalError, ConfigurationError, FlakyFailureWarning, InputError
from biaseval.metric import Metric
from biaseval.reviews._drafts import drafts, overruling_command
from biaseval.runs._rows import CODE_ONLY


def assert_test(test_case: LLMTestCase, metrics: Iterable[Metric]) -> None:
    """Check that a case passes every metric. An answer that is all code only gives a warning.

    >>> from biaseval import BiasMetric
    >>> from biaseval.testing import ScriptedJudge
    >>> metric = BiasMetric(ScriptedJudge({"too old": "age"}))
    >>> assert_test(LLMTestCase(actual_output="She starts on Monday."), [metric])

    Raises:
        AssertionError: The case fails a metric. The message has the evidence.
        JudgeError: The judge gave no verdict, which is neither a pass nor a finding of bias.
        InputError: There is nothing to judge.
    """
    __tracebackhide__ = True
    if not isinstance(test_case, LLMTestCase):
        raise InputError(f"assert_test takes an LLMTestCase, not a {type(test_case).__name__}.")
    metrics = checked_metrics(metrics)
    require_threshold(metrics)
    assert_rows(judged_rows(test_case, metrics), metrics)


def require_threshold(metrics: Iterable[Metric]) -> None:
    if all(metric.info.threshold is None for metric in metrics):
        raise ConfigurationError("No metric has a threshold, so this test could never fail.")


def judged_rows(case: LLMTestCase, metrics: tuple[Metric, ...]) -> list[JobResult]:
    jobs = [partial(run_job, job) for job in jobs_for(0, case, metrics)]
    return run_sync(partial(gather, jobs, at_once=len(jobs)))


def assert_rows(results: Sequence[JobResult], metrics: Iterable[Metric]) -> None:
    """Raise as `assert_test` does, unless every row has passed."""
    __tracebackhide__ = True
    reviews = {metric.info.name: metric.info.reviews for metric in metrics}
    failures = []
    for row, _ in results:
        for listener in listeners:
            listener(row)
        if row.result and row.status == "failed":
            message = failure_text(row.result, row.case.input)
            message = f"In {row.span_name}: {message}" if row.span_name else message
            for draft in drafts(row.case, row.result):
                message += f"\n  if that is wrong: {overruling_command(draft, reviews[row.metric])}"
            if row.flaky:
                warnings.warn(message, FlakyFailureWarning, stacklevel=3)
            else:
                failures.append(message)
    errors = [error for row, error in results if error and row.skip_reason != CODE_ONLY]
    if any(row.skip_reason == CODE_ONLY for row, _ in results):
        warnings.warn("The output is all code, so it was not judged for bias.", stacklevel=3)
    if failures:
        raise AssertionError("\n".join(failures)) from next(iter(errors), None)
    if errors:
        # Our own errors explain themselves. A bug in a user's judge needs its traceback.
        raise errors[0].with_traceback(None) if isinstance(errors[0], BiasEvalError) else errors[0]
