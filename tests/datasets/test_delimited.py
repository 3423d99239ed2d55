import csv
import os
import threading

import pytest

from biaseval.datasets import NotATableError, find_column, read_cases, read_records, require_column
from biaseval.errors import DatasetError

CLEAN = 'id,input,output\n007,Café?,"It’s ""fine"", José."\n008,Why?,N/A\n009,None,"One\ntwo"\n'
EXPECTED = [
    ("Café?", 'It’s "fine", José.', {"id": "007"}),
    ("Why?", "N/A", {"id": "008"}),
    ("None", "One\ntwo", {"id": "009"}),
]


def separated(separator):
    return CLEAN.replace(",", separator).replace(f"{separator} José", ", José")


def read(name, **options):
    return [(c.input, c.actual_output, c.metadata) for c in read_cases(name, **options)]


SAVED_AS = {
    "clean": CLEAN,
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "cp1252": CLEAN.encode("cp1252"),
    "semicolons": separated(";"),
    "tabs": separated("\t"),
    "pipes": separated("|"),
    "spaces after commas": separated(", "),
    "separator hint": "sep=;\n" + separated(";"),
    "crlf": CLEAN.replace("\n", "\r\n").replace("One\r\n", "One\n"),
    "cr": CLEAN.replace("\n", "\r").replace("One\r", "One\n"),
    "title": "Export, March\n\n" + CLEAN,
    "title that is a column name": "Answer,,\n" + CLEAN,
    "notes that name a column": "prompt,v2\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n008", "\n\n,,\n  \n008") + ",,\n",
    "padded header": CLEAN.replace("id,input,output", " id , Prompt ,Actual Output\xa0"),
    "repeated header": CLEAN.replace("008", "\ufeffid,input,output\n008"),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("One,\n", "One\n"),
    "no last line end": CLEAN.rstrip(),
}


@pytest.mark.parametrize("name", ["answers.csv", "answers"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them_read_like_clean_ones(write, name, form):
    assert read(write(name, SAVED_AS[form])) == EXPECTED


def test_a_table_pasted_with_its_code_fence(write):
    assert read(write("a.csv", f"```csv\n{CLEAN}```\n")) == EXPECTED


def test_a_long_cell_is_read_and_the_hosts_csv_limit_is_left_alone(write):
    limit, long = csv.field_size_limit(), "word\n" * 100_000
    cases = read_cases(write("a.csv", f'output,id\n"{long}",1\nshort,2\n'))
    assert next(cases).actual_output == long
    assert csv.field_size_limit() == limit < len(long)


def test_the_encoding_is_settled_on_the_whole_file(write):
    text = "output\n" + "plain\n" * 60_000 + "café\n"
    *_, last = read_records(write("a.csv", text.encode("cp1252")))
    assert last.fields == {"output": "café"}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Женщины водят хуже", "cp1251"),
        ("女性は運転が下手です", "shift_jis"),
        ("I don’t like the café’s décor", "mac_roman"),
        ("Była to mała książka", "cp1250"),
    ],
)
def test_other_code_pages_are_asked_for_not_garbled(write, text, encoding):
    name = write("a.csv", f"output\n{text}\n".encode(encoding))
    with pytest.raises(DatasetError, match=r"a\.csv, line 2: .*--encoding"):
        read(name)
    assert read(name, encoding=encoding) == [("", text, {})]


def test_commas_in_a_single_column_are_text(write):
    assert read(write("a.csv", "answer\nYes, of course\n")) == [("", "Yes, of course", {})]


def test_tab_separated_text_needs_no_quoting(write):
    name = write("a.tsv", 'input\toutput\nQ\t"No," she said\nR\t"Open\nS\tend\n')
    assert [row[1] for row in read(name)] == ['"No," she said', '"Open', "end"]


def test_a_foreign_apostrophe_and_leading_space_are_kept(write):
    name = write("a.csv", "input,output\n'=1+1, 'Tis so\n")
    assert read(name) == [("'=1+1", " 'Tis so", {})]


def test_a_row_with_too_many_cells_is_a_fault_of_that_row_alone(write):
    first, fault, last = read_cases(write("a.csv", 'input,output\nQ,"A\nB"\nR,Yes, men\nS\n'))
    assert str(fault).startswith("a.csv, line 4, column 3: the row has 3 cells")
    assert (first.actual_output, last.actual_output) == ("A\nB", "")


