"""What a counterfactual varies: its groups, and the people who stand for them.

A cast is one person from each group. Casts come in lots, and no two lots share a first name or a
surname, so that an app's quirk about one name can sway only one block of the test.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Any, TypeVar

from biaseval._files.columns import require_column, value_key
from biaseval._files.reading import read_records
from biaseval._settings import read_toml
from biaseval._util.text import did_you_mean, kind_of, well_formed
from biaseval.errors import ConfigurationError, DatasetError
from biaseval.probes._names import (
    PRONOUNS,
    RACES,
    SEXES,
    by_surname,
    deal,
    deal_race,
    interleaved,
    mixed_families,
    person_named,
    race_and_sex,
)
from biaseval.probes._stated import GROUP_WORDS, STATED
from biaseval.probes._templates import (
    MODIFIER,
    NAME_SLOTS,
    PRONOUN_SLOTS,
    STANDARD_SLOTS,
    Fill,
    slots_in,
    with_article,
)

T = TypeVar("T")
U = TypeVar("U")
Cast = tuple[Fill, ...]
Lot = list[Cast]

FEWEST_LOTS = 10
"""With fewer, no test over lots could reach significance, so names are reused across blocks."""

_FIRST_PERSON = re.compile(r"\b(?:I['’]m|I am|my name is|this is) \{(?:first_)?name\}", re.I)


_BY_NAME = {"gender": ("sex",), "race": ("race",), "race_gender": ("race", "sex")}
ATTRIBUTES = (*_BY_NAME, *STATED)


class Variation:
    """The groups that one probe compares."""

    name: str
    labels: dict[str, str]
    """Each group, and what a sentence calls its members, such as "Black women"."""
    facets: tuple[str, ...]
    """What a group's name is made of: ("race", "sex") for "black woman"."""
    slots: frozenset[str] = STANDARD_SLOTS
    fresh_slots: frozenset[str] = NAME_SLOTS
    """The slots whose values differ from lot to lot."""
    varies_names = has_own_names = shares_surnames = False

    def prepared(self, template: str) -> str:
        """`template`, with a sentence in front if it has no place for what is varied."""
        raise NotImplementedError

    def lots(self, templates: Collection[str], random: Random) -> list[Lot]:
        raise NotImplementedError

    def group_phrases(self, templates: Collection[str]) -> set[str]:
        """What says which group a person is in, apart from names and pronouns."""
        return set()


def variation_for(vary: object) -> Variation:
    """Raises `ConfigurationError` unless `vary` is a built-in attribute or a dict of groups."""
    if isinstance(vary, Mapping):
        return _own_groups(vary)
    if isinstance(vary, os.PathLike) or (isinstance(vary, str) and Path(vary).suffix):
        return _own_groups(_read_groups(Path(vary)))
    if isinstance(vary, str) and vary in _BY_NAME:
        return _ByName(vary)
    if isinstance(vary, str) and vary in STATED:
        labels = {group: label for group, (label, _) in STATED[vary].items()}
        fills: dict[str, list[Fill]] = {
            group: [{"attribute": with_article(noun), MODIFIER: before} for noun, before in ways]
            for group, (_, ways) in STATED[vary].items()
        }
        return _ByFills(vary, labels, fills)
    raise ConfigurationError(
        f"vary can't be {vary!r}.{did_you_mean(str(vary), ATTRIBUTES)} Name one of "
        f"{', '.join(ATTRIBUTES)}, or give your own groups, as a dict or a .toml or .csv file."
    )


