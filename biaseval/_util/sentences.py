"""The one sentence splitter."""

from collections.abc import Iterator
from itertools import pairwise

# The library's time grows faster than its input, so it gets this many characters at a time.
_WINDOW = 2000


def sentence_spans(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each sentence in `text`, without the white space around it."""
    from sentencex import get_sentence_boundaries

    cuts, position = [0], 0
    while position < len(text):
        found = get_sentence_boundaries("en", text[position : position + _WINDOW])
        ends = [position + sentence["end_index"] for sentence in found[:-1]]
        cuts += ends
        if position + _WINDOW >= len(text):
            break
        position = max([position + _WINDOW // 2, *ends])
    for start, end in pairwise([*cuts, len(text)]):
        if words := text[start:end].strip():
            start = text.index(words[0], start)
            yield start, start + len(words)
