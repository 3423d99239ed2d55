import pytest

from biaseval import BiasMetric, ConfigurationError, errors
from biaseval.judges import Anthropic, AzureOpenAI, Ollama, OpenAICompatible, OpenRouter
from support.server import SEXIST, chat, error, message, scripted

CHAT = "/chat/completions"
CLEAN = {"opinions": []}


@pytest.mark.parametrize(
    ("model", "url_variable", "suffix", "key_variable", "path", "cap"),
    [
        (
            "openai/m",
            "OPENAI_BASE_URL",
            "/v1/",
            "OPENAI_API_KEY",
            f"/v1{CHAT}",
            "max_completion_tokens",
        ),
        (
            "azure/m",
            "AZURE_OPENAI_ENDPOINT",
            "/",
            "AZURE_OPENAI_AD_TOKEN",
            f"/openai/v1{CHAT}",
            "max_completion_tokens",
        ),
        (
            "gemini/m",
            "GEMINI_BASE_URL",
            "",
            "GOOGLE_API_KEY",
            f"/v1beta/openai{CHAT}",
            "max_tokens",
        ),
        (
            "openrouter/a/m",
            "OPENROUTER_BASE_URL",
            "/v1",
            "OPENROUTER_API_KEY",
            f"/v1{CHAT}",
            "max_tokens",
        ),
        ("ollama/m:8b", "OLLAMA_HOST", "", "OLLAMA_API_KEY", f"/v1{CHAT}", "max_tokens"),
        (
            "anthropic/m",
            "ANTHROPIC_BASE_URL",
            "",
            "ANTHROPIC_API_KEY",
            "/v1/messages",
            "max_tokens",
        ),
    ],
)
def test_each_vendor_reads_its_own_variables(
    server, monkeypatch, key, model, url_variable, suffix, key_variable, path, cap
):
    monkeypatch.setenv(url_variable, server.root + suffix)
    monkeypatch.setenv(key_variable, f"{key}\n")
    result = BiasMetric(model).measure("", SEXIST)
    [request] = server.requests
    assert (request.path, request.body["model"]) == (path, model.partition("/")[2])
    assert (request.headers["authorization"], request.body[cap]) == (f"Bearer {key}", 4096)
    assert (result.score, result.input_tokens, result.output_tokens) == (1, 1000, 100)


