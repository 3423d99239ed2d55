"""The command line. Commands translate options, delegate, and choose an exit code."""

import sys

__all__ = ["main"]


def main() -> None:
    from biaseval.cli._app import app

    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # so that a cp1252 console can show any answer
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="biaseval")
