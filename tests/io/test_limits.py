"""Size limits. They are lowered here, so that the files can be small."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabaug.io import Expected, ReadOptions, frames, limits, parquet_size, read_chunks, read_table
from tabaug.io.stream import StreamedTable
from tests.io.values import refused, write_workbook

LONG_STRING = "x" * 20_000
REPEATED = pa.DictionaryArray.from_arrays(np.zeros(2000, np.int32), [LONG_STRING])
READERS = {
    "whole": read_table,
    "chunks": lambda path: list(read_chunks(path, ReadOptions(), Expected(columns=["c"]))),
    "stream": lambda path: StreamedTable(path).sample(),
}


@pytest.fixture(autouse=True)
def lower_limits(monkeypatch):
    monkeypatch.setattr(limits, "BASE_DECOMPRESSED_BYTES", 1 << 20)
    monkeypatch.setattr(limits, "BASE_CELL_COUNT", 1000)
    monkeypatch.setattr(limits, "MAX_CELL_BYTES", 30_000)
    monkeypatch.setattr(limits, "MAX_LINE_CHARACTERS", 100_000)
    monkeypatch.setattr(limits, "MAX_COLUMNS", 50)
    for module in frames, parquet_size:
        monkeypatch.setattr(module, "CHUNK_BYTES", 1 << 19)


@pytest.fixture
def write_parquet(tmp_path):
    def write(columns, **options):
        pq.write_table(pa.table(columns), tmp_path / "t.parquet", compression="zstd", **options)
        return tmp_path / "t.parquet"

    return write


@pytest.fixture
def decoded_sizes(monkeypatch):
    """The bytes of each batch that Arrow decodes."""
    sizes, iter_batches = [], pq.ParquetFile.iter_batches

    def record_batches(*args, **kwargs):
        for batch in iter_batches(*args, **kwargs):
            sizes.append(batch.nbytes)
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", record_batches)
    return sizes


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("column", "options"),
    [
        (REPEATED, {}),
        (REPEATED, {"use_dictionary": False}),
        (REPEATED, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        (pa.ListArray.from_arrays([0, *range(2001)], REPEATED), {}),
        (pa.ListArray.from_arrays([0, 2000], REPEATED), {}),
    ],
    ids=["dictionary", "plain", "delta", "lists", "one list"],
)
def test_repeated_long_string_is_rejected_before_it_is_decoded(
    write_parquet, decoded_sizes, reader, column, options
):
    if "column_encoding" in options:
        column = column.dictionary_decode()
    path = write_parquet({"c": column}, store_schema=False, **options)
    with refused("decompressed bytes or more, and the limit"):
        READERS[reader](path)
    assert sum(decoded_sizes) < REPEATED.dictionary.nbytes * len(REPEATED) / 10


def test_repeated_long_string_is_accepted_as_a_category(write_parquet):
    assert len(read_table(write_parquet({"c": REPEATED}))[0]) == len(REPEATED)


def test_dropped_column_does_not_count(write_parquet):
    path = write_parquet({"c": REPEATED, "a": np.zeros(2000)}, store_schema=False)
    assert read_table(path, ReadOptions(drop=["c"]))[0].names == ["a"]


def test_chunks_of_long_strings_are_bounded_by_bytes(write_parquet):
    texts = pa.DictionaryArray.from_arrays(np.zeros(8000, np.int32), ["x" * 500])
    columns = {"c": texts, "a": np.random.default_rng(0).random(8000)}
    lengths = [
        len(table) for table, _ in READERS["chunks"](write_parquet(columns, store_schema=False))
    ]
    assert sum(lengths) == 8000
    assert max(lengths) * 500 <= frames.CHUNK_BYTES


def test_parquet_cell_count_is_limited(write_parquet):
    size = 1 << 20
    with refused("1,048,576 cells or more"):
        read_table(write_parquet({"c": np.zeros(size, np.int8)}, max_rows_per_page=size))


def test_empty_rows_of_a_sheet_count_only_where_they_are_rows(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", [["c", "d"], [1, 2], [3, 4]], A1048576=5)
    assert read_table(path)[0].data["c"].tolist() == [1, 3, 5]
    with refused("2,097,150 cells or more"):
        READERS["chunks"](path)


@pytest.mark.parametrize(
    ("merged_range", "problem"), [("A3:A1048576", "cells or more"), ("A3:A500", "decompressed")]
)
def test_merged_range_is_limited(tmp_path, merged_range, problem):
    rows = [["c", "d"], ["x", 2], [LONG_STRING, 4]]
    with refused(problem):
        read_table(write_workbook(tmp_path / "t.xlsx", rows, merged_range))


def test_workbook_archive_size_is_limited(tmp_path):
    rows = [["c"], *([f"{index}{LONG_STRING}"] for index in range(300))]
    with refused("decompressed bytes"):
        read_table(write_workbook(tmp_path / "t.xlsx", rows))


def test_cell_size_is_limited(file, tmp_path, write_parquet):
    text = "x" * 30_001
    for path in (
        file(f"n,c\n1,{text}\n"),
        write_parquet({"c": [[text]]}),
        write_workbook(tmp_path / "t.xlsx", [["n", "c"], [1, text]]),
    ):
        with refused("'c' has a cell of 30,001 bytes, and the limit is 30,000"):
            read_table(path)


def test_line_length_is_limited(file):
    with refused("limit of 100,000 characters"):
        read_table(file("n,c\n1," + "x" * 100_000))


def test_column_count_is_limited(file, write_parquet):
    names = [f"c{index}" for index in range(51)]
    for path in file(",".join(names)), write_parquet({name: [1] for name in names}):
        with refused("51 columns, and the limit is 50"):
            read_table(path)
