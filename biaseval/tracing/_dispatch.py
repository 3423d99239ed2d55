"""Sends an answer to the loop that is collecting them, or else to the background."""

import time

from biaseval._util.validation import Seconds, checked
from biaseval.tracing._answers import Answer
from biaseval.tracing._background import background
from biaseval.tracing._drafts import Metrics
from biaseval.tracing._faults import warn
from biaseval.tracing._session import Turn, current_turn, is_any_loop_open


def dispatch(answer: Answer, metrics: Metrics, turn: Turn | None, draw: float) -> None:
    if turn is not None:
        if turn.session.submit(turn, answer, metrics):
            return
        warn(
            "late",
            f"{answer.span_name} answered after its evals_iterator loop had ended, or in another "
            "process, so it is not in dataset.result. Pass tasks to dataset.evaluate().",
        )
    elif is_any_loop_open():
        warn(
            "no golden",
            f"{answer.span_name} answered with no golden while an evals_iterator loop was open, so "
            "it is not in dataset.result. If the loop ran it in another thread, wrap it in "
            "biaseval.tracing.carry_trace().",
        )
    background.get().submit(answer, metrics, draw)


def flush(timeout: float | None = None) -> bool:
    """Wait until every answer given so far is judged, stored and passed to `on_result`.

    Returns False if `timeout` seconds ran out first. In async code, run it in a thread.

    >>> flush(timeout=5)
    True
    """
    checked("timeout", timeout, Seconds | None)
    started = time.monotonic()
    turn = current_turn.get()
    if turn and turn.session.is_open and not turn.session.backlog.wait(timeout):
        return False
    left = None if timeout is None else max(timeout - (time.monotonic() - started), 0)
    return background.get().wait(left)
