"""`distill`: from a fitted estimator to a small one, and what that lost."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from tabaug.estimators.heldout import of_all
from tabaug.estimators.limits import check_distillation_memory
from tabaug.messages import TableError
from tabaug.recipes import Default
from tabaug.recipes.distill import DistillPlan, distilled
from tabaug.settings import Settings, check
from tabaug.training.run import Run
from tabaug.training.units import find_duplicates

LEAST_ROWS = 20
JUDGING_SHARE, MOST_JUDGES = 0.1, 2000


def student_of(teacher: Any, X: Any, d_model: int, n_layers: int) -> Any:
    if teacher.distillation_:
        raise ValueError("this model is distilled already: distill the original, which loses less")
    shared = {name: getattr(teacher, name) for name in ("random_state", "verbose", "precision")}
    device = teacher._device()
    shared |= {"device": str(device), "backend": teacher._kernels(device)}
    settings = Settings(d_model=d_model, n_layers=n_layers, **shared)
    check(settings)
    x, targets, run = teacher._encoded(X), teacher.targets_, Run(settings)
    if len(x) < LEAST_ROWS:
        raise TableError(
            f"Distilling takes at least {LEAST_ROWS} rows, and got {len(x)}. They need no labels: "
            "pass the training rows, and any others like those to come."
        )

    def means(model: Any, rows: Tensor) -> Tensor:
        return model._run(lambda own: targets.means(model.network_(own)), rows)

    train_x, holdout_x, repeat_count = _split_rows(x, run.seed_for("judges"))
    plan = DistillPlan.of(train_x, targets, d_model, n_layers)
    check_distillation_memory(plan, teacher.schema_.layout, run.device)
    student = clone(teacher)

    def fit_student(run: Run, rows: Tensor) -> None:
        network = distilled(run, plan, teacher.network_, targets, rows, partial(means, teacher))
        student._keep(run, Default(), plan, teacher.schema_, network, targets)

    fit_student(run, train_x)
    theirs, ours = (targets.apart(means(model, holdout_x).numpy()) for model in (teacher, student))
    if repeat_count >= len(holdout_x):  # Rows that recur in X will recur at prediction.
        fit_student(Run(settings), x)
    for name in ("file_form_", "metadata_", "feature_importances_", "validation_metric_"):
        setattr(student, name, copy.deepcopy(getattr(teacher, name)))
    student.target_scores_, student.target_baselines_ = np.full((2, len(targets)), np.nan)
    each = zip(targets, theirs, ours, teacher.target_scores_, strict=True)
    lost = [target.lost(*given) for target, *given in each]
    student.plan_["lost"] = of_all(lost, targets) | {"rows": len(holdout_x)}
    student._inherit(teacher, [own["error_rise"] for own in lost])
    return student


def _split_rows(x: Tensor, seed: int) -> tuple[Tensor, Tensor, int]:
    """Return the training rows, the holdout rows, and how many duplicates of those were left out."""
    row_ids = find_duplicates(x.numpy(), np.zeros((len(x), 1), np.float32)).copies
    first_rows = np.unique(row_ids, return_index=True)[1]
    if len(first_rows) < 2:
        raise TableError(f"Distilling needs distinct rows, and all {len(x):,} rows of X are equal.")
    holdout_count = min(MOST_JUDGES, max(1, int(JUDGING_SHARE * len(first_rows))))
    holdout_ids = np.random.default_rng(seed).permutation(len(first_rows))[:holdout_count]
    is_holdout = torch.from_numpy(np.isin(row_ids, holdout_ids))
    return (
        x[~is_holdout],
        x[first_rows[holdout_ids].tolist()],
        int(is_holdout.sum()) - holdout_count,
    )
