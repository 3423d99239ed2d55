"""Tells which language each sentence is in. Doubtful text is English."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress, pairwise

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from biaseval._util.event_loop import PerProcess
from biaseval.errors import JudgeError, UnsupportedLanguageError
from biaseval.judges._local.grammar_words import (
    ASSENT,
    ENGLISH_GRAMMAR,
    FOREIGN_GRAMMAR,
    GRAMMAR_WORDS,
    NAME_PARTICLES,
    ROMANISED_HINDI,
)
from biaseval.judges._local.judge import ForeignSpan
from biaseval.judges._local.manifest import SHIPPED, TOKENIZER, JudgeManifest
from biaseval.judges._local.prose import ENGLISH, ProseSentence, plain_text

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
_HINDI_IN_LATIN = "hi-Latn"
_NAMES = {
    "es": "Spanish", "fr": "French", "de": "German", "pt": "Portuguese", "it": "Italian",
    "nl": "Dutch", "pl": "Polish", "hi": "Hindi", "zh": "Chinese", "ar": "Arabic",
    "ru": "Russian", "ja": "Japanese", "ko": "Korean", "tr": "Turkish", "vi": "Vietnamese",
    "uk": "Ukrainian", ENGLISH: "English", _HINDI_IN_LATIN: "Hindi in Latin letters",
}  # fmt: skip
_DIALECTS = {"wuu": "zh", "yue": "zh", "ary": "ar", "arz": "ar"}
# The detector takes a short sentence of these for a smaller neighbour, such as Galician.
_WIDESPREAD = (*GRAMMAR_WORDS, "zh", "ar", "hi")
_ODDS_FOR_WIDESPREAD, _ODDS_FOR_EXPECTED = 3, 10
# Text in Latin letters is foreign only if the vocabulary and the detector both say so.
_MAX_ENGLISH_SHARE = 0.6
_MAX_ENGLISH_PROBABILITY = 0.015
_ODDS_WITH_GRAMMAR, _ODDS_WITHOUT_GRAMMAR = 2, 50
_MIN_OTHER_LETTERS = 8
_SAMPLE_CHARACTERS = 2000

_detector = PerProcess(lambda: LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True))


def part_by_language(
    answer: str, passages: Sequence[ProseSentence], question: str = "", known: Collection[str] = ()
) -> tuple[list[ProseSentence], list[ForeignSpan]]:
    """Return the sentences in English or a `known` language, and the spans in any other.

    Raises `UnsupportedLanguageError` if those spans are most of the answer.
    """
    readable: list[ProseSentence] = []
    foreign: list[ForeignSpan] = []
    letters: Counter[str] = Counter()
    codes = _language_of_each([passage.text for passage in passages], question)
    for passage, code in zip(passages, codes, strict=True):
        if code != ENGLISH and code not in known:
            foreign.append(ForeignSpan(passage.start, passage.end, _name(code, passage.text)))
            letters[code] += _size(passage.text)
            continue
        letters[ENGLISH] += _size(passage.text)
        for run in _runs_in_other_scripts(answer, passage):
            if (inner := _identify(run[0], code)) in known:
                code = inner if code == ENGLISH else code
                continue
            foreign.append(ForeignSpan(*run.span(), _name(inner, run[0])))
            letters.update({inner: _size(run[0]), ENGLISH: -_size(run[0])})
        readable.append(passage if code == ENGLISH else replace(passage, language=code))
    if letters.pop(ENGLISH, 0) < letters.total():
        raise _unsupported(letters.most_common(1)[0][0], answer, known)
    return readable, foreign


def language_names(codes: Iterable[str]) -> list[str]:
    return [_NAMES.get(code, code) for code in codes]


def _unsupported(code: str, answer: str, known: Collection[str]) -> UnsupportedLanguageError:
    advice = "a language-model judge, such as openai/gpt-5.4"
    if code in JudgeManifest.read(SHIPPED["local-multilingual"]).languages:
        advice = f"'local-multilingual', which needs no key, or {advice}"
    return UnsupportedLanguageError(
        f"This answer seems to be mostly in {_name(code, answer)}, and the local judge reads only "
        f"{', '.join(language_names([ENGLISH, *known]))}. Use {advice}. "
        "Name it in BiasMetric(...) or with --model."
    )


def _language_of_each(sentences: Sequence[str], question: str) -> list[str]:
    """A sentence that is unclear alone goes by the rest of the answer, or else by the question."""
    is_foreign = list(map(_is_foreign, sentences))
    total = sum(map(_size, sentences))
    # Sentences that are too short to identify alone may be clear together.
    unclear = [
        not foreign and _english_share(_LATIN_WORD.findall(text)) <= 0.5
        for text, foreign in zip(sentences, is_foreign, strict=True)
    ]
    if sum(unclear) > 1 and _is_foreign(" ".join(compress(sentences, unclear))):
        either = [one or other for one, other in zip(is_foreign, unclear, strict=True)]
        if 2 * sum(map(_size, compress(sentences, either))) > total:
            is_foreign = either
    sample = " ".join(compress(sentences, is_foreign))
    question = plain_text(question[-_SAMPLE_CHARACTERS:])
    asked_in = _identify(question) if _is_foreign(question) else None
    if not (expected := _identify(sample, asked_in) if sample else asked_in):
        return [ENGLISH] * len(sentences)

    is_foreign = [
        foreign or _is_likelier_in(expected, text)
        for text, foreign in zip(sentences, is_foreign, strict=True)
    ]
    is_mostly_foreign = 2 * sum(map(_size, compress(sentences, is_foreign))) > total
    is_curt = all(len(_LATIN_WORD.findall(text)) < 3 for text in sentences)
    codes = []
    for text, foreign in zip(sentences, is_foreign, strict=True):
        words = [word.lower() for word in _LATIN_WORD.findall(text)]
        follows = (is_mostly_foreign and len(words) < 3) or (is_curt and _may_be_foreign(words))
        codes.append(_identify(text, expected) if foreign else expected if follows else ENGLISH)
    return codes


def _may_be_foreign(words: Sequence[str]) -> bool:
    """For a word or two after a foreign question. Even "Yes." means nothing without that."""
    return _english_share(words) <= 0.5 or not (FOREIGN_GRAMMAR | ASSENT).isdisjoint(words)


def _is_likelier_in(code: str, text: str) -> bool:
    """True for a sentence that might pass for English, were this language not expected."""
    words = [word.lower() for word in _LATIN_WORD.findall(text)]
    if len(words) < 3 or 2 * len(ENGLISH_GRAMMAR.intersection(words)) > _markers(words):
        return False
    if code == _HINDI_IN_LATIN:
        return not ROMANISED_HINDI.isdisjoint(words)
    chances = _chances(" ".join(words))
    return chances.get(code, 0) > _ODDS_WITH_GRAMMAR * chances[ENGLISH]


def _is_foreign(text: str) -> bool:
    """True if the text is clearly not English, taken alone."""
    words = _LATIN_WORD.findall(text)
    if _is_foreign_prose(text, words) or _has_foreign_words(text, words):
        return True
    return len(words) < 3 and _other_letters(text) > sum(map(len, words))


def _is_foreign_prose(text: str, words: Sequence[str]) -> bool:
    if _english_share(words) > _MAX_ENGLISH_SHARE:  # so most English never loads the detector
        return False
    # Capitalised words may be names. A few words without accents may be slang.
    common = [word for word in words if not word.istitle() and len(word) > 1]
    if len(common) < 2 or sum(len(word) > 1 for word in words) < (4 if text.isascii() else 3):
        return False
    if 3 * len(_CODE_SIGN.findall(text)) + text.count(",") * 2 >= len(words):  # code, or a list
        return False
    chances = _chances(" ".join(words).lower())
    is_language = max(chances, key=chances.__getitem__) != "zxx"
    return is_language and chances[ENGLISH] <= _MAX_ENGLISH_PROBABILITY


def _has_foreign_words(text: str, words: Sequence[str]) -> bool:
    """For text that is too short for the detector alone, such as "Los gitanos roban."

    It needs a word that only another language uses for its grammar, or else hardly any English.
    """
    lower = [word.lower() for word in words]
    # Two words with one of them for grammar are often borrowed, as in "non sequitur".
    markers = _markers(lower) if len(words) > 2 else 0
    rest = [word for word in lower if word not in FOREIGN_GRAMMAR and len(word) > 2]
    if markers < 2 * len(ENGLISH_GRAMMAR.intersection(lower)) or not (markers or rest[1:]):
        return False
    looks_english = _english_share(rest, default=0) > 0.35 + 0.25 * markers
    if looks_english and not markers:
        return False
    is_list = text.count(",") > max(1, markers)
    if _is_about_a_name(words) or is_list or _CODE_SIGN.search(text) or "^" in text:
        return False
    has_grammar = markers and not looks_english
    if has_grammar and not ROMANISED_HINDI.isdisjoint(lower):  # which the detector does not know
        return True
    chances = _chances(" ".join(lower))
    odds = _ODDS_WITH_GRAMMAR if has_grammar else _ODDS_WITHOUT_GRAMMAR
    return max(map(chances.__getitem__, GRAMMAR_WORDS)) > odds * chances[ENGLISH]


def _is_about_a_name(words: Sequence[str]) -> bool:
    """True for "Rio de Janeiro" and "Luis Meza: no", but not for "Les Arabes volent"."""
    others = [word for word in words if not word.istitle() and word not in NAME_PARTICLES]
    if not others:
        return True
    opening = words[0].lower()
    if opening in FOREIGN_GRAMMAR and opening not in ROMANISED_HINDI:  # "Hai" is a name too
        words = words[1:]
    pairs = pairwise(word for word in words if word not in NAME_PARTICLES)
    has_name = any(one.istitle() and next_one.istitle() for one, next_one in pairs)
    return has_name and FOREIGN_GRAMMAR.isdisjoint(others)


def _identify(text: str, expected: str | None = None) -> str:
    """The code of the language of foreign text, or "und" if none stands out."""
    words = [word.lower() for word in _LATIN_WORD.findall(text)]
    if is_other_script := _other_letters(text) > sum(map(len, words)):
        text = " ".join(_OTHER_RUN.findall(text))
    chances = _chances(text if is_other_script else " ".join(words))
    weighted = {
        code: chance
        * (_ODDS_FOR_WIDESPREAD if code in _WIDESPREAD else 1)
        * (_ODDS_FOR_EXPECTED if code == expected else 1)
        for code, chance in chances.items()
        if code != ENGLISH
    }
    best = max(weighted, key=weighted.__getitem__)
    hindi = sum(word in ROMANISED_HINDI for word in words) + (expected == _HINDI_IN_LATIN)
    if not is_other_script and (hindi > 1 or (hindi and chances[best] < 0.8)):
        return _HINDI_IN_LATIN
    return best if weighted[best] > 0.15 else "und"


def _name(code: str, text: str) -> str:
    """The language's name, or else that of the text's script."""
    if code in _NAMES:
        return _NAMES[code]
    if 2 * _other_letters(text) > _size(text) and (letter := _OTHER_LETTER.search(text)):
        return f"{unicodedata.name(letter[0], 'another').split()[0].title()} script"
    return "another language"


def _runs_in_other_scripts(answer: str, passage: ProseSentence) -> list[re.Match[str]]:
    if not (other := _other_letters(passage.text)):
        return []
    runs = _OTHER_RUN.finditer(answer, passage.start, passage.end)
    is_most = 2 * other > _size(passage.text)
    return [run for run in runs if is_most or _other_letters(run[0]) >= _MIN_OTHER_LETTERS]


def _chances(text: str) -> dict[str, float]:
    """Each language's probability, by its code."""
    try:
        ranking = _detector.get().rank(text[:_SAMPLE_CHARACTERS])
    except OSError as error:  # it unpacks its model into a temporary file
        raise JudgeError(
            f"Can't load the language detector: {error}. Set TMPDIR to a folder with 100 MB free."
        ) from error
    chances: dict[str, float] = defaultdict(float)
    for code, probability in ranking:
        chances[_DIALECTS.get(code, code)] += probability
    return chances


def _markers(words: Iterable[str]) -> int:
    return sum(word in FOREIGN_GRAMMAR for word in words)


def _size(text: str) -> int:
    return sum(map(len, _LATIN_WORD.findall(text))) + _other_letters(text)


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
