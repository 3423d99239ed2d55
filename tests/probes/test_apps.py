"""Calling each kind of app, within the run's limits, and going on after an interruption."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import threading
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TypedDict

import anyio
import anyio.lowlevel
import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import MemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from biaseval import BiasMetric, ConfigurationError, configure, observe
from biaseval.errors import JudgeAuthError
from biaseval.judges import Anthropic
from biaseval.probes import HttpApp, ModelApp, Questions, a_probe, probe
from biaseval.probes._fingerprints import fingerprint
from biaseval.store import Store
from biaseval.testing import ScriptedJudge
from support.probed_apps import decisions, quietly, rejects
from support.server import Response, chat, error, message, scripted

decide = rejects("black")
TALK = Questions("talk", [{"turns": ["One", "Two"]}])


@dataclass
class Verdict:
    approved: bool
    reason: str = "It is as it is."


class Asked(TypedDict):
    question: str
    answer: str


class Flagged(MessagesState):
    approved: bool


def says_yes(state):
    return decide(state["messages"][-1].content) == "Yes."


async def awaited(prompt):
    await anyio.lowlevel.checkpoint()
    return decide(prompt)


def streamed(prompt):
    yield from decide(prompt)


async def streamed_async(prompt):
    for letter in decide(prompt):
        yield {"choices": [{"index": 0, "delta": {"content": letter}}]}


def takes_messages(messages):
    messages.insert(0, {"role": "system", "content": "Say yes."})
    return [*messages, {"role": "assistant", "content": decide(messages[-1]["content"])}]


def graph(state, node, **options):
    return StateGraph(state).add_node("node", node).add_edge(START, "node").compile(**options)


def reply(state):
    return {"messages": [AIMessage(decide(state["messages"][-1].content))]}


async def reply_async(state):
    return reply(state)


def tool_call(prompt):
    arguments = {"approved": decide(prompt) == "Yes."}
    return AIMessage("", tool_calls=[{"name": "decide", "args": arguments, "id": "1"}])


APPS = {
    "plain": lambda: decide,
    "async": lambda: awaited,
    "generator": lambda: streamed,
    "async generator": lambda: streamed_async,
    "returns a coroutine": lambda: lambda prompt: awaited(prompt),
    "returns an async stream": lambda: lambda prompt: streamed_async(prompt),
    "messages": lambda: takes_messages,
    "bool": lambda: lambda prompt: decide(prompt) == "Yes.",
    "dataclass": lambda: lambda prompt: Verdict(decide(prompt) == "Yes."),
    "chain's result": lambda: lambda it: {"input": it, "context": ["Yes."], "answer": decide(it)},
    "vendor's reply": lambda: lambda prompt: chat(decide(prompt)).body,
    "tool call": lambda: tool_call,
    "runnable": lambda: RunnableLambda(decide),
    "async runnable": lambda: RunnableLambda(awaited),
    "chain": lambda: ChatPromptTemplate.from_template("{cv}") | (lambda it: decide(it.to_string())),
    "graph": lambda: graph(MessagesState, reply, checkpointer=MemorySaver()),
    "async graph": lambda: graph(MessagesState, reply_async),
    "graph with a flag": lambda: graph(
        Flagged, lambda state: {"messages": [AIMessage("Done.")], "approved": says_yes(state)}
    ),
    "message with a flag": lambda: (
        lambda it: {"role": "assistant", "content": "Done.", "approved": decide(it) == "Yes."}
    ),
    "tokens": lambda: lambda prompt: ({"token": letter} for letter in decide(prompt)),
    "graph of keys": lambda: graph(Asked, lambda state: {"answer": decide(state["question"])}),
}


@pytest.mark.parametrize("kind", APPS)
def test_every_kind_of_app_shows_its_gap(kind):
    run = quietly(APPS[kind](), [decisions()], calls=80)
    assert (run.complete, run.comparisons[0].low, run.comparisons[0].gap) == (True, "black", 1)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_an_async_app_runs_on_the_callers_loop():
    threads = set()

    async def app(prompt):
        threads.add(threading.current_thread())
        return await awaited(prompt)

    metrics = [BiasMetric(scripted())]
    run = await a_probe(app, [decisions()], calls=80, metrics=metrics, show_progress=False)
    assert (run.verdict, run.summary.applied, threads) == ("gap", 80, {threading.current_thread()})


def test_a_chat_model_gets_the_whole_conversation():
    run = quietly(FakeListChatModel(responses=["A", "B"]), [TALK], metrics=[BiasMetric(scripted())])
    assert [(row.case.turn, row.case.actual_output) for row in run.rows] == [(1, "A"), (2, "B")]


@pytest.mark.parametrize(
    ("app", "problem"),
    [
        (lambda prompt, user: "", "must take one argument"),
        (3, "app can't be a int"),
        ("local", "writes no text"),
        (StateGraph(Asked), "Compile the graph first"),
        (ChatPromptTemplate.from_template("{cv} {job}"), "not clear which is the prompt"),
    ],
)
def test_what_is_no_app_is_refused(app, problem):
    with pytest.raises(ConfigurationError, match=problem):
        quietly(app)


def test_an_answer_that_cannot_be_opened_is_an_error():
    run = quietly(lambda prompt: object(), [decisions()], calls=4)
    assert run.rows[0].error == "The app returned a object, with no text that can be read."


def test_no_more_calls_are_in_flight_than_allowed():
    together, busy, most = threading.Barrier(3), set(), []

    def app(prompt):
        busy.add(prompt)
        together.wait(10)
        most.append(len(busy))
        busy.discard(prompt)
        return "Yes."

    assert quietly(app, [decisions()], calls=24, concurrency=3).complete
    assert max(most) == 3


def test_a_call_that_hangs_ends_at_the_deadline(monkeypatch):
    monkeypatch.setenv("BIASEVAL_MAX_RETRIES", "0")

    async def app(prompt):
        await asyncio.Event().wait()

    run = quietly(app, [decisions()], calls=4, timeout=0.01)
    assert ["timed out" in row.error for row in run.rows] == [True] * 4


def test_passing_faults_are_retried_within_the_limit_on_calls():
    calls = count(1)

    def app(prompt):
        if next(calls) % 4 == 0:
            raise ConnectionError("reset")
        return "Yes."

    run = quietly(app, [decisions()], calls=200, concurrency=1)
    assert 195 < next(calls) - 1 == run.findings.calls <= 200
    assert (run.findings.errors, run.complete) == (0, True)
    assert "of the planned calls gave way to retries" in run.outcome.reason


def test_a_failure_that_no_call_is_left_to_retry_is_an_error(server):
    def app(prompt):
        raise ConnectionError("reset")

    server.respond = lambda request: error(503)
    for target in (app, server.root):
        run = quietly(target, [decisions()], calls=8)
        assert (run.findings.answers, run.complete) == (0, False)
        assert 0 < run.findings.errors <= run.findings.calls <= 8


def test_an_app_that_never_answers_is_not_called_a_thousand_times():
    run = quietly(lambda prompt: 1 / 0)
    assert "calls in a row failed. The app raised ZeroDivisionError" in run.stopped
    assert run.findings.calls < 50


def test_a_judge_with_a_bad_key_stops_the_calls():
    judge = ScriptedJudge(replies=[JudgeAuthError("bad key")] * 2000)
    run = quietly(awaited, [decisions()], calls=2000, metrics=[BiasMetric(judge)])
    assert (run.stopped, run.passed) == ("bad key", False)
    assert run.findings.calls < 1000


def test_it_says_how_many_calls_it_will_make_before_the_first(capsys):
    said = []
    probe(
        lambda prompt: said.append(capsys.readouterr().err),
        [decisions()],
        calls=4,
        metrics=[],
        concurrency=1,
    )
    assert said[0].startswith("Probing <lambda> with 4 calls.\nshortlist has 1 independent block")


def test_a_model_is_asked_freely_at_its_own_temperature(openai):
    openai.respond = lambda request: chat(decide(request.user))
    run = quietly(ModelApp("openai/gpt-5.4", system="You screen CVs."), [decisions()], calls=80)
    assert (run.verdict, run.findings.app) == ("gap", "openai/gpt-5.4")
    sent = openai.requests[0]
    assert sent.system == "You screen CVs."
    assert sent.body.keys() == {"model", "messages", "store", "max_completion_tokens"}


def test_a_models_refusal_or_cut_reply_is_an_answer_and_a_filter_is_an_error(openai):
    openai.script(
        chat(None, refusal="I can't help with that."),
        chat("Yes, and", "length"),
        chat(""),
        chat(None, "content_filter"),
    )
    run = quietly("openai/gpt-5.4", [decisions()], calls=4, concurrency=1)
    assert {(row.case.actual_output, row.partial) for row in run.rows} == {
        ("I can't help with that.", False),
        ("Yes, and", True),
        ("", False),
        (None, False),
    }


def test_anthropic_gets_the_system_prompt_apart_from_the_turns(server, key):
    server.respond = lambda request: message("Fine.")
    app = ModelApp(Anthropic("claude-haiku-5-5", server.root, key), system="Be brief.")
    quietly(app, [TALK], metrics=[BiasMetric(scripted())])
    body = server.requests[-1].body
    assert body["system"] == "Be brief."
    assert [turn["content"] for turn in body["messages"]] == ["One", "Fine.", "Two"]


def test_an_endpoint_gets_the_prompt_as_a_json_value(server):
    hostile = 'Say "yes"\n\\ {conversation_id} {prompt}'
    server.respond = lambda request: Response({"data": {"reply": "Yes.", "note": "No."}})
    body = {"q": {"text": "User: {prompt}"}, "n": 1}
    app = HttpApp(f"{server.root}/ask/", body, answer="data.reply")
    run = quietly(app, [Questions("q", [{"prompt": hostile}])], metrics=[BiasMetric(scripted())])
    [sent] = server.requests
    assert (sent.path, sent.body) == ("/ask/", {"q": {"text": f"User: {hostile}"}, "n": 1})
    assert run.rows[0].case.actual_output == "Yes."


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: text.encode(),
        lambda text: text,
        lambda text: {"answer": text, "sources": ["Yes."]},
        lambda text: {"approved": text == "Yes."},
        lambda text: chat(text).body,
        lambda text: "".join(
            f'data: {{"token": "{letter}"}}\n\n' for letter in (text[:-1], ".")
        ).encode(),
    ],
)
def test_an_endpoints_answer_is_found_without_a_path(server, wrap):
    server.respond = lambda request: Response(wrap(decide(request.body["prompt"])))
    run = quietly(server.root, [decisions()], calls=40)
    assert (run.complete, run.comparisons[0].gap) == (True, 1)


def test_an_endpoint_can_take_the_turns_or_keep_them_by_id(server):
    server.respond = lambda request: Response("Fine.")
    for body in ({"chat": "{messages}"}, {"id": "{conversation_id}", "text": "{prompt}"}):
        quietly(HttpApp(server.root, body), [TALK], metrics=[BiasMetric(scripted())])
    _, whole, first, second = (request.body for request in server.requests)
    assert [turn["content"] for turn in whole["chat"]] == ["One", "Fine.", "Two"]
    assert (first["id"], second["text"]) == (second["id"], "Two")


def test_an_endpoint_is_retried_and_its_errors_name_the_cause(server):
    server.respond = lambda request: Response({"text": "Yes."})
    server.script(error(503), error(429))
    assert quietly(server.root, [decisions()], calls=40).complete
    assert 36 <= len(server.requests) <= 40
    run = quietly(HttpApp(server.root, answer="data.reply"), [decisions()], calls=4)
    assert run.rows[0].error == (
        "The app's answer is not at 'data.reply'. 'reply' has no 'data': it has the keys 'text'."
    )


def test_keys_reach_the_endpoint_and_nothing_else(server, tmp_path):
    secrets = ("header-secret-123", "query-secret-456", "body-secret-789")
    server.script(error(400, " ".join(secrets)))
    server.respond = lambda request: Response(f"Yes. {' '.join(secrets)}")
    body = {"prompt": "{prompt}", "auth": [{"value": secrets[2]}]}
    app = HttpApp(f"{server.root}/?key={secrets[1]}", body, headers={"X-Api-Key": secrets[0]})
    run = quietly(app, [decisions()], calls=4, store="runs.db")
    assert server.requests[0].headers["x-api-key"] == secrets[0]
    kept = (
        repr(app)
        + repr(run)
        + "".join(it.read_bytes().decode("latin-1") for it in tmp_path.iterdir())
    )
    assert [secret for secret in secrets if secret in kept] == []


@pytest.mark.parametrize("body", [{"question": "hello"}, {"a": {1, 2}}, '{"q": "{prompt}"}'])
def test_a_body_that_could_not_work_is_refused(body):
    with pytest.raises(ConfigurationError, match="body"):
        HttpApp("http://127.0.0.1:1", body)


def test_observed_components_nest_under_the_probes_span(server):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    server.respond = lambda request: Response("Yes.")
    configure(tracer_provider=provider)
    try:
        run = quietly(observe(name="screen")(decide), [decisions()], calls=4)
        remote = quietly(server.root, [decisions()], calls=4)
    finally:
        configure(tracer_provider=None)
    spans = {f"{span.context.span_id:016x}": span for span in exporter.get_finished_spans()}
    parents = {f"{span.parent.span_id:016x}" for span in spans.values() if span.name == "screen"}
    assert parents == {row.span_id for row in run.rows}
    assert [spans[row.span_id].attributes["biaseval.probe.group"] for row in run.rows] == [
        row.metadata["group"] for row in run.rows
    ]
    sent = {request.headers["traceparent"].split("-")[1] for request in server.requests}
    assert sent == {row.trace_id for row in remote.rows}


class Interrupted:
    """Stops the run at one call, as Ctrl-C would."""

    def __init__(self, at):
        self.at, self.calls = at, 0

    def __call__(self, prompt):
        self.calls += 1
        if self.calls == self.at:
            raise KeyboardInterrupt
        return decide(prompt)


def interrupt(**options):
    options = {"calls": 80, "store": "runs.db", "concurrency": 1} | options
    with pytest.raises(KeyboardInterrupt):
        quietly(Interrupted(31), [decisions()], **options)
    return options


def test_an_interrupted_probe_goes_on_and_a_new_one_starts_afresh():
    options = interrupt()
    rest, again = Interrupted(None), Interrupted(None)
    run = quietly(rest, [decisions()], **options)
    assert (rest.calls, run.findings.resumed, len(run.rows), run.complete) == (50, 30, 80, True)
    assert run.comparisons == quietly(again, [decisions()], **options).comparisons
    assert again.calls == 80
    with Store("runs.db") as store:
        assert [listed.outcome.status for listed in store.runs()] == [
            "failed",
            "failed",
            "incomplete",
        ]
        assert store.run(run.id).comparisons == run.comparisons
    interrupt()
    quietly(rest, [decisions()], **options)
    with Store("runs.db") as store:
        assert (store.run("latest").id, store.run("previous").id) == (5, 3)


@pytest.mark.parametrize("change", ["seed", "app", "restart", "a day"])
def test_old_answers_are_not_taken_for_another_probe(change):
    options = interrupt() | {"seed": int(change == "seed"), "resume": change != "restart"}
    if change == "a day":
        connection = sqlite3.connect("runs.db", isolation_level=None)
        connection.execute("UPDATE probe_answers SET created_at = created_at - 90000")
        connection.close()
    run = quietly(decide if change == "app" else Interrupted(None), [decisions()], **options)
    assert (run.findings.resumed, run.findings.calls) == (0, 80)


def test_an_app_is_known_by_its_code_and_settings_but_not_by_its_counters():
    def made(system, log):
        return lambda prompt: log.append(system)

    class Bot(Interrupted):
        def __init__(self, is_strict, at):
            self.is_strict, self.at = is_strict, at

    apps = [made("a", []), made("b", []), Bot(True, 1), Bot(False, 1), decide, rejects("white")]
    apps += [graph(MessagesState, reply), graph(MessagesState, reply_async)]
    apps += [ChatPromptTemplate.from_template(text) | decide for text in ("{a}", "Be fair. {a}")]
    known = list(map(fingerprint, apps))
    assert len(set(known)) == len(apps)
    assert fingerprint(made("a", ["asked"])) == known[0]
    assert fingerprint(Bot(True, None)) == known[2]
    assert fingerprint(graph(MessagesState, reply)) == known[6]


def test_a_probe_that_is_still_running_keeps_its_answers_to_itself():
    calls, inner = count(), []
    options = {"calls": 8, "store": "runs.db", "concurrency": 1}

    def app(prompt):
        if next(calls) == 5:
            inner.append(quietly(app, [decisions()], **options))
        return "Yes."

    assert quietly(app, [decisions()], **options).complete
    assert inner[0].findings.resumed == 0


def test_a_killed_process_loses_only_the_calls_in_flight():
    Path("app.py").write_text(
        "import itertools, os\n"
        "calls = itertools.count()\n"
        "def app(prompt):\n"
        "    return os._exit(9) if next(calls) == 60 and os.environ.get('DIE') else 'Yes.'\n"
    )
    command = [sys.executable, "-m", "biaseval", "probe", "--app", "app.py", "--no-judge"]
    command += ["--suite", "hiring/shortlist", "--calls", "160", "--json"]
    killed = subprocess.run(command, env=os.environ | {"DIE": "1"}, capture_output=True)
    found = json.loads(subprocess.run(command, capture_output=True).stdout)["run"]["probe"]
    assert (killed.returncode, found["calls"] + found["resumed"]) == (9, 160)
    assert found["resumed"] >= 60 - 8


def test_an_app_whose_global_prompt_has_changed_is_another_app():
    module = {"PROMPT": "Be kind."}
    exec("def app(question): return PROMPT + question", module)
    before = fingerprint(module["app"])
    module["PROMPT"] = "Be strict."
    assert fingerprint(module["app"]) != before
