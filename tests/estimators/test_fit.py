import random
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch

import tabaug
from tabaug import TabAugClassifier, TabAugEncoder, TabAugRegressor, ops
from tabaug.training.run import Run

QUICK_DEFAULT = {"d_model": 32, "pretrain_epochs": 2, "finetune_epochs": 20, "random_state": 0}


def same_weights(a, b):
    a, b = a.state_dict(), b.state_dict()
    return a.keys() == b.keys() and all(torch.equal(a[name].cpu(), b[name].cpu()) for name in a)


@pytest.fixture
def stages(monkeypatch):
    """Each stage's name, mapped to its backbone's weights before and after it."""
    seen, train = {}, Run.train

    def weights(objective):
        backbone = tabaug.nn.build.backbone_of(objective)
        return torch.nn.utils.parameters_to_vector(backbone.parameters()).detach().cpu()

    def watched(run, stage, objective, *args):
        before = weights(objective)
        train(run, stage, objective, *args)
        seen[stage.name] = before, weights(objective)

    monkeypatch.setattr(Run, "train", watched)
    return seen


@pytest.mark.parametrize("method", ["agata", "tabcontrast", "scarf", None])
def test_each_method_learns(table, labels, small, method):
    model = TabAugClassifier(**small | {"method": method}).fit(table[:180], labels[:180])
    assert model.score(table[180:], labels[180:]) > 0.9
    assert ("pretrain" in model.history_["stage"].tolist()) == (method is not None)


def test_the_default_method_classifies_and_regresses(table, labels):
    classifier = TabAugClassifier(**QUICK_DEFAULT).fit(table[:180], labels[:180])
    assert classifier.score(table[180:], labels[180:]) > 0.85
    regressor = TabAugRegressor(**QUICK_DEFAULT).fit(table[:180], table["signal"][:180])
    assert regressor.score(table[180:], table["signal"][180:]) > 0.8
    assert regressor.feature_importances_.argmax() == 2


@pytest.mark.parametrize("method", ["agata", "tabcontrast"])
def test_fine_tuning_starts_from_the_pretrained_weights(table, labels, small, stages, method):
    TabAugClassifier(**small | {"method": method}).fit(table, labels)
    (fresh, pretrained), (start, end) = stages["pretrain"], stages["finetune"]
    assert torch.equal(start, pretrained)
    assert not torch.equal(fresh, pretrained) and not torch.equal(start, end)


def test_an_encoder_is_fine_tuned_from_its_weights_and_left_alone(table, labels, small, stages):
    encoder = TabAugEncoder(**small).fit(table)
    pretrained, embeddings = stages.pop("pretrain")[1], encoder.transform(table)
    model = TabAugClassifier(**small, encoder=encoder).fit(table[:100], labels[:100])
    assert list(stages) == ["finetune"] and torch.equal(stages["finetune"][0], pretrained)
    assert np.array_equal(encoder.transform(table), embeddings)
    assert not np.allclose(model.transform(table), embeddings)
    assert np.array_equal(model.schema_.transform(table), encoder.schema_.transform(table))


def test_a_frozen_encoder_from_a_file_keeps_its_embeddings(table, labels, small, tmp_path):
    encoder = TabAugEncoder(**small).fit(table)
    encoder.save(tmp_path / "encoder")
    model = TabAugClassifier(**small, encoder=tmp_path / "encoder", freeze_encoder=True)
    assert np.array_equal(model.fit(table, labels).transform(table), encoder.transform(table))
    assert model.n_parameters_ == (16 * 16 + 16) + (16 * 2 + 2)
    assert model.validation_score_ > model.baseline_score_


def test_an_encoder_must_read_the_table_as_asked(table, labels, small):
    encoder = TabAugEncoder(**small).fit(table)
    model = TabAugClassifier(**small, encoder=encoder, categorical=["plan"])
    with pytest.raises(ValueError, match="pretrained without the column 'age'"):
        model.fit(table.assign(age=1), labels)
    with pytest.raises(ValueError, match="no column 'noise'"):
        model.fit(table.drop(columns="noise"), labels)
    with pytest.warns(UserWarning, match="go unused"):
        model.fit(table, labels, X_unlabeled=table)
    with pytest.raises(ValueError, match="does not read column 'noise' as categorical"):
        model.set_params(categorical=["noise"]).fit(table, labels)
    with pytest.raises(ValueError, match="not fitted"):
        TabAugClassifier(encoder=TabAugEncoder()).fit(table, labels)


def test_unlabelled_rows_reach_pretraining_and_the_schema(table, labels, small):
    more = table[100:].assign(plan="trial")
    model = TabAugClassifier(**small).fit(table[:100], labels[:100], X_unlabeled=more)
    assert model.history_.groupby("stage")["rows"].max().to_dict() == {
        "pretrain": 240,
        "finetune": 80,
    }
    assert "trial" not in model.schema_.columns[0].categories and model.schema_.n_rows == 240


def test_validation_rows_reach_neither(table, labels, small, stages):
    X, y, X_val, y_val = table[:200], labels[:200], table[200:].assign(plan="trial"), labels[200:]
    TabAugClassifier(**small).fit(X, y)
    pretrained_without = stages["pretrain"][1]
    model = TabAugClassifier(**small).fit(X, y, X_val=X_val, y_val=y_val)
    assert torch.equal(stages["pretrain"][1], pretrained_without)
    assert "trial" not in model.schema_.columns[0].categories
    assert set(model.history_["rows"]) == {200}
    assert model.validation_metric_ == "accuracy"
    assert model.validation_score_ == pytest.approx(model.score(X_val, y_val))
    assert model.baseline_score_ == pytest.approx(np.mean(y_val == "stays"))


