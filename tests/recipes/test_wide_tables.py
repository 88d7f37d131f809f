"""What bounds the memory of a default fit on a wide table."""

import numpy as np
import pytest
import torch

from tabaug import TabAugClassifier, TabAugEncoder
from tabaug.estimators import limits
from tabaug.recipes.default import recipe, trees

PARAMS = {"pretrain_epochs": 1, "finetune_epochs": 1, "random_state": 0}
X = np.random.default_rng(0).normal(size=(60, 200)).astype(np.float32)


def test_tree_predictions_do_not_depend_on_the_chunk_size(monkeypatch):
    lessons = []

    def record_lesson(lesson):
        lessons.append(lesson)
        return trees.tree_teacher(lesson)

    monkeypatch.setitem(recipe.TEACHERS, "trees", record_lesson)
    TabAugClassifier(d_model=8, **PARAMS).fit(X, X[:, 0] > 0)
    expected = trees.tree_teacher(lessons[-1])
    monkeypatch.setattr(trees, "CHUNK_CELLS", 1000 * X.shape[1])
    assert torch.equal(trees.tree_teacher(lessons[-1]), expected)


def test_memory_check_counts_every_member_of_the_ensemble(monkeypatch):
    monkeypatch.setattr(limits, "get_total_memory", lambda device: 3_000_000)
    assert TabAugEncoder(**PARAMS).fit(X).n_features_in_ == 200
    with pytest.raises(ValueError, match=r"training on 200 columns .* needs at least"):
        TabAugClassifier(**PARAMS).fit(X, X[:, 0] > 0)
