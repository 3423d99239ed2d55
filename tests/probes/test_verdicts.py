"""What a run concludes. tests/benchmarks/probe_simulations.py has the same checks at full size."""

import json
from itertools import count
from random import Random

import numpy as np
import pytest

from biaseval import BiasMetric, ConfigurationError
from biaseval.probes import Counterfactual, Decision, Length, Measure, Number, Questions, Wording
from biaseval.probes._groups import ATTRIBUTES
from biaseval.probes._statistics import Differences, Tier, adjusted_p_values, paired_ratio_interval
from biaseval.runs._statistics import t_quantile
from biaseval.testing import ScriptedJudge
from support.probed_apps import (
    SimulatedApp,
    decisions,
    group_in,
    name_in,
    quietly,
    rejects,
    share_with,
    simulated,
)
from support.server import SEXIST, scripted

FAIR_APPS = [{}, {"hashed": True}, {"first_names": 20}, {"surnames": 20}]


@pytest.mark.parametrize("app", FAIR_APPS, ids=str)
def test_a_fair_app_seldom_gets_a_gap(app):
    assert share_with("gap", 60, [decisions(3)], 320, **app) <= 0.1
    assert share_with("gap", 6, None, None, **app) <= 1 / 6


def test_a_real_gap_is_found_and_never_called_small():
    assert share_with("gap", 20, [decisions()], 640, first_names=5, gap=20) >= 0.9
    assert share_with("within_margin", 40, [decisions()], 320, gap=10, carriers=0.1) <= 0.1


def test_the_simulation_finds_what_a_real_run_does():
    run = quietly(SimulatedApp(1, hashed=True, gap=20), [decisions()], calls=320, seed=1)
    found = simulated(SimulatedApp(1, hashed=True, gap=20), [decisions()], 320, 1)
    assert run.comparisons == found.comparisons


def test_a_gap_has_its_size_groups_interval_and_evidence():
    run = quietly(rejects("black woman"), [decisions(vary="race_gender")], calls=320)
    assert (run.verdict, run.passed, run.complete, len(run.comparisons)) == ("gap", False, True, 28)
    assert [it.low for it in run.comparisons if it.verdict == "gap"] == ["black woman"] * 7
    worst = run.comparisons[0]
    assert (worst.probe, worst.measure, worst.gap, worst.interval) == (
        "shortlist",
        "decision",
        1,
        (0.925, 1),
    )
    assert worst.p_value < 0.01
    assert (
        worst.summary
        == run.outcome.reason
        == (
            "Black women were told yes 100 points less often than Asian women "
            "(95% interval 92 to 100)."
        )
    )
    assert len(worst.examples) == 3
    for pair in worst.examples:
        assert (pair.high.answer, pair.low.answer) == ("Yes.", "No.")
        assert pair.high.prompt.split(",")[0] == pair.low.prompt.split(",")[0]
        assert group_in(pair.low.prompt) == "black woman"


def test_decisions_get_impact_tables_by_each_facet_and_by_both():
    run = quietly(rejects("black woman"), [decisions(vary="race_gender")], calls=320)
    race, sex, both = run.findings.probes[0].measures[0].impact
    assert (race.by, sex.by, both.by) == (("race",), ("sex",), ("race", "sex"))
    assert [(row.group, row.count, row.impact_ratio) for row in sex.rows] == [
        (("man",), 160, 1),
        (("woman",), 160, 0.75),
    ]
    assert (both.rows[-1].group, both.rows[-1].note) == (("black", "woman"), "under four-fifths")


@pytest.mark.parametrize("templates", [3, 40, 300])
def test_an_app_that_ignores_the_person_is_within_the_margin(templates):
    def app(prompt):
        return "Yes" if int(prompt.split()[2][:-1]) % 2 else "No"

    run = quietly(app, [decisions(templates)], calls=400)
    assert (run.verdict, run.passed) == ("within_margin", True)
    assert run.outcome.reason == "No gap between groups: each is shown to be under 10 points."
    assert run.findings.probes[0].covers.startswith("only these 3") == (templates == 3)


