import numpy as np
import pytest
import torch

from tabaug.training.examples import Examples
from tabaug.training.relations import Relations
from tabaug.training.split import Split
from tabaug.training.units import find_duplicates
from tests.targets import of_width


def folds(x, y, seed=0, n_parts=4, n_classes=1, **relations):
    """Each of four folds' training rows and held-out rows."""
    x, y = torch.tensor(x, dtype=torch.float32), torch.tensor(y, dtype=torch.float32)[:, None]
    labelled = Examples(x, y, 1 + torch.arange(len(x)))  # The weights number the rows.
    split = Split.of(
        labelled, of_width(n_classes), Relations.of(labelled, **relations), 4, n_parts, seed
    )
    assert split.is_held_out
    held = [(own[own > 0] - 1).numpy() for own in split.held.weight.T]
    return list(zip((own.numpy() for own in split.train), held, strict=True))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_every_row_is_held_out_once_with_the_classes_spread_evenly(rng):
    y = np.repeat([0, 1, 2], [162, 32, 8])
    found = folds(rng.normal(size=(202, 2)), y, n_classes=3)
    assert sorted(np.concatenate([held for _, held in found])) == list(range(202))
    for train, held in found:
        assert sorted([*train, *held]) == list(range(202))
        assert np.bincount(y[held])[1:].tolist() == [8, 2]


def test_distinct_quantities_are_spread_evenly_and_follow_the_seed(rng):
    x, y = rng.normal(size=(400, 2)), np.arange(400)
    first, again, other = (folds(x, y, seed)[0][1] for seed in (0, 0, 1))
    assert first.tolist() == again.tolist() and len({*first} & {*other}) < 50
    assert np.histogram(first, 4, (0, 400))[0].tolist() == [25] * 4


@pytest.mark.parametrize("seed", range(5))
def test_no_fold_takes_all_rows_of_a_class(rng, seed):
    y = np.r_[np.zeros(40), np.arange(1, 21).repeat(2), 21]
    for train, _ in folds(rng.normal(size=(81, 2)), y, seed, n_classes=22):
        assert len(set(y[train])) == 22


def test_identical_rows_share_a_fold_whatever_their_labels(rng):
    which = rng.integers(100, size=400)
    x = np.where(rng.random((100, 5)) < 0.1, np.nan, rng.normal(size=(100, 5)))[which]
    for train, held in folds(x, rng.normal(size=400)):
        assert len(train) + len(held) == 400 and not {*which[train]} & {*which[held]}


def n_different(x, y):
    return len(set(find_duplicates(np.float32(x), np.float32(y)[:, None]).copies))


def test_rows_that_must_be_expected_to_repeat_are_no_copies(rng):
    shop = rng.integers(40, size=600)
    assert n_different(np.c_[shop, shop // 2, 100 + shop], rng.random(600) < shop / 40) == 600
    amounts = np.r_[np.zeros(300), rng.normal(size=300)]
    assert n_different(np.c_[amounts, amounts > 0], rng.integers(2, size=600)) == 600


@pytest.mark.parametrize(("n_values", "n_columns"), [(10**6, 1), (2, 7), (10, 2), (9, 8)])
def test_a_table_that_is_a_shorter_one_repeated_has_copies(rng, n_values, n_columns):
    x, y = rng.integers(n_values, size=(150, n_columns)), rng.integers(2, size=150)
    assert n_different(np.tile(x, (10, 1)), np.tile(y, 10)) <= 150


def test_rare_classes_in_most_groups_leave_the_rest_of_those_groups_to_judge(rng):
    y, groups = np.r_[2:9, rng.integers(2, size=293)], np.arange(300) % 10
    for train, held in folds(rng.normal(size=(300, 2)), y, n_classes=9, groups=groups):
        assert len(set(y[train])) == 9 and not {*groups[train[7:]]} & {*groups[held]}


def test_groups_of_any_size_stay_whole_and_join_where_they_share_a_row(rng):
    groups = np.repeat(np.arange(30), np.arange(1, 31))
    x = rng.normal(size=(len(groups), 3))
    x[-1] = x[100]
    units = np.where(groups == 29, groups[100], groups)
    found = folds(x, rng.normal(size=len(x)), groups=groups)
    assert len({len(held) for _, held in found}) > 1
    for train, held in found:
        assert len(train) + len(held) == len(x) and not {*units[train]} & {*units[held]}


def test_a_row_that_all_groups_share_chains_none_and_judges_nothing(rng):
    x, groups = rng.normal(size=(400, 6)), np.arange(400) // 10
    x[::10] = x[0]
    for train, held in folds(x, rng.normal(size=400), groups=groups):
        assert len(held) == 90 and (held % 10).all() and not {*groups[train]} & {*groups[held]}


def test_the_latest_fifth_judges_and_no_time_is_on_both_sides(rng):
    times = rng.permutation(np.arange(400) // 7)
    found = folds(rng.normal(size=(400, 2)), rng.normal(size=400), times=times)
    assert sum(len(held) for _, held in found) == pytest.approx(80, abs=4)
    assert all(times[train].max() < times[held].min() for train, held in found)


@pytest.mark.parametrize("relation", [None, "groups", "times"])
@pytest.mark.parametrize("column_count", [1, 6])
@pytest.mark.parametrize("is_skewed", [False, True])
def test_resampled_rows_are_never_on_both_sides(rng, relation, column_count, is_skewed):
    indices = rng.zipf(1.3, 1500) % 100 if is_skewed else rng.integers(100, size=1500)
    x, y = rng.normal(size=(100, column_count)), rng.integers(2, size=100)
    relations = {relation: np.arange(1500) // 50} if relation else {}
    for train, held in folds(x[indices], y[indices], n_classes=2, **relations):
        assert len(held) and not {*indices[train]} & {*indices[held]}


def test_resampled_observations_of_repeating_features_are_never_on_both_sides(rng):
    x, y, indices = (
        rng.integers(30, size=(150, 1)),
        rng.normal(size=150),
        rng.integers(150, size=1500),
    )
    for train, held in folds(x[indices], y[indices]):
        assert not {*indices[train]} & {*indices[held]} and {*x[indices[held], 0]} & {
            *x[indices[train], 0]
        }


@pytest.mark.parametrize("sizes", [[396, 1, 1, 1, 1], [240, 40, 40, 40, 40], [190, 190, *[2] * 10]])
@pytest.mark.parametrize("seed", range(6))
def test_large_groups_leave_each_fold_half_of_the_rows_to_train_on(rng, sizes, seed):
    groups = np.arange(len(sizes)).repeat(sizes)
    for train, held in folds(rng.normal(size=(400, 2)), rng.normal(size=400), seed, groups=groups):
        assert len(train) >= 200 and {*groups[train]} & {*groups[held]} <= {0}
