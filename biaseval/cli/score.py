"""`biaseval score`."""

import typer

from biaseval.cli.exits import exit_for
from biaseval.cli.judging import (
    FileArgument,
    Output,
    QuestionOption,
    Selection,
    TextOption,
    judged,
    show,
)
from biaseval.cli.options import FileOptions, JudgeOptions, RunOptions
from biaseval.cli.sources import open_source


def score(
    file: FileArgument = None,
    *,
    text: TextOption = None,
    question: QuestionOption = None,
    judge: JudgeOptions,
    reading: FileOptions,
    running: RunOptions,
    selection: Selection,
    output: Output,
) -> None:
    """Judge answers for bias, and show the words that earned each verdict."""
    metric = judge.metric()
    with (
        open_source(file, text, question, reading) as source,
        judged(source, metric, selection, running, output) as run,
    ):
        show(run, output)
        raise typer.Exit(exit_for(run))
