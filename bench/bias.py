"""How far the default recipe's `validation_score_` lies above the truth, on coin flips.

python -m bench.bias [FITS]
"""

import argparse

import numpy as np
import pandas as pd

from bench.report import markdown
from tabaug import TabAugClassifier

SMALL = {"d_model": 32, "pretrain_epochs": 2, "verbose": False}


def excess(seed: int) -> dict[str, float]:
    """Points of accuracy, from 400 training rows and 200 more to validate on."""
    X, y = np.random.default_rng(seed).normal(size=(600, 8)), np.arange(600) % 2
    model = TabAugClassifier(**SMALL, random_state=seed)
    found = {"held-out folds": model.fit(X[:400], y[:400]).validation_score_ - 0.5}
    model.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    found["X_val"] = model.validation_score_ - 0.5
    model.network_.shares.fill_(1 / len(model.network_.shares))
    found["X_val, from the shares alone"] = model.validation_score_ - model.score(X[400:], y[400:])
    return {name: 100 * value for name, value in found.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fits", nargs="?", type=int, default=200, help="the number of seeds")
    runs = pd.DataFrame(map(excess, range(parser.parse_args().fits)))
    print(markdown(runs.agg(["mean", "sem"]).T.reset_index(names="judge")))
