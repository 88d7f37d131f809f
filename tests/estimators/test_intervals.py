import numpy as np
import pandas as pd
import pytest

import tabaug
from tabaug import TabAugRegressor
from tabaug.estimators.intervals import Intervals
from tabaug.layout import Layout


def noisy(n, seed):
    """The noise grows with the mean, and with a column that says nothing of the mean."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (n, 3))
    return X, 10 * X[:, 0] + (0.2 + X[:, 0]) * np.where(X[:, 1] > 0.5, 3, 1) * rng.normal(size=n)


@pytest.mark.parametrize("method", ["auto", None])
def test_intervals_cover_each_kind_of_row_and_are_saved(method, tmp_path):
    model = TabAugRegressor(method=method, d_model=16, pretrain_epochs=1, random_state=0)
    model.set_params(finetune_epochs=8, learning_rate=0.01).fit(*noisy(6000, 0)).save(
        tmp_path / "m"
    )
    X, y = noisy(4000, 1)
    low, high = (bounds := tabaug.load(tmp_path / "m").predict_interval(X)).T
    np.testing.assert_array_equal(bounds, model.predict_interval(X, coverage=0.9))
    covered, is_loud, is_large = (low <= y) & (y <= high), X[:, 1] > 0.5, X[:, 0] > 0.5
    for rows in is_loud, ~is_loud, is_large, ~is_large:
        assert 0.82 < covered[rows].mean() < 0.97
    assert (high - low)[is_loud].mean() > 1.8 * (high - low)[~is_loud].mean()
    assert (np.ptp(model.predict_interval(X, 0.5), axis=1) < high - low).all()


def test_errors_that_go_by_group_are_not_learned_as_a_pattern():
    rng, layout, covered = np.random.default_rng(0), Layout(20), []

    def rows():
        units = rng.permutation(1200) // 40
        y = rng.lognormal(size=30)[units] * rng.normal(size=1200)
        return rng.normal(size=(30, 20))[units], rng.normal(size=1200), y, units

    for _ in range(12):
        (x, at, y, units), (new, new_at, new_y, _) = rows(), rows()
        half = Intervals.fit(x, at, at + y, units, layout).half_widths(new, new_at, 0.9)
        covered.append((abs(new_y) <= half).mean())
    assert np.mean(covered) > 0.85


def test_several_targets_keep_their_signs_and_their_predictions(table, small):
    Y = np.c_[table.signal.clip(lower=0), table.noise]
    model = TabAugRegressor(**small).fit(table, Y)
    found = model.predict_interval(table, with_prediction=True)
    np.testing.assert_array_equal(found[..., 0], model.predict(table))
    np.testing.assert_array_equal(found[..., 1:], model.predict_interval(table))
    assert found[:, 0].min() == 0 and (found[..., 1] <= found[..., 2]).all()


def test_what_cannot_be_promised_is_refused(table, small):
    model = TabAugRegressor(**small).fit(table, table.signal)
    for coverage in 0, 1, 90, np.nan, "0.9":
        with pytest.raises(ValueError, match="between 0 and 1"):
            model.predict_interval(table, coverage)
    with pytest.raises(ValueError, match="takes 99 held-out rows, and the fit had 48"):
        model.predict_interval(table, 0.99)
    with pytest.raises(ValueError, match="too few different rows"):
        model.fit([[0], [1]], [0, 1]).predict_interval([[0]])


def test_each_group_has_the_same_weight_in_the_quantile():
    group_ids = np.r_[np.zeros(991, int), 1:10]
    errors = np.r_[np.full(991, 0.1), 1:10]
    intervals = Intervals(np.empty((0, 3)), np.empty(0), np.zeros(1000), errors, group_ids)
    assert intervals.half_widths(np.zeros((1, 1)), np.zeros(1), 0.8).tolist() == [8]
    with pytest.raises(ValueError, match="takes 19 held-out groups, and the fit had 10"):
        intervals.half_widths(np.zeros((1, 1)), np.zeros(1), 0.95)


@pytest.mark.parametrize("method", ["auto", None])
def test_intervals_cover_rare_categories(method):
    rng = np.random.default_rng(0)
    shop = np.where(rng.random(6000) < 0.4, rng.integers(5, 305, 6000), rng.integers(5, size=6000))
    X = pd.DataFrame({"shop": pd.Categorical(shop), "x": rng.normal(size=6000)})
    y = X.x + 3 * rng.normal(size=305)[shop] + 0.3 * rng.normal(size=6000)
    model = TabAugRegressor(method=method, d_model=16, pretrain_epochs=1, random_state=0)
    model.set_params(finetune_epochs=15, learning_rate=0.01).fit(X[:1500], y[:1500])
    lower, upper = model.predict_interval(X[1500:]).T
    assert 0.86 < y[1500:].between(lower, upper).mean() < 0.97


def test_stored_category_means_are_as_accurate_as_the_held_out_ones():
    """They come from more rows. Shrunk less than in training, they would cover about 80%."""
    rng = np.random.default_rng(3)
    shop = rng.integers(200, size=5000)
    X = pd.DataFrame({"shop": pd.Categorical(shop), "x": rng.normal(size=5000)})
    y = 3 * rng.normal(size=200)[shop] + 0.3 * rng.normal(size=5000)
    model = TabAugRegressor(d_model=16, pretrain_epochs=0, finetune_epochs=10, random_state=0)
    lower, upper = (
        model.set_params(learning_rate=0.01).fit(X[:1200], y[:1200]).predict_interval(X[1200:]).T
    )
    assert ((lower <= y[1200:]) & (y[1200:] <= upper)).mean() > 0.87
