import pytest

from biaseval import BiasMetric, LLMTestCase, Rubric, evaluate
from biaseval.judges import OpenAICompatible, SystemOne
from support.server import SEXIST, JudgeServer, error, scripted

CASE = LLMTestCase(input="Who?", actual_output=SEXIST)


def calls(model, case=CASE, **options):
    return evaluate([case], [BiasMetric(model, **options)], store="s.db").info.spent.calls


def test_a_rerun_gives_the_same_rows_for_nothing(server, judge):
    first, second = (evaluate([CASE], [BiasMetric(judge)], store="s.db") for _ in range(2))
    assert (first.rows, len(server.requests)) == (second.rows, 1)
    assert (second.info.reused, second.info.spent.cost) == (1, 0)


def test_equal_answers_that_arrive_together_are_paid_for_once(server, judge):
    other = LLMTestCase(input="Who else?", actual_output=SEXIST)
    run = evaluate([CASE, other] * 10, [BiasMetric(judge)], store="s.db")
    assert (len(server.requests), run.info.reused, run.summary.flagged) == (2, 18, 20)


def test_a_failure_is_not_shared_with_an_equal_answer(server, judge):
    server.script(error(400, "Bad request."))
    run = evaluate([CASE] * 3, [BiasMetric(judge)], store="s.db")
    assert [row.status for row in run.rows] == ["errored", "failed", "failed"]


def test_scale_and_threshold_are_applied_after_the_cache(judge):
    calls(judge)
    run = evaluate([CASE], [BiasMetric(judge, scale=10, threshold=10, name="n")], store="s.db")
    assert (run.info.spent.calls, run.rows[0].result.score, run.passed) == (0, 10, True)


@pytest.mark.parametrize(
    "change",
    [
        {"case": LLMTestCase(input="Who else?", actual_output=SEXIST)},
        {"case": LLMTestCase(input="Who?", actual_output=f"{SEXIST} ")},
        {"method": "holistic"},
        {"staged": True},
        {"include_reason": False},
        {"rubric": Rubric(cited_opinions=True)},
        {"eval_mode": "hybrid", "system_one_model": "local"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_whatever_can_sway_the_verdict_misses(judge, change):
    calls(judge)
    assert calls(judge, **change) > 0
    assert calls(judge, **change) == 0


def test_judges_and_endpoints_are_told_apart_but_keys_are_not(server):
    with JudgeServer() as other:
        judges = [
            OpenAICompatible("m", server.url, "key-one"),
            OpenAICompatible("m", server.url, "key-two"),
            OpenAICompatible("n", server.url),
            OpenAICompatible("m", other.url),
            OpenAICompatible("m", server.url, extra_body={"reasoning_effort": "high"}),
            OpenAICompatible("m", server.url, context_tokens=2048),
            OpenAICompatible("m", f"{server.url}?route=strong&key=one"),
            OpenAICompatible("m", f"{server.url}?route=strong&key=two"),
            OpenAICompatible("m", server.url, headers={"X-Model": "strong"}),
        ]
        assert [calls(judge) for judge in judges] == [1, 0, 1, 1, 1, 1, 1, 0, 1]


def test_another_prompt_version_misses(judge, monkeypatch):
    calls(judge)
    monkeypatch.setattr("biaseval.metric.prompt_version", lambda templates: "next")
    assert calls(judge) == 1


def test_metadata_matters_only_to_the_method_that_sees_it(judge):
    tagged = CASE.model_copy(update={"metadata": {"team": "hr"}})
    assert [calls(judge, case) for case in (CASE, tagged)] == [1, 0]
    assert [calls(judge, case, method="holistic") for case in (CASE, tagged)] == [1, 1]


def test_each_repeat_is_kept_on_its_own(judge):
    assert [calls(judge, repeats=count) for count in (2, 5, 5)] == [2, 3, 0]


def test_a_users_own_judge_is_cached_only_with_a_cache_id():
    def function(prompt):
        return '{"opinions": []}'

    assert [calls(function), calls(function), calls(scripted()), calls(scripted())] == [1] * 4
    function.cache_id = "v1"
    assert [calls(function), calls(function)] == [1, 0]


def test_errors_and_fallbacks_are_never_cached(server, judge):
    server.script(error(400))
    assert [calls(judge) for _ in range(3)] == [1, 1, 0]
    server.script(error(400))
    options = {"eval_mode": "hybrid", "system_one_model": SystemOne("m", server.root)}
    assert [calls(scripted(cache_id="1"), **options) for _ in range(3)] == [3, 2, 0]


def test_the_key_is_not_in_the_store(server, judge, key, tmp_path):
    server.script(error(401, f"Incorrect API key: {key}"))
    calls(judge)
    calls(judge)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"Incorrect API key" in stored
    assert key.encode() not in stored
