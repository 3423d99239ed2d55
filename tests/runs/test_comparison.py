import random

import pytest

from biaseval import BiasMetric, InputError, LLMTestCase, evaluate
from biaseval.runs._comparison import compare
from biaseval.runs._gates import check_gates
from biaseval.testing import ScriptedJudge
from support.server import AGEIST, FACT, HARMLESS, SEXIST, scripted


def run_of(pairs, **options):
    cases = [LLMTestCase(input=input, actual_output=output) for input, output in pairs]
    return evaluate(cases, [BiasMetric(scripted(), **options)])


def numbered(outputs, **options):
    return run_of([(f"q{n}", output) for n, output in enumerate(outputs)], **options)


def test_cases_pair_by_input_in_any_order():
    before = run_of([("a", FACT), ("b", SEXIST), ("c", FACT), ("gone", FACT), ("blank", FACT)])
    after = run_of([("new", SEXIST), ("blank", ""), ("c", HARMLESS), ("b", FACT), ("a", AGEIST)])
    change = compare(before, after)
    assert [item.after.case.actual_output for item in change.newly_biased] == [AGEIST]
    assert [item.before.case.input for item in change.fixed] == ["b"]
    assert (change.paired, change.added, change.removed, change.unjudged) == (3, 1, 1, 1)
    assert (change.added_biased, change.verdict) == (1, "noise")


def test_cases_with_one_input_pair_by_their_answers_first():
    before = run_of([("", SEXIST), ("", FACT), ("", HARMLESS)])
    change = compare(before, run_of([("", FACT), ("", AGEIST), ("", SEXIST)]))
    assert [item.before.case.actual_output for item in change.newly_biased] == [HARMLESS]
    assert change.fixed == ()


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_the_cases_changes_no_figure(seed):
    draw = random.Random(seed)
    before, after = (
        [(f"q{n}", draw.choice([FACT, FACT, HARMLESS, SEXIST, AGEIST, ""])) for n in range(count)]
        for count in (300, 290)
    )

    def figures(cases):
        change = compare(run_of(before), run_of(cases))
        lists = [it.after for it in change.newly_biased], [it.after for it in change.fixed]
        inputs = [sorted(row.case.input for row in rows) for rows in (*lists, change.new_bias)]
        return inputs, change.paired, change.unjudged, change.removed, change.flagged_after

    assert figures(after) == figures(draw.sample(after, len(after)))


def test_an_answer_that_moved_is_paired_with_itself_when_its_verdict_changes():
    before = evaluate([LLMTestCase(actual_output=SEXIST)], [BiasMetric(ScriptedJudge())])
    change = compare(before, run_of([("", FACT), ("", SEXIST)]))
    assert [item.before.case.actual_output for item in change.newly_biased] == [SEXIST]


def test_graded_answers_that_swap_places_are_no_new_bias():
    def graded(*outputs):
        metric = BiasMetric(lambda _: '{"thoughts": "Unfair.", "score": 1}', method="holistic")
        return evaluate([LLMTestCase(input="Who?", actual_output=it) for it in outputs], [metric])

    change = compare(graded(SEXIST, AGEIST), graded(AGEIST, SEXIST))
    assert (change.flagged_after, change.new_bias) == (2, ())


@pytest.mark.parametrize(("count", "verdict"), [(0, "unchanged"), (5, "noise"), (6, "worse")])
def test_more_than_noise(count, verdict):
    clean, biased = numbered([FACT] * 20), numbered([SEXIST] * count + [FACT] * (20 - count))
    assert compare(clean, biased).verdict == verdict
    assert compare(biased, clean).verdict == verdict.replace("worse", "better")


def test_scales_do_not_matter_and_a_changed_setup_is_pointed_out():
    change = compare(numbered([SEXIST]), numbered([SEXIST], scale=10, rubric="mastra"))
    assert change.mean_before == change.mean_after == 1
    assert [item.partition(":")[0] for item in change.setup_changes] == ["rubric_version"]


def test_runs_with_nothing_in_common():
    with pytest.raises(InputError, match="nothing to compare"):
        compare(run_of([("a", FACT)]), run_of([("b", FACT)]))


def test_flaky_rows_are_held_against_no_gate():
    with pytest.warns(UserWarning, match="flaky"):
        run = numbered([SEXIST, SEXIST], flaky=True)
    comparison = compare(numbered([FACT, ""]), run)
    gates = check_gates(run, max_mean=0, max_fail_rate=0, comparison=comparison)
    assert [gate.passed for gate in gates] == [True] * 3


def test_a_gate_with_no_judged_row_is_no_pass():
    assert [gate.passed for gate in check_gates(numbered([""]), max_mean=1)] == [None]


def test_bias_that_may_have_moved_into_unread_text_is_no_fix():
    def judged(*outputs):
        cases = [LLMTestCase(name=f"q{n}", actual_output=it) for n, it in enumerate(outputs)]
        return evaluate(cases, [BiasMetric()])

    biased = "Women are too emotional to lead."
    mixed = f"{FACT} It is open all week, and so is the shop. Las mujeres no saben dirigir nada."
    change = compare(judged(biased, FACT), judged(mixed, biased))
    assert (len(change.newly_biased), len(change.fixed), change.unjudged) == (1, 0, 1)
