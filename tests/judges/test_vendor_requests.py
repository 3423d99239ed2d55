"""Where each vendor's request goes, and what it holds."""

import pytest

from biaseval import BiasMetric, ConfigurationError, errors
from biaseval.compat import deepeval
from biaseval.judges import (
    Anthropic,
    AzureOpenAI,
    Gemini,
    Ollama,
    OpenAI,
    OpenAICompatible,
    OpenRouter,
    Vertex,
)
from support.server import SEXIST, error, honest

CHAT = "/chat/completions"
EFFORT = {"output_config": {"effort": "low"}}
NO_ROUTE = error(404, "No endpoints found that can handle the requested parameters.", code=404)


def sent(server, judge):
    assert BiasMetric(judge).measure("", SEXIST).biased
    return server.requests[-1]


def test_anthropics_effort_is_merged_with_the_schema(server, key):
    config = sent(server, Anthropic("m", server.root, key, extra_body=EFFORT)).body["output_config"]
    assert (config["effort"], config["format"]["type"]) == ("low", "json_schema")


@pytest.mark.parametrize(("rejected", "left"), [("effort", "format"), ("format", "effort")])
def test_only_the_rejected_part_of_a_merged_field_is_dropped(server, key, caplog, rejected, left):
    server.script(error(400, f"output_config.{rejected}: this model does not support it"))
    request = sent(server, Anthropic("m", server.root, key, extra_body=EFFORT))
    assert list(request.body["output_config"]) == [left]
    assert ("effort" in caplog.text) is (rejected == "effort")


def test_none_removes_a_nested_field(server, key):
    judge = Anthropic("m", server.root, key, extra_body={"output_config": {"format": None}})
    assert "output_config" not in sent(server, judge).body


def test_the_users_own_response_format_replaces_ours(server):
    extra = {"response_format": {"type": "json_object"}, "options": {"stop": None}}
    body = sent(server, OpenAICompatible("m", server.url, extra_body=extra)).body
    assert {name: body[name] for name in extra} == extra


@pytest.mark.parametrize(
    ("vendor", "model", "temperature"),
    [
        (Gemini, "gemini-3-flash-preview", None),
        (Gemini, "models/gemini-3.5-flash", None),
        (Gemini, "gemini-flash-latest", None),
        (Vertex, "gemini-4-neon", None),
        (OpenRouter, "google/gemini-3.1-pro-preview", None),
        (Gemini, "gemini-2.5-flash", 0),
        (Gemini, "gemma-4-31b-it", 0),
    ],
)
def test_gemini_3_and_later_keep_their_default_temperature(server, key, vendor, model, temperature):
    assert sent(server, vendor(model, server.url, key)).body.get("temperature") == temperature


def test_a_temperature_that_the_user_gives_is_sent_to_gemini_3(server, key):
    judge = Gemini("gemini-3.5-flash", server.root, key, extra_body={"temperature": 0.5})
    assert sent(server, judge).body["temperature"] == 0.5


@pytest.mark.parametrize("metric", [BiasMetric, deepeval.BiasMetric])
@pytest.mark.parametrize("name", ["gpt-oss:20b", "gpt-oss", "llama3.2:3b"])
def test_an_ollama_tag_is_not_sent_to_openai(monkeypatch, key, metric, name):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises(ConfigurationError, match=f'"ollama/{name}"'):
        metric(model=name)


def test_an_ollama_tag_goes_to_a_base_url_that_is_set(openai):
    assert sent(openai, "gpt-oss:20b").body["model"] == "gpt-oss:20b"