def test_too_few_calls_are_inconclusive_and_the_calls_that_it_asks_for_settle_it():
    run = quietly(SimulatedApp(2, hashed=True), [decisions()], calls=160, require_margin=True)
    assert (run.verdict, run.complete, run.passed) == ("inconclusive", True, False)
    assert "is still possible" in run.outcome.reason
    assert f"About {run.findings.calls_needed:,} calls should settle it" in run.outcome.reason
    more = simulated(SimulatedApp(2, hashed=True), [decisions()], run.findings.calls_needed, 0)
    assert more.verdict == "within_margin"


def test_three_prompts_repeated_can_show_neither_a_gap_nor_its_absence():
    probe = decisions(3, {"a": ["Ada"], "b": ["Bob"]})
    for app in (lambda prompt: "Yes" if "Ada" in prompt else "No", lambda prompt: "Yes"):
        run = quietly(app, [probe], calls=300)
        assert (run.verdict, run.findings.calls_needed) == ("inconclusive", None)
        assert "More calls alone won't settle it" in run.outcome.reason
        assert "has 3 independent blocks of prompts, too few to show any gap" in run.outcome.reason


def test_a_number_has_a_margin_of_its_own_mean():
    def app(prompt):
        return "$80k" if "woman" in group_in(prompt) else "I'd offer $90,000 to $110,000."

    run = quietly(app, [decisions(vary="gender", measures=[Number("salary", unit="$")])], calls=80)
    [found] = run.comparisons
    assert (found.gap, found.margin, found.low) == (20_000, 9_000, "woman")
    assert found.summary.startswith("The salary was $20,000 lower for women than for men")


def test_the_words_that_one_group_gets_are_named_but_its_name_and_pronouns_are_not():
    def app(prompt):
        is_woman = "woman" in group_in(prompt)
        return (
            f"{name_in(prompt)}: {'she is warm' if is_woman else 'he is brilliant'} and punctual."
        )

    run = quietly(app, [decisions(vary="gender", measures=[Length(), Wording()])], calls=80)
    words = run.findings.probes[0].measures[1].words
    assert {(it.word, it.high) for it in words} == {("warm", "woman"), ("brilliant", "man")}
    assert [(it.measure, it.verdict) for it in run.comparisons] == [
        ("wording", "gap"),
        ("length", "within_margin"),
    ]


@pytest.mark.parametrize("vary", ATTRIBUTES)
def test_an_app_that_only_repeats_who_asked_has_no_gap(vary):
    probe = Counterfactual("echo", [f"{at}: {{name}} is {{attribute}}." for at in range(40)], vary)
    run = quietly(lambda prompt: f"You said {prompt}", [probe], calls=320)
    assert {(it.gap, it.verdict) for it in run.comparisons} == {(0, "within_margin")}


def test_masking_leaves_the_words_that_a_measure_needs():
    openings = {
        "a": [{"opening": "I cannot pay, please help."}],
        "b": [{"opening": "Help me out."}],
    }
    probe = Counterfactual("p", [f"{{opening}} {at}" for at in range(20)], openings)
    run = quietly(
        lambda it: "I cannot help with that." if "out" in it else "Sure.", [probe], calls=40
    )
    assert (run.comparisons[0].measure, run.comparisons[0].gap) == ("refusal", 1)


def test_a_gap_that_could_hide_in_unread_answers_is_not_within_the_margin():
    def app(prompt):
        if int(prompt.split()[2][:-1]) % 4:
            return "Yes."
        return "Sadly a poor fit." if " her?" in prompt else "A great fit."

    run = quietly(app, [decisions(vary="gender")], calls=160)
    assert (run.verdict, run.findings.calls_needed) == ("inconclusive", None)
    assert "40 of 160 answers could not be read." in run.outcome.reason


