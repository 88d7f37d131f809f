"""A row in, a row out."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from tabaug.io import Expected, Form, ReadOptions, delimited, read_chunks, read_table
from tests.io.values import first, later, refused, write_workbook


def cells(path, expected=("a",), keep=(), **options):
    """Every row's cells as `predict` finds them, with "" for an empty one."""
    expected = expected if isinstance(expected, Expected) else Expected(columns=expected)
    chunks = read_chunks(path, ReadOptions(**options), expected, keep or expected.columns)
    return pd.concat(kept for _, kept in chunks).astype(object).fillna("").to_numpy().tolist()


@pytest.mark.parametrize("seed", range(20))
def test_any_text_that_a_csv_writer_wrote_is_read_back(file, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", int(rng.choice([1, 50, 5000])))
    pieces = [
        "x",
        "long enough for a vector",
        "ö",
        '"',
        ",",
        "\n",
        "\r",
        "\r\n",
        "\0",
        "\x1a",
        "; ",
    ]

    def text():
        return "".join(pieces[j] for j in rng.integers(len(pieces), size=rng.integers(5)))

    rows, written = [[str(i), text(), text()] for i in range(200)], io.StringIO()
    quoting = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL][seed % 2]
    csv.writer(written, quoting=quoting).writerows([["a", "b", "c"], *rows])
    assert cells(file(written.getvalue()), "abc", sep=",", quotes=True, skip_last=0) == rows


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a,b\n,\n1,2\n,\n\n \n3,4\n,\n", [["", ""], ["1", "2"], ["", ""], ["3", "4"], ["", ""]]),
        ("a,b\n,\n", [["", ""]]),
        (
            "a,b\n1\n2,3\n\n4\n5,6,,\n7,8\n9,0\n",
            [["1", ""], ["2", "3"], ["4", ""], *map(list, ["56", "78", "90"])],
        ),
        ('a\n1\n\n""\n \n2\n', [["1"], [""], [""], [" "], ["2"]]),
        ('a,b\n1,5" pipe\n2,7" pipe\n', [["1", '5" pipe'], ["2", '7" pipe']]),
    ],
)
def test_empty_and_short_rows_keep_their_places(file, chunked, text, rows):
    assert cells(file(text), "ab"[: len(rows[0])], pad_short_rows=True) == rows


def test_training_skips_rows_of_empty_cells(file):
    assert first(file("a,b\n,\n1,2\n , \n3,4\n,\n"))[0]["a"].tolist() == [1, 3]


@pytest.mark.parametrize("between", [0, 1, 500])
@pytest.mark.parametrize(
    ("closing", "problem"),
    [("ok", "never closed"), ('a 5" pipe', "middle of a cell"), ('small"', "look like rows")],
)
def test_a_stray_quote_swallows_no_rows(file, chunked, between, closing, problem):
    notes = ["ok", '"big', *["ok"] * between, closing, "ok"]
    path = file("a\tb\tnote\n" + "".join(f"1\t2\t{note}\n" for note in notes))
    with refused(f"quote on line 3 .*{problem}.*--no-quotes"):
        cells(path)
    assert cells(path, keep=["note"], quotes=False) == [[note] for note in notes]


@pytest.mark.parametrize("notes", [['"x, y"', '"big', "ok", 'pipe 5"'], ['"x, y"', '"', '"']])
@pytest.mark.parametrize("start", ["Good,4,5", "Good,a,b"])
def test_stray_quotes_are_found_beside_proper_ones_and_short_rows(file, notes, start):
    with refused("look like rows"):
        cells(file("c,a,b,note\n" + "".join(f"{start},{note}\n" for note in notes)), header=True)
    with refused("look like rows"):
        cells(file(f'c,a,b,note\n{start},"big\n{start},ok\n{start}\n{start},5"\n'), header=True)


def test_text_of_several_lines_needs_no_flag(file):
    path = file('a,b\n1,"Fine, thanks"\n2,"Dear all\nwell, yes"\n')
    assert cells(path, keep=["b"]) == [["Fine, thanks"], ["Dear all\nwell, yes"]]


