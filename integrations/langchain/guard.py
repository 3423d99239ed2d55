"""`bias_guard`: a last step for a chain, which stops a biased answer."""

from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda

from biaseval.integrations.langchain.policy import Action, Policy, Replacement
from biaseval.integrations.langchain.rewording import replaced
from biaseval.portal import run_sync
from biaseval.runner.jobs import Metric
from biaseval.tracing.reading.passages import Kind, Passage, is_plain, joined, passages_in
from biaseval.tracing.reading.questions import question_in
from biaseval.tracing.reading.shapes import messages_in


def bias_guard(
    metric: Metric,
    *,
    on_bias: Action | None = None,
    on_error: Action = "raise",
    replacement: Replacement | None = None,
) -> Runnable[Any, Any]:
    """A Runnable that waits for the verdict on its input, and gives back the same kind of value.

    It takes a string, a message, a graph's state, or a dict such as `{"question": ..., "answer":
    ...}`. A stream is held back until all of it has been judged.

    >>> from biaseval import BiasMetric
    >>> from biaseval.testing import ScriptedJudge
    >>> guard = bias_guard(BiasMetric(ScriptedJudge({"too old": "age"})), replacement="No comment.")
    >>> guard.batch(["She is too old.", "She starts on Monday."])
    ['No comment.', 'She starts on Monday.']

    Args:
        metric: An answer is stopped if it fails this. With no threshold, if it has any bias.
        on_bias: `"raise"` a `BiasedAnswerError`, `"replace"` the answer, or `"pass"` it on with a
            logged warning. By default it raises, unless there is a `replacement`.
        on_error: The same choice for when there is no verdict. `"raise"` raises the judge's error.
        replacement: The text to use, or a function from the `BiasResult` (None on error) to it.
    """
    policy = Policy.checked(metric, on_bias, on_error, replacement)

    def guard(value: Any) -> Any:
        if _is_silent(value):
            return value
        return _with(value, policy.decide(run_sync(policy.judge, *_exchange(value))))

    async def a_guard(value: Any) -> Any:
        if _is_silent(value):
            return value
        return _with(value, policy.decide(await policy.judge(*_exchange(value))))

    return RunnableLambda(guard, a_guard, name="bias_guard")


def _answers(value: Any) -> list[Passage]:
    """A guard never sees the chain's inputs, so any text under another key may be the user's."""
    return [item for item in passages_in(value) if is_plain(item) or item.kind is Kind.TOOL]


def _is_silent(value: Any) -> bool:
    """A blank answer, a turn with only tool calls, or the user's own turn has nothing to stop."""
    answers = _answers(value)
    return bool(answers or messages_in(value)) and not joined(answers)


def _exchange(value: Any) -> tuple[str | None, str | None]:
    return None if isinstance(value, str) else question_in(value), joined(_answers(value))


def _with(value: Any, text: str | None) -> Any:
    if text is None:
        return value
    answers = _answers(value)
    said = {item.text for item in answers}
    copies = [
        item
        for item in passages_in(value)
        if item.kind is Kind.RECEIPT or (item.kind is Kind.OTHER and item.text in said)
    ]
    return replaced(value, answers + copies, text)
