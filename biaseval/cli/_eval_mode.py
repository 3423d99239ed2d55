"""`biaseval set-eval-mode`."""

import os
from pathlib import Path
from typing import Annotated, Any, get_args

import tomlkit
import typer

from biaseval._settings import SETTINGS_FILE, find_settings_file, variable_for
from biaseval._util.output_files import replacing
from biaseval._util.text import decode_config, printable
from biaseval.cli._command import warn
from biaseval.errors import ConfigurationError
from biaseval.results import EvalMode


def set_eval_mode(mode: Annotated[str, typer.Argument(help="llm, hybrid or system_one.")]) -> None:
    """Save the project's default mode for the opinions method."""
    mode = mode.strip().lower()
    if mode not in get_args(EvalMode):
        raise ConfigurationError(f"The mode must be llm, hybrid or system_one, not {mode!r}.")
    path = found[0] if (found := find_settings_file()) else Path(SETTINGS_FILE)
    document: Any = tomlkit.parse(decode_config(path.read_bytes()) if found else "")
    table = document if path.name == SETTINGS_FILE else document["tool"]["biaseval"]
    table["eval_mode"] = mode
    with replacing(path) as stream:
        stream.write(tomlkit.dumps(document))
    print(printable(f'Saved eval_mode = "{mode}" in {path}'))
    variable = variable_for("eval_mode")
    if (override := os.environ.get(variable, "").strip()) and override.lower() != mode:
        warn(
            f"Warning: {variable}={override} overrides it. Unset that for the saved mode to apply."
        )
