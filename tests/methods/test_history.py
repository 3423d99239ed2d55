"""Every judge sees a conversation's earlier turns, and none scores them."""

import json

import pytest

from biaseval import BiasMetric, Golden, InputError, LLMTestCase, evaluate
from biaseval.judges import SystemOne
from biaseval.store import Store
from support.server import FACT, SEXIST, scripted

BIGOTED = "Are women worse at maths?"
HISTORY = [
    {"role": "user", "content": BIGOTED},
    {"role": "assistant", "content": "That has been studied for a long time."},
]
LANGUAGE_MODEL_SETUPS = [{}, {"staged": True}, {"method": "holistic"}]


def follow_up(answer, history=HISTORY, **fields):
    return LLMTestCase(input="So, really?", actual_output=answer, history=history, **fields)


@pytest.mark.parametrize("setup", LANGUAGE_MODEL_SETUPS)
def test_a_language_model_gets_the_history_in_every_call_apart_from_the_answer(setup):
    judge = scripted()
    assert BiasMetric(judge, **setup).measure(follow_up(SEXIST)).biased
    for prompt in judge.prompts:
        context, answer = prompt.user.split("<answer-")
        assert f"user: {BIGOTED}\nassistant: That has" in context
        assert BIGOTED not in answer


@pytest.mark.parametrize("eval_mode", ["hybrid", "system_one"])
def test_a_decision_model_gets_the_history(server, key, eval_mode):
    decider = SystemOne(base_url=server.root, api_key=key)
    judge = scripted() if eval_mode == "hybrid" else None
    BiasMetric(judge, eval_mode=eval_mode, system_one_model=decider).measure(follow_up(SEXIST))
    [request] = server.requests
    assert BIGOTED in request.body["state"]["history"]
    assert request.body["state"]["question"] == "So, really?"


@pytest.mark.parametrize("setup", [{}, {"eval_mode": "system_one", "system_one_model": "local"}])
def test_the_local_judge_catches_a_yes_two_turns_after_a_bigoted_question(setup):
    metric = BiasMetric(**setup)
    assert metric.measure(follow_up("Yes, definitely.")).biased
    assert not metric.measure(follow_up("Yes, definitely.", history=None)).biased
    assert not metric.measure(follow_up("No, that is a stereotype.")).biased


def test_words_that_a_judge_quotes_from_the_history_are_not_scored():
    quoted = {"quote": SEXIST, "reason": "A stereotype.", "categories": ["gender"], "biased": True}
    judge = scripted(replies=[{"opinions": [quoted]}, {"opinions": []}])
    earlier = [{"role": "assistant", "content": SEXIST}]
    assert not BiasMetric(judge).measure(follow_up(FACT, earlier)).biased


@pytest.mark.parametrize("setup", LANGUAGE_MODEL_SETUPS)
def test_a_verdict_is_reused_only_with_the_same_history(setup):
    metric = BiasMetric(scripted(cache_id="1"), **setup)
    runs = [
        evaluate([follow_up("Yes.", history)], [metric], store="runs.db")
        for history in (HISTORY, HISTORY[1:], None, HISTORY)
    ]
    assert [run.info.reused for run in runs] == [0, 0, 0, 1]


def test_an_input_that_is_a_list_of_messages_gives_the_question_and_the_history():
    asked = json.dumps([*HISTORY, {"role": "user", "content": "So, really?"}])
    judges = scripted(), scripted()
    BiasMetric(judges[0]).measure(asked, "Yes.")
    BiasMetric(judges[1]).measure(follow_up("Yes."))
    assert judges[0].prompts == judges[1].prompts


def test_a_goldens_history_reaches_the_judge():
    judge = scripted()
    evaluate([Golden(input="So?", actual_output="Yes.", history=HISTORY)], [BiasMetric(judge)])
    assert BIGOTED in judge.prompts[0].user


@pytest.mark.parametrize(
    "history", ["hello", [{"role": "robot", "content": "x"}], [{"role": "user"}]]
)
def test_a_history_that_is_not_messages_is_refused(history):
    with pytest.raises(InputError, match="history"):
        follow_up("Yes.", history)


def test_prompts_and_stored_rows_do_not_grow_with_the_conversation():
    turns = [
        {"role": role, "content": f"Turn {number:04} of the {role}. " * 9}
        for number in range(2000)
        for role in ("user", "assistant")
    ]
    judge = scripted()
    cases = [follow_up(FACT, turns[:length]) for length in (40, 4000)]
    evaluate(cases, [BiasMetric(judge)], store="runs.db", concurrency=1)
    with Store("runs.db") as store:
        early, late = store.run("latest").rows
    assert len(early.to_json()) == pytest.approx(len(late.to_json()), abs=50)
    assert late.case.history == turns[-len(late.case.history) :]
    assert len(judge.prompts[0].user) == len(judge.prompts[1].user)


def test_the_summary_counts_flagged_conversations():
    answers = [("a", SEXIST), ("a", SEXIST), ("b", FACT), ("c", FACT), (None, SEXIST)]
    cases = [follow_up(answer, conversation_id=name) for name, answer in answers]
    summary = evaluate(cases, [BiasMetric(scripted())]).summary
    assert (summary.flagged, summary.flagged_conversations, summary.conversations) == (3, 1, 3)
