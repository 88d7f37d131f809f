"""Tables and arguments as users bring them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tabaug import TabAugClassifier, TabAugEncoder, TabAugRegressor
from tabaug.training import evaluate
from tabaug.training.run import Run

ODD_TABLES = {
    "one column": lambda t: t[["signal"]],
    "only categories": lambda t: t[["plan"]],
    "constant and empty": lambda t: t.assign(same=1.0, word="a", empty=np.nan),
    "missing and huge": lambda t: t.assign(noise=np.resize([np.nan, np.inf, 1e30, 0], len(t))),
    "a batch and a row": lambda t: pd.concat([t, t])[:257],
    "fewer rows than clusters": lambda t: t[:2],
    "duplicate rows": lambda t: t.iloc[[0] * 40],
    "a list of lists": lambda t: t.to_numpy().tolist(),
}


@pytest.mark.parametrize("method", ["agata", "tabcontrast", "auto"])
@pytest.mark.parametrize("make", ODD_TABLES.values(), ids=ODD_TABLES)
def test_odd_tables_train(table, small, make, method):
    X = make(table)
    settings = small | {"method": method, "pretrain_epochs": 1, "finetune_epochs": 1}
    model = TabAugClassifier(**settings, batch_size=256).fit(X, np.arange(len(X)) % 2)
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(np.ones(len(X)), abs=1e-5)
    assert np.isfinite(model.feature_importances_).all()


def test_missing_is_a_signal_of_its_own(table, small):
    gone = np.arange(240) % 2 == 0
    X = table[["noise"]].mask(gone[:, None])
    assert TabAugClassifier(**small).fit(X, gone).score(X, gone) == 1


def test_new_rows_may_hold_what_training_lacked(table, labels, small):
    model, new = TabAugClassifier(**small).fit(table, labels), table[:8]
    unseen, missing = (model.predict_proba(new.assign(plan=plan)) for plan in ("gold", None))
    assert np.array_equal(unseen, missing)
    assert np.isfinite(model.predict_proba(new.assign(signal=np.nan, noise=-np.inf))).all()
    assert model.predict_proba(new[:0]).shape == (0, 2)


def test_columns_are_matched_by_name(table, labels, small):
    model = TabAugClassifier(**small).fit(table, labels)
    other = table.iloc[:, ::-1].assign(extra=1).drop(columns="id")
    assert np.array_equal(model.predict_proba(other), model.predict_proba(table))
    with pytest.raises(ValueError, match="no column 'noise'"):
        model.predict(table.drop(columns="noise"))


def test_other_dtypes_give_the_same_model_and_are_left_alone(table, labels, small):
    other = table.convert_dtypes(dtype_backend="pyarrow").astype({"plan": "category"})
    other.index = other.index[::-1]
    before = other.copy()
    model = TabAugClassifier(**small).fit(other, pd.Series(labels, dtype="category"))
    expected = TabAugClassifier(**small).fit(table, labels).predict_proba(table)
    assert np.array_equal(model.predict_proba(other), expected)
    pd.testing.assert_frame_equal(other, before)


def test_keywords_settle_the_kind_of_a_column(table, small):
    table = table.assign(zone=np.arange(240) % 3, mass=[f"{i % 30} kg" for i in range(240)])
    encoder = TabAugEncoder(**small, categorical=["zone", "id"], numeric=["mass"]).fit(table)
    kinds = {column.name: column.kind for column in encoder.schema_.columns}
    assert [kinds[name] for name in ("zone", "id", "mass")] == ["categorical"] * 2 + ["numeric"]


@pytest.mark.parametrize("classes", [["no", "yes"], [False, True], [-1, 7], [0.5, 2.5]])
def test_predict_returns_the_users_labels(table, small, classes):
    y = np.array(classes)[(table["signal"] > 0).astype(int)]
    predicted = TabAugClassifier(**small).fit(table, y).predict(table)
    assert predicted.dtype == y.dtype and np.mean(predicted == y) > 0.9


def test_rows_sorted_by_class_and_a_class_of_one_row(table, labels, small):
    order = labels.argsort()
    model = TabAugClassifier(**small).fit(table.iloc[order], [*labels[order][:-1], "rare"])
    assert model.classes_.tolist() == ["leaves", "rare", "stays"]
    assert model.score(table, labels) > 0.9


@pytest.mark.parametrize("offset, unit", [(0, 1e9), (0, 1e-9), (1e9, 1)])
def test_the_scale_of_a_target_does_not_matter(table, small, offset, unit):
    y = offset + unit * table["signal"]
    assert TabAugRegressor(**small).fit(table, y).score(table, y) > 0.95


@pytest.mark.parametrize("method", ["agata", "tabcontrast", "auto"])
def test_a_row_gets_one_answer_alone_or_in_any_chunk(table, small, method, monkeypatch):
    model = TabAugRegressor(**small | {"method": method, "finetune_epochs": 1})
    together = model.fit(table, table["signal"]).predict(table[:20])
    assert model.predict(table[7:8]) == pytest.approx(together[7], abs=1e-5)
    monkeypatch.setattr(evaluate, "CHUNK_FLOATS", {"cpu": 100, "cuda": 100})
    assert model.predict(table[:20]) == pytest.approx(together, abs=1e-5)


@pytest.mark.parametrize(
    "keywords, change, message",
    [
        ({}, lambda X, y: {"y": ["a"] * len(y)}, "only one class"),
        ({}, lambda X, y: {"X": X[:0], "y": y[:0]}, "no rows"),
        ({}, lambda X, y: {"y": y[1:]}, "different lengths: 240 and 239"),
        ({}, lambda X, y: {"X": X.rename(columns={"noise": "plan"})}, "duplicate column"),
        ({}, lambda X, y: {"y": [None, *y[1:]]}, "X_unlabeled"),
        ({}, lambda X, y: {"X_val": X}, "X_val and y_val"),
        ({}, lambda X, y: {"X_val": X[:1], "y_val": ["new"]}, "training rows lack: 'new'"),
        ({}, lambda X, y: {"sample_weight": -np.ones(len(y))}, "sample_weight"),
        ({}, lambda X, y: {"X": np.zeros((10_001, 1)), "y": range(10_001)}, "limit is 10,000"),
        ({"method": "agata"}, lambda X, y: {"X": np.ones((2, 4097)), "y": [0, 1]}, "most 4096"),
        ({"class_weight": {"leavs": 2}}, None, "class_weight has .'leavs'"),
        ({"class_weight": "even"}, None, "class_weight must be"),
        ({"method": "agata", "backbone": "mlp"}, None, "needs attention"),
        ({"method": None, "freeze_encoder": True}, None, "something to freeze"),
        ({"batch_size": 0}, None, "batch_size"),
        ({"device": "cuda:99"}, None, "cuda:99"),
        ({"d_model": 10**6}, None, "needs at least .* GB.*lower batch_size, d_model"),
    ],
)
def test_refused_before_training(table, labels, monkeypatch, keywords, change, message):
    monkeypatch.setattr(Run, "train", lambda *args: pytest.fail("it began to train"))
    arguments = {"X": table, "y": labels} | (change(table, labels) if change else {})
    with pytest.raises(ValueError, match=message):
        TabAugClassifier(**keywords).fit(**arguments)


def test_an_encoder_refuses_no_method_and_impossible_sizes(table):
    with pytest.raises(ValueError, match="no pretraining"):
        TabAugEncoder(method=None).fit(table)
    with pytest.raises(ValueError, match="needs at least"):
        TabAugEncoder(method="agata", n_layers=10**8).fit(table)


def test_imports_are_lazy():
    code = """
import sys, tabaug
assert tabaug.__version__ and "torch" not in sys.modules
from tabaug import ops
assert "torch" in sys.modules and not {"pandas", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
