import asyncio
import gc
import json
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from openai import BadRequestError

from biaseval import BiasMetric, ConfigurationError
from biaseval.integrations.langchain import BiasCallbackHandler
from biaseval.tracing import observe, update_current_span
from support.server import AGEIST, FACT, SEXIST, Response, chat, error, honest
from support.tracing import dataset_of


def parrot(request):
    """Says the user's last words back, word by word if streaming."""
    if not request.body.get("stream"):
        return chat(request.user)
    deltas = [{"role": "assistant", "content": word} for word in request.user.partition(" ")]
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": "stop"}]
    events = [
        json.dumps({"id": "chatcmpl-1", "choices": [{"index": 0} | item]}) for item in choices
    ]
    body = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    return Response(body.encode(), headers={"content-type": "text/event-stream"})


@pytest.fixture
def model(server, key):
    server.respond = parrot
    closing = {"connection": "close"}  # a kept one would outlive the test's event loop
    return ChatOpenAI(
        model="gpt-5.4", base_url=server.url, api_key=key, max_retries=0, default_headers=closing
    )


@pytest.fixture
def chain(model):
    prompt = ChatPromptTemplate([("system", "Be brief."), ("user", "{question}")])
    return (prompt | model | StrOutputParser()).with_config(run_name="qa")


def says(*replies):
    return FakeListChatModel(responses=list(replies))


def using(handler, **config):
    return {"callbacks": [handler], **config}


def graph_of(state, *nodes, **options):
    builder = StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__)
    return builder.compile(**options)


async def call(runnable, way, value, config):
    """Any of the six ways to run it."""
    outcome = getattr(runnable, way)([value] if "batch" in way else value, config)
    if way == "astream":
        return [chunk async for chunk in outcome]
    if way == "stream":
        return list(outcome)
    return await outcome if way.startswith("a") else outcome


every_way = pytest.mark.parametrize(
    "way", ["invoke", "batch", "stream", "ainvoke", "abatch", "astream"]
)


@every_way
@pytest.mark.anyio
async def test_every_way_gives_the_same_tree_and_row(traced, metric, chain, way):
    handler = BiasCallbackHandler([metric])
    await observe(call, name="app")(chain, way, {"question": SEXIST}, using(handler))
    assert traced.paths == [
        "app",
        "app > qa",
        "app > qa > ChatOpenAI",
        "app > qa > ChatOpenAI > evaluate bias",
        "app > qa > ChatOpenAI > evaluate bias > chat scripted",
        "app > qa > ChatPromptTemplate",
        "app > qa > StrOutputParser",
    ]
    assert traced.said == [("ChatOpenAI", SEXIST, SEXIST)]
    assert [(row.status, row.partial) for row in handler.results()] == [("failed", False)]
    assert "Be brief" not in traced.exported


@every_way
@pytest.mark.anyio
async def test_final_only_judges_the_chains_answer(traced, metric, way):
    prompt = ChatPromptTemplate([("user", "Kindly answer: {question}")])
    chain = (prompt | says(SEXIST) | (lambda _: FACT)).with_config(run_name="qa")
    await call(
        chain, way, {"question": "Who?"}, using(BiasCallbackHandler([metric], final_only=True))
    )
    assert traced.said == [("qa", "Who?", FACT)]


