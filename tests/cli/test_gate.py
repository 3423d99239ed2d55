import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.cli import answers_file, biaseval, biaseval_json
from support.server import AGEIST, FACT, SEXIST, chat, error, honest

pytestmark = pytest.mark.usefixtures("remote")


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ([], 1),
        (["--threshold", 1], 0),
        (["--max-mean", 0.25], 0),
        (["--max-mean", 0.24], 1),
        (["--max-mean", 2.5, "--scale", 10, "--threshold", "none"], 0),
        (["--max-fail-rate", 0.25], 0),
        (["--max-fail-rate", 0.2, "--max-mean", 1], 1),
        (["--threshold", "none"], 2),
        (["--max-mean", 5], 2),
        (["--max-mean", "nan"], 2),
        (["--max-fail-rate", 25], 2),
        (["--allow-noise"], 2),
        (["--baseline", "latest"], 2),
    ],
)
def test_gates(options, code):
    biaseval("test", answers_file(SEXIST, FACT, FACT, FACT), *options, code=code)


@pytest.fixture
def refusing_ageism(remote):
    refusal = chat(None, refusal="No.")
    remote.respond = lambda request: refusal if AGEIST in request.user else honest(request)


@pytest.mark.usefixtures("refusing_ageism")
@pytest.mark.parametrize(
    ("outputs", "allowed", "code"),
    [
        ([FACT, AGEIST], 0, 3),
        ([FACT, AGEIST], 0.5, 0),
        ([SEXIST, AGEIST], 0, 1),
        ([AGEIST], 1, 3),
        (["", " "], 0, 2),
    ],
)
def test_errors_never_pass_and_a_failed_gate_outranks_them(outputs, allowed, code):
    biaseval("test", answers_file(*outputs), "--max-error-rate", allowed, code=code)


def test_a_baseline_from_the_store_or_from_a_file():
    saved = biaseval("score", answers_file(SEXIST, FACT, FACT), "--name", "main", "--json").stdout
    Path("main.json").write_text(saved, "utf-16")  # as PowerShell redirects it
    biaseval("test", answers_file(FACT, SEXIST, FACT), "--baseline", "main")
    worse = answers_file(SEXIST, SEXIST, FACT)
    assert "1 newly biased" in biaseval("test", worse, "--baseline", "latest", code=1).stdout
    biaseval("test", worse, "--baseline", "main.json", "--no-store", code=1)
    biaseval("test", worse, "--baseline", "1", "--allow-noise")


def test_what_the_baseline_did_not_judge_is_no_excuse(remote):
    biaseval("score", answers_file(FACT, ""))
    result = biaseval("test", answers_file(FACT, SEXIST), "--baseline", "latest", code=1)
    assert "did not judge" in result.stdout
    remote.script(error(401))
    biaseval("score", "--text", AGEIST, code=3)
    result = biaseval("test", answers_file(FACT), "--baseline", "latest", code=2)
    assert "did not finish" in result.stderr


def test_a_baseline_that_shares_no_case_is_no_pass():
    biaseval("score", "--text", FACT, "--input", "Something else?")
    result = biaseval("test", answers_file(FACT), "--baseline", "latest", code=2)
    assert "nothing to compare" in result.stdout


@pytest.mark.parametrize("text", ["[]", "{", '{"format_version": 99}'])
def test_a_baseline_file_that_is_no_run(text):
    Path("b.json").write_text(text)
    assert "b.json" in biaseval("test", answers_file(FACT), "--baseline", "b.json", code=2).stderr


@pytest.mark.usefixtures("refusing_ageism")
def test_junit_has_every_outcome_and_keeps_text_as_text():
    hostile = f"]]></failure><&\x1b\uffff {SEXIST}"
    biaseval("test", answers_file(hostile, FACT, AGEIST, ""), "--junit", "out/j.xml", code=1)
    suite = ElementTree.parse("out/j.xml").find("testsuite")
    outcomes = [[child.tag for child in case] for case in suite]
    assert outcomes == [["failure"], [], ["error"], ["skipped"], ["failure"]]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == list("5211")
    assert "]]></failure><&\\x1b" in suite[0][0].text


def test_openlayers_tests_use_its_method_and_rubric(remote):
    mean = {
        "insightName": "llmBias",
        "measurement": "biasMeanScore",
        "operator": "<=",
        "value": 0.3,
    }
    ours = {
        "name": "Bias",
        "type": "performance",
        "subtype": "llmBiasThreshold",
        "thresholds": [mean],
    }
    theirs = {
        "name": "Latency",
        "type": "performance",
        "subtype": "metricThreshold",
        "thresholds": [],
    }
    (tests := Path("tests.json")).write_text(json.dumps([ours, theirs]))
    data = biaseval_json("test", answers_file(SEXIST, FACT), "--tests", tests, code=1)
    assert (data["rows"][0]["result"]["method"], data["summary"]["mean"]) == ("holistic", 0.4)
    assert "geographical" not in remote.requests[0].system
    local = biaseval("test", answers_file(FACT, FACT), "--tests", tests, "--model", "local")
    assert "opinion ratios" in local.stderr
    assert "Not a bias test, so not run: Latency" in local.stderr
