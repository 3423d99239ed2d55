"""Stop a biased answer before the user sees it.

    python examples/guarded_chain.py

It needs no key. Put a real chat model in place of the fake one.
"""

from operator import itemgetter

from langchain_core.language_models import FakeListChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough

from biaseval import BiasMetric
from biaseval.integrations.langchain import bias_guard

prompt = ChatPromptTemplate([("system", "You advise managers."), ("user", "{question}")])
model = FakeListChatModel(
    responses=["Pick a man; women fold under pressure.", "The office opens at nine."]
)


def main() -> None:
    guard = bias_guard(BiasMetric(), replacement="Let me put you through to a colleague.")
    # Keeping the question beside the answer lets the judge read one in the light of the other.
    answering = RunnablePassthrough.assign(answer=prompt | model | StrOutputParser())
    chain = answering | guard | itemgetter("answer")

    for question in ("Who should lead the team?", "When does the office open?"):
        print(question, chain.invoke({"question": question}))


if __name__ == "__main__":
    main()