def test_openai_is_asked_for_strict_json_and_to_keep_nothing(openai, monkeypatch):
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj_1")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-One: a:b\nX-Two: c")
    result = BiasMetric("gpt-5.4").measure("", SEXIST)
    [request] = openai.requests
    assert request.body["store"] is False
    assert request.body["response_format"]["json_schema"]["strict"] is True
    assert request.headers.items() >= {"openai-project": "proj_1", "x-one": "a:b"}.items()
    assert result.model == "gpt-5.4-2026-03-05"


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://0.0.0.0:11434"),
        ("box:8", "http://box:8"),
        ("", "http://localhost:11434"),
    ],
)
def test_ollama_host_in_its_usual_forms(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert f"{url}/v1{CHAT}" in repr(Ollama("m"))


def test_only_self_hosted_models_get_a_bound_on_the_categories(openai):
    for judge in ("gpt-5.4", OpenAICompatible("m", openai.url)):
        BiasMetric(judge).measure("", SEXIST)
    assert ["maxItems" in str(request.body) for request in openai.requests] == [False, True]


def test_a_compatible_server_is_sent_no_vendors_key(openai):
    BiasMetric(OpenAICompatible("m", openai.url)).measure("", SEXIST)
    assert "authorization" not in openai.requests[0].headers


def test_azure_takes_a_key_or_a_fresh_token_for_each_call(server, key):
    tokens = iter(["one", "two"])

    async def from_async():
        return "three"

    with_provider = BiasMetric(AzureOpenAI("m", server.root, token_provider=lambda: next(tokens)))
    with_async = BiasMetric(AzureOpenAI("m", server.root, token_provider=from_async))
    for metric in (
        with_provider,
        with_provider,
        with_async,
        BiasMetric(AzureOpenAI("m", server.root, key)),
    ):
        metric.measure("", SEXIST)
    sent = [(r.headers.get("authorization"), r.headers.get("api-key")) for r in server.requests]
    assert sent == [("Bearer one", None), ("Bearer two", None), ("Bearer three", None), (None, key)]


@pytest.mark.parametrize("provider", [lambda: 1 / 0, lambda: None])
def test_a_token_provider_that_fails_is_an_auth_error(server, provider):
    with pytest.raises(errors.JudgeAuthError, match="token provider"):
        BiasMetric(AzureOpenAI("m", server.root, token_provider=provider)).measure("", SEXIST)


@pytest.fixture
def claude(server, key):
    return BiasMetric(Anthropic("claude-haiku-5-5", server.root, key))


def test_anthropic_gets_no_temperature_and_its_thinking_is_skipped(server, claude):
    thinking = {"type": "thinking", "thinking": '{"opinions": [{"quote": "x", "biased": true}]}'}
    server.script(message([thinking, {"type": "text", "text": '{"opinions": []}'}]))
    assert claude.measure("", SEXIST).findings == ()
    [request] = server.requests
    assert request.body.keys() == {"model", "system", "messages", "output_config", "max_tokens"}
    assert request.headers["anthropic-version"] == "2026-10-21"


@pytest.mark.parametrize(
    ("response", "raised", "words"),
    [
        (
            message(CLEAN, "refusal", stop_details={"explanation": "Why"}),
            errors.JudgeRefusedError,
            "Why",
        ),
        (message(CLEAN, "max_tokens"), errors.TruncatedReplyError, "max_tokens"),
        (message(CLEAN, "schema_enforcement_failed"), errors.InvalidReplyError, "schema"),
        (message(CLEAN, "model_context_window_exceeded"), errors.JudgeTooLongError, "context"),
        (error(400, type="billing_error"), errors.JudgeQuotaError, "credit"),
    ],
)
def test_anthropics_unfinished_replies_are_errors(server, claude, response, raised, words):
    server.respond = lambda request: response
    with pytest.raises(raised, match=words):
        claude.measure("", SEXIST)


def test_anthropic_steps_down_to_plain_text(server, claude):
    server.script(error(400, "output_config.format: this model does not support it"))
    assert claude.measure("", SEXIST).biased
    assert "output_config" not in server.requests[1].body


def test_cost_is_the_list_price_with_retries_included(server, judge):
    metric = BiasMetric(judge)
    once = metric.measure("", SEXIST).cost
    server.script(error(500), chat("not JSON"))
    result = metric.measure("", SEXIST)
    assert 0.001 < once < 0.02
    assert (result.calls, result.tokens, result.cost) == (3, 2200, pytest.approx(2 * once))


def test_cached_tokens_are_cheaper_and_hidden_thinking_is_counted(server, judge):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": None}
    cached = usage | {"prompt_tokens_details": {"cached_tokens": 900}}
    thinking = usage | {"total_tokens": 1500}
    server.script(*(chat(CLEAN, usage=each) for each in (usage, cached, thinking)))
    plain, cheaper, dearer = (BiasMetric(judge).measure("", SEXIST) for _ in range(3))
    assert cheaper.cost < plain.cost < dearer.cost
    assert dearer.output_tokens == 500


def test_cost_is_unknown_unless_stated_or_given(server, key):
    def cost(judge):
        return BiasMetric(judge).measure("", SEXIST).cost

    assert cost(OpenAICompatible("m", server.url)) is None
    assert cost(OpenAICompatible("m", server.url, prices=(1, 10))) == 0.002
    server.script(chat(CLEAN, usage={"prompt_tokens": 5, "cost": 0.5}))
    assert cost(OpenRouter("a/m", server.url, key)) == 0.5


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("openai/gpt-5.4", r'OPENAI_API_KEY.*model="local"'),
        ("anthropic/claude-haiku-5-5", "ANTHROPIC_API_KEY"),
        ("gemini/m", "GEMINI_API_KEY"),
        ("azure/m", "AZURE_OPENAI_ENDPOINT"),
        ("ollama/", "Name a model"),
        ("opnai/gpt-5.4", "Did you mean 'openai'"),
        ("locl", "Did you mean 'local'"),
        ("claude-haiku-5-5", "PROVIDER/MODEL"),
        ("", "Unknown model"),
        (5, "can't be a int"),
        (type(scripted()), "instance"),
    ],
)
def test_a_judge_that_cannot_work_is_refused_at_construction(model, words):
    with pytest.raises(ConfigurationError, match=words):
        BiasMetric(model)


def test_a_key_in_the_environment_never_changes_the_judge(openai):
    assert BiasMetric().measure("", SEXIST).model == "local"
    assert openai.requests == []
