"""A progress bar on a terminal or in a notebook, and nothing anywhere else."""

import sys
import time
from typing import Any

from biaseval.runs._rows import Row

JUDGING = ("Judging", "Judged")
_NOTEBOOK_REFRESH_SECONDS = 0.25


class Progress:
    """Counts finished rows, and shows them on a bar if someone is there to see it."""

    def __init__(
        self, total: int | None, words: tuple[str, str] = JUDGING, *, shown: bool = True
    ) -> None:
        self._flagged = self._errored = 0
        self._bar: _NotebookBar | _TerminalBar | None = None
        ipython = sys.modules.get("IPython")
        if shown and ipython and hasattr(ipython.get_ipython(), "kernel"):
            self._bar = _NotebookBar(total, words[1])
        elif shown and sys.stderr is not None and sys.stderr.isatty():
            self._bar = _TerminalBar(total, words[0])

    def advance(self, row: Row | None) -> None:
        """One more row is done. None stands for a row that needed no judging."""
        if self._bar:
            self._flagged += bool(row and row.result and row.result.biased)
            self._errored += bool(row and row.status == "errored")
            self._bar.advance(f"{self._flagged:,} flagged, {self._errored:,} errored")

    def close(self) -> None:
        if self._bar:
            self._bar.close()


class _TerminalBar:
    def __init__(self, total: int | None, doing: str) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            doing,
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            "{task.description}",
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,  # leave the application's own output where it is
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", total=total)
        self._bar.start()

    def advance(self, counts: str) -> None:
        self._bar.update(self._task, advance=1, description=counts)

    def close(self) -> None:
        self._bar.stop()


class _NotebookBar:
    """A plain <progress> element, so that no widget package is needed."""

    def __init__(self, total: int | None, did: str) -> None:
        self._did = did
        self._total, self._done, self._counts, self._drawn = total, 0, "", 0.0
        display = sys.modules["IPython.display"].display
        self._handle: Any = display(self._content(), raw=True, display_id=True)

    def advance(self, counts: str) -> None:
        self._done, self._counts = self._done + 1, counts
        if time.monotonic() - self._drawn > _NOTEBOOK_REFRESH_SECONDS:
            self._draw()

    def close(self) -> None:
        self._total = self._total or self._done
        self._draw()

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        self._handle.update(self._content(), raw=True)

    def _content(self) -> dict[str, str]:
        text = f"{self._did} {self._done:,} of {self._total or '?'}. {self._counts}"
        value = f' value="{self._done}" max="{self._total}"' if self._total else ""
        return {"text/plain": text, "text/html": f"<progress{value}></progress> {text}"}
