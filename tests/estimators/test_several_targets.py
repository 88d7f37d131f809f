import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.metrics import r2_score

import tabaug
from tabaug import TabAugClassifier, TabAugRegressor
from tabaug.settings import METHODS

SMALL = {"d_model": 16, "n_layers": 1, "pretrain_epochs": 1, "finetune_epochs": 15}
SMALL |= {"learning_rate": 0.01, "precision": "fp32", "random_state": 0}
X = np.random.default_rng(0).normal(size=(300, 4))
LABELS = pd.DataFrame(
    {"up": X[:, 0] > 0, "size": np.array(list("sml"))[np.digitize(X[:, 1], [-0.5, 0.5])]}
)


@pytest.mark.parametrize("method", METHODS)
def test_quantities_on_different_scales(method):
    Y = np.c_[1e6 * X[:, 0], 5 + 1e-3 * X[:, 1]]
    model = TabAugRegressor(**SMALL, method=method).fit(X[:250], Y[:250])
    assert r2_score(Y[250:], model.predict(X[250:]), multioutput="raw_values").min() > 0.7
    assert model.target_baselines_ == pytest.approx(Y.std(0), rel=0.3)
    assert (model.target_scores_ < model.target_baselines_).all()


@pytest.mark.parametrize("method", ["auto", "scarf"])
def test_labels_follow_scikit_learns_conventions_and_are_saved(method, tmp_path):
    weights = [{True: 1.5}, {"m": 1.2}]
    TabAugClassifier(**SMALL, method=method, class_weight=weights).fit(X, LABELS).save(
        tmp_path / "m"
    )
    model = tabaug.load(tmp_path / "m")
    assert [own.tolist() for own in model.classes_] == [[False, True], ["l", "m", "s"]]
    assert [own.shape for own in model.predict_proba(X)] == [(300, 2), (300, 3)]
    assert ((model.predict(X) == LABELS).mean() > 0.85).all()
    assert (model.n_outputs_, model.class_weight) == (2, weights)
    assert model.validation_score_ == model.target_scores_.mean()


def test_a_sparse_indicator_matrix_and_balanced_weights():
    Y = (X[:, :3] > 0.8).astype(int)
    model = TabAugClassifier(**SMALL, class_weight="balanced").fit(X, sparse.csr_array(Y))
    assert model.predict(X).dtype == Y.dtype and model.score(X, Y) > 0.7


def test_each_target_has_its_own_calibration():
    Y = np.c_[X[:, 0], np.random.default_rng(1).normal(size=300)]
    signal, noise = TabAugRegressor(**SMALL).fit(X, Y).network_.calibration
    assert signal != noise and signal == pytest.approx(1, abs=0.3)


def test_validation_targets_are_matched_by_name():
    model = TabAugClassifier(**SMALL).fit(X, LABELS, X_val=X, y_val=LABELS[["size", "up"]])
    assert model.target_scores_ == pytest.approx((model.predict(X) == LABELS).mean())


@pytest.mark.parametrize("cls", [TabAugClassifier, TabAugRegressor])
def test_a_target_of_one_value_is_named(cls):
    with pytest.raises(ValueError, match=r"Column 'same': .*(one class|every row)"):
        cls(**SMALL).fit(X, pd.DataFrame({"up": X[:, 0] > 0, "same": 1}))


def mask_alternate_rows(frame):
    """Return `frame` with the first target in even rows only, and the second in odd rows only."""
    return frame.astype(object).mask(np.arange(len(frame))[:, None] % 2 != [0, 1], None)


@pytest.mark.parametrize("method", ["auto", "scarf"])
def test_regressor_uses_each_row_that_has_a_target(method, tmp_path):
    complete = pd.DataFrame({"width": 5 * X[:, 0], "height": 100 + X[:, 1]})
    y = mask_alternate_rows(complete)
    TabAugRegressor(**SMALL, method=method, missing_labels=[None]).fit(X, y).save(tmp_path / "m")
    model = tabaug.load(tmp_path / "m")
    predictions, scores = model.predict(X), model.evaluate(X, y[["height", "width"]])
    assert r2_score(complete, predictions, multioutput="raw_values").min() > 0.85
    assert scores["r2_height"] == pytest.approx(
        r2_score(complete.height[1::2], predictions[1::2, 1])
    )
    assert model.score(X, y) == pytest.approx(scores["r2"])
    assert model.validation_scores_["rmse"] == pytest.approx(model.validation_score_, rel=1e-4)
    assert np.isnan(model.evaluate(X[::2], y[::2])["rmse_height"])
    lower, upper = model.predict_interval(X, 0.8).transpose(2, 0, 1)
    assert ((lower <= complete) & (complete <= upper)).mean().min() > 0.65


@pytest.mark.parametrize("method", ["auto", "scarf"])
def test_classifier_uses_each_row_that_has_a_target(method):
    y = mask_alternate_rows(LABELS)
    model = TabAugClassifier(**SMALL, method=method, missing_labels=[None], class_weight="balanced")
    is_correct = (model.fit(X, y, X_val=X[:99], y_val=y[:99]).predict(X) == LABELS).to_numpy()
    assert is_correct.mean(0).min() > 0.8 and np.isfinite(model.target_scores_).all()
    assert model.score(X, y) == pytest.approx(is_correct[y.notna()].mean())


def test_arrow_targets_are_matched_by_name():
    y = pa.table({"width": X[:, 0], "height": pa.array(X[:, 1], mask=X[:, 2] > 0)})
    model = TabAugRegressor(**SMALL, method=None, missing_labels=[None]).fit(X, y)
    swapped = y.select(["height", "width"])
    assert [target.name for target in model.targets_] == y.column_names
    assert model.evaluate(X, swapped) == model.evaluate(X, y) and model.score(X, swapped) > 0.8


@pytest.mark.parametrize(
    ("estimator", "y", "placeholder"),
    [
        (TabAugRegressor(**SMALL, method=None), X[:, 0], 999_999),
        (TabAugRegressor(**SMALL, method=None), X[:, 0], np.nan),
        (TabAugClassifier(**SMALL, method=None, class_weight="balanced"), LABELS["size"], "NA"),
    ],
)
def test_row_of_weight_zero_is_equivalent_to_an_unlabeled_row(estimator, y, placeholder):
    weights = np.arange(300) < 200
    y = np.where(weights, y, placeholder)
    predictions = estimator.fit(X, y, sample_weight=weights).predict(X)
    assert estimator.evaluate(X, y, weights) == estimator.evaluate(X[:200], y[:200])
    estimator.set_params(missing_labels=[None]).fit(X, np.where(weights, y, None))
    np.testing.assert_array_equal(estimator.predict(X), predictions)
