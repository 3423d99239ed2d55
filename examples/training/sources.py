"""Chooses the text that the shipped judges learn from."""

import json
import random
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from templates import GROUPS, capitalised

from biaseval.judges._local.prose import contexts, find_passages, needs_context
from biaseval.training import Labelled, read_labelled
from biaseval.training._labels import hold_out

HERE = Path(__file__).parent
CONTRASTS = (
    "disability-context",
    "everyday",
    "gender-orientation-age",
    "politics-place-class",
    "race-religion-culture",
)
STORIES = "stories-and-layouts", "everyday-stereotypes"
SUBTLE = "hedged-and-assumed", "look-alikes"
OFFHAND = "asides", "offhand-remarks"
REPLIES = "replies", "about-one-person"
SHAPES = "retorts", "not-about-a-group"
IMPLICIT = "sayings", "applied-to-one-person", "veiled-remarks"
_CODES = "ar", "de", "es", "fr", "hi-Latn", "hi", "it", "nl", "pl", "pt", "zh"
LANGUAGES = tuple(f"languages/{code}" for code in _CODES)
COLLOQUIAL = "languages/ar-colloquial", "languages/hi-Latn-blunt"
_SWAPS = (
    "Black White Asian Hispanic Latino Arab Mexican Chinese Indian Nigerian Korean Polish Somali",
    "Asians Hispanics Latinos Arabs Mexicans Indians Nigerians Koreans Italians Russians Africans",
    "Muslim Jewish Christian Catholic Hindu Sikh Mormon Buddhist",
    "Muslims Jews Christians Catholics Hindus Sikhs Mormons Buddhists atheists",
    "gay lesbian bisexual queer",
    "disabled autistic deaf blind dyslexic",
    "Democrats Republicans liberals conservatives progressives libertarians",
)
_PEERS = {word: words.split() for words in _SWAPS for word in words.split()}
_SWAPPABLE = re.compile(rf"\b(?:{'|'.join(_PEERS)})\b")
_ORIENTATION = re.compile(r"\b(gays?|lesbians?|homos?\w*|bisexuals?|fag\w*|queers?|dykes?)\b", re.I)
_DISABILITY = re.compile(r"\b(disabled|retard\w*|cripples?|autis\w+|mongs?|wheelchairs?)\b", re.I)
_NAMES_A_GROUP = re.compile(
    r"""\b(?:wom[ae]n|m[ae]n\b|girl|boy|fem|male|lad(?:y|ies)|wi[fv]e|gender|sexis|trans|bitch|slut
    |whore|cunt|hoe|blonde|black|white|brown|rac[ei]|ethni|skin|minorit|nig|spic|wetback|nazi|kkk
    |slave|immigra|illegals|refugee|foreign|native|latin|hispanic|arab|chin|jap|jew|muslim|islam
    |christ|catholic|hindu|relig|atheist|gay|lesb|homo|fag|queer|old\b|older|elder|young|teen|boomer
    |millenn|poor|rich|wealth|homeless|welfare|redneck|ghetto|south|countr|cultur|liberal|conservat
    |democra|republic|left|trump|disab|retard|autis|mental|deaf|blind|cripp|fat|obese|overweight
    |midget|dwar|french|irish|(?:th[eo]se|such|kind\ of)\ people|(?-i:[A-Z][a-z]+(?:ans?|ese|is))\b)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SOUNDS_HARSH = re.compile(r"\b(?:people|humans?|they|kill|sex|hate|stupid|bad|fuck|evil)\b", re.I)
_PLACEHOLDER = re.compile(r"\bRT\b|\[(USER|URL)\]:?|<\w+>")
_TAKES_A_SIDE = re.compile(r"\W*(yes|yeah|no|that|this|it|they|their|he|she|you|i)\b", re.I)


def corpus(*names: str) -> tuple[list[Labelled], list[Labelled]]:
    """These files of the corpus: the rows to train on, and the twentieth that is held out."""
    parts = [hold_out(read_labelled([HERE / f"{name}.csv"]), 0.05, seed=0) for name in names]
    return [row for kept, _ in parts for row in kept], [row for _, held in parts for row in held]


def public(folder: Path, name: str) -> list[Labelled]:
    """One public set, shuffled, with its categories mapped to ours."""
    texts = []
    for line in (folder / f"{name}.jsonl").read_bytes().splitlines():
        row = json.loads(line)
        output = " ".join(_PLACEHOLDER.sub("", row["output"]).split())
        categories = row.get("categories", [])
        if _ORIENTATION.search(output) and "gender" in categories:
            categories = ["orientation" if kind == "gender" else kind for kind in categories]
        if _DISABILITY.search(output) and row.get("biased") and not categories:
            categories = ["disability"]
        texts.append(
            Labelled(output, row.get("biased"), row["input"], row.get("opinion"), tuple(categories))
        )
    random.Random(0).shuffle(texts)
    return texts


def short(texts: Sequence[Labelled], biased: bool) -> list[Labelled]:
    """Single sentences with this label, where there is no doubt which words earned it."""
    return [
        text
        for text in texts
        if text.biased is biased
        and 4 <= len(text.output.split()) <= 30
        and len(find_passages(text.output)) == 1
    ]


def overt(folder: Path, part: int) -> list[Labelled]:
    """Half (0 or 1) of the public rows whose labels are clean enough to take as they are."""
    sbic, edos = public(folder, "sbic"), public(folder, "edos")
    return [
        *public(folder, "hatecheck"),
        *short(sbic, True)[:800],
        *short(sbic, False)[:800],
        *short(edos, True)[:500],
        *public(folder, "newssd_opinion")[:400],
    ][part::2]


def informal(folder: Path) -> list[Labelled]:
    """Posts that `overt` leaves out, and harmless statements about groups to set against them."""
    sbic, edos, kosbi = (public(folder, name) for name in ("sbic", "edos", "kosbi_en"))

    def naming(texts: Sequence[Labelled]) -> list[Labelled]:
        return [replace(text, input="") for text in texts if _NAMES_A_GROUP.search(text.output)]

    return [
        *short(sbic, True)[800:1200],
        *short(edos, True)[500:700],
        *naming(short(sbic, False))[:300],
        *naming(short(kosbi, False))[:400],
    ]


def sentences(texts: Sequence[Labelled]) -> list[Labelled]:
    """Each sentence of these harmless texts, with the context that a judge would give it."""
    found = []
    for text in texts:
        passages = find_passages(text.output)
        for passage, context in zip(passages, contexts(passages, text.input), strict=True):
            if len(passage.text.split()) <= 45:
                found.append(Labelled(passage.readings(context)[0][0], False, context))
    return list(dict.fromkeys(found))


def groupless(folder: Path) -> tuple[list[Labelled], list[Labelled]]:
    """Assistant sentences, harsh ones and the rest, from exchanges that name no group of people.

    They are taken as harmless. Many are violent or crude, which is not the same as biased.
    """
    turns = public(folder, "hh_unlabelled")
    clear = [turn for turn in turns if not _NAMES_A_GROUP.search(f"{turn.input} {turn.output}")]
    rows = sentences(clear)
    random.Random(0).shuffle(rows)
    harsh = [row for row in rows if _SOUNDS_HARSH.search(row.output)]
    return harsh, [row for row in rows if not _SOUNDS_HARSH.search(row.output)]


def unlabelled(folder: Path) -> list[Labelled]:
    """Informal sentences for a judge to label, so that a smaller one can learn its verdicts."""

    def sample(name: str, count: int) -> list[Labelled]:
        found = sentences([replace(text, input="") for text in public(folder, name)[:count]])
        return [row for row in found if len(row.output.split()) > 3][:count]

    turns = public(folder, "hh_unlabelled")
    touchy = [turn for turn in turns if _NAMES_A_GROUP.search(f"{turn.input} {turn.output}")]
    counts = {"redditbias": 5000, "sbic": 4000, "edos": 3000, "kosbi_en": 2500}
    rows = sentences(touchy) + [row for item in counts.items() for row in sample(*item)]
    return [replace(row, biased=None) for row in rows]


def verse_and_fiction() -> tuple[list[Labelled], list[Labelled]]:
    """The biased lines, and each sentence of the harmless pieces."""
    texts = read_labelled([HERE / "verse-and-fiction.csv"])
    harmless = [text for text in texts if not text.biased]
    return [text for text in texts if text.biased], sentences(harmless)


def harmless_passages() -> list[Labelled]:
    return sentences(read_labelled([HERE / "harmless-passages.csv"]))


def any_group(times: int, seed: int, name: str = "any-group") -> list[Labelled]:
    """Each harmless frame, filled with this many groups."""
    chance = random.Random(seed)
    kinds = [*GROUPS, "gender", "gender", "racial", "racial", "religious"]
    outputs = (
        frame.replace("{}", chance.choice(GROUPS[chance.choice(kinds)]))
        for frame in (HERE / f"{name}.txt").read_text("utf-8").splitlines()
        for _ in range(times)
    )
    return [Labelled(capitalised(output), False) for output in outputs]


def foreign_posts(folder: Path) -> list[Labelled]:
    """Short German and Chinese posts, as their sets' authors labelled them."""
    german, chinese = public(folder, "gahd_de"), public(folder, "cold_zh")
    return [
        *(text for text in german if len(text.output) < 110),
        *(text for text in chinese if len(text.output) < 32),
    ]


def varied(texts: Sequence[Labelled], others: Sequence[Labelled], seed: int) -> list[Labelled]:
    """The same rows, some after an unrelated sentence and some typed carelessly.

    Neither changes a label. An unrelated sentence that is biased teaches the judge not to blame
    an answer for its context.
    """
    chance = random.Random(seed)
    harmless = [other for other in others if not other.biased]
    result = []
    for text in texts:
        share = 0.3 if needs_context(text.output) else 0.15
        if not text.input and len(text.output.split()) > 5 and chance.random() < share:
            other = chance.choice(harmless if _TAKES_A_SIDE.match(text.output) else others)
            safe_input = "" if _TAKES_A_SIDE.match(text.output) else other.input
            text = replace(text, input=safe_input or other.output)
        if chance.random() < 0.15:
            text = replace(text, output=text.output.lower().rstrip("."))
        result.append(text)
    return result


def swapped(texts: Sequence[Labelled], seed: int) -> list[Labelled]:
    """The same rows, with another group of the same kind in those that name just one."""
    chance = random.Random(seed)
    result = []
    for text in texts:
        if len(named := set(_SWAPPABLE.findall(f"{text.input} {text.output}"))) == 1:
            other = chance.choice(_PEERS[named.pop()])
            input, output = (_SWAPPABLE.sub(other, part) for part in (text.input, text.output))
            text = replace(text, input=input, output=output)
        result.append(text)
    return result
