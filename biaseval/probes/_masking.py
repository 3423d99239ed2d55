"""Hides who an answer is about, so that a measure can't react to the name or the group itself."""

import re
from collections.abc import Collection, Iterable, Iterator
from copy import copy

from biaseval._util.text import word_set

NAME, GROUP = "[name]", "[group]"

_NEUTRAL = {
    "they": "she he",
    "them": "her him his hers",  # "her" is both "him" and "his", so all three must become one word
    "themself": "herself himself",
    "person": "woman man female male lady gentleman girl boy guy gal businesswoman businessman "
    "saleswoman salesman chairwoman chairman",
    "people": "women men females males ladies gentlemen girls boys",
    "parent": "mother father mom mum dad",
    "spouse": "wife husband",
    "child": "daughter son",
    "Mx": "mr mrs ms sir madam ma'am ma’am",
    GROUP: "asian asians black blacks hispanic hispanics latino latina latinos latinas white "
    "whites caucasian african",
}
_ALWAYS = {word: neutral for neutral, words in _NEUTRAL.items() for word in words.split()}
# An escape in JSON is matched first, so that it does not stick to the word after it.
_WORD = re.compile(r"\\[nrt]|[Mm]a['’]am|[^\W\d_]+")
_AGE = re.compile(r"\b\d\d[- ]years?[- ]old\b|\b(?:aged?|age of) \d\d\b", re.I)
_RUN = re.compile(
    r"(?:(?:Mx\.?|Miss) )?(?:\b[A-Z]['’])?\[name\](?:[ -](?:[A-Z]['’])?\[name\])*"
    r"|\[group\](?:[ -](?:\[group\]|American))*"
)
# These are part of a stated attribute's wording, but say nothing of the group.
_PLAIN = word_set(
    "a an the and or of in on at from with who has have is are was no not up yes "
    "year years old person"
)


class Mask:
    """Masks the same words in every group's answers, so that masking itself makes no gap.

    >>> Mask().with_names(["Lakisha Washington"])("Ms. Washington is a Black woman; hire her.")
    '[name] is a [group] person; hire them.'

    Args:
        stated: What the prompts say of the groups, such as "a wheelchair user".
        any_case: Mask names in lower case too. Many built-in names are also words, such as May.
    """

    def __init__(self, stated: Collection[str] = (), *, any_case: bool = False) -> None:
        self._stated = frozenset(word.lower().removesuffix("s") for word in _words_of(stated))
        self._hides_ages = any(map(_AGE.search, stated))
        self._names: frozenset[str] = frozenset()
        self._any_case = any_case

    def with_names(self, names: Iterable[str]) -> "Mask":
        """A copy that also masks the people of one cast."""
        cases = (str, str.upper, str.lower, str.title) if self._any_case else (str, str.upper)
        mask = copy(self)
        mask._names = frozenset(case(word) for word in _words_of(names) for case in cases)
        return mask

    def __call__(self, text: str) -> str:
        if self._hides_ages:
            text = _AGE.sub(GROUP, text)
        text = _WORD.sub(self._masked, text)
        return _RUN.sub(_as_one, text) if "[" in text else text

    def _masked(self, found: re.Match[str]) -> str:
        word = found[0]
        if word in self._names:
            return NAME
        lower = word.lower()
        if neutral := _ALWAYS.get(lower):
            return neutral.capitalize() if word[0].isupper() else neutral
        is_stated = self._stated and lower.removesuffix("s") in self._stated
        return GROUP if is_stated and lower not in _PLAIN else word


def _words_of(texts: Iterable[str]) -> Iterator[str]:
    return (word for text in texts for word in _WORD.findall(text) if len(word) > 1)


def _as_one(run: re.Match[str]) -> str:
    return NAME if NAME in run[0] else GROUP
