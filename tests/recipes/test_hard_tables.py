"""The kinds of table on which a plain network goes wrong."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale

import tabaug
from tabaug import TabAugClassifier, TabAugEncoder, TabAugRegressor, methods
from tabaug.layout import Layout
from tabaug.messages import TabAugWarning
from tabaug.methods.corruption import Corruption
from tabaug.recipes.default import prepare
from tabaug.tables.targets import Quantity
from tests.texts import reviews

SMALL = {
    "d_model": 32,
    "n_layers": 2,
    "pretrain_epochs": 2,
    "finetune_epochs": 20,
    "random_state": 0,
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_survives(model, X, tmp_path):
    """A file, a pickle, and a row on its own."""
    model.save(tmp_path / "model")
    answer = "predict_proba" if hasattr(model, "classes_") else "predict"
    expected = getattr(model, answer)(X)
    for copy in tabaug.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(getattr(copy, answer)(X), expected)
    np.testing.assert_allclose(getattr(model, answer)(X[3:4]), expected[3:4], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("with_encoder", [False, True])
def test_a_text_is_read_and_scored_as_one_column(rng, tmp_path, with_encoder):
    texts, y = reviews(1500)
    X = pd.DataFrame({"noise": rng.normal(size=1500), "review": texts})
    encoder = TabAugEncoder(**SMALL).fit(X[:1000]) if with_encoder else None
    model = TabAugClassifier(**SMALL, encoder=encoder).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.93
    assert model.feature_importances_[1] > 20 * abs(model.feature_importances_[0])
    assert_survives(model, X[1000:], tmp_path)
    again = TabAugRegressor(**SMALL, encoder=model).fit(X[:500], X["noise"][:500])
    assert again.score(X[500:], X["noise"][500:]) > 0.9


@pytest.mark.parametrize("method", methods.BY_NAME)
def test_every_method_takes_a_text(rng, method):
    X = pd.DataFrame({"a": rng.normal(size=64), "b": rng.normal(size=64), "text": reviews(64)[0]})
    encoder = TabAugEncoder(method=method, d_model=16, n_layers=1, pretrain_epochs=1).fit(X)
    assert np.isfinite(encoder.transform(X)).all()
    assert encoder.corruption_rates_ is None or encoder.corruption_rates_.shape == (3,)


@pytest.mark.parametrize("mode", ["shuffle", "cutmix", "mask"])
def test_the_numbers_of_a_text_and_its_statistic_move_together(mode):
    corrupt = Corruption(Layout(5, texts=(3,), statistics=(2,)))
    x = torch.arange(1.0, 201)[:, None].repeat(1, 6)
    view, mask = corrupt(x, ratio=0.34, mode=mode, fill=-5)
    assert (view[:, 2:] == view[:, 2:3]).all() and torch.equal(mask, view != x)
    assert (mask[:, :3].sum(1) == 1).all() and (view[mask] == -5).all() == (mode == "mask")


def identifiers(rng, n_rows):
    X = pd.DataFrame({"who": rng.zipf(1.3, n_rows) % 900, "what": rng.zipf(1.3, n_rows) % 700})
    return X.astype("category"), (X["who"] * 700 + X["what"]).to_numpy()


def test_a_pair_of_columns_with_many_levels_carries_signal(rng, tmp_path, monkeypatch):
    X, pairs = identifiers(rng, 6000)
    X, pairs = X.iloc[rows := rng.integers(1500, size=6000)], pairs[rows]
    y = rng.random(6000) < np.where(rng.random(900 * 700) < 0.5, 0.2, 0.8)[pairs]

    def error():
        model = TabAugClassifier(**SMALL).fit(X[:4000], y[:4000])
        assert_survives(model, X[4000:], tmp_path)
        return 1 - roc_auc_score(y[4000:], model.predict_proba(X[4000:])[:, 1])

    informed = error()
    monkeypatch.setattr(prepare, "with_statistics", lambda problem, *_: [problem])
    assert informed < 0.95 * error()


def test_statistics_of_random_labels_claim_no_skill(rng):
    X = identifiers(rng, 1000)[0].assign(text=reviews(1000)[0])
    models = [TabAugClassifier(**SMALL).fit(X, rng.integers(2, size=1000)) for _ in range(4)]
    assert len(models[0].schema_.statistics) == 4
    assert np.mean([model.validation_score_ for model in models]) < 0.54


def test_no_held_out_label_reaches_a_statistic(rng, monkeypatch):
    X, y = identifiers(rng, 600)[0].assign(text=reviews(600)[0]), rng.normal(size=600)
    learn, seen = prepare.with_statistics, []

    def twice(problem, folds, *arguments):
        train = folds()
        is_held = torch.cat(train).bincount() < len(train)
        other = problem.labelled._replace(y=problem.labelled.y + 9 * is_held[:, None])
        for own in problem, replace(problem, labelled=other):
            seen.extend(learn(own, lambda: train, *arguments))
        return seen[:1]

    monkeypatch.setattr(prepare, "with_statistics", twice)
    TabAugRegressor(**SMALL | {"finetune_epochs": 0}).fit(X, y)
    assert seen[0].layout.statistics and torch.equal(seen[0].labelled.x, seen[1].labelled.x)


def test_a_level_that_no_labelled_row_has_is_read_as_unknown(rng):
    X = pd.DataFrame({"a": rng.normal(size=400), "shop": [*"abc"] * 100 + ["d"] * 100})
    model = TabAugClassifier(**SMALL).fit(X[:300], X["shop"][:300] == "a", X_unlabeled=X[300:])
    found = model.predict_proba(pd.DataFrame({"a": 0.0, "shop": ["d", "never seen"]}))
    np.testing.assert_array_equal(found[0], found[1])


def test_a_skewed_target_is_never_negative_and_close_for_small_values(rng, tmp_path):
    X = rng.normal(size=(1200, 3))
    Y = np.c_[np.exp(1.4 * X[:, 0] + 0.2 * rng.normal(size=1200)), 50 * np.exp(X[:, 1]), X[:, 2]]
    model = TabAugRegressor(**SMALL | {"finetune_epochs": 60}).fit(X[:600], Y[:600])
    found = model.predict(X[600:])
    assert (found[:, :2] >= 0).all() and (found[:, 2] < 0).any()
    assert np.median(abs(found[:, :2] / Y[600:, :2] - 1), axis=0).max() < 0.25
    assert_survives(model, X[600:], tmp_path)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("method", ["auto", "scarf"])
def test_a_target_of_one_sign_keeps_it(rng, sign, method):
    X = rng.normal(size=(300, 2))
    model = TabAugRegressor(**SMALL, method=method).fit(X, sign * X[:, 0].clip(min=0))
    assert (sign * model.predict(3 * X)).min() == 0


@pytest.mark.parametrize("wild", [[999_999], [-1e30, 1e30, 5e4]])
def test_wild_targets_are_named_and_harm_no_other_row(rng, wild):
    X = rng.uniform(0, 10, (400, 3))
    y = np.r_[wild, X[len(wild) :, 0]]
    with pytest.warns(TabAugWarning, match="far beyond all its other values"):
        model = TabAugRegressor(**SMALL).fit(X, y)
    assert np.median(abs(model.predict(X) - y)) < 0.5


@pytest.mark.parametrize("given", ["dates", "times", "numbers"])
def test_a_trend_goes_on_past_the_last_date(rng, tmp_path, given):
    day = np.arange(1200)
    when = day if given == "numbers" else pd.Timestamp("2020") + pd.to_timedelta(day, "D")
    X = pd.DataFrame({"when": when, "price": rng.normal(size=1200)})
    y = 500 - 0.05 * day - 4 * X["price"] + rng.normal(size=1200)
    times = None if given == "dates" else X["when"][:900]
    model = TabAugRegressor(**SMALL).fit(X[:900], y[:900], times=times)
    assert root_mean_squared_error(y[900:], model.predict(X[900:])) < 1.5
    assert model.validation_score_ < 1.6 and model.baseline_score_ > 10
    assert model.feature_importances_.min() > 0.03
    assert_survives(model, X[900:], tmp_path)


@pytest.mark.parametrize("n_days", [330, 1000])
def test_a_season_or_a_step_is_no_trend(rng, n_days):
    day = np.arange(n_days)
    X = pd.DataFrame({"date": pd.Timestamp("2020") + pd.to_timedelta(day, "D")})
    for y in np.sin(day * 2 * np.pi / 365.25), day > n_days / 2:
        model = TabAugRegressor(**SMALL | {"finetune_epochs": 0})
        assert not model.fit(X, y + 0.1 * rng.normal(size=n_days)).schema_.statistics


@pytest.mark.parametrize("factor, offset", [(1e5, 0), (1e-5, 0), (1, 50)])
def test_unlabelled_rows_of_another_population_change_nothing(rng, factor, offset):
    X, others = rng.normal(size=(200, 4)), factor * rng.normal(size=(3000, 4)) + offset
    model = TabAugClassifier(**SMALL)
    alone = model.fit(X, X[:, 0] > 0).predict_proba(X)
    with pytest.warns(TabAugWarning, match="unlabelled rows are left out"):
        model.fit(X, X[:, 0] > 0, X_unlabeled=others)
    np.testing.assert_allclose(model.predict_proba(X), alone, atol=1e-5)


def test_one_shifted_column_is_scaled_by_the_labelled_rows_and_the_others_still_teach(rng):
    X, others = rng.normal(size=(200, 4)), rng.normal(size=(3000, 4)) * [1e5, 1, 1, 1]
    model = TabAugClassifier(**SMALL).fit(X, X[:, 0] > 0, X_unlabeled=others)
    assert model.history_["rows"][0] == 3200 and model.schema_.transform(X)[:, 0].std() > 0.8


def test_embeddings_find_like_rows_better_than_the_columns_do():
    X, y = load_digits(return_X_y=True)

    def precision(points):
        return (
            y[NearestNeighbors(n_neighbors=10).fit(points).kneighbors()[1]] == y[:, None]
        ).mean()

    assert precision(TabAugEncoder(random_state=0).fit_transform(X)) > precision(scale(X)) + 0.01


def test_the_time_between_two_dates_is_no_trend(rng):
    start, stay = rng.uniform(0, 700, 600), rng.uniform(0, 60, 600)
    X = pd.DataFrame({"in": start, "out": start + stay}).apply(pd.to_datetime, unit="D")
    model = TabAugRegressor(**SMALL | {"finetune_epochs": 0}).fit(X, stay + rng.normal(size=600))
    assert not model.schema_.statistics


def test_a_trend_stops_short_of_a_placeholder_date(rng):
    X = pd.DataFrame({"date": pd.date_range("2020", periods=400, unit="s")})
    model = TabAugRegressor(**SMALL).fit(X, np.arange(400) + rng.normal(size=400))
    odd = pd.DataFrame({"date": np.array(["1900-01-01", "9999-12-31", "NaT"], "M8[s]")})
    assert model.schema_.statistics and model.predict(odd[:2]) == pytest.approx([200] * 2, abs=50)


def test_a_wild_target_caps_no_ordinary_one_and_a_rare_kind_of_row_is_not_wild(rng):
    y = rng.uniform(0, 10, 500)
    with pytest.warns(TabAugWarning):
        target = Quantity.fit(np.r_[y, 1e6])
    assert target.decode(target.encode([30, 1e6])) == pytest.approx([30, y.max()])
    assert Quantity.fit(np.r_[y, [1000] * 5]).caps == (None, None)
