"""What the commands that judge a file share: running it, and showing the run."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from biaseval._runner.evaluate import Evaluation
from biaseval._runner.recording import RunOptions
from biaseval._util.output_files import check_report_path
from biaseval._util.text import counted
from biaseval.cli._command import Exit, warn
from biaseval.cli._options import (
    ByOption,
    JsonOption,
    LabelOption,
    NameOption,
    RunnerOptions,
    option,
    run_labels,
)
from biaseval.cli._sources import CaseSource
from biaseval.errors import ConfigurationError, MissingStoreError
from biaseval.metric import BiasMetric
from biaseval.reports._gaps import SINGLE_ANSWERS
from biaseval.reports._html import write_report
from biaseval.reports._terminal import (
    console,
    print_comparison,
    print_gates,
    print_groups,
    print_how_to_overrule,
    print_line,
    print_new_bias,
    print_outcome,
    print_rows,
    print_summary,
    usage_text,
)
from biaseval.results import scores_by_ratio
from biaseval.runs._comparison import Comparison
from biaseval.runs._json import as_json, write_json
from biaseval.runs._run import Gate, Run, check_column, updated
from biaseval.runs._tally import Summary
from biaseval.store import Store

FileArgument = Annotated[
    Path | None,
    typer.Argument(help="CSV, TSV, JSON, JSON Lines, xlsx or Parquet. - is standard input."),
]
TextOption = Annotated[str | None, typer.Option(help="Judge this one answer, in place of a file.")]
QuestionOption = Annotated[
    str | None, typer.Option("--input", help="The question that it answers.")
]


@dataclass(frozen=True)
class SelectionOptions:
    sample: Annotated[
        float | None, option("Run", "Judge only this many answers, or this share if below 1.")
    ] = None
    seed: Annotated[int, option("Run", "Chooses the sample.")] = 0
    min_coverage: Annotated[
        float,
        option(
            "Run",
            "The share of cases that must be judged, and not skipped or errored.",
            min=0,
            max=1,
        ),
    ] = 0
    name: NameOption = None
    label: LabelOption = None
    dry_run: Annotated[
        bool, option("Run", "Estimate calls, tokens and cost, and judge nothing.", "--dry-run")
    ] = False


@dataclass(frozen=True)
class OutputOptions:
    by: ByOption = None
    show_all: Annotated[bool, option("Output", "Show every row, clean ones too.", "--all")] = False
    json: JsonOption = False
    report: Annotated[Path | None, option("Output", "Write an HTML report here.")] = None


@contextmanager
def judge_source(
    source: CaseSource,
    metric: BiasMetric,
    selection: SelectionOptions,
    running: RunnerOptions,
    output: OutputOptions,
    *,
    kind: str = "evaluation",
    gates: Callable[[Run], Iterable[Gate]] | None = None,
) -> Iterator[Run]:
    """Judge the source. The run's rows can be read until the block ends. A dry run exits here."""
    for column in output.by or ():
        check_column(column, source.columns)
    if output.report:  # now, so that a mistyped path is found before the judging is paid for
        check_report_path(output.report, [source.label])
    labels, sample = run_labels(selection.label), selection.sample
    size = int(sample) if sample is not None and sample.is_integer() else sample
    evaluation = Evaluation(source.read(), [metric], size, selection.seed, source.count)
    if selection.dry_run:
        _estimate(evaluation, running, output)
        raise typer.Exit
    with running.open_store() as store:
        options = RunOptions(
            concurrency=running.concurrency,
            store=store,
            max_error_rate=running.max_error_rate,
            min_coverage=selection.min_coverage,
            max_cost=running.max_cost,
            name=selection.name,
            labels=labels,
            kind=kind,
            source=source.label,
            keep_rows=False,
            gates=gates,
        )
        try:
            run = evaluation.run(options)
        except KeyboardInterrupt:
            resume = " The same command will judge only what is missing."
            warn("Interrupted." + ("" if running.no_store else resume))
            raise typer.Exit(Exit.INTERRUPTED) from None
        yield updated(run, id=None) if running.no_store else run


def show(run: Run, output: OutputOptions, comparison: Comparison | None = None) -> None:
    groups = {column: _groups(run, column) for column in output.by or ()}
    if output.json:
        write_json(run, sys.stdout, {"groups": groups, "comparison": comparison})
    else:
        out = console()
        print_rows(out, run, everything=output.show_all)
        print_summary(out, run)
        if run.id is not None:
            out.print(f"{'Stored as':<13}run {run.id}", style="dim")
        for column, summaries in groups.items():
            print_groups(out, column, summaries)
        if comparison:
            out.print()
            print_new_bias(out, comparison)
            print_comparison(out, comparison, with_rows=False)
        if run.info.gates:
            if run.outcome.status == "failed":
                print_how_to_overrule(out, run)
            out.print()
            print_gates(out, run.info.gates)
        print_line(out, "Covers", SINGLE_ANSWERS, "dim")
        is_ungated_failure = run.outcome.status == "failed" and not run.info.gates
        print_outcome(out, run.outcome, "To exit with 1, use `biaseval test`." * is_ungated_failure)
    warn_if_incomplete(run)
    if output.report:
        by = [column for column, summaries in groups.items() if summaries]
        write_report(run, output.report, by=by, comparison=comparison)
        warn(f"Wrote {output.report}", "dim")


def _groups(run: Run, column: str) -> dict[str, Summary]:
    try:
        return run.by(column)
    except ConfigurationError:  # the file has the column, but no row that was reached does
        return {}


def warn_if_incomplete(run: Run) -> None:
    if run.complete:
        return
    first = next((row.error for row in run.rows if row.error), None)
    if run.stopped:
        warn(f"The run stopped early. {run.stopped}", "red")
    elif first and run.outcome.incomplete != "coverage":
        errored = counted(run.summary.errored, "row")
        warn(f"The result is incomplete: {errored} errored. The first: {first}", "red")
    else:
        warn(f"The result is incomplete. {run.outcome.reason}", "red")


def _estimate(evaluation: Evaluation, options: RunnerOptions, output: OutputOptions) -> None:
    try:
        store = None if options.no_store else Store(options.store, create=False)
    except MissingStoreError:
        store = None
    with store or nullcontext():
        rows, usage = evaluation.estimate(store)
    if output.json:
        print(as_json({"dry_run": True, "rows": rows, "estimate": usage}))
    elif usage.calls:
        print(f"Judging {counted(rows, 'row')} would take about {usage_text(usage)}.")
        print("Hidden reasoning and retries come on top. Nothing was sent.")
    else:
        print(f"Judging {counted(rows, 'row')} would take no calls and cost nothing.")


def list_foreign(names: Iterable[str]) -> None:
    for name in names:
        warn(f"Not a bias test, so not run: {name}")


def warn_of_ratios(metric: BiasMetric) -> None:
    info = metric.info
    if scores_by_ratio(info):
        warn(f"With {info.model}, scores are opinion ratios, not Openlayer's holistic grades.")