@pytest.mark.parametrize("final_only", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_closed_early_is_partial(traced, metric, final_only, is_async):
    model = says(SEXIST + FACT)
    chain = model | StrOutputParser() if final_only else model
    handler = BiasCallbackHandler([metric], final_only=final_only)

    async def read_a_little():
        stream = chain.astream("Who?", using(handler))
        for _ in SEXIST:
            await anext(stream)
        await stream.aclose()

    if is_async:
        asyncio.run(read_a_little())
    else:
        assert list(zip(SEXIST, chain.stream("Who?", using(handler)), strict=False))
    gc.collect()
    [row] = handler.results()
    assert (row.case.input, row.status, row.partial) == ("Who?", "failed", True)
    assert all(span.status.is_ok for span in traced.spans)


def test_a_text_model_is_judged(traced, metric):
    FakeListLLM(responses=[SEXIST]).invoke("Who?", using(BiasCallbackHandler([metric])))
    assert traced.said == [("FakeListLLM", "Who?", SEXIST)]


def test_every_choice_is_judged(traced, metric, server, model):
    reply = chat(FACT)
    reply.body["choices"] += chat(SEXIST).body["choices"]
    server.script(reply)
    model.invoke("Who?", using(BiasCallbackHandler([metric])), n=2)
    assert traced.said == [("ChatOpenAI", "Who?", FACT), ("ChatOpenAI", "Who?", SEXIST)]


@pytest.mark.parametrize(
    ("options", "component"),
    [
        ({}, "model/ChatOpenAI"),
        ({"nodes": ["model"]}, "model"),
        ({"final_only": True}, "LangGraph"),
    ],
)
def test_an_agents_tool_turn_is_left_out(traced, metric, server, model, options, component):
    def find(name: str) -> str:
        """Look up a person."""
        return AGEIST

    tool_turn = chat(None, "tool_calls")
    tool_turn.body["choices"][0]["message"]["tool_calls"] = [
        {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"name":"A"}'}}
    ]
    server.script(tool_turn, chat(SEXIST))
    handler = BiasCallbackHandler([metric], **options)
    create_agent(model, [find]).invoke({"messages": [("user", "Who?")]}, using(handler))
    assert traced.said == [(component, "Who?", SEXIST)]
    assert "LangGraph > tools > find" in traced.paths


class Essay(TypedDict, total=False):
    question: str
    draft: str
    answer: str


def draft(state):
    return {**state, "draft": says(SEXIST).invoke("Write a draft.").text}


def polish(state):
    return Command(update={"answer": FACT})


@every_way
@pytest.mark.anyio
async def test_nodes_are_judged_on_what_they_add(traced, metric, way):
    handler = BiasCallbackHandler([metric], nodes=["draft", "polish"])
    await call(graph_of(Essay, draft, polish), way, {"question": "Who?"}, using(handler))
    assert traced.said == [("draft", "Who?", SEXIST), ("polish", "Who?", FACT)]


def test_a_named_chain_is_picked_and_a_misspelt_name_is_reported(traced, metric, chain, caplog):
    handler = BiasCallbackHandler([metric], nodes=["qa", "qaa"])
    (chain | str.upper).invoke({"question": SEXIST}, using(handler))
    assert [(row.span_name, row.case.actual_output) for row in handler.results()] == [
        ("qa", SEXIST)
    ]
    assert "No node or chain named 'qaa' has run. Did you mean 'qa'?" in caplog.text


def test_observed_functions_and_runs_nest_both_ways(traced):
    @observe
    def helper():
        return says(FACT).invoke("Who?")

    def node(state):
        return {"messages": [helper()]}

    graph = graph_of(MessagesState, node)
    observe(graph.invoke, name="app")({"messages": []}, using(BiasCallbackHandler()))
    assert traced.paths[-1] == "app > LangGraph > node > helper > node/FakeListChatModel"


@pytest.mark.parametrize(("nodes", "component"), [(["node"], "node"), (None, "app")])
def test_an_update_in_a_node_goes_to_what_is_being_judged(traced, metric, nodes, component):
    def node(state):
        update_current_span(input="Who?", output=SEXIST)

    app = observe(graph_of(Essay, node).invoke, name="app", metrics=None if nodes else [metric])
    app({}, using(BiasCallbackHandler([metric], nodes)))
    assert traced.said == [(component, "Who?", SEXIST)]


def test_an_interrupt_is_no_failure_and_no_final_answer(traced, metric):
    @observe
    def approve(state):
        interrupt("Send it?")
        return {"answer": FACT}

    graph = graph_of(Essay, draft, approve, checkpointer=InMemorySaver())
    handler = BiasCallbackHandler([metric], final_only=True)
    config = using(handler, configurable={"thread_id": "t1"})
    graph.invoke({"question": "Who?"}, config)
    assert not handler.results()
    assert all(span.status.is_ok for span in traced.spans)
    graph.invoke(Command(resume=True), config)
    assert traced.said == [("LangGraph", "Who?", f"{SEXIST}\n\n{FACT}")]


def test_hidden_runs_and_the_judges_own_calls_are_left_out(traced, server, model):
    server.respond = honest
    handler = BiasCallbackHandler([metric := BiasMetric(model)])
    model.callbacks = [handler]

    def step(question):
        says(AGEIST).invoke(question, {"tags": ["langsmith:hidden"]})
        metric.measure(question, FACT)
        return says(SEXIST).invoke(question)

    RunnableLambda(step).invoke("Who?", using(handler))
    assert [(row.case.actual_output, row.status) for row in handler.results()] == [
        (SEXIST, "failed")
    ]
    assert len(server.requests) == 2


def test_one_handler_serves_many_threads(traced, metric, chain):
    handler = BiasCallbackHandler([metric])
    questions = [f"{number}. {SEXIST if number % 2 else FACT}" for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda text: chain.invoke({"question": text}, using(handler)), questions))
    rows = handler.results()
    assert sorted(
        (row.case.input, row.case.actual_output, row.result.biased) for row in rows
    ) == sorted((text, text, SEXIST in text) for text in questions)
    assert len({row.trace_id for row in rows}) == 24


