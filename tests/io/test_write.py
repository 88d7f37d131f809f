import csv

import pandas as pd
import pyarrow as pa
import pytest

from tabaug.io import write_table
from tabaug.tables import TableError

LABELS = ["=1+1", "@sum(a)", "-2+3", "+1", "-1.5", "-", "<=50K", "a,b", "<b>"]


def test_csv_text_is_no_formula(tmp_path):
    table = pd.DataFrame({"=name": LABELS, "x": -1.5})
    write_table([table.head(2), table.tail(7).astype({"=name": "category"})], tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert written.to_dict("list") == {
        "'=name": ["'=1+1", "'@sum(a)", "'-2+3", *LABELS[3:]],
        "x": [-1.5] * 9,
    }


def test_parquet_keeps_text_exactly_whatever_each_chunk_holds(tmp_path):
    chunks = [pd.DataFrame({"x": [None]}), pd.DataFrame({"x": pd.Categorical(LABELS)})]
    write_table(chunks, tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")["x"].fillna("").tolist() == ["", *LABELS]


@pytest.mark.parametrize("name", ["out.tsv", "out.parquet"])
def test_a_failure_half_way_leaves_the_old_file(tmp_path, name):
    def chunks():
        yield pd.DataFrame({"x": [1]})
        raise TableError("bad row")

    (tmp_path / name).write_text("old")
    with pytest.raises(TableError, match="bad row"):
        write_table(chunks(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("text", ["a\rb", "a\nb", "a\0b", "a\x1bb", 'a"b', "a\tb"])
@pytest.mark.parametrize(("name", "sep"), [("out.csv", ","), ("out.tsv", "\t")])
def test_a_control_character_stays_in_its_cell(tmp_path, text, name, sep):
    write_table([pd.DataFrame({"self": [text, "b"], text: [1, 2]})], tmp_path / name)
    with (tmp_path / name).open(newline="") as file:
        assert list(csv.reader(file, delimiter=sep)) == [["self", text], [text, "1"], ["b", "2"]]


def test_kept_cells_of_any_type_are_written_exactly(tmp_path):
    cells = {"id": [2**60 + 1, None], "raw": [b"\xff", b"ash"], "list": [[1, 2], None]}
    write_table([pa.table(cells).to_pandas(types_mapper=pd.ArrowDtype)], tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[1:] == [f'{2**60 + 1},\\xff,"[1, 2]"', ",ash,"]


def test_nested_integers_beside_a_null_are_written_exactly(tmp_path):
    cells = {"list": [[2**60 + 1, None]], "struct": [{"id": 2**60 + 1, "ids": [3, None]}]}
    write_table([pa.table(cells).to_pandas(types_mapper=pd.ArrowDtype)], tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").to_dict("list") == {
        name: [str(values[0])] for name, values in cells.items()
    }
