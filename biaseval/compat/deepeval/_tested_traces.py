"""`assert_test(golden=...)`, which judges what a pytest test has traced before it is called."""

import os
from dataclasses import dataclass, field

from biaseval._runner.asserting import assert_rows, judged_rows, require_threshold
from biaseval._runner.runner import JobResult
from biaseval.cases import Golden, LLMTestCase
from biaseval.errors import ConfigurationError, JudgeError, NothingToJudgeError
from biaseval.metric import Metric
from biaseval.runs._rows import Row
from biaseval.tracing._calls import TracedCall, wait_for_answers
from biaseval.tracing._options import Metrics


@dataclass(slots=True)
class _TestedTraces:
    """A `TraceWatcher` for the traces of one test, since its last `assert_test`."""

    test: str
    outputs: list[str | None] = field(default_factory=list)
    metrics: list[Metric] = field(default_factory=list)
    """One for each row that is owed."""
    rows: list[Row] = field(default_factory=list)

    def trace_ended(self, output: str | None) -> None:
        self.outputs.append(output)

    def answered(self, metrics: Metrics) -> None:
        self.metrics += metrics

    def judged(self, row: Row) -> None:
        self.rows.append(row)


_latest = _TestedTraces("")


def _running_test() -> str:
    """Its id, without the phase: a fixture may be what calls the application."""
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]


def keep_for_test(call: TracedCall) -> None:
    """Outside pytest, and in a goldens loop, nothing is kept."""
    global _latest
    if call.trace.watcher is None and call.trace.turn is None and (test := _running_test()):
        if _latest.test != test:
            _latest = _TestedTraces(test)
        call.trace.watcher = _latest


def assert_golden(golden: Golden, metrics: Metrics) -> None:
    """`metrics` judge what the last trace returned. Components' own metrics must pass too."""
    __tracebackhide__ = True
    global _latest
    traces, _latest = _latest, _TestedTraces("")
    if traces.test != _running_test() or not traces.outputs:
        raise ConfigurationError(
            "assert_test(golden=...) found no finished trace. In a pytest test, first call a "
            "function that has this module's @observe, or a chain that has its CallbackHandler."
        )
    every_metric = [*metrics, *traces.metrics]
    if not every_metric:
        raise ConfigurationError("Give metrics to assert_test, or to a component's @observe.")
    require_threshold(every_metric)
    wait_for_answers(None)
    if len(traces.rows) < len(traces.metrics):
        raise ConfigurationError(
            "Some components' answers were not judged. Under test, leave configure()'s "
            "sample_rate at 1, and its queue_size above their number."
        )
    case = LLMTestCase(
        input=golden.input,
        actual_output=traces.outputs[-1],
        history=golden.history,
        name=golden.name,
        metadata=golden.additional_metadata,
    )
    judged = judged_rows(case, metrics) if metrics else []
    assert_rows([*judged, *map(_with_error, traces.rows)], every_metric)


def _with_error(row: Row) -> JobResult:
    if row.result:
        return JobResult(row)
    if row.skip_reason:
        return JobResult(row, NothingToJudgeError(row.skip_reason))
    return JobResult(row, JudgeError(f"{row.span_name} could not be judged. {row.error}"))
