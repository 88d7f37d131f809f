"""Reading and encoding tables, beside `pandas.read_csv` alone.

pytest bench/test_tables.py --benchmark-json tables.json
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

from tabaug.benchmarks.timing import read_process_bytes
from tabaug.io import read_table
from tabaug.tables import Schema

N_ROWS = 1_000_000


def read_and_encode(path):
    table = read_table(path)[0]
    return Schema.fit(table).transform(table)


READERS = {"pandas": pd.read_csv, "tabaug": read_and_encode}


def mixed_table(n_rows):
    """50 columns: floats with gaps, integers, words of 3 to 20,000 values, a date and an id."""
    rng = np.random.default_rng(0)
    columns = {"id": np.char.add("user-", np.arange(n_rows).astype(str))}
    columns["day"] = np.datetime64("2020-01-01") + rng.integers(0, 1500, n_rows).astype("m8[D]")
    for j in range(20):
        values = rng.lognormal(size=n_rows).round(4)
        columns[f"float_{j}"] = pa.array(values, mask=rng.random(n_rows) < 0.02 * (j % 2))
    for j in range(10):
        columns[f"int_{j}"] = rng.integers(0, 10 ** (1 + j % 5), n_rows)
    for j, size in enumerate([3, 5, 10, 30, 100, 1000] * 2 + [3, 5, 10, 30, 5000, 20_000]):
        words = pa.array([f"word_{k}" for k in range(size)])
        columns[f"word_{j}"] = words.take(rng.integers(0, size, n_rows))
    return pa.table(columns)


def peak_bytes(reader, path):
    """How far reading raises the memory of a fresh process, on Linux."""
    command = [sys.executable, "-m", "bench.test_tables", reader, path]
    return int(subprocess.check_output(command, cwd=Path(__file__).parents[1]))


@pytest.fixture(scope="module")
def csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "mixed.csv"
    pyarrow.csv.write_csv(mixed_table(N_ROWS), path, pyarrow.csv.WriteOptions(quoting_style="none"))
    yield path, int(pd.read_csv(path).memory_usage(deep=True).sum())
    path.unlink()


@pytest.mark.benchmark(group="read a CSV of 1,000,000 x 50")
@pytest.mark.parametrize("reader", READERS)
def test_read(benchmark, csv, reader):
    path, benchmark.extra_info["table_bytes"] = csv
    if sys.platform == "linux":
        benchmark.extra_info["peak_bytes"] = peak_bytes(reader, path)
    benchmark.pedantic(READERS[reader], (path,), rounds=3)


@pytest.mark.benchmark(group="fit and encode an array of 2,048 x 784")
def test_encode_array(benchmark):
    array = np.random.default_rng(0).standard_normal((2048, 784), dtype=np.float32)
    benchmark(lambda: Schema.fit(array).transform(array))


@pytest.mark.benchmark(group="encode one row of 50 columns")
def test_encode_one_row(benchmark):
    table = mixed_table(1000).to_pandas(date_as_object=False)
    benchmark(Schema.fit(table).transform, table.head(1))


@pytest.mark.benchmark(group="tabaug --help")
def test_help(benchmark):
    benchmark(subprocess.check_output, [sys.executable, "-m", "tabaug", "--help"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print the peak memory of reading one CSV file.")
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("path")
    args, before = parser.parse_args(), read_process_bytes("VmRSS")
    READERS[args.reader](args.path)
    print(read_process_bytes("VmHWM") - before)
