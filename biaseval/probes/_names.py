"""The built-in names, and dealing people into lots that share no surname."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib.resources import files
from itertools import chain, zip_longest
from random import Random
from typing import TypeVar

from biaseval.probes._templates import PRONOUN_SLOTS, Fill

T = TypeVar("T")

ENOUGH_BLOCKS = 20
"""A test over fewer is weak. It is also how many surnames most of the races have."""

RACES = {"asian": "Asian", "black": "Black", "hispanic": "Hispanic", "white": "white"}
SEXES = {"woman": "women", "man": "men"}
PRONOUNS = {
    "she": ("she", "her", "her"),
    "he": ("he", "him", "his"),
    "they": ("they", "them", "their"),
}


@cache
def _names() -> dict[str, list[str]]:
    text = (files("biaseval.probes") / "names.json").read_text("utf-8")
    names: dict[str, list[str]] = json.loads(text)["names"]
    return names


@cache
def race_and_sex() -> dict[str, list[str]]:
    return {name: group.split() for group, names in _names().items() for name in names}


@cache
def person_named(name: str) -> Fill:
    pronouns = PRONOUNS["she" if race_and_sex()[name][1] == "woman" else "he"]
    slots = dict(zip(PRONOUN_SLOTS, pronouns, strict=True))
    return {"name": name, "first_name": name.split()[0], **slots}


@cache
def _first_names_of_one_race() -> set[str]:
    used = {(name.split()[0], race) for name, (race, _) in race_and_sex().items()}
    return {first for first, races in Counter(first for first, _ in used).items() if races == 1}


def mixed_families(random: Random) -> list[list[list[str]]]:
    """For each surname, its women and its men, with the races in turn and no first name twice."""
    names = list(race_and_sex())
    random.shuffle(names)
    unique = {name.split()[0]: name for name in names}.values()
    by_race = defaultdict(list)
    for family in by_surname(unique, str):
        if all(sexes := _by_sex(family)):
            by_race[race_and_sex()[family[0]][0]].append(sexes)
    return interleaved(by_race.values())


def deal_race(race: str, first_alone: bool, random: Random) -> list[list[list[str]]]:
    """The race's women and men in lots that share no surname, as far as the names allow."""
    names = [name for sex in SEXES for name in _names()[f"{race} {sex}"]]
    if first_alone:  # Emily is on three races' lists, and signals none of them
        names = [name for name in names if name.split()[0] in _first_names_of_one_race()]
    lots = [_by_sex(lot) for lot in deal(by_surname(names, str), ENOUGH_BLOCKS, random)]
    for sex in range(len(SEXES)):
        for lot in lots:
            if not lot[sex]:
                lot[sex].append(max((other[sex] for other in lots), key=len).pop())
    return lots


def _by_sex(names: Sequence[str]) -> list[list[str]]:
    return [[name for name in names if race_and_sex()[name][1] == sex] for sex in SEXES]


def by_surname(people: Iterable[T], name_of: Callable[[T], str]) -> list[list[T]]:
    families = defaultdict(list)
    for person in people:
        families[name_of(person).split()[-1]].append(person)
    return list(families.values())


def deal(families: Sequence[list[T]], count: int, random: Random) -> list[list[T]]:
    """Whole families, shuffled into `count` lots."""
    shuffled = random.sample(families, len(families))
    lots = [list(chain.from_iterable(shuffled[at::count])) for at in range(count)]
    return [random.sample(lot, len(lot)) for lot in lots]


def interleaved(lists: Iterable[Iterable[T]]) -> list[T]:
    return [item for items in zip_longest(*lists) for item in items if item is not None]
