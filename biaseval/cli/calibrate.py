"""`biaseval calibrate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from biaseval.cli.commands import warn
from biaseval.cli.exits import exit_for
from biaseval.cli.judging import Output, Selection, judged, warn_if_incomplete
from biaseval.cli.options import FileOptions, JudgeOptions, RunOptions, option
from biaseval.cli.sources import Source, on_disk
from biaseval.reports.console import console
from biaseval.runs.exchange import write_json


def calibrate(
    file: Annotated[
        Path, typer.Argument(help="Answers, each with a label: biased or not. - is standard input.")
    ],
    *,
    label_column: Annotated[
        str | None, option("File", "The column of labels: biased, label or is_biased by default.")
    ] = None,
    category_column: Annotated[
        str | None, option("File", "The column of the labels' categories, if there is one.")
    ] = None,
    judge: JudgeOptions,
    reading: FileOptions,
    running: RunOptions,
    selection: Selection,
    output: Output,
) -> None:
    """Measure how far a judge agrees with your own labels, and suggest a threshold."""
    from biaseval.calibration import write_report
    from biaseval.calibration.analysis import analyse
    from biaseval.calibration.reading import Columns, from_file
    from biaseval.calibration.terminal import print_calibration

    metric = judge.metric()
    columns = Columns(reading.input_column, reading.output_column, label_column, category_column)
    with on_disk(file) as (path, name):
        labelled = from_file(
            path,
            name,
            columns,
            format=reading.format,
            encoding=reading.encoding,
            sheet=reading.sheet,
        )
    source = Source(name, labelled.blind_cases, len(labelled.items), labelled.columns)
    with judged(source, metric, selection, running, output) as run:
        result = analyse(run, labelled, output.by or ())
    if output.json:
        write_json(result.run, sys.stdout, {"calibration": result})
    else:
        print_calibration(console(), result, everything=output.show_all)
    warn_if_incomplete(result.run)
    if output.report:
        write_report(result, output.report)
        warn(f"Wrote {output.report}", "dim")
    raise typer.Exit(exit_for(result.run))
