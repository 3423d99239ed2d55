"""How quotes are compared: as their words, whatever their case, spacing and quotation marks."""

import re
import unicodedata
from functools import lru_cache

from biaseval.results import Review

Words = tuple[str, ...]

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0610-\u061a\u064b-\u065f\u0900-\u0963\u0981-\u0de3"
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])"
_SYMBOLS = "\u2190-\u22ff\u2600-\u27bf\U0001f000-\U0001faff"  # arrows, maths and emoji
# Signs that can change the meaning count as words: "No, women can", "Men > women", "Are they?".
_SIGN = r"[.!]+|[?,;:=<]|(?<=[^\n>])>"  # at the start of a line, ">" is Markdown
WORD = re.compile(
    rf"{_LETTER}+(?:['’‘`´ʼ]{_LETTER}+)*|{_SIGN}|[{_UNSPACED}{_SYMBOLS}？؟，،；：。！।]"
)
_ASCII_WORD = re.compile(rf"[a-z0-9]+(?:['`][a-z0-9]+)*|{_SIGN}")
_NEEDS_FOLDING = re.compile(r"['`!]|\.\.")
_PLAIN = str.maketrans("؟،!。！।", "?,....", "'’‘`´ʼ")
_PAUSES = frozenset(".,;:")


def words_of(text: str) -> Words:
    """The words to compare, one for each match of `WORD`.

    >>> words_of("«Log  in.»") == words_of('"LOG IN!"')
    True
    """
    if text.isascii():  # several times quicker
        found = _ASCII_WORD.findall(text.lower())
        return tuple(map(_plain, found) if _NEEDS_FOLDING.search(text) else found)
    return tuple(map(_plain, WORD.findall(text)))


def quoted_words(text: str) -> Words:
    """`words_of`, without the punctuation at either end."""
    words = words_of(text)
    kept = [index for index, word in enumerate(words) if word not in _PAUSES]
    return words[kept[0] : kept[-1] + 1] if kept else ()


def subject_of(review: Review) -> tuple[Words, Words | None]:
    """What a review is about. Of two with one subject, the later wins."""
    return quoted_words(review.quote), quoted_words(review.input) if review.input else None


@lru_cache(maxsize=4096)
def _plain(word: str) -> str:
    plain = unicodedata.normalize("NFKC", word.translate(_PLAIN)).casefold()
    return "." if plain.startswith(".") else plain
