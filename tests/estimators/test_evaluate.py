import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import tabaug
from tabaug import TabAugClassifier, TabAugRegressor


def test_two_classes_are_scored_as_scikit_learn_does(table, labels, small):
    model = TabAugClassifier(**small).fit(table[:160], labels[:160])
    X, y, weight = table[160:], labels[160:], np.arange(80.0)
    chances, share = model.predict_proba(X), np.average(y == "stays", weights=weight)
    given = {"sample_weight": weight}
    assert model.evaluate(X, y, weight) == pytest.approx(
        {
            "accuracy": model.score(X, y, weight),
            "auc": metrics.roc_auc_score(y, chances[:, 1], **given),
            "average_precision": metrics.average_precision_score(
                y == "stays", chances[:, 1], **given
            ),
            "log_loss": metrics.log_loss(y, chances, **given),
            "baseline_accuracy": share,
            "baseline_auc": 0.5,
            "baseline_average_precision": share,
            "baseline_log_loss": -share * np.log(share) - (1 - share) * np.log(1 - share),
        },
        abs=1e-5,
    )
    other = model.evaluate(X, y, pos_label="leaves")["average_precision"]
    assert other == pytest.approx(metrics.average_precision_score(y == "leaves", chances[:, 0]))


def test_more_classes_take_the_mean_over_those_present(table, small):
    y = np.digitize(table.signal + table.noise / 2, [-0.5, 0.5])
    model = TabAugClassifier(**small).fit(table, y)
    expected = metrics.roc_auc_score(y, model.predict_proba(table), multi_class="ovr")
    assert model.evaluate(table, y)["auc"] == pytest.approx(expected)
    assert 0.5 < model.evaluate(table[y > 0], y[y > 0])["auc"] <= 1
    alone = model.evaluate(table[y == 0], y[y == 0])
    assert np.isnan(alone["auc"]) and alone["accuracy"] > 0


def test_several_quantities_are_matched_by_name_and_scored_apart(table, small):
    Y = pd.DataFrame({"a": 1e9 + table.signal, "b": 1e-3 * table.noise})
    model = TabAugRegressor(**small).fit(table, Y)
    scores, found = model.evaluate(table, Y[["b", "a"]]), model.predict(table)
    assert scores["r2"] == pytest.approx(metrics.r2_score(Y, found))
    assert scores["mae_a"] == pytest.approx(metrics.mean_absolute_error(Y.a, found[:, 0]))
    with pytest.raises(ValueError, match="targets are 'a', 'b', and y has 'B', 'a'"):
        model.evaluate(table, Y[["b", "a"]].rename(columns={"b": "B"}))
    assert scores["baseline_rmse_b"] == pytest.approx(Y.b.std(ddof=0)) and not scores["baseline_r2"]


@pytest.mark.parametrize("method", ["auto", "scarf"])
def test_validation_scores_are_those_of_the_judging_rows(table, labels, small, method, tmp_path):
    model = TabAugClassifier(**small | {"method": method}, class_weight={"leaves": 9})
    model.fit(table[:160], labels[:160], X_val=table[160:], y_val=labels[160:]).save(tmp_path / "m")
    expected = pytest.approx(model.evaluate(table[160:], labels[160:]), abs=1e-4)
    assert model.validation_scores_ == expected == tabaug.load(tmp_path / "m").validation_scores_


def test_validation_scores_agree_with_the_score_and_are_nan_without_one(table, small):
    model = TabAugRegressor(**small | {"method": "auto"}).fit(table, table.signal**2)
    assert model.validation_scores_["rmse"] == pytest.approx(model.validation_score_, rel=1e-4)
    assert np.isnan([*model.fit([[0], [1]], [0, 1]).validation_scores_.values()]).all()


def test_bad_rows_are_refused_by_their_cause(table, labels, small):
    model = TabAugClassifier(**small).fit(table, labels)
    for y, options, cause in [
        (np.r_[labels[1:], ["moved"]], {}, "training rows lack: 'moved'"),
        (labels[1:], {}, "different lengths"),
        (None, {}, "y is None"),
        (labels, {"pos_label": "moved"}, "one of 'leaves', 'stays'"),
        (labels, {"sample_weight": np.zeros(240)}, "zero weight"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.evaluate(table, y, **options)
