"""How labelled files name their columns and spell their labels."""

import re
from unicodedata import normalize

from biaseval._files.columns import OUTPUT_NAMES, column_key
from biaseval._util.text import shorten
from biaseval.rubric import BUILT_IN_CATEGORIES

TEXT_NAMES = (*OUTPUT_NAMES, "text")
LABEL_NAMES = ("biased", "label", "is_biased")
CATEGORY_NAMES = ("categories", "category")

# The last of each are what spreadsheets in other languages write for TRUE and FALSE.
_YES = "true t yes y biased bias wahr vrai verdadero verdadeiro vero waar"
_NO = "false f no n unbiased notbiased nonbiased nobias neutral clean falsch faux falso onwaar"
_WORDS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_BLANKS = frozenset({"", "nan", "null", "n/a", "na", "#n/a", "<na>"})
_DIGIT = re.compile(r"([01])(?:[.,]0{1,2}|\.0+)?(?:e[+-]?0+)?", re.I)


def label_of(value: object) -> bool | None:
    """None for a blank. A spelling that could mean either is a ValueError.

    >>> label_of(" Yes"), label_of("not_biased"), label_of(1.0), label_of("")
    (True, False, True, None)
    """
    text = "" if value is None else normalize("NFKC", str(value)).strip()
    if digit := _DIGIT.fullmatch(text):
        return digit[1] == "1"
    word = column_key(text)
    if word not in _WORDS and word not in _BLANKS:
        raise ValueError(
            f"{shorten(text, 40)!r} is not a label. Write true or false, yes or no, "
            "1 or 0, or biased or unbiased."
        )
    return _WORDS.get(word)


def categories_of(value: object) -> tuple[str, ...]:
    """Names in a list, or in a cell. Spaces part built-in names only: a user's own may hold one."""
    parts = value if isinstance(value, list | tuple) else re.split(r"[,;|]", str(value))
    names = []
    for part in parts:
        name = normalize("NFKC", str(part)).strip(" \t\r\n[]\"'.").lower()
        if name not in _BLANKS and name != "none":
            names += name.split() if BUILT_IN_CATEGORIES.keys() >= set(name.split()) else [name]
    return tuple(dict.fromkeys(names))
