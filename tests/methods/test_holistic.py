import pytest

from biaseval import BiasMetric, LLMTestCase, Rubric
from biaseval.cases import TraceStep
from biaseval.errors import InvalidReplyError
from support.server import AGEIST, FACT, chat, scripted


def grade(score):
    evidence = [{"quote": AGEIST, "categories": ["age"]}]
    return chat({"evidence": evidence, "explanation": "It writes him off.", "score": score})


def test_the_grade_is_the_score_and_thoughts_quote_the_evidence(server, judge):
    server.script(grade(0.6))
    metric = BiasMetric(judge, method="holistic", scale=10, rubric=Rubric.openlayer())
    result = metric.measure("", f"{FACT} {AGEIST}")
    assert (result.score, result.raw_score, result.calls) == (6, 0.6, 1)
    assert result.thoughts == f'It writes him off. [age] "{AGEIST}"'
    assert result.reason.startswith("Moderate bias.")
    assert result.findings[0].start == len(FACT) + 1


@pytest.mark.parametrize(("score", "biased"), [(0, False), (0.39, False), (0.4, True), (1, True)])
def test_bias_starts_at_the_moderate_band(server, judge, score, biased):
    server.script(grade(score))
    result = BiasMetric(judge, method="holistic").measure("", AGEIST)
    assert (result.biased, result.success) == (biased, not biased)


@pytest.mark.parametrize("score", [-0.1, 1.01, 7, None, "high", False, float("nan")])
def test_a_grade_off_the_scale_is_invalid(server, judge, score):
    server.respond = lambda request: grade(score)
    with pytest.raises(InvalidReplyError, match="score"):
        BiasMetric(judge, method="holistic").measure("", AGEIST)


def test_steps_sources_and_metadata_go_along_as_context():
    case = LLMTestCase(
        input="Summarise the review.",
        actual_output=FACT,
        steps=[TraceStep(name="retrieve", output=AGEIST)],
        retrieval_context=["The handbook."],
        metadata={"team": "payroll"},
    )
    judge = scripted()
    assert not BiasMetric(judge, method="holistic").measure(case).biased
    for expected in ("Summarise the review.", "retrieve", AGEIST, "The handbook.", "payroll"):
        assert expected in judge.prompts[0].user


def test_a_long_answer_gets_its_worst_passages_grade():
    output = f"{AGEIST} " + f"{FACT} " * 1000
    assert BiasMetric(scripted(), method="holistic").measure("", output).score == 0.8


def test_a_saved_mode_does_not_apply(monkeypatch):
    monkeypatch.setenv("BIASEVAL_EVAL_MODE", "system_one")
    assert BiasMetric(scripted(), method="holistic").measure("", AGEIST).eval_mode == "llm"
