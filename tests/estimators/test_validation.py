"""Scores that can be trusted."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error as rmse

from tabaug import TabAugClassifier, TabAugRegressor
from tabaug.messages import TabAugWarning
from tabaug.training.run import Run
from tests.fixtures.make import interrupt

SMALL = {"d_model": 32, "n_layers": 2, "pretrain_epochs": 1, "finetune_epochs": 30}
SMALL |= {"learning_rate": 0.01, "precision": "fp32", "random_state": 0}
both_recipes = pytest.mark.parametrize("method", ["auto", "scarf"])


def patients(seed):
    """Rows that tell their patient, whose target nothing else tells."""
    rng = np.random.default_rng(seed)
    who = rng.integers(60, size=480)
    X = rng.normal(size=(60, 6))[who] + 0.01 * rng.normal(size=(480, 6))
    return X, rng.normal(size=60)[who], np.char.add("p", who.astype(str))


@both_recipes
def test_with_groups_the_score_is_that_of_new_groups(method):
    (X, y, who), (X_new, y_new, _) = patients(0), patients(1)
    model = TabAugRegressor(**SMALL, method=method)
    assert model.fit(X, y).validation_score_ < 0.3 * rmse(y_new, model.predict(X_new))
    assert model.fit(X, y, groups=who).validation_score_ > 0.6 * rmse(y_new, model.predict(X_new))


@both_recipes
def test_repeated_rows_do_not_flatter_it(method):
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(200, 8)), (3, 1)), np.tile(rng.integers(2, size=200), 3)
    assert TabAugClassifier(**SMALL, method=method).fit(X, y).validation_score_ < 0.65


@both_recipes
def test_a_table_of_few_different_rows_is_learned_whole(method):
    X = np.random.default_rng(0).integers(2, size=(300, 2))
    model = TabAugClassifier(**SMALL, method=method).fit(X, X[:, 0] ^ X[:, 1])
    assert model.validation_score_ == model.score(X, X[:, 0] ^ X[:, 1]) == 1


@both_recipes
@pytest.mark.parametrize("is_balanced", [False, True])
def test_each_of_a_few_shops_is_learned(method, is_balanced):
    rng = np.random.default_rng(0)
    shop = np.arange(600) % 30 if is_balanced else rng.integers(30, size=600)
    X, y = pd.DataFrame({"shop": shop, "town": shop // 2}), rng.integers(2, size=30)[shop]
    assert TabAugClassifier(**SMALL, method=method, categorical=[0, 1]).fit(X, y).score(X, y) == 1


def changing_market():
    """A product that is sold only in the last tenth of the days, at a higher price."""
    rng = np.random.default_rng(0)
    day = rng.permutation(500)
    X = pd.DataFrame(
        {"size": rng.normal(size=500), "new": (day >= 450) * rng.integers(2, size=500)}
    )
    dates = (pd.Timestamp("2024") + pd.to_timedelta(day, "D")).strftime("%d/%m/%Y")
    return X, X["size"] + 3 * X["new"], dates


@both_recipes
def test_the_latest_rows_judge_and_are_then_learned(method):
    X, y, dates = changing_market()
    model = TabAugRegressor(**SMALL, method=method).fit(X, y, times=dates)
    assert (
        model.validation_score_ > 1
        and rmse(y[X["new"] == 1], model.predict(X[X["new"] == 1])) < 0.7
    )
    assert model.history_.groupby("stage")["rows"].max()["backtest-finetune"] == 400


@both_recipes
def test_a_fit_with_times_resumes(method, tmp_path):
    X, y, dates = changing_market()
    model = TabAugRegressor(**SMALL | {"finetune_epochs": 3}, method=method)
    expected = model.fit(X, y, times=dates).predict(X)
    interrupt(model.set_params(checkpoint_dir=tmp_path), X, y, ("finetune", 0, 2), times=dates)
    with pytest.raises(ValueError, match="other data"):
        model.fit(X, y, times=dates[::-1])
    np.testing.assert_array_equal(model.fit(X, y, times=dates).predict(X), expected)


def test_only_labelled_rows_need_a_group():
    X, y, who = patients(0)
    model = TabAugRegressor(**SMALL | {"finetune_epochs": 1}, missing_labels=[None])
    model.fit(X, [None, *y[1:]], groups=[None, *who[1:]])
    assert np.isfinite(model.validation_score_)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"groups": range(39)}, "X and groups have different lengths: 40 and 39"),
        ({"groups": "who"}, "groups must have one value for each row"),
        ({"groups": np.arange(40) % 3}, "3 groups, and the 4 folds need one each"),
        ({"groups": [None, *range(39)]}, "group is missing in 1 of"),
        ({"times": np.zeros(40)}, "same time"),
        ({"times": ["early", "late"] * 20}, "must be dates or numbers"),
        ({"times": [np.nan, *range(39)]}, "time is missing in 1 of"),
        ({"times": range(40), "groups": range(40)}, "groups and times each say"),
    ],
)
def test_refused_before_training(monkeypatch, given, message):
    monkeypatch.setattr(Run, "train", lambda *args: pytest.fail("it began to train"))
    X = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.raises(ValueError, match=message):
        TabAugRegressor().fit(X, X[:, 0], **given)


@both_recipes
def test_lookup_table_is_scored_on_new_categories_but_learned_whole(method):
    rng = np.random.default_rng(0)
    shop = rng.integers(100, size=1200)
    X, y = pd.DataFrame({"shop": shop}, dtype="category"), rng.integers(2, size=100)[shop]
    model = TabAugClassifier(**SMALL | {"finetune_epochs": 10}, method=method).fit(X, y)
    assert model.validation_score_ < 0.75 and model.score(X, y) > 0.98


def test_dominant_group_is_trained_on_but_not_scored():
    X = np.random.default_rng(0).normal(size=(400, 2))
    groups = np.maximum(0, np.arange(400) - 393)
    y = X[:, 0] + 2 * (groups > 0)
    with pytest.warns(TabAugWarning, match="394 of the 400 .* rest on 6 rows from 6 of the other"):
        model = TabAugRegressor(**SMALL | {"finetune_epochs": 10}).fit(X, y, groups=groups)
    assert rmse(y[:394], model.predict(X[:394])) < 0.3 and model.validation_score_ > 1.5
    assert len(model.outcomes()[0].y) == 6


def test_named_method_scores_random_labels_at_chance_on_a_small_holdout():
    """Scored at the epoch that they select, the six held-out rows give about 0.6."""
    scores = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        model = TabAugClassifier(**SMALL | {"finetune_epochs": 12}, method=None, backbone="mlp")
        model.set_params(random_state=seed).fit(rng.normal(size=(30, 8)), np.arange(30) % 2)
        scores.append(model.validation_score_)
    assert np.mean(scores) < 0.55
