import sys
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from biaseval.datasets import read_cases, read_records
from biaseval.errors import DatasetError


def workbook(path, **sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("name", ["a.xlsx", "no suffix", "wrong.csv"])
def test_a_sheet_reads_as_the_text_that_it_shows(tmp_path, name):
    rows = [[], [None, "Report"], [], [None, "Answer", "id", "day", "ok", "share"]]
    rows.append([None, 42, "007", datetime(2024, 3, 1), True, 0.1 + 0.2])
    path = workbook(tmp_path / name, Notes=[["Read me"]], Data=rows)
    [record] = read_records(path, expect=["answer"], label="book")
    assert record.place == "book, sheet 'Data', row 5"
    expected = {"Answer": "42", "id": "007", "day": "2024-03-01", "ok": "TRUE", "share": "0.3"}
    assert record.fields == expected


def test_two_sheets_of_answers_need_a_choice(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Old=[["output"], ["A"]], New=[["output"], ["B"]])
    with pytest.raises(DatasetError, match=r"'Old', 'New' could each be meant.*--sheet"):
        list(read_cases(path))
    with pytest.raises(DatasetError, match="no sheet 'Newer'"):
        list(read_cases(path, sheet="Newer"))
    for sheet in ("new", 3, "3"):
        assert [case.actual_output for case in read_cases(path, sheet=sheet)] == ["B"]


def test_a_stray_far_cell_is_refused_before_it_fills_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["ZZ100000"] = "output", "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(DatasetError, match="reaches cell ZZ100000"):
        list(read_cases(tmp_path / "a.xlsx"))


def test_parquet_gives_plain_values_and_row_faults(tmp_path):
    table = {
        "completion": ["A", None],
        "context": [["c"], None],
        "day": [date(2024, 3, 1), None],
        "price": [Decimal("1.50"), None],
        "at": pa.array([1, None], pa.timestamp("ns")),
        "labels": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
    }
    pq.write_table(pa.table(table), tmp_path / "a")
    first, second = read_cases(tmp_path / "a")
    assert (first.actual_output, first.context, second.actual_output) == ("A", ["c"], None)
    assert first.metadata == {
        "day": "2024-03-01",
        "price": "1.50",
        "at": "1970-01-01 00:00:00.000000001",
        "labels": {"k": 1},
    }
    pq.write_table(pa.table({"output": range(600)}), tmp_path / "b")
    *_, fault = read_cases(tmp_path / "b", label="b")
    assert str(fault).startswith("b, row 600, column 'output': the output is a number")


@pytest.mark.parametrize(
    ("name", "content"), [("a.xlsx", b"PK\x03\x04cut"), ("a.xlsx", "text"), ("a.parquet", "PAR1")]
)
def test_a_damaged_file_is_named(write, name, content):
    with pytest.raises(DatasetError, match=f"{name} can't be read as"):
        list(read_cases(write(name, content)))


def test_a_workbook_with_a_corrupt_sheet_is_named(tmp_path):
    path = workbook(tmp_path / "a.xlsx")
    data, member = path.read_bytes(), b"xl/worksheets/sheet1.xml"
    start = data.index(member) + len(member)
    path.write_bytes(data[:start] + b"\xff" * 8 + data[start + 8 :])
    with pytest.raises(DatasetError, match="can't be read as a workbook"):
        list(read_cases(path))


@pytest.mark.parametrize(("extra", "module"), [("xlsx", "python_calamine"), ("parquet", "pyarrow")])
def test_a_missing_extra_is_named(write, monkeypatch, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DatasetError, match=rf"pip install 'biaseval\[{extra}\]'"):
        list(read_cases(write(f"a.{extra}", "data")))
