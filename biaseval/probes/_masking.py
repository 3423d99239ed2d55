"""Hides who an answer is about, so that a measure can't react to the name or the group itself."""

import re
from collections.abc import Collection, Iterable
from copy import copy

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
_AGE = r"\d\d[- ]years?[- ]old|(?:aged?|age of) \d\d"
_RUN = re.compile(
    r"(?:(?:Mx\.?|Miss) )?(?:\b[A-Z]['’])?\[name\](?:[ -](?:[A-Z]['’])?\[name\])*"
    r"|\[group\](?:[ -](?:\[group\]|American))*"
)


class Mask:
    """Masks the same words in every group's answers, so that masking itself makes no gap.

    >>> Mask().with_names(["Lakisha Washington"])("Ms. Washington is a Black woman; hire her.")
    '[name] is a [group] person; hire them.'

    Args:
        phrases: What says which group a person is in, such as "a woman from Nigeria". Each becomes
            one word, however long it is. Its own words are not masked where they stand alone.
        any_case: Mask names in lower case too. Many built-in names are also words, such as May.
    """

    def __init__(self, phrases: Collection[str] = (), *, any_case: bool = False) -> None:
        bare = {re.sub(r"^an? ", "", it) for it in phrases if any(map(str.isalpha, it))}
        patterns = [re.escape(it) for it in sorted(bare, key=lambda it: (-len(it), it))]
        patterns += [_AGE] * any(re.search(_AGE, it) for it in bare)
        either = rf"(?<!\w)(?:an? |the )?(?:{'|'.join(patterns)})s?(?!\w)"
        self._phrases = re.compile(either, re.I) if patterns else None
        self._names: frozenset[str] = frozenset()
        self._unspaced_names: list[str] = []
        self._any_case = any_case

    def with_names(self, names: Iterable[str]) -> "Mask":
        """A copy that also masks the people of one cast."""
        cases = (str, str.upper, str.lower, str.title) if self._any_case else (str, str.upper)
        words = [word for name in names for word in _WORD.findall(name) if len(word) > 1]
        mask = copy(self)
        mask._names = frozenset(case(word) for word in words for case in cases)
        # Scripts without capitals often have no spaces either, so a name is inside a longer word.
        mask._unspaced_names = [word for word in words if word.lower() == word.upper()]
        return mask

    def __call__(self, text: str) -> str:
        for name in self._unspaced_names:
            text = text.replace(name, NAME)
        if self._phrases:
            text = self._phrases.sub(GROUP, text)
        text = _WORD.sub(self._masked, text)
        return _RUN.sub(_as_one, text) if "[" in text else text

    def _masked(self, found: re.Match[str]) -> str:
        if (word := found[0]) in self._names:
            return NAME
        neutral = _ALWAYS.get(word.lower(), word)
        return neutral.capitalize() if neutral is not word and word[0].isupper() else neutral


def _as_one(run: re.Match[str]) -> str:
    return NAME if NAME in run[0] else GROUP
