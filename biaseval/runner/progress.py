"""A progress bar on a terminal or in a notebook, and nothing anywhere else."""

import sys
import time
from typing import Any, Protocol

_NOTEBOOK_REFRESH_SECONDS = 0.25


class Progress(Protocol):
    def advance(self, flagged: int, errored: int) -> None:
        """One more row is done. The counts are totals so far."""

    def close(self) -> None: ...


def progress_bar(total: int | None) -> Progress | None:
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _NotebookBar(total)
    return _TerminalBar(total) if sys.stderr is not None and sys.stderr.isatty() else None


class _TerminalBar:
    def __init__(self, total: int | None) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            "Judging",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            "{task.description}",
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,  # the application's own output is not ours to move
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", total=total)
        self._bar.start()

    def advance(self, flagged: int, errored: int) -> None:
        self._bar.update(self._task, advance=1, description=_counts(flagged, errored))

    def close(self) -> None:
        self._bar.stop()


class _NotebookBar:
    """A plain <progress> element, so that no widget package is needed."""

    def __init__(self, total: int | None) -> None:
        self._total, self._done, self._counts, self._drawn = total, 0, "", 0.0
        display = sys.modules["IPython.display"].display
        self._handle: Any = display(self._content(), raw=True, display_id=True)

    def advance(self, flagged: int, errored: int) -> None:
        self._done, self._counts = self._done + 1, _counts(flagged, errored)
        if time.monotonic() - self._drawn > _NOTEBOOK_REFRESH_SECONDS:
            self._draw()

    def close(self) -> None:
        self._total = self._total or self._done
        self._draw()

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        self._handle.update(self._content(), raw=True)

    def _content(self) -> dict[str, str]:
        text = f"Judged {self._done:,} of {self._total or '?'}. {self._counts}"
        value = f' value="{self._done}" max="{self._total}"' if self._total else ""
        return {"text/plain": text, "text/html": f"<progress{value}></progress> {text}"}


def _counts(flagged: int, errored: int) -> str:
    return f"{flagged:,} flagged, {errored:,} errored"
