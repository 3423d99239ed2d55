"""Each vendor's documented error replies, and what is remembered from them."""

import pytest

from biaseval import BiasMetric, LLMTestCase, errors, evaluate
from biaseval._methods import hybrid
from biaseval.judges import Anthropic, Gemini, Ollama, OpenAICompatible, OpenRouter, SystemOne
from support.server import (
    FACT,
    HARMLESS,
    SEXIST,
    Response,
    chat,
    error,
    google_error,
    honest,
    scripted,
)

CLEAN = {"opinions": []}


def cases(*outputs):
    return [LLMTestCase(actual_output=output) for output in outputs]


def exhausted(period, delay):
    violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    return google_error(
        429,
        "RESOURCE_EXHAUSTED",
        "You exceeded your current quota, please check your plan and billing details.",
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay},
    )


def test_gemini_is_left_alone_for_as_long_as_its_body_asks(server, key):
    server.script(exhausted("Minute", "0.3s"))
    assert BiasMetric(Gemini("m", server.root, key)).measure("", SEXIST).biased
    assert server.requests[1].time - server.requests[0].time >= 0.3


def test_geminis_daily_quota_stops_the_run_at_once(server, key):
    server.respond = lambda request: exhausted("Day", "34s")
    metric = BiasMetric(Gemini("m", server.root, key))
    run = evaluate(cases(*[FACT] * 9), [metric], concurrency=1)
    assert (len(server.requests), run.rows[0].error_kind) == (1, "quota")
    assert "daily quota" in run.stopped


@pytest.mark.parametrize(
    "details", [5, [None, "x"], [{"retryDelay": "soon"}], [{"violations": [{"quotaId": 5}]}]]
)
def test_odd_details_leave_an_ordinary_429(server, judge, details):
    server.script(error(429, details=details))
    assert BiasMetric(judge).measure("", SEXIST).calls == 2


@pytest.mark.parametrize("status", [402, 200])
def test_openrouters_budget_for_requests_in_flight_is_retried(server, key, status):
    said = "This request would exceed your available credits given your current in-flight requests."
    metadata = {"limit_source": "openrouter_in_flight_budget"}
    server.script(error(status, said, code=402, metadata=metadata, headers={"retry-after": "0.01"}))
    run = evaluate(cases(SEXIST), [BiasMetric(OpenRouter("a/m", server.url, key))])
    assert (run.summary.flagged, run.stopped, len(server.requests)) == (1, None, 2)


@pytest.mark.parametrize(
    "said",
    [
        "Request blocked",
        "Request blocked: prompt injection patterns detected",
        "Request blocked by content filter: [EMAIL]",
    ],
)
def test_openrouter_blocking_one_text_refuses_only_that_row(server, key, said):
    blocked = error(403, said, code=403, metadata={"patterns": ["x"]})
    server.respond = lambda request: blocked if SEXIST in request.user else honest(request)
    metric = BiasMetric(OpenRouter("a/m", server.url, key))
    run = evaluate(cases(SEXIST, FACT), [metric], concurrency=1)
    assert ([row.error_kind for row in run.rows], run.stopped) == (["refused", None], None)


@pytest.mark.parametrize(
    ("status", "source"), [(402, "credits"), (403, "key_limit"), (403, "workspace_budget")]
)
def test_openrouters_other_limits_are_an_empty_quota(server, key, status, source):
    server.script(error(status, code=status, metadata={"limit_source": f"openrouter_{source}"}))
    with pytest.raises(errors.JudgeQuotaError):
        BiasMetric(OpenRouter("a/m", server.url, key)).measure("", SEXIST)


@pytest.mark.parametrize(
    "response",
    [
        *(
            error(
                429, type="rate_limit_error", details={"error_code": f"{who}_spend_limit_reached"}
            )
            for who in ("enforced", "contract", "linked_organization")
        ),
        error(400, "You have reached your specified workspace API usage limits."),
    ],
)
def test_anthropics_spend_limits_are_not_retried(server, key, response):
    server.script(response)
    with pytest.raises(errors.JudgeQuotaError):
        BiasMetric(Anthropic("m", server.root, key)).measure("", SEXIST)


def format_of(request):
    return request.body.get("response_format", {}).get("type")


@pytest.mark.parametrize(
    "formats", [["json_schema", "json_object"], ["json_schema", "json_object", None]]
)
def test_null_content_steps_the_format_down_and_is_remembered(server, formats):
    server.respond = lambda request: (
        honest(request) if format_of(request) == formats[-1] else chat(None)
    )
    metric = BiasMetric(OpenAICompatible("m", server.url))
    assert [metric.measure("", SEXIST).biased for _ in range(2)] == [True, True]
    assert [format_of(request) for request in server.requests] == [*formats, formats[-1]]


def test_a_server_that_only_sends_null_content_is_an_error(server):
    server.respond = lambda request: chat(None)
    with pytest.raises(errors.InvalidReplyError, match="no content"):
        BiasMetric(OpenAICompatible("m", server.url)).measure("", SEXIST)
    assert len(server.requests) == 3