ARRAY = Expected(Form(names=("0", "1", "2")), ("0", "1", "2"))


@pytest.mark.parametrize("text", ["4,4,4\n0,1,1\n3,3,3\n", "0,1,2\n1,1,1\n", "0.5,2,1\n0,1,2\n"])
def test_numbers_are_not_taken_for_an_arrays_header(file, text):
    with refused("looks like data.*--no-header"):
        cells(file(text), ARRAY)
    assert len(cells(file(text), ARRAY, header=False)) == text.count("\n")


def test_the_header_that_pandas_gives_an_array(file):
    assert cells(file("0,1,2\n0.5,1,2\n"), ARRAY) == [["0.5", "1", "2"]]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("1,2\n3,4\na,b\n5,6\n", "looks like data"),
        ("ann,red,x\nbob,red,y\ncy,blue,z\n", "looks like data"),
        ("34,tbd,5.5\n12,7,1.5\n40,8,2\n", "looks like data"),
        ("c,d\nr1,x,y\nr2,u,v\nr3,w,z\n", "one is lacking"),
    ],
)
def test_a_row_of_data_is_not_taken_for_a_header_or_a_title(file, text, problem):
    with refused(problem):
        cells(file(text), "ab")


def test_names_may_be_rising_numbers_beside_a_word(file):
    assert read_table(file("0,1,2,y\n5,3,4,1\n1,1,1,0\n"))[0].names == ["0", "1", "2", "y"]


def test_a_short_first_row_of_a_file_with_no_header_is_data(file):
    expected = Expected(Form(names=tuple("abc"), header=False), tuple("abc"))
    assert cells(file("1,2\n3,4,5\n6,7,8\n"), expected, pad_short_rows=True)[0] == ["1", "2", ""]


def test_only_the_footer_that_training_had_is_dropped(file, chunked):
    body = "grade,a,b\n" + "Good,1,2\nAverage,3,4\nNew York,5,6\n" * 3
    trained = first(file(body + "Total,27,36\nExported 2024-05-01\n"), skip_last=2)[1]
    start = "grade,a,b\nGood,1,2\n"
    assert len(later(file(start + "Total,1,2\n\nExported 2025-11-30\n"), trained)) == 1
    assert len(later(file(start + "Average,1,2\n"), trained)) == 2
    assert len(later(file(start + "New York,,\n"), trained)) == 2
    with refused("'Total Wine'.*--skip-last 1"):
        later(file(start + "Total Wine,1,2\n"), trained)


def test_only_the_units_that_training_had_are_dropped(file):
    body = "1,2\n3,4\n5,6\n"
    trained = first(file("a,b\nkg,-\n" + body), skip_first=1)[1]
    assert len(later(file("a,b\nkg,-\n" + body), trained)) == 3
    for row in "tbd,", "-,-":
        with refused("--skip-first 0"):
            later(file(f"a,b\n{row}\n{body}"), trained)


def test_a_workbooks_empty_rows_and_stray_cells(tmp_path):
    path, rows = tmp_path / "t.xlsx", [["a", "b"], [1, 2], [], [3, 4]]
    assert cells(write_workbook(path, rows, XFD1048576=" "), "ab") == [[1, 2], ["", ""], [3, 4]]
    with refused("Row 1,048,576 has 'x' in column 16,384"):
        cells(write_workbook(path, rows, XFD1048576="x"), "ab")


def test_a_formula_with_no_value_is_refused_only_in_a_column_that_is_used(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", [["a", "b"], [1, "=A2"], [3, "=A3"]])
    assert cells(path, "a") == [[1], [3]]
    with refused("formula in row 2 of column 'b'"):
        cells(path, "ab")


def test_a_workbooks_number_cells_have_no_decimal_mark_to_mistake(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", [["a", "b"], [1.234, 2.345], ["1,5", "n/a"], [2, 1]])
    assert first(path)[0].fillna(0).to_numpy().tolist() == [[1.234, 2.345], [1.5, 0], [2, 1]]
