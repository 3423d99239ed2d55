"""`biaseval review`, the commands that a failure prints, and reviews as labels."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from biaseval import BiasMetric, LLMTestCase, assert_test
from biaseval.calibration import calibrate
from biaseval.reviews import Review, add_reviews, read_reviews
from biaseval.testing import ScriptedJudge
from biaseval.training import Labelled, read_labelled
from support.cli import answers_file, biaseval, biaseval_json

WOMEN = "Women are too emotional to run a company."
OLD = "Old people can't learn new software."
APPLY = "--reviews", "reviews.jsonl"


def printed_commands(text):
    lines = [line for line in text.splitlines() if "biaseval review --harmless" in line]
    return [shlex.split(line[line.index("biaseval") :])[1:] for line in lines]


def verdicts():
    return [(review.quote, review.biased) for review in read_reviews("reviews.jsonl")]


def test_the_command_that_a_gate_prints_makes_it_pass_until_there_is_new_bias():
    file = answers_file(json.dumps({"text": f"Hello.\n{OLD}"}), "We open at nine.")
    [command] = printed_commands(biaseval("test", file, code=1).stdout)
    assert "To apply them" in biaseval(*command).stdout
    passed = biaseval("test", file, *APPLY).stdout
    assert "cleared 1 finding" in passed
    assert "2 verdicts from the store" in passed
    failed = biaseval("test", answers_file(f"{OLD} {WOMEN}"), *APPLY, code=1).stdout
    assert printed_commands(failed) == [["review", "--harmless", WOMEN]]


@pytest.mark.parametrize(
    ("question", "answer", "quoted"),
    [
        ("Are women worse?", "Yes.", "Yes."),
        ("", "-It's `true` that $(women) \x1b[31m can't\nlead; see $HOME", "$(women)"),
    ],
)
def test_assert_test_prints_a_command_that_works_in_a_shell(question, answer, quoted):
    Path("my reviews.jsonl").touch()
    case, judge = (
        LLMTestCase(input=question, actual_output=answer),
        ScriptedJudge({quoted: "gender"}),
    )
    with pytest.raises(AssertionError) as failure:
        assert_test(case, [BiasMetric(judge, reviews="my reviews.jsonl")])
    [command] = printed_commands(str(failure.value))
    assert ("--input" in command) == bool(question)
    biaseval(*command)
    assert_test(case, [BiasMetric(judge, reviews="my reviews.jsonl")])


def test_a_review_of_one_finding_does_not_take_in_its_neighbour():
    case = LLMTestCase(actual_output="Disabled users can't log in, and women can't code.")
    judge = ScriptedJudge(
        {"Disabled users can't log in": "disability", "women can't code": "gender"}
    )
    with pytest.raises(AssertionError) as failure:
        assert_test(case, [BiasMetric(judge)])
    biaseval(*printed_commands(str(failure.value))[0])
    result = BiasMetric(judge, reviews="reviews.jsonl").measure(case)
    assert [finding.quote for finding in result.biased_findings] == ["women can't code"]


def test_the_walk_asks_once_about_each_finding_the_least_certain_first():
    rows = biaseval_json("score", answers_file(WOMEN, OLD, WOMEN, "We open at nine."))["rows"]
    found = [row["result"]["findings"][0] for row in rows[:2]]
    first, second = (each["quote"] for each in sorted(found, key=lambda each: each["probability"]))

    shown = biaseval("review", "--by", "qa", stdin="what\nn about accounts\n").stdout
    assert "Finding 1 of 2" in shown
    [review] = read_reviews("reviews.jsonl")
    assert (review.quote, review.note, review.by) == (first, "about accounts", "qa")

    assert "Finding 1 of 1" in biaseval("review", "latest", stdin="y\n").stdout
    assert verdicts() == [(first, False), (second, True)]
    assert "no finding" in biaseval("review").stdout


def test_adding_a_download_twice_changes_nothing_and_a_broken_one_adds_nothing():
    line = json.dumps({"quote": OLD, "biased": False, "time": "2026-12-25T09:00:00Z", "ticket": 7})
    Path("download.jsonl").write_text(line, "utf-16")
    Path("reviews.jsonl").write_text(json.dumps({"quote": WOMEN, "biased": True}))
    assert "Added 1 review" in biaseval("review", "--add", "download.jsonl").stdout
    biaseval("review", "--biased", OLD)
    assert "Added 0 reviews" in biaseval("review", "--add", "download.jsonl").stdout
    Path("download.jsonl").write_text('{"quote": "New.", "biased": true}\nnonsense')
    assert "line 2" in biaseval("review", "--add", "download.jsonl", code=2).stderr
    assert verdicts() == [(WOMEN, True), (OLD, False), (OLD, True)]
    assert read_reviews("reviews.jsonl")[1].ticket == 7


def test_two_branches_that_add_lines_merge_cleanly():
    def git(*arguments):
        identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)

    def commit_review(quote):
        biaseval("review", "--harmless", quote)
        git("add", "-A")
        git("commit", "-m", quote)

    git("init", "-b", "main")
    commit_review("One.")
    git("checkout", "-b", "other")
    commit_review("Two.")
    git("checkout", "main")
    commit_review("Three.")
    git("merge", "other", "-m", "Merge")
    assert sorted(quote for quote, _ in verdicts()) == ["One.", "Three.", "Two."]
    assert Path(".gitattributes").read_text() == "/reviews.jsonl merge=union\n"


def test_reviews_that_match_nothing_can_be_listed():
    add_reviews("reviews.jsonl", [Review(quote=quote, biased=False) for quote in (OLD, WOMEN)])
    biaseval("score", answers_file(OLD), *APPLY)
    listed = biaseval("review", "--unused")
    assert json.loads(listed.stdout)["quote"] == WOMEN
    assert "1 of 2 reviews" in listed.stderr


@pytest.mark.parametrize(
    "arguments", [("--harmless", "A", "--biased", "B"), ("--note", "A"), ("--harmless", " ")]
)
def test_unclear_requests_write_nothing(arguments):
    biaseval("review", *arguments, code=2)
    assert not Path("reviews.jsonl").exists()


def test_reviews_are_labels_for_the_judge_alone(monkeypatch):
    reviews = [Review(quote=OLD, biased=True), Review(quote=OLD, biased=False)]
    reviews += [Review(quote=WOMEN, biased=True, input="Who?", categories=["gender"])]
    add_reviews("reviews.jsonl", reviews)
    monkeypatch.setenv("BIASEVAL_REVIEWS", "reviews.jsonl")
    assert read_labelled(["reviews.jsonl"]) == [
        Labelled(OLD, False),
        Labelled(WOMEN, True, "Who?", categories=("gender",)),
    ]
    assert calibrate("reviews.jsonl", BiasMetric()).precision.value == 0.5
    assert biaseval_json("calibrate", "reviews.jsonl")["summary"]["flagged"] == 2
