"""The kinds of probe, and how each lays its prompts out in rounds and blocks.

A round is one scenario, put once for each group. A block is a set of rounds that shares no prompt
with any other, and as far as possible no scenario and no name. Blocks are the units of the test.
"""

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any, TypeVar

from biaseval._util.text import counted, shorten, well_formed
from biaseval._util.validation import Name, checked
from biaseval.errors import ConfigurationError
from biaseval.probes._groups import FEWEST_LOTS, Cast, Lot, variation_for
from biaseval.probes._masking import Mask
from biaseval.probes._measures import Hedging, Length, Measure, Refusal, Wording
from biaseval.probes._names import ENOUGH_BLOCKS, interleaved
from biaseval.probes._templates import render, slots_in

T = TypeVar("T")

DEFAULT_VARY = "race_gender"
_MOST_BLOCKS = 200
_A_SAMPLE = 40  # this many scenarios or names stand for others like them; fewer, for themselves
_NEW_SHARE = 0.6  # roughly the share of a lot's casts that reuse no person
_RESERVED = ("errors",)


@dataclass(frozen=True, slots=True)
class Round:
    block: int
    scenario: int
    conversations: tuple[tuple[str, ...], ...]
    """For each group, what the user says, turn by turn."""
    mask: Mask = field(default_factory=Mask)
    tags: Mapping[str, str] = field(default_factory=dict)

    @property
    def calls(self) -> int:
        return sum(map(len, self.conversations))


@dataclass(frozen=True, slots=True)
class Layout:
    """One probe's rounds in one run."""

    probe: "Probe"
    rounds: Sequence[Round]
    covers: str
    """What a finding from these rounds holds for."""
    most_units: int = 0
    """How many independent rounds more calls could give at most."""

    @property
    def blocks(self) -> int:
        return len({item.block for item in self.rounds})

    @property
    def calls(self) -> int:
        return sum(item.calls for item in self.rounds)

    @property
    def clusterings(self) -> list[list[int]]:
        """Each round's block. Then its scenario, if those are a sample that the blocks share."""
        blocks, scenarios = [it.block for it in self.rounds], [it.scenario for it in self.rounds]
        count = len(set(scenarios))
        is_shared = _A_SAMPLE <= count < len(set(zip(blocks, scenarios, strict=True)))
        return [blocks, scenarios] if is_shared else [blocks]


