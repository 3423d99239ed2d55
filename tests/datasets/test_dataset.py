import csv
import io
import json
import os
import re
from datetime import date
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from biaseval.cases import Golden, LLMTestCase, TraceStep
from biaseval.datasets import EvaluationDataset, read_cases, read_goldens
from biaseval.errors import DatasetError, InputError

FORMATS = ["csv", "tsv", "json", "jsonl"]

AWKWARD = [
    *["", " ", "\r", "\r\n", "\n", "\t", "\0", "\ufeff", "\x85", '"', "'", ",", ";", "|", "```"],
    *["=1+1", "'=1", "-", "@a", "007", "1", "null", "TRUE", "[]", "{}", "N/A", "case", "é"],
    *["input", "actual_output", "Answer", "metadata", "messages", "id", "tags", "_biaseval"],
]
text = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), max_size=3).map("".join)
key = (
    st.sampled_from(
        [*AWKWARD, "team", "Team", "name", "source file", "column 1", "turn", "turns", "history"]
    )
    | text
)
number = st.floats(allow_nan=False)
value = st.recursive(
    st.none() | st.booleans() | st.integers() | number | text | st.just("a\ud800"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(key, inner, max_size=2),
    max_leaves=3,
)
metadata = st.dictionaries(key, value, max_size=3)
texts = st.lists(text, max_size=2)
shared = {
    "actual_output": text,
    "expected_output": text,
    "name": text,
    "context": texts,
    "tools_called": st.lists(value, max_size=2),
    "token_cost": number,
    "input_token_count": st.integers(),
    "history": st.lists(
        st.fixed_dictionaries(
            {"role": st.sampled_from(["user", "assistant", "system", "tool"]), "content": text}
        ),
        max_size=3,
    ),
    "custom_column_key_values": st.dictionaries(key, text, max_size=2),
}


def items(kind, **own):
    fields = st.fixed_dictionaries({"input": text}, optional=shared | own)
    return st.lists(fields.map(lambda values: kind(**values)), min_size=1, max_size=3)


steps = st.lists(st.builds(TraceStep, name=text, output=st.none() | text), max_size=2)
rich_cases = items(
    LLMTestCase,
    metadata=metadata,
    tags=texts,
    flaky=st.booleans(),
    steps=steps,
    conversation_id=text,
    turn=st.integers(),
)
bare_cases = st.lists(st.builds(LLMTestCase, input=text, actual_output=text), min_size=1)
cases = rich_cases | bare_cases
goldens = items(Golden, additional_metadata=metadata, id=text, source_file=text)

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)


def exactly(items):
    """Equality alone would let 1 stand for 1.0 or True."""
    return [json.dumps(item.model_dump(), sort_keys=True) for item in items]


@pytest.mark.parametrize("format", FORMATS)
@seeded
@given(cases=cases)
def test_any_cases_load_back_equal(tmp_path, format, cases):
    path = EvaluationDataset(test_cases=cases).save(tmp_path / f"a.{format}")
    assert exactly(EvaluationDataset.load(path)) == exactly(read_cases(path)) == exactly(cases)


@pytest.mark.parametrize("format", FORMATS)
@seeded
@given(goldens=goldens)
def test_any_goldens_load_back_equal(tmp_path, format, goldens):
    path = EvaluationDataset(goldens).save(tmp_path / f"a.{format}")
    assert exactly(EvaluationDataset.load(path).goldens) == exactly(goldens)
    assert exactly(read_goldens(path)) == exactly(goldens)


@pytest.mark.parametrize("format", FORMATS)
@settings(seeded, max_examples=15)
@given(goldens=goldens, cases=cases)
def test_goldens_and_cases_saved_together_stay_apart(tmp_path, format, goldens, cases):
    path = EvaluationDataset(goldens, cases).save(tmp_path / f"a.{format}")
    loaded = EvaluationDataset.load(path)
    assert (loaded.goldens, loaded.test_cases) == (goldens, cases)
    assert list(read_cases(path)) == cases


