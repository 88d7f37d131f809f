import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import tabaug
from tabaug import TabAugClassifier, TabAugRegressor
from tabaug.recipes import distill
from tabaug.training.units import assign_row_ids


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(distill, "N_ROWS", (10_000, 10_000))
    monkeypatch.setattr(distill, "STEPS", 300)


@pytest.mark.parametrize("method", ["auto", "agata"])
def test_a_student_answers_as_its_teacher_and_says_how_closely(
    method, table, labels, small, tmp_path
):
    teacher = TabAugClassifier(**small | {"method": method}).fit(table, labels)
    before = teacher.predict_proba(table)
    teacher.distill(table).save(tmp_path / "m")
    student = pickle.loads(pickle.dumps(tabaug.load(tmp_path / "m")))
    assert type(student) is TabAugClassifier and student.network_.backbone.n_members == 1
    assert abs(student.predict_proba(table) - before).mean() < 0.02
    assert student.distillation_["agreement"] > 0.9 and student.distillation_["rows"] == 24
    assert 0 <= student.distillation_["error_rise"] < 0.05 and teacher.distillation_ is None
    np.testing.assert_array_equal(teacher.predict_proba(table), before)
    assert np.isnan(student.validation_score_) and len(student.suggest_labels(table, 3)) == 3
    with pytest.raises(ValueError, match="distilled model has no held-out rows"):
        student.validation_scores_  # noqa: B018
    with pytest.raises(ValueError, match="distilled already"):
        student.distill(table)
    assert student.fit(table, labels).distillation_ is None


def test_a_student_keeps_the_trend_and_widens_its_intervals_by_what_it_lost(small):
    rng, day = np.random.default_rng(0), np.arange(900)
    X = pd.DataFrame({"date": pd.Timestamp("2022") + pd.to_timedelta(day, "D")})
    X["price"] = rng.normal(size=900)
    y = 0.05 * day - 4 * X.price + rng.normal(size=900)
    teacher = TabAugRegressor(**small | {"method": "auto", "finetune_epochs": 20})
    teacher.fit(X[:600], y[:600])
    good, poor = (teacher.distill(X[:600], d_model=32), teacher.distill(X[:20], d_model=2))
    assert good.schema_.layout.trends
    assert abs(good.predict(X[600:]) - teacher.predict(X[600:])).mean() < 0.3
    assert good.distillation_["error_rise"] < poor.distillation_["error_rise"]
    widths = [np.ptp(own.predict_interval(X[:600]), axis=1).mean() for own in (teacher, good)]
    assert widths[1] == pytest.approx(widths[0] * (1 + good.distillation_["error_rise"]), rel=0.02)


def test_too_few_rows_or_a_wrong_size_is_refused(table, labels, small):
    model = TabAugClassifier(**small).fit(table, labels)
    with pytest.raises(ValueError, match="at least 20 rows"):
        model.distill(table[:5])
    with pytest.raises(ValueError, match="d_model"):
        model.distill(table, d_model=0)


@pytest.mark.parametrize("sizes", [{"d_model": 10**6}, {"d_model": 2, "n_layers": 10**9}])
def test_distill_rejects_a_size_that_cannot_fit_in_memory(sizes, table, labels, small):
    model = TabAugClassifier(**small).fit(table, labels)
    with pytest.raises(ValueError, match=r"needs at least .* GB.*lower d_model or n_layers"):
        model.distill(table, **sizes)


@pytest.mark.parametrize(
    "rows", [np.arange(120) % 30, np.random.default_rng(0).integers(30, size=900)]
)
def test_distill_validates_on_no_duplicate_of_a_training_row(
    rows, table, labels, small, monkeypatch
):
    teacher, train_sets = TabAugClassifier(**small).fit(table, labels), []

    def record_rows(run, plan, network, targets, x, answer):
        train_sets.append(set(assign_row_ids(torch.cat([encoded, x]).numpy())[30:]))
        return distill.distilled(run, plan, network, targets, x, answer)

    encoded = torch.from_numpy(teacher.schema_.transform(table[:30]))
    monkeypatch.setattr("tabaug.estimators.student.distilled", record_rows)
    student = teacher.distill(table.iloc[rows], d_model=8)
    assert student.distillation_["rows"] == 3
    # The validated student saw none of the holdout rows, and the returned one saw all rows.
    assert [len(row_ids) for row_ids in train_sets] == [27, 30]


def test_distill_rejects_copies_of_one_row(table, labels, small):
    with pytest.raises(ValueError, match="all 50 rows of X are equal"):
        TabAugClassifier(**small).fit(table, labels).distill(table.iloc[[0] * 50])
