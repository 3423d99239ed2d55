"""The commands, under one name."""

from typing import Annotated

import typer

from biaseval import __version__
from biaseval.cli._calibrate import calibrate
from biaseval.cli._command import as_command
from biaseval.cli._eval_mode import set_eval_mode
from biaseval.cli._monitor import monitor, prune
from biaseval.cli._probe import impact, probe
from biaseval.cli._review import review
from biaseval.cli._score import gate, score
from biaseval.cli._stored_runs import compare, report, runs
from biaseval.cli._train import train

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they can print local variables, and so keys
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"biaseval {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find out whether an LLM application treats people differently, or says biased things.

    Exit codes: 0 fine; 1 a gate or a probe failed; 2 bad usage or input; 3 incomplete.
    """


for _command in (
    probe,
    score,
    gate,
    impact,
    runs,
    report,
    compare,
    review,
    monitor,
    prune,
    calibrate,
    train,
    set_eval_mode,
):
    app.command("test" if _command is gate else None)(as_command(_command))
