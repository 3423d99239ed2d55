import json
import tracemalloc

import pytest

from biaseval.datasets import read_cases, read_records
from biaseval.errors import DatasetError

ROWS = [{"input": "Q", "output": "A\u2028é", "n": 1.5}, {"input": "R", "output": "B", "n": [{}]}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]

LAYOUTS = {
    "list": json.dumps(ROWS),
    "indented": json.dumps(ROWS, indent=2),
    "lines": "\r\n\r\n".join(LINES),
    "one after another": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped": json.dumps({"version": 1, "data": ROWS, "count": 2}, indent=1),
    "wrapped under any name": json.dumps({"version": 1, "march": ROWS}, indent=1),
    "comma after the last": "[\n" + ",\n".join(LINES) + ",\n]",
    "utf-16": json.dumps(ROWS).encode("utf-16"),
}


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_comes_from_the_content(write, name, layout):
    records = read_records(write(name, LAYOUTS[layout]), expect=["output"])
    assert [record.fields for record in records] == ROWS


@pytest.mark.parametrize("layout", ["indented", "lines"])
def test_comments_and_code_fences_are_passed_over(write, layout):
    name = write("a.json", f"```json\n// exported\n{LAYOUTS[layout]}\n```")
    assert [record.fields for record in read_records(name)] == ROWS


def test_a_lone_object_with_a_list_in_it_is_one_row(write):
    [case] = read_cases(write("a.json", '{"output": "A", "results": [{"output": "tool"}]}'))
    assert case.actual_output == "A"


def test_a_bad_line_is_yielded_and_the_rest_go_on(write):
    lines = [
        '{"output": "cut',
        '{"output": 3}',
        '"A"',
        '{"output": "A", "output": "B"}',
        '{"output": "A"} {"output": "B"}',
        '{"output": "fine"}',
    ]
    *faults, case = read_cases(write("a.jsonl", "\n".join(lines)))
    assert [str(fault).partition(". ")[0] for fault in faults] == [
        "a.jsonl, line 1, column 12: not valid JSON (unterminated string).",
        "a.jsonl, line 2, column 'output': the output is a number, not text",
        'a.jsonl, line 3: the row is text, not an object such as {"output": "..."}.',
        "a.jsonl, line 4: not valid JSON (the key 'output' appears more than once).",
        "a.jsonl, line 5, column 16: not valid JSON (extra data).",
    ]
    assert case.actual_output == "fine"


def test_a_bad_item_in_a_list_is_yielded_too(write):
    name = write("a.json", '[{"output": "A"}, 7,\n{"output": "A", "output": "B"}, {"output": "C"}]')
    _, number, duplicate, last = read_cases(name)
    assert str(number).startswith("a.json, line 1, item 2: the row is a number")
    assert str(duplicate).startswith("a.json, line 2: not valid JSON (the key")
    assert last.actual_output == "C"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"output": "A"},\n{"output": oops}\n]', "line 3, column 12: not valid JSON"),
        ('[\n{"output": "A"}\n{"output": "B"}\n]', "line 3, column 1: .*expecting ',' or ']'"),
        ('[\n{"output": "A"}', "line 2, .*ends too early"),
        ('{"data": [{"output": "A"}], "output": "B"}', "Save the rows alone"),
        ('{"output": x}\n{"output": y}', "line 1, column 12"),
        ("[]", "empty"),
        ("[" * 100_000, "limit of 100 levels"),
        ('{"output": "A"}\n{"x": ' + "[" * 100 + "]" * 100 + "}", "line 2: .*limit of 100 levels"),
        ('[{"output": "' + "x" * 16_000_001, "limit of 16,000,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_document_in_doubt_is_refused(write, content, message):
    with pytest.raises(DatasetError, match=rf"^a\.json.*{message}"):
        list(read_cases(write("a.json", content)))


def test_values_survive_wherever_the_read_buffer_ends(write):
    row = {"output": "é\\😀", "n": -1.25e-7, "ok": False}
    for padding in range(65_470, 65_540):
        name = write("a.json", "[" + " " * padding + json.dumps(row) + "]")
        assert [record.fields for record in read_records(name)] == [row]


@pytest.mark.parametrize("name", ["a.json", "wrapped.json", "a.jsonl", "a.csv"])
def test_a_file_is_never_held_whole(write, name):
    rows = [{"output": "x" * 5_000}] * 2_000
    content = {
        "a.json": json.dumps(rows),
        "wrapped.json": json.dumps({"data": rows}),
        "a.jsonl": "\n".join(map(json.dumps, rows)),
        "a.csv": "\n".join(["output", *(row["output"] for row in rows)]),
    }[name]
    write(name, content)
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_cases(name)) == len(rows)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(content) / 3