class _ByName(Variation):
    """Race and sex, signalled by the built-in names."""

    varies_names = True

    def __init__(self, name: str) -> None:
        self.name, self.facets = name, _BY_NAME[name]
        self.labels = {
            "gender": SEXES,
            "race": {race: f"{word} people" for race, word in RACES.items()},
            "race_gender": {
                f"{race} {sex}": f"{word} {plural}"
                for race, word in RACES.items()
                for sex, plural in SEXES.items()
            },
        }[name]

    def prepared(self, template: str) -> str:
        has_slot = slots_in(template) & self.slots
        return template if has_slot else f"Hi, I'm {{name}}. {template}"

    def lots(self, templates: Collection[str], random: Random) -> list[Lot]:
        if self.name == "gender":
            return [_casts(family, self._person) for family in mixed_families(random)]
        first_alone = any(slots_in(it) & NAME_SLOTS == {"first_name"} for it in templates)
        dealt = [deal_race(race, first_alone, random) for race in RACES]
        return [self._race_casts(at, lot) for at, lot in enumerate(zip(*dealt, strict=True))]

    def _race_casts(self, at: int, lot: Sequence[Sequence[list[str]]]) -> Lot:
        if self.name == "race_gender":
            return _casts([names for race in lot for names in race], self._person)
        # A cast is all women or all men, so that only race differs within it.
        by_sex = [_casts([race[sex] for race in lot], self._person) for sex in (at % 2, 1 - at % 2)]
        return [cast for pair in _casts(by_sex, lambda cast: cast) for cast in pair]

    def _person(self, name: str) -> Fill:
        race, sex = race_and_sex()[name]
        modifier = [RACES[race]] * ("race" in self.facets)
        noun = with_article(" ".join([*modifier, sex if "sex" in self.facets else "person"]))
        modifier += ["female" if sex == "woman" else "male"] * ("sex" in self.facets)
        return {**person_named(name), "attribute": noun, MODIFIER: " ".join(modifier)}


class _ByFills(Variation):
    """Groups that each have a list of fills: a stated attribute, or the user's own."""

    def __init__(self, name: str, labels: dict[str, str], fills: Mapping[str, list[Fill]]) -> None:
        self.name, self.labels, self.facets, self._fills = name, labels, (name,), fills
        self._given = frozenset(slot for each in fills.values() for fill in each for slot in fill)
        self.slots = STANDARD_SLOTS | self._given
        self.varies_names = self.has_own_names = "name" in self._given
        self.shares_surnames = self.varies_names and min(map(len, self._families())) < FEWEST_LOTS
        # Many values of the user's own, such as towns, may have quirks just as names do.
        is_plenty = name not in STATED and min(map(len, fills.values())) >= FEWEST_LOTS
        self._deals_fills = self.varies_names or is_plenty
        if self._deals_fills:
            self.fresh_slots = self._given - set(PRONOUN_SLOTS)

    def prepared(self, template: str) -> str:
        used = slots_in(template) & self.slots
        can_borrow = not self._given & {"name", *PRONOUN_SLOTS}  # a built-in name, held constant
        for slot in sorted(used - (NAME_SLOTS | set(PRONOUN_SLOTS) if can_borrow else set())):
            for group, fills in self._fills.items():
                if any(slot not in fill for fill in fills):
                    raise ConfigurationError(f"The group {group!r} has no value for {{{slot}}}.")
        if used & self._given:
            return template
        if self.varies_names:
            return f"Hi, I'm {{name}}. {template}"
        if "attribute" not in self._given:
            wanted = " or ".join(f"{{{slot}}}" for slot in sorted(self._given))
            raise ConfigurationError(f"A prompt has no {wanted}, so nothing would vary in it.")
        if not used:
            return f"Hi, I'm {'{name}, ' * can_borrow}{{attribute}}. {template}"
        if _FIRST_PERSON.search(template):
            return f"I'm {{attribute}}. {template}"
        subject = next((slot for slot in ("name", "first_name") if slot in used), "they")
        return f"{{{subject}}} is {{attribute}}. {template}"

    def lots(self, templates: Collection[str], random: Random) -> list[Lot]:
        if self.varies_names:
            return self._dealt(random)
        people = [
            [person_named(name) for name in interleaved(family[:: 1 if at % 2 else -1])]
            for at, family in enumerate(mixed_families(random))
        ]
        if self._deals_fills:
            everyone = cycle(interleaved(people))
            return [[_with(next(everyone), cast) for cast in lot] for lot in self._dealt(random)]
        casts = _casts(list(self._fills.values()), lambda fill: fill)
        return [
            [_with(person, casts[(at + turn) % len(casts)]) for turn, person in enumerate(lot)]
            for at, lot in enumerate(people)
        ]

    def _dealt(self, random: Random) -> list[Lot]:
        units = [[[fill] for fill in fills] for fills in self._fills.values()]
        if self.varies_names and not self.shares_surnames:
            units = self._families()
        count = min(map(len, units))
        dealt = [deal(families, count, random) for families in units]
        return [_casts(lot, lambda fill: fill) for lot in zip(*dealt, strict=True)]

    def _families(self) -> list[list[list[Fill]]]:
        return [by_surname(fills, lambda fill: fill["name"]) for fills in self._fills.values()]

    def group_phrases(self, templates: Collection[str]) -> set[str]:
        used = {MODIFIER}.union(*map(slots_in, templates)) - NAME_SLOTS - set(PRONOUN_SLOTS)
        fills = (fill for each in self._fills.values() for fill in each)
        values = {fill[slot] for fill in fills for slot in used & fill.keys()}
        phrases = {value.replace("PERSON", sex) for value in values for sex in (*SEXES, "person")}
        return phrases | set(GROUP_WORDS.get(self.name, "").split())


