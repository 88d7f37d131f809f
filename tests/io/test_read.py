import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tabaug.cli.reading import expected_for
from tabaug.io import ReadOptions, read, read_chunks
from tests.io.values import first, later, refused

CLEAN = """\
age,income,city,joined
34,1234.5,Köln,2024-01-31
51,,NA,2023-02-01
29,80.25,None,2022-03-04
40,20000,Köln,2021-12-13
"""
HEADER, BODY = CLEAN.split("\n", 1)
EXPECTED = pd.DataFrame(
    {
        "age": [34, 51, 29, 40],
        "income": [1234.5, np.nan, 80.25, 20000],
        "city": ["Köln", "NA", "None", "Köln"],
        "joined": pd.to_datetime(["2024-01-31", "2023-02-01", "2022-03-04", "2021-12-13"]),
    }
)
GERMAN = """\
age;income;city;joined
34;1.234,5;Köln;31.01.2024
51;;NA;01.02.2023
29;80,25;None;04.03.2022
40;20.000;Köln;13.12.2021
"""


def assert_same(table, expected=EXPECTED):
    assert_frame_equal(table.astype(expected.dtypes.to_dict()), expected)
    assert [t.kind in "iuf" for t in table.dtypes] == [t.kind in "iuf" for t in expected.dtypes]


DIALECTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "german": GERMAN,
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("20000", '"20,000"'),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("80.25", '"80,25"'),
    "spaces": CLEAN.replace(",", ", "),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "spaces before quotes": CLEAN.replace(",", ", ").replace("Köln", '"Köln"'),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "no last line end": CLEAN.rstrip(),
    "title": "Customers\n\n" + CLEAN,
    "padded title": "Customers,,,\nExported,2024-05-01,,\n,,,\n" + CLEAN,
    "comments": "# one\n# two, three, four, five\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing separator on header": HEADER + ",\n" + BODY,
    **{f"blank as {b!r}": CLEAN.replace(",,", f",{b},") for b in [" ", "?", "n/a", "#N/A", "-"]},
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_dialect_gives_what_the_clean_file_gives(file, chunked, dialect):
    assert_same(first(file(DIALECTS[dialect]))[0])


@pytest.mark.parametrize("trained_on", ["clean", "german", "title", "quoted decimal commas"])
def test_a_training_file_does_not_spoil_a_later_one_in_any_dialect(file, trained_on):
    trained = first(file(DIALECTS[trained_on]))[1]
    for text in DIALECTS.values():
        assert_same(later(file(text), trained))


