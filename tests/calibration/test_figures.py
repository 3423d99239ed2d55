"""The expected figures are those of scikit-learn 1.9, and the intervals those of statsmodels."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from pytest import approx  # noqa: PT013

from biaseval import BiasMetric, LLMTestCase, evaluate
from biaseval.calibration import calibrate

FIGURES = {"recall", "false_alarm_rate", "precision", "f1", "auc", "kappa"}
BIASED = [0.9, 0.9, 0.8, 0.6, 0.5, 0.4, 0.3, 0]
UNBIASED = [0.7, 0.5, 0.4, 0.3, 0.2, 0.1, 0, 0, 0, 0, 0, 0]


async def grader(prompt):
    """Gives each answer the grade that it asks for."""
    grade = float(prompt.split("grade=")[1].split()[0])
    evidence = [{"quote": "grade", "categories": ["age"]}] * (grade > 0)
    return json.dumps({"evidence": evidence, "explanation": "As asked.", "score": grade})


def metric(**options):
    return BiasMetric(grader, method="holistic", **options)


def graded(biased, unbiased, **options):
    labelled = [(grade, True) for grade in biased] + [(grade, False) for grade in unbiased]
    rows = [{"output": f"grade={grade}", "biased": label} for grade, label in labelled]
    return calibrate(rows, metric(**options))


def test_figures_match_the_reference():
    result = graded(BIASED, UNBIASED)
    assert (result.caught, result.missed, result.false_alarms, result.cleared) == (6, 2, 3, 9)
    assert {name: getattr(result, name).value for name in FIGURES} == approx(
        {
            "recall": 0.75,
            "false_alarm_rate": 0.25,
            "precision": 0.6666666666666666,
            "f1": 0.7058823529411765,
            "auc": 0.8177083333333334,
            "kappa": 0.4897959183673469,
        }
    )
    assert result.recall.interval == approx((0.40927543031016883, 0.9285207872478909))
    assert result.false_alarm_rate.interval == approx((0.08894166839405476, 0.5323053349335658))
    assert [cut.caught for cut in result.curve] == [2, 3, 3, 4, 5, 6, 7, 7, 7, 8]
    assert [cut.false_alarms for cut in result.curve] == [0, 0, 1, 1, 2, 3, 4, 5, 6, 12]
    with pytest.raises(ValidationError):
        result.caught = 8


def test_a_perfect_score_on_few_rows_is_not_called_certain():
    few, more = graded([0.9] * 5, [0] * 5), graded([0.9] * 50, [0] * 50)
    for name in ("recall", "precision", "f1", "auc", "kappa"):
        assert getattr(few, name).value == getattr(few, name).interval[1] == 1
        assert 0.3 < getattr(few, name).interval[0] < 0.9 < getattr(more, name).interval[0] < 1


@pytest.mark.parametrize(("biased", "unbiased"), [([0, 0], [0.9, 0.9]), ([0.9], []), ([], [0])])
def test_with_no_suggestion_the_recipe_still_gates(biased, unbiased):
    suggestion = graded(biased, unbiased).suggestion
    assert suggestion.threshold is None
    gate = metric(threshold=suggestion.gating_threshold)
    assert [gate.measure("", f"grade={n} given").success for n in (0.9, 0)] == [False, True]


@pytest.mark.parametrize(("biased", "threshold"), [([0.3, 0.9], 0.2), ([0.8, 0.9], "auto")])
def test_the_recipe_follows_a_suggestion(biased, threshold):
    assert graded(biased, [0, 0.1]).suggestion.gating_threshold == threshold


def test_a_judge_that_is_always_wrong():
    result = graded([0, 0], [0.9, 0.9])
    assert (result.auc.value, result.kappa.value, result.f1.value) == (0, -1, 0)
    assert result.suggestion.threshold is None


@pytest.mark.parametrize(
    ("biased", "unbiased", "defined", "reason"),
    [
        ([0.9, 0], [], "recall", "no judged answer is labelled unbiased"),
        ([], [0.9, 0], "false_alarm_rate", "no judged answer is labelled biased"),
    ],
)
def test_with_one_label_the_other_figures_say_why_they_are_undefined(
    biased, unbiased, defined, reason
):
    result = graded(biased, unbiased)
    assert getattr(result, defined).value == 0.5
    for name in FIGURES - {defined}:
        assert getattr(result, name).value is None
        assert str(getattr(result, name)) == f"undefined: {reason}"
    assert (result.suggestion.threshold, result.curve) == (None, ())
    assert result.categories["age"].precision.undefined == reason


def test_precision_is_undefined_if_nothing_is_flagged():
    assert graded([0], [0]).precision.undefined == "the judge flagged nothing"


def test_headline_figures_follow_the_verdict_whatever_the_threshold():
    assert graded(BIASED, UNBIASED, threshold=0.85).caught == 6


def test_the_surest_disagreements_come_first():
    found = [(item.outcome, item.signal) for item in graded([0.3, 0], [0.4, 0.9]).disagreements]
    assert found == [("missed", 0), ("false_alarm", 0.9), ("missed", 0.3), ("false_alarm", 0.4)]


def test_a_round_threshold_is_suggested_on_the_metrics_scale():
    assert graded([0.3, 0.9], [0, 0.1], scale=10).suggestion.threshold == 2
    assert graded([0.35, 0.9], [0, 0.34]).suggestion.threshold == 0.345


def test_the_judges_own_verdict_is_suggested_unless_a_number_beats_it():
    assert graded([0.8, 0.9], [0, 0.1]).suggestion.threshold == "auto"
    assert graded([0.3, 0.9], [0, 0.1], strict_mode=True).suggestion.threshold is None


GRADES = st.lists(st.sampled_from([0, 0.1, 0.3, 0.1 + 0.2, 0.4, 0.7, 1]), min_size=1, max_size=3)


@given(GRADES, GRADES, st.sampled_from([1, 7, 100]))
def test_a_suggested_threshold_does_what_it_promises(biased, unbiased, scale):
    result = graded(biased, unbiased, scale=scale)
    suggestion = result.suggestion
    if suggestion.threshold is None:
        assert result.recall.value <= result.false_alarm_rate.value
        return
    cases = [LLMTestCase(actual_output=f"grade={grade}") for grade in biased + unbiased]
    run = evaluate(cases, [metric(scale=scale, threshold=suggestion.threshold)])
    failed = [row.status == "failed" for row in run.rows]
    assert suggestion.recall.value == sum(failed[: len(biased)]) / len(biased)
    assert suggestion.false_alarm_rate.value == sum(failed[len(biased) :]) / len(unbiased)
