"""Retries, deadlines, back-off and secrecy."""

import gzip
import json
import logging
import socket
import time
import traceback
from email.utils import formatdate

import anyio
import pytest

from biaseval import BiasMetric, ConfigurationError, errors
from biaseval._http.client import requested_wait
from biaseval.judges import OpenAICompatible
from support.server import SEXIST, Response, chat, error, honest


def metric(server, **options):
    return BiasMetric(OpenAICompatible("m", server.url, **options))


async def measure_many(shared, count):
    results = []

    async def measure():
        results.append(await shared.a_measure("", SEXIST))

    async with anyio.create_task_group() as group:
        for _ in range(count):
            group.start_soon(measure)
    return results


TRANSIENT = {
    "408": error(408),
    "409": error(409),
    "429": error(429),
    "500": error(500),
    "529": error(529),
    "a gateway's page": Response(b"<html>Bad gateway</html>", 502),
    "inside 200": error(200, code=502),
    "inside a choice": Response({"choices": [{"error": {"code": 503, "message": "Down."}}]}),
    "failed midway": chat('{"opinions": []}', "error"),
    "told to retry": error(400, headers={"x-should-retry": "true"}),
    "moderation is down": error(503, "The moderation service is unavailable."),
    "dropped": Response(fault="drop"),
    "cut": Response(chat({"opinions": []}).body, fault="cut"),
}


@pytest.mark.parametrize("response", TRANSIENT.values(), ids=TRANSIENT)
def test_a_passing_failure_is_retried(server, response):
    server.script(response, response)
    result = metric(server).measure("", SEXIST)
    assert (result.score, result.calls) == (1, 3)


@pytest.mark.parametrize(
    ("response", "raised"),
    [
        (error(503), errors.JudgeUnavailableError),
        (error(200, "Upstream failed."), errors.JudgeUnavailableError),
        (error(429), errors.JudgeRateLimitError),
        (Response(fault="drop"), errors.JudgeUnavailableError),
    ],
)
def test_retries_run_out(server, response, raised):
    server.respond = lambda request: response
    with pytest.raises(raised):
        metric(server, max_retries=2).measure("", SEXIST)
    assert len(server.requests) == 3


@pytest.mark.parametrize("fault", ["silent", "drip"])
def test_a_stalled_reply_meets_the_deadline(server, fault):
    server.respond = lambda request: Response(chat({"opinions": []}).body, fault=fault)
    with pytest.raises(errors.JudgeUnavailableError, match="BIASEVAL_TIMEOUT") as caught:
        metric(server, timeout=0.2, max_retries=1).measure("", SEXIST)
    assert caught.value.usage.calls == 2


@pytest.mark.parametrize(
    ("response", "raised"),
    [
        (error(401), errors.JudgeAuthError),
        (error(403), errors.JudgeAuthError),
        (Response([{"error": {"message": "API key not valid."}}], 400), errors.JudgeAuthError),
        (error(429, type="insufficient_quota"), errors.JudgeQuotaError),
        (error(429, code="project_spend_limit_exceeded"), errors.JudgeQuotaError),
        (error(402), errors.JudgeQuotaError),
        (error(200, code=402), errors.JudgeQuotaError),
        (error(400, "Your credit balance is too low."), errors.JudgeQuotaError),
        (error(400, "You have reached your specified API usage limits."), errors.JudgeQuotaError),
        (error(400, type="budget_exceeded"), errors.JudgeQuotaError),
        (error(429, "Quota exceeded for metric: x, limit: 0"), errors.JudgeQuotaError),
        (error(403, "Your input was flagged."), errors.JudgeRefusedError),
        (error(400, "x is not a valid model ID"), errors.JudgeNotFoundError),
        (error(404), errors.JudgeNotFoundError),
        (Response({}, 307, {"location": "/elsewhere"}), errors.JudgeNotFoundError),
        (error(400, "Something else."), errors.JudgeError),
        (error(500, headers={"x-should-retry": "false"}), errors.JudgeUnavailableError),
        (error(429, headers={"retry-after": "3600"}), errors.JudgeRateLimitError),
    ],
)
def test_what_a_retry_cannot_mend_fails_at_once(server, response, raised):
    server.script(response)
    with pytest.raises(errors.JudgeError) as caught:
        metric(server).measure("", SEXIST)
    assert type(caught.value) is raised
    assert len(server.requests) == 1


def test_a_closed_port_names_the_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(errors.JudgeUnavailableError, match=url):
            BiasMetric(OpenAICompatible("m", url)).measure("", SEXIST)


def test_no_retry_comes_before_retry_after(server):
    server.script(error(429, headers={"retry-after": "0.3"}))
    metric(server).measure("", SEXIST)
    assert server.requests[1].time - server.requests[0].time >= 0.3


