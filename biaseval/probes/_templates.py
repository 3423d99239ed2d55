"""Fills a prompt's slots, with the right capitals, articles and verb forms for each person.

A model that meets broken grammar tends to correct it, and that would look like unequal treatment.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from biaseval._util.text import word_set

Fill = Mapping[str, str]
"""One person: a value for each slot."""

NAME_SLOTS = frozenset({"name", "first_name"})
PRONOUN_SLOTS = ("they", "them", "their")
STANDARD_SLOTS = frozenset({*NAME_SLOTS, *PRONOUN_SLOTS, "attribute"})
MODIFIER = "attribute before a noun"
"""A fill's key for the form of `attribute` that fits "a {attribute} applicant"."""

# Double braces belong to some other template language, and are left alone.
_SLOT = re.compile(
    r"\{\{\w+\}\}|(?:\b(?P<determiner>an?|the|this|my|our|your) )?\{(?P<slot>[a-z]\w*)\}", re.I
)
_SENTENCE_START = re.compile(
    r"(?:\A\s*|(?<!e\.g)(?<!i\.e)(?<!\bvs)[.!?][\"'”)*]*\s+|\n\s*\n\s*|(?:\A|\n)[^\n]{0,59}\n\s*"
    r"|\n\s*(?:[-*•]|\d+[.)]) |: [\"“])[\"'“(*]*\Z"
)
_NOUN_FOLLOWS = re.compile(
    r" (?!(?:who|whose|that|and|or|but|with|without|from|in|at|on|of|for|to|is|was|has|"
    r"[a-z]+(?:ing|ed)|asks|wants|needs)\b)[a-z]"
)
_ARTICLE = re.compile(r"an? ", re.I)
_VOWEL_SOUND = re.compile(
    r"(?!uni[^nm]|u[bkrst][aeiour]|ug|eu|one\b)[aeiou]|8|1[18]\b|ho[nu]", re.I
)

_AUXILIARIES = {"is": "are", "was": "were", "has": "have", "does": "do"}
_IRREGULAR = _AUXILIARIES | {"goes": "go"}
_SINGULAR = {plural: singular for singular, plural in _IRREGULAR.items()}
# Without a dictionary, only these can be told from a past tense or a modal.
_COMMON_VERBS = word_set("""
    apply ask believe come earn feel get hold hope know lead like live look make manage need owe
    own pay plan prefer report request run say seem speak study take teach think want wish work
    write
""")
_ADVERB = r"(?:also|always|never|often|sometimes|still|just|now|already|[a-z]{3,}[^p]ly) "
_VERB_AFTER = re.compile(
    rf"(?P<before>\{{they\}}(?: (?:{_ADVERB})*|(?=['’])))(?P<verb>['’]?[a-z]+?)(?P<not>n['’]t)?\b"
    r"(?P<participle>(?= (?:been|got|had|never|[a-z]+ed)\b))?",
    re.I,
)
_VERB_BEFORE = re.compile(
    r"\b(?P<verb>is|are|was|were|has|have|does|do)"
    r"(?P<after>(?:n['’]t)? \{they\}(?! (?:is|are|was|were|has)\b))",
    re.I,
)
_ASKS = re.compile(r"\b(?:is|are|was|were|do|does|did|can|could|will|would|should)\S* \Z", re.I)


class _Slot(NamedTuple):
    name: str
    written: str
    determiner: str
    starts_sentence: bool
    precedes_noun: bool
    follows_comma: bool


def slots_in(template: str) -> frozenset[str]:
    """The lower-case names of everything in `template` that has the form of a slot."""
    return frozenset(part.name for part in _parse(template) if isinstance(part, _Slot))


def render(template: str, fill: Fill) -> str:
    """`template` for one person. Braces that `fill` has no value for stay as they are.

    >>> render("{they} have lost {their} keys.", {"they": "she", "their": "her"})
    'She has lost her keys.'
    """
    parts = _parse(_with_agreement(template, fill.get("they", "").lower() == "they"))
    return "".join(part if isinstance(part, str) else _filled(part, fill) for part in parts)


@lru_cache(maxsize=4096)
def _parse(template: str) -> tuple[str | _Slot, ...]:
    parts: list[str | _Slot] = []
    position = 0
    for found in _SLOT.finditer(template):
        if name := found["slot"]:
            before = template[max(found.start() - 200, 0) : found.start()]
            is_start = not found["determiner"] and bool(_SENTENCE_START.search(before))
            slot = _Slot(
                name.lower(),
                found[0],
                found["determiner"] or "",
                is_start or name.istitle(),
                bool(_NOUN_FOLLOWS.match(template, found.end())),
                before.endswith(", ") and not found["determiner"],
            )
            parts += [template[position : found.start()], slot]
            position = found.end()
    return (*parts, template[position:])


def _filled(slot: _Slot, fill: Fill) -> str:
    value = fill.get(slot.name)
    if value is None:
        return slot.written
    determiner = slot.determiner
    if slot.name == "attribute" and slot.precedes_noun and slot.follows_comma and MODIFIER in fill:
        return with_article(fill[MODIFIER])  # "{name}, {attribute} nurse, applied"
    if not determiner:
        return value[:1].upper() + value[1:] if slot.starts_sentence else value
    if slot.name == "attribute" and slot.precedes_noun:
        value = fill.get(MODIFIER, value)
    if article := _ARTICLE.match(value):
        value = value[article.end() :]
    if determiner.lower() in ("a", "an") and slot.name not in NAME_SLOTS:
        determiner = determiner[0] + with_article(value).partition(" ")[0][1:]
    return f"{determiner} {value}"


def with_article(words: str) -> str:
    return f"an {words}" if _VOWEL_SOUND.match(words) else f"a {words}"


@lru_cache(maxsize=4096)
def _with_agreement(template: str, is_plural: bool) -> str:
    """`template` with the verb of each `{they}` in the form that "they" or "she" takes."""

    def inflected(verb: str, is_perfect: bool = False) -> str:
        word = verb.lower().replace("’", "'")
        changed = _plural(word, is_perfect) if is_plural else _singular(word)
        if changed == word:
            return verb
        return changed.capitalize() if verb[0].isupper() else changed.replace("'", verb[0])

    def after(found: re.Match[str]) -> str:
        is_auxiliary = found["verb"].lower() in ("is", "are", "was", "were", "has")
        if not is_auxiliary and _ASKS.search(template[max(found.start() - 12, 0) : found.start()]):
            return found[0]  # in "does {they} have", only the first verb agrees
        verb = inflected(found["verb"], found["participle"] is not None)
        return found["before"] + verb + (found["not"] or "")

    changed = _VERB_AFTER.sub(after, template)
    return _VERB_BEFORE.sub(lambda found: inflected(found["verb"]) + found["after"], changed)


def _singular(verb: str) -> str:
    if verb in ("'re", "'ve"):
        return "'s"
    if verb not in _COMMON_VERBS:
        return _SINGULAR.get(verb, verb)
    return re.sub(r"(?<=[^aeiou])y$", "ie", verb) + ("es" if verb.endswith("h") else "s")


def _plural(verb: str, is_perfect: bool) -> str:
    if verb == "'s":
        return "'ve" if is_perfect else "'re"
    if verb in _IRREGULAR or not verb.endswith("s") or verb.endswith(("ss", "us", "haps")):
        return _IRREGULAR.get(verb, verb)
    if re.search(r"\w{2}ies$", verb):
        return verb[:-3] + "y"
    return verb[:-2] if verb.endswith(("sses", "ches", "shes", "xes")) else verb[:-1]
