"""The command line, in the test's own process."""

import csv
import json
from pathlib import Path

from typer.testing import CliRunner

from biaseval.cli._app import app


def biaseval(*arguments, stdin=None, code=0):
    """Run a command, which must exit with `code`."""
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], input=stdin)
    assert result.exit_code == code, result.output
    return result


def biaseval_json(*arguments, **options):
    return json.loads(biaseval(*arguments, "--json", **options).stdout)


def answers_file(*outputs, name="answers.csv"):
    """A CSV file of numbered questions with these answers, in two teams."""
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        rows = [(f"q{n}", text, "ab"[n % 2]) for n, text in enumerate(outputs)]
        csv.writer(file).writerows([("question", "answer", "team"), *rows])
    return name
