import errno
import io
import threading

import numpy as np
import pandas as pd
import pytest
import torch

import tabaug
from tabaug.cli import main
from tabaug.io import stream as tables_stream
from tabaug.io.stream import StreamedTable
from tabaug.layout import Layout
from tabaug.settings import METHODS
from tabaug.training import streaming
from tabaug.training.streaming import StreamedBatches

N_ROWS = 20_003
SMALL = {"d_model": 8, "n_layers": 1, "n_heads": 2, "batch_size": 500, "pretrain_epochs": 1}


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    """So that a small table takes several rounds and windows, and outgrows its sample."""
    monkeypatch.setattr(tables_stream, "SAMPLE_ROWS", 200)
    monkeypatch.setattr(streaming, "ROUND_CELLS", 100)
    monkeypatch.setattr(streaming, "WINDOW_CELLS", 2048)


class Unscaled:
    layout = Layout(n_numeric=1)

    def transform(self, table):
        return np.ascontiguousarray(table.data, np.float32)


@pytest.fixture
def numbered(tmp_path):
    """Makes batches of the row numbers of a file with the given row-group size."""
    made = []

    def make(group, batch_size=500):
        path = tmp_path / "t.parquet"
        pd.DataFrame({"row": range(N_ROWS)}).to_parquet(path, row_group_size=group)
        made.append(
            StreamedBatches(StreamedTable(path), Unscaled(), batch_size, torch.device("cpu"))
        )
        return made[-1]

    yield make
    for batches in made:
        batches.close()


def epoch(batches, seed=0, skip=0):
    return [x[:, 0].long().tolist() for (x,) in batches.epoch(seed, skip)]


@pytest.mark.parametrize(("group", "batch_size"), [(200, 500), (N_ROWS, 500), (200, 9000)])
def test_an_epoch_has_every_row_once_in_even_batches(numbered, group, batch_size):
    batches = numbered(group, batch_size)
    first, second = epoch(batches, seed=1), epoch(batches, seed=2)
    assert first != second
    assert first == epoch(batches, seed=1)
    for found in first, second:
        assert sorted(np.concatenate(found)) == list(range(N_ROWS))
        assert len(found) == len(batches)
        assert batch_size >= max(map(len, found)) <= min(map(len, found)) + 1


@pytest.mark.parametrize("group", [200, 2000, N_ROWS])
def test_every_batch_of_a_sorted_file_mixes_its_classes(numbered, group):
    for rows in epoch(numbered(group)):
        shares = np.bincount(np.array(rows) * 4 // N_ROWS, minlength=4) / len(rows)
        np.testing.assert_allclose(shares, 0.25, atol=0.13)  # a round has only 25 row groups


def test_resuming_gives_the_same_batches_and_skips_earlier_rounds(numbered, monkeypatch):
    whole, read, frames = epoch(numbered(200)), [], StreamedTable.tables
    monkeypatch.setattr(
        StreamedTable, "tables", lambda s, pieces: read.append(1) or frames(s, pieces)
    )
    for skip, n_rounds in [(1, 4), (25, 2), (len(whole) - 1, 1), (len(whole), 0)]:
        read.clear()
        assert epoch(numbered(200), skip=skip) == whole[skip:]
        assert len(read) == n_rounds


def test_stopping_early_leaves_no_thread(numbered):
    batches, before = numbered(200), threading.active_count()
    for _ in batches.epoch(0, 0):
        assert threading.active_count() > before
        break
    assert threading.active_count() == before
    assert sorted(np.concatenate(epoch(batches))) == list(range(N_ROWS))


def test_a_full_scratch_disk_is_explained(numbered, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(streaming, "TemporaryFile", Full)
    with pytest.raises(OSError, match=r"No space left.*set TMPDIR"):
        epoch(numbered(200))


@pytest.fixture
def folder(tmp_path):
    """Two files. Of the 100 shops, 99 have three rows each, which a sample mostly misses."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(2000), "x": rng.normal(size=2000), "y": rng.random(2000)})
    table["shop"] = ["main"] * 1703 + [f"shop {i}" for i in range(99)] * 3
    (tmp_path / "rows").mkdir()
    table[:700].to_parquet(tmp_path / "rows" / "a.parquet")
    table[700:].to_parquet(tmp_path / "rows" / "b.parquet")
    return tmp_path / "rows"


@pytest.mark.parametrize("method", [method for method in METHODS if method])
def test_every_method_trains_on_a_stream_with_all_its_categories(folder, method):
    encoder = tabaug.TabAugEncoder(method=method, **SMALL).fit(folder)
    assert encoder.history_["rows"].tolist() == [2000] * (2 if method == "auto" else 1)
    assert encoder.schema_.layout.cardinalities == (101,)


def test_past_the_limit_further_categories_are_missing(folder, monkeypatch):
    monkeypatch.setattr(streaming, "MOST_COUNTED", 40)
    schema = tabaug.TabAugEncoder(method="scarf", **SMALL).fit(folder).schema_
    assert (schema.transform(pd.read_parquet(folder))[:, -1] == 0).sum() == 60 * 3


def test_a_table_no_larger_than_the_sample_trains_as_in_memory(folder, monkeypatch):
    monkeypatch.setattr(tables_stream, "SAMPLE_ROWS", 2000)
    table, encoder = pd.read_parquet(folder), tabaug.TabAugEncoder(random_state=0, **SMALL)
    expected = encoder.fit(table).transform(table)
    np.testing.assert_array_equal(encoder.fit(str(folder)).transform(table), expected)


def test_a_checkpoint_of_other_files_is_refused(folder, tmp_path):
    encoder = tabaug.TabAugEncoder(method="scarf", checkpoint_dir=tmp_path / "run", **SMALL)
    encoder.fit(folder).fit(folder)
    pd.read_parquet(folder)[:1].to_parquet(folder / "c.parquet")
    with pytest.raises(ValueError, match="other data or settings"):
        encoder.fit(folder)


def test_the_command_pretrains_on_a_folder_and_embeds_it(folder, tmp_path):
    model, out = str(tmp_path / "e.tabaug"), str(tmp_path / "v.parquet")
    flags = ["--drop", "id", "--method", "scarf", "--d-model", "8", "--pretrain-epochs", "1"]
    assert main(["pretrain", str(folder), "--out", model, *flags]) == 0
    assert main(["embed", model, str(folder), "--out", out, "--keep", "id"]) == 0
    vectors = pd.read_parquet(out)
    assert vectors.pop("id").tolist() == list(range(2000))
    expected = tabaug.load(model).transform(pd.read_parquet(folder).drop(columns="id"))
    np.testing.assert_allclose(vectors, expected, atol=1e-6)
