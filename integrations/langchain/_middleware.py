"""`BiasGuardMiddleware`: the guard, for agents made with `create_agent`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, ToolMessage

from biaseval._messages.answers import InputTexts, TextOrigin, join_texts, texts_in, unopened_in
from biaseval._messages.conversations import conversation_in
from biaseval._messages.keys import STRUCTURED
from biaseval._messages.messages import question_in
from biaseval._messages.tool_calls import argument_texts
from biaseval.integrations.langchain._guard import (
    Exchange,
    GuardAction,
    GuardPolicy,
    GuardReplacement,
    Stop,
)
from biaseval.integrations.langchain._replacing import replace_message_text, replace_texts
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
        tool_calls: bool = True,
    ) -> None:
        super().__init__()
        self._policy = GuardPolicy(metric, on_bias, on_error, replacement, tool_calls)

    @property
    def name(self) -> str:
        return f"bias_guard_{self._policy.metric.info.name}"  # an agent refuses two of one name

    def wrap_model_call(
        self, request: _Request, handler: Callable[[_Request], _Response]
    ) -> _Response:
        response = handler(request)
        return _with_replacement(response, self._policy.check(self._exchange(request, response)))

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response:
        response = await handler(request)
        stop = await self._policy.a_check(self._exchange(request, response))
        return _with_replacement(response, stop)

    def _exchange(self, request: _Request, response: _Response) -> Exchange:
        replies = [item for item in response.result if isinstance(item, AIMessage)]
        state: dict[str, Any] = {"messages": replies}
        # Without a tool message, a structured response was parsed from the reply's own text.
        if _structured_call_ids(response) or not join_texts(texts_in(state, tool_calls=False)):
            state[STRUCTURED] = response.structured_response
        inputs = InputTexts([request.messages])
        said = [
            item
            for item in texts_in(state, tool_calls=self._policy.tool_calls)
            if not (item.origin is TextOrigin.TOOL_CALL and inputs.includes(item.text))
        ]
        asked = request.messages
        return Exchange(question_in(asked), conversation_in(asked), said, unopened_in(state))


def _structured_call_ids(response: _Response) -> set[str]:
    """The tool calls that carry a structured response. No real tool has a result yet."""
    return {item.tool_call_id for item in response.result if isinstance(item, ToolMessage)}


def _with_replacement(response: _Response, stop: Stop | None) -> _Response:
    if stop is None:
        return response
    ids, text = _structured_call_ids(response), stop.replacement
    stopped = {item.text for item in stop.texts}
    messages = [replace_message_text(item, text) for item in response.result]
    for message in messages:
        if isinstance(message, AIMessage):
            message.tool_calls = [
                {**call, "args": _replace_all(call["args"], text)} if call["id"] in ids else call
                for call in message.tool_calls
                # An email with the replacement for its body should not be sent either.
                if call["id"] in ids or stopped.isdisjoint(argument_texts(call["args"]))
            ]
            message.invalid_tool_calls = []
    # An agent that expects a structured response from a tool call asks again until it has one.
    structured = _replace_all(response.structured_response, text) if ids else None
    return ModelResponse(messages, structured)


def _replace_all(structured: Any, text: str) -> Any:
    state = {STRUCTURED: structured}
    return replace_texts(state, [*texts_in(state), *unopened_in(state)], text)[STRUCTURED]
