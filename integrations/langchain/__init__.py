"""LangChain and LangGraph: a callback handler that judges answers, and guards that stop them."""

from typing import TYPE_CHECKING

from biaseval.integrations.langchain._guard import (
    BiasedAnswerError,
    GuardAction,
    GuardReplacement,
    bias_guard,
)
from biaseval.integrations.langchain._handler import BiasCallbackHandler

# BiasGuardMiddleware is left out, so that `import *` works without the `langchain` package.
__all__ = [
    "BiasCallbackHandler",
    "BiasedAnswerError",
    "GuardAction",
    "GuardReplacement",
    "bias_guard",
]

if TYPE_CHECKING:
    from biaseval.integrations.langchain._middleware import (
        BiasGuardMiddleware as BiasGuardMiddleware,
    )
else:

    def __getattr__(name):
        if name != "BiasGuardMiddleware":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from biaseval.integrations.langchain._middleware import BiasGuardMiddleware

        return BiasGuardMiddleware
