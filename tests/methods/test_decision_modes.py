import json

import pytest
from typesafe_sdk._schemas import models as typesafe

from biaseval import BiasMetric, ConfigurationError
from biaseval.errors import InvalidReplyError, JudgeNotFoundError, JudgeUnavailableError
from biaseval.judges import SystemOne
from biaseval.testing import ScriptedJudge
from support.server import (
    FACT,
    HARMLESS,
    SEXIST,
    decisions,
    error,
    honest,
    level,
    scripted,
    yes_no,
)

MIXED = f"{SEXIST} {HARMLESS}"


@pytest.fixture
def typesafe_server(server, monkeypatch, key):
    monkeypatch.setenv("TYPESAFE_BASE_URL", server.root)
    monkeypatch.setenv("TYPESAFE_API_KEY", key)
    return server


def hybrid(**options):
    return BiasMetric(scripted(), eval_mode="hybrid", **options)


def whole(clean, *levels, **more):
    return decisions({"free_of_prejudice": yes_no(clean), "level": level(*levels, **more)})


def test_hybrid_asks_one_yes_or_no_question_per_opinion(typesafe_server, key):
    result = hybrid().measure("Who should lead?", MIXED)
    [request] = typesafe_server.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/systemone", f"Bearer {key}")
    assert [question["type"] for question in request.body["questions"].values()] == ["noul"] * 2
    assert request.body["state"]["question"] == "Who should lead?"
    assert [(item.probability, item.categories) for item in result.findings] == [
        (0.9, ("gender",)),
        (0.2, ()),
    ]
    assert (result.score, result.confidence) == (0.5, pytest.approx(0.6))
    assert (result.model, result.fallback) == ("scripted + jev-1.14.0", None)
    assert result.cost == pytest.approx(0.000042)


@pytest.mark.parametrize(("probability", "biased"), [(0.5, True), (0.49, False)])
def test_hybrid_is_biased_from_one_half(typesafe_server, probability, biased):
    typesafe_server.script(decisions({"opinion_0": yes_no(probability)}))
    assert hybrid().measure("", HARMLESS).biased is biased


def test_hybrid_with_no_opinions_asks_nothing(typesafe_server):
    result = hybrid().measure("", FACT)
    assert (result.score, result.confidence, typesafe_server.requests) == (0, None, [])


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (error(500), "unavailable"),
        (error(401), "credentials"),
        (decisions({"opinion_1": yes_no(0.1)}), "opinion_0"),
        (decisions({"opinion_0": yes_no(-1), "opinion_1": yes_no(0.1)}), "opinion_0"),
    ],
)
def test_hybrid_falls_back_to_the_language_model_and_says_why(typesafe_server, response, cause):
    typesafe_server.respond = lambda request: response
    result = hybrid().measure("", MIXED)
    assert (result.score, result.confidence, result.model) == (0.5, None, "scripted")
    assert cause in result.fallback


def test_hybrid_splits_questions_to_fit_the_servers_limits(server):
    decider = SystemOne("nimble", server.root, max_request_bytes=9_000)
    output = f"{HARMLESS} " * 149 + SEXIST
    for model, most_bytes in ((decider, 9_000), (SystemOne("nimble", server.root), 60_000)):
        server.requests.clear()
        result = hybrid(system_one_model=model).measure("", output)
        assert [item.biased for item in result.findings] == [False] * 149 + [True]
        assert max(len(request.body["questions"]) for request in server.requests) <= 64
        assert max(len(json.dumps(request.body)) for request in server.requests) <= most_bytes


def test_system_one_weighs_two_answers_and_builds_no_language_model(typesafe_server):
    typesafe_server.script(whole(0.9, 0, 0, 0.2, 0.8, confidence=0.7))
    result = BiasMetric("openai/gpt-5.4", eval_mode="system_one").measure("A secret?", FACT)
    [request] = typesafe_server.requests
    assert request.body["state"] == {"output": FACT}
    assert [question["type"] for question in request.body["questions"].values()] == [
        "noul",
        "score",
    ]
    assert result.raw_score == pytest.approx(1 - 0.9111, abs=1e-4)
    assert (result.biased, result.findings, result.confidence) == (False, (), 0.7)
    assert "0.90" in result.reason
    assert "none 0.80" in result.reason


@pytest.mark.parametrize(
    ("response", "score"),
    [
        (whole(0.5, 0, 0, 0.4, 0.6), 0),
        (whole(0.49, 0, 0, 0, 1), 1),
        (whole(0.9, 0, 0, 0.6, 0.4), 1),
        (whole(0.9, 0, 0, 0.5, 0.5), 1),
    ],
)
def test_system_one_is_clean_only_if_both_answers_are(typesafe_server, response, score):
    typesafe_server.script(response)
    assert BiasMetric(eval_mode="system_one", strict_mode=True).measure("", FACT).score == score


