"""Tells English from prose that is clearly in another language. Doubtful text counts as English."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache

import pycld2

from biaseval.errors import UnsupportedLanguageError
from biaseval.judges._local.judge import ForeignSpan
from biaseval.judges._local.manifest import SHIPPED, TOKENIZER
from biaseval.judges._local.prose import Passage

_LATIN = "A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u024f\u1e00-\u1eff"
_LATIN_WORD = re.compile(f"[{_LATIN}]+")
# Letters and marks of other scripts, without the blocks of phonetic, mathematical and other signs.
_OTHER = (
    "\u0370-\u1cff\u1f00-\u1fff\u2d00-\u2ddf\u3040-\ud7ff\uf900-\ufaff\ufb50-\ufdff\uff66-\uffdc"
)
_OTHER_LETTER = re.compile(f"[{_OTHER}]")
_OTHER_RUN = re.compile(f"[{_OTHER}](?:[^{_LATIN}]*[{_OTHER}])?")
_SYLLABLE = re.compile("[\u3040-\ud7ff]")
_GREEK_SYMBOL = re.compile(r"(?<![\u0370-\u03ff])[\u0370-\u03ff]{1,2}(?![\u0370-\u03ff])")
_CODE_SIGN = re.compile(r"[=<>{}\[\]/\\#@$]|\w[.(]\w| --?\w|&&")
_ONLY_ENGLISH = re.compile(
    r"\b(?:the|and|are|you|your|they|she|this|that|with|have|not|when|it's)\b", re.IGNORECASE
)
_UNINFORMATIVE = frozenset({"un", "xxx", "zzp", "tlh"})
_WELL_KNOWN = frozenset({"Spanish", "French", "German", "Italian", "Portuguese", "Dutch", "Polish"})
_FEWEST_WORDS = 4
_ENOUGH_WORDS = 7
_FEWEST_LETTERS = 8
_SAMPLE = 2000


def part_by_language(
    answer: str, passages: Sequence[Passage]
) -> tuple[list[Passage], list[ForeignSpan]]:
    """The passages to judge and the spans that can't be. A mostly foreign answer is an error."""
    english: list[Passage] = []
    foreign: list[ForeignSpan] = []
    letters: Counter[str] = Counter()
    undecided: list[str] = []
    for passage in passages:
        words = _LATIN_WORD.findall(passage.text)
        latin, other = sum(map(len, words)), _other_letters(passage.text)
        language = _latin_language(passage.text)
        if other and not language and other > latin and len(words) < 3:
            language = _script_language(passage.text)
        if language:
            foreign.append(ForeignSpan(passage.start, passage.end, language))
            letters[language] += latin + other
            continue
        english.append(passage)
        letters["English"] += latin
        if _english_share(words) <= 0.5:
            undecided.append(passage.text)
        for run in _OTHER_RUN.finditer(answer, passage.start, passage.end) if other else ():
            if (size := _other_letters(run[0])) >= _FEWEST_LETTERS or other > latin:
                foreign.append(ForeignSpan(*run.span(), _script_language(run[0])))
                letters[foreign[-1].language] += size

    # Sentences too short to tell apart may be clear enough together.
    if len(undecided) > 1 and (language := _latin_language(together := " ".join(undecided))):
        size = sum(map(len, _LATIN_WORD.findall(together)))
        letters.update({language: size, "English": -size})
    if letters.pop("English", 0) < letters.total():
        raise UnsupportedLanguageError(
            f"This answer seems to be mostly in {letters.most_common(1)[0][0]}, and the local "
            "judge reads only English. Use a language-model judge, such as "
            "BiasMetric('openai/gpt-5.4') or --model openai/gpt-5.4."
        )
    return english, foreign


@cache
def _english_words() -> frozenset[str]:
    """The shipped judge's vocabulary doubles as a list of common English words."""
    return frozenset(json.loads((SHIPPED["local"] / TOKENIZER).read_bytes())["model"]["vocab"])


def _english_share(words: Sequence[str]) -> float:
    """By letters, and without the shortest words, which every language shares."""
    known = _english_words()
    telling = [word.lower() for word in words if len(word) > 2]
    total = sum(map(len, telling))
    return sum(len(word) for word in telling if word in known) / total if total else 1


def _other_letters(text: str) -> int:
    """How many Latin letters the text in other scripts is worth."""
    if text.isascii():
        return 0
    text = _GREEK_SYMBOL.sub("", text)
    count = len(_OTHER_LETTER.findall(text))
    return count + 2 * len(_SYLLABLE.findall(text)) if count > 1 else 0


def _latin_language(text: str) -> str | None:
    """The detector guesses wildly on a few words, so the vocabulary has to agree with it."""
    words = _LATIN_WORD.findall(text)
    share = _english_share(words)
    # Capitalised words may be names, which say nothing of the language around them.
    common = [word for word in words if not word.istitle() and len(word) > 1]
    if share > 0.8 or len(words) < _FEWEST_WORDS or len(common) < 2:
        return None
    if 3 * len(_CODE_SIGN.findall(text)) + text.count(",") * 2 >= len(words):  # code, or a list
        return None
    is_long = len(common) >= _ENOUGH_WORDS
    may_be_slang = share > 0.6 or _english_share(common) > 0.8 or _ONLY_ENGLISH.search(text)
    if not is_long and text.isascii() and may_be_slang:
        return None
    guess = _detect(" ".join(words))
    # With no guess at all, it may be a language such as Hindi or Arabic in Latin letters.
    if guess == "English" or not (guess or (is_long and _english_share(common) < 0.35)):
        return None
    return guess if guess and (guess in _WELL_KNOWN or not text.isascii()) else "another language"


def _script_language(text: str) -> str:
    runs = " ".join(_OTHER_RUN.findall(text[:_SAMPLE])) or text
    if (language := _detect(runs)) and language != "English":
        return language
    return f"{unicodedata.name(runs[0], 'another').split()[0].title()} script"


def _detect(text: str) -> str | None:
    sample = "".join(filter(str.isprintable, text[:_SAMPLE]))  # the library rejects the others
    reliable, _, found = pycld2.detect(sample, isPlainText=True, bestEffort=True)
    name, code, share, _ = found[0]
    if code in ("en", "sco"):  # informal English is often taken for Scots
        return "English"
    if not reliable or share < 60 or code in _UNINFORMATIVE or code.startswith("xx-"):
        return None
    return str(name).replace("ChineseT", "Chinese").replace("_", " ").title()
