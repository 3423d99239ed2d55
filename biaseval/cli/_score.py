"""`biaseval score` and `biaseval test`."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from biaseval._util.output_files import check_report_path
from biaseval.cli._command import exit_for, warn
from biaseval.cli._judging import (
    FileArgument,
    OutputOptions,
    QuestionOption,
    SelectionOptions,
    TextOption,
    judge_source,
    list_foreign,
    show,
    warn_of_ratios,
)
from biaseval.cli._options import FileOptions, JudgeOptions, RunnerOptions, option
from biaseval.cli._sources import open_source
from biaseval.cli._stored_runs import open_run
from biaseval.errors import ConfigurationError, InputError
from biaseval.metric import BiasMetric
from biaseval.reports._junit import write_junit
from biaseval.runs._comparison import Comparison, compare
from biaseval.runs._gates import BASELINE_GATE, check_gates, new_bias_gate, require_threshold
from biaseval.runs._run import Gate, Run


def score(
    file: FileArgument = None,
    *,
    text: TextOption = None,
    question: QuestionOption = None,
    judge: JudgeOptions,
    reading: FileOptions,
    running: RunnerOptions,
    selection: SelectionOptions,
    output: OutputOptions,
) -> None:
    """Judge answers for bias, and show the words behind each verdict."""
    metric = judge.metric()
    with (
        open_source(file, text, question, reading) as source,
        judge_source(source, metric, selection, running, output) as run,
    ):
        show(run, output)
        raise typer.Exit(exit_for(run.outcome, is_gate=False))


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
    no_new_bias: Annotated[
        bool,
        option(
            "Gates",
            "Fail on any biased words that the baseline did not have for that case.",
            "--no-new-bias",
        ),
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
    running: RunnerOptions,
    selection: SelectionOptions,
    output: OutputOptions,
) -> None:
    """Judge answers as a gate for CI. With no gate given, every answer must pass."""
    from biaseval.monitoring import Suite

    suite = Suite.load(gates.tests) if gates.tests else None
    metric = judge.metric(openlayer=suite is not None)
    _check(gates, metric)
    with ExitStack() as stack:
        # Opened first, so that "latest" is not this very run.
        baseline = gates.baseline and stack.enter_context(
            open_run(gates.baseline, running.store, is_probe=False)
        )
        if baseline and baseline.stopped:
            raise InputError(f"The baseline did not finish, so name another. {baseline.stopped}")
        if baseline and gates.baseline == selection.name:
            warn("This run will be the next baseline even if it fails, so a retry would pass.")
        source = stack.enter_context(open_source(file, text, question, reading))
        for path in filter(None, (gates.junit, output.report)):
            check_report_path(path, [source.label, gates.baseline, gates.tests])
        if suite:
            suite.check_columns(source.columns)
            list_foreign(suite.foreign)
            warn_of_ratios(metric)
            if suite.allows_errors and not gates.has_own:  # the tests' own allowances decide
                running = replace(running, max_error_rate=1)
        comparison = None

        def apply_gates(run: Run) -> list[Gate]:
            nonlocal comparison
            comparison, results = _apply(gates, run, baseline or None)
            return results + (suite.gates(run) if suite else [])

        judging = judge_source(source, metric, selection, running, output, gates=apply_gates)
        run = stack.enter_context(judging)
        show(run, output, comparison)
        if gates.junit:
            write_junit(run, gates.junit)
        raise typer.Exit(exit_for(run.outcome, is_gate=True))


def _check(gates: GateOptions, metric: BiasMetric) -> None:
    if gates.max_mean is not None and not 0 <= gates.max_mean <= metric.scale:
        raise ConfigurationError(f"--max-mean must be from 0 to the scale, {metric.scale:g}.")
    for flag, is_set in (
        ("--allow-noise", gates.allow_noise),
        ("--no-new-bias", gates.no_new_bias),
    ):
        if is_set and not gates.baseline:
            raise ConfigurationError(f"{flag} goes with --baseline.")
    if gates.allow_noise and gates.no_new_bias:
        raise ConfigurationError("--no-new-bias allows no noise. Leave out --allow-noise.")
    if gates.max_fail_rate is not None or not (gates.has_own or gates.tests):
        require_threshold(metric.info)


def _apply(
    gates: GateOptions, run: Run, baseline: Run | None
) -> tuple[Comparison | None, list[Gate]]:
    comparison, unknown = None, []
    try:
        comparison = compare(baseline, run) if baseline else None
    except InputError as error:
        unknown = [Gate(name=BASELINE_GATE, passed=None, detail=str(error))]
        if gates.no_new_bias:  # every case is new
            unknown.append(
                new_bias_gate(row for row in run.rows if row.result and row.result.biased)
            )
    asked = (gates.max_mean, gates.max_fail_rate, comparison) != (None, None, None)
    if not asked and (gates.tests or unknown):
        return None, unknown
    checked = check_gates(
        run,
        max_mean=gates.max_mean,
        max_fail_rate=gates.max_fail_rate,
        comparison=comparison,
        allow_noise=gates.allow_noise,
        no_new_bias=gates.no_new_bias and comparison is not None,
    )
    return comparison, checked + unknown
