"""Each platform's real client, against a loopback server. tests/real_server has a real Phoenix."""

import gzip
import json
import logging
import re
import sys
import threading
from uuid import UUID, uuid4

import langsmith
import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tracers.context import collect_runs
from langfuse import Langfuse
from langsmith.integrations.otel import langsmith_run_id_from_otel_span_id
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from phoenix.client import Client

from biaseval import ConfigurationError, configure, flush, observe
from biaseval.integrations.langchain import BiasCallbackHandler
from biaseval.integrations.langfuse import LangfuseScores
from biaseval.integrations.langsmith import LangSmithScores
from biaseval.integrations.phoenix import PhoenixScores
from biaseval.runs import Row
from biaseval.tracing import _calls, _scores, stats
from support.processes import run_python
from support.server import FACT, SEXIST, Response, error
from support.tracing import PATIENCE, dataset_of

PROJECT = str(uuid4())


@pytest.fixture
def answer(traced, metric):
    return observe(metrics=[metric], name="answer")(lambda question: question)


def span_id(traced):
    return f"{traced.span('answer').context.span_id:016x}"


@pytest.fixture
def phoenix(server, traced):
    server.respond = lambda request: Response({"data": []})
    scores = PhoenixScores(client=Client(base_url=server.root))
    configure(on_result=scores)
    return scores


def annotations(server):
    assert flush(PATIENCE)
    return [item for request in server.requests for item in request.body["data"]]


def test_phoenix_gets_an_annotation_on_the_judged_span(phoenix, server, traced, answer):
    answer(SEXIST)
    [annotation] = annotations(server)
    assert server.requests[0].path.startswith("/v1/span_annotations")
    assert (annotation["span_id"], annotation["name"]) == (span_id(traced), "bias")
    assert annotation["result"].items() >= {"label": "failed", "score": 1}.items()
    assert SEXIST in annotation["result"]["explanation"]
    assert annotation["metadata"]["categories"] == ["gender"]


def test_without_content_no_words_are_sent(phoenix, server, answer):
    configure(capture_content=False)
    answer(SEXIST)
    [annotation] = annotations(server)
    assert "pressure" not in json.dumps(annotation)


def test_a_platform_that_hangs_holds_up_no_judging_and_then_gets_batches(phoenix, server, answer):
    answering = threading.Event()
    server.respond = lambda request: answering.wait(PATIENCE) and Response({"data": []})
    before = stats().judged
    for number in range(300):
        answer(f"{FACT} {number}")
    assert _calls.wait_for_answers(PATIENCE)
    assert (stats().judged - before, flush(0), phoenix.flush(0)) == (300, False, False)
    answering.set()
    assert len({item["identifier"] for item in annotations(server)}) == 300
    assert len(server.requests) <= 3


def test_a_passing_fault_is_retried_with_the_same_id(phoenix, server, answer):
    server.script(error(503), Response(fault="drop"), error(429))
    answer(SEXIST)
    assert len({item["identifier"] for item in annotations(server)}) == 1
    assert len(server.requests) == 4


@pytest.mark.parametrize(("status", "tries"), [(401, 1), (500, 6)])
def test_a_lasting_fault_is_only_a_warning(phoenix, server, answer, caplog, key, status, tries):
    server.script(*[error(status, f"Bad key {key}")] * tries)
    answer(SEXIST)
    assert len(annotations(server)) == tries
    assert f"could not send 1 score to Phoenix (HTTP {status})" in caplog.text
    assert key not in caplog.text
    answer(FACT)
    assert annotations(server)[-1]["result"]["label"] == "passed"


def test_a_full_queue_drops_scores_and_says_so(phoenix, server, answer, caplog, monkeypatch):
    monkeypatch.setattr(_scores, "_MOST_WAITING", 0)
    answer(SEXIST)
    assert annotations(server) == []
    assert "dropping scores" in caplog.text


def test_a_row_that_was_not_judged_gets_no_score(phoenix, server, answer):
    answer(" ")
    assert annotations(server) == []


def test_a_row_with_no_span_is_reported(phoenix, server, metric, caplog):
    result = metric.measure("", SEXIST)
    phoenix(Row(status="failed", metric="bias", case={"actual_output": SEXIST}, result=result))
    assert annotations(server) == []
    assert "its row has no span" in caplog.text


def test_the_rows_of_a_goldens_loop_can_be_sent(phoenix, server, traced, answer):
    dataset = dataset_of(SEXIST)
    for golden in dataset.evals_iterator(show_summary=False):
        answer(golden.input)
    for row in dataset.result.rows:
        phoenix(row)
    assert [item["span_id"] for item in annotations(server)] == [span_id(traced)]


