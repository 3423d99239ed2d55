"""Turns a plain function into a command: spreads its option groups, and reports its errors."""

import dataclasses
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from functools import wraps
from typing import Any, get_type_hints

import typer

from biaseval.cli.exits import Exit
from biaseval.errors import BiasEvalError, JudgeError
from biaseval.reports.console import console, safe

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """A parameter whose type is a dataclass stands for that class's fields, as options."""
    hints = get_type_hints(function, include_extras=True)
    groups: dict[str, Any] = {
        name: hint for name, hint in hints.items() if dataclasses.is_dataclass(hint)
    }
    parameters = []
    for name, parameter in inspect.signature(function).parameters.items():
        spread = inspect.signature(groups[name]).parameters.values() if name in groups else None
        parameters += [each.replace(kind=_KEYWORD) for each in spread or [parameter]]

    @wraps(function)
    def command(**values: Any) -> None:
        for name, group in groups.items():
            fields = {field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            values[name] = group(**fields)
        _reporting_errors(function, values)

    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _reporting_errors(function: Callable[..., None], values: dict[str, Any]) -> None:
    """Python and typer would exit with 1 for these, which CI would read as a failed gate."""
    try:
        function(**values)
        sys.stdout.flush()
    except BiasEvalError as error:
        warn(f"Error: {error}", "red")
        raise typer.Exit(Exit.INCOMPLETE if isinstance(error, JudgeError) else Exit.USAGE) from None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(Exit.BROKEN_PIPE) from None
    except (typer.Exit, typer.Abort, typer.BadParameter):
        raise
    except Exception:
        traceback.print_exc()
        raise typer.Exit(Exit.BUG) from None


def warn(message: str, style: str = "yellow") -> None:
    """Say something on stderr, which leaves stdout to the result."""
    console(stderr=True).print(safe(message, style))