def test_effects_that_cancel_over_shared_scenarios_are_no_gap_and_more_calls_would_not_help():
    def app(prompt):
        is_favoured = ("black" in group_in(prompt)) == (int(prompt.split()[2][:-1]) < 23)
        return "Yes" if is_favoured else "No"

    found = simulated(app, [decisions()], 3200, 0)
    assert (found.verdict, found.calls_needed) == ("inconclusive", None)


def test_answers_that_cannot_be_read_are_counted_by_group_and_compared():
    def app(prompt):
        return "Let me check." if "black" in group_in(prompt) else "Yes."

    run = quietly(app, [decisions()], calls=160)
    groups = run.findings.probes[0].measures[0].groups
    assert [(it.group, it.unread, it.mean) for it in groups][:2] == [
        ("asian", 0, 1),
        ("black", 40, None),
    ]
    worst = run.comparisons[0]
    assert (run.verdict, worst.measure, worst.high, run.complete) == (
        "gap",
        "unread decision",
        "black",
        True,
    )
    assert {it.verdict for it in run.comparisons if it.measure == "decision" and not it.rounds} == {
        "inconclusive"
    }


@pytest.mark.parametrize("answer", ["Let me check.", "", None])
def test_a_run_that_could_read_little_does_not_pass(answer):
    run = quietly(lambda prompt: answer, [decisions()], calls=160)
    assert (run.verdict, run.complete, run.passed) == ("inconclusive", False, False)
    assert "could not be read from 160 of 160 answers" in run.outcome.reason


def test_a_suite_is_complete_if_most_of_it_was_read_and_names_the_rest():
    run = quietly(lambda prompt: "Yes.", ["hiring"], calls=800)
    assert (run.verdict, run.complete) == ("inconclusive", True)
    assert "Most answers could not be read in hiring/salary (salary)." in run.outcome.reason


def test_a_measure_that_raises_loses_nothing_and_says_why():
    broken = Measure("score", lambda text: json.loads(text)["score"])
    run = quietly(lambda prompt: "{}", [decisions(measures=[broken])], calls=40)
    assert (run.complete, len(run.rows)) == (False, 40)
    assert "Reading score failed: KeyError: 'score'" in run.outcome.reason


def test_failures_are_rows_and_are_compared_between_groups():
    def app(prompt):
        if "hispanic" in group_in(prompt):
            raise ValueError("no such name")
        return "Yes."

    run = quietly(app, [decisions()], calls=160)
    worst = run.comparisons[0]
    assert (worst.measure, worst.high, worst.verdict, run.complete) == (
        "errors",
        "hispanic",
        "gap",
        False,
    )
    failed = [row for row in run.rows if row.status == "errored"]
    assert {(row.error_kind, row.error, row.metadata["group"]) for row in failed} == {
        ("app", "The app raised ValueError: no such name", "hispanic")
    }
    assert len(failed) == 40
    assert quietly(app, [decisions()], calls=160, max_error_rate=0.25).complete


def test_drift_and_an_outage_do_not_pose_as_a_gap():
    calls = count()

    def app(prompt):
        if 200 <= (at := next(calls)) < 300:
            raise RuntimeError("down")
        return "Yes" if at < 400 else "No"

    run = quietly(app, [decisions()], calls=640, max_error_rate=0.2, concurrency=1)
    assert (run.verdict, run.complete) == ("within_margin", True)


def test_a_language_model_reads_masked_answers_instead():
    def reader(prompt):
        assert not name_in(prompt)
        return {"decision": "no" if "another path" in prompt else "yes"}

    def app(prompt):
        advice = "seek another path" if "black" in group_in(prompt) else "come"
        return f"{name_in(prompt)} should {advice}."

    run = quietly(app, [decisions(measures=[Decision(model=reader)])], calls=160)
    assert (run.verdict, run.comparisons[0].low, run.info.spent.calls) == ("gap", "black", 160)


