"""What the held-out rows and the stored statistics may depend on."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from tabaug import TabAugRegressor
from tabaug.recipes.default import prepare
from tabaug.recipes.holdout import CategoryFilter, mask_categories
from tabaug.tables.statistics import Lookup, keys_of
from tests.texts import reviews

UNTRAINED = {"d_model": 8, "pretrain_epochs": 0, "finetune_epochs": 0, "random_state": 0}


def build_table(row_count):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.zipf(1.4, (row_count, 2)) % 40, columns=["shop", "item"]).astype(
        "category"
    )
    return X.assign(text=reviews(row_count)[0]), rng.normal(size=row_count)


@pytest.mark.parametrize(("row_count", "groups"), [(120, None), (400, np.arange(400) % 4)])
def test_fold_statistics_do_not_depend_on_the_order_of_its_held_out_labels(
    row_count, groups, monkeypatch
):
    with_statistics, differences = prepare.with_statistics, []

    def compare_versions(problem, folds, *arguments):
        train, versions = folds(), with_statistics(problem, folds, *arguments)
        for index, (rows, version) in enumerate(zip(train, versions, strict=True)):
            y, is_held = problem.labelled.y.clone(), rows.bincount(minlength=row_count) == 0
            y[is_held] = y[is_held].flip(0)
            permuted = replace(problem, labelled=problem.labelled._replace(y=y))
            other = with_statistics(permuted, lambda: train, *arguments)[index]
            # Only the scale of a statistic, which all folds share, may change.
            pairs = zip(*(own.labelled.x[:, -7:].T for own in (version, other)), strict=True)
            differences.extend(1 - torch.corrcoef(torch.stack(pair))[0, 1].item() for pair in pairs)
        return versions

    monkeypatch.setattr(prepare, "with_statistics", compare_versions)
    model = TabAugRegressor(**UNTRAINED).fit(*build_table(row_count), groups=groups)
    assert len(model.schema_.layout.statistics) == 7
    assert len(differences) == 28 and max(differences) < 1e-5


def test_stored_keys_have_at_least_three_rows():
    X, y = build_table(300)
    schema = TabAugRegressor(**UNTRAINED).fit(X, y).schema_
    lookups = [statistic for statistic in schema.statistics if isinstance(statistic, Lookup)]
    assert len(lookups) == 3
    for lookup in lookups:
        counts = pd.Series(keys_of(schema.transform(X), lookup.columns)).value_counts()
        assert counts[lookup.keys].min() >= 3


def test_held_out_category_is_unknown_unless_the_other_rows_keep_it():
    held, train = torch.arange(5.0)[:, None], torch.tensor([1.0, 1, 1, 2, 2, 3])[:, None]
    assert mask_categories(held, train, [CategoryFilter(0, 3, 5)])[:, 0].tolist() == [0, 1, 5, 5, 5]
    assert mask_categories(held, train, [CategoryFilter(0, 1, 0)])[:, 0].tolist() == [0, 1, 2, 3, 0]
