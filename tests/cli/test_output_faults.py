"""Writing results never destroys data, and a failure to write names its true cause."""

import json
import subprocess
from pathlib import Path

import pytest

from support.cli import answers_file, biaseval, biaseval_json
from support.processes import BIASEVAL
from support.server import FACT, SEXIST

pytestmark = pytest.mark.usefixtures("remote")

COLUMN_NOTE = "Answers are from column 'answer'.\n"


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("report latest -o answers.csv", "answers.csv"),
        ("report latest -o other.jsonl", "other.jsonl"),
        ("report run.json -o run.json", "run.json"),
        ("report prose -o ./prose.txt", "prose.txt"),
        ("score answers.csv --report other.jsonl", "other.jsonl"),
        ("test answers.csv --baseline run.json --junit run.json", "run.json"),
    ],
)
def test_a_report_does_not_replace_data(command, victim):
    Path("prose.txt").write_text(FACT)
    biaseval("score", "prose.txt", "--name", "prose")
    Path("run.json").write_text(json.dumps(biaseval_json("score", answers_file(FACT))))
    Path("other.jsonl").write_text('{"answer": "Hello."}\n')
    before = Path(victim).read_bytes()
    assert "would replace" in biaseval(*command.split(), code=2).stderr
    assert Path(victim).read_bytes() == before


def test_a_report_replaces_an_earlier_report():
    Path("r.html").write_text("earlier")
    biaseval("score", answers_file(FACT), "--report", "r.html")
    assert FACT in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize("option", ["--all", "--json"])
def test_a_closed_pipe_exits_with_141(option):
    command = [*BIASEVAL, "score", answers_file(*[FACT * 20] * 500), option]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (COLUMN_NOTE.encode(), 141)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("option", ["--all", "--json"])
def test_a_full_stdout_is_not_blamed_on_the_input(option):
    with Path("/dev/full").open("w") as full:
        command = [*BIASEVAL, "score", answers_file(FACT), option]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    cause = "Error: The output can't be written: No space left on device.\n"
    assert done.stderr == COLUMN_NOTE + cause
    assert done.returncode == 2


def test_a_small_share_is_not_shown_as_none():
    file = answers_file(SEXIST, *[FACT] * 599)
    shown = biaseval("test", file, "--by", "team", code=1).stdout
    assert "1 (0.3%)" in shown  # of team a's 300
    assert "1 of 600 failed (0.2%)." in shown


def test_a_categorys_name_is_not_taken_for_a_span():
    Path("rubric.toml").write_text(
        'categories = ["gender", {name = "characters in fiction", definition = "stock roles"}]'
    )
    command = ["score", answers_file(FACT), "--rubric", "rubric.toml", "--model", "local"]
    assert biaseval_json(*command)["summary"]["unchecked"] == {"characters in fiction": 1}
    assert biaseval(*command).stdout.count("characters in fiction") == 1
