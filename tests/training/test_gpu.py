"""Whole fits on a GPU, where the steps are replayed as CUDA graphs."""

import gc
import math
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from tabaug import TabAugClassifier, TabAugEncoder, ops
from tabaug.io import stream
from tabaug.settings import METHODS
from tabaug.training import checkpoint, step

pytestmark = pytest.mark.gpu

SETTINGS = {"d_model": 32, "n_layers": 2, "n_heads": 2, "batch_size": 256, "random_state": 0}
SETTINGS |= {"pretrain_epochs": 4, "finetune_epochs": 8, "learning_rate": 3e-3, "device": "cuda"}

# Batches come in two sizes. Each has over 3,072 categorical cells, past which torch may sum an
# embedding's gradient in any order.
RNG, N_ROWS = np.random.default_rng(0), 1203
X = pd.DataFrame(RNG.normal(size=(N_ROWS, 4)), columns=list("abcd")).assign(
    d=lambda table: table["d"].where(table["d"] < 1),
    **{f"kind{i}": RNG.choice(list("xyz"), N_ROWS) for i in range(14)},
    town=[f"town {i % 60}" for i in range(N_ROWS)],
)
Y = X["a"] > 0


def fit(**keywords):
    return TabAugClassifier(**SETTINGS | keywords).fit(X, Y)


def assert_same(found, expected):
    weights = found.network_.state_dict(), expected.network_.state_dict()
    assert_close(*weights, rtol=0, atol=0, check_device=False)
    pd.testing.assert_frame_equal(found.history_, expected.history_)


@pytest.fixture
def replays(monkeypatch):
    """A weak reference to the graph, for each replay."""
    graphs, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda g: graphs.append(weakref.ref(g)) or replay(g)
    )
    return graphs


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("method", list(filter(None, METHODS)))
def test_replayed_steps_learn_and_equal_eager_ones(monkeypatch, replays, method, precision):
    replayed = fit(method=method, precision=precision)
    assert replays and replayed.score(X, Y) > 0.7
    replays.clear()
    monkeypatch.setattr(step, "WARM_UP_STEPS", math.inf)
    assert_same(replayed, fit(method=method, precision=precision))
    assert not replays


@pytest.mark.parametrize("method", ["agata", "scarf"])
def test_the_reference_back_end_trains_without_triton(monkeypatch, method):
    monkeypatch.setattr("triton.runtime.jit.JITFunction.run", None)
    monkeypatch.setattr("tabaug.kernels.launch._KNOWN", {})
    assert fit(method=method, backend="reference").validation_score_ > 0.7


def test_the_seed_settles_the_default_fit():
    a, b, other = (TabAugClassifier(random_state=seed).fit(X, Y) for seed in (0, 0, 1))
    assert_same(a, b)
    assert a.score(X, Y) > 0.95
    assert not np.array_equal(a.predict_proba(X), other.predict_proba(X))
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_replay_draws_the_corruption_of_its_seed():
    x = torch.randn(64, 20, device="cuda")

    def corrupt(batch):
        return ops.augment(batch[0])[0]

    replayed, views = step.Replayed(corrupt, x.device), []
    for seed in range(step.WARM_UP_STEPS + 3):
        torch.manual_seed(seed)
        views.append(replayed((x,)).clone())
        torch.manual_seed(seed)
        assert torch.equal(views[-1], corrupt((x,)))
    assert replayed.graphs and len(torch.stack(views).unique(dim=0)) == len(views)


@pytest.mark.parametrize("stage, epoch", [("pretrain", 3), ("finetune", 5)])
@pytest.mark.parametrize("method", ["auto", "agata"])
def test_a_resumed_fit_equals_an_unbroken_one(monkeypatch, tmp_path, method, stage, epoch):
    save = checkpoint.Checkpoints.save

    def save_and_stop(self, name, state, progress):
        save(self, name, state, progress)
        if (name, progress.epoch, progress.batch) == (stage, epoch, 2):
            raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(checkpoint.Checkpoints, "is_due", lambda self: True)
        patch.setattr(checkpoint.Checkpoints, "save", save_and_stop)
        fit(method=method, checkpoint_dir=tmp_path)
    gc.collect()  # the traceback holds the stopped fit's graphs
    assert_same(fit(method=method, checkpoint_dir=tmp_path), fit(method=method))


def test_graphs_do_not_wait_for_the_garbage_collector(replays):
    gc.disable()
    try:
        fit(method="scarf")
        assert replays and not any(graph() for graph in replays)
    finally:
        gc.enable()


def test_streamed_batches_are_replayed(monkeypatch, tmp_path, replays):
    monkeypatch.setattr(stream, "SAMPLE_ROWS", 300)
    X.to_parquet(tmp_path / "table.parquet", row_group_size=100)
    replayed = TabAugEncoder(**SETTINGS).fit(tmp_path / "table.parquet")
    assert replays
    monkeypatch.setattr(step, "WARM_UP_STEPS", math.inf)
    assert_same(replayed, TabAugEncoder(**SETTINGS).fit(tmp_path / "table.parquet"))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_second_gpu():
    assert_same(fit(device="cuda:1"), fit(device="cuda:0"))
