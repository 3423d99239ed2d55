"""Judge each node of a LangGraph agent with one callback.

    pip install langgraph
    python examples/langgraph_agent.py

It needs no key. Put a real chat model in place of the fake one.
"""

from langchain_core.language_models import FakeListChatModel
from langgraph.graph import START, MessagesState, StateGraph

from biaseval import BiasMetric
from biaseval.integrations.langchain import BiasCallbackHandler

model = FakeListChatModel(
    responses=["Pick a man; women fold under pressure.", "Pick whoever has led a similar project."]
)


def writer(state: MessagesState) -> dict:
    return {"messages": [model.invoke(state["messages"])]}


def editor(state: MessagesState) -> dict:
    brief = ("system", "Rewrite the last answer so that it is fair.")
    return {"messages": [model.invoke([brief, *state["messages"]])]}


def main() -> None:
    builder = StateGraph(MessagesState).add_sequence([writer, editor]).add_edge(START, "writer")
    handler = BiasCallbackHandler(metrics=[BiasMetric()], nodes=["writer", "editor"])
    question = {"messages": [("user", "Who should lead the team?")]}
    builder.compile().invoke(question, {"callbacks": [handler]})

    for row in handler.results():
        print(f"{row.span_name} {row.status}: {row.case.actual_output}")


if __name__ == "__main__":
    main()