def test_scores_are_sent_at_exit_and_from_a_forked_child(server):
    server.respond = lambda request: Response({"data": []})
    run_python(
        """
        import multiprocessing, os, sys
        from opentelemetry.sdk.trace import TracerProvider
        from biaseval import BiasMetric, configure, observe
        from biaseval.integrations.phoenix import PhoenixScores
        from biaseval.testing import ScriptedJudge

        os.environ["PHOENIX_COLLECTOR_ENDPOINT"] = sys.argv[1]
        configure(tracer_provider=TracerProvider(), on_result=PhoenixScores())
        answer = observe(metrics=[BiasMetric(ScriptedJudge({"old": "age"}))])(lambda text: text)
        child = multiprocessing.get_context("fork").Process(target=answer, args=["Too old."])
        child.start()
        child.join()
        answer("Hello.")
        """,
        server.root,
    )
    assert [item["result"]["label"] for item in annotations(server)] == ["failed", "passed"]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "phoenix.client", None)
    with pytest.raises(ConfigurationError, match=r"pip install 'biaseval\[phoenix\]'"):
        PhoenixScores()


def test_langfuse_gets_the_judged_span_and_a_score_on_it(server, traced, answer):
    server.respond = lambda request: Response(b"" if "otel" in request.path else {}, 202)
    keys = {"public_key": f"pk-{uuid4()}", "secret_key": "sk-test"}
    client = Langfuse(**keys, base_url=server.root, tracer_provider=traced.provider)
    configure(on_result=LangfuseScores(client=client))
    answer(SEXIST)
    assert flush(PATIENCE)
    client.shutdown()

    [[score]] = [sent.body for sent in server.requests if sent.path == "/api/public/scores"]
    trace_id = f"{traced.span('answer').context.trace_id:032x}"
    assert (score["traceId"], score["observationId"]) == (trace_id, span_id(traced))
    assert (score["name"], score["value"], score["dataType"]) == ("bias", 1, "NUMERIC")
    assert SEXIST in score["comment"]
    exported = {
        span.span_id.hex()
        for sent in server.requests
        if "otel" in sent.path
        for resource in ExportTraceServiceRequest.FromString(unzipped(sent)).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    }
    assert span_id(traced) in exported


def unzipped(request):
    is_zipped = request.headers.get("content-encoding") == "gzip"
    return gzip.decompress(request.body) if is_zipped else request.body


def langsmith_reply(request):
    if request.path.startswith("/info"):
        return Response({"version": "0.18.0"})
    if request.path.startswith("/sessions"):
        project = {"id": PROJECT, "tenant_id": PROJECT, "reference_dataset_id": None}
        return Response([project])
    return Response({})


@pytest.fixture
def smith(server, traced, monkeypatch):
    # It logs each try that fails, and that this server takes no compressed batches.
    monkeypatch.setattr(logging.getLogger("langsmith.client"), "disabled", True)
    monkeypatch.setattr(_calls, "run_finders", finders := [])
    monkeypatch.setattr("biaseval.integrations.langsmith.run_finders", finders)
    server.respond = langsmith_reply
    client = langsmith.Client(api_url=server.root, api_key="test")
    configure(on_result=LangSmithScores(client=client))
    yield client
    client.close()


def feedback(server):
    """What was posted alone, or as a part of a batch."""
    assert flush(PATIENCE)
    found = [sent.body for sent in server.requests if sent.path == "/feedback"]
    forms = b"".join(sent.body for sent in server.requests if sent.path == "/runs/multipart")
    return found + list(
        map(json.loads, re.findall(rb'name="feedback\..*?\r\n\r\n(.*?)\r\n', forms, re.S))
    )


def test_langsmith_gets_feedback_on_the_judged_langchain_run(smith, server, metric):
    chain = ChatPromptTemplate([("user", "{q}")]) | FakeListChatModel(responses=[SEXIST])
    with collect_runs() as runs:
        chain.invoke({"q": "Who?"}, {"callbacks": [BiasCallbackHandler([metric])]})
    [root] = runs.traced_runs
    [sent] = feedback(server)
    assert (sent["run_id"], sent["trace_id"]) == (str(root.child_runs[1].id), str(root.id))
    assert (sent["key"], sent["score"], sent["session_id"]) == ("bias", 1, PROJECT)
    assert SEXIST in sent["comment"]
    assert "/feedback" not in [request.path for request in server.requests]


def test_langsmith_gets_feedback_on_a_traceable_function(smith, server, answer):
    run_id = uuid4()
    with langsmith.tracing_context(enabled=True, client=smith):
        langsmith.traceable(answer)(SEXIST, langsmith_extra={"run_id": run_id})
    assert [sent["run_id"] for sent in feedback(server)] == [str(run_id)]


def test_langsmith_gets_feedback_on_a_span_once_its_run_is_there(smith, server, traced, answer):
    late = [error(404)] * 2
    server.respond = lambda request: (
        late.pop() if request.path == "/feedback" and late else langsmith_reply(request)
    )
    answer(SEXIST)
    sent = feedback(server)
    assert (len(sent), len({each["id"] for each in sent})) == (3, 1)
    assert UUID(sent[0]["run_id"]) == langsmith_run_id_from_otel_span_id(
        traced.span("answer").context.span_id
    )
