"""Small inputs are bound by launches, so their number is part of the design."""

import pytest
import torch

pytest.importorskip("triton")

from triton.runtime.jit import KernelInterface

from tabaug.kernels import backend

ones = torch.ones


@pytest.fixture
def grids(monkeypatch):
    """Records each launch's grid, and runs nothing."""
    seen = []
    monkeypatch.setattr(
        KernelInterface, "__getitem__", lambda _, grid: lambda *a, **kw: seen.append(grid)
    )
    return seen


def kmeans(rows, features, n_subsets):
    subsets = ones(n_subsets, -(-features // n_subsets), dtype=torch.int64)
    x, init = ones(rows, features, device="meta"), ones(n_subsets, n_subsets, dtype=torch.int64)
    backend.subset_kmeans(x, subsets, init, 10)


@pytest.mark.parametrize("shape", [(256, 14, 3), (256, 784, 10), (1_000_000, 190, 5)])
def test_kmeans_is_one_launch_whose_programs_all_fit_at_once(monkeypatch, grids, shape):
    monkeypatch.setattr("tabaug.kernels.kmeans.INTERPRETED", False)
    monkeypatch.setattr("tabaug.kernels.kmeans.multiprocessors", lambda device: 108)
    kmeans(*shape)
    [(programs,)] = grids
    assert shape[2] <= programs <= 108


def test_a_loss_with_its_gradients_is_three_launches(grids):
    z = ones(256, 64)
    backend.info_nce(z, z, 0.7, 0, True)
    backend.tabcontrast_loss(z, ones(3, 3, 64), ones(3, 256, dtype=torch.int64), 0.7, 1, 256, True)
    assert len(grids) == 6


def test_a_grid_past_cudas_limit_is_refused(grids):
    with pytest.raises(ValueError, match="at most 2147483647 programs"):
        backend.feature_scores(ones(2**31, 1, 32, 32, device="meta"), 0)
    assert not grids
