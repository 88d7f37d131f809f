from functools import partial

import pytest
import torch

from tabaug import ops

MODES = ["mask", "shuffle", "cutmix", "dynamic"]


def numbered(rows, features, device):
    """Each cell holds its own position, so a view shows where its values came from."""
    return torch.arange(rows * features, device=device).view(rows, features)


def assert_same(found, expected):
    assert torch.equal(found[1], expected[1])
    assert torch.equal(found[0], expected[0])


@pytest.mark.parametrize("features", [1, 2, 14, 64, 65, 300, 4096])
@pytest.mark.parametrize("reverse", [False, True])
def test_selection_follows_a_stable_sort(backend, device, features, reverse):
    inf = float("inf")
    values = torch.tensor([-inf, -2.5, -1e-40, -0.0, 0.0, 1e-40, 1.0, 3e38, inf, torch.nan])
    scores = values[torch.randint(10, (2, features))]
    x, sign = numbered(2, features, device), -1 if reverse else 1
    for ratio in 0.4, 0.95:
        options = {"ratio": ratio, "reverse": reverse, "mode": "mask", "fill": -1}
        view, mask = ops.augment(x, scores.to(device), **options, backend=backend)
        for row, chosen in zip(scores.tolist(), mask, strict=True):
            keys = [(1, 0) if score != score else (0, sign * score) for score in row]
            order = sorted(range(features), key=keys.__getitem__)
            count = max(1, int(ratio * features + 0.5))
            assert chosen.nonzero()[:, 0].tolist() == sorted(order[:count])
        assert torch.equal(view, x.masked_fill(mask, -1))


@pytest.mark.parametrize("features", [10, 100])
@pytest.mark.parametrize("ratio", [0, 1])
def test_no_cells_or_all(backend, device, features, ratio):
    _, mask = ops.augment(numbered(2, features, device), ratio=ratio, backend=backend)
    assert (mask == bool(ratio)).all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", [0, 2**32 + 5, 2**64 - 1])
def test_one_seed_gives_one_view(backend, device, mode, seed):
    x = numbered(5, 9, device)
    options = {"mode": mode, "seed": seed, "fill": -x[0], "reverse": seed > 0}
    for donors in None, 1000 + numbered(3, 9, device):
        augment = partial(ops.augment, x, donors=donors, **options)
        assert_same(augment(backend=backend), augment(backend="reference"))


@pytest.mark.parametrize("mode", ["shuffle", "cutmix"])
@pytest.mark.parametrize("inplace", [False, True])
def test_donors_are_other_rows_of_the_original(backend, device, scatter, mode, inplace):
    original = numbered(9, 20, device)
    x = scatter(original)
    view, mask = ops.augment(x, ratio=0.8, mode=mode, inplace=inplace, backend=backend)
    assert view is x if inplace else torch.equal(x, original)
    assert torch.equal(view % 20, original % 20) and torch.equal(view != original, mask)
    n_donors = [len(row.unique()) for row in (view[mask] // 20).view(9, -1)]
    assert max(n_donors) == 1 if mode == "cutmix" else min(n_donors) > 3


@pytest.mark.parametrize("mode", ["mask", "shuffle"])
def test_in_place_reads_its_own_memory_as_it_was(backend, randn, mode):
    def run(x, **options):
        return ops.augment(x, x, mode=mode, fill=x[0], donors=x[:3], seed=1, **options)

    x = randn(6, 8)
    expected = run(x, backend="reference")
    assert_same(run(x, inplace=True, backend=backend), expected)


def test_dynamic_draws_each_mode(backend, device):
    x, seen = numbered(3, 30, device), set()
    for seed in range(10):
        view, mask = ops.augment(x, ratio=0.8, fill=-30, seed=seed, backend=backend)
        donors = (view[mask] // 30).view(3, -1)
        one_donor = (donors == donors[:, :1]).all()
        seen.add("mask" if (donors < 0).all() else "cutmix" if one_donor else "shuffle")
    assert seen == {"mask", "shuffle", "cutmix"}


@pytest.mark.parametrize(
    "kind", [torch.bool, torch.int8, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
)
def test_values_are_copied_bit_for_bit(backend, device, kind):
    top = 2 if kind == torch.bool else 256
    bits = torch.randint(top, (2, 16 * kind.itemsize), dtype=torch.uint8, device=device)
    bits[0, :8] = top - 1  # a NaN with a payload
    view, _ = ops.augment(bits.view(kind), ratio=1, mode="shuffle", backend=backend)
    assert torch.equal(view.view(torch.uint8), bits.flip(0))


@pytest.mark.parametrize("features, skip", [(1, 0), (14, 1), (5, 20), (93, 1), (130, 2)])
def test_fused_ops_equal_their_parts(backend, device, randn, dtype, features, skip):
    x, (q, k) = numbered(2, features, device), randn(2, 2, 2, features + skip, 8).to(dtype)
    attention = (q @ k.mT).softmax(-1)
    parts = partial(ops.augment, x, mode="shuffle", seed=3, backend="reference")
    options = {"mode": "shuffle", "seed": 3, "backend": backend}
    scores = ops.feature_scores(attention, skip=skip, backend=backend)
    assert_same(ops.agata(x, attention, **options), parts(scores))
    scores = ops.feature_scores_qk(q, k, skip=skip, backend=backend)
    assert_same(ops.agata_qk(x, q, k, **options), parts(scores))


def test_any_strides(backend, device, randn, dtype, scatter):
    x, scores, donors = numbered(4, 7, device), randn(4, 7).to(dtype), -numbered(3, 7, device)
    for mode in "mask", "shuffle":
        expected = ops.augment(
            x, scores, mode=mode, fill=donors[0], donors=donors, seed=0, backend="reference"
        )
        options = {"mode": mode, "fill": scatter(donors[0]), "donors": scatter(donors), "seed": 0}
        assert_same(ops.augment(scatter(x), scatter(scores), **options, backend=backend), expected)


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("mode", ["shuffle", "cutmix"])
def test_without_a_donor_nothing_changes(backend, randn, rows, mode):
    x = randn(rows, 5)
    view, mask = ops.agata(x, randn(rows, 2, 6, 6), mode=mode, backend=backend)
    assert torch.equal(view, x) and mask.sum(1).tolist() == [2] * rows


@pytest.mark.parametrize("backend", ["triton"], indirect=True)
def test_triton_names_its_column_limit(backend, randn):
    x = randn(1, 16_385)
    original = x.clone()
    with pytest.raises(ValueError, match="at most 16384 columns, not 16385"):
        ops.augment(x, inplace=True, backend=backend)
    assert torch.equal(x, original)
