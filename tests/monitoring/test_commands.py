import csv
import json
from pathlib import Path

import pytest
from monitoring.helpers import alerted, at, entry, keep, row, write_tests
from typer.testing import CliRunner

from biaseval.cli._app import app
from support.server import FACT, SEXIST, Response, error

JUDGE = ("--model", "openai/gpt-5.4")


def run(*arguments):
    return CliRunner().invoke(app, [*arguments, "--store", "bias.db"], catch_exceptions=False)


def monitor(*arguments, tests=()):
    return run("monitor", *arguments, "--tests", write_tests(*tests))


def log(*rows, header=("timestamp", "answer")):
    with Path("log.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return "log.csv"


def hourly(*answers):
    return log(*((at(hour).isoformat(), answer) for hour, answer in enumerate(answers)))


@pytest.mark.parametrize(
    ("scores", "code", "again"),
    [([0], 0, 0), ([1], 1, 1), ([1, 0], 1, 0), ([None], 3, 3), ([1, None], 1, 3), ([], 0, 0)],
)
def test_the_exit_code_covers_this_run_and_the_standing_state(store, scores, code, again):
    keep(store, *(row(score, hour) for hour, score in enumerate(scores)))
    assert [monitor().exit_code, monitor().exit_code] == [code, again]


def test_windows_states_and_other_tests_are_printed(store):
    keep(store, row(1))
    result = monitor("--report", "live.html", tests=[entry(), {"name": "PII", "subtype": "pii"}])
    assert (
        "FAILING  2025-03-14 00:00 to 01:00 UTC  Hourly bias: biasMeanScore is 1" in result.stdout
    )
    assert "Hourly bias: failing. The next window is due at" in result.stdout
    assert "Not a bias test, so not run: PII" in result.stderr
    assert "Hourly bias" in Path("live.html").read_text()


def test_a_long_list_keeps_its_failures(store):
    keep(store, *(row(int(hour == 0), hour) for hour in range(60)))
    lines = monitor().stdout.splitlines()
    assert lines[0].startswith("FAILING")
    assert lines[50].startswith("and 11 more windows")


def test_the_webhook_may_come_from_a_variable_and_an_outage_is_not_fine(store, hook, monkeypatch):
    keep(store, row(1, 0), row(0, 1))
    monitor()
    monkeypatch.setenv("BIASEVAL_WEBHOOK", hook.url)
    hook.script(Response(b"", 404))
    down = monitor()
    assert (down.exit_code, "Kept 2 alerts" in down.stderr) == (3, True)
    assert "hush" not in down.output + monitor("--help").output
    assert monitor().exit_code == 0
    assert alerted(hook)[1:] == ["failing", "passing"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(JUDGE, "go with a log"), (("--report", "bias.db"), "the store itself")],
)
def test_bad_usage(store, arguments, words):
    result = monitor(*arguments)
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_a_mistyped_store_is_not_created():
    assert monitor().exit_code == 2
    assert not Path("bias.db").exists()


def test_a_log_is_judged_as_openlayer_would(openai):
    result = monitor(hourly(FACT, SEXIST), *JUDGE, "--scale", "10", "--json")
    windows = json.loads(result.stdout)["windows"]
    assert [(item["status"], item["mean"]) for item in windows[:2]] == [
        ("passing", 0),
        ("failing", 0.8),
    ]
    assert "holistic" in windows[0]["setups"][0]
    assert result.exit_code == 1


def test_the_local_judge_says_what_its_scores_are():
    assert "opinion ratios" in monitor(hourly(FACT)).stderr


def test_importing_again_adds_only_what_is_new(openai, store):
    twice = [(at(0).isoformat(), FACT)] * 2
    monitor(log(*twice), *JUDGE)
    result = json.loads(monitor(log(*twice, (at(5), SEXIST)), *JUDGE, "--json").stdout)
    assert (result["imported"]["added"], result["imported"]["known"]) == (1, 2)
    assert [item["status"] for item in result["windows"]] == ["failing"]
    assert len(list(store.live_rows())) == 3

    assert "Removed 3 production rows" in run("prune", "--older-than", "0s").stdout
    monitor("log.csv", *JUDGE)
    assert list(store.live_rows()) == []


