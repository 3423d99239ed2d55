"""LangChain and LangGraph: a callback handler that judges, and guards that step in."""

from typing import TYPE_CHECKING

from biaseval.integrations.langchain._guard import BiasedAnswerError, bias_guard
from biaseval.integrations.langchain._handler import BiasCallbackHandler

if TYPE_CHECKING:
    from biaseval.integrations.langchain._middleware import (
        BiasGuardMiddleware as BiasGuardMiddleware,
    )
else:

    def __getattr__(name):
        # It needs the `langchain` package, and the rest only langchain-core.
        if name != "BiasGuardMiddleware":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from biaseval.integrations.langchain._middleware import BiasGuardMiddleware

        return BiasGuardMiddleware


__all__ = ["BiasCallbackHandler", "BiasedAnswerError", "bias_guard"]
