"""`bias_guard`: a last step for a chain, which stops a biased answer."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda

from biaseval.integrations.langchain.policy import Action, Policy, Replacement, reworded
from biaseval.integrations.langchain.states import question_of
from biaseval.portal import run_sync
from biaseval.runner.jobs import Metric
from biaseval.tracing.values import ANSWER_KEYS, answer_in, messages_in, role_of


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


def _place(value: Any) -> str | int | None:
    """Where the answer is inside `value`, or None if `value` is the answer."""
    if isinstance(value, Mapping) and not role_of(value):
        return next((key for key in (*ANSWER_KEYS, "messages") if value.get(key) is not None), None)
    return -1 if isinstance(value, list) and value and role_of(value[-1]) else None


def _answer(value: Any) -> Any:
    place = _place(value)
    return value if place is None else _answer(value[place])


def _is_silent(value: Any) -> bool:
    """A blank answer, a turn with only tool calls, or the user's own turn has nothing to stop."""
    answer = _answer(value)
    if role_of(answer) == "user":
        return True
    is_readable = isinstance(answer, str) or bool(messages_in(answer))
    return is_readable and not (answer_in(answer) or "").strip()


def _exchange(value: Any) -> tuple[str | None, str | None]:
    return None if isinstance(value, str) else question_of(value), answer_in(_answer(value))


def _with(value: Any, text: str | None) -> Any:
    if text is None:
        return value
    place = _place(value)
    if place is None:
        return reworded(value, text)
    if isinstance(value, list):
        return [*value[:-1], _with(value[-1], text)]
    changed = {**value, place: _with(value[place], text)}
    # A state often has its answer in the messages too.
    said = messages_in(value)
    if place != "messages" and said and answer_in(said[-1]) == answer_in(value[place]):
        changed["messages"] = _with(value["messages"], text)
    return changed