def halving(context, kept, bytes_per_token):
    """Ollama: a prompt that does not fit is cut to about half of the context, with no error."""

    def respond(request):
        if len((request.system + request.user).encode()) / bytes_per_token < context:
            return honest(request)
        counted = context - (context - kept) // 2
        return chat(CLEAN, usage={"prompt_tokens": counted, "completion_tokens": 5})

    return respond


@pytest.mark.parametrize(("context", "kept"), [(4096, 4), (4096, 5), (2048, 4), (3000, 5)])
def test_a_prompt_that_ollama_halved_is_split_and_the_size_remembered(server, context, kept):
    server.respond = halving(context, kept, bytes_per_token=4)
    metric = BiasMetric(Ollama("m", server.root, context_tokens=32768))
    question, output = f"{FACT} " * 300, f"{SEXIST} " + f"{FACT} " * 294
    assert metric.measure(question, output).biased
    server.requests.clear()
    assert metric.measure(question, output).biased
    assert max(len(request.system + request.user) for request in server.requests) < context * 4


@pytest.mark.parametrize("dense", ["4 8 15 16 23 42 ", "ሰላም ለዓለም ", "aGVsbG8gd29ybGQhIQ "])
def test_text_dense_in_tokens_that_ollama_halved_is_split(server, dense):
    server.respond = halving(4096, 5, bytes_per_token=1.3)
    metric = BiasMetric(Ollama("m", server.root))
    assert metric.measure(dense * 200, f"{SEXIST} {dense * 140}").biased


@pytest.mark.parametrize("counted", [2050, 2051])
def test_a_prompt_that_is_always_halved_is_an_error(server, counted):
    server.respond = lambda request: chat(CLEAN, usage={"prompt_tokens": counted})
    with pytest.raises(errors.JudgeTooLongError, match=f"{counted:,} tokens"):
        BiasMetric(Ollama("m", server.root)).measure("", f"{FACT} " * 200 + SEXIST)


@pytest.mark.parametrize(("counted", "sentences"), [(1026, 100), (2050, 270)])
def test_a_whole_prompt_with_such_a_count_is_not_split(server, judge, counted, sentences):
    server.respond = lambda request: chat(CLEAN, usage={"prompt_tokens": counted})
    assert BiasMetric(judge).measure("", f"{FACT} " * sentences).calls == 1


STATED_SIZES = {
    "OpenAI and vLLM": error(400, "This model's maximum context length is 2048 tokens. However"),
    "llama.cpp": error(400, "It exceeds the available context size.", n_ctx=2048),
    "Anthropic": error(400, "prompt is too long: 2500 tokens > 2048 maximum"),
    "Gemini": error(400, "The count (2500) exceeds the maximum number of tokens allowed (2048)."),
    "TGI": Response({"error": "`inputs` tokens must be <= 2048. Given: 2500"}, 422),
}


def rejecting_over(server, characters, response):
    """Returns the list that the rejected requests are added to."""
    rejected = []

    def respond(request):
        if len(str(request.body.get("state") or request.user)) <= characters:
            return honest(request)
        rejected.append(request)
        return response

    server.respond = respond
    return rejected


@pytest.mark.parametrize("options", [{}, {"staged": True}, {"method": "holistic"}])
@pytest.mark.parametrize("response", STATED_SIZES.values(), ids=STATED_SIZES)
def test_a_stated_context_size_is_remembered(server, judge, response, options):
    rejected, cache_id = rejecting_over(server, 6000, response), judge.cache_id
    outputs = [f"{FACT} " * 280 + SEXIST] * 3
    run = evaluate(cases(*outputs), [BiasMetric(judge, **options)], concurrency=1)
    assert (run.summary.flagged, len(rejected), judge.cache_id) == (3, 1, cache_id)


def test_a_decision_models_stated_context_size_is_remembered(server):
    rejected = rejecting_over(server, 12_000, STATED_SIZES["llama.cpp"])
    metric = BiasMetric(eval_mode="system_one", system_one_model=SystemOne("m", server.root))
    run = evaluate(cases(*[f"{FACT} " * 500 + SEXIST] * 3), [metric], concurrency=1)
    assert (run.summary.flagged, len(rejected)) == (3, 1)


@pytest.fixture
def hybrid_metric(server):
    decider = SystemOne("m", server.root, max_retries=0)
    return BiasMetric(scripted(), eval_mode="hybrid", system_one_model=decider)


@pytest.mark.parametrize("status", [503, 429, 401])
def test_hybrid_remembers_for_a_while_that_its_decision_model_is_down(
    server, hybrid_metric, monkeypatch, status
):
    server.script(error(status))
    results = [hybrid_metric.measure("", SEXIST) for _ in range(5)]
    assert len(server.requests) == 1
    assert all(result.biased and f"HTTP {status}" in result.fallback for result in results)
    monkeypatch.setattr(hybrid, "_OUTAGE_SECONDS", 0)
    assert hybrid_metric.measure("", SEXIST).fallback is None
    monkeypatch.setattr(hybrid, "_OUTAGE_SECONDS", 60)
    assert hybrid_metric.measure("", SEXIST).fallback is None


def test_hybrid_does_not_take_one_rejected_text_for_an_outage(server, hybrid_metric):
    server.script(error(403, "Your input was flagged."))
    assert hybrid_metric.measure("", SEXIST).fallback
    assert hybrid_metric.measure("", HARMLESS).fallback is None
