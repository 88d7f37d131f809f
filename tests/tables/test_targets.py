import json

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from tabaug.messages import TabAugWarning
from tabaug.tables import TableError
from tabaug.tables.targets import Classes, Quantity
from tabaug.tables.targets.classes import MAX_CLASSES
from tests.targets import of_width


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (["yes", "no", "yes"], "U"),
        (pd.Series(["yes", "no", "yes"], dtype="category"), "O"),
        (pd.Series(["yes", "no", "yes"], dtype="string"), "O"),
        ([True, False, True], "b"),
        (pd.Series([True, False, True], dtype="boolean"), "b"),
        (np.array([7, -1, 7], dtype=np.int8), "i"),
        (pd.Series([7, -1, 7], dtype="Int64"), "i"),
        ([1.5, 0.5, 1.5], "f"),
        (pd.Series([b"\xff", b"no", b"\xff"]), "O"),
        (np.array(["a", 1, "a"], dtype=object), "O"),
    ],
)
def test_classes_give_the_users_labels_back_after_saving(y, kind):
    classes = Classes.from_state(json.loads(json.dumps(Classes.fit(y).state())))
    indices = classes.encode(y)
    assert indices.tolist() == [1, 0, 1]
    assert classes.decode(indices).tolist() == list(y)
    assert classes.classes.dtype.kind == kind


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "a"], "only one class, 'a'"),
        ([], "no rows"),
        (["a", "b", float("nan")], "NaN or None in 1 rows"),
        (pd.Series([1, 2, None], dtype="Int64"), "X_unlabeled"),
        ([1, np.inf], "infinity"),
        (np.zeros((3, 2)), "1d array"),
        (pd.cut([1, 2], 2), "Interval cannot be saved"),
        (np.arange(30) / 7, "continuous"),
        (np.arange(MAX_CLASSES + 1), "the limit is 10,000"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(TableError, match=message):
        Classes.fit(y)


def test_a_label_unseen_in_training_is_named():
    with pytest.raises(TableError, match="lack: 'c'"):
        Classes.fit(["a", "b"]).encode(["a", "c"])


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e9), (0, 1e-9), (0, 1e200)])
def test_a_target_is_as_accurate_at_any_scale(offset, unit):
    y = offset + unit * np.array([1.0, 3.0, 1.0, 3.0])
    scale = Quantity.from_state(json.loads(json.dumps(Quantity.fit(y).state())))
    assert_allclose(scale.encode(y), [-1, 1, -1, 1])
    assert_allclose(scale.decode(scale.encode(y)) - offset, y - offset)


def test_a_constant_target_is_refused():
    with pytest.raises(TableError, match="is 4 in every row"):
        Quantity.fit([4, 4])


def test_a_pool_averages_probabilities_or_values():
    logits = torch.tensor([[0.8, 0.2], [0.4, 0.6], [0.1, 0.9]]).log() + 5
    outputs = torch.cat([logits, torch.tensor([[4.0], [8.0], [99.0]])], dim=1)
    pooled = of_width(2, 1).pool(outputs[None], torch.tensor([0.75, 0.25, 0.0]), 1e-30)[0]
    assert_allclose([*pooled[:2].exp(), pooled[2]], [0.7, 0.3, 5], rtol=1e-6)


def test_several_targets_answer_as_each_does_alone():
    widths = [2, 2, 3, 1, 1, 2]
    outputs = torch.randn(5, 4, sum(widths), generator=torch.Generator().manual_seed(0))
    y = (outputs[..., : len(widths)] > 0).float()
    parts = list(zip(map(of_width, widths), outputs.split(widths, -1), y.split(1, -1), strict=True))
    for call in (
        lambda targets, outputs, y: targets.losses(outputs, y),
        lambda targets, outputs, y: targets.residuals(outputs, y),
        lambda targets, outputs, y: targets.scaled(outputs, y),
        lambda targets, outputs, y: targets.soft_losses(outputs, targets.ideal(y)),
        lambda targets, outputs, y: targets.guesses(outputs),
    ):
        alone = torch.cat([call(*part) for part in parts], dim=-1)
        torch.testing.assert_close(call(of_width(*widths), outputs, y), alone)


def test_words_are_no_regression_target():
    with pytest.raises(TableError, match=r"'high'.*TabAugClassifier"):
        Quantity.fit(["1", "high"])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("outlier", [-999_999, 99_999_999])
@pytest.mark.parametrize("claim_count", [10, 200])
def test_outlier_is_capped_when_most_values_are_equal(sign, outlier, claim_count):
    y = sign * np.r_[np.zeros(600 - claim_count), np.geomspace(100, 9000, claim_count)]
    with pytest.warns(TabAugWarning, match="far beyond"):
        target = Quantity.fit(np.r_[y, sign * outlier])
    assert target.deviation < 1.5 * y.std() and target.bounds == Quantity.fit(y).bounds


@pytest.mark.parametrize("claims", [[9000], [40, 9000], [50, 80, 200, 300, 700, 900, 30_000]])
def test_rare_amounts_among_zeros_are_not_capped(claims):
    assert Quantity.fit(np.r_[np.zeros(600), claims]).caps == (None, None)


def test_missing_label_has_no_loss_or_gradient():
    targets, outputs = of_width(3, 1), torch.ones(2, 4, requires_grad=True)
    y = torch.tensor([[torch.nan, 3], [2, torch.nan]])
    losses = targets.losses(outputs, y)
    losses.sum().backward()
    assert_allclose(losses.detach(), [[0, 4], [np.log(3), 0]], rtol=1e-6)
    for values in outputs.grad, targets.residuals(outputs, y):
        assert (values == 0).tolist() == [[True, True, True, False], [False, False, False, True]]


def test_class_fraction_never_exceeds_one():
    weights = np.random.default_rng(0).random((20, 100))
    assert max(of_width(2)[0].best_constant(np.ones(100), row).max() for row in weights) == 1
