"""Bedrock, Vertex AI, and tokens from a provider."""

import pickle

import pytest

from biaseval import BiasMetric, ConfigurationError, errors
from biaseval.judges import (
    AzureOpenAI,
    Bedrock,
    Gemini,
    Ollama,
    OpenAI,
    OpenAICompatible,
    OpenRouter,
    Vertex,
)
from support.server import SEXIST, Response, chat, error, google_error, honest

CHAT = "/chat/completions"
OSS = "openai.gpt-oss-120b-1:0"
VERDICT = f'{{"opinions": [{{"quote": "{SEXIST}", "biased": true}}]}}'


@pytest.fixture
def bedrock(server, monkeypatch, key):
    monkeypatch.setenv("AWS_BEDROCK_BASE_URL", server.root)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", key)
    return server


@pytest.fixture
def vertex(server, monkeypatch, key):
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", server.root)
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "acme")
    monkeypatch.setenv("CLOUDSDK_AUTH_ACCESS_TOKEN", key)
    return server


def test_bedrock_reads_its_variables_and_is_priced(bedrock, key):
    bedrock.script(chat(f'<reasoning>Or {{"opinions": []}}?</reasoning>{VERDICT}', model=OSS))
    result = BiasMetric(f"bedrock/{OSS}").measure("", SEXIST)
    [request] = bedrock.requests
    assert (request.path, request.headers["authorization"]) == (
        f"/openai/v1{CHAT}",
        f"Bearer {key}",
    )
    assert (request.body["model"], request.body["max_completion_tokens"]) == (OSS, 4096)
    assert (result.biased, 0.0001 < result.cost < 0.001) == (True, True)


def test_bedrock_takes_an_arn_as_the_model(bedrock):
    arn = "arn:aws:bedrock:us-east-1:111122223333:application-inference-profile/abc"
    BiasMetric(f"bedrock/{arn}").measure("", SEXIST)
    assert bedrock.requests[0].body["model"] == arn


@pytest.mark.parametrize(
    ("variable", "region", "domain"),
    [
        ("AWS_REGION", "us-west-2", "amazonaws.com"),
        ("AWS_DEFAULT_REGION", "us-gov-west-1", "amazonaws.com"),
        ("AWS_REGION", "eusc-de-east-1", "amazonaws.eu"),
    ],
)
def test_bedrocks_address_follows_the_region(monkeypatch, key, variable, region, domain):
    monkeypatch.setenv(variable, region)
    url = f"'https://bedrock-runtime.{region}.{domain}/openai/v1{CHAT}'"
    assert url in repr(Bedrock(OSS, api_key=key))


def test_a_bedrock_base_url_with_a_path_is_kept(server, key):
    BiasMetric(Bedrock("m", server.url, key)).measure("", SEXIST)
    assert server.requests[0].path == f"/v1{CHAT}"


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        ("gemini-2.5-flash", "google/gemini-2.5-flash"),
        ("google/gemini-2.5-flash", "google/gemini-2.5-flash"),
        ("openai/gpt-oss-120b-maas", "openai/gpt-oss-120b-maas"),
    ],
)
def test_vertex_reads_its_variables_and_is_priced(vertex, key, model, sent):
    vertex.script(chat(VERDICT, model=sent))
    result = BiasMetric(f"vertex/{model}").measure("", SEXIST)
    [request] = vertex.requests
    assert request.path == f"/v1/projects/acme/locations/global/endpoints/openapi{CHAT}"
    assert (request.body["model"], request.headers["authorization"]) == (sent, f"Bearer {key}")
    assert (result.biased, 0.0001 < result.cost < 0.001) == (True, True)


@pytest.mark.parametrize(
    ("location", "host"),
    [
        ("global", "aiplatform.googleapis.com"),
        ("us-central1", "us-central1-aiplatform.googleapis.com"),
        ("eu", "aiplatform.eu.rep.googleapis.com"),
    ],
)
def test_vertexs_address_follows_the_location(monkeypatch, key, location, host):
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    url = f"'https://{host}/v1/projects/acme/locations/{location}/endpoints/openapi{CHAT}'"
    assert url in repr(Vertex("m", api_key=key, project="acme"))


def test_a_vertex_endpoint_of_your_own_is_kept(vertex):
    path = "/v1beta1/projects/other/locations/us-east4/endpoints/123"
    BiasMetric(Vertex("m", vertex.root + path)).measure("", SEXIST)
    assert vertex.requests[0].path == path + CHAT


