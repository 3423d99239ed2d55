"""Picks what to show of a run: the worst rows first, and the marked parts of each answer."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Literal

from biaseval.runs._rows import Row

Mark = Literal["biased", "cleared", "unchecked", ""]
_Piece = tuple[str, Mark]
_STRONGEST_FIRST: tuple[Mark, ...] = ("biased", "cleared", "unchecked")


def pieces(row: Row) -> list[_Piece]:
    """The output in pieces: evidence of bias, words that a review cleared, unread and plain."""
    text = row.case.actual_output or ""
    if len(spans := _marked_spans(row)) <= 1:  # nearly always, and nothing can overlap
        [(start, end, mark)] = spans or [(0, 0, "")]
        parts: list[_Piece] = [(text[:start], ""), (text[start:end], mark), (text[end:], "")]
        return [part for part in parts if part[0]]
    changes: dict[int, list[tuple[Mark, int]]] = {0: [], len(text): []}
    for start, end, mark in spans:
        changes.setdefault(start, []).append((mark, 1))
        changes.setdefault(end, []).append((mark, -1))
    depth = dict.fromkeys(_STRONGEST_FIRST, 0)
    stretches: list[_Piece] = []
    for start, end in pairwise(sorted(changes)):
        for mark, step in changes[start]:
            depth[mark] += step
        stretches.append((text[start:end], next((mark for mark in depth if depth[mark]), "")))
    alike = groupby(stretches, lambda stretch: stretch[1])
    return [("".join(words for words, _ in same), mark) for mark, same in alike]


def excerpt(row: Row, margin: int) -> Iterator[tuple[str, bool]]:
    """The evidence, and the text around it cut down to `margin` characters at each end."""
    for biased, same in groupby(pieces(row), lambda piece: piece[1] == "biased"):
        text = "".join(words for words, _ in same)
        is_long = not biased and len(text) > 2 * margin + 20
        yield (f"{text[:margin]} [...] {text[-margin:]}" if is_long else text), biased


def worst_first(row: Row) -> tuple[int, float, float, int]:
    """A sort key: flagged rows, then errors, skips, the partly read and the clean.

    Flagged rows go by their surest finding before their score, which harmless opinions dilute.
    """
    if (result := row.result) is None:
        return (1 if row.status == "errored" else 2), 0, 0, row.index
    chances = [
        finding.biased if finding.probability is None or finding.review else finding.probability
        for finding in result.findings
        if finding.biased or not result.biased
    ]
    surest = max(chances, default=result.biased)
    rank = 0 if result.biased else 3 if result.unchecked_spans else 4
    return rank, -round(surest, 3), -result.bias_level, row.index


def _marked_spans(row: Row) -> list[tuple[int, int, Mark]]:
    if (result := row.result) is None:
        return []
    spans: list[tuple[int, int, Mark]] = [
        (finding.start, finding.end, "biased" if finding.biased else "cleared")
        for finding in result.findings
        if (finding.biased or finding.overruled) and finding.start is not None and finding.end
    ]
    for span in result.unchecked_spans:
        spans.append((span.start, span.end, "unchecked"))
    return spans
