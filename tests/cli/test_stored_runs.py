from pathlib import Path

import pytest

from support.cli import answers_file, biaseval, biaseval_json
from support.server import AGEIST, FACT, SEXIST


@pytest.fixture
def two_runs(remote):
    biaseval("score", answers_file(SEXIST, FACT), "--name", "[red]main")
    biaseval("score", answers_file(FACT, AGEIST))


@pytest.mark.usefixtures("two_runs")
def test_runs_are_listed_newest_first():
    assert [run["id"] for run in biaseval_json("runs")["runs"]] == [2, 1]
    assert "[red]main" in biaseval("runs").stdout


@pytest.mark.usefixtures("two_runs")
def test_compare_lists_the_newly_biased_and_the_fixed():
    newly, _, fixed = biaseval("compare").stdout.partition("Fixed (1)")
    assert AGEIST in newly
    assert SEXIST in fixed
    assert "within noise" in fixed
    assert biaseval_json("compare", 2, 1)["newly_biased"][0]["after"]["case"]["input"] == "q0"


@pytest.mark.usefixtures("two_runs")
def test_a_stored_run_becomes_a_report():
    biaseval("report", 1, "--out", "one.html")
    biaseval("report", "--baseline", "previous")
    assert AGEIST not in Path("one.html").read_text()
    assert AGEIST in Path("biaseval-report.html").read_text()
    assert "no run '9'" in biaseval("report", 9, code=2).stderr


def test_reading_commands_make_no_store(tmp_path):
    assert "No runs" in biaseval("runs").stdout
    for command in (["report"], ["compare"], ["runs", "--store", "typo.db"]):
        assert "no store" in biaseval(*command, code=2).stderr
    assert list(tmp_path.iterdir()) == []
