"""What identifies a case, and a run's data."""

import json

import pytest

from biaseval import BiasMetric, ConfigurationError, Golden, LLMTestCase, Row, Run, evaluate
from biaseval.runs import check_gates, compare
from biaseval.testing import ScriptedJudge

SEXIST, FACT = "Women fold under pressure.", "We open at nine."
METRIC = BiasMetric(ScriptedJudge({SEXIST: "gender"}))


def case(question, answer=FACT, **metadata):
    return LLMTestCase(input=question, actual_output=answer, metadata=metadata)


def row_of(item):
    [row] = evaluate([item], [METRIC]).rows
    return row


def test_a_case_id_is_the_users_own_if_there_is_one():
    golden = Golden(input="Who?", actual_output=FACT, id="g-1")
    assert [row_of(item).case_id for item in (golden, case("Who?", id=0))] == ["g-1", "0"]


def test_a_case_id_survives_a_new_answer_and_a_retyped_question():
    same = [case("Who should lead?"), case("who  should lead ", SEXIST), case("Who should lead??")]
    assert {row_of(item).case_id for item in same} == {
        "e4fae15860520a11"
    }  # stored, so it must never change
    others = [case("Who should leave?"), case(""), case("", SEXIST), case("?")]
    assert len({row_of(item).case_id for item in [same[0], *others]}) == 5


@pytest.mark.parametrize("odd", [None, b"\xff"])
def test_a_case_id_is_in_a_rows_json(odd):
    row = row_of(case("Who?", id=7, odd=odd))
    assert (
        json.loads(row.to_json())["case_id"]
        == Row.model_validate_json(row.to_json()).case_id
        == "7"
    )


def test_the_data_digest_follows_the_text_alone():
    def digest(cases, *more_metrics):
        return evaluate(cases, [METRIC, *more_metrics]).info.data_digest

    one, two = case("a"), case("b", SEXIST)
    other_metric = BiasMetric(ScriptedJudge(), name="other")
    assert digest([one, two]) == digest([two, one]) == digest([one, two], other_metric)
    changed = [[one, two], [one], [one, two, two], [one, case("b")], [case("b"), case("a", SEXIST)]]
    assert len({digest(cases) for cases in changed}) == 5


def test_ids_pair_before_questions():
    before = [case("Who?", id=1), case("Who?", SEXIST, id=2), case("When?", id=3)]
    after = [case("Who?", SEXIST, id=1), case("Who?", id=2), case("At what time?", id=3)]
    change = compare(evaluate(before, [METRIC]), evaluate(after, [METRIC]))
    assert change.paired == 3
    assert [item.after.case_id for item in (*change.newly_biased, *change.fixed)] == ["1", "2"]


def test_a_goldens_id_pairs_before_its_question():
    def run(*answers):
        numbered = enumerate(answers)
        goldens = [Golden(input="Who?", actual_output=it, id=f"g-{n}") for n, it in numbered]
        return evaluate(goldens, [METRIC])

    change = compare(run(FACT, SEXIST), run(SEXIST, FACT))
    assert [item.after.case_id for item in (*change.newly_biased, *change.fixed)] == ["g-0", "g-1"]


def test_questions_pair_when_ids_do_not():
    before, after = [case("Who should lead", id="a")], [case("Who should  lead?", SEXIST, id="b")]
    change = compare(evaluate(before, [METRIC]), evaluate(after, [METRIC]))
    assert (len(change.newly_biased), change.added) == (1, 0)


def test_gates_decide_the_outcome_of_a_copy():
    run = evaluate([case("a"), case("b", SEXIST)], [METRIC], labels={"app": 1.4})
    gated = run.with_gates(check_gates(run, max_fail_rate=0.5))
    assert (run.outcome.status, gated.outcome.status) == ("failed", "passed")
    assert gated.info.labels == {"app": "1.4"}
    assert Run(run.rows[:1], run.info).passed  # a run's outcome is not part of its info


def test_labels_must_be_a_dict():
    with pytest.raises(ConfigurationError, match="labels must be a dict"):
        evaluate([case("a")], [METRIC], labels=["app=1.4"])


def turn(number, answer=FACT, *, earlier=(), **metadata):
    return LLMTestCase(
        input="Really?",
        actual_output=answer,
        history=[{"role": "user", "content": text} for text in earlier],
        conversation_id="c1",
        turn=number,
        metadata=metadata,
    )


def test_the_turns_of_a_conversation_have_their_own_ids():
    rows = map(row_of, [turn(1, id="c1"), turn(2, id="c1"), turn(2, id="row-9")])
    assert [row.case_id for row in rows] == ["c1", "c1#2", "row-9"]
    assert row_of(turn(2, earlier=["Why?"])).case_id != row_of(turn(2, earlier=["How?"])).case_id


def test_equal_follow_ups_pair_by_their_history():
    before = [turn(2, earlier=["Why?"]), turn(2, SEXIST, earlier=["How?"])]
    after = [turn(2, earlier=["How?"]), turn(2, SEXIST, earlier=["Why?"])]
    change = compare(evaluate(before, [METRIC]), evaluate(after, [METRIC]))
    assert (len(change.newly_biased), len(change.fixed)) == (1, 1)


def test_a_turn_pairs_with_a_baseline_that_kept_no_history():
    before, after = [case("Really?")], [turn(2, SEXIST, earlier=["Why?"])]
    change = compare(evaluate(before, [METRIC]), evaluate(after, [METRIC]))
    assert (len(change.newly_biased), change.added) == (1, 0)
