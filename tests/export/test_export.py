import json

import numpy as np
import pandas as pd
import pytest

from tabaug import TabAugClassifier, TabAugEncoder, TabAugRegressor

onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime has no build for Python 3.15")
onnx = pytest.importorskip("onnx")
answers = pytest.importorskip("tabaug.export.answers")
SMALL = {"d_model": 8, "n_layers": 2, "pretrain_epochs": 1, "finetune_epochs": 3}
SMALL |= {"learning_rate": 0.03, "random_state": 0}


@pytest.fixture
def table():
    rng, n = np.random.default_rng(0), 600
    return pd.DataFrame(
        {
            "id": [f"row{i}" for i in range(n)],
            "size": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "cells": rng.choice([9.99, 19.99, 1e9 + 0.5], n),
            "when": pd.Timestamp("1969-06-01") + pd.to_timedelta(np.arange(n) * 29, "h"),
            "wait": pd.to_timedelta(rng.integers(500, size=n), "s"),
            "city": rng.choice([" New  York", "Köln", "TRUE", "1.0", "", "a b\nc d"], n),
            "shop": [f"s{i}" for i in rng.integers(40, size=n)],
            "till": [f"t{i}" for i in rng.integers(20, size=n)],
        }
    )


def served(model, X, folder):
    """The file's outputs by their names, for columns given as the manual says."""
    model.export_onnx(folder / "m.onnx")
    onnx.checker.check_model(folder / "m.onnx", full_check=True)
    session, feed = onnxruntime.InferenceSession(folder / "m.onnx"), {}
    for node in session.get_inputs():
        values = X[node.name]
        if values.dtype.kind in "mM":
            values = (
                values - pd.Timestamp(0) if values.dtype.kind == "M" else values
            ).dt.total_seconds()
        feed[node.name] = values.to_numpy(object if node.type == "tensor(string)" else float)
    assert not len(session.run(None, {name: values[:0] for name, values in feed.items()})[0])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True)), session


@pytest.mark.filterwarnings("ignore:.*not as it was")
def test_the_default_carries_every_kind_of_column_its_statistics_and_its_trend(table, tmp_path):
    y = 1e9 + 0.1 * np.arange(600) + table["size"].fillna(0)
    model = TabAugRegressor(**SMALL).fit(table[:500], y[:500])
    assert {type(own).__name__ for own in model.schema_.statistics} == {"Lookup", "Trend"}
    later = table.copy()
    later.loc[:5, "city"] = ["nEW\xa0york", "KÖLN", "true", "1", "Paris", "a b c d e"]
    later.loc[:1, "size"], later.loc[2, "when"] = [np.inf, -1e300], pd.NaT
    later.loc[3, "when"] = pd.Timestamp("2200-01-01")
    found, session = served(model, later, tmp_path)
    np.testing.assert_allclose(found["prediction"], model.predict(later), rtol=0, atol=1e-3)
    assert [node.name for node in session.get_inputs()] == [*table][1:]
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()


def test_a_transformer_gives_each_targets_own_labels(table, tmp_path):
    Y = pd.DataFrame({"big": table["size"] > 0, "town": table.city.str.len().map("é{}".format)})
    model = TabAugClassifier(method="agata", n_heads=2, **SMALL).fit(X := table[["city"]], Y)
    found, session = served(model, X, tmp_path)
    for name, labels, chances in zip(Y, model.predict(X).T, model.predict_proba(X), strict=True):
        assert found[f"prediction_{name}"].tolist() == labels.tolist()
        np.testing.assert_allclose(found[f"probabilities_{name}"], chances, atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes_big"]) == [False, True]


@pytest.mark.parametrize("method, columns", [("subtab", ["size", "shop"]), ("auto", ["size"])])
def test_an_encoder_gives_embeddings(method, columns, table, tmp_path):
    model = TabAugEncoder(method=method, **SMALL).fit(table[columns])
    found, _ = served(model, table, tmp_path)
    np.testing.assert_allclose(found["embedding"], model.transform(table), atol=1e-5)


def test_file_omits_infrequent_categories(table, tmp_path):
    table.loc[:9, "shop"] = [*(f"private\xa0{i}" for i in range(8)), "", ""]
    X = table[["shop"]].assign(id=table.id)
    model = TabAugEncoder(categorical=["id"], **SMALL).fit(X)
    outputs, _ = served(model, X, tmp_path)
    np.testing.assert_allclose(outputs["embedding"], model.transform(X), atol=1e-5)
    assert b"private" not in (tmp_path / "m.onnx").read_bytes()


def test_a_file_that_answers_otherwise_is_not_kept(table, tmp_path, monkeypatch):
    model = TabAugRegressor(method=None, **SMALL).fit(table[["size"]], table["size"].fillna(0))
    monkeypatch.setattr(answers.reference, "interpolate", lambda values, *_: values.float() + 1)
    (tmp_path / "m.onnx").write_text("the earlier one")
    with pytest.raises(ValueError, match="not kept, since its prediction differs"):
        model.export_onnx(tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the earlier one"]


@pytest.mark.parametrize(
    "name, values, cause",
    [
        (
            "note",
            [
                f"the {a} and {b} {c}"
                for a in ("cat", "dog", "hen", "owl")
                for b in ("fox", "elk", "ram")
                for c in ("ran", "sat", "hid")
            ],
            "free text",
        ),
        ("at", [f"2024-01-{1 + i % 28:02}T10:00+0{i % 3}:00" for i in range(36)], "UTC offsets"),
        ("serial", 2**62 + np.arange(36), "doubles"),
        ("embedding", np.arange(36), "an output's"),
    ],
)
def test_what_cannot_be_carried_is_refused_by_name(name, values, cause, tmp_path):
    model = TabAugEncoder(**SMALL).fit(pd.DataFrame({name: values}))
    with pytest.raises(ValueError, match=cause) as refusal:
        model.export_onnx(tmp_path / "m.onnx")
    assert repr(name) in str(refusal.value) and not [*tmp_path.iterdir()]
