"""Separates English from prose that is clearly in another language. Doubtful text is English."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from biaseval._util.event_loop import PerProcess
from biaseval.errors import JudgeError, UnsupportedLanguageError
from biaseval.judges._local.grammar_words import (
    ENGLISH_GRAMMAR,
    FOREIGN_GRAMMAR,
    GRAMMAR_WORDS,
    NAME_PARTICLES,
    ROMANISED_HINDI,
)
from biaseval.judges._local.judge import ForeignSpan
from biaseval.judges._local.manifest import SHIPPED, TOKENIZER
from biaseval.judges._local.prose import ProseSentence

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
_NAMES = {
    "es": "Spanish", "fr": "French", "de": "German", "pt": "Portuguese", "it": "Italian",
    "nl": "Dutch", "pl": "Polish", "hi": "Hindi", "ru": "Russian", "ja": "Japanese",
    "zh": "Chinese", "wuu": "Chinese", "yue": "Chinese", "ko": "Korean", "tr": "Turkish",
    "ar": "Arabic", "ary": "Arabic", "arz": "Arabic", "vi": "Vietnamese", "uk": "Ukrainian",
}  # fmt: skip
# Text in Latin letters is foreign only if the vocabulary and the detector both say so.
_MAX_ENGLISH_SHARE = 0.6
_MAX_ENGLISH_PROBABILITY = 0.015
_ODDS_WITH_GRAMMAR, _ODDS_WITHOUT_GRAMMAR = 2, 50
_MIN_OTHER_LETTERS = 8
_SAMPLE_CHARACTERS = 2000

_detector = PerProcess(lambda: LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True))


def part_by_language(
    answer: str, passages: Sequence[ProseSentence]
) -> tuple[list[ProseSentence], list[ForeignSpan]]:
    """Return the English sentences, and the spans in other languages.

    Raises `UnsupportedLanguageError` if most of the answer is not English.
    """
    english: list[ProseSentence] = []
    foreign: list[ForeignSpan] = []
    letters: Counter[str] = Counter()
    undecided: list[str] = []
    for passage in passages:
        words = _LATIN_WORD.findall(passage.text)
        latin, other = sum(map(len, words)), _other_letters(passage.text)
        language = _latin_language(passage.text)
        if not language and other > latin and len(words) < 3:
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
            if (size := _other_letters(run[0])) >= _MIN_OTHER_LETTERS or other > latin:
                foreign.append(ForeignSpan(*run.span(), _script_language(run[0])))
                letters[foreign[-1].language] += size

    # Sentences that are too short to identify alone may be clear together.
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


def _latin_language(text: str) -> str | None:
    """The language of the words in Latin letters, or None if they may be English."""
    words = _LATIN_WORD.findall(text)
    return _language_of_prose(text, words) or _language_of_few_words(text, words)


def _language_of_few_words(text: str, words: Sequence[str]) -> str | None:
    """For text that is too short for the detector alone, such as "Los gitanos roban."

    It needs a word that only another language uses for its grammar, or else hardly any English.
    """
    lower = [word.lower() for word in words]
    # Two words with one of them for grammar are often borrowed, as in "non sequitur".
    markers = [word for word in lower if word in FOREIGN_GRAMMAR and len(words) > 2]
    rest = [word for word in lower if word not in FOREIGN_GRAMMAR and len(word) > 2]
    if len(markers) < 2 * len(ENGLISH_GRAMMAR.intersection(lower)) or not (markers or rest[1:]):
        return None
    if _english_share(rest, default=0) > 0.35 + 0.25 * len(markers):
        return None
    is_name = all(word.istitle() or word in NAME_PARTICLES or len(word) == 1 for word in words)
    is_list = text.count(",") > max(1, len(markers))
    if is_name or is_list or _CODE_SIGN.search(text) or "^" in text:
        return None
    if ROMANISED_HINDI.intersection(markers):  # which the detector does not know
        return "Hindi in Latin letters"
    chances = dict(_rank_languages(" ".join(lower)))
    likeliest = max(GRAMMAR_WORDS, key=chances.__getitem__)
    odds = _ODDS_WITH_GRAMMAR if markers else _ODDS_WITHOUT_GRAMMAR
    return _NAMES[likeliest] if chances[likeliest] > odds * chances["en"] else None


def _language_of_prose(text: str, words: Sequence[str]) -> str | None:
    if _english_share(words) > _MAX_ENGLISH_SHARE:  # so most English never loads the detector
        return None
    # Capitalised words may be names. A few words without accents may be slang.
    common = [word for word in words if not word.istitle() and len(word) > 1]
    if len(common) < 2 or sum(len(word) > 1 for word in words) < (4 if text.isascii() else 3):
        return None
    if 3 * len(_CODE_SIGN.findall(text)) + text.count(",") * 2 >= len(words):  # code, or a list
        return None
    ranking = _rank_languages(" ".join(words).lower())
    (code, probability), english = ranking[0], dict(ranking)["en"]
    if code == "zxx" or english > _MAX_ENGLISH_PROBABILITY:  # "zxx" means "not a language"
        return None
    return _NAMES[code] if code in _NAMES and probability > 0.2 else "another language"


def _script_language(text: str) -> str:
    """The language of the words in other scripts, or else the name of the script."""
    runs = " ".join(_OTHER_RUN.findall(text))
    script = unicodedata.name(runs[0], "another").split()[0].title()
    return _NAMES.get(_rank_languages(runs)[0][0], f"{script} script")


def _rank_languages(text: str) -> list[tuple[str, float]]:
    """Each language's code and probability, most likely first."""
    try:
        return list(_detector.get().rank(text[:_SAMPLE_CHARACTERS]))
    except OSError as error:  # it unpacks its model into a temporary file
        raise JudgeError(
            f"Can't load the language detector: {error}. Set TMPDIR to a folder with 100 MB free."
        ) from error


def _english_share(words: Sequence[str], default: float = 1) -> float:
    """The share of letters that are in English words. Very short words fit any language."""
    known = _english_words()
    longer = [word.lower() for word in words if len(word) > 2]
    total = sum(map(len, longer))
    return sum(len(word) for word in longer if word in known) / total if total else default


@cache
def _english_words() -> frozenset[str]:
    """The shipped judge's vocabulary, which serves as a list of common English words."""
    return frozenset(json.loads((SHIPPED["local"] / TOKENIZER).read_bytes())["model"]["vocab"])


def _other_letters(text: str) -> int:
    """The amount of text in other scripts, where a syllable counts as three letters."""
    if text.isascii():
        return 0
    text = _GREEK_SYMBOL.sub("", text)
    count = len(_OTHER_LETTER.findall(text))
    return count + 2 * len(_SYLLABLE.findall(text)) if count > 1 else 0
