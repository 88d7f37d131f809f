"""Two real processes, joined by gloo on the loopback address."""

import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
import torch.distributed as dist

import tabaug
from tabaug.cli import main
from tabaug.settings import METHODS

RANK = Path(__file__).with_name("rank.py")
N_ROWS = 1001
FLAGS = shlex.split(
    "--method scarf --d-model 8 --batch-size 50 --pretrain-epochs 2 --random-state 0"
)
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
ENVIRONMENT = os.environ | LOOPBACK | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def launch(*arguments, environment=ENVIRONMENT, n_ranks=2):
    """Starts ranks as torchrun does, but does not end one when the other fails."""
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    store = dist.TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())
    shared = environment | {
        "MASTER_ADDR": host,
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": str(n_ranks),
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, RANK, *map(str, arguments)],
            env=shared | {"RANK": rank, "TORCHELASTIC_USE_AGENT_STORE": "True"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in map(str, range(n_ranks))
    ]
    try:
        outputs = [rank.communicate(timeout=240)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    return [rank.returncode for rank in ranks], outputs


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """An odd number of distinct rows: in one row group, in two uneven files, and as CSV."""
    folder = tmp_path_factory.mktemp("ranks")
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(N_ROWS, 3)), columns=list("abc"))
    # 21 shops have three rows each, in different row groups. One more has too few to be stored.
    shops = [f"shop {i % 330}" if i % 330 < 21 and i < 990 else "main" for i in range(N_ROWS - 1)]
    table["shop"] = [*shops, "last"]
    table.to_parquet(folder / "one.parquet")
    table.assign(target=table["a"] > 0).to_csv(folder / "table.csv", index=False)
    (folder / "uneven").mkdir()
    table[:990].to_parquet(folder / "uneven" / "large.parquet", row_group_size=10)
    table[990:].to_parquet(folder / "uneven" / "small.parquet")
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    unbroken = ["pretrain", folder / "uneven", "--out", folder / "unbroken.tabaug", *FLAGS]
    statuses, outputs = launch("everything", folder, *unbroken)
    assert statuses == [0, 0], "\n".join(outputs)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("objective", ["agata", "scarf", "rows", "embeddings"])
