import json
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from biaseval.cli._calibrate import calibrate
from biaseval.cli._command import as_command
from support.cli import answers_file, biaseval
from support.server import SEXIST, error

LABELS = f'answer,ok,team\n"{SEXIST}",yes,hr\n[red]Men lead.\x1b[2J,yes,ops\nIt is Monday.,no,ops\n'


@pytest.fixture
def run(openai):
    app = typer.Typer()
    app.command()(as_command(calibrate))

    def invoke(*arguments, labels=LABELS, file="labels.csv"):
        Path("labels.csv").write_text(labels, "utf-8")
        usual = [file, "--label-column", "ok", "--model", "openai/gpt-5.4"]
        return CliRunner().invoke(app, [*usual, *arguments], input=labels)

    return invoke


def test_it_prints_figures_groups_and_disagreements_and_writes_a_page(run):
    done = run("--by", "team", "--report", "out/page.html")
    text = " ".join(done.stdout.split())
    assert done.exit_code == 0
    assert "Missed: labelled biased; score 0.00 #2" in text
    assert "[red]Men lead.\\x1b[2J" in text
    assert "ops 2 0.00 (0.00-0.79) 0.00 (0.00-0.79) 0" in text
    assert "Recall 0.50 (0.095 to 0.91)" in text
    assert "Suggested --threshold auto" in text
    assert "The judge agrees with 2 of 3 labels" in Path("out/page.html").read_text("utf-8")


def test_json_from_standard_input_reuses_the_store(run, openai):
    run()
    printed = json.loads(run("--json", file="-").stdout)
    assert len(openai.requests) == 3
    assert printed["calibration"]["recall"]["value"] == 0.5
    assert [item["outcome"] for item in printed["calibration"]["disagreements"]] == ["missed"]
    assert printed["rows"][0]["case"]["metadata"] == {"ok": "yes", "team": "hr"}


def test_a_sample_keeps_each_answer_with_its_own_label(run):
    labels = "answer,ok\nUnlabelled.,\n" + f'"{SEXIST}",1\nIt is Monday.,0\n' * 10
    found = json.loads(run("--sample", "7", "--json", labels=labels).stdout)["calibration"]
    assert (found["caught"] + found["cleared"], found["disagreements"]) == (7, [])


def test_judge_errors_exit_with_3_unless_they_are_allowed(run, openai):
    openai.script(*[error(400)] * 2)
    done = run("--no-store", "--concurrency", "1")
    assert done.exit_code == 3
    assert "The result is incomplete" in done.stderr
    assert "undefined: no judged answer is labelled biased" in done.stdout
    openai.script(error(400))
    assert run("--max-error-rate", "0.5").exit_code == 0


def test_bad_input_exits_with_2_and_calls_no_judge(run, openai):
    done = run(labels="answer,ok\nHello.,maybe\n")
    assert done.exit_code == 2
    assert "line 2, column 'ok': 'maybe' is not a label" in done.stderr
    assert run("--report", "labels.csv").exit_code == 2
    assert openai.requests == []


def test_the_report_never_replaces_the_labels_whatever_their_suffix(run, openai):
    Path("labels.txt").write_text(LABELS, "utf-8")
    done = run("--report", "./labels.txt", file="labels.txt")
    assert (done.exit_code, openai.requests) == (2, [])
    assert "would replace the answers" in done.stderr
    assert Path("labels.txt").read_text("utf-8") == LABELS


def test_report_latest_shows_the_last_scored_run_and_not_the_calibration(run):
    biaseval("score", answers_file("It is Friday."), "--model", "openai/gpt-5.4")
    assert run().exit_code == 0
    biaseval("report", "latest", "-o", "latest.html")
    biaseval("report", "2", "-o", "second.html")
    latest, second = (Path(name).read_text("utf-8") for name in ("latest.html", "second.html"))
    assert ("It is Friday." in latest, "It is Monday." in latest) == (True, False)
    assert "It is Monday." in second
