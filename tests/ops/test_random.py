import pytest
import torch

from tabaug import ops
from tabaug.backends.reference.random import philox_grid
from tabaug.ops.random import random_words, seed_tensor


def test_philox_gives_the_published_first_word():
    assert philox_grid(torch.tensor(0), 1, 1, 0).item() == 0x6627E8D5


@pytest.mark.parametrize("seed", [0, 1, 2**31, 2**40 + 7, -1])
@pytest.mark.parametrize("stream", [0, 1, 4])
def test_words_are_the_same_on_every_back_end(backend, device, seed, stream):
    """Triton's come from `tl.philox` itself."""
    seed = seed_tensor(seed, torch.device(device))
    found = random_words(seed, 3, 401, stream, backend)
    assert torch.equal(found.long(), philox_grid(seed, 3, 401, stream) >> 1)


def test_no_seed_follows_torch(backend, randn):
    x, views = randn(4, 30), []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        views.append(ops.augment(x, backend=backend)[0])
    assert torch.equal(views[0], views[1]) and not torch.equal(views[0], views[2])


def test_a_seed_may_be_a_tensor(backend, device, randn):
    x, seed = randn(4, 30), torch.tensor([7], dtype=torch.int32, device=device)
    views = [ops.augment(x, seed=given, backend=backend)[0] for given in (7, seed)]
    assert torch.equal(*views)


def test_columns_and_donors_are_uniform():
    x = torch.zeros(20_000, 10)
    donors = torch.arange(1.0, 6)[:, None].expand(5, 10)
    view, mask = ops.augment(x, mode="shuffle", donors=donors, seed=0)
    assert mask.float().mean(0).tolist() == pytest.approx([0.4] * 10, abs=0.015)
    shares = view[mask].long().bincount()[1:] / mask.sum()
    assert shares.tolist() == pytest.approx([0.2] * 5, abs=0.01)


@pytest.mark.parametrize("features, n_subsets", [(1, 1), (7, 3), (9, 9), (784, 10)])
def test_subsets_partition_the_columns_evenly(features, n_subsets):
    subsets = ops.random_subsets(features, n_subsets, seed=0)
    sizes = (subsets >= 0).sum(1)
    assert subsets.shape == (n_subsets, -(-features // n_subsets))
    assert sorted(subsets[subsets >= 0].tolist()) == list(range(features))
    assert sizes.max() - sizes.min() <= 1


def test_subsets_follow_the_seed():
    first, again, other = (ops.random_subsets(50, 5, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
