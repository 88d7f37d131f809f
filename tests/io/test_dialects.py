"""Escaped quotes, short rows, R's headers, multiline cells and merged cells."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from tabaug.io import Expected, ReadOptions, delimited, read_chunks, read_table, write_table
from tests.io.values import first, later, refused, write_workbook


def read_rows(path, **options):
    return read_table(path, ReadOptions(**options))[0].data.fillna("").to_numpy().tolist()


@pytest.mark.parametrize("block_size", [1, 60, 5000])
@pytest.mark.parametrize("uses_backslash", [False, True])
def test_quoted_text_is_read_back_in_either_escape_style(
    file, monkeypatch, block_size, uses_backslash
):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", block_size)
    rng = np.random.default_rng(block_size)
    pieces = ["x", '"', ",", "\n", "y z", *([] if uses_backslash else ["\\"])]
    rows = [
        [str(index), *("".join(rng.choice(pieces, rng.integers(5))) for _ in range(2))]
        for index in range(300)
    ]
    rows[0][1] = 'TV 55", black'
    style = {"doublequote": False, "escapechar": "\\"} if uses_backslash else {}
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, **style).writerows([["a", "b", "c"], *rows])
    assert read_rows(file(text.getvalue()), quotes=True, skip_last=0) == rows


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (r'"TV 55\", black",', ['TV 55", black', ""]),
        (r'"{\"a\":1,\"b\":2}",x', ['{"a":1,"b":2}', "x"]),
        (r'"C:\temp\",x', ["C:\\temp\\", "x"]),
        (r'"a\"b\\",x', ['a"b\\\\', "x"]),
    ],
)
def test_backslash_before_a_quote_shifts_no_cell(file, chunked, line, expected):
    assert read_rows(file("n,item,plan\n" + f"1,{line}\n" * 3)) == [["1", *expected]] * 3


def test_row_that_fits_neither_escape_style_is_rejected(file):
    with refused("quote on line 3 does not enclose a whole cell"):
        read_rows(file('n,a,b\n1,x,y\n2,"a\\", b"c,\n3,x,y\n4,x,y\n'))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("trailing", ["", ","])
def test_short_row_is_rejected_with_its_line(file, chunked, line_end, trailing):
    lines = ["a,b,c", '1,"x\ny",3', "", *["1,x,3"] * 400, "7,8", "1,x,3"]
    path = file("".join((line and line + trailing + line_end) or line_end for line in lines))
    with refused(r"Line 405 \('7,8.*--pad-short-rows"):
        read_rows(path)
    assert read_rows(path, pad_short_rows=True)[-2] == ["7", "8", ""]


def test_truncated_last_row_is_rejected_at_prediction(file, chunked):
    text = "a,b,c\n" + "7.25,3.5,Good\n" * 30
    with refused(r"Line 32 \('7.25,3'\) has 2 of 3 cells"):
        later(file(text + "7.25,3", "new.csv"), first(file(text))[1])


def test_skipped_note_is_not_a_short_row(file, chunked):
    assert len(read_rows(file("a,b\n" + "1,2\n" * 5 + "Source: shop\n"), skip_last=1)) == 5


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('"a" "b"\n"1" 1.5 "x y"\n"2" 2.5 "z"\n', [1.5, 2.5]),
        ("# comment\na\tb\nford\t21\tu\nfiat\t22\tv\nkia\t23\tw\n", [21, 22, 23]),
        ('"a"\n"1",5\n"2",7\n', [5, 7]),
        ("a,b\n7,2.5,3\n", [2.5]),
        ('"a"\n"1" 5\n"2" 7\n', [5, 7]),
        ('"a","b"\n"1",5,\n"2",7,\n', [5, 7]),
    ],
)
def test_header_without_row_name_column_is_aligned(file, text, values):
    table = read_table(file(text))[0]
    assert table.names[:2] == ["column_1", "a"]
    assert table.reading.unnamed_first_column == "column_1"
    assert first(file(text))[0]["a"].tolist() == values
    assert later(file(text), first(file("a\n1.5\n2\n", "train.csv"))[1])["a"].tolist() == values


@pytest.mark.parametrize("text", ["a,b\n1,5,\n2,7,\n", '"a","b"\n"1","5",\n"2","7",\n'])
def test_trailing_separator_does_not_imply_row_names(file, text):
    assert first(file(text))[0].to_dict("list") == {"a": [1, 2], "b": [5, 7]}


def test_fractions_are_not_row_names(file):
    trained = first(file("a,b\n1.5,2\n2.5,3\n", "train.csv"))[1]
    path = file("a,b\n0.5,1,7\n1.5,2,8\n")
    with refused("Line 2"):
        read_rows(path)
    with refused("Line 2 .*more cells"):
        later(path, trained)


def test_dropping_row_numbers_keeps_the_next_integer_column(file):
    text = ",age,x\n" + "".join(f"{i},{i * 7 % 50},0.5\n" for i in range(100))
    assert [column.kind for column in first(file(text))[1][0]] == ["ignored", "numeric", "numeric"]
    assert first(file(text), drop=["column_1"])[1][0][0].kind == "numeric"


def test_title_that_is_one_cell_short_is_not_a_header(file):
    table = read_table(file("Report,Sales\nname,a,b\nx,1,2\ny,3,4\nz,5,6\n"))[0]
    assert table.names == ["name", "a", "b"]
    assert table.reading.unnamed_first_column is None


def test_skip_lines_resolves_title_or_short_header(file):
    path = file("c,d\nr1,x,y\nr2,u,v\nr3,w,z\n")
    with refused("title, pass --skip-lines 1; .*--skip-lines 0"):
        read_rows(path)
    assert [len(read_rows(path, skip_lines=count)) for count in (0, 1)] == [3, 2]


@pytest.mark.parametrize("row_count", [1, 30])
@pytest.mark.parametrize("key", ["{}", "name{}"])
def test_two_line_addresses_need_no_flag(file, chunked, key, row_count):
    rows = [[key.format(i), f"{i} Main St\nSpringfield, IL"] for i in range(row_count)]
    assert read_rows(file("n,address\n" + "".join(f'{a},"{b}"\n' for a, b in rows))) == rows


def test_merged_cells_fill_their_range(tmp_path, chunked):
    rows = [["Title"], ["region", "a", "b"], ["N", 1, 2], [None, 3], [None, 4, 5], ["S", 6, 7]]
    merged_ranges = "A1:C1", "A3:A5", "B4:C4", "A7:C7"
    path = write_workbook(tmp_path / "t.xlsx", [*rows, ["Source: shop"]], *merged_ranges)
    expected = [["N", 1, 2], ["N", 3, 3], ["N", 4, 5], ["S", 6, 7]]
    with refused("--skip-last 1"):
        read_rows(path)
    assert read_rows(path, skip_last=1) == expected
    chunks = read_chunks(path, ReadOptions(skip_last=1), Expected(columns=["a"]), ["region"])
    assert [name for _, kept in chunks for name in kept["region"]] == list("NNNS")


def test_note_merged_across_some_columns_is_not_a_row(tmp_path):
    rows = [["a", "b", "c"], ["u", "v", 1], ["v", "u", 2], ["Source: shop"]]
    with refused("--skip-last 1"):
        read_rows(write_workbook(tmp_path / "t.xlsx", rows, "A4:B4"))


def test_merged_header_is_not_copied_into_the_data(tmp_path):
    rows = [["a", "b"], [], [1, 2], [3, 4]]
    assert read_rows(write_workbook(tmp_path / "t.xlsx", rows, "A1:A2", "B1:B2")) == rows[2:]


TEXTS = ["-13%", "+ve", "=1+1", "'=1+1", "''@a", " -a", "'tis", "'-1", "-1", "'", "\tx"]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_written_text_is_read_back_unchanged(tmp_path, name):
    frame = pd.DataFrame({"n": map(str, range(len(TEXTS))), "=text": TEXTS})
    write_table([frame], tmp_path / name)
    assert read_table(tmp_path / name)[0].data.to_dict("list") == frame.to_dict("list")


def test_formula_escape_is_removed_in_a_workbook(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", [["n", "a"], [1, "'+ve"], [2, "'tis"]])
    assert read_rows(path) == [[1, "+ve"], [2, "'tis"]]


def test_apostrophe_of_a_training_category_is_kept(file):
    expected = Expected(columns=["a"], words={"a": ["'+ve"]})
    table = read_table(file("n,a\n1,'+ve\n2,'-ve\n"), expected=expected)[0]
    assert table.data["a"].tolist() == ["'+ve", "-ve"]