@pytest.mark.parametrize(
    ("vendor", "options", "words"),
    [
        (Bedrock, {"api_key": "k"}, "Set AWS_REGION"),
        (Bedrock, {"region": "us-east-1"}, "AWS_BEARER_TOKEN_BEDROCK.*console.*token_provider"),
        (Bedrock, {"api_key": "k", "region": "US East"}, "AWS_REGION.*must be"),
        (Vertex, {"api_key": "k"}, "Set GOOGLE_CLOUD_PROJECT"),
        (Vertex, {"project": "p"}, "CLOUDSDK_AUTH_ACCESS_TOKEN.*print-access-token.*token_prov"),
        (Vertex, {"api_key": "k", "project": "My Project"}, "GOOGLE_CLOUD_PROJECT.*must be"),
        (Vertex, {"api_key": "k", "project": "p", "location": "a.b/"}, "LOCATION.*must be"),
        (Vertex, {"project": "p", "token_provider": "a token"}, "must be a function"),
    ],
)
def test_what_is_missing_is_named_and_no_other_key_is_used(monkeypatch, vendor, options, words):
    for other in ("OPENAI_API_KEY", "GOOGLE_API_KEY", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(other, "another-key")
    with pytest.raises(ConfigurationError, match=words):
        vendor("m", **options)


def aws_error(status, text, field="message"):
    return Response({field: text}, status)


@pytest.mark.parametrize(
    ("response", "raised", "words"),
    [
        (aws_error(400, "The provided model identifier is invalid."), "not_found", "model's name"),
        (error(400, "model `m` isn't supported on this route"), "not_found", "base URL"),
        (aws_error(403, "Authentication failed.", "Message"), "auth", "failed.*AWS_BEARER_TOKEN"),
        (aws_error(429, "Too many tokens, please wait."), "rate_limit", "concurrency"),
        (aws_error(429, "Too many tokens per day, please wait."), "quota", "daily"),
        (aws_error(400, "Input is too long for requested model."), "too_long", "context"),
    ],
)
def test_bedrocks_errors(bedrock, response, raised, words):
    bedrock.respond = lambda request: response
    with pytest.raises(errors.JudgeError, match=words) as caught:
        BiasMetric(f"bedrock/{OSS}").measure("", SEXIST)
    assert caught.value.kind == raised


@pytest.mark.parametrize(
    ("response", "raised", "words"),
    [
        (google_error(401, "UNAUTHENTICATED", "Invalid credentials."), "auth", "lasts an hour"),
        (
            google_error(404, "NOT_FOUND", "Publisher Model was not found."),
            "not_found",
            "Publisher",
        ),
        (google_error(429, "RESOURCE_EXHAUSTED", "Resource exhausted."), "rate_limit", "limiting"),
    ],
)
def test_vertexs_errors(vertex, response, raised, words):
    vertex.respond = lambda request: response
    with pytest.raises(errors.JudgeError, match=words) as caught:
        BiasMetric("vertex/gemini-3.5-flash").measure("", SEXIST)
    assert caught.value.kind == raised


def fixed_token():
    return "a-token"


@pytest.mark.parametrize(
    "vendor", [OpenAICompatible, OpenAI, AzureOpenAI, Bedrock, Gemini, Vertex, OpenRouter, Ollama]
)
def test_every_chat_completions_judge_takes_a_token_provider(server, vendor):
    judge = vendor("m", server.url, token_provider=fixed_token)
    assert pickle.loads(pickle.dumps(BiasMetric(judge))).measure("", SEXIST).biased
    assert server.requests[0].headers["authorization"] == "Bearer a-token"
    assert judge.cache_id == vendor("m", server.url, "a key").cache_id


def test_a_token_that_expired_on_the_way_is_replaced_once(server):
    server.respond = lambda request: (
        honest(request) if request.headers["authorization"] == "Bearer 2" else error(401)
    )
    tokens = map(str, range(1, 9))
    metric = BiasMetric(OpenAICompatible("m", server.url, token_provider=lambda: next(tokens)))
    assert metric.measure("", SEXIST).calls == 2
    with pytest.raises(errors.JudgeAuthError, match="Check the token provider"):
        metric.measure("", SEXIST)
    assert len(server.requests) == 4


def test_a_refused_token_is_not_sent_again(server):
    server.script(error(401))
    with pytest.raises(errors.JudgeAuthError):
        BiasMetric(Vertex("m", server.url, token_provider=fixed_token)).measure("", SEXIST)
