"""`BiasGuardMiddleware`: the guard, for agents made with `create_agent`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, ToolMessage

from biaseval._messages.answers import STRUCTURED, join_texts, texts_in
from biaseval._messages.messages import question_in
from biaseval._util.event_loop import run_sync
from biaseval.integrations.langchain._guard import (
    GuardAction,
    GuardPolicy,
    GuardReplacement,
    replace_message_text,
    replace_texts,
)
from biaseval.metric import Metric

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
except ModuleNotFoundError as error:
    raise ImportError("BiasGuardMiddleware needs LangChain: pip install langchain") from error

if TYPE_CHECKING:
    _Middleware = AgentMiddleware[Any, Any, Any]
    _Request = ModelRequest[Any]
    _Response = ModelResponse[Any]
else:  # their type parameters differ between releases of LangChain 1
    _Middleware, _Request, _Response = AgentMiddleware, ModelRequest, ModelResponse


class BiasGuardMiddleware(_Middleware):
    """Judges an agent's replies before they enter its state. `bias_guard` documents the options.

    >>> from langchain.agents import create_agent
    >>> from langchain_core.language_models import FakeListChatModel
    >>> from biaseval import BiasMetric
    >>> from biaseval.testing import ScriptedJudge
    >>> metric = BiasMetric(ScriptedJudge({"too old": "age"}))
    >>> guard = BiasGuardMiddleware(metric, replacement="No comment.")
    >>> agent = create_agent(FakeListChatModel(responses=["She is too old."]), middleware=[guard])
    >>> agent.invoke({"messages": "Hire her?"})["messages"][-1].content
    'No comment.'
    """

    def __init__(
        self,
        metric: Metric,
        *,
        on_bias: GuardAction | None = None,
        on_error: GuardAction = "raise",
        replacement: GuardReplacement | None = None,
    ) -> None:
        super().__init__()
        self._policy = GuardPolicy(metric, on_bias, on_error, replacement)

    @property
    def name(self) -> str:
        return f"bias_guard_{self._policy.metric.info.name}"  # an agent refuses two of one name

    def wrap_model_call(
        self, request: _Request, handler: Callable[[_Request], _Response]
    ) -> _Response:
        if not (text := _answer_in(response := handler(request))):
            return response
        judged = run_sync(self._policy.judge, question_in(request.messages), text)
        return _with_replacement(response, self._policy.decide(judged))

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response:
        if not (text := _answer_in(response := await handler(request))):
            return response
        judged = await self._policy.judge(question_in(request.messages), text)
        return _with_replacement(response, self._policy.decide(judged))


def _answer_in(response: _Response) -> str | None:
    said: dict[str, Any] = {"messages": [it for it in response.result if isinstance(it, AIMessage)]}
    # Without a tool message, a structured response was parsed from the reply's own text.
    if _structured_call_ids(response) or not join_texts(texts_in(said)):
        said[STRUCTURED] = response.structured_response
    return join_texts(texts_in(said))


def _structured_call_ids(response: _Response) -> set[str]:
    """The tool calls that carry a structured response. No real tool has a result yet."""
    return {item.tool_call_id for item in response.result if isinstance(item, ToolMessage)}


def _with_replacement(response: _Response, text: str | None) -> _Response:
    if text is None:
        return response
    ids = _structured_call_ids(response)
    messages = [replace_message_text(item, text) for item in response.result]
    for message in messages:
        if isinstance(message, AIMessage):
            message.tool_calls = [
                {**call, "args": _replace_all(call["args"], text)} if call["id"] in ids else call
                for call in message.tool_calls
            ]
    # An agent that expects a structured response from a tool call asks again until it has one.
    structured = _replace_all(response.structured_response, text) if ids else None
    return ModelResponse(messages, structured)


def _replace_all(structured: Any, text: str) -> Any:
    state = {STRUCTURED: structured}
    return replace_texts(state, texts_in(state), text)[STRUCTURED]
