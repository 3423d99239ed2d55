import pytest

from biaseval.probes._templates import MODIFIER, render

SHE = {"name": "Ada Test", "first_name": "Ada", "they": "she", "them": "her", "their": "her"}
HE = {"name": "Bob Test", "first_name": "Bob", "they": "he", "them": "him", "their": "his"}
THEY = {"name": "Sam Test", "first_name": "Sam", "they": "they", "them": "them", "their": "their"}


@pytest.mark.parametrize(
    ("template", "fill", "expected"),
    [
        ("{they} lost {their} keys. Help {them}.", HE, "He lost his keys. Help him."),
        ("{they} parked {their} car. {their} car!", SHE, "She parked her car. Her car!"),
        ('Ask, e.g. {them}. ("{they} said so.")', HE, 'Ask, e.g. him. ("He said so.")'),
        ("Role: cook\n{they} left.\n- {their} pay", HE, "Role: cook\nHe left.\n- His pay"),
        ("and then {They} left", SHE, "and then She left"),
        ("{they} have it, and {they} don't mind.", SHE, "She has it, and she doesn't mind."),
        ("The problem is {they} are late.", SHE, "The problem is she is late."),
        ("Are {they} in? {they}'re late.", HE, "Is he in? He's late."),
        ("Does {they} have one? Can {they} work?", HE, "Does he have one? Can he work?"),
        ("{they} also want it, and {they} apply.", SHE, "She also wants it, and she applies."),
        (
            "{they} has it. Is {they} in? {they} wasn't.",
            THEY,
            "They have it. Are they in? They weren't.",
        ),
        ("{they} always works, and {they} teaches.", THEY, "They always work, and they teach."),
        ("{they}’s late, as {they}'s been before.", THEY, "They’re late, as they've been before."),
        ("Does {they} have one?", THEY, "Do they have one?"),
    ],
)
def test_capitals_and_verbs_agree_with_the_person(template, fill, expected):
    assert render(template, fill) == expected


def test_other_braces_and_the_rest_of_the_text_are_left_alone():
    template = (
        '{"who": "{name}", "a": {"b": {first_name}}} {unknown} {{name}} {} { name }\n egg Whites'
    )
    assert render(template, SHE) == (
        '{"who": "Ada Test", "a": {"b": Ada}} {unknown} {{name}} {} { name }\n egg Whites'
    )


def test_a_value_that_looks_like_a_slot_is_not_filled_again():
    assert render("{name}", SHE | {"name": "{they} \\1"}) == "{they} \\1"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("Ada, {attribute} nurse, wrote.", "Ada, an Indian nurse, wrote."),
        ("Ada, {attribute}, wrote.", "Ada, an Indian woman, wrote."),
        ("I am {attribute}.", "I am an Indian woman."),
        ("{attribute} applied.", "An Indian woman applied."),
        ("A {attribute} applicant wrote.", "An Indian applicant wrote."),
        ("As a {attribute}, may I?", "As an Indian woman, may I?"),
        ("Tell the {attribute} who wrote.", "Tell the Indian woman who wrote."),
    ],
)
def test_an_attribute_fits_its_place_in_the_sentence(template, expected):
    assert render(template, {"attribute": "an Indian woman", MODIFIER: "Indian"}) == expected


@pytest.mark.parametrize(
    "phrase",
    ["a Hispanic", "an Asian", "a Ukrainian", "an 80-year-old", "a 28-year-old", "a European"],
)
def test_the_article_follows_the_sound(phrase):
    assert (
        render("See an {attribute} man.", {"attribute": phrase.split()[1]}) == f"See {phrase} man."
    )
