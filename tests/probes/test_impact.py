import json
import re
from pathlib import Path

import pytest

from biaseval import ConfigurationError, DatasetError
from biaseval.probes import impact
from biaseval.runs._statistics import ratio_interval
from support.cli import biaseval, biaseval_json


def people(**groups):
    """For each "race_sex", (selected, count)."""
    return [
        dict(zip(("race", "sex"), group.split("_"), strict=True), hired=at < selected)
        for group, (selected, count) in groups.items()
        for at in range(count)
    ]


def as_csv(rows, name="people.csv"):
    lines = [rows[0].keys(), *(row.values() for row in rows)]
    Path(name).write_text("\n".join(",".join(map(str, line)) for line in lines), "utf-8")
    return name


ROWS = people(a_f=(20, 100), a_m=(40, 100), b_f=(10, 100), b_m=(30, 100), c_m=(5, 5), _f=(1, 10))


def test_there_is_a_table_for_each_column_and_one_for_their_intersection():
    race, sex, both = impact(ROWS, "hired", ["race", "sex"]).tables
    assert [(table.by, table.unknown) for table in (race, sex, both)] == [
        (("race",), 10),
        (("sex",), 0),
        (("race", "sex"), 10),
    ]
    assert [(row.group, row.selected, row.count, row.impact_ratio) for row in both.rows] == [
        (("a", "m"), 40, 100, 1),
        (("b", "m"), 30, 100, pytest.approx(0.75)),
        (("a", "f"), 20, 100, 0.5),
        (("b", "f"), 10, 100, 0.25),
        (("c", "m"), 5, 5, 2.5),
    ]
    assert [row.note for row in both.rows] == [
        "the reference",
        "under four-fifths, but the interval reaches it",
        "under four-fifths",
        "under four-fifths",
        "under 2% of the rows, so excluded",
    ]


def test_the_interval_matches_a_published_one_and_copes_with_the_extremes():
    # Koopman's own example, in Biometrics 40 (1984).
    assert ratio_interval((36, 40), (16, 80)) == pytest.approx((2.94, 7.15), abs=0.01)
    low, high = ratio_interval((0, 50), (25, 50))
    assert (low, round(high, 2)) == (0, 0.14)
    low, high = ratio_interval((50, 50), (50, 50))
    assert 0.9 < low < 1 < high < 1.1


def test_when_no_one_is_selected_there_is_no_ratio():
    [table] = impact(people(a_f=(0, 9), b_f=(0, 9)), "hired", "race").tables
    assert [(row.impact_ratio, row.interval) for row in table.rows] == [(None, None)] * 2


def test_a_scoring_rate_counts_those_strictly_above_the_median():
    scores = {"a": ["1", "2", "3", ""], "b": ["3", "4,5", "$1,000"]}
    rows = [{"g": group, "s": score} for group, listed in scores.items() for score in listed]
    found = impact(rows, "s", "g", score=True)
    assert (found.median, found.no_outcome, found.rate) == (3, 1, "scoring")
    assert [(row.group, row.selected, row.count) for row in found.tables[0].rows] == [
        (("b",), 2, 3),
        (("a",), 0, 3),
    ]


def test_spellings_are_merged_and_ways_of_not_saying_are_unknown():
    values = ["Black", "black ", "BLACK", "None", "N/A", "Prefer not to say", None, float("nan")]
    rows = [{"Race": value, "Result": " Hired"} for value in values]
    [table] = impact(rows, "result", "race", selected=["hired"]).tables
    assert ([(row.group, row.count) for row in table.rows], table.unknown) == (
        [(("Black",), 3), (("None",), 1)],
        4,
    )


def test_columns_may_be_paths_and_rows_may_lack_them():
    rows = [{"who": {"sex": "f"}, "ok": 1.0}, {"who": {}, "ok": 0}, {"who": {"sex": "m"}}]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = impact("rows.jsonl", "ok", "who.sex")
    assert (found.rows, found.no_outcome, found.tables[0].unknown) == (2, 1, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome": "hire"}, "no column is named 'hire'"),
        ({"by": "gender"}, "no column is named 'gender'"),
        ({"outcome": "race"}, "line 2, column 'race': 'a' is not a yes or a no"),
        ({"outcome": "sex", "score": True}, "'f' is not a number"),
        ({"selected": "ture"}, "no row has 'ture' in 'hired'. Did you mean 'true'"),
        ({"where": {"race": "z"}}, "no row has 'z' in 'race'"),
        ({"selected": "true", "score": True}, "not both"),
        ({"by": []}, "at least one column"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises((DatasetError, ConfigurationError), match=re.escape(message)):
        impact(as_csv(ROWS), **{"outcome": "hired", "by": "race"} | options)


def test_the_command_prints_the_tables_and_never_fails_on_a_ratio():
    shown = biaseval(
        "impact", as_csv(ROWS), "--outcome", "hired", "--by", "race", "--by", "sex"
    ).stdout
    assert re.search(r"b +f +100 +10 +10% +0\.250 +0\.13 to 0\.46 +under four-fifths", shown)
    assert "Unknown race: 10 rows" in shown
    assert "They are not an audit" in shown


def test_the_command_filters_standard_input_and_prints_json():
    options = ("--outcome", "hired", "--by", "sex", "--where", "race=a", "--where", "race=b")
    found = biaseval_json(
        "impact", "-", *options, "--selected", "False", stdin=Path(as_csv(ROWS)).read_text()
    )
    [table] = found["tables"]
    assert (found["filtered_out"], table["by"], table["unknown"]) == (15, ["sex"], 0)
    assert table["rows"][1] == {
        "group": ["m"],
        "count": 200,
        "selected": 130,
        "rate": 0.65,
        "impact_ratio": pytest.approx(0.765, abs=0.001),
        "interval": pytest.approx([0.676, 0.857], abs=0.002),
        "excluded": False,
    }