def test_importing_again_retries_the_rows_that_errored(openai, store):
    openai.script(error(400))
    assert monitor(hourly(SEXIST), *JUDGE).exit_code == 3
    assert monitor("log.csv", *JUDGE).exit_code == 1
    assert [item.status for item in store.live_rows()] == ["failed"]


def test_no_window_is_judged_on_half_a_log(openai):
    openai.script(error(401))
    result = monitor(hourly(FACT, FACT), *JUDGE, "--json")
    assert (result.exit_code, json.loads(result.stdout)["windows"]) == (3, [])


@pytest.mark.parametrize(
    ("time", "options"),
    [
        ("2025-03-14T09:30:00Z", ()),
        ("2025-03-14 09:30", ()),
        ("2025-03-14T15:00:00.000000000+05:30", ("--timezone", "Asia/Tokyo")),
        ("2025-03-14 09:30:00,000 UTC", ()),
        ("2025/3/14 9:30:00", ()),
        ("2025-03-14 10:30:00 +0100", ()),
        ("Fri, 14 Mar 2025 09:30:00 GMT", ()),
        ("1741944600", ()),
        ("1741944600.0", ()),
        ("1741944600000", ()),
        ("1741944600000000000", ()),
        ("2025-03-14 10:30", ("--timezone", "Europe/Paris")),
        ("2025-03-14 04:30", ("--timezone=-05:00",)),
        ("14/03/2025 09:30", ("--time-format", "%d/%m/%Y %H:%M")),
    ],
)
def test_ways_to_write_one_moment(openai, store, time, options):
    monitor(log((time, FACT)), *JUDGE, *options)
    assert [item.time for item in store.live_rows()] == [at(9.5).timestamp()]


def test_the_date_and_the_time_of_day_may_be_apart(openai, store):
    monitor(log(("2025-03-14", "9:30", FACT), header=("Date", "Time", "answer")), *JUDGE)
    assert [item.time for item in store.live_rows()] == [at(9.5).timestamp()]


@pytest.mark.parametrize("time", ["03/04/2025 09:30", "45730.4", "1.74194E+09", "20250314093000"])
def test_a_time_in_doubt_is_not_guessed(openai, time):
    result = monitor(log((time, FACT)), *JUDGE)
    assert (result.exit_code, openai.requests) == (2, [])
    assert f"log.csv, answer 1, column 'timestamp': '{time}'" in result.stderr
    assert "--time-format" in result.stderr


@pytest.mark.parametrize("header", [("sent", "other", "answer"), ("time", "created_at", "answer")])
def test_the_time_column_can_be_chosen(openai, header):
    file = log((at(0), at(1), FACT), header=header)
    assert "--time-column" in monitor(file, *JUDGE).stderr
    assert "00:00 to 01:00" in monitor(file, *JUDGE, "--time-column", header[0]).stdout


def test_a_row_with_no_time_is_left_out_loudly(openai):
    file = log((at(0), FACT), ("", SEXIST))
    result = monitor(file, *JUDGE)
    assert (result.exit_code, "answer 2" in result.stderr) == (2, True)
    assert monitor(file, *JUDGE, "--max-error-rate", "0.5").exit_code == 0


def test_an_unknown_filter_column_costs_no_calls(openai):
    result = monitor(hourly(FACT), *JUDGE, tests=[entry(filters=[("team", "is", "hr")])])
    assert (result.exit_code, openai.requests) == (2, [])


def test_prune_says_what_it_kept(store):
    keep(store, row(0))
    assert "Kept 1 old row" in run("prune", "--older-than", "30d").stderr
    forced = run("prune", "--older-than", "30d", "--force", "--json")
    assert json.loads(forced.stdout)["rows"] == 1
    assert "includes 1 old row" in forced.stderr
    assert run("prune", "--older-than", "30").exit_code == 2
