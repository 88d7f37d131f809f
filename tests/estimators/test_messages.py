"""What the model cannot use is said, once. Ordinary data gives no message."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest

from tabaug import TabAugClassifier, TabAugRegressor
from tabaug.io import read
from tests.cli.running import succeed

QUICK = {"method": None, "d_model": 8, "n_layers": 1, "finetune_epochs": 1}


def said(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        work()
    assert {warning.filename for warning in caught} <= {__file__}
    return [str(warning.message) for warning in caught]


def rows(n, seed=0, start="2020"):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "size": rng.uniform(1, 9, n),
            "gaps": np.where(rng.random(n) < 0.6, np.nan, rng.normal(size=n)),
            "plan": rng.choice(["free", "paid"], n),
            "town": np.char.add("t", rng.zipf(1.3, n).astype(str)),
            "day": pd.Timestamp(start) + pd.to_timedelta(rng.integers(0, 365, n), "D"),
        }
    )


@pytest.fixture(scope="module")
def model():
    return TabAugClassifier(**QUICK).fit(rows(300), np.arange(300) % 2)


@pytest.mark.parametrize("n", [1, 3, 10, 1000])
def test_ordinary_later_rows_give_no_message(model, n):
    assert said(lambda: [model.predict(rows(n, seed, start="2021")) for seed in range(1, 30)]) == []


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("plan", lambda own: own + "!", "100% of its cells are unknown categories"),
        ("plan", lambda own: own.mask(own.index < 30), "60% of its cells are missing, against 0%"),
        ("size", lambda own: own * np.nan, "100% of its cells are missing"),
        ("size", lambda own: own * 1000, "100% of its cells are outside the range"),
        ("size", lambda own: own / 1000, "100% of its cells are outside the range"),
        ("day", lambda own: own - pd.Timedelta(days=3000), "years away"),
        ("day", lambda own: own - pd.Timedelta(days=18_000), "missing or placeholder dates"),
    ],
)
def test_a_column_unlike_in_training_is_named_once(model, name, change, message):
    later = rows(50, seed=1)
    (text,) = said(lambda: model.predict_proba(later.assign(**{name: change(later[name])})))
    assert repr(name) in text and message in text


def test_the_command_judges_the_whole_file_not_each_chunk(model, tmp_path, monkeypatch):
    monkeypatch.setattr(read, "CHUNK_CELLS", 16 * 20)
    model.save(tmp_path / "m")
    later = rows(200, seed=1).assign(plan="gold")
    later.loc[:19, "size"] *= 1000
    later.to_csv(tmp_path / "t.csv", index=False)
    (line,) = succeed(f"predict {tmp_path}/m {tmp_path}/t.csv")[1].splitlines()
    assert line.startswith("tabaug predict: warning: Column 'plan'")


def test_each_column_that_is_left_out_is_named_once():
    X = rows(40).assign(empty=None, vector=[[i, i] for i in range(40)])
    empty, vector = said(lambda: TabAugRegressor(**QUICK).fit(X, X["size"]))
    assert "'empty' is left out" in empty and "'vector' is left out" in vector


def test_an_index_in_another_order_is_mentioned_and_any_other_is_not():
    X = rows(40)
    fit, shuffled = TabAugRegressor(**QUICK).fit, X.sort_values("size")
    (text,) = said(lambda: fit(shuffled, X["size"]))
    assert "y has the index of X in another order" in text
    assert "sample_weight has" in said(lambda: fit(X, X["size"], sample_weight=shuffled["size"]))[0]
    assert said(lambda: fit(shuffled, shuffled["size"])) == []
    assert said(lambda: fit(X.set_axis(X.index + 5), X["size"])) == []


@pytest.mark.parametrize(
    ("labels", "marker"),
    [
        (["yes", "no", "NA"], "NA"),
        (["yes", "no", ""], ""),
        (["yes", "no", -1], -1),
        ([-1, -1, -1, 0, 1], -1),
        ([-1.0, -1.0, -1.0, 0.0, 1.0], -1),
    ],
)
def test_a_marker_for_no_label_is_refused_until_the_keyword_says_what_it_is(labels, marker):
    X, y = rows(60), pd.Series(labels * 20)[:60]
    with pytest.raises(ValueError, match=f"missing_labels=.{marker!r}."):
        TabAugClassifier(**QUICK).fit(X, y)
    assert len(TabAugClassifier(**QUICK, missing_labels=[]).fit(X, y).classes_) == 3

    keywords = QUICK | {"method": "scarf", "pretrain_epochs": 1, "random_state": 0}
    marked = TabAugClassifier(**keywords, missing_labels=[marker]).fit(X, y)
    apart = TabAugClassifier(**keywords).fit(X[y != marker], y[y != marker], X[y == marker])
    np.testing.assert_array_equal(marked.predict_proba(X), apart.predict_proba(X))


def test_nullable_labels_stay_exact_and_any_marker_is_saved(tmp_path):
    y = pd.Series([2**60, 2**60 + 1, None] * 20, dtype="Int64")
    model = TabAugClassifier(**QUICK, missing_labels=[pd.NA, b"?"]).fit(rows(60), y)
    model.save(tmp_path / "m")
    assert model.classes_.tolist() == [2**60, 2**60 + 1]


@pytest.mark.parametrize("labels", [[-1, -1, -1, 1], [-1, 0, 1], [-1, -1, 0, 1]])
def test_ordinary_negative_labels_are_classes(labels):
    model = TabAugClassifier(**QUICK).fit(rows(60), np.resize(labels, 60))
    assert model.classes_.tolist() == sorted(set(labels))


def test_what_shap_does_to_an_estimator(model):
    """It clears the names on a copy, and passes arrays of objects."""
    X, twin = rows(20), copy.deepcopy(model)
    twin.feature_names_in_ = None
    np.testing.assert_array_equal(twin.predict_proba(X.to_numpy()), model.predict_proba(X))
