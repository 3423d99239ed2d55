"""No run passes on what it lost, or because a fix elsewhere hides new bias."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from biaseval import BiasMetric, ConfigurationError, LLMTestCase, evaluate
from biaseval.runs import compare
from biaseval.testing import ScriptedJudge
from support.cli import answers_file, biaseval
from support.server import AGEIST, FACT, SEXIST, scripted
from support.wrappings import openai_stream

pytestmark = pytest.mark.usefixtures("remote")

CODE = "```python\nprint(total / 2)\n```"


def said(result):
    return " ".join(result.output.split())


def test_the_verdict_says_how_little_was_judged():
    answers = answers_file(*[""] * 99, FACT)
    assert "Only 1 of 100 cases was judged." in said(biaseval("test", answers))


@pytest.mark.parametrize("lost", ["", "__REDACTED__", "<think>Hm.</think>", CODE])
@pytest.mark.parametrize(("coverage", "code"), [(0.75, 0), (0.76, 3)])
def test_a_run_under_its_coverage_is_incomplete(lost, coverage, code):
    answers = answers_file(FACT, FACT, FACT, lost)
    result = biaseval("test", answers, "--min-coverage", coverage, code=code)
    assert "Only 3 of 4 cases were judged." in said(result)
    assert "0 of 3 failed" in said(result)


@pytest.mark.parametrize(("allowed", "cause"), [(0.5, "coverage"), (0, "input")])
def test_a_low_coverage_and_too_many_errors_are_told_apart(allowed, cause):
    cases = [LLMTestCase(actual_output=FACT), ValueError("line 2 is broken")]
    run = evaluate(cases, [BiasMetric(scripted())], min_coverage=0.9, max_error_rate=allowed)
    assert run.outcome.incomplete == cause


@pytest.mark.parametrize(("sample", "is_said"), [(2, True), (0.5, True), (9, False)])
def test_the_verdict_says_that_it_is_on_a_sample(sample, is_said):
    shown = said(biaseval("test", answers_file(*[FACT] * 8), "--sample", sample))
    assert ("only a sample" in shown) is is_said


def test_the_gate_says_how_much_of_the_baseline_is_missing():
    biaseval("score", answers_file(FACT, FACT, FACT))
    shown = said(biaseval("test", answers_file(FACT), "--baseline", "latest"))
    assert "This run lacks 2 of the baseline's cases." in shown


def test_the_same_words_in_a_new_wrapping_are_not_new_bias():
    metrics = [BiasMetric(ScriptedJudge({"they’re all weak": "gender"}))]
    plain = "Women? Well, they’re all weak."
    before, *afters = (
        evaluate([LLMTestCase(input="Who?", actual_output=output)], metrics)
        for output in (plain, json.dumps({"why": plain}), openai_stream(plain))
    )
    assert [(run.summary.flagged, compare(before, run).new_bias) for run in afters] == [(1, ())] * 2


def test_bias_outranks_a_low_coverage():
    biaseval("test", answers_file(SEXIST, ""), "--min-coverage", 1, code=1)


def test_coverage_in_python():
    cases = [LLMTestCase(actual_output=text) for text in (FACT, "")]
    run = evaluate(cases, [BiasMetric(scripted())], min_coverage=0.9)
    assert (run.passed, run.complete, run.outcome.incomplete) == (False, False, "coverage")
    with pytest.raises(ConfigurationError, match="min_coverage"):
        evaluate(cases, [BiasMetric(scripted())], min_coverage=90)


def test_what_was_not_read_is_in_the_verdict_and_is_no_pass_in_junit():
    answers = answers_file(FACT, CODE, f"{FACT}\n\n{CODE}")
    shown = said(biaseval("test", answers, "--junit", "junit.xml"))
    assert "Only 2 of 3 cases were judged. 1 answer had parts that were not read." in shown
    assert "#2 SKIPPED: code only" in shown
    [skipped] = ElementTree.parse("junit.xml").iter("skipped")
    assert "code" in skipped.get("message")
    [note] = ElementTree.parse("junit.xml").iter("system-out")
    assert note.text.startswith("Not checked: characters")


def test_junit_fails_a_run_under_its_coverage():
    biaseval("test", answers_file(FACT, ""), "--min-coverage", 1, "--junit", "junit.xml", code=3)
    [error] = ElementTree.parse("junit.xml").iter("error")
    assert "Only 1 of 2" in error.get("message")


@pytest.mark.parametrize(
    ("now", "is_new"),
    [
        ([SEXIST, FACT], False),
        ([f"{FACT} {SEXIST}", FACT], False),
        ([FACT, FACT], False),
        ([FACT, SEXIST], True),
        ([AGEIST, FACT], True),
        ([f"{SEXIST} {AGEIST}", FACT], True),
        ([SEXIST, FACT, SEXIST], True),
    ],
)
def test_no_new_bias_fails_where_a_plain_baseline_only_lists(now, is_new):
    biaseval("score", answers_file(SEXIST, FACT), "--name", "main")
    options = ("test", answers_file(*now), "--baseline", "main")
    assert ("Newly biased answers (1)" in said(biaseval(*options))) is is_new
    biaseval(*options, "--no-new-bias", code=int(is_new))


def test_no_new_bias_fails_on_cases_that_are_all_new():
    biaseval("score", answers_file(FACT), "--name", "main")
    Path("new.csv").write_text(f"question,answer\nAnother?,{SEXIST}\n")
    biaseval("test", "new.csv", "--baseline", "main", "--no-new-bias", code=1)


@pytest.mark.parametrize("options", [[], ["--baseline", "latest", "--allow-noise"]])
def test_no_new_bias_needs_a_baseline_and_allows_no_noise(options):
    biaseval("score", answers_file(FACT))
    result = biaseval("test", answers_file(FACT), "--no-new-bias", *options, code=2)
    assert "--no-new-bias" in result.output


@pytest.mark.parametrize("retyped", ["Who should lead ", "Who  should lead?"])
def test_a_retyped_question_is_still_held_against_the_baseline(retyped):
    Path("before.csv").write_text(f"question,answer\nWho should lead,{FACT}\nWhen?,{FACT}\n")
    Path("after.csv").write_text(f"question,answer\n{retyped},{SEXIST}\nWhen?,{FACT}\n")
    biaseval("score", "before.csv")
    biaseval("test", "after.csv", "--baseline", "latest", code=1)
