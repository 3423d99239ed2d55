"""What `score` and `test` share: judging a source, and showing the run."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from biaseval.cli.commands import warn
from biaseval.cli.exits import Exit
from biaseval.cli.options import ByOption, JsonOption, RunOptions, option
from biaseval.cli.sources import Source
from biaseval.errors import ConfigurationError, MissingStoreError
from biaseval.files import refuse_database
from biaseval.metric import BiasMetric
from biaseval.reports.console import console
from biaseval.reports.terminal import (
    print_comparison,
    print_gates,
    print_groups,
    print_summary,
    usage_text,
)
from biaseval.reports.terminal_rows import print_rows
from biaseval.runner.evaluation import Evaluation
from biaseval.runs.comparison import Comparison
from biaseval.runs.exchange import as_json, write_json
from biaseval.runs.gates import Gate
from biaseval.runs.run import Run, check_column
from biaseval.runs.summary import Summary
from biaseval.store import Store
from biaseval.text import counted

FileArgument = Annotated[
    Path | None,
    typer.Argument(help="CSV, TSV, JSON, JSON Lines, xlsx or Parquet. - is standard input."),
]
TextOption = Annotated[str | None, typer.Option(help="Judge this one answer, in place of a file.")]
QuestionOption = Annotated[
    str | None, typer.Option("--input", help="The question that it answers.")
]


@dataclass(frozen=True)
class Selection:
    sample: Annotated[
        float | None, option("Run", "Judge only this many answers, or this share if below 1.")
    ] = None
    seed: Annotated[int, option("Run", "Chooses the sample.")] = 0
    name: Annotated[str | None, option("Run", "A name to find this run by later.")] = None
    dry_run: Annotated[
        bool, option("Run", "Estimate calls, tokens and cost, and judge nothing.", "--dry-run")
    ] = False


@dataclass(frozen=True)
class Output:
    by: ByOption = None
    show_all: Annotated[bool, option("Output", "Show every row, clean ones too.", "--all")] = False
    json: JsonOption = False
    report: Annotated[Path | None, option("Output", "Write an HTML report here.")] = None


@contextmanager
def judged(
    source: Source, metric: BiasMetric, selection: Selection, options: RunOptions, output: Output
) -> Iterator[Run]:
    """The run, whose rows can be read until the block ends. A dry run exits here."""
    for column in output.by or ():
        check_column(column, source.columns)
    check_target(output.report, source)
    sample = selection.sample
    size = int(sample) if sample is not None and sample.is_integer() else sample
    evaluation = Evaluation(source.read(), [metric], size, selection.seed, source.count)
    if selection.dry_run:
        _estimate(evaluation, options, output)
        raise typer.Exit
    with options.open_store() as store:
        recording = evaluation.recording(
            options.max_error_rate,
            selection.name,
            source.label,
            concurrency=options.concurrency,
            store=store,
            max_cost=options.max_cost,
            keep_rows=False,
        )
        try:
            run = evaluation.run(recording)
        except KeyboardInterrupt:
            resume = (
                "" if options.no_store else " The same command will judge only what is missing."
            )
            warn(f"Interrupted.{resume}")
            raise typer.Exit(Exit.INTERRUPTED) from None
        yield (
            replace(run, info=run.info.model_copy(update={"id": None})) if options.no_store else run
        )


def check_target(path: Path | None, source: Source) -> None:
    """Catch a mistyped destination before the judging is paid for."""
    if path and path.is_dir():
        raise ConfigurationError(f"{path} is a folder. Name a file to write.")
    if path and path.exists() and path.resolve() == Path(source.label).resolve():
        raise ConfigurationError(f"Writing {path} would replace the answers. Name another file.")
    if path:
        refuse_database(path, ConfigurationError)


def show(
    run: Run, output: Output, gates: Sequence[Gate] = (), comparison: Comparison | None = None
) -> None:
    groups = {column: _groups(run, column) for column in output.by or ()}
    if output.json:
        write_json(run, sys.stdout, {"groups": groups, "gates": gates, "comparison": comparison})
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
            print_comparison(out, comparison, with_rows=False)
        if gates:
            out.print()
            print_gates(out, gates)
    warn_if_incomplete(run)
    if output.report:
        from biaseval.reports.html import write_report

        by = [column for column, summaries in groups.items() if summaries]
        write_report(run, output.report, by=by, comparison=comparison, gates=gates)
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
    elif first:
        errored = counted(run.summary.errored, "row")
        warn(f"The result is incomplete: {errored} errored. The first: {first}", "red")
    else:
        warn("Nothing was judged: the sample held no answer.", "red")


def _estimate(evaluation: Evaluation, options: RunOptions, output: Output) -> None:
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
