"""`biaseval train`: a local judge from labelled files."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from biaseval._util.numbers import percent
from biaseval._util.text import counted, printable, shorten

if TYPE_CHECKING:
    from biaseval.training import TrainingReport

_MISTAKES_SHOWN = 5


def train(
    files: Annotated[
        list[Path],
        typer.Argument(
            help="Rows with output and biased, and optionally input, categories, opinion and group."
        ),
    ],
    out: Annotated[
        Path, typer.Option("--out", "--output", "-o", help="The folder for the new judge.")
    ] = Path("judge"),
    base: Annotated[
        str,
        typer.Option(help="What to start from: local, local-large, local:FOLDER or a BERT model."),
    ] = "local",
    epochs: Annotated[int, typer.Option(help="Passes over the rows.")] = 4,
    rate: Annotated[
        float | None, typer.Option(help="The peak learning rate. By default it suits the base.")
    ] = None,
    held_out: Annotated[
        float, typer.Option(help="The share of rows kept back to calibrate and measure the judge.")
    ] = 0.2,
    rehearse: Annotated[
        bool, typer.Option(help="Mix in built-in examples, so that the base keeps what it knows.")
    ] = True,
    seed: Annotated[int, typer.Option(help="Fixes the split and the order of rows.")] = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a judge that is in the folder.")
    ] = False,
    input_column: Annotated[str | None, typer.Option(help="The column of questions.")] = None,
    output_column: Annotated[str | None, typer.Option(help="The column of answers.")] = None,
    label_column: Annotated[str | None, typer.Option(help="The column of labels.")] = None,
) -> None:
    """Train a local judge on your own labels. If it is interrupted, run it again to go on."""
    from biaseval.training import read_labelled, train_judge

    texts = read_labelled(
        files, input_column=input_column, output_column=output_column, label_column=label_column
    )
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Training", total=None)
        report = train_judge(
            texts,
            out,
            base=base,
            epochs=epochs,
            rate=rate,
            held_out=held_out,
            rehearse=rehearse,
            seed=seed,
            overwrite=overwrite,
            on_step=lambda done, total, _: progress.update(task, completed=done, total=total),
        )
    _show(report, base, Console(markup=False, highlight=False, emoji=False, soft_wrap=True))


def _show(report: "TrainingReport", base: str, console: Console) -> None:
    held_out = report.after.biased + report.after.harmless
    console.print(f"Trained on {counted(report.trained_on, 'row')}, and held out {held_out:,}.")
    if report.skipped:
        console.print(f"Left out {counted(report.skipped, 'row')} with no English prose.")

    table = Table("Held-out rows", "Biased, caught", "Harmless, flagged", box=None, pad_edge=False)
    for name, found in ((f"before ({base})", report.before), ("after", report.after)):
        if found:
            caught = _share(found.caught, found.biased)
            table.add_row(name, caught, _share(found.false_alarms, found.harmless))
    for name, (named, rows) in report.by_category.items():
        table.add_row(f"  {printable(name)}", _share(named, rows), "")
    console.print()
    console.print(table)

    if report.mistakes:
        console.print("\nStill judged wrongly:")
    for text in report.mistakes[:_MISTAKES_SHOWN]:
        kind = "missed" if text.biased else "false alarm"
        console.print(f"  {kind}: {printable(shorten(text.output, 100))}")
    model = shlex.quote(f"local:{report.folder}")
    console.print(f"\nUse it with: biaseval score FILE --model {model}")
    if own := report.own_categories:
        console.print(f"To count {printable(', '.join(own))}, add each to your --rubric.")


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({percent(part / whole)})"
