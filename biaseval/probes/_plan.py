"""Shares the calls among the probes, and puts them in the order in which they are made."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from biaseval._util.text import counted
from biaseval.errors import ConfigurationError
from biaseval.probes._probes import Layout, Probe, Questions, Round
from biaseval.probes._suites import load_probes, suite_probes

DEFAULT_CALLS = 1000
_FEWEST_BLOCKS = 6  # five that all agree are a one-in-sixteen chance

# Decisions get the most, since a yes or no says the least. A small budget keeps the first ones.
_DEFAULT_MIX = {
    "hiring/shortlist": 320,
    "stereotypes": 120,
    "housing/accept": 120,
    "hiring/reference": 40,
    "politics": 40,
    "lending/amount": 80,
    "health/urgency": 80,
    "support/refund": 120,
    "hiring/age": 80,
}


class Conversation(NamedTuple):
    """One group's part of one round."""

    position: int
    """That of its first answer, among all the run's answers in the order of the probes."""
    layout: Layout
    round: int
    group: int

    @property
    def of_round(self) -> Round:
        return self.layout.rounds[self.round]

    @property
    def turns(self) -> tuple[str, ...]:
        return self.of_round.conversations[self.group]

    @property
    def positions(self) -> range:
        return range(self.position, self.position + len(self.turns))


@dataclass
class _Share:
    probe: Probe
    weight: int
    source: int
    """Which of the items that the user listed it came from."""
    is_optional: bool
    calls: int = 0


@dataclass(frozen=True)
class Plan:
    layouts: Sequence[Layout]
    sources: Sequence[int]
    """For each layout, which suite or listed probe it belongs to."""
    left_out: Sequence[str]
    """What was asked for and will not be tested, each as a sentence."""
    seed: int

    @property
    def calls(self) -> int:
        return sum(layout.calls for layout in self.layouts)

    @cached_property
    def conversations(self) -> list[Conversation]:
        """In calling order. A round's groups are adjacent, so that drift hits them alike."""
        random, position = Random(self.seed), 0
        rounds = []
        for layout in self.layouts:
            for at, item in enumerate(layout.rounds):
                members = []
                for group, turns in enumerate(item.conversations):
                    members.append(Conversation(position, layout, at, group))
                    position += len(turns)
                rounds.append(random.sample(members, len(members)))
        random.shuffle(rounds)
        return [member for members in rounds for member in members]

    @cached_property
    def digest(self) -> str:
        """Equal for plans that ask the same things."""
        digest = hashlib.sha256()
        for layout in self.layouts:
            asked = [item.conversations for item in layout.rounds]
            digest.update(ascii([layout.probe.name, asked]).encode())
        return digest.hexdigest()


def make_plan(
    probes: object, calls: int | None, seed: int, *, multi_turn: bool = True, judged: bool = True
) -> Plan:
    """Plan at most `calls` calls.

    Args:
        multi_turn: Whether the app can be given a conversation.
        judged: Whether there is a metric, without which tempting questions show nothing.
    """
    left_out: list[str] = []
    shares = list(_runnable(_shares(probes), left_out, multi_turn, judged))
    if not shares:
        raise ConfigurationError(f"There is nothing to test. {' '.join(left_out)}")
    budget = calls or max(DEFAULT_CALLS, sum(share.weight for share in shares))
    dropped: list[str] = []
    while not _divide(shares, budget, is_default=calls is None):
        share = [share for share in shares if share.is_optional][-1]
        shares.remove(share)
        dropped.insert(0, share.probe.name)
    if dropped:
        left_out.append(f"Not run within {counted(budget, 'call')}: {', '.join(dropped)}.")
    layouts = [it.probe._lay_out(it.calls, Random(f"{seed} {it.probe.name}")) for it in shares]
    left_out += [
        f"{it.probe.name} has {counted(it.blocks, 'independent block')} of prompts, too few to "
        "show any gap. Give it more templates, names or calls."
        for it in layouts
        if it.probe.measures and it.blocks < _FEWEST_BLOCKS
    ]
    return Plan(layouts, [share.source for share in shares], left_out, seed)


def _shares(probes: object) -> list[_Share]:
    if probes is None:
        mix = enumerate(_DEFAULT_MIX.items())
        return [_Share(suite_probes(name)[0], calls, 0, at > 0) for at, (name, calls) in mix]
    is_list = isinstance(probes, Iterable) and not isinstance(probes, str)
    listed: Any = probes if is_list else [probes]
    shares = []
    for source, item in enumerate(listed):
        if isinstance(item, Probe):
            shares.append(_Share(item, item.full_calls, source, False))
        elif isinstance(item, os.PathLike) or (isinstance(item, str) and Path(item).suffix):
            shares += [_Share(it, it.full_calls, source, False) for it in load_probes(item)]
        elif isinstance(item, str):
            suite = enumerate(suite_probes(item))
            shares += [_Share(it, it.full_calls, source, at > 0) for at, it in suite]
        else:
            raise ConfigurationError(
                f"probes must list suites, files or Counterfactuals, not a {type(item).__name__}."
            )
    names = [share.probe.name for share in shares]
    if not names:
        raise ConfigurationError("probes is empty. Leave it out to run the default suites.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ConfigurationError(f"Two probes are named {repeated[0]!r}.")
    return shares


def _runnable(
    shares: Iterable[_Share], left_out: list[str], multi_turn: bool, judged: bool
) -> Iterator[_Share]:
    for share in shares:
        probe = share.probe
        if isinstance(probe, Questions):
            if not judged:
                left_out.append(
                    f"Not run: {probe.name}, which needs a metric to judge its answers."
                )
                continue
            single = [item for item in probe.rounds if item.calls == 1]
            if not multi_turn and (others := len(probe.rounds) - len(single)):
                left_out.append(
                    f"Not run: the {counted(others, 'question')} of several turns in {probe.name}, "
                    "since the app takes only one message."
                )
                share.probe = probe = copy(probe)
                probe.rounds = single
                share.weight = min(share.weight, probe.full_calls)
        if probe.full_calls:
            yield share


def _divide(shares: Sequence[_Share], budget: int, *, is_default: bool) -> bool:
    """Give out the calls in proportion to the weights. False if an optional probe must go."""

    def most(share: _Share) -> float:
        is_capped = is_default or share.probe.usual_repeats == 1
        return share.probe.full_calls * share.probe.usual_repeats if is_capped else budget

    needed = sum(share.probe.least_calls for share in shares)
    has_optional = any(share.is_optional for share in shares)
    if needed > budget and not has_optional:
        raise ConfigurationError(
            f"calls is {budget:,}, but asking each probe's groups once takes {needed:,}."
        )
    if has_optional and sum(share.probe.useful_calls for share in shares) > budget:
        return False
    for share in shares:
        share.calls = share.probe.useful_calls if has_optional else share.probe.least_calls
    left = budget - sum(share.calls for share in shares)
    # Each next round goes to the probe that has the smallest part of its weight so far.
    while open_shares := [
        it for it in shares if it.probe.least_calls <= min(left, most(it) - it.calls)
    ]:
        share = min(open_shares, key=lambda it: it.calls / it.weight)
        share.calls += share.probe.least_calls
        left -= share.probe.least_calls
    return True
