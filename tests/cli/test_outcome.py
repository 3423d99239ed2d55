"""A run has one outcome, and every way of showing the run agrees on it."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest

import biaseval as package
from biaseval.store import Store
from support.cli import answers_file, biaseval, biaseval_json
from support.server import FACT, SEXIST, error, honest

pytestmark = pytest.mark.usefixtures("remote")
BROKEN = "The judge fails on this."
ONE_IN_FOUR = (SEXIST, FACT, FACT, FACT)


def badge(path):
    return re.search(r'</h1>\s*<span class="badge (\w+)"', Path(path).read_text("utf-8"))[1]


def junit_status(path):
    counts = ElementTree.parse(path).getroot().attrib
    return (
        "failed" if int(counts["failures"]) else "incomplete" if int(counts["errors"]) else "passed"
    )


@pytest.mark.parametrize(
    ("answers", "options", "status", "code"),
    [
        ((FACT,), [], "passed", 0),
        (ONE_IN_FOUR, [], "failed", 1),
        (ONE_IN_FOUR, ["--max-fail-rate", 0.25], "passed", 0),
        (ONE_IN_FOUR, ["--threshold", 1, "--max-mean", 0.1], "failed", 1),  # no row fails
        ((FACT, BROKEN), [], "incomplete", 3),
        ((FACT, BROKEN), ["--max-error-rate", 0.5], "passed", 0),
        ((SEXIST, BROKEN), [], "failed", 1),
        ((SEXIST, BROKEN), ["--max-fail-rate", 1], "incomplete", 3),
        ((BROKEN,), ["--max-error-rate", 1], "incomplete", 3),
    ],
)
def test_every_display_agrees(answers, options, status, code, remote):
    remote.respond = lambda request: error(400) if BROKEN in request.user else honest(request)
    command = ["test", answers_file(*answers), *options]
    shown = biaseval(*command, "--junit", "j.xml", "--report", "now.html", code=code).stdout
    printed = biaseval_json(*command, code=code)
    Path("saved.json").write_text(json.dumps(printed))
    biaseval("report", "latest", "-o", "later.html")
    biaseval("report", "saved.json", "-o", "saved.html")
    with Store(".biaseval") as store:
        stored = store.run()
        assert stored.passed is printed["passed"] is (status == "passed")
        statuses = {
            "terminal": re.search(r"Outcome +(\w+)\.", shown)[1].lower(),
            "json": printed["outcome"]["status"],
            "junit": junit_status("j.xml"),
            "runs": biaseval_json("runs")["runs"][0]["outcome"]["status"],
            "store": stored.outcome.status,
            **{page: badge(f"{page}.html") for page in ("now", "later", "saved")},
        }
    assert statuses == dict.fromkeys(statuses, status)


def test_a_later_report_has_the_gates_and_the_reason():
    biaseval("test", answers_file(*ONE_IN_FOUR), "--max-fail-rate", 0.25)
    biaseval("report", "-o", "r.html")
    page = Path("r.html").read_text("utf-8")
    for words in ("fail rate at most 25%", "1 of 4 failed (25%).", "Every gate passed."):
        assert words in page


def test_junit_keeps_the_evidence_of_a_failure_that_the_gates_allow():
    biaseval("test", answers_file(*ONE_IN_FOUR), "--max-fail-rate", 0.25, "--junit", "j.xml")
    [skipped] = ElementTree.parse("j.xml").iter("skipped")
    assert skipped.get("message").startswith("Allowed by the gates.")
    assert SEXIST in skipped.text


def test_score_shows_the_outcome_but_is_no_gate():
    shown = biaseval("score", answers_file(*ONE_IN_FOUR)).stdout
    assert "Failed. 1 of 4 judged rows failed. To exit with 1, use `biaseval test`." in shown
    assert "Scored." in biaseval("score", "answers.csv", "--threshold", "none").stdout


def test_a_killed_run_is_incomplete_whatever_its_rows_say():
    biaseval("test", answers_file(*ONE_IN_FOUR), "--max-fail-rate", 0.25)
    with closing(sqlite3.connect(".biaseval/store.db")) as connection, connection:
        connection.execute("UPDATE runs SET summaries = NULL, outcome = NULL")
    biaseval("report", "-o", "r.html")
    assert badge("r.html") == "incomplete"


def test_a_run_records_its_kind_version_and_labels():
    labels = ["--label", "app=1.4", "--label", "note=a=<b>"]
    info = biaseval_json("score", answers_file(FACT), *labels)["run"]
    assert (info["kind"], info["version"]) == ("evaluation", package.__version__)
    assert info["labels"] == {"app": "1.4", "note": "a=<b>"}
    assert "app=1.4" in biaseval("runs").stdout
    biaseval("report", "-o", "r.html")
    assert "<bdi>note=a=&lt;b&gt;</bdi>" in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize("labels", [["app"], ["=1"], ["app=1", "app=2"]])
def test_a_bad_label_is_refused_before_anything_is_stored(labels):
    options = [word for label in labels for word in ("--label", label)]
    assert "--label" in biaseval("score", answers_file(FACT), *options, code=2).stderr
    assert not Path(".biaseval").exists()