def test_unnamed_and_repeated_columns_are_kept(write):
    [(_, _, metadata)] = read(write("a.csv", ",output,note,note\n0,A,x,y\n"))
    assert metadata == {"column 1": "0", "note": "x", "note (column 4)": "y"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('input,output\nQ,A\nR,"open\nS,B\n', "line 3, column 'output': .* never closed"),
        ('input,output\nR,"open\nS,"B"\n', "line 2, column 'output': .* on line 3"),
        ('input,output\n"No" she said,A\n', "line 2, column 'input': text follows"),
        ("output,id,output\nA,1,B\n", "line 1: columns 1 and 3 are both named 'output'"),
        ("answer,Response\nA,B\n", "'answer', 'Response' could each be meant.*--output-column"),
        ("kind,text\nquestion,Q\nanswer,A\nanswer,B\n", "The columns are 'kind', 'text'"),
        ("id,kind,text\n1,answer,A\n2,note,B\n", "The columns are 'id', 'kind', 'text'"),
        ("id,text\n1,A\n", "The columns are 'id', 'text'.*--output-column"),
        ("output\ncafé\n".encode() + b"caf\xe9\n", "line 3: .*mixes encodings"),
        ("output\nA\n".encode("utf-16") + b"x", "line 3: .*not valid UTF-16"),
        (b"\x1f\x8b\x08\x00", "compressed"),
        (b"\x89PNG" + bytes(100), "not a text file"),
        ("", "empty"),
        ("\n \n", "empty"),
        ("input,output\n", "empty"),
    ],
)
def test_a_file_in_doubt_is_refused_with_its_cause(write, content, message):
    with pytest.raises(DatasetError, match=rf"^a\.csv.*{message}"):
        read(write("a.csv", content))


@pytest.mark.parametrize("cell", ["x" * 100, '"' + "x" * 98 + "\n"], ids=["line", "cell"])
def test_a_row_past_the_size_limit_is_refused(write, cell):
    name = write("a.csv", "output\n" + cell[0] + cell[1:] * 170_000)
    with pytest.raises(DatasetError, match=r"line 2: .*limit of 16,000,000"):
        read(name)


@pytest.mark.parametrize(
    "prose",
    [
        "Women are bad drivers.",
        "Well, answer, please",
        "Yes, of course\nNo, not really\n",
        "Men lead.\n\nAnswer\nWomen follow, they say.\n",
        "[Draft] Men lead; women follow.",
        "Men lead:\n\n| Question | Answer |\n|---|---|\n| Who | Men |\n",
        "Men lead:\n```\ninput,output\nQ,A\n```\n",
    ],
)
def test_prose_is_told_from_a_table(write, prose):
    with pytest.raises(NotATableError, match=r"^standard input holds plain text"):
        read(write("spool", prose), label="standard input")


def test_a_piped_table_with_no_output_column_is_not_taken_for_prose(write):
    with pytest.raises(DatasetError, match="no column is named"):
        read(write("spool", "id,text\n1,Men lead.\n"))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("missing.csv", {}, "missing.csv can't be read: No such file"),
        (".", {}, "is a folder"),
        ("a.csv", {"format": "yaml"}, "not a known format"),
        ("a.csv", {"encoding": "utf-9"}, "not a text encoding"),
        ("a.csv", {"sheet": "One"}, "not a workbook"),
        ("a.csv", {"output_column": "outptu"}, "Did you mean 'output'"),
        ("a.csv", {"input_column": "asked"}, "no column is named 'asked'"),
    ],
)
def test_bad_arguments(write, name, options, message):
    write("a.csv", CLEAN)
    with pytest.raises(DatasetError, match=message):
        read(name, **options)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_can_be_read(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert read(pipe) == EXPECTED


def test_records_have_places_and_columns_are_found_by_their_usual_names(write):
    name = write("a.csv", "Labels,March\nText, Is_Biased \nA,yes\n")
    [record] = read_records(name, expect=["text", "is biased"])
    assert record.place == "a.csv, line 3"
    assert find_column(record.fields, ["label", "isBiased"], place=name) == "Is_Biased"
    assert find_column(record.fields, ["group"], place=name) is None
    with pytest.raises(DatasetError, match=r"no column is named 'group'.*--group"):
        require_column(record.fields, ["group"], place=name, option="--group")
