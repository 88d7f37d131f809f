"""Runs the jobs that have no result yet. Only `_evaluate` and `_separation` see test rows."""

import json
from functools import lru_cache
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.manifold import TSNE
from sklearn.metrics import accuracy_score, root_mean_squared_error
from sklearn.neighbors import NearestNeighbors

from bench.papers import classical, data, results
from bench.papers.data import Rows, Split
from bench.papers.plan import CLASSICAL, NETWORKS, Job, Study, jobs
from tabaug import TabAugClassifier, TabAugEncoder, TabAugRegressor

TSNE_ROWS = 1500
NEIGHBOURS = 15


def run(studies: dict[str, Study], tables: Path | None, folder: Path) -> None:
    """`tables` is a folder of Parquet files, or None to download. Results go to `folder`."""
    split_of = lru_cache(maxsize=1)(data.split)
    for job in jobs(studies):
        _run_job(job, studies[job.study], split_of(job.table, tables, job.seed), folder)


def _run_job(job: Job, study: Study, split: Split, folder: Path) -> None:
    path, settings = results.rows_path(folder, job), _settings(job, study, split)
    text = json.dumps(settings)
    if not (shares := results.to_do(path, job, text)):
        return

    encoder, started = None, process_time()
    if "pretrain_epochs" in settings:
        encoder = TabAugEncoder(
            **settings["keywords"],
            pretrain_epochs=settings["pretrain_epochs"],
            random_state=job.seed,
        ).fit(split.train.X)
    pretrain_seconds = process_time() - started

    for share in shares:
        started = process_time()
        model: Any = _fit(job, settings, split, share, encoder) if share else encoder
        if job.study == "tsne":
            metric = "neighbour agreement"
            score = _separation(job, model, share, split.test, folder)
        else:
            metric, score = _evaluate(model, split)
        is_tuned = share and job.model not in CLASSICAL
        row = job.row(share) | {
            "metric": metric,
            "score": round(score, 6),
            "finetune_epochs": (model.history_.stage == "finetune").sum() if is_tuned else 0,
            "cpu_seconds": round(pretrain_seconds + process_time() - started, 1),
            "settings": text,
        }
        results.append(path, row)
        pretrain_seconds = 0.0  # it counts once, toward the first run that uses the encoder


def _settings(job: Job, study: Study, split: Split) -> dict[str, Any]:
    n_rows, n_columns = split.train.X.shape
    settings: dict[str, Any] = {"train_rows": n_rows, "columns": n_columns}
    if job.model in CLASSICAL:
        bounded = job.table in study.bounded
        return settings | {"candidates": classical.candidates(job.model, split.regression, bounded)}
    keywords = NETWORKS[job.model]
    if keywords.get("backbone") == "transformer":
        keywords = keywords | study.sizes
    budget = study.budget(n_rows, n_columns)
    if not keywords["method"]:
        del budget["pretrain_epochs"]
    return settings | budget | {"keywords": keywords}


def _fit(
    job: Job, settings: dict[str, Any], split: Split, share: float, encoder: TabAugEncoder | None
) -> Any:
    """Fits on `share` of the training labels, and validates on that share of the others."""
    known = data.is_labelled(split.train.y, share, split.regression)
    train = split.train.take(known)
    validation = split.validation.take(
        data.is_labelled(split.validation.y, share, split.regression)
    )
    if job.model in CLASSICAL:
        return classical.fit(
            job.model, settings["candidates"], train, validation, split.regression, job.seed
        )
    epochs = Study.finetune_epochs(settings["finetune_rows"], len(train.y))
    kind = TabAugRegressor if split.regression else TabAugClassifier
    model = kind(
        **settings["keywords"], encoder=encoder, finetune_epochs=epochs, random_state=job.seed
    )
    # Without pretraining the unlabelled rows still scale the columns, as they do for an encoder.
    unlabelled = split.train.X[~known] if encoder is None and not known.all() else None
    return model.fit(*train, X_unlabeled=unlabelled, X_val=validation.X, y_val=validation.y)


def _evaluate(model: Any, split: Split) -> tuple[str, float]:
    guesses = model.predict(split.test.X)
    if split.regression:
        return "rmse", root_mean_squared_error(split.test.y, guesses)
    return "accuracy", accuracy_score(split.test.y, guesses)


def _separation(job: Job, model: Any, share: float, test: Rows, folder: Path) -> float:
    X, y = test.take(np.arange(min(TSNE_ROWS, len(test.y))))
    points = TSNE(random_state=job.seed).fit_transform(model.transform(X))
    if job.seed == 0:
        table = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "label": y})
        path = results.points_path(folder, job.model, share)
        results.write(path, table.to_csv(index=False, float_format="%.2f"))
    return neighbour_agreement(points, y)


def neighbour_agreement(points: np.ndarray, y: np.ndarray) -> float:
    """The share of each point's nearest neighbours that have its class, on average."""
    _, neighbours = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(points).kneighbors()
    return float((y[neighbours] == y[:, None]).mean())
