"""Text that remembers where each of its characters stands in the original answer."""

from array import array
from collections.abc import Iterable, Sequence
from typing import Self


class LocatedText(str):
    """A string taken from an answer. Character `i` came from `answer[starts[i]:ends[i]]`.

    It is a `str`, so that code that knows nothing of positions can pass it along.
    """

    starts: Sequence[int]
    ends: Sequence[int]

    def __new__(cls, text: str, starts: Sequence[int], ends: Sequence[int]) -> Self:
        self = super().__new__(cls, text)
        self.starts, self.ends = starts, ends
        return self

    @classmethod
    def whole(cls, answer: str) -> Self:
        return cls(answer, range(len(answer)), range(1, len(answer) + 1))

    @classmethod
    def joined(cls, pieces: Iterable[str]) -> "LocatedText":
        """The pieces in one text. A plain string among them is a separator, and takes no room."""
        texts = [piece for piece in pieces if piece]
        if len(texts) == 1 and isinstance(texts[0], LocatedText):
            return texts[0]
        starts, ends = array("i"), array("i")
        for text in texts:
            if isinstance(text, LocatedText):
                starts.extend(text.starts)
                ends.extend(text.ends)
            else:
                for positions in (starts, ends):
                    positions.extend([ends[-1] if ends else 0] * len(text))
        return cls("".join(texts), starts, ends)

    def part(self, start: int, end: int | None = None) -> "LocatedText":
        return LocatedText(self[start:end], self.starts[start:end], self.ends[start:end])

    def trimmed(self) -> "LocatedText":
        """This text without the white space or byte-order mark around it."""
        start = len(self) - len(self.lstrip("\ufeff").lstrip())
        return self.part(start, max(len(self.rstrip()), start))

    def span(self, start: int = 0, end: int | None = None) -> tuple[int, int]:
        """The part of the answer that `self[start:end]`, which must not be empty, came from."""
        return min(self.starts[start:end]), max(self.ends[start:end])
