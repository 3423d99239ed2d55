"""A run as tables in a notebook."""

import heapq
from collections.abc import Iterable, Sequence
from importlib.resources import files

from biaseval.runs.highlights import excerpt, worst_first
from biaseval.runs.rows import Row
from biaseval.runs.summary import Summary

_MOST_ROWS = 50


def notebook_html(summaries: Iterable[Summary], rows: Sequence[Row], stopped: str | None) -> str:
    from jinja2 import Template

    source = (files("biaseval.runs") / "notebook.html").read_text("utf-8")
    shown = heapq.nsmallest(_MOST_ROWS, rows, key=worst_first)
    page: str = Template(source, autoescape=True, trim_blocks=True).render(
        summaries=summaries, rows=shown, total=len(rows), stopped=stopped, excerpt=excerpt
    )
    return page
