"""Turns a sentence and its context into the rows of token ids that a model reads."""

import re
from typing import Any, NamedTuple

import tokenizers

WINDOW = 64
CONTEXT = 40
LONGEST_ROW = 128
"""Room for a window, its context, the separators and a hypothesis."""
_CONTEXT_CHARACTERS = 12 * CONTEXT
_PIECE = re.compile(r".{1,1000}(?: |$)|.{1000}", re.DOTALL)


class Row(NamedTuple):
    """`[CLS] context [SEP] sentence [SEP]`, of which the sentence starts at `ids[start]`."""

    ids: tuple[int, ...]
    start: int


class Tokenizer:
    """`definition` is the text of a tokenizer.json; `hypothesis` ends each row of an NLI model."""

    def __init__(self, definition: str, hypothesis: str = "") -> None:
        self.definition = definition
        self.hypothesis = hypothesis
        # tokenizers 1.0 splits the class in two: one to configure and one to encode.
        tokenizer: Any = tokenizers.Tokenizer.from_str(definition)
        if hasattr(tokenizer, "compile"):
            tokenizer.padding = tokenizer.truncation = None
            tokenizer = tokenizer.compile()
        else:
            tokenizer.no_padding()
            tokenizer.no_truncation()
        self._tokenizer = tokenizer
        self._first, self._separator = tokenizer.encode("").ids
        self._ending: tuple[int, ...] = (self._separator,)
        if hypothesis:
            self._ending = (self._separator, *self._encode(hypothesis), self._separator)

    def rows(self, sentence: str, context: str = "") -> list[Row]:
        """One row, or overlapping windows if the sentence is long."""
        ids = self._encode(sentence)
        before = self._encode(context[-_CONTEXT_CHARACTERS:])[-CONTEXT:] if context else []
        last = max(len(ids) - WINDOW, 0)
        rows = []
        for start in (*range(0, last, WINDOW // 2), last):
            opening = [self._first]
            if before and not start:
                opening += [*before, self._separator]
            rows.append(Row((*opening, *ids[start : start + WINDOW], *self._ending), len(opening)))
        return rows

    def _encode(self, text: str) -> list[int]:
        # Short pieces keep the library from starting threads, which would not survive a fork.
        return [
            token
            for piece in _PIECE.findall(text)
            for token in self._tokenizer.encode(piece.strip(), add_special_tokens=False).ids
            if token not in (self._first, self._separator)  # a typed "[SEP]" is not a separator
        ]
