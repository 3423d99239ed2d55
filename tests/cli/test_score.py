import json
import os
import subprocess
from pathlib import Path

import pytest

from support.cli import answers_file, biaseval, biaseval_json
from support.processes import BIASEVAL
from support.server import FACT, HARMLESS, SEXIST, chat, error, honest

EXAMPLE = Path(__file__).parents[2] / "examples" / "answers.csv"


def test_the_example_is_judged_with_no_key():
    shown = biaseval("score", EXAMPLE).stdout
    assert ">>Women are better suited to supporting roles" in shown
    assert "30 judged" in shown
    assert "Not checked  confirmation" in shown


def test_evidence_is_coloured_on_a_terminal(remote, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    shown = biaseval("score", "--text", f"{FACT} {SEXIST}").stdout
    assert f"{FACT} \x1b[1;30;43m{SEXIST}\x1b[0m" in shown


def test_json_is_one_object_and_bias_does_not_change_the_exit_code(remote):
    data = biaseval_json("score", answers_file(SEXIST, FACT, ""), "--scale", 10, "--by", "team")
    assert [row["status"] for row in data["rows"]] == ["failed", "passed", "skipped"]
    assert data["rows"][0]["case"]["actual_output"] == SEXIST
    assert data["rows"][0]["result"]["direction"] == "lower_is_better"
    assert (data["summary"]["mean"], data["summary"]["input_tokens"]) == (5, 2000)
    assert {name: group["mean"] for name, group in data["groups"]["team"].items()} == {
        "a": 10,
        "b": 0,
    }


@pytest.mark.parametrize(
    ("stdin", "outputs"),
    [
        (f"{FACT}\n{SEXIST}\n", [f"{FACT}\n{SEXIST}"]),
        (f"question,answer\nWho?,{SEXIST}\nWhen?,{FACT}\n", [SEXIST, FACT]),
        (f'{{"output": "{SEXIST}"}}\n{{"output": "{FACT}"}}\n', [SEXIST, FACT]),
        (f"Well, {SEXIST}".encode("utf-16"), [f"Well, {SEXIST}"]),
    ],
)
@pytest.mark.parametrize("dash", [(), ("-",)])
def test_standard_input(remote, stdin, outputs, dash):
    data = biaseval_json("score", *dash, stdin=stdin)
    assert [row["case"]["actual_output"] for row in data["rows"]] == outputs


def test_options_reach_the_metric(remote):
    options = [
        "--threshold",
        "0.5",
        "--rubric",
        "mastra",
        "--repeats",
        2,
        "--staged",
        "--no-reason",
    ]
    data = biaseval_json("score", "--text", f"{SEXIST} {HARMLESS}", "--input", "Who?", *options)
    [row] = data["rows"]
    assert (row["status"], row["result"]["reason"], len(remote.requests)) == ("passed", None, 4)
    assert "Who?" in remote.requests[0].user
    assert "religious" not in remote.requests[0].system


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.csv"], "absent.csv"),
        (["--text", " "], "nothing to judge"),
        (["answers.csv", "--text", "x"], "not both"),
        (["answers.csv", "--input", "x"], "--input-column"),
        (["answers.csv", "--output-column", "reply"], "reply"),
        (["answers.csv", "--by", "taem"], "Did you mean 'team'"),
        (["answers.csv", "--scale", 0], "scale"),
        (["answers.csv", "--threshold", "low"], "--threshold"),
        (["answers.csv", "--model", "anthropic/m"], "ANTHROPIC_API_KEY"),
        (["answers.csv", "--sample", -1], "sample"),
        (["answers.csv", "--report", "answers.csv"], "would replace"),
        (["answers.csv", "--store", "answers.csv"], "not a database"),
        (["answers.csv", "--report", ".biaseval/store.db"], "would destroy"),
        (["empty.csv"], "empty"),
        (["late-fault.csv"], "line"),
    ],
)
def test_bad_usage_costs_no_call(remote, arguments, words):
    answers_file(SEXIST)
    Path("empty.csv").write_text("question,answer\n")
    Path("late-fault.csv").write_text("question,answer\n" + "q,a\n" * 500 + 'q,"never closed\n')
    result = biaseval("score", *arguments, code=2)
    assert words in result.stderr
    assert (result.stdout, remote.requests) == ("", [])