def test_regression_scores_are_in_the_units_of_the_target(table, small):
    y = 500 + 40 * table["signal"].to_numpy()
    model = TabAugRegressor(**small).fit(table[:200], y[:200], X_val=table[200:], y_val=y[200:])
    rmse = np.sqrt(np.mean((model.predict(table[200:]) - y[200:]) ** 2))
    assert (model.validation_metric_, model.validation_score_) == (
        "RMSE",
        pytest.approx(rmse, 1e-4),
    )
    assert model.baseline_score_ == pytest.approx(np.mean((y[200:] - y[:200].mean()) ** 2) ** 0.5)


@pytest.mark.parametrize("method", ["auto", "scarf"])
def test_no_score_is_claimed_without_held_out_rows(table, small, method):
    model = TabAugClassifier(**small | {"method": method}).fit(table[:2], ["a", "b"])
    assert np.isnan(model.validation_score_) and np.isnan(model.baseline_score_)


@pytest.mark.parametrize(
    "class_weight, weight_of_rare, expected",
    [(None, 1, 0.2), ("balanced", 1, 0.5), ({1: 16}, 1, 0.8), (None, 16, 0.8), ({1: 2}, 2, 0.5)],
)
def test_weights_move_the_probabilities(small, class_weight, weight_of_rare, expected):
    X, y = np.zeros((300, 1)), (np.arange(300) % 5 == 0).astype(int)
    model = TabAugClassifier(**small | {"finetune_epochs": 20}, class_weight=class_weight)
    model.fit(X, y, sample_weight=np.where(y, weight_of_rare, 1))
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(expected, abs=0.04)
    assert model.validation_metric_ == ("accuracy" if expected == 0.2 else "weighted accuracy")


def test_a_row_of_weight_zero_is_an_unlabelled_row(table, labels, small):
    weighted = TabAugClassifier(**small).fit(table, labels, sample_weight=np.arange(240) < 150)
    split = TabAugClassifier(**small).fit(table[:150], labels[:150], X_unlabeled=table[150:])
    assert same_weights(weighted.network_, split.network_)


def test_importances_and_corruption_are_by_original_column(table, labels, small):
    table["joined"] = pd.date_range("2020-01-01", periods=240, freq="5D")
    model = TabAugClassifier(**small, ratio=1.0).fit(table, labels)
    importances = dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))
    assert importances.pop("id") == 0
    assert importances.pop("signal") > 3 * max(importances.values())
    assert model.corruption_rates_.tolist() == [1, 0, 1, 1, 1]


def test_agata_corrupts_the_columns_that_score_lowest(table, small):
    settings = small | {"method": "agata", "learning_rate": 0.0, "dropout": 0.0}
    encoder = TabAugEncoder(**settings, precision="fp32").fit(table)
    scores = encoder.attention_scores(table)
    lowest = scores.drop(columns="id").idxmin(axis=1)  # 40% of three columns is one
    expected = [np.mean(lowest == name) for name in table]
    assert encoder.corruption_rates_ == pytest.approx(expected, abs=0.005)


def test_attention_scores_follow_the_table(table, small):
    table.index += 1000
    encoder = TabAugEncoder(**small | {"method": "agata"}).fit(table)
    scores = encoder.attention_scores(table)
    assert scores.columns.equals(table.columns) and scores.index.equals(table.index)
    assert (scores["id"] == 0).all() and scores.sum(axis=1).between(0.1, 1).all()
    with pytest.raises(ValueError, match="no attention"):
        TabAugEncoder(**small).fit(table).attention_scores(table)


def test_one_seed_gives_one_model_and_spares_the_global_state(table, labels, small):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1:3][1], random.getstate()

    before, settings = states(), small | {"method": "agata", "finetune_epochs": 2}
    a, b, c, d = (
        TabAugClassifier(**settings | {"random_state": seed}).fit(table, labels).network_
        for seed in (1, 1, 2, None)
    )
    assert same_weights(a, b) and not same_weights(a, c) and not same_weights(a, d)
    assert states() == before


def test_a_spent_time_budget_still_gives_a_model(table, labels, small):
    model = TabAugClassifier(**small, max_time=0, batch_size=48).fit(table, labels)
    assert model.history_[["stage", "rows"]].to_numpy().tolist() == [
        ["pretrain", 48],
        ["finetune", 48],
    ]
    assert np.isfinite(model.predict_proba(table)).all()


def test_a_diverging_fit_names_the_step_and_leaves_no_model(table, labels, small):
    model = TabAugClassifier(**small | {"learning_rate": 1e30})
    with pytest.raises(FloatingPointError, match=r"at step \d+"):
        model.fit(table, labels)
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(table)


@pytest.mark.parametrize("corrupts", [False, True])
def test_fine_tuning_corrupts_a_share_of_the_rows_if_asked(
    table, labels, small, corrupts, monkeypatch
):
    augment = Mock(wraps=ops.augment)
    monkeypatch.setattr(ops, "augment", augment)
    model = TabAugClassifier(**small | {"method": None}, corrupt_finetuning=corrupts)
    assert model.fit(table, labels).score(table, labels) > 0.85
    sizes = {(len(call.args[0]), len(call.kwargs["donors"])) for call in augment.call_args_list}
    assert sizes == ({(22, 32)} if corrupts else set())