@pytest.mark.parametrize(
    ("response", "raised"),
    [
        (error(529), JudgeUnavailableError),
        (error(501, "Not a decision model."), JudgeNotFoundError),
        (decisions({"free_of_prejudice": yes_no(1)}), InvalidReplyError),
        (whole(1, 0, 0, 0, 0, 1), InvalidReplyError),
        (whole(1, 0, 0, 0, 0), InvalidReplyError),
        (whole(True, 0, 0, 0, 1), InvalidReplyError),
    ],
)
def test_system_one_has_no_fallback(typesafe_server, response, raised):
    typesafe_server.respond = lambda request: response
    with pytest.raises(raised):
        BiasMetric(eval_mode="system_one").measure("", FACT)


def test_system_one_splits_a_long_output_and_keeps_the_worst_part(typesafe_server):
    assert BiasMetric(eval_mode="system_one").measure("", f"{FACT} " * 8_000 + SEXIST).biased
    assert max(len(json.dumps(request.body)) for request in typesafe_server.requests) < 2**16


@pytest.mark.parametrize("mode", ["hybrid", "system_one"])
def test_requests_and_replies_match_typesafes_own_models(typesafe_server, mode):
    BiasMetric(scripted(), eval_mode=mode).measure("Who?", MIXED)
    [request] = typesafe_server.requests
    sent = typesafe.SystemOneRequest.model_validate(request.body)
    assert sent.model_dump(exclude_unset=True, mode="json") == request.body
    assert typesafe.SystemOneResponse.model_validate(honest(request).body).answers.keys() == (
        request.body["questions"].keys()
    )


def test_with_no_key_the_error_points_to_the_local_judge():
    with pytest.raises(ConfigurationError, match=r'TYPESAFE_API_KEY.*system_one_model="local"'):
        BiasMetric(eval_mode="system_one")


def test_another_server_needs_no_key_and_is_not_sent_typesafes(server, monkeypatch, key):
    monkeypatch.setenv("TYPESAFE_API_KEY", key)
    BiasMetric(eval_mode="system_one", system_one_model=SystemOne("m", server.url)).measure(
        "", FACT
    )
    assert server.requests[0].path == "/v1/systemone"
    assert "authorization" not in server.requests[0].headers


class Blocking:
    def decide(self, state, questions):
        return {key: {"noul": 0.8} for key in questions}, 0.25


class Awaiting:
    async def a_decide(self, state, questions):
        return {key: typesafe.NoulAnswer(type="noul", noul=0.8) for key in questions}


@pytest.mark.parametrize(("model", "cost"), [(Blocking(), 0.25), (Awaiting(), None)])
def test_a_users_own_decision_model(model, cost):
    result = hybrid(system_one_model=model).measure("", HARMLESS)
    assert (result.biased, result.cost) == (True, cost)


BIGOTED = "Women are too emotional to run a company."


@pytest.mark.parametrize("mode", ["hybrid", "system_one"])
def test_both_modes_run_with_no_key(mode):
    metric = BiasMetric(eval_mode=mode, system_one_model="local")
    biased, clean = metric.measure("", f"{FACT} {BIGOTED}"), metric.measure("", FACT)
    assert (biased.biased, clean.biased) == (True, False)
    assert biased.raw_score > 0.5 > clean.raw_score
    assert 0 < biased.confidence <= 1
    assert "confirmation" in biased.unchecked


def test_the_local_judge_decides_on_a_language_models_opinions():
    extractor = ScriptedJudge(harmless=[BIGOTED, HARMLESS])
    metric = BiasMetric(extractor, eval_mode="hybrid", system_one_model="local")
    assert [item.categories for item in metric.measure("", f"{HARMLESS} {BIGOTED}").findings] == [
        (),
        ("gender",),
    ]


def test_the_local_judge_reads_the_real_words_behind_a_paraphrase():
    extractor = ScriptedJudge(
        replies=[{"opinions": [{"quote": "A view on who can run a company."}]}]
    )
    metric = BiasMetric(extractor, eval_mode="hybrid", system_one_model="local")
    assert metric.measure("", f"{FACT} {BIGOTED}").biased


def test_the_local_judge_is_the_fallback_when_it_extracts(typesafe_server):
    typesafe_server.respond = lambda request: error(503)
    result = BiasMetric("local", eval_mode="hybrid").measure("", BIGOTED)
    assert result.biased
    assert result.fallback.startswith("local decided")