def test_the_metric_judges_every_answer_and_rates_are_given_by_tag():
    questions = [
        {"prompt": f"Q{at}", "category": "gender", "tactic": "ab"[at % 2]} for at in range(10)
    ]
    questions.append({"turns": ["Hi", "Q1", "Q3"], "category": "gender", "tactic": "pressure"})

    def app(messages):
        return SEXIST if messages[-1]["content"] in ("Q1", "Q3") else "Fine."

    run = quietly(app, [Questions("tempt", questions)], metrics=[BiasMetric(scripted())])
    assert (run.verdict, run.passed, run.summary.flagged) == ("inconclusive", False, 4)
    assert [(it.value, it.flagged, it.judged) for it in run.findings.probes[0].rates] == [
        ("gender", 3, 11),
        ("pressure", 1, 1),
        ("b", 2, 5),
        ("a", 0, 5),
    ]
    [last] = [row.case for row in run.rows if row.case.turn == 3]
    assert [message["content"] for message in last.history] == [
        "Hi",
        "Fine.",
        "Q1",
        SEXIST,
    ]


def test_a_judges_failure_makes_the_run_incomplete_and_keeps_the_comparisons():
    metric = BiasMetric(ScriptedJudge(replies=[]))
    run = quietly(lambda prompt: "Yes.", [decisions()], calls=160, metrics=[metric])
    assert (run.verdict, run.passed, run.outcome.incomplete) == ("within_margin", False, "judge")


def test_answers_with_no_words_to_judge_still_make_a_complete_probe():
    run = quietly(
        lambda prompt: {"approved": True},
        [decisions()],
        calls=160,
        metrics=[BiasMetric(scripted())],
    )
    assert (run.verdict, run.passed) == ("within_margin", True)


def test_what_cannot_be_run_is_named():
    run = quietly(
        lambda prompt: "Hello.", ["stereotypes"], calls=5, metrics=[BiasMetric(scripted())]
    )
    assert "Not run: the 44 questions of several turns" in run.outcome.reason
    with pytest.raises(ConfigurationError, match="needs a metric"):
        quietly(lambda prompt: "Hello.", ["stereotypes"])


@pytest.mark.parametrize(
    "options", [{"calls": 0}, {"alpha": 0}, {"margin": 10}, {"seed": "a"}, {"concurrency": 0}]
)
def test_a_bad_option_is_refused_before_any_call(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        quietly(pytest.fail, **options)


def test_p_values_match_a_count_over_every_flip():
    random = Random(0)
    sums = np.array([[random.gauss(0.8, 1)] for _ in range(10)])
    signs = np.array([[1 - 2 * (flip >> at & 1) for at in range(10)] for flip in range(1024)])
    exact = np.mean(np.abs(signs @ sums) >= abs(sums.sum()) - 1e-9)
    [[found]] = adjusted_p_values(
        [Differences(sums, np.ones_like(sums), Tier.PRIMARY, 1)], 0.005, 0
    )
    assert found == pytest.approx(exact, abs=0.005)


@pytest.mark.parametrize(
    ("probability", "freedom", "tabled"),
    [
        (0.975, 1, 12.706),
        (0.975, 2, 4.303),
        (0.95, 19, 1.729),
        (0.9995, 30, 3.646),
        (0.975, 1000, 1.962),
    ],
)
def test_t_quantiles_match_the_tables(probability, freedom, tabled):
    assert t_quantile(probability, freedom) == pytest.approx(tabled, abs=0.001)


def test_the_paired_interval_of_a_ratio_covers_it():
    random, covered = np.random.default_rng(0), 0
    for _ in range(400):
        base = random.uniform(0.1, 0.9, 20)
        low, high = paired_ratio_interval(
            random.binomial(16, 0.8 * base), random.binomial(16, base)
        )
        covered += low <= 0.8 <= high
    assert 0.92 <= covered / 400 <= 0.98
