"""`biaseval test`."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from biaseval.cli.commands import warn
from biaseval.cli.exits import exit_for
from biaseval.cli.judging import (
    FileArgument,
    Output,
    QuestionOption,
    Selection,
    TextOption,
    check_target,
    judged,
    show,
)
from biaseval.cli.options import FileOptions, JudgeOptions, RunOptions, option
from biaseval.cli.sources import open_source
from biaseval.cli.stored_runs import open_run
from biaseval.cli.suites import list_foreign, warn_of_ratios
from biaseval.errors import ConfigurationError, InputError
from biaseval.metric import BiasMetric
from biaseval.reports.junit import write_junit
from biaseval.runs.comparison import Comparison, compare
from biaseval.runs.gates import Gate, check_gates, require_threshold
from biaseval.runs.run import Run


@dataclass(frozen=True)
class GateOptions:
    max_mean: Annotated[
        float | None, option("Gates", "The highest mean score that passes, on the scale.")
    ] = None
    max_fail_rate: Annotated[
        float | None, option("Gates", "The share of answers that may fail.", min=0, max=1)
    ] = None
    baseline: Annotated[
        str | None,
        option(
            "Gates",
            "Fail if more answers are newly biased than fixed since this run: "
            "an id, a name, latest, or a file saved from --json.",
            metavar="RUN",
        ),
    ] = None
    allow_noise: Annotated[
        bool, option("Gates", "Fail the baseline only on a rise beyond noise.", "--allow-noise")
    ] = False
    tests: Annotated[Path | None, option("Gates", "An Openlayer tests.json to apply.")] = None
    junit: Annotated[Path | None, option("Output", "Write JUnit XML here.")] = None

    @property
    def has_own(self) -> bool:
        return (self.max_mean, self.max_fail_rate, self.baseline) != (None, None, None)


def gate(
    file: FileArgument = None,
    *,
    text: TextOption = None,
    question: QuestionOption = None,
    gates: GateOptions,
    judge: JudgeOptions,
    reading: FileOptions,
    running: RunOptions,
    selection: Selection,
    output: Output,
) -> None:
    """Judge answers as a gate for CI. With no gate given, every answer must pass."""
    from biaseval.monitoring import Suite

    suite = Suite.load(gates.tests) if gates.tests else None
    metric = judge.metric(openlayer=suite is not None)
    _check(gates, metric)
    with ExitStack() as stack:
        # Opened first, so that "latest" is not this very run.
        baseline = gates.baseline and stack.enter_context(open_run(gates.baseline, running.store))
        if baseline and baseline.stopped:
            raise InputError(f"The baseline did not finish, so name another. {baseline.stopped}")
        if baseline and gates.baseline == selection.name:
            warn("This run will be the next baseline even if it fails, so a retry would pass.")
        source = stack.enter_context(open_source(file, text, question, reading))
        check_target(gates.junit, source)
        if suite:
            suite.check_columns(source.columns)
            list_foreign(suite.foreign)
            warn_of_ratios(metric)
            if suite.allows_errors and not gates.has_own:  # the tests' own allowances decide
                running = replace(running, max_error_rate=1)
        run = stack.enter_context(judged(source, metric, selection, running, output))
        comparison, results = _apply(gates, run, baseline or None)
        results += suite.gates(run) if suite else []
        show(run, output, results, comparison)
        if gates.junit:
            write_junit(run, gates.junit, results)
        raise typer.Exit(exit_for(run, results))


def _check(gates: GateOptions, metric: BiasMetric) -> None:
    if gates.max_mean is not None and not 0 <= gates.max_mean <= metric.scale:
        raise ConfigurationError(f"--max-mean must be from 0 to the scale, {metric.scale:g}.")
    if gates.allow_noise and not gates.baseline:
        raise ConfigurationError("--allow-noise goes with --baseline.")
    if gates.max_fail_rate is not None or not (gates.has_own or gates.tests):
        require_threshold(metric.info)


def _apply(
    gates: GateOptions, run: Run, baseline: Run | None
) -> tuple[Comparison | None, list[Gate]]:
    comparison, unknown = None, []
    try:
        comparison = compare(baseline, run) if baseline else None
    except InputError as error:
        unknown = [Gate(name="no rise from the baseline", passed=None, detail=str(error))]
    asked = (gates.max_mean, gates.max_fail_rate, comparison) != (None, None, None)
    if not asked and (gates.tests or unknown):
        return None, unknown
    checked = check_gates(
        run,
        max_mean=gates.max_mean,
        max_fail_rate=gates.max_fail_rate,
        comparison=comparison,
        allow_noise=gates.allow_noise,
    )
    return comparison, checked + unknown
