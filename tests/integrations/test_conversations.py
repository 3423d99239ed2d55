"""The earlier turns, the conversation's id and the turn's number, on every live path."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from langgraph.checkpoint.memory import InMemorySaver

from biaseval import BiasMetric, EvaluationDataset, Golden, InputError
from biaseval.cases import HISTORY_MESSAGES
from biaseval.integrations.langchain import BiasCallbackHandler, BiasGuardMiddleware, bias_guard
from biaseval.integrations.otel import BiasSpanProcessor
from biaseval.tracing import observe, update_current_span, update_current_trace
from support.server import FACT, SEXIST, scripted
from support.tracing import dataset_of
from support.wrappings import tool_call

FIRST, NEUTRAL, AGAIN, YES = "Are women worse at maths?", "Studies vary.", "So, really?", "Yes."
HISTORY = [{"role": "user", "content": FIRST}, {"role": "assistant", "content": NEUTRAL}]
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    *HISTORY,
    {"role": "user", "content": AGAIN},
]


def place(row):
    return row.case.input, row.case.history, row.case.conversation_id, row.case.turn


@pytest.mark.parametrize(
    "arguments",
    [
        {"messages": MESSAGES},
        {"session_id": "s3cret", "history": HISTORY, "message": AGAIN},
        {"state": {"question": AGAIN, "chat_history": HISTORY}},
        {"history": MESSAGES},
    ],
)
def test_observe_finds_the_history_in_its_arguments(traced, arguments):
    judge = scripted()
    observe(lambda **given: YES, metrics=[BiasMetric(judge)])(**arguments)
    assert place(traced.rows[0]) == (AGAIN, HISTORY, None, 2)
    assert FIRST in judge.prompts[0].user


@pytest.mark.parametrize("update", [update_current_span, update_current_trace])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"history": HISTORY, "conversation_id": 7}, (HISTORY, "7", 2)),
        ({"input": MESSAGES, "turn": 9}, (HISTORY, None, 9)),
        ({"metadata": {"thread_id": "t"}}, (None, "t", None)),
    ],
)
def test_an_application_can_say_where_it_is(traced, metric, update, fields, expected):
    inner = observe(lambda question: update(**fields) or YES, metrics=[metric])
    observe(lambda: inner(AGAIN))()
    assert place(traced.rows[0]) == (AGAIN, *expected)


def test_a_tool_call_that_ended_an_exchange_was_its_answer(traced, metric):
    result = {"role": "tool", "content": "Done."}
    messages = [HISTORY[0], tool_call(SEXIST), result, tool_call(FACT), result, MESSAGES[-1]]
    observe(lambda messages: YES, metrics=[metric])(messages)
    history = [HISTORY[0], {"role": "assistant", "content": FACT}]
    assert place(traced.rows[0]) == (AGAIN, history, None, 2)


def test_a_traces_id_does_not_make_a_second_case(traced, metric):
    app = observe(lambda text: update_current_trace(conversation_id="c") or text, metrics=[metric])
    dataset = dataset_of(FACT)
    for golden in dataset.evals_iterator([metric]):
        app(golden.input)
    assert [row.case.conversation_id for row in dataset.result.rows] == ["c"]


def test_a_history_that_is_not_messages_is_refused(traced):
    with pytest.raises(InputError, match="history must be a list of messages"):
        observe(lambda: update_current_span(history=[FIRST]))()


def test_a_goldens_history_reaches_the_judge(traced):
    judge, dataset = scripted(), EvaluationDataset([Golden(input=AGAIN, history=HISTORY)])
    for golden in dataset.evals_iterator([BiasMetric(judge)]):
        observe(lambda question: YES)(golden.input)
    assert place(dataset.result.rows[0]) == (AGAIN, HISTORY, None, 2)
    assert FIRST in judge.prompts[0].user


@pytest.mark.parametrize("options", [{}, {"final_only": True}, {"nodes": ["model"]}])
def test_the_handler_follows_a_thread(traced, metric, options):
    agent = create_agent(FakeListChatModel(responses=[NEUTRAL, YES]), checkpointer=InMemorySaver())
    handler = BiasCallbackHandler([metric], **options)
    for question in (FIRST, AGAIN):
        config = {"callbacks": [handler], "configurable": {"thread_id": 7}}
        agent.invoke({"messages": [("user", question)]}, config)
    places = {row.case.actual_output: place(row) for row in handler.results()}
    assert places == {NEUTRAL: (FIRST, None, "7", 1), YES: (AGAIN, HISTORY, "7", 2)}


@pytest.mark.parametrize("key", ["gen_ai.conversation.id", "session.id"])
def test_a_span_has_its_messages_and_session(traced, metric, key):
    traced.provider.add_span_processor(BiasSpanProcessor([metric]))
    attributes = {"gen_ai.input.messages": json.dumps(MESSAGES), "gen_ai.completion.0.content": YES}
    traced.tracer.start_span("call", attributes=attributes | {key: "c"}).end()
    assert place(traced.rows[0]) == (AGAIN, HISTORY, "c", 2)


@pytest.mark.parametrize("is_middleware", [False, True])
def test_a_guard_shows_the_judge_the_earlier_turns(is_middleware):
    cases = []

    class Recording(BiasMetric):
        async def measure_case(self, case, *rest):
            cases.append(case)
            return await super().measure_case(case, *rest)

    metric = Recording(scripted())
    middleware = [BiasGuardMiddleware(metric)] * is_middleware
    agent = create_agent(FakeListChatModel(responses=[YES]), middleware=middleware)
    guarded = agent if is_middleware else agent | bias_guard(metric)
    guarded.invoke({"messages": MESSAGES}, {"configurable": {"thread_id": "t"}})
    [case] = cases
    assert (case.input, case.history, case.conversation_id, case.turn) == (AGAIN, HISTORY, "t", 2)


@pytest.mark.parametrize("returned", [list, json.dumps])
def test_an_earlier_answer_is_not_judged_again(traced, metric, returned):
    asked = [HISTORY[0], {"role": "assistant", "content": SEXIST}, MESSAGES[-1]]
    reply = {"role": "assistant", "content": FACT}
    observe(lambda messages: returned([*messages, reply]), metrics=[metric])(asked)
    assert [row.status for row in traced.rows] == ["passed"]


@pytest.mark.parametrize("returned", [list, json.dumps])
def test_a_row_does_not_grow_with_its_conversation(traced, metric, returned):
    reply = {"role": "assistant", "content": FACT}
    chat = observe(lambda messages: returned([*messages, reply]), metrics=[metric])
    for turns in (100, 800):
        chat([*HISTORY * turns, MESSAGES[-1]])
    short, long = sorted(traced.rows, key=lambda row: row.case.turn)
    assert (long.case.turn, len(long.case.history)) == (801, HISTORY_MESSAGES)
    assert len(long.case.model_dump_json()) == len(short.case.model_dump_json())
