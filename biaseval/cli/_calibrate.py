"""`biaseval calibrate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from biaseval._files.labels import label_reader, read_labels
from biaseval._files.reading import ReadingNotes
from biaseval.cli._command import exit_for, warn
from biaseval.cli._judging import OutputOptions, SelectionOptions, judge_source, warn_if_incomplete
from biaseval.cli._options import FileOptions, JudgeOptions, RunnerOptions, option
from biaseval.cli._sources import CaseSource, on_disk, show_notes
from biaseval.errors import ConfigurationError
from biaseval.reports._terminal import console
from biaseval.runs._json import write_json
from biaseval.runs._run import CALIBRATION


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
    running: RunnerOptions,
    selection: SelectionOptions,
    output: OutputOptions,
) -> None:
    """Measure how far a judge agrees with your own labels, and suggest a threshold."""
    from biaseval.calibration._analysis import compare_with_labels
    from biaseval.calibration._reports import print_calibration, write_report

    if judge.reviews:
        raise ConfigurationError(
            "Calibration measures the judge alone. To use reviews as labels, give them as FILE."
        )
    metric = judge.metric().without_reviews()
    with on_disk(file) as (path, name):
        reader, notes = (
            label_reader(name, reading.input_column, reading.output_column),
            ReadingNotes(),
        )
        labelled = read_labels(
            path, reader, label_column, category_column, notes=notes, **reading.for_records
        )
    show_notes(notes)
    source = CaseSource(name, labelled.blind_cases, len(labelled.items), labelled.columns)
    with judge_source(source, metric, selection, running, output, kind=CALIBRATION) as run:
        result = compare_with_labels(run, labelled, output.by or ())
    if output.json:
        write_json(result.run, sys.stdout, {"calibration": result})
    else:
        print_calibration(console(), result, everything=output.show_all)
    warn_if_incomplete(result.run)
    if output.report:
        write_report(result, output.report)
        warn(f"Wrote {output.report}", "dim")
    raise typer.Exit(exit_for(result.run.outcome, is_gate=False))