UNITS = f"{HEADER}\nyears,EUR,,\n{BODY}"
TOTALS = "city,age,income\nA,1,2\nB,3,4\nTotal,4,6\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BODY, r"Line 1 \('34'.*--no-header"),
        ("a,x\nb,y\na,y\nb,x\n", "--no-header"),
        ("name,2023,2024\nA,1,2\nB,3,4\n", "--header"),
        (UNITS, r"Line 2 \('years'.*--skip-first 1"),
        (f"{HEADER}\n-,-,,\n{BODY}", "--skip-first 1"),
        (TOTALS, r"'Total'.*--skip-last 1"),
        (TOTALS + "\nSource: our shop\n", r"'Total'.*--skip-last 2"),
        ("a,b\n1,2\n3,4\n5,6\n7,8\n16,20\n", "--skip-last 1"),
        ('a,b\n1,"1,234"\n2,7\n', r"'b'.*'1,234' in row 1.*--decimal"),
        ("a;b\n1;1.234\n2;7\n", r"'b'.*'1.234' in row 1.*--decimal"),
        ('a,b\n"3,7",1.234\n', r"'b'.*'1.234' in row 1.*--decimal"),
        ("a,b\n1,01/02/2024\n", r"'b'.*'01/02/2024'.*--date-order"),
        ("a,b\n1,2\n2,3\n3,tbd\n", r"'b'.*'tbd' in row 3.*--numeric b.*--categorical b"),
        ("a,b\n1,2 kg\n2,3 kg\n", r"'b'.*'2 kg'.*--numeric b"),
        ("a,b\n1,x\n2,y,z\n3,x\n4,x\n", r"Line 3 .* has more cells"),
        ("a,b\n" + "1,x\n" * 400 + "2,y,z\n", r"Line 402 \('2,y,z'\) has more cells"),
        ("a,b\n" + "1,x\n" * 400 + "2,y,z,w\n", "Line 402 .* has more cells"),
        ("a,b\n1,x,z,w\n2,y\n3,x\n4,x\n", "Line 2.* has more cells"),
        ('a,b\n1,x\n2,"y\n3,x\n', "quote on line 3"),
        ("a,a\n1,2\n", "duplicate column names: 'a'"),
        ("a,b\n", "no rows"),
        ("", "empty"),
        ("\n \n", "empty"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(file, text, message):
    with refused(f"table.csv: .*{message}"):
        first(file(text))


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ('a,b\n1,"1,234"\n', {"decimal": "."}, [1234]),
        ('a,b\n1,"1,234"\n', {"decimal": ","}, [1.234]),
        ('a,b\n1.5,"1,234"\n', {}, [1234]),
        ("a;b\n1,5;1.234\n", {}, [1234]),
        ("a,b\n1,1.234\n", {}, [1.234]),
        ("a,b\n1,01/02/2024\n", {"date_order": "dmy"}, [pd.Timestamp("2024-02-01")]),
        ("a,b\n1/31/2024,01/02/2024\n", {}, [pd.Timestamp("2024-01-02")]),
        ("a,b\n1,2024-01-02\n2,soon\n", {"datetime": ("b",)}, [pd.Timestamp("2024-01-02")]),
        ("a,b\n1,tbd\n2,3 kg\n", {"numeric": ("b",)}, [3]),
        ("a,b\n1,007\n2,3+\n", {"categorical": ("b",)}, ["007", "3+"]),
        ("a,b\n1,2\n2,3\ntbd,4\n", {"drop": ("a",)}, [2, 3, 4]),
        ("x,y\na,b\n1,2\n", {"skip_lines": 1}, [2]),
        ("a,b\nm,kg\n1,2\n", {"skip_first": 1}, [2]),
        ("a,b\nx,2\nTotal,2\n", {"skip_last": 1}, [2]),
        ("a,b\nx,2\nTotal,2\n", {"skip_last": 0}, [2, 2]),
        ("a,b\nTotal,1\nx,2\nTotal,3\n", {}, [1, 2, 3]),
        ("a,b\nGood,x\nAverage,y\n", {}, ["x", "y"]),
        ("a,b\r,2\r3,4\r", {}, [2, 4]),
        ("2023,b\n1,x\n", {"header": True}, ["x"]),
        ("a b\n1   2\n", {"sep": " "}, [2]),
        ("#,b\n1,x\n2,y\n", {}, ["x", "y"]),
        (",b\n0,5\n1,6\n", {}, [5, 6]),
        ("b\n1\n2\n", {}, [1, 2]),
        ('a,b\n1,"x\ny; z"\n2,w\n', {}, ["x\ny; z", "w"]),
    ],
)
def test_evidence_or_a_flag_settles_it(file, chunked, text, options, values):
    assert first(file(text), **options)[0]["b"].dropna().tolist() == values


def test_a_row_of_missing_markers_is_a_row(file):
    assert len(first(file("a,b\n1,2\nNA,NA\n3,4\n"))[0]) == 3


def test_other_encodings_are_named_not_guessed(file):
    for encoding in ["cp1252", "utf-16"]:
        path = file(CLEAN, encoding=encoding)
        with refused(r"not utf-8.*0xf.*--encoding"):
            first(path)
        table, trained = first(path, encoding=encoding)
        assert_same(table)
        with refused(f"training file, pass --encoding {encoding}\\.$"):
            later(path, trained)
        assert_same(later(path, trained, encoding=encoding))
        assert_same(later(file(CLEAN), trained))


def test_a_file_with_no_header_is_matched_by_position_with_or_without_its_target(file):
    table, trained = first(file(BODY), "column_1", header=False)
    expected = EXPECTED.set_axis([f"column_{j}" for j in range(1, 5)], axis=1)
    assert_same(table, expected)
    del expected["column_1"]
    assert_same(later(file("|a remark\n" + BODY), trained), expected)
    assert_same(later(file("\n".join(row[3:] for row in BODY.splitlines())), trained), expected)
    assert_same(later(file(expected.to_csv(index=False)), trained), expected)
    with refused("no header and 2 columns"):
        later(file("1,2\n"), trained)


def test_stored_skips_drop_units_and_totals_but_never_data(file):
    messy = UNITS + "Total,21314.75,,\n"
    table, trained = first(file(messy), skip_first=1, skip_last=1)
    assert_same(table)
    assert_same(later(file(messy), trained))
    assert_same(later(file(CLEAN), trained))


def test_stored_notation_decides_only_what_a_later_file_leaves_open(file):
    trained = first(file(GERMAN))[1]
    row = later(file("age;income;city;joined\n1;1.234;X;01/02/2024\n"), trained).iloc[0]
    assert (row["income"], row["joined"]) == (1234, pd.Timestamp("2024-02-01"))
    row = later(file(f"{HEADER}\n1,1.234,X,01/31/2024\n"), trained).iloc[0]
    assert (row["income"], row["joined"]) == (1.234, pd.Timestamp("2024-01-31"))


