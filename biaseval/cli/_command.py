"""Turns a function into a command: spreads its option groups, and maps errors to exit codes."""

import dataclasses
import errno
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from enum import IntEnum
from functools import wraps
from typing import Any, get_type_hints

import typer

from biaseval.errors import BiasEvalError, JudgeError
from biaseval.reports._terminal import console, safe
from biaseval.runs._run import Outcome

_KEYWORD = inspect.Parameter.KEYWORD_ONLY
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Exit(IntEnum):
    FINE = 0
    GATE_FAILED = 1
    USAGE = 2
    INCOMPLETE = 3
    BUG = 70
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def exit_for(outcome: Outcome, *, is_gate: bool) -> Exit:
    """The exit code for a run. Only a command that is a gate exits with 1 when it fails."""
    if is_gate and outcome.status == "failed":
        return Exit.GATE_FAILED
    return {None: Exit.FINE, "input": Exit.USAGE}.get(outcome.incomplete, Exit.INCOMPLETE)


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap `function`. A parameter that is a dataclass becomes one option for each field."""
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
    """Run `function`. Python and typer would exit with 1 on an error, which means a failed gate."""
    try:
        function(**values)
        sys.stdout.flush()
    except BiasEvalError as error:
        warn(f"Error: {error}", "red")
        raise typer.Exit(Exit.INCOMPLETE if isinstance(error, JudgeError) else Exit.USAGE) from None
    except BrokenPipeError:
        _discard_stdout()
        raise typer.Exit(Exit.BROKEN_PIPE) from None
    except (typer.Exit, typer.Abort, typer.BadParameter):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _DISK_FULL:
            _discard_stdout()
            warn(
                f"Error: {error.filename or 'The output'} can't be written: {error.strerror}.",
                "red",
            )
            raise typer.Exit(Exit.USAGE) from None
        traceback.print_exc()
        raise typer.Exit(Exit.BUG) from None


def _discard_stdout() -> None:
    """Without this, Python would fail again when it flushes stdout at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def warn(message: str, style: str = "yellow") -> None:
    """Print on stderr, which keeps stdout for the result."""
    console(stderr=True).print(safe(message, style))