def test_two_ranks_give_the_loss_and_gradients_of_the_joined_batch(ranks, objective):
    expected = ranks[0]["alone"][objective]
    assert expected[1].norm() > 1e-3
    for rank in ranks:
        torch.testing.assert_close(rank["together"][objective], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("backend, n_gpus", [("gloo", 1), ("nccl", 2)])
def test_two_ranks_on_gpus(folder, backend, n_gpus):
    if torch.cuda.device_count() < n_gpus:
        pytest.skip(f"needs {n_gpus} GPUs")
    statuses, outputs = launch("on_gpus", folder, backend, environment=os.environ | LOOPBACK)
    assert statuses == [0, 0], "\n".join(outputs)
    first, second = (torch.load(folder / f"{backend} {rank}.pt", "cpu") for rank in range(2))
    for rank in first, second:
        torch.testing.assert_close(rank.pop("together"), rank.pop("alone"), rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("source", ["uneven", "one group", "memory"])
def test_the_ranks_take_equal_steps_that_cover_every_row(ranks, source):
    first, second = (rank[source] for rank in ranks)
    assert list(map(len, first["batches"])) == list(map(len, second["batches"]))
    rows = torch.cat(first["batches"] + second["batches"])
    assert len(rows.unique(dim=0)) == N_ROWS
    assert [len(rows)] == first["rows"] == [N_ROWS + 1]
    assert first["layout"] == second["layout"]
    assert "cardinalities=(23,)" in first["layout"]


@pytest.mark.parametrize("method", [method for method in METHODS if method])
def test_every_method_keeps_the_ranks_in_step(ranks, method):
    assert torch.equal(*(rank[f"method {method}"]["weights"] for rank in ranks))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_one_rank_trains_through_the_process_group_as_it_would_alone(folder, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    environment = os.environ | LOOPBACK if device == "cuda" else ENVIRONMENT
    statuses, outputs = launch("alone", folder, device, environment=environment, n_ranks=1)
    assert statuses == [0], outputs
    found = torch.load(folder / f"alone {device}.pt")
    torch.testing.assert_close(found["inside"], found["outside"], rtol=1e-3, atol=1e-4)
    # There are 21 steps. A GPU replays most of them, exchanges included, without Python.
    assert found["exchanges"] > 21 if device == "cpu" else 0 < found["exchanges"] < 10


def test_one_ranks_error_is_printed_and_ends_the_job(tmp_path):
    statuses, outputs = launch("failing", tmp_path)
    assert 0 not in statuses
    assert "lost contact with another rank" in outputs[0] and "only rank 1 lacks this" in outputs[1]


def test_the_ranks_share_a_folder_to_embed_and_keep_its_order(ranks, folder):
    rows, found = pd.read_parquet(folder / "uneven"), pd.read_parquet(folder / "out 0.parquet")
    assert found.pop("a").equals(rows.a) and not (folder / "out 1.parquet").exists()
    np.testing.assert_allclose(
        found, tabaug.load(folder / "unbroken.tabaug").transform(rows), atol=1e-5
    )
    assert [rank["embedded"] for rank in ranks] == [511, 490]


def test_the_ranks_draw_different_corruptions(ranks):
    for pair in zip(*(rank["memory"]["masks"] for rank in ranks), strict=True):
        assert not torch.equal(*pair)
    assert len(ranks[0]["memory"]["masks"]) == 11


def test_time_is_up_for_all_at_the_same_step(ranks):
    first, second = (rank["late"] for rank in ranks)
    assert len(first["batches"]) == len(second["batches"])
    assert torch.equal(first["weights"], second["weights"])


def test_refusals_reach_every_rank(ranks):
    for rank in ranks:
        assert "the ranks have different rows" in rank["other rows"]
        assert "absent.parquet: There is no such file" in rank["no file"]


def test_only_the_first_rank_keeps_checkpoints_and_only_for_as_many_ranks(ranks, folder):
    assert [path.name for path in folder.glob("checkpoints*")] == ["checkpoints 0"]
    assert "holds a run on 2 ranks, and this one has 1" in ranks[0]["fewer ranks"]


def test_a_killed_run_resumes_within_its_epoch_to_the_same_weights(ranks, folder, tmp_path):
    def pretrain(killed_at=0):
        paths = ["--out", tmp_path / "broken.tabaug", "--checkpoint-dir", tmp_path / "run"]
        return launch("command", tmp_path, killed_at, "pretrain", folder / "uneven", *FLAGS, *paths)

    statuses, outputs = pretrain(killed_at=19)  # of two epochs of 11 steps
    assert statuses == [2, -9], outputs
    assert "lost contact with another rank" in outputs[0]
    assert not (tmp_path / "broken.tabaug").exists()

    statuses, outputs = pretrain()
    assert statuses == [0, 0], outputs
    assert [path.read_text() for path in tmp_path.glob("steps *")] == ["4", "4"]
    assert "Saved" in outputs[0]
    assert outputs[1] == ""

    resumed, unbroken = map(tabaug.load, [tmp_path / "broken.tabaug", folder / "unbroken.tabaug"])
    weights = resumed.network_.state_dict(), unbroken.network_.state_dict()
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    pd.testing.assert_frame_equal(resumed.history_, unbroken.history_)


def test_a_file_that_one_rank_finds_damaged_ends_both(tmp_path):
    path = tmp_path / "table.parquet"
    pd.DataFrame({"x": np.arange(2000.0)}).to_parquet(path, row_group_size=10)
    with path.open("r+b") as file:  # in a row group that the sample leaves out, and rank 1 reads
        file.seek(pq.read_metadata(path).row_group(3).column(0).dictionary_page_offset)
        file.write(bytes(20))
    statuses, outputs = launch(
        "command", tmp_path, 0, "pretrain", path, "--out", tmp_path / "e.tabaug", *FLAGS
    )
    assert statuses == [2, 2], outputs
    assert "lost contact with another rank" in outputs[0]
    assert "table.parquet: The file is not Parquet, or is cut short or damaged" in outputs[1]


def test_torchrun_pretrains_on_a_csv_for_fit_to_fine_tune(folder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    table, encoder, model = folder / "table.csv", tmp_path / "e.tabaug", tmp_path / "m.tabaug"
    torchrun = (
        f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    pretrain = ["-m", "tabaug", "pretrain", table, "--drop", "target", "--out", encoder, *FLAGS]
    command = [sys.executable, "-m", *torchrun.split(), *pretrain]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=240)
    assert done.stdout == f"Saved {encoder}, pretrained on 1,001 rows\n", done.stderr
    assert tabaug.load(encoder).history_["rows"].tolist() == [N_ROWS + 1] * 2

    fit = ["fit", table, "--target", "target", "--encoder", encoder, "--out", model]
    assert main([*map(str, fit), "--finetune-epochs", "1"]) == 0
    assert tabaug.load(model).transform(pd.read_csv(table)).shape == (N_ROWS, 8)
