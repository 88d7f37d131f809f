"""Test error after training in bf16 and in fp32, on real tables.

python -m bench.precision [DIR]    # a folder of <table>.parquet, instead of OpenML
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import tabaug
from bench.papers.data import split
from bench.report import markdown

SIZES = {"agata": {"d_model": 32, "n_layers": 2, "n_heads": 4}, "tabcontrast": {"temperature": 1.0}}
BUDGET = {"pretrain_epochs": 4, "finetune_epochs": 16, "verbose": False}


def error(folder: Path | None, table: str, method: str, precision: str, seed: int) -> float:
    train, validation, test, regression = split(table, folder, seed)
    kind = tabaug.TabAugRegressor if regression else tabaug.TabAugClassifier
    model = kind(method=method, precision=precision, random_state=seed, **SIZES[method], **BUDGET)
    guesses = model.fit(*train, X_val=validation.X, y_val=validation.y).predict(test.X)
    return np.sqrt(np.mean((guesses - test.y) ** 2)) if regression else np.mean(guesses != test.y)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, help="default: download from OpenML")
    folder, rows = parser.parse_args().directory, []
    for table, method in product(["churn", "phoneme", "california"], SIZES):
        rows.append({"table": table, "method": method})
        for precision in "fp32", "bf16":
            errors = [error(folder, table, method, precision, seed) for seed in range(3)]
            rows[-1][precision] = f"{np.mean(errors):.4f} ± {np.std(errors, ddof=1):.4f}"
    print(markdown(pd.DataFrame(rows)))
