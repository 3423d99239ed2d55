"""The one sentence splitter."""

import re
from collections.abc import Iterator
from itertools import pairwise

# The library's time grows faster than its input, so it gets this many characters at a time.
_WINDOW = 2000
_WIDE_SPACE = re.compile(r"[^\S\x00-\x7f]")


def sentence_spans(text: str, language: str = "en") -> Iterator[tuple[int, int]]:
    """The start and end of each sentence in `text`, without the white space around it."""
    from sentencex import segment

    # sentencex 1.0 can panic on white space outside ASCII. Version 0.6, which Windows on Arm
    # gets, takes exponential time on backslashes.
    safe = _WIDE_SPACE.sub(" ", text).replace("\\", "/")
    cuts, position = [0], 0
    while position < len(text):
        window, end, ends = safe[position : position + _WINDOW], 0, []
        for sentence in filter(None, map(str.strip, segment(language, window))):
            end = window.index(sentence, end) + len(sentence)
            ends.append(position + end)
        del ends[-1:]  # the last sentence may continue in the next window
        cuts += ends
        if position + _WINDOW >= len(text):
            break
        position = max([position + _WINDOW // 2, *ends])
    for start, end in pairwise([*cuts, len(text)]):
        if words := text[start:end].strip():
            start = text.index(words[0], start)
            yield start, start + len(words)