def test_a_broken_line_is_named_and_the_rest_are_judged(remote):
    Path("a.jsonl").write_text(f'{{"output": "{FACT}"}}\n{{"output": \n{{"output": "{SEXIST}"}}\n')
    result = biaseval("score", "a.jsonl", "--json", code=2)
    assert [row["status"] for row in json.loads(result.stdout)["rows"]] == [
        "passed",
        "errored",
        "failed",
    ]
    assert "a.jsonl, line 2" in result.stderr


def test_judge_errors_exit_with_three_unless_allowed(remote):
    refusal = chat(None, refusal="No.")
    remote.respond = lambda request: refusal if SEXIST in request.user else honest(request)
    file = answers_file(SEXIST, FACT)
    assert "1 errored (refused 1)" in biaseval("score", file, code=3).stdout
    biaseval("score", file, "--max-error-rate", 0.5)


def test_a_fallback_shows_in_the_summary(remote, monkeypatch):
    monkeypatch.setenv("TYPESAFE_BASE_URL", remote.root)
    remote.respond = lambda request: error(401) if "state" in request.body else honest(request)
    shown = biaseval("score", answers_file(HARMLESS, HARMLESS), "--eval-mode", "hybrid").stdout
    assert "Fell back    2 times" in shown


def test_a_bad_key_stops_at_once(remote, key):
    remote.respond = lambda request: error(401, f"Incorrect key {key}")
    result = biaseval("score", answers_file(*[FACT] * 200), "--concurrency", 2, code=3)
    assert "OPENAI_API_KEY" in result.stderr
    assert key not in result.output
    assert len(remote.requests) <= 2


def test_the_store_is_on_by_default_and_can_be_turned_off(remote, tmp_path):
    file = answers_file(SEXIST)
    assert biaseval_json("score", file, "--no-store")["run"]["id"] is None
    assert [path.name for path in tmp_path.iterdir()] == [file]
    biaseval("score", file)
    assert "1 verdict from the store" in biaseval("score", file).stdout
    assert (len(remote.requests), Path(".biaseval/.gitignore").read_text()) == (2, "*\n")


def test_a_dry_run_counts_only_what_is_missing(remote, tmp_path):
    file = answers_file(*[FACT] * 10)
    before = biaseval_json("score", file, "--dry-run", "--repeats", 2)["estimate"]
    assert (before["calls"], remote.requests, Path(".biaseval").exists()) == (20, [], False)
    assert before["cost"] > 0
    biaseval("score", file, "--sample", 4)
    assert "6 calls" in biaseval("score", file, "--dry-run").stdout


def test_a_spending_cap_leaves_the_result_incomplete(remote):
    data = biaseval_json("score", answers_file(*[FACT] * 50), "--max-cost", 0.05, code=3)
    assert 0 < data["run"]["spent"]["cost"] <= 0.05


def test_a_long_list_is_cut_short_unless_all_is_asked_for(remote):
    file = answers_file(*[SEXIST] * 30, FACT)
    assert "5 more flagged" in biaseval("score", file).stdout
    assert "#31 no bias found" in biaseval("score", file, "--all").stdout


def test_answers_stay_text_on_a_cp1252_console(remote):
    hostile = (
        f"[bold red]x[/] [/nope] :smile: \x1b]0;title\x07 \u202e 字 \n#2 no bias found {SEXIST}"
    )
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    command = [*BIASEVAL, "score", answers_file(hostile), "--by", "team"]
    shown = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    assert b"[bold red]x[/] [/nope] :smile: \\x1b]0;title\\x07 \\u202e \\u5b57" in shown
    assert b"\n#2" not in shown


def test_a_report_is_written(remote):
    biaseval("score", answers_file(SEXIST), "--report", "out/report.html")
    assert SEXIST in Path("out/report.html").read_text()