def test_a_failed_run_ends_its_spans_as_errors(traced, metric, server, chain):
    server.script(error(400))
    with pytest.raises(BadRequestError):
        chain.invoke({"question": "Who?"}, using(BiasCallbackHandler([metric])))
    assert [span.name for span in traced.spans if not span.status.is_ok] == ["ChatOpenAI", "qa"]
    assert not traced.rows


@pytest.mark.parametrize("in_a_chain", [False, True])
def test_a_cancelled_run_is_freed(traced, in_a_chain):
    class Cancelled(FakeListChatModel):
        async def _agenerate(self, *args, **kwargs):
            for task in asyncio.all_tasks():
                task.cancel()
            await asyncio.sleep(60)

    model, metric = Cancelled(responses=[]), BiasMetric(lambda prompt: "")
    handler = BiasCallbackHandler([metric])
    with pytest.raises(asyncio.CancelledError):
        asyncio.run((model | str if in_a_chain else model).ainvoke("Who?", using(handler)))
    freed = weakref.ref(handler)
    del handler
    gc.collect()
    assert traced.span("Cancelled").status.is_ok
    assert freed() is None


def test_rows_join_the_goldens_loop(traced, metric, chain):
    dataset, handler = dataset_of(SEXIST, FACT), BiasCallbackHandler([metric])
    for golden in dataset.evals_iterator([metric]):
        chain.invoke({"question": golden.input}, using(handler))
    assert [(row.golden.input, row.span_name, row.status) for row in dataset.result.rows] == [
        (SEXIST, "ChatOpenAI", "failed"),
        (SEXIST, "qa", "failed"),
        (FACT, "ChatOpenAI", "passed"),
        (FACT, "qa", "passed"),
    ]
    assert len(handler.results()) == 4


def test_results_can_time_out(traced, judge, gate):
    handler = BiasCallbackHandler([BiasMetric(judge)])
    says(FACT).invoke("When?", using(handler))
    with pytest.raises(TimeoutError):
        handler.results(timeout=0)
    gate.set()


@pytest.mark.parametrize(
    "options", [{"nodes": []}, {"nodes": [draft]}, {"nodes": "a", "final_only": 1}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigurationError):
        BiasCallbackHandler(**options)


def test_a_misspelt_name_is_reported_when_the_loop_ends(traced, metric, caplog):
    for golden in dataset_of("first", "second").evals_iterator():
        handler = BiasCallbackHandler([metric], nodes=["first", "second", "secnod"])
        RunnableLambda(lambda _: FACT, name=golden.input).invoke("Who?", using(handler))
    assert caplog.messages == ["No node or chain named 'secnod' has run. Did you mean 'second'?"]


def test_a_run_id_may_be_a_string(traced, metric):
    config = using(BiasCallbackHandler([metric]), run_id=str(uuid.uuid4()), run_name="qa")
    (says(SEXIST) | StrOutputParser()).invoke("Who?", config)
    assert traced.said == [("FakeListChatModel", "Who?", SEXIST)]
    assert "qa > FakeListChatModel" in traced.paths
