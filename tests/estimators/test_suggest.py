import numpy as np
import pytest
import torch

from tabaug import TabAugClassifier, TabAugEncoder, TabAugRegressor
from tabaug.estimators.suggest import suggested


@pytest.mark.parametrize("method", ["auto", "scarf"])
def test_a_classifier_asks_about_its_boundary(method, small):
    X, pool = np.random.default_rng(0).normal(size=(2, 2000, 2))
    model = TabAugClassifier(**small | {"method": method}).fit(X[:300], X[:300, 0] > 0)
    rows = model.suggest_labels(pool, 10)
    assert abs(pool[rows, 0]).mean() < 0.25 and np.ptp(pool[rows, 1]) > 1.5
    np.testing.assert_array_equal(rows, model.suggest_labels(pool, 10))


def test_a_regressor_asks_where_the_target_is_hard_to_learn():
    X = np.random.default_rng(0).uniform(-2, 2, (3000, 2))
    y = np.where(X[:, 0] > 1, 3 * np.sin(4 * X[:, 1]), 0) + X[:, 0]
    model = TabAugRegressor(d_model=32, pretrain_epochs=2, random_state=0).fit(X[:300], y[:300])
    assert (X[model.suggest_labels(X, 10), 0] > 0.8).mean() >= 0.8


def test_an_encoder_takes_a_row_from_each_cluster_from_the_largest_down(small):
    rng = np.random.default_rng(0)
    cluster = rng.permutation(np.repeat(range(4), [400, 200, 60, 10]))
    X = 5 * np.eye(4)[cluster]
    rows = TabAugEncoder(**small).fit(X).suggest_labels(X + 1e-3 * rng.normal(size=X.shape), 4)
    assert cluster[rows].tolist() == [0, 1, 2, 3]


def test_near_copies_are_passed_over_and_copies_come_last():
    torch.manual_seed(0)
    x, doubts = torch.randn(40, 5).repeat(20, 1), np.tile(np.linspace(1, 0.5, 40), 20)
    near = suggested(x + 1e-3 * torch.randn_like(x), doubts, lambda rows: rows, 20, 0)
    assert len(set(near % 40)) == 20
    every = suggested(x, doubts, lambda rows: rows, 800, 0)
    assert sorted(every) == [*range(800)] and len(set(every[:40] % 40)) == 40


def test_a_wrong_number_is_refused(table, small):
    model = TabAugRegressor(**small).fit(table, np.c_[table.signal, table.noise])
    assert sorted(model.suggest_labels(table[:3], 3)) == [0, 1, 2]
    for n, cause in (241, "only 240 rows"), (0, "from 1"), (2.5, "whole number"):
        with pytest.raises(ValueError, match=cause):
            model.suggest_labels(table, n)