def test_a_later_file_needs_only_the_columns_in_use_and_others_may_hold_anything(file):
    trained = first(file("a,b\n1,x\n"))[1]
    assert later(file("c,b,a\n1,y,2\n2 kg,x,3\n"), trained).to_numpy().tolist() == [
        [2, "y"],
        [3, "x"],
    ]
    with refused("no column 'b'"):
        later(file("a,c\n1,2\n"), trained)


def test_chunks_read_alike(file, monkeypatch):
    monkeypatch.setattr(read, "CHUNK_CELLS", 16 * 50)
    rows = [f"{i:04};{'A' if i == 0 else '007'};{i}" for i in range(400)] + ["0400;B;1.234,5"]
    path = file("id;code;x\n" + "\n".join(rows))
    table, trained = first(path, categorical=("id", "code"))
    assert table["x"].tolist() == [*range(400), 1234.5]
    chunks = list(read_chunks(path, ReadOptions(), expected_for(*trained), keep=["id"]))
    assert len(chunks) == 9
    assert_frame_equal(later(path, trained).astype(object), table.astype(object))
    assert [id for _, kept in chunks for id in kept["id"]] == [f"{i:04}" for i in range(401)]


def test_a_word_far_down_a_column_of_numbers_is_found(file, monkeypatch):
    monkeypatch.setattr(read, "CHUNK_CELLS", 16 * 100)
    clean = "a,b\n" + "1.5,2\n" * 500
    trained = first(file(clean))[1]
    for reading in (first, lambda path: later(path, trained)):
        with refused("'oops' in row 501"):
            reading(file(clean + "oops,2\n"))


def test_text_far_down_a_large_file(file):
    text = "a;b;c\n" + "1,5;2;x\n" * 700_000
    table = first(file(text + "1.234,5;NA;y\n"))[0]
    assert table["a"].iloc[[0, -1]].tolist() == [1.5, 1234.5] and table["b"].count() == 700_000
    with refused(r"0xf6.*--encoding"):
        first(file(text + "1;2;Köln\n", encoding="cp1252"))
    with refused("Line 700,002 .* has more cells"):
        first(file(text + "1;2;x;y;z\n"))


def test_a_change_of_date_order_between_chunks_is_refused(file, monkeypatch):
    monkeypatch.setattr(read, "CHUNK_CELLS", 32)
    trained = first(file("a,b\n1,31/01/2024\n"))[1]
    with refused(r"'01/31/2024' in row 3.*--date-order"):
        later(file("a,b\n1,01/02/2024\n2,01/03/2024\n3,01/31/2024\n"), trained)


def test_parquet(file, tmp_path, chunked):
    path = tmp_path / "table.parquet"
    EXPECTED.astype({"income": str}).set_axis([9, 3, 5, 1]).to_parquet(path)
    assert_same(first(path)[0])
    EXPECTED.set_index("age").to_parquet(path)
    assert_same(later(path, first(file(GERMAN))[1]))
    path.write_bytes(path.read_bytes()[:-20])
    with refused("not Parquet, or is cut short"):
        first(path)


def test_xlsx(file, tmp_path, chunked):
    path = tmp_path / "table.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="notes", index=False)
        EXPECTED.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1, na_rep="-")
        book.sheets["data"]["B1"] = "Customers"
    assert_same(first(path)[0])
    assert_same(later(path, first(file(GERMAN))[1]))
    with pd.ExcelWriter(path, engine="openpyxl", mode="a") as book:
        EXPECTED.head(2).to_excel(book, sheet_name="more", index=False)
    with refused(r"'data', 'more'.*--sheet"):
        first(path)
    assert_same(first(path, sheet="more")[0], EXPECTED.head(2))
    with refused("not an xlsx workbook"):
        first(file(CLEAN, "fake.xlsx"))


def test_paths_that_are_no_table(file, tmp_path):
    for path, message in [
        (tmp_path / "absent.csv", "no such file"),
        (tmp_path, "folder"),
        (file("{}", "table.json"), "not .json"),
    ]:
        with refused(message):
            first(path)


@pytest.mark.parametrize("code", ["007", "TRUE", "1.50"])
def test_a_long_stretch_of_digits_in_a_column_of_words_stays_text(tmp_path, code):
    path = tmp_path / "long.csv"
    path.write_text("code,x,y\n" + "north,1,2\n" * 600_000 + f"{code},1.25,2.5\n" * 400_000)
    counts = first(path)[0]["code"].value_counts().to_dict()
    assert counts == {"north": 600_000, code: 400_000}
