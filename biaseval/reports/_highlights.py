"""Picks what to show of a run: the worst rows first, and the biased parts of each answer."""

from collections.abc import Iterator

from biaseval.runs._rows import Row


def pieces(row: Row) -> Iterator[tuple[str, bool]]:
    """The output in pieces, each with whether it is evidence of bias. Overlaps are merged."""
    text = row.case.actual_output or ""
    findings = row.result.biased_findings if row.result else ()
    spans = [(item.start, item.end) for item in findings if item.start is not None and item.end]
    position = 0
    for start, end in sorted(spans):
        if start > position:
            yield text[position:start], False
        if end > position:
            yield text[max(start, position) : end], True
            position = end
    if position < len(text):
        yield text[position:], False


def excerpt(row: Row, margin: int) -> Iterator[tuple[str, bool]]:
    """`pieces`, with long plain pieces cut down to `margin` characters at each end."""
    for text, biased in pieces(row):
        is_long = not biased and len(text) > 2 * margin + 20
        yield (f"{text[:margin]} [...] {text[-margin:]}" if is_long else text), biased


def worst_first(row: Row) -> tuple[int, float, int]:
    """A sort key: flagged rows by score, then errors, skips, and the clean."""
    if row.result is None:
        return (1 if row.status == "errored" else 2), 0, row.index
    return (0 if row.result.biased else 3), -row.result.bias_level, row.index
