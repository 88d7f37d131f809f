import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabaug.cli.reading import check_outputs
from tabaug.io import read_table
from tabaug.tables import Schema
from tests.io.values import first, refused


def write(path, options=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options or {})
    return path


@pytest.fixture
def rows(tmp_path):
    return write(tmp_path / "rows" / "a.parquet", x=[1]).parent


def test_links_and_files_with_no_suffix_are_read(rows, tmp_path):
    write(rows / "b_000000_0", x=[2])
    (rows / "c").symlink_to(write(tmp_path / "other" / "0.parquet", x=[3]).parent)
    (rows / "d.parquet").symlink_to(write(tmp_path / "lone", x=[4]))
    (rows / "README.md").write_text("about these rows")
    assert first(rows)[0]["x"].tolist() == [1, 2, 3, 4]
    for out in rows / "p.csv", rows / "c" / "p.csv", tmp_path / "other" / "p", tmp_path / "lone":
        with pytest.raises(ValueError, match="cannot write"):
            check_outputs([out], [rows])
    check_outputs([tmp_path / "rows.csv"], [rows])


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda rows: (rows / "_delta_log").mkdir(), "Delta table"),
        (lambda rows: (rows / "inner" / ".hoodie").mkdir(parents=True), "Hudi table"),
        (lambda rows: (rows / "b.csv").write_text("x\n2\n"), "b.csv is not Parquet"),
        (lambda rows: (rows / "000001_0").write_text("x\n2\n"), "000001_0 is not Parquet"),
        (lambda rows: (rows / "b").symlink_to(rows / "gone"), "b is a link to nothing"),
        (lambda rows: (rows / "b").symlink_to(rows), "are the same"),
        (lambda rows: (rows / "b").write_bytes((rows / "a.parquet").read_bytes()[:30]), "b: .*cut"),
    ],
)
def test_a_folder_whose_rows_are_in_doubt_is_refused(rows, spoil, problem):
    spoil(rows)
    with refused(problem):
        read_table(rows)


def test_a_partition_of_a_delta_table_is_refused(rows):
    (rows / "_delta_log").mkdir()
    with refused("Delta table"):
        read_table(write(rows / "year=2024" / "0.parquet", x=[1]).parent)


def test_partitions_keep_their_spelling_and_give_way_to_a_stored_column(tmp_path):
    write(tmp_path / "shop=007" / "_city=K%C3%B6ln" / "n=1" / "0.parquet", n=[1.0])
    write(tmp_path / "shop=12" / "_city=a%2Fb" / "n=2" / "0.parquet", n=[2.0])
    found = read_table(tmp_path)[0].data.to_dict("list")
    assert found == {"n": [1, 2], "shop": ["007", "12"], "_city": ["Köln", "a/b"]}


def test_sparks_timestamps_are_in_utc_and_reach_the_year_9999(tmp_path):
    times = [datetime.datetime(9999, 12, 31), datetime.datetime(2024, 1, 31, 17, 5)]
    table, (columns, _) = first(write(tmp_path / "t.parquet", {"flavor": "spark"}, t=times))
    assert table["t"].tolist() == times and columns[0].zone == "UTC"


def test_an_index_is_a_column_only_if_it_is_named(tmp_path):
    pd.DataFrame({"id": [5, 3, 9], "x": 1.5}).set_index("id").to_parquet(path := tmp_path / "t.pq")
    assert read_table(path)[0].names == ["x"]
    assert read_table(path, also=["id"])[0].names == ["x", "id"]


def test_views_and_pandas_own_types_are_read_as_what_they_hold(tmp_path):
    months = pd.DataFrame({"month": pd.period_range("2024-01", periods=2, freq="M")})
    months.to_parquet(tmp_path / "m.parquet")
    assert first(tmp_path / "m.parquet")[0]["month"][1] == pd.Timestamp("2024-02-01")
    views = pa.table({"v": pa.array(["ash", None], pa.string_view())})
    assert Schema.fit(views).columns[0].categories == ("ash",)


@pytest.mark.parametrize("given", [".", "data", "data/day=1", "data/0101"])
def test_iceberg_table_is_rejected(tmp_path, given):
    write(tmp_path / "data" / "day=1" / "0.parquet", x=[1])
    write(tmp_path / "data" / "0101" / "0.parquet", x=[1])
    (tmp_path / "metadata").mkdir()
    assert len(read_table(tmp_path / given)[0])
    (tmp_path / "metadata" / "00001-a.metadata.json").write_text("{}")
    with refused("Iceberg table"):
        read_table(tmp_path / given)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("part-00001-c000.json", '{"x": 2}'),
        ("part-00001.txt", "2"),
        ("2025.json", '{"x": 2}'),
        ("more.json", '{"x": 2}\n{"x": 3}\n'),
        ("more.json", '[\n  {"x": 2}\n]'),
        ("more.json", '{"x":{"0":2}}'),
    ],
)
def test_part_file_of_another_format_is_rejected(rows, name, text):
    write(rows / "2024.parquet", x=[1])
    (rows / "dataset_info.json").write_text('{\n  "splits": [\n    {},\n    {}\n  ]\n}')
    assert len(read_table(rows)[0]) == 2
    (rows / name).write_text(text)
    with refused(f"{name} is not Parquet"):
        read_table(rows)


def test_empty_partition_value_is_missing(tmp_path):
    write(tmp_path / "key=" / "0.parquet", x=[1])
    write(tmp_path / "key=2" / "0.parquet", x=[2])
    assert read_table(tmp_path)[0].data["key"].tolist() == [pd.NA, 2]


def test_mixed_timestamp_units_are_read_in_microseconds(tmp_path):
    times = [datetime.datetime(2024, 1, 31), datetime.datetime(9999, 12, 31)]
    write(
        tmp_path / "a.parquet",
        t=pa.array([pd.Timestamp(times[0]) + pd.Timedelta(1)], "timestamp[ns]"),
    )
    write(tmp_path / "b.parquet", t=pa.array(times[1:], "timestamp[ms]"))
    assert read_table(tmp_path)[0].data["t"].tolist() == times


def test_value_that_the_common_type_cannot_hold_is_named(tmp_path):
    write(tmp_path / "a.parquet", x=[2**60 + 1])
    write(tmp_path / "b.parquet", x=[0.5])
    with refused("a.parquet: Its column 'x' holds int64, and cannot become the double"):
        read_table(tmp_path)


def test_list_view_column_is_read_as_lists(tmp_path):
    lists = [[1.0], None, [2.0, 3.0], []]
    path = write(tmp_path / "t.parquet", x=pa.array(lists, pa.list_view(pa.float64())))
    assert pa.array(read_table(path)[0].data["x"]).to_pylist() == lists
