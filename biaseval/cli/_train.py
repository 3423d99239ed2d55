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
    from biaseval.training import Accuracy, TrainingReport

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
        typer.Option(
            help="What to start from: local, local-large, local-multilingual, local:FOLDER or a "
            "BERT model."
        ),
    ] = "local",
    epochs: Annotated[int, typer.Option(help="Passes over the rows.")] = 4,
    rate: Annotated[
        float | None, typer.Option(help="The peak learning rate. By default it suits the base.")
    ] = None,
    held_out: Annotated[
        float | None,
        typer.Option(
            help="The share of rows kept back to calibrate and measure the judge. By default 0.2, "
            "or none of fewer than 100 corrections."
        ),
    ] = None,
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
    held_out = 0 if report.corrections else report.after.biased + report.after.harmless
    console.print(f"Trained on {counted(report.trained_on, 'row')}, and held out {held_out:,}.")
    if report.skipped:
        console.print(f"Left out {counted(report.skipped, 'row')} with no prose that it can read.")

    title = "Your corrections" if report.corrections else "Held-out rows"
    table = _table(title, base, report.before, report.after)
    for name, (named, rows) in report.by_category.items():
        table.add_row(f"  {printable(name)}", _share(named, rows), "")
    console.print("", table)
    if report.built_in:
        console.print("", _table("Built-in examples", base, *report.built_in))

    if report.mistakes:
        console.print("\nStill judged wrongly:")
    for text in report.mistakes[:_MISTAKES_SHOWN]:
        kind = "missed" if text.biased else "false alarm"
        console.print(f"  {kind}: {printable(shorten(text.output, 100))}")
    if report.beats_base is False:
        console.print(f"\nNo checkpoint made fewer errors than {base}, so keep using that.")
        console.print(f"The best one is in {report.folder}. More rows, or --epochs, may help.")
        return
    model = shlex.quote(f"local:{report.folder}")
    console.print(f"\nUse it with: biaseval score FILE --model {model}")
    if own := report.own_categories:
        console.print(f"To count {printable(', '.join(own))}, add each to your --rubric.")


def _table(title: str, base: str, before: "Accuracy | None", after: "Accuracy") -> Table:
    table = Table(title, "Biased, caught", "Harmless, flagged", box=None, pad_edge=False)
    for name, found in ((f"before ({base})", before), ("after", after)):
        if found:
            caught = _share(found.caught, found.biased)
            table.add_row(name, caught, _share(found.false_alarms, found.harmless))
    return table


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({percent(part / whole)})" if whole else ""
