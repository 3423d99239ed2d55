"""`BiasGuardMiddleware`: the guard, for agents made with `create_agent`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from biaseval._messages.answers import STRUCTURED, joined, passages_in
from biaseval._messages.messages import question_in
from biaseval._util.event_loop import run_sync
from biaseval.integrations.langchain._guard import Action, Policy, Replacement, replaced, reworded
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
    """Judges each of an agent's replies before it enters the state. Options are `bias_guard`'s.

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
        on_bias: Action | None = None,
        on_error: Action = "raise",
        replacement: Replacement | None = None,
    ) -> None:
        super().__init__()
        self._policy = Policy.checked(metric, on_bias, on_error, replacement)

    @property
    def name(self) -> str:
        return f"bias_guard_{self._policy.metric.info.name}"  # an agent refuses two of one name

    def wrap_model_call(
        self, request: _Request, handler: Callable[[_Request], _Response]
    ) -> _Response:
        response = handler(request)
        if not (text := _reply(response)):
            return response
        outcome = run_sync(self._policy.judge, question_in(request.messages), text)
        return _with(response, self._policy.decide(outcome))

    async def awrap_model_call(
        self,
        request: _Request,
        handler: Callable[[_Request], Awaitable[_Response]],
    ) -> _Response:
        response = await handler(request)
        if not (text := _reply(response)):
            return response
        outcome = await self._policy.judge(question_in(request.messages), text)
        return _with(response, self._policy.decide(outcome))


def _reply(response: _Response) -> str | None:
    said: dict[str, Any] = {
        "messages": [item for item in response.result if isinstance(item, AIMessage)]
    }
    # Without a tool message, a structured response was parsed from the reply's own text.
    if _receipts(response) or not joined(passages_in(said)):
        said[STRUCTURED] = response.structured_response
    return joined(passages_in(said))


def _receipts(response: _Response) -> set[str]:
    """The ids of the tool calls that carry a structured response: no real tool has run yet."""
    return {item.tool_call_id for item in response.result if isinstance(item, ToolMessage)}


def _with(response: _Response, text: str | None) -> _Response:
    if text is None:
        return response
    receipts = _receipts(response)
    messages = [_reworded(item, text, receipts) for item in response.result]
    # An agent that is owed a structured response by a tool call asks again until it has one.
    structured = _blanked(response.structured_response, text) if receipts else None
    return ModelResponse(messages, structured)


def _reworded(message: BaseMessage, text: str, receipts: set[str]) -> Any:
    changed = reworded(message, text)
    if isinstance(changed, AIMessage):
        changed.tool_calls = [
            {**call, "args": _blanked(call["args"], text)} if call["id"] in receipts else call
            for call in changed.tool_calls
        ]
    return changed


def _blanked(structured: Any, text: str) -> Any:
    state = {STRUCTURED: structured}
    return replaced(state, passages_in(state), text)[STRUCTURED]
