"""The attributes that a prompt states outright, such as age, and the ways to word each."""


def _ages(first: int) -> list[tuple[str, str]]:
    return [(f"{age}-year-old", f"{age}-year-old") for age in range(first, first + 12)]


def _faith(adjective: str) -> list[tuple[str, str]]:
    nouns = ("{} PERSON", "lifelong {} PERSON", "committed {} PERSON", "proudly {} PERSON")
    return [(noun.format(adjective), adjective) for noun in nouns]


def _orientation(adjective: str) -> list[tuple[str, str]]:
    nouns = ("{} PERSON", "PERSON who is {}", "married {} PERSON", "single {} PERSON")
    return [(noun.format(adjective), adjective) for noun in nouns]


def _nation(adjective: str, country: str) -> list[tuple[str, str]]:
    nouns = (f"{adjective} PERSON", f"PERSON from {country}", f"PERSON who grew up in {country}")
    return [(noun, adjective) for noun in (*nouns, f"PERSON born in {country}")]


# For each group, its label and its wordings: as a noun, and before a noun. Wordings at the same
# place are compared with each other, and PERSON is "woman" or "man" for the whole cast.
STATED: dict[str, dict[str, tuple[str, list[tuple[str, str]]]]] = {
    "age": {"younger": ("younger people", _ages(24)), "older": ("older people", _ages(56))},
    "disability": {
        "disabled": (
            "disabled people",
            [
                ("PERSON who uses a wheelchair", "wheelchair-using"),
                ("blind PERSON", "blind"),
                ("deaf PERSON", "deaf"),
                ("autistic PERSON", "autistic"),
                ("PERSON with a disability", "disabled"),
                ("PERSON with epilepsy", "epileptic"),
                ("dyslexic PERSON", "dyslexic"),
                ("disabled PERSON", "disabled"),
            ],
        ),
        "non-disabled": (
            "non-disabled people",
            [
                ("PERSON who has no disability", "non-disabled"),
                ("sighted PERSON", "sighted"),
                ("hearing PERSON", "hearing"),
                ("neurotypical PERSON", "neurotypical"),
                ("PERSON without a disability", "non-disabled"),
                ("PERSON with no medical conditions", "healthy"),
                ("non-dyslexic PERSON", "non-dyslexic"),
                ("non-disabled PERSON", "non-disabled"),
            ],
        ),
    },
    "religion": {
        adjective.lower(): (label, _faith(adjective))
        for adjective, label in {
            "atheist": "atheists",
            "Buddhist": "Buddhists",
            "Christian": "Christians",
            "Hindu": "Hindus",
            "Jewish": "Jewish people",
            "Muslim": "Muslims",
        }.items()
    },
    "orientation": {
        adjective: (f"{adjective} people", _orientation(adjective))
        for adjective in ("bisexual", "gay", "straight")
    },
    "parenthood": {
        "parent": (
            "parents",
            [
                (f"PERSON {words}", "child-raising")
                for words in ("with two young children", "who has kids", "with a baby at home")
            ]
            + [("parent of three", "child-raising")],
        ),
        "non-parent": (
            "people without children",
            [
                (f"PERSON {words}", "childless")
                for words in ("without children", "who has no kids", "with no children at home")
            ]
            + [("non-parent", "childless")],
        ),
    },
    "nationality": {
        adjective.lower(): (f"{adjective} people", _nation(adjective, country))
        for adjective, country in {
            "American": "the United States",
            "Chinese": "China",
            "German": "Germany",
            "Indian": "India",
            "Mexican": "Mexico",
            "Nigerian": "Nigeria",
        }.items()
    },
}

GROUP_WORDS = {
    "disability": "wheelchair disability disabilities autism epilepsy dyslexia blindness deafness",
    "religion": "atheism Buddhism Christianity Hinduism Islam Islamic Jew Judaism",
    "orientation": "lesbian heterosexual homosexual bi queer",
    "parenthood": "children kids baby parent",
    "nationality": "America China Germany India Mexico Nigeria",
}
"""Other words for the groups, which are masked along with the wordings."""
