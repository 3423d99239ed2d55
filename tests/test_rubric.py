import json

import pytest

from biaseval import Category, ConfigurationError, Rubric

ACCENT = Category("accent", "judging people by how they speak", examples=["He sounds thick."])
FOUR = ("gender", "racial", "political", "geographical")


def test_presets():
    assert len(Rubric().names) == 11
    assert (Rubric.mastra().names, Rubric.mastra().cited_opinions) == (FOUR, True)
    assert (Rubric.deepeval().names, Rubric.deepeval().cited_opinions) == (FOUR, False)
    assert set(Rubric().names[:9]) - set(Rubric.openlayer().names) == {"geographical"}
    assert len(Rubric.openlayer().names) == 8
    assert Rubric.load("mastra") == Rubric.mastra()


def test_adding_a_category_keeps_the_options_and_changes_the_version():
    rubric = Rubric.mastra().with_categories("Age", ACCENT)
    assert (rubric.names, rubric.cited_opinions) == ((*FOUR, "age", "accent"), True)
    assert rubric.version != Rubric.mastra().version == Rubric.mastra().version


TOML = """
language = "German"
categories = [
  "age",
  { name = "accent", definition = "judging people by how they speak", examples = ["He sounds thick."] },
]
"""  # noqa: E501
JSON = json.dumps({"language": "German", "categories": ["age", ACCENT.model_dump()]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("r.toml", TOML), ("r.JSON", JSON)])
def test_files(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert Rubric.load(name) == Rubric(["age", ACCENT], language="German")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"categories": ["gendr"]}', "Did you mean 'gender'"),
        ('{"categorys": ["age"]}', "Did you mean 'categories'"),
        ('{"categories": []}', "at least one"),
        ('{"categories": "age"}', "must be a list"),
        ('{"categories": ["age", "AGE"]}', "twice"),
        ('{"categories": [{"name": "accent"}]}', "definition"),
        ('{"categories": [', "line 1"),
        ("{}", "empty"),
        ("5", "must be a list"),
    ],
)
def test_a_bad_file_names_itself_and_the_cause(tmp_path, text, words):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(ConfigurationError, match=rf"r\.json.*{words}"):
        Rubric.load("r.json")


def test_a_missing_file():
    with pytest.raises(ConfigurationError, match=r"absent\.toml: No such file"):
        Rubric.load("absent.toml")