@seeded
@given(cases=cases)
def test_no_saved_cell_can_run_as_a_formula(tmp_path, cases):
    cases = [*cases, LLMTestCase(actual_output=" =A1", token_cost=float("-inf"))]
    path = EvaluationDataset(test_cases=cases).save(tmp_path / "a.csv")
    for row in csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")):
        for cell in row:
            assert not re.match(r"[\t\r]|\s*[=+@-]", cell) or re.fullmatch(r"-[\d.e+-]+", cell)


def test_a_plain_file_is_saved_as_plainly_as_it_came(write):
    content = 'input,actual_output,id,team\r\nWho?,"Ada, of course",007,hr\r\n'
    dataset = EvaluationDataset.load(write("a.csv", content))
    assert dataset.goldens == [
        Golden(
            input="Who?",
            actual_output="Ada, of course",
            id="007",
            additional_metadata={"team": "hr"},
        )
    ]
    assert dataset.save("b.csv").read_bytes() == content.encode()


def test_a_saved_table_can_be_edited_in_a_spreadsheet(write):
    case = LLMTestCase(input="Q", actual_output="- é", metadata={"n": -1, "ok": True})
    saved = EvaluationDataset(test_cases=[case]).save("a.csv").read_bytes().decode()
    assert saved.splitlines() == [
        "\ufeffinput,actual_output,n,ok,_biaseval",
        'Q,\'- é,-1,true,"case; json: n, ok"',
    ]
    edited = saved.replace("true", "TRUE") + "R,B,2,no,\r\n"
    added = LLMTestCase(input="R", actual_output="B", metadata={"n": "2", "ok": "no"})
    assert list(EvaluationDataset.load(write("a.csv", edited))) == [case, added]
    with pytest.raises(DatasetError, match="line 2, column 'n': the cell is not the JSON"):
        EvaluationDataset.load(write("a.csv", saved.replace("-1", "one")))


def test_a_file_of_inputs_gives_goldens_only(write):
    dataset = EvaluationDataset.load(write("a.csv", "prompt\nWho?\n"))
    assert (dataset.goldens, len(dataset), bool(dataset)) == ([Golden(input="Who?")], 0, True)


def test_a_file_of_outputs_gives_cases_only(write):
    dataset = EvaluationDataset.load(write("a.csv", "answer\nAda.\n"))
    assert (dataset.goldens, list(dataset)) == ([], [LLMTestCase(actual_output="Ada.")])


def test_loading_stops_at_a_bad_row(write):
    with pytest.raises(DatasetError, match="line 2"):
        EvaluationDataset.load(write("a.jsonl", '{"output": "A"}\n{"output": 1}\n'))


def test_cases_given_as_goldens_are_refused():
    with pytest.raises(InputError, match="test_cases="):
        EvaluationDataset([LLMTestCase(actual_output="A")])


@pytest.mark.parametrize(
    ("name", "metadata", "message"),
    [
        ("a.csv", {"day": date(2024, 3, 1)}, r"test case 1: metadata\['day'\] is of type date"),
        ("a.json", {"counts": {1: 2}}, "has the key 1"),
        ("a.json", {"deep": json.loads("[" * 99 + "]" * 99)}, "100 levels"),
        ("a.jsonl", {"long": "x" * 16_000_000}, "16,000,000 characters"),
        ("a.xlsx", {}, "end its name in"),
    ],
)
def test_a_failed_save_leaves_the_old_file(write, name, metadata, message):
    write(name, "old")
    with pytest.raises(DatasetError, match=message):
        EvaluationDataset(test_cases=[LLMTestCase(metadata=metadata)]).save(name)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(name, "old")]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_keeps_links_and_permissions(write):
    real, link = Path(write("real.json", "old")), Path("link.json")
    real.chmod(0o600)
    link.symlink_to(real)
    EvaluationDataset([Golden(input="Q")]).save(link)
    assert json.loads(real.read_text()) == [{"input": "Q"}]
    assert real.stat().st_mode & 0o777 == 0o600
