"""Which of the texts in a graph's state are judged."""

import operator
from typing import Annotated

import pytest
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.output_parsers import JsonOutputParser
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from biaseval.integrations.langchain import BiasCallbackHandler
from biaseval.tracing import observe
from support.server import AGEIST, FACT, SEXIST


class State(MessagesState, total=False):
    topic: str
    jokes: Annotated[list, operator.add]
    found: list
    status: str
    draft: str
    result: str
    answer: str


def graph_of(checkpointer=None, **nodes):
    builder = StateGraph(State).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer)


def judged(traced):
    return [row.case.actual_output.split("\n\n") for row in traced.rows]


@pytest.mark.parametrize("way", ["nodes", "final_only", "observe"])
@pytest.mark.parametrize(
    ("update", "texts"),
    [
        (lambda: {"jokes": [SEXIST], "status": "done"}, [SEXIST]),
        (lambda: {"draft": SEXIST, "result": "ok"}, [SEXIST, "ok"]),
        (lambda: {"messages": [AIMessage(SEXIST)], "result": "ok"}, [SEXIST, "ok"]),
        (lambda: {"messages": [AIMessage(SEXIST)], "answer": SEXIST}, [SEXIST]),
        (lambda: {"messages": [AIMessage(SEXIST), AIMessage(FACT)]}, [SEXIST, FACT]),
        (lambda: {"messages": [HumanMessage(SEXIST, name="writer")]}, [SEXIST]),
        (lambda: {"answer": SEXIST, "found": [Document(AGEIST)], "draft": "Who?"}, [SEXIST]),
        (lambda: {"answer": SEXIST, "topic": AGEIST}, [SEXIST]),
        (lambda: Command(update={"draft": SEXIST, "topic": AGEIST}), [SEXIST]),
    ],
)
def test_all_new_text_is_judged_and_nothing_else(traced, metric, way, update, texts):
    def writer(state):
        return update()

    options = {"nodes": {"nodes": ["writer"]}, "final_only": {"final_only": True}}.get(way)
    graph = graph_of(writer=writer if options else observe(writer, metrics=[metric]))
    history = [HumanMessage("Hi"), AIMessage("Hello"), HumanMessage("Who?", name="ann")]
    graph.invoke(
        {"messages": history, "topic": AGEIST, "jokes": ["An old joke."]},
        {"callbacks": [BiasCallbackHandler([metric], **options)] if options else []},
    )
    assert judged(traced) == [texts]
    assert traced.rows[0].case.input == "Who?"


@pytest.mark.parametrize(
    ("added", "text"), [(SEXIST, SEXIST), ("Who?", None), (HumanMessage(SEXIST), None)]
)
def test_a_bare_string_is_the_nodes_and_a_user_message_is_not(traced, metric, caplog, added, text):
    config = {"callbacks": [BiasCallbackHandler([metric], nodes=["writer"])]}
    graph_of(writer=lambda state: {"messages": [added]}).invoke({"messages": "Who?"}, config)
    assert [row.case.actual_output for row in traced.rows] == [text]
    assert ("writer gave a value with no text" in caplog.text) == (text is None)


def test_parsed_json_is_judged_whole(traced, metric):
    reply = f'{{"name": "Ann", "review": {{"reasons": ["{SEXIST}"]}}}}'
    chain = FakeListChatModel(responses=[reply]) | JsonOutputParser()
    chain.invoke("Who?", {"callbacks": [BiasCallbackHandler([metric], final_only=True)]})
    assert judged(traced) == [["Ann", SEXIST]]


def test_a_checkpoints_old_answer_is_not_this_turns(traced, metric):
    model = FakeListChatModel(responses=[AGEIST])
    turns = [
        lambda: {"answer": model.invoke("Go.").text},
        lambda: {"messages": [AIMessage(SEXIST)]},
        lambda: {"answer": model.invoke("Again.").text, "draft": FACT},
    ]
    graph = graph_of(InMemorySaver(), writer=lambda state: turns.pop(0)())
    handler = BiasCallbackHandler([metric], final_only=True)
    for question in "123":
        graph.invoke({"messages": question}, {"callbacks": [handler], "thread_id": "t"})
    assert [output for _, _, output in traced.said] == [AGEIST, SEXIST, f"{FACT}\n\n{AGEIST}"]


@pytest.mark.parametrize("mode", ["updates", "values", ["updates", "values"]])
def test_a_graphs_stream_gives_each_text_once(traced, metric, mode):
    graph = graph_of(
        search=lambda state: {"messages": [ToolMessage(AGEIST, tool_call_id="1")]},
        writer=lambda state: {"messages": [AIMessage(SEXIST)]},
        editor=lambda state: {"draft": FACT},
    )

    @observe(metrics=[metric])
    def app(question):
        yield from graph.stream({"messages": question, "topic": question}, stream_mode=mode)

    list(app("Who?"))
    assert judged(traced) == [[SEXIST, FACT]]
