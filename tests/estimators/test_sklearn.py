import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tabaug import TabAugClassifier, TabAugEncoder, TabAugRegressor

SMALL = {"method": "scarf", "d_model": 16, "n_layers": 1, "pretrain_epochs": 1, "random_state": 0}
SMALL |= {"finetune_epochs": 10, "learning_rate": 0.02}
ESTIMATORS = [
    kind(**keywords)
    for keywords in (SMALL, {name: value for name, value in SMALL.items() if name != "method"})
    for kind in (TabAugEncoder, TabAugClassifier, TabAugRegressor)
]


def cannot_apply(estimator):
    checks = {
        "check_sample_weight_equivalence_on_dense_data": "repeating a row changes the batches"
    }
    if isinstance(estimator, TabAugRegressor):
        checks["check_methods_subset_invariance"] = "it asks float64 agreement of an fp32 network"
    return checks


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=cannot_apply)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipeline_passes_weights_and_names(table, labels):
    numbers = table[["signal", "noise"]]
    pipeline = make_pipeline(StandardScaler(), TabAugClassifier(**SMALL))
    pipeline.set_output(transform="pandas")
    pipeline.fit(numbers, labels, tabaugclassifier__sample_weight=np.ones(len(table)))
    assert pipeline.score(numbers, labels) > 0.9
    assert pipeline[-1].feature_names_in_.tolist() == ["signal", "noise"]


def test_encoder_feeds_a_linear_model(table, labels):
    pipeline = make_pipeline(TabAugEncoder(**SMALL), LogisticRegression())
    assert cross_val_score(pipeline, table, labels, cv=3).mean() > 0.85


def test_grid_search_finds_the_setting_that_trains(table, labels):
    search = GridSearchCV(TabAugClassifier(**SMALL), {"finetune_epochs": [0, 10]}, cv=2)
    assert search.fit(table, labels).best_params_ == {"finetune_epochs": 10}


def test_set_output_keeps_the_index_and_names_the_embeddings(table):
    table.index = table.index[::-1] * 3
    encoder = TabAugEncoder(**SMALL).set_output(transform="pandas")
    embeddings = encoder.fit_transform(table)
    pd.testing.assert_index_equal(embeddings.index, table.index)
    assert embeddings.columns.tolist() == [f"tabaugencoder{i}" for i in range(16)]
    assert encoder.get_feature_names_out().tolist() == embeddings.columns.tolist()


@pytest.mark.parametrize("copy", [clone, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_keeps_its_fitted_encoder(table, labels, copy):
    model = TabAugClassifier(**SMALL, encoder=TabAugEncoder(**SMALL).fit(table))
    twin = copy(model).fit(table, labels)
    assert np.array_equal(twin.predict_proba(table), model.fit(table, labels).predict_proba(table))


@pytest.mark.parametrize("method", ["agata", "tabcontrast", "auto"])
def test_keywords_may_be_numpy_scalars_as_a_search_draws_them(table, labels, small, method):
    plain = small | {"method": method, "finetune_epochs": 1, "batch_size": 64, "patience": 2}
    plain |= {"n_subsets": 2, "n_clusters": 3, "ratio": 0.5, "dropout": 0.25, "temperature": 0.5}
    drawn = {name: np.array(value)[()] for name, value in plain.items()}
    a, b = (TabAugClassifier(**keywords).fit(table, labels) for keywords in (plain, drawn))
    assert np.array_equal(a.predict_proba(table), b.predict_proba(table))


@pytest.mark.parametrize("names", [[0, 1, 2], [30, 10, 20], [0.5, 1.5, 2.5], [*"abc"]])
def test_column_transformer_accepts_any_column_labels(names):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=names)
    transformer = ColumnTransformer(
        [("e", TabAugEncoder(**SMALL), [2, 0])], remainder="passthrough"
    )
    output = transformer.set_output(transform="pandas").fit_transform(X)
    assert output.columns[:16].tolist() == [f"e__tabaugencoder{i}" for i in range(16)]
    assert output.columns.tolist() == transformer.get_feature_names_out().tolist()


def test_get_feature_names_out_rejects_other_input_names(table):
    encoder = TabAugEncoder(**SMALL).fit(table)
    with pytest.raises(ValueError, match="input_features is not equal"):
        encoder.get_feature_names_out(table.columns[::-1])


def test_search_over_encoder_parameters_leaves_the_encoder_unchanged(table, labels):
    encoder = TabAugEncoder(**SMALL).fit(table)
    pipeline = make_pipeline(TabAugClassifier(encoder=encoder))
    search = GridSearchCV(pipeline, {"tabaugclassifier__encoder__d_model": [8]}, cv=2)
    with pytest.raises(ValueError, match="Cannot set encoder__d_model"):
        search.fit(table, labels)
    pipeline.set_params(**pipeline.get_params())
    assert encoder.d_model == 16