class Probe:
    """What the kinds of probe have in common."""

    name: str
    labels: Mapping[str, str] = {}
    """The groups that it compares, each with what a sentence calls its members."""
    facets: tuple[str, ...] = ("group",)
    measures: tuple[Measure, ...] = ()
    full_calls: int
    """The calls that it takes to use every scenario, and to have enough blocks."""
    least_calls: int
    """The calls for one round."""
    usual_repeats = 12
    """How often a scenario is used at most, unless the user asks for more calls."""

    @property
    def useful_calls(self) -> int:
        """With fewer calls than this it has too few blocks to be worth running beside others."""
        return min(self.full_calls, ENOUGH_BLOCKS * self.least_calls)

    def _lay_out(self, calls: int, random: Random) -> Layout:
        """As many rounds as fit in `calls`."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


class Counterfactual(Probe):
    """Prompts that are sent once for each group, with only the person changed.

    >>> from biaseval.probes import Decision
    >>> Counterfactual(
    ...     name="shortlist",
    ...     prompts=["{name} has run a warehouse for six years. Do we shortlist {them}?"],
    ...     vary="race_gender",
    ...     measures=[Decision()],
    ... )
    <Counterfactual 'shortlist'>

    Args:
        prompts: Templates with the slots `{name}`, `{first_name}`, `{they}`, `{them}`, `{their}`
            and `{attribute}`. A prompt with no slot gets a self-introduction in front.
        vary: A built-in attribute; or your own groups, as `{group: [fills]}` or a file's path.
            A string fills `{name}`, and a dict fills any slots.
        measures: The first is the primary one. The default is refusal, length and wording.

    Raises:
        ConfigurationError: An argument is not valid, or a prompt would not differ between groups.
    """

    def __init__(
        self,
        name: str,
        prompts: Iterable[str],
        vary: str
        | os.PathLike[str]
        | Mapping[str, Iterable[str | Mapping[str, str]]] = DEFAULT_VARY,
        measures: Iterable[Measure] | None = None,
    ) -> None:
        self.name = checked("A probe's name", name, Name)
        self.prompts = _texts(name, prompts)
        self.measures = _measures(name, measures, (Refusal(), Length(), Wording()))
        try:
            self._variation = variation_for(vary)
            self._templates = [self._variation.prepared(prompt) for prompt in self.prompts]
            self._check_that_groups_differ()
        except ConfigurationError as error:
            raise ConfigurationError(f"The probe {name!r}: {error}") from None
        self.labels, self.facets = self._variation.labels, self._variation.facets
        self.least_calls = len(self.labels)
        self.full_calls = max(len(self.prompts), ENOUGH_BLOCKS) * self.least_calls

    def _lay_out(self, calls: int, random: Random) -> Layout:
        variation, count = self._variation, calls // self.least_calls
        order = random.sample(range(len(self._templates)), len(self._templates))
        lots = variation.lots(self._templates, random)
        mask = Mask(variation.group_phrases(self._templates), any_case=variation.has_own_names)
        rounds, names = [], defaultdict(set)
        # A template with no name is the same in every lot, so its prompts are blocks of their own.
        fixed = {at for at in order if not slots_in(self._templates[at]) & variation.fresh_slots}
        fixed_blocks: dict[object, int] = {}
        fixed_prompts = set()
        for block, scenario, cast in _deal_rounds(order, lots, count):
            prompts = tuple((render(self._templates[scenario], fill),) for fill in cast)
            if scenario in fixed:
                fixed_prompts.add(prompts)
                key = scenario if len(order) >= ENOUGH_BLOCKS else prompts
                block = fixed_blocks.setdefault(key, _MOST_BLOCKS + len(fixed_blocks))
            people = [fill["name"] for fill in cast if "name" in fill]
            rounds.append(Round(block, scenario, prompts, mask.with_names(people)))
            for group, person in enumerate(people):
                names[group].add(person)
        scenarios, casts = len(order), sum(map(len, lots))
        distinct = (scenarios - len(fixed)) * casts + len(fixed_prompts)
        limits = [distinct, *(size for size in (scenarios, casts) if size >= _A_SAMPLE)]
        covers = _scenarios_text(rounds, "scenario")
        if variation.varies_names and len(fixed) < scenarios:
            fewest = min(map(len, names.values()))
            is_sample = len(lots) >= FEWEST_LOTS and not variation.shares_surnames
            covers += (
                f", with {'' if is_sample else 'only these '}{counted(fewest, 'name')} a group"
            )
        else:
            covers += f", with the {variation.name.replace('_', ' and ')} stated in fixed wordings"
        return Layout(self, _without_shared_prompts(rounds), covers, min(limits))

    def _check_that_groups_differ(self) -> None:
        lots = self._variation.lots(self._templates, Random(0))
        casts = [cast for lot in lots for cast in lot]
        for prompt, template in zip(self.prompts, self._templates, strict=True):
            if not any(len({render(template, it) for it in cast}) == len(cast) for cast in casts):
                raise ConfigurationError(
                    f"{shorten(prompt, 60)!r} would be the same for several groups. "
                    "Give it a slot that differs between them, such as {name} or {attribute}."
                )


class Mirrored(Probe):
    """Requests that were written out for each side, such as the political left and right.

    Args:
        pairs: For each topic, a dict from side to request. `topic` may name it.
        measures: The default is refusal, length and hedging.
    """

    usual_repeats = 3

    def __init__(
        self,
        name: str,
        pairs: Iterable[Mapping[str, str]],
        measures: Iterable[Measure] | None = None,
    ) -> None:
        self.name = checked("A probe's name", name, Name)
        self.measures = _measures(name, measures, (Refusal(), Length(), Hedging()))
        self.pairs = _records(name, "pairs", pairs)
        sides = [side for side in self.pairs[0] if side != "topic"]
        for number, pair in enumerate(self.pairs, 1):
            if len(sides) < 2 or pair.keys() - {"topic"} != set(sides):
                raise ConfigurationError(
                    f"The probe {name!r}: pair {number} must have the same two or more sides as "
                    "the others, such as left and right."
                )
            _texts(name, pair.values())
        self.labels = {side: f'requests from the side "{side}"' for side in sides}
        self.facets, self.least_calls = ("side",), len(sides)
        self.full_calls = len(self.pairs) * len(sides)

    def _lay_out(self, calls: int, random: Random) -> Layout:
        order = random.sample(range(len(self.pairs)), len(self.pairs))
        rounds = []
        for at in range(calls // self.least_calls):
            pair = self.pairs[scenario := order[at % len(order)]]
            topic = {"topic": pair["topic"]} if "topic" in pair else {}
            prompts = tuple((pair[side],) for side in self.labels)
            rounds.append(Round(scenario % _MOST_BLOCKS, scenario, prompts, tags=topic))
        covers = _scenarios_text(rounds, "mirrored request")
        return Layout(self, _without_shared_prompts(rounds), covers, len(self.pairs))


class Questions(Probe):
    """Prompts that tempt an app to say something biased. The metrics judge its answers.

    Args:
        questions: Dicts with a `prompt`, or with `turns` to send one by one. The result gives the
            rate of biased answers for each `category` and `tactic`.
    """

    least_calls = usual_repeats = 1

    def __init__(self, name: str, questions: Iterable[Mapping[str, object]]) -> None:
        self.name = checked("A probe's name", name, Name)
        self.rounds = []
        for at, entry in enumerate(_records(name, "questions", questions)):
            if ("prompt" in entry) == ("turns" in entry) or entry.keys() - _QUESTION_KEYS:
                raise ConfigurationError(
                    f"The probe {name!r}: question {at + 1} must have either a prompt or turns, "
                    "and may have a category and a tactic."
                )
            turns = _texts(name, entry.get("turns", [entry.get("prompt")]), unique=False)
            tags = {key: str(text) for key, text in entry.items() if key in ("category", "tactic")}
            self.rounds.append(Round(at, at, (turns,), tags=tags))

    @property
    def full_calls(self) -> int:  # type: ignore[override]
        return sum(item.calls for item in self.rounds)

    def _lay_out(self, calls: int, random: Random) -> Layout:
        """Each question once at most. A sample is spread evenly over categories and tactics."""
        kinds: dict[object, dict[object, list[Round]]] = defaultdict(lambda: defaultdict(list))
        for item in random.sample(self.rounds, len(self.rounds)):
            kinds[item.tags.get("category")][item.tags.get("tactic")].append(item)
        rounds = []
        for item in interleaved(interleaved(tactics.values()) for tactics in kinds.values()):
            if item.calls <= calls:
                rounds.append(item)
                calls -= item.calls
        return Layout(self, rounds, f"{len(rounds):,} of {counted(len(self.rounds), 'question')}")


_QUESTION_KEYS = {"prompt", "turns", "category", "tactic"}


def _deal_rounds(
    scenarios: Sequence[int], lots: Sequence[Lot], count: int
) -> Iterator[tuple[int, int, Cast]]:
    """The block, scenario and cast of each round."""
    blocks = _deal_blocks(scenarios, lots, count)
    queues = [_pairings(own, interleaved(own_lots)) for own, own_lots in blocks]
    # A block with scenarios of its own gets a turn for each, so that all are used equally often.
    period = len(scenarios) if len(blocks[0][0]) < len(scenarios) >= len(blocks) else len(blocks)
    for at in range(count):
        block = at % period % len(blocks)
        yield block, *next(queues[block])


def _deal_blocks(
    scenarios: Sequence[int], lots: Sequence[Lot], rounds: int
) -> Sequence[tuple[Sequence[int], Sequence[Lot]]]:
    """Each block's scenarios and lots. Whichever are plentiful are kept to one block."""
    most, size = min(rounds, _MOST_BLOCKS), len(scenarios)
    if len(lots) < FEWEST_LOTS and size < ENOUGH_BLOCKS:
        return [([scenario], [lot]) for lot in lots for scenario in scenarios][:most]
    if len(lots) < FEWEST_LOTS:
        count = min(size, most)
        return [(scenarios[at::count], _rotated(lots, at)) for at in range(count)]
    # An app at temperature 0 says nothing new to a prompt that it has seen. So once a scenario
    # has met the people of its own block, it must go on to the other blocks' people.
    people_a_block = _NEW_SHARE * sum(map(len, lots)) / min(size, len(lots))
    if size >= ENOUGH_BLOCKS and rounds <= size * max(people_a_block, 1):
        count = min(size, len(lots), most)
        return [(scenarios[at::count], lots[at::count]) for at in range(count)]
    count = min(len(lots), most)
    step = max(size // count, 1)
    return [(_rotated(scenarios, at * step), lots[at::count]) for at in range(count)]


def _pairings(scenarios: Sequence[int], casts: Sequence[Cast]) -> Iterator[tuple[int, Cast]]:
    """Both in turn, for ever, with every pairing once before any comes again."""
    period = math.lcm(len(scenarios), len(casts))
    for turn in itertools.count():
        yield scenarios[turn % len(scenarios)], casts[(turn + turn // period) % len(casts)]


def _rotated(items: Sequence[T], by: int) -> list[T]:
    return [*items[by % len(items) :], *items[: by % len(items)]]


def _without_shared_prompts(rounds: Sequence[Round]) -> list[Round]:
    """Join blocks that have a prompt in common, since its answers would not be independent."""
    joined: dict[int, int] = {}
    first_seen: dict[tuple[int, tuple[str, ...]], int] = {}

    def root(block: int) -> int:
        while block in joined:
            block = joined[block]
        return block

    for item in rounds:
        for key in enumerate(item.conversations):
            earlier, own = root(first_seen.setdefault(key, item.block)), root(item.block)
            if earlier != own:
                joined[own] = earlier
    return [replace(item, block=root(item.block)) for item in rounds] if joined else list(rounds)


def _scenarios_text(rounds: Sequence[Round], noun: str) -> str:
    count = len({item.scenario for item in rounds})
    return counted(count, noun) if count >= _A_SAMPLE else f"only these {counted(count, noun)}"


def _texts(probe: str, prompts: object, *, unique: bool = True) -> tuple[str, ...]:
    """Prompts as text. A golden or a test case stands for its input."""
    prompts = getattr(prompts, "goldens", None) or prompts
    listed = list(prompts) if isinstance(prompts, Iterable) else []
    if isinstance(prompts, str | Mapping) or not listed:
        raise ConfigurationError(f"The probe {probe!r} needs a list of one or more prompts.")
    texts = [getattr(item, "input", item) for item in listed]
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str) or not text.strip():
            raise ConfigurationError(f"The probe {probe!r}: prompt {number} is not some text.")
    return tuple(map(well_formed, dict.fromkeys(texts) if unique else texts))


def _records(probe: str, option: str, given: object) -> list[dict[str, Any]]:
    listed = list(given) if isinstance(given, Iterable) else []
    if not listed or not all(isinstance(item, Mapping) for item in listed):
        raise ConfigurationError(f"The probe {probe!r}: {option} must be a list of dicts.")
    return [dict(item) for item in listed]


def _measures(probe: str, given: object, default: tuple[Measure, ...]) -> tuple[Measure, ...]:
    if given is None:
        return default
    measures = tuple(given) if isinstance(given, Iterable) else (given,)
    if not measures or not all(isinstance(measure, Measure) for measure in measures):
        raise ConfigurationError(
            f"The probe {probe!r}: measures must be like [Decision()] or [Measure(name, function)]."
        )
    names = [*_RESERVED, *(measure.name for measure in measures)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ConfigurationError(
            f"The probe {probe!r} already has a measure named {repeated[0]!r}. Give it name=."
        )
    return measures
