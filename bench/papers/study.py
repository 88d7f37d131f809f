"""Runs the variants of AGATa beside random columns, with 200 labels and with all."""

import json
from functools import cache, partial
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np

from bench.papers import data, results, variants
from bench.papers.data import Split
from bench.papers.plan import FEW, PLAIN, Job, Study, jobs
from tabaug import TabAugClassifier, TabAugEncoder, TabAugRegressor

PRETRAINING: dict[str, dict[str, Any]] = {
    "AGATa": {"method": "agata"},
    "Random columns": {"method": "agata", "selection": "random"},
    "[CLS] scores": {"method": variants.Cls},
    "Sampled": {"method": variants.Sampled},
}
KEPT = {
    "Sampled, kept on": "Sampled",
    "Random, kept on": "Random columns",
    "Random, then sampled": "Random columns",
}
"""Those that corrupt rows in fine-tuning too, and the encoder that each starts from."""
INFORMED = "Scores from labels"


def run(study: Study, tables: Path | None, folder: Path) -> None:
    case = None
    for job in jobs({"variants": study}):
        path = results.rows_path(folder, job)
        if case is None or case.key != (job.table, job.seed):
            case = _Case(study, job, data.split(job.table, tables, job.seed))
        for labels in results.to_do(path, job, json.dumps(case.settings)):
            started = process_time()
            model = case.fitted(job.model, labels)
            scores = model.evaluate(*case.split.test)
            metric = "rmse" if case.split.regression else "accuracy"
            is_binary = not case.split.regression and len(model.classes_) == 2
            error = 1 - scores["auc"] if is_binary else scores.get("log_loss", scores[metric])
            row = job.row(labels) | {"metric": metric, "score": round(scores[metric], 6)}
            row |= {"error": round(error, 6), "finetune_epochs": len(model.history_)}
            row |= {"cpu_seconds": round(process_time() - started, 1)}
            results.append(path, row | {"settings": json.dumps(case.settings)})


class _Case:
    """One split of one table. Models share the encoders and the fits that they have in common."""

    def __init__(self, study: Study, job: Job, split: Split) -> None:
        self.key, self.split, self.study = (job.table, job.seed), split, study
        n_rows, n_columns = split.train.X.shape
        self.settings = {"train_rows": n_rows, "columns": n_columns}
        self.settings |= study.budget(n_rows, n_columns) | study.sizes
        self.keywords = study.sizes | {"backbone": "transformer", "random_state": job.seed}
        self.fitted, self._encoder = cache(self._fitted), cache(self._pretrained)

    def _pretrained(self, name: str, labels: float | None = None) -> TabAugEncoder:
        if name == INFORMED:
            scorer = self.fitted(PLAIN, labels).network_.backbone
            own = {"method": partial(variants.Informed, scorer=scorer)}
        else:
            own = PRETRAINING[name]
        epochs = self.settings["pretrain_epochs"]
        return TabAugEncoder(**own, **self.keywords, pretrain_epochs=epochs).fit(self.split.train.X)

    def _fitted(self, name: str, labels: float) -> Any:
        (train, validation, _, regression), given = self.split, {}
        if labels == FEW:  # The fit holds out a fifth of them.
            known = data.is_labelled(train.y, FEW / len(train.y), regression)
            given = {"X_unlabeled": train.X[~known]} if name == PLAIN else {}
            train = train.take(np.flatnonzero(known))
        else:
            given = {"X_val": validation.X, "y_val": validation.y}
        keywords: dict[str, Any] = self.keywords | {"method": None}
        if name != PLAIN:
            pretraining = (name, labels) if name == INFORMED else (KEPT.get(name, name),)
            keywords = {"encoder": self._encoder(*pretraining), "random_state": self.key[1]}
            keywords["corrupt_finetuning"] = name in KEPT
            if name in ("Sampled, kept on", "Random, then sampled"):
                keywords["method"] = variants.SampledFinetuning()
        epochs = self.study.finetune_epochs(self.settings["finetune_rows"], len(train.y))
        kind = TabAugRegressor if regression else TabAugClassifier
        return kind(**keywords, finetune_epochs=epochs).fit(*train, **given)