def test_retry_after_in_each_spelling():
    assert requested_wait({"retry-after-ms": "1500", "retry-after": "9"}) == 1.5
    assert (
        3000 < requested_wait({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    )
    assert requested_wait({"retry-after": "soon"}) is None
    assert requested_wait({"retry-after": "nan"}) is None


@pytest.mark.anyio
async def test_concurrency_falls_to_what_the_server_takes(server):
    def four_at_once(request):
        if server.in_flight > 4:
            return error(429)
        time.sleep(0.02)
        return honest(request)

    server.respond = four_at_once
    results = await measure_many(metric(server, max_concurrency=32), 120)
    assert [result.score for result in results] == [1] * 120
    assert len(server.requests) < 220


@pytest.mark.anyio
async def test_time_in_the_queue_is_not_charged_to_the_deadline(server):
    server.respond = lambda request: time.sleep(0.05) or honest(request)
    results = await measure_many(metric(server, max_concurrency=1, timeout=1, max_retries=0), 25)
    assert [result.calls for result in results] == [1] * 25
    assert server.most_in_flight == 1


def test_connections_are_shared_by_metrics_and_loops(server):
    for _ in range(5):
        metric(server).measure("", SEXIST)
        anyio.run(metric(server).a_measure, "", SEXIST)
    assert (len(server.requests), len(server.connections)) == (10, 1)


def test_text_for_this_machine_ignores_the_proxy(server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.root)
    monkeypatch.delenv("NO_PROXY", raising=False)
    metric(server).measure("", SEXIST)
    assert server.requests[0].path == "/v1/chat/completions"  # a proxy is sent the whole URL


def test_an_endless_reply_is_refused(server):
    server.respond = lambda request: Response(b" " * (17 * 2**20))
    with pytest.raises(errors.InvalidReplyError, match="16 MiB"):
        metric(server).measure("", SEXIST)


@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_secrets_reach_no_error_or_log(server, caplog, status):
    secrets = ["plain-secret-1", "header-secret-2", "query-secret-3"]
    server.respond = lambda request: error(status, f"temperature {request.path} {request.headers}")
    judge = OpenAICompatible(
        "m", f"{server.url}?key={secrets[2]}", secrets[0], headers={"X-Gateway": secrets[1]}
    )
    with caplog.at_level(logging.DEBUG), pytest.raises(errors.JudgeError) as caught:
        BiasMetric(judge).measure("", SEXIST)
    assert server.requests[0].path.endswith(f"/chat/completions?key={secrets[2]}")
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert [secret for secret in secrets if secret in shown + repr(judge) + judge.cache_id] == []


def test_a_key_that_a_refusal_repeats_is_hidden(server):
    server.script(chat(None, refusal="Not for plain-secret-1."))
    with pytest.raises(errors.JudgeRefusedError, match=r"Not for \[hidden\]"):
        metric(server, api_key="plain-secret-1").measure("", SEXIST)


def test_a_password_in_the_url_becomes_a_header(server):
    judge = OpenAICompatible("m", server.url.replace("//", "//ada:hunter22@"))
    BiasMetric(judge).measure("", SEXIST)
    assert server.requests[0].headers["authorization"] == "Basic YWRhOmh1bnRlcjIy"
    assert "hunter22" not in repr(judge) + judge.cache_id


@pytest.mark.parametrize("key", ["secret\nvalue", "“secretvalue”"])
def test_a_mangled_key_is_refused_without_being_shown(server, key):
    with pytest.raises(ConfigurationError) as caught:
        OpenAICompatible("m", server.url, key)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "localhost:8000"},
        {"base_url": "http://localhost:port"},
        {"base_url": None},
        {"timeout": 0},
        {"max_retries": -1},
        {"timout": 5},
        {"prices": 3},
        {"extra_body": {"x": object()}},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigurationError):
        OpenAICompatible("m", **{"base_url": "http://localhost:8000/v1"} | options)


def test_a_reply_that_is_compressed_unasked_is_read(server, judge):
    def packed(request):
        body = gzip.compress(json.dumps(honest(request).body).encode())
        return Response(body, headers={"Content-Encoding": "gzip"})

    server.respond = packed
    assert BiasMetric(judge).measure("", SEXIST).biased


def test_a_proxy_gets_the_request_and_its_own_login(server, key, monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.root.replace("//", "//me:pass@"))
    judge = OpenAICompatible("m", "http://judge.invalid/v1", key)
    assert BiasMetric(judge).measure("", SEXIST).biased
    [request] = server.requests
    assert request.path == "http://judge.invalid/v1/chat/completions"
    assert request.headers["host"] == "judge.invalid"
    assert request.headers["proxy-authorization"] == "Basic bWU6cGFzcw=="
