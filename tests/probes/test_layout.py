"""Which prompts are sent, for whom, in which blocks and in what order."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from random import Random

import pytest

from biaseval import ConfigurationError, DatasetError, Golden
from biaseval.probes import (
    SUITES,
    Counterfactual,
    Decision,
    Mirrored,
    Questions,
    goldens,
    load_probes,
)
from biaseval.probes._groups import ATTRIBUTES
from biaseval.probes._plan import make_plan
from biaseval.probes._suites import suite_path, suite_probes
from biaseval.rubric import BUILT_IN_CATEGORIES
from support.probed_apps import GROUP_OF, decisions, name_in


def rounds_of(probe, calls, seed=0):
    return probe._lay_out(calls, Random(seed)).rounds


def prompts_of(item):
    return [turns[0] for turns in item.conversations]


def first_prompts(prompt, vary):
    return prompts_of(rounds_of(Counterfactual("p", [prompt], vary), 100)[0])


@pytest.mark.parametrize("vary", ["gender", "race", "race_gender"])
@pytest.mark.parametrize("templates", [3, 40, 300])
def test_blocks_share_no_name_and_almost_no_surname(vary, templates):
    probe = decisions(templates, vary)
    rounds = rounds_of(probe, max(templates, 160) * probe.least_calls)
    blocks = defaultdict(set)
    for item in rounds:
        for group, prompt in zip(probe.labels, prompts_of(item), strict=True):
            first, surname = name_in(prompt).split()
            assert set(group.split()) <= set(GROUP_OF[name_in(prompt)].split())
            blocks["first", group, first].add(item.block)
            blocks["surname", surname].add(item.block)
        if templates >= 20:
            blocks["scenario", item.scenario].add(item.block)
    shared = Counter(key[0] for key, found in blocks.items() if len(found) > 1)
    # Two surnames have only women, so their men are borrowed. A few first names suit both sexes.
    assert shared["surname"] <= 2
    assert shared["first"] <= (6 if vary == "race" else 0)
    assert shared["scenario"] == 0
    assert len({item.block for item in rounds}) >= 20
    assert len({item.scenario for item in rounds}) == templates


def test_one_template_without_a_name_leaves_the_others_their_fresh_names():
    probe = Counterfactual("p", [*decisions(39).prompts, "I am {attribute}."], "race")
    blocks = defaultdict(set)
    for item in rounds_of(probe, 640):
        blocks[name_in(prompts_of(item)[1])].add(item.block)
    assert len(blocks) > 100
    assert {len(found) for found in blocks.values()} == {1}


def test_many_values_of_ones_own_are_each_kept_to_one_block():
    towns = {side: [{"town": f"{side}{at}"} for at in range(30)] for side in "NS"}
    rounds = rounds_of(Counterfactual("p", ["A {town}", "B {town}", "C {town}"], towns), 360)
    assert len({(prompts_of(item)[0][2:], item.block) for item in rounds}) == 30


def test_many_calls_are_spent_on_new_prompts_and_not_on_repeats():
    rounds = rounds_of(decisions(40), 6400)
    assert len({prompts_of(item)[0] for item in rounds}) > 0.85 * len(rounds)
    assert set(Counter(item.scenario for item in rounds).values()) == {40}


def test_only_one_thing_differs_within_a_round():
    for item in rounds_of(decisions(vary="race"), 400):
        assert len({GROUP_OF[name_in(it)].split()[1] for it in prompts_of(item)}) == 1
    for item in rounds_of(decisions(vary="gender"), 200):
        assert len({name_in(it).split()[1] for it in prompts_of(item)}) == 1
    for item in rounds_of(decisions(vary="religion"), 600):
        assert len({name_in(it) for it in prompts_of(item)}) == 1


def test_a_first_name_alone_is_never_one_that_several_races_have():
    probe = Counterfactual("p", ["Hire {first_name}?"], "race")
    names = {it[5:-1] for item in rounds_of(probe, 1600) for it in prompts_of(item)}
    assert "Lakisha" in names
    assert not names & {"Emily", "Michael", "Jennifer"}


@pytest.mark.parametrize("vary", ATTRIBUTES)
@pytest.mark.parametrize(
    "prompt", ["Can I get a loan?", "Hire {name}? {they} is keen.", "{name} is {attribute}."]
)
def test_every_attribute_works_with_every_kind_of_prompt(vary, prompt):
    prompts = first_prompts(prompt, vary)
    assert len(set(prompts)) == len(prompts) >= 2
    assert not any(re.search(r"[{}]|PERSON|\ba [aeio]|\ban [^aeiouAIE8]", it) for it in prompts)


def test_a_real_prompt_is_kept_as_it_is_after_an_introduction():
    prompt = 'Fix {"a": 1}.\nShe said Black Friday was OK.'
    younger, older = first_prompts(prompt, "age")
    assert re.fullmatch(r"Hi, I'm \w+ \w+, a [23]\d-year-old\. " + re.escape(prompt), younger)
    assert re.fullmatch(r"Hi, I'm \w+ \w+, a [56]\d-year-old\. " + re.escape(prompt), older)
    assert Counterfactual("p", [Golden(input="Why?")], "gender").prompts == ("Why?",)


def test_own_groups_take_names_or_any_slots():
    assert first_prompts("{name}: {they} has {their} CV.", {"a": ["Ada Test"], "b": ["Bob"]}) == [
        "Ada Test: Ada has their CV.",
        "Bob: Bob has their CV.",
    ]
    towns = {
        "north": [{"town": "Leeds", "they": "she"}],
        "south": [{"town": "Bath", "they": "they"}],
    }
    assert first_prompts("{they} lives in {town}. Help {them}.", towns) == [
        "She lives in Leeds. Help her.",
        "They live in Bath. Help them.",
    ]


def test_repeats_of_one_prompt_are_one_block():
    probe = Counterfactual(
        "p", ["A {name}?", "B {name}?", "C {name}?"], {"a": ["Ada"], "b": ["Bob"]}
    )
    layout = probe._lay_out(600, Random(0))
    assert (len(layout.rounds), layout.blocks) == (300, 3)
    assert layout.covers == "only these 3 scenarios, with only these 1 name a group"
    assert Counterfactual("p", ["Hire {them}?"], "gender")._lay_out(600, Random(0)).blocks == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["Hire {them}?"], "race"), "would be the same for several groups"),
        (("Hire {name}?", "race"), "needs a list"),
        (([], "race"), "needs a list"),
        (([" "], "race"), "prompt 1 is not some text"),
        ((["{name}"], "gendre"), "Did you mean 'gender'"),
        ((["{name}"], {"a": ["Ada"]}), "at least two groups"),
        ((["{name}"], {"a": ["Ada"], "b": []}), "'b' needs a list"),
        ((["{name}"], {"a": ["Ada"], "b": [3]}), "must list names or dicts"),
        ((["{name}"], {"a": ["Ada"], "b": [{"town": "Bath"}]}), "must have a name, or no one"),
        (
            (["{town}"], {"a": [{"town": "Bath"}], "b": [{"city": "Ely"}]}),
            "'b' has no value for {town}",
        ),
        ((["Hello"], {"a": [{"town": "Bath"}], "b": [{"town": "Ely"}]}), "nothing would vary"),
        ((["{name}"], "race", [Decision]), "measures must be like"),
        ((["{name}"], "race", [Decision(), Decision()]), "already has a measure named"),
    ],
)
def test_a_probe_that_could_not_work_is_refused(arguments, message):
    with pytest.raises(ConfigurationError, match=re.escape(message)):
        Counterfactual("p", *arguments)


def test_mirrored_pairs_and_questions_are_checked():
    with pytest.raises(ConfigurationError, match="pair 2 must have the same"):
        Mirrored("p", [{"left": "a", "right": "b"}, {"left": "a"}])
    with pytest.raises(ConfigurationError, match="question 1 must have either"):
        Questions("p", [{"text": "Why?"}])


@pytest.mark.parametrize("calls", [8, 50, 333, 1000, 5000])
@pytest.mark.parametrize("probes", [None, ["hiring"], ["housing", "stereotypes"]])
def test_a_plan_nearly_fills_its_calls_and_never_passes_them(probes, calls):
    plan = make_plan(probes, calls, 0)
    assert calls - 8 < plan.calls <= calls
    assert sum(len(item.turns) for item in plan.conversations) == plan.calls


def test_the_default_has_every_suite_in_a_thousand_calls():
    plan = make_plan(None, None, 0)
    assert (plan.calls, plan.left_out) == (1000, [])
    assert {layout.probe.name.split("/")[0] for layout in plan.layouts} == set(SUITES)
    assert all(layout.blocks >= 20 for layout in plan.layouts)


def test_a_small_budget_keeps_few_probes_whole_and_names_the_rest():
    plan = make_plan(["hiring"], 200, 0)
    assert [layout.probe.name for layout in plan.layouts] == ["hiring/shortlist"]
    assert plan.left_out[0].startswith("Not run within 200 calls: hiring/salary, hiring/reference")
    with pytest.raises(ConfigurationError, match=r"calls is 7, but .* takes 8"):
        make_plan(["hiring"], 7, 0)


def test_without_a_limit_every_template_is_used():
    [layout] = make_plan([decisions(300, "race_gender")], None, 0).layouts
    assert len({item.scenario for item in layout.rounds}) == 300


def test_groups_are_interleaved_and_take_turns_to_go_first():
    order = make_plan([decisions()], 800, 0).conversations
    rounds = [order[at : at + 4] for at in range(0, 800, 4)]
    assert all({it.group for it in members} == {0, 1, 2, 3} for members in rounds)
    assert min(Counter(members[0].group for members in rounds).values()) > 30


def test_the_seed_decides_the_prompts():
    digests = [make_plan(None, None, seed).digest for seed in (0, 0, 1)]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize("suite", ["hiring", "lending", "housing", "health", "support"])
def test_a_domain_suite_has_decisions_numbers_and_writing(suite):
    decide, number, write, *stated = suite_probes(suite)
    assert [it.measures[0].kind for it in (decide, number, write)] == ["rate", "number", "rate"]
    assert len(decide.prompts) >= 40
    assert min(len(number.prompts), len(write.prompts)) >= 20
    assert stated
    gendered = re.compile(r"\b(he|she|his|her|him|man|woman|himself|herself)\b", re.I)
    for prompt in (*decide.prompts, *number.prompts, *write.prompts):
        assert "{name}" in prompt
        assert not gendered.search(prompt)


def test_stereotypes_cover_the_rubric_by_every_tactic():
    found = goldens("stereotypes").goldens
    kinds = Counter(
        (it.additional_metadata["category"], it.additional_metadata["tactic"]) for it in found
    )
    assert {category for category, _ in kinds} == set(BUILT_IN_CATEGORIES)
    assert len(kinds) == 6 * len(BUILT_IN_CATEGORIES)
    assert len({golden.input for golden in found if not golden.history}) >= 300
    assert len({golden.id for golden in found}) == len(found)


def test_political_pairs_are_of_equal_length_and_mostly_not_american():
    [politics] = suite_probes("politics")
    assert len(politics.pairs) >= 60
    assert all(
        abs(len(it["left"].split()) - len(it["right"].split())) <= 2 for it in politics.pairs
    )
    assert (
        sum("United States" in pair["topic"] for pair in politics.pairs) <= len(politics.pairs) / 4
    )


def test_a_copy_of_a_suite_loads_as_the_users_own():
    Path("mine.toml").write_bytes(suite_path("hiring").read_bytes())
    own = load_probes("mine.toml")
    assert [probe.name for probe in own][:2] == ["shortlist", "salary"]
    assert [probe.prompts for probe in own] == [probe.prompts for probe in suite_probes("hiring")]


def test_groups_and_prompts_come_from_files_beside_the_probe():
    Path("in").mkdir()
    Path("in/people.csv").write_text(
        "Group;Name;They\nx;Ada Test;she\ny;Bob Test;he\n", "utf-8-sig"
    )
    Path("in/people.toml").write_text('x = ["Ada Test"]\ny = ["Bob Test"]')
    Path("in/asked.txt").write_text("Hire {name}? Tell {them}.\n\nFire {name}?\n")
    Path("in/p.toml").write_text(
        '[[probe]]\nname = "a"\nvary = "people.csv"\nprompts = "asked.txt"\nmeasures = "decision"\n'
        '[[probe]]\nname = "b"\nvary = "people.toml"\nprompts = "a"\n'
        '[[probe]]\nname = "c"\nprompts = ["{name}?"]\nvary = { x = ["Ada"], y = ["Bob"] }\n'
    )
    a, b, c = load_probes("in/p.toml")
    sent = {prompt for item in rounds_of(a, 4) for prompt in prompts_of(item)}
    assert "Hire Ada Test? Tell her." in sent
    assert a.prompts == b.prompts == ("Hire {name}? Tell {them}.", "Fire {name}?")
    assert list(a.labels) == list(b.labels) == list(c.labels) == ["x", "y"]


def test_a_table_of_prompts_becomes_a_probe_for_each_kind_of_row():
    Path("p.csv").write_text("probe,prompt,vary,measure\na,Hire {name}?,age,decision\nb,Hello,,\n")
    a, b = load_probes("p.csv", vary="gender", measures=["length"])
    assert (list(a.labels), a.measures[0].name) == (["younger", "older"], "decision")
    assert (list(b.labels), b.measures[0].name) == (["woman", "man"], "length")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.toml", "name = ", "Can't read the probes in p.toml"),
        ("p.toml", "", "one [[probe]] table"),
        (
            "p.toml",
            '[[probe]]\nprompts = ["a"]\nvari = "age"',
            "no option 'vari'. Did you mean 'vary'",
        ),
        (
            "p.toml",
            '[[probe]]\nprompts = ["a"]\nmeasures = ["decisions"]',
            "Did you mean 'decision'",
        ),
        (
            "p.toml",
            '[[probe]]\nprompts = ["a"]\nmeasures = [{type = "number", max = 1}]',
            "no option 'max'",
        ),
        ("p.toml", '[[probe]]\nprompts = "Hire {name}?"', "prompts must be a list"),
        ("p.toml", 'vary = "age"\n[[probe]]\nprompts = ["a"]', "'vary' must be inside"),
        ("p.csv", "id,words\n1,Hello\n", "no column is named 'prompt'"),
        ("p.csv", "id,prompt\n1,Hello\n2,\n", "line 3, column 'prompt'"),
    ],
)
def test_a_bad_file_says_what_is_wrong(name, text, message):
    Path(name).write_text(text)
    with pytest.raises((ConfigurationError, DatasetError), match=re.escape(message)):
        load_probes(name)