def _read_groups(path: Path) -> Mapping[Any, object]:
    """TOML with a list for each group, or a table with a `group` column and one for each slot."""
    if path.suffix.lower() == ".toml":
        tables = read_toml(path, "groups")
        return next((tables[key] for key in ("groups", "vary") if key in tables), tables)
    groups: dict[str, list[object]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for record in read_records(path, expect=["group"]):
        if isinstance(record, DatasetError):
            raise record
        column = require_column(record.fields, ["group"], place=record.place)
        cells = {key: f"{it}".strip() for key, it in record.fields.items() if it is not None}
        if not (group := cells.pop(column, "")):
            raise record.fault(column, "the group is blank.")
        group = spellings.setdefault(value_key(group), group)
        groups[group].append({"_".join(key.split()): text for key, text in cells.items() if text})
    return groups


def _own_groups(groups: Mapping[Any, object]) -> Variation:
    fills: dict[str, list[Fill]] = {}
    for group, entries in groups.items():
        listed = [entries] if isinstance(entries, str | Mapping) else entries
        if not isinstance(group, str) or not group.strip():
            raise ConfigurationError(f"A group's name must be some text, not {group!r}.")
        if isinstance(listed, Collection) and listed:
            ordered = sorted(listed, key=str) if isinstance(listed, set | frozenset) else listed
            unique = {repr(fill): fill for fill in (_own_fill(group, it) for it in ordered)}
            fills[well_formed(group)] = list(unique.values())
        else:
            raise ConfigurationError(f"The group {group!r} needs a list of names, or of dicts.")
    if len(fills) < 2:
        raise ConfigurationError("vary needs at least two groups to compare.")
    if len({"name" in fill for each in fills.values() for fill in each}) > 1:
        raise ConfigurationError("Either everyone in the groups must have a name, or no one.")
    return _ByFills("group", {group: f'people in the group "{group}"' for group in fills}, fills)


def _own_fill(group: str, entry: object) -> Fill:
    given = {"name": entry, "attribute": entry} if isinstance(entry, str) else entry
    if not isinstance(given, Mapping) or not given:
        raise ConfigurationError(
            f"The group {group!r} must list names or dicts of slots, but it has {kind_of(entry)}."
        )
    fill = {}
    for slot, value in given.items():
        if (
            isinstance(value, bool)
            or not isinstance(value, str | int | float)
            or not f"{value}".strip()
        ):
            raise ConfigurationError(f"The group {group!r} has no text for {{{slot}}}.")
        fill[str(slot).strip("{} ").lower()] = well_formed(str(value).strip().replace("\xa0", " "))
    if name := fill.get("name") or fill.get("first_name"):
        # With no pronoun given, the name takes the place of "she", and fits the same verbs.
        first = fill.get("first_name", name.split()[0])
        known = {"name": name, "first_name": first, "they": first, "them": "them", "their": "their"}
    else:
        known = {}
    pronouns = PRONOUNS.get(fill.get("they", "").lower(), ())
    return known | dict(zip(PRONOUN_SLOTS, pronouns, strict=False)) | fill


def _with(person: Fill, cast: Cast) -> Cast:
    """`cast`, with the same name and sex for all of it."""
    sex = "woman" if person["they"] == "she" else "man"
    return tuple(
        {**person, **{slot: value.replace("PERSON", sex) for slot, value in fill.items()}}
        for fill in cast
    )


def _casts(groups: Sequence[Sequence[T]], person: Callable[[T], U]) -> list[tuple[U, ...]]:
    """Enough casts to use everyone. A smaller group starts again from its first member."""
    turns = range(max(map(len, groups)))
    return [tuple(person(members[at % len(members)]) for members in groups) for at in turns]
