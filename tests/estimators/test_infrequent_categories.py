"""A model stores no category that identifies a row, and none that it cannot learn from."""

import pickle

import numpy as np
import pandas as pd
import pytest

from tabaug import TabAugEncoder, TabAugRegressor, load
from tabaug.io import stream
from tabaug.settings import METHODS

PARAMS = {"d_model": 8, "pretrain_epochs": 1, "finetune_epochs": 1, "random_state": 0}
FREQUENT = [f"frequent{i:02}" for i in range(20)]
INFREQUENT = [f"private{i:02}" for i in range(30)]


@pytest.fixture
def customers():
    rng = np.random.default_rng(0)
    names = [*FREQUENT * 3, *INFREQUENT, *INFREQUENT[:10], "private\xa0name"]
    return pd.DataFrame({"customer": rng.permutation(names), "amount": rng.normal(size=len(names))})


def assert_omits_infrequent_names(model, tmp_path):
    model.save(tmp_path / "model.tabaug")
    assert model.schema_.columns[0].categories == tuple(FREQUENT)
    assert b"private" not in (tmp_path / "model.tabaug").read_bytes() + pickle.dumps(model)


@pytest.mark.parametrize("method", ["auto", "scarf", None])
def test_supervised_model_omits_infrequent_names(method, customers, tmp_path):
    model = TabAugRegressor(method=method, **PARAMS).fit(customers, customers.amount)
    assert_omits_infrequent_names(model, tmp_path)


def test_derived_models_omit_infrequent_names(customers, tmp_path):
    encoder = TabAugEncoder(**PARAMS).fit(customers)
    finetuned = TabAugRegressor(encoder=encoder, finetune_epochs=1).fit(customers, customers.amount)
    for model in encoder, finetuned, finetuned.distill(customers[:20], d_model=8):
        assert_omits_infrequent_names(model, tmp_path)


def test_streamed_encoder_counts_rows_outside_its_sample(customers, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "SAMPLE_ROWS", 10)
    customers.to_parquet(tmp_path / "rows.parquet", row_group_size=20)
    assert_omits_infrequent_names(TabAugEncoder(**PARAMS).fit(tmp_path / "rows.parquet"), tmp_path)


def test_column_with_few_categories_keeps_a_singleton():
    X = pd.DataFrame({"plan": ["free"] * 20 + ["paid"] * 20 + ["trial"]})
    assert TabAugEncoder(**PARAMS).fit(X).schema_.columns[0].categories == ("free", "paid", "trial")


@pytest.mark.parametrize("method", METHODS)
def test_column_without_a_frequent_category_trains(method, customers, tmp_path):
    X = customers.assign(customer=[f"row{i}" for i in range(len(customers))])
    model = TabAugRegressor(method=method, categorical=["customer"], **PARAMS)
    model.fit(X, customers.amount).save(tmp_path / "model.tabaug")
    assert model.schema_.columns[0].categories == ()
    assert np.isfinite(load(tmp_path / "model.tabaug").predict(X)).all()


def test_missing_cells_and_dropped_categories_have_different_codes(customers):
    customers.loc[:4, "customer"] = None
    schema = TabAugEncoder(**PARAMS).fit(customers[["customer"]]).schema_
    codes = schema.transform(pd.DataFrame({"customer": [None, INFREQUENT[20], "unseen"]}))
    last_code = schema.layout.cardinalities[0] - 1
    assert codes[:, 0].tolist() == [0, last_code, last_code]
    assert last_code == len(schema.columns[0].categories) + 1


def test_supervised_model_counts_only_labeled_rows(customers):
    unlabeled = pd.concat([customers] * 3 + [customers.assign(customer="unlabeled")])
    model = TabAugRegressor(method="scarf", **PARAMS)
    model.fit(customers, customers.amount, X_unlabeled=unlabeled)
    assert model.schema_.columns[0].categories == tuple(FREQUENT)


def test_text_values_of_unlabeled_rows_get_no_code():
    words = [a + b for a in ("north", "south", "east") for b in ("ern", "ward", "side", "bound")]
    unlabeled = pd.DataFrame({"title": [f"{a} {b} manager" for a in words for b in words] * 3})
    X = unlabeled[:30]
    model = TabAugRegressor(method="scarf", **PARAMS).fit(X, np.arange(30.0), X_unlabeled=unlabeled)
    assert model.schema_.columns[0].kind == "text"
    assert model.schema_.layout.cardinalities == (31,)
