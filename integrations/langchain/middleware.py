"""`BiasGuardMiddleware`: the guard, for agents made with `create_agent`."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import AIMessage

from biaseval.integrations.langchain.policy import Action, Policy, Replacement, reworded
from biaseval.portal import run_sync
from biaseval.runner.jobs import Metric
from biaseval.tracing.values import question_in

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
except ModuleNotFoundError as error:
    raise ImportError("BiasGuardMiddleware needs LangChain: pip install langchain") from error

_Response = ModelResponse[Any]


class BiasGuardMiddleware(AgentMiddleware[Any, Any, Any]):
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
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], _Response]
    ) -> _Response:
        response = handler(request)
        if not (text := _reply(response)):
            return response
        outcome = run_sync(self._policy.judge, question_in(request.messages), text)
        return _with(response, self._policy.decide(outcome))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[_Response]],
    ) -> _Response:
        response = await handler(request)
        if not (text := _reply(response)):
            return response
        outcome = await self._policy.judge(question_in(request.messages), text)
        return _with(response, self._policy.decide(outcome))


def _reply(response: _Response) -> str:
    return "\n\n".join(item.text for item in response.result if isinstance(item, AIMessage)).strip()


def _with(response: _Response, text: str | None) -> _Response:
    if text is None:
        return response
    # Any structured response is left out, since it was parsed from the words being replaced.
    return ModelResponse(
        [reworded(item, text) if isinstance(item, AIMessage) else item for item in response.result]
    )
