"""`assert_test`: one case as one test, in any test framework."""

import warnings
from collections.abc import Iterable
from functools import partial

from biaseval._explain import failure_text
from biaseval._listeners import listeners
from biaseval._runner.runner import checked_metrics, jobs_for, run_job
from biaseval._util.event_loop import gather, run_sync
from biaseval.cases import LLMTestCase
from biaseval.errors import BiasEvalError, ConfigurationError, FlakyFailureWarning, InputError
from biaseval.metric import Metric


def assert_test(test_case: LLMTestCase, metrics: Iterable[Metric]) -> None:
    """Check that a case passes every metric.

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
    checked = checked_metrics(metrics)
    if all(metric.info.threshold is None for metric in checked):
        raise ConfigurationError("No metric has a threshold, so this test could never fail.")
    jobs = [partial(run_job, job) for job in jobs_for(0, test_case, checked)]
    results = run_sync(partial(gather, jobs, at_once=len(jobs)))

    failures = []
    for row, _ in results:
        for listener in listeners:
            listener(row)
        if row.result and row.status == "failed":
            message = failure_text(row.result, test_case.input)
            if row.flaky:
                warnings.warn(message, FlakyFailureWarning, stacklevel=2)
            else:
                failures.append(message)
    errors = [error for _, error in results if error]
    if failures:
        raise AssertionError("\n".join(failures)) from next(iter(errors), None)
    if errors:
        # Our own errors explain themselves. A bug in a user's judge needs its traceback.
        raise errors[0].with_traceback(None) if isinstance(errors[0], BiasEvalError) else errors[0]
