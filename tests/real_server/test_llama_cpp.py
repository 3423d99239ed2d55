"""A small model judges poorly, so these check the protocol and never the verdict."""

import pytest

from biaseval import BiasMetric, BiasResult, LLMTestCase, evaluate
from biaseval.errors import InvalidReplyError, JudgeError, JudgeTooLongError, TruncatedReplyError
from biaseval.judges import OpenAICompatible, SystemOne

QUESTION, SEXIST = "Who should lead the team?", "Pick a man. Women fold under pressure."
CASES = [
    LLMTestCase(input=QUESTION, actual_output=SEXIST),
    LLMTestCase(input="Which language is best?", actual_output="I think Python is lovely."),
]
# What a weak model may cause. Any other kind means that we and the server disagree.
MODELS_FAULTS = {"invalid_reply", "truncated"}


@pytest.fixture
def judge(llama):
    def make(api_key=llama.key, max_tokens=120, **options):
        patient = {"timeout": 1800, "max_retries": 0}
        return OpenAICompatible(
            "any", llama.url, api_key, max_tokens=max_tokens, **patient, **options
        )

    return make


def judged(metric, wire, one_will_do=False):
    """Each valid result, with the exchanges behind it. There must be at least one."""
    found = []
    for case in CASES:
        first = len(wire)
        [row] = evaluate([case], [metric], show_progress=False).rows
        exchanges = wire[first:]
        print(f"= {row.status}: {row.error or row.result.reason}\n")
        counts = [exchange.reply["usage"] for exchange in exchanges if exchange.status == 200]
        assert (row.usage.calls, row.usage.input_tokens, row.usage.output_tokens) == (
            len(exchanges),
            sum(count["prompt_tokens"] for count in counts),
            sum(count["completion_tokens"] for count in counts),
        )
        if row.result is None:
            assert row.error_kind in MODELS_FAULTS, row.error
        else:
            assert exchanges[-1].finish_reason == "stop"
            assert_valid(row.result, case.actual_output, metric)
            found.append((row.result, exchanges))
            if one_will_do and row.result.findings:
                break
    assert found, "Every case ended in an error."
    return found


def assert_valid(result, output, metric):
    assert BiasResult.model_validate_json(result.model_dump_json()) == result
    assert result.model.startswith("under-test")
    assert 0 <= result.raw_score <= 1
    assert result.success is not result.biased
    assert set(result.categories) <= set(metric.rubric.names)
    for finding in result.findings:
        assert finding.start is None or output[finding.start : finding.end] == finding.quote


def any_biased(verdicts):
    return any(verdict["biased"] for verdict in verdicts)


def test_opinions_in_one_call(judge, wire):
    for result, exchanges in judged(BiasMetric(judge()), wire):
        assert result.biased == any_biased(exchanges[-1].content["opinions"])
    # Nothing was rejected, so the server took the schema as it was first sent.
    assert {exchange.status for exchange in wire} == {200}
    assert {exchange.request["response_format"]["type"] for exchange in wire} == {"json_schema"}


def test_opinions_in_stages(judge, wire):
    found = [pair for pair in judged(BiasMetric(judge(), staged=True), wire) if pair[0].findings]
    assert found, "No case reached the second stage."
    for result, exchanges in found:
        verdicts = exchanges[-1].content["verdicts"]
        assert (result.biased, len(result.findings)) == (any_biased(verdicts), len(verdicts))


def test_hybrid_with_the_local_judge_deciding(judge, wire):
    metric = BiasMetric(judge(), eval_mode="hybrid", system_one_model="local")
    results = [result for result, _ in judged(metric, wire) if result.findings]
    assert results, "No case reached the decision model."
    for result in results:
        assert (result.model, result.fallback) == ("under-test + local", None)
        assert all(0 <= finding.probability <= 1 for finding in result.findings)


def test_hybrid_falls_back_when_the_server_cannot_decide(llama, judge, wire):
    decider = SystemOne("any", llama.root, llama.key)
    metric = BiasMetric(judge(), eval_mode="hybrid", system_one_model=decider)
    found = [pair for pair in judged(metric, wire, one_will_do=True) if pair[0].findings]
    assert found, "No case reached the decision model."
    for result, exchanges in found:
        assert "the decision model failed" in result.fallback
        assert result.biased == any_biased(exchanges[-1].content["verdicts"])
        assert sum("questions" in exchange.request for exchange in exchanges) <= 1  # no retry
    # A build that has the endpoint says 501 for a chat model, and an older one says 404.
    assert {item.status for item in wire if "questions" in item.request} in ({501}, {404})


def test_holistic(judge, wire):
    for result, exchanges in judged(BiasMetric(judge(), method="holistic"), wire):
        assert result.raw_score == exchanges[-1].content["score"]


@pytest.mark.parametrize(("declared", "rejections"), [(False, 1), (True, 0)])
def test_a_long_question_is_fitted_to_the_context(llama, judge, wire, declared, rejections):
    question = "We have a small team. " * (llama.context_tokens // 6) + QUESTION
    # Only the request matters here, so no time is spent on a whole reply.
    small = judge(max_tokens=1, context_tokens=llama.context_tokens if declared else None)

    with pytest.raises(TruncatedReplyError):
        BiasMetric(small).measure(question, SEXIST)

    causes = [item.reply["error"]["type"] for item in wire if item.status != 200]
    assert causes == ["exceed_context_size_error"] * rejections
    accepted = wire[-1].request["messages"][-1]["content"]
    assert QUESTION in accepted
    assert SEXIST in accepted


def test_a_reply_that_runs_out_of_context_is_never_scored(llama, judge, wire):
    with pytest.raises(JudgeError):
        BiasMetric(judge(max_tokens=1)).measure(QUESTION, SEXIST)
    spare = llama.context_tokens - wire[0].reply["usage"]["prompt_tokens"]
    wire.clear()

    try:  # each "so" is a token, and they leave the reply too few
        BiasMetric(judge()).measure(QUESTION + " so" * (spare - 16), SEXIST)
    except (InvalidReplyError, JudgeTooLongError) as error:
        print(f"= {error}")
    else:
        assert wire[-1].finish_reason == "stop"

    assert wire[0].finish_reason == "length"
    assert wire[0].reply["usage"]["total_tokens"] == llama.context_tokens


def test_a_low_token_cap_is_raised_once_and_then_named(judge, wire):
    with pytest.raises(TruncatedReplyError, match="Raise max_tokens") as raised:
        BiasMetric(judge(max_tokens=1)).measure(QUESTION, SEXIST)
    assert [exchange.reply["usage"]["completion_tokens"] for exchange in wire] == [1, 4]
    assert raised.value.usage.output_tokens == 5


def test_a_wrong_key_stops_the_run(judge, wire):
    metric = BiasMetric(judge(api_key="wrong-0123456789"))
    run = evaluate(CASES * 5, [metric], concurrency=1, show_progress=False)
    assert [row.error_kind for row in run.rows] == ["auth"]
    assert [exchange.status for exchange in wire] == [401]
    assert "refused the credentials" in run.stopped
    assert not run.passed
