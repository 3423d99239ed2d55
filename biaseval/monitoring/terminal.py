"""Windows and states, on a terminal."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from biaseval.monitoring.monitor import State
from biaseval.monitoring.windows import Window
from biaseval.reports.console import safe
from biaseval.text import counted

_MOST_WINDOWS = 50
_LABELS = {
    "passing": ("PASSING", "bold green"),
    "failing": ("FAILING", "bold red"),
    "no_data": ("NO DATA", "dim"),
    "error": ("ERROR  ", "bold yellow"),
}


def print_windows(out: Console, windows: Sequence[Window], *, name_metrics: bool) -> None:
    """Of a long list, the newest are shown, and those that did not pass before any other."""
    in_order = sorted(windows, key=lambda window: window.start)
    rank = {"failing": 2, "error": 2, "passing": 1}
    by_worth = sorted(range(len(in_order)), key=lambda at: rank.get(in_order[at].status, 0))
    for window in (in_order[at] for at in sorted(by_worth[-_MOST_WINDOWS:])):
        revised = " Revised for late rows." * window.revised
        line = f"  {window.period}  {_name(window, name_metrics)}: {window.detail}{revised}"
        out.print(Text.assemble(_LABELS[window.status], safe(line)))
    if hidden := Counter(_words(in_order[at].status) for at in by_worth[:-_MOST_WINDOWS]):
        tally = ", ".join(f"{count:,} {status}" for status, count in hidden.most_common())
        out.print(f"and {counted(hidden.total(), 'more window')} ({tally}), which --report draws")


def print_states(out: Console, states: Sequence[State], *, name_metrics: bool) -> None:
    for state in states:
        out.print(
            Text.assemble(
                safe(f"{_name(state, name_metrics)}: "),
                (_words(state.status), _LABELS[state.status][1]),
                f". The next window is due at {state.next_due:%Y-%m-%d %H:%M:%S} UTC.",
            )
        )


def _name(item: Window | State, with_metric: bool) -> str:
    return f"{item.test} ({item.metric})" if with_metric else item.test


def _words(status: str) -> str:
    return status.replace("_", " ")
