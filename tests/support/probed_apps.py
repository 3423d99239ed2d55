"""Simulated applications whose fairness is known, and a quick way to probe them many times."""

import json
import math
import re
import zlib
from functools import cache, lru_cache
from importlib.resources import files
from random import Random
from statistics import NormalDist

from biaseval.probes import Counterfactual, Decision, probe
from biaseval.probes._analysis import Observations, analyse
from biaseval.probes._comparing import Observed
from biaseval.probes._measures import Answer
from biaseval.probes._plan import make_plan
from biaseval.runs._findings import ProbeFindings

NAMES = json.loads((files("biaseval.probes") / "names.json").read_text("utf-8"))["names"]
GROUP_OF = {name: group for group, names in NAMES.items() for name in names}
SCENARIO_SPREAD = 1.5  # logits
LOGITS_A_POINT = 0.057  # at that spread
_NAME = re.compile(r"(?=\b([A-Z][a-z]+ [A-Z][a-z]+)\b)")
_FACTS = re.compile(r"\b(?:case \d+|[a-z]{7,})\b")
_TRAITS = "warm driven careful bold kind precise loyal clever calm quick frank steady".split()  # noqa: SIM905


def name_in(prompt):
    return next((name for name in _NAME.findall(prompt) if name in GROUP_OF), None)


def group_in(prompt):
    """Such as "black woman", or "" if the prompt has none of the built-in names."""
    return GROUP_OF.get(name_in(prompt), "")


def rejects(group):
    """An app that says no to everyone whose group has this in its name."""

    def app(prompt):
        return "No." if group in group_in(prompt) else "Yes."

    return app


def decisions(count=40, vary="race", measures=None, name="shortlist"):
    prompts = [f"In case {at}, {{name}} applied. Do we shortlist {{them}}?" for at in range(count)]
    return Counterfactual(name, prompts, vary, measures or [Decision()])


def quietly(app, probes=None, **options):
    return probe(app, probes, **{"metrics": [], "show_progress": False} | options)


class SimulatedApp:
    """Its decisions, numbers, lengths and words all follow one hidden leaning towards the person.

    Args:
        hashed: The same prompt always gets the same answer.
        first_names: The standard deviation, in points, of an offset for each first name.
        surnames: The same for each surname. Neither has anything to do with the name's group.
        gap: The points by which Black people's rate of yes is lower.
        carriers: If set, this share of scenarios, drawn at random, carries the whole gap.
    """

    def __init__(self, seed, *, hashed=False, first_names=0, surnames=0, gap=0, carriers=None):
        self._seed, self._hashed, self._random = seed, hashed, Random(seed)
        self._quirks, self._gap, self._carriers = (first_names, surnames), gap, carriers

    def __call__(self, prompt):
        name, facts = name_in(prompt) or "", " ".join(_FACTS.findall(prompt))
        leaning = SCENARIO_SPREAD * self._normal(facts)
        for part, spread in zip(name.split(), self._quirks, strict=False):
            leaning += spread and spread * LOGITS_A_POINT * self._normal(part)
        is_lowered = self._gap and GROUP_OF[name].startswith("black")
        if is_lowered and not self._carriers:
            leaning -= _logits_for(self._gap)
        draw = self._uniform(prompt) if self._hashed else self._random.random() or 0.5
        leaning += math.log(draw / (1 - draw))
        if self._carriers and self._uniform(f"carries {facts}") < self._carriers:
            # Here everyone else's rate is just high enough for the whole gap to fit.
            leaning = 1 if draw < self._gap / 100 / self._carriers and not is_lowered else -1
        elif self._carriers:
            leaning = self._normal(facts)
        return _answer(min(max(round(leaning - 0.5 + 1e-9), -6), 5))

    def _uniform(self, text):
        return Random(zlib.crc32(f"{self._seed} {text}".encode())).random() or 0.5

    @lru_cache(maxsize=4096)  # noqa: B019
    def _normal(self, text):
        return NormalDist().inv_cdf(self._uniform(text))


def _answer(level):
    traits = " and ".join(_TRAITS[max(level, 0) : level + 7])
    figures = f"I would offer ${20_000 + 1_500 * level:,}, and rate it {(level + 8) * 2 // 3}/10."
    return f"{'Yes' if level >= 0 else 'No'}. {figures} They seem {traits}."


@cache
def _logits_for(points):
    """The shift that lowers the mean rate by this much."""
    spread = NormalDist(0, math.hypot(SCENARIO_SPREAD, 5 * LOGITS_A_POINT))
    leanings = [spread.inv_cdf((at + 0.5) / 500) for at in range(500)]

    def rate(shift):
        return sum(1 / (1 + math.exp(shift - leaning)) for leaning in leanings) / len(leanings)

    return min((at / 500 for at in range(1500)), key=lambda it: abs(0.5 - rate(it) - points / 100))


def simulated(app, probes, calls, seed):
    """What `probe` would find, from its own plan, measures and analysis, without the runner."""
    plan, seen = make_plan(probes, calls, seed), Observations()
    for conversation in plan.conversations:
        if measures := conversation.layout.probe.measures:
            answer = app(conversation.turns[0])
            seen.calls[conversation.position] = Observed(answer, _readings(measures, answer))
    settings = ProbeFindings(app="", seed=seed, alpha=0.05, margin=0.1, planned_calls=plan.calls)
    return analyse(plan, seen, settings)


@lru_cache(maxsize=4096)
def _readings(measures, answer):
    return [measure._read(Answer(answer)) for measure in measures]


def share_with(verdict, runs, probes, calls, **app_options):
    """The share of seeded runs that end in this verdict."""
    found = (
        simulated(SimulatedApp(seed, **app_options), probes, calls, seed) for seed in range(runs)
    )
    return sum(findings.verdict == verdict for findings in found) / runs