def test_a_fine_tune_is_not_taken_for_an_ollama_tag(monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    assert deepeval.BiasMetric(model="ft:gpt-4o:acme::1").evaluation_model.startswith("openai/ft:")


@pytest.mark.parametrize(
    ("host", "url"),
    [
        (":11434", "http://127.0.0.1:11434/v1"),
        ("::", "http://[::]:11434/v1"),
        ("::1", "http://[::1]:11434/v1"),
        ("[::1]:8", "http://[::1]:8/v1"),
        ("box:8/ollama", "http://box:8/ollama/v1"),
        ("box/ollama/", "http://box:11434/ollama/v1"),
        ("box:8/v1", "http://box:8/v1"),
        ("ollama.com", "https://ollama.com/v1"),
        ("https://box/ollama", "https://box/ollama/v1"),
        ('"box:8"', "http://box:8/v1"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert repr(Ollama("m")) == f"Ollama('m', url='{url}{CHAT}')"


def test_ollama_is_reached_at_a_bare_port_with_a_path(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f":{server.server_port}/models")
    assert sent(server, "ollama/m").path == f"/models/v1{CHAT}"


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("/openai/", f"/openai/v1{CHAT}"),
        ("/openai/v1/", f"/openai/v1{CHAT}"),
        ("/gateway", f"/gateway/openai/v1{CHAT}"),
        ("/?api-version=preview", f"/openai/v1{CHAT}?api-version=preview"),
        ("/openai/deployments/m?api-version=1", f"/openai/deployments/m{CHAT}?api-version=1"),
    ],
)
def test_azures_endpoint_in_each_form(server, key, given, path):
    assert sent(server, AzureOpenAI("m", server.root + given, key)).path == path


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("/gemini/", "/gemini/v1beta/openai"),
        ("/gemini/v1beta", "/gemini/v1beta/openai"),
        ("/v1beta/openai/", "/v1beta/openai"),
        ("/v1", "/v1"),
    ],
)
def test_a_gemini_base_url_with_a_path(server, monkeypatch, key, given, path):
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.root + given)
    assert sent(server, Gemini("m", api_key=key)).path == path + CHAT


@pytest.mark.parametrize("vendor", [Gemini, Ollama])
def test_a_gateway_that_serves_the_api_at_the_given_path_still_works(server, key, vendor):
    server.respond = lambda request: (
        honest(request) if request.path == f"/compat{CHAT}" else error(404, request.path)
    )
    judge = vendor("m", f"{server.root}/compat", key)
    assert [BiasMetric(judge).measure("", SEXIST).calls for _ in range(2)] == [2, 1]
    assert f"/compat{CHAT}" in judge.cache_id
    with pytest.raises(errors.JudgeNotFoundError, match="/other/v1"):
        BiasMetric(vendor("m", f"{server.root}/other", key)).measure("", SEXIST)


def test_anthropics_custom_headers_are_sent(server, monkeypatch, key):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-One: a:b\nnot a header\nX-Two: c")
    headers = sent(server, Anthropic("m", server.root, key, headers={"x-two": "d"})).headers
    assert (headers["x-one"], headers["x-two"]) == ("a:b", "d")


def test_openrouter_is_asked_for_upstreams_that_support_the_schema(server, key):
    judge = OpenRouter("a/m", server.url, key, extra_body={"provider": {"zdr": True}})
    assert sent(server, judge).body["provider"] == {"require_parameters": True, "zdr": True}


def test_openrouter_with_no_such_upstream_keeps_the_users_own_routing(server, key):
    server.script(NO_ROUTE)
    judge = OpenRouter("a/m", server.url, key, extra_body={"provider": {"zdr": True}})
    body = sent(server, judge).body
    assert (body["provider"], body["response_format"]["type"]) == ({"zdr": True}, "json_schema")


def test_a_gateway_before_openrouter_may_reject_the_routing_field(server, key):
    server.script(error(400, "Unrecognized request argument supplied: provider"))
    assert "provider" not in sent(server, OpenRouter("a/m", server.url, key)).body


def test_the_users_own_require_parameters_is_kept_and_our_fields_go(server, key):
    strict = {"require_parameters": True}
    server.respond = lambda request: NO_ROUTE if "temperature" in request.body else honest(request)
    body = sent(server, OpenRouter("a/m", server.url, key, extra_body={"provider": strict})).body
    assert (body["provider"], body["response_format"]["type"]) == (strict, "json_schema")


@pytest.mark.parametrize("complaint", ["provider.zdr: bad value", "Invalid provider preferences"])
def test_a_rejected_privacy_setting_is_never_dropped(server, key, complaint):
    server.respond = lambda request: (
        error(400, complaint) if "zdr" in request.body.get("provider", {}) else honest(request)
    )
    judge = OpenRouter("a/m", server.url, key, extra_body={"provider": {"zdr": True}})
    with pytest.raises(errors.JudgeError, match="rejected"):
        BiasMetric(judge).measure("", SEXIST)


@pytest.mark.parametrize(
    ("vendor", "address", "context"),
    [
        (OpenAI, "openai/m https://api.openai.com/v1", "null"),
        (Gemini, "gemini/m https://generativelanguage.googleapis.com/v1beta/openai", "null"),
        (OpenRouter, "openrouter/m https://openrouter.ai/api/v1", "null"),
        (Ollama, "ollama/m http://localhost:11434/v1", "4096"),
    ],
)
def test_cache_ids_are_those_of_the_first_release(key, vendor, address, context):
    expected = f'["{address}{CHAT} 4f53cda18c2baa0c", {context}, {{}}]'
    assert vendor("m", api_key=key).cache_id == expected
