"""Looks for slow corners: every op against its own reference, over sizes, dtypes and strides, and
every estimator method and command on small, long, wide and categorical tables.

python -m bench.sweep [ops] [estimators] [commands]
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import tabaug
from bench.measure import DEVICE, measure_seconds, randn
from bench.report import markdown
from tabaug import ops
from tabaug.benchmarks.timing import time_call
from tabaug.training.heap import reused_heap

SIZES = [
    (1, 1),
    (1, 300),
    (7, 33),
    (300, 1),
    (300, 47),
    (3, 4096),
    (600, 4096),
    (3000, 9),
    (10**6, 3),
]
DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16}
VARIANTS = ["float32", *DTYPES, "strided", "one thread"]
MOST_CELLS = 4e7  # of the reference's largest tensor


def op_calls(rows: int, columns: int, variant: str) -> Iterator[tuple[str, Callable]]:
    def make(*shape: int) -> torch.Tensor:
        values = randn(*shape, dtype=DTYPES.get(variant, torch.float32))
        return values.mT.contiguous().mT if variant == "strided" else values

    def with_gradient(function: Callable, *args: torch.Tensor, **options: float) -> Callable:
        leaf = args[0].detach().requires_grad_()
        leaves = [leaf, *(arg for arg in args[1:] if arg.requires_grad)]

        def call(backend: str) -> object:
            out = function(leaf, *args[1:], backend=backend, **options)
            return torch.autograd.grad(out, leaves, out)

        return call

    x, tokens, n_subsets = make(rows, columns), columns + 1, min(columns, 4)
    yield "augment", partial(ops.augment, x, make(rows, columns))
    yield "augment at random", partial(ops.augment, x)
    subsets = ops.random_subsets(columns, n_subsets, device=DEVICE)
    yield "subset_kmeans", partial(ops.subset_kmeans, x, subsets, 6)
    yield "reglu", with_gradient(ops.reglu, make(rows, 2 * columns), dropout=0.1)
    weights = [randn(columns, requires_grad=True) for _ in range(2)]
    yield "add_norm", with_gradient(ops.add_norm, x, x, *weights)
    if rows * 2 * tokens**2 <= MOST_CELLS:
        attention, q, k = make(rows, 2, tokens, tokens), *make(2, rows, 2, tokens, 12)
        yield "feature_scores", partial(ops.feature_scores, attention, skip=1)
        yield "feature_scores_qk", partial(ops.feature_scores_qk, q, k, skip=1)
        yield "agata", partial(ops.agata, x, attention)
        yield "agata_qk", partial(ops.agata_qk, x, q, k)
    if rows * 2 * tokens * (tokens + 36) <= MOST_CELLS / 4:
        yield "attention", with_gradient(ops.attention, make(tokens, rows, 3, 2, 12))
    if 4 * rows**2 <= MOST_CELLS:
        labels = torch.randint(6, (4, rows), device=DEVICE)
        yield "info_nce", with_gradient(ops.info_nce, x, make(rows, columns))
        yield (
            "tabcontrast_loss",
            with_gradient(ops.tabcontrast_loss, x, make(4, 6, columns), labels),
        )


@reused_heap()  # as in training, or page faults would decide the large sizes
def sweep_ops() -> pd.DataFrame:
    """Each op's worst case against its reference, and its median."""
    found, threads = [], torch.get_num_threads()
    for (rows, columns), variant in itertools.product(SIZES, VARIANTS):
        torch.set_num_threads(1 if variant == "one thread" else threads)
        for op, call in op_calls(rows, columns, variant):
            ours, plain = (
                measure_seconds(partial(call, backend=b), 0.003, 1) for b in ("auto", "reference")
            )
            found.append((op, f"{rows:,} x {columns:,}", variant, 1e3 * ours, plain / ours))
    torch.set_num_threads(threads)
    table = pd.DataFrame(found, columns=["op", "worst size", "variant", "ms", "speed-up"])
    table["median speed-up"] = table.groupby("op")["speed-up"].transform("median")
    return table.sort_values("speed-up").drop_duplicates("op")


def labelled_table(rows: int, numeric: int, categorical: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, numeric)).round(3)).add_prefix("n")
    words = np.char.add("w", np.arange(3000).astype(str))
    extra = {f"c{j}": rng.choice(words[: 3 * 10 ** (j % 4)], rows) for j in range(categorical)}
    return table.assign(**extra, y=table["n0"] + rng.normal(size=rows) > 0)


# Rows, numbers, categories. Three of them are ten times another, in rows or in columns.
TABLES = [(200, 1, 0), (1000, 400, 0), (1000, 4096, 0), (1000, 2, 40), (1000, 2, 400)]
TABLES += [(100_000, 20, 0), (1_000_000, 20, 0)]


def sweep_estimators() -> pd.DataFrame:
    """Seconds for one epoch of each stage, and for each use of the fitted model."""
    found = []
    for shape, method in itertools.product(TABLES, ["auto", "agata", "tabcontrast"]):
        if method == "agata" and (sum(shape[1:]) > 100 or shape[0] > 10**5):
            continue  # minutes of attention, by its nature
        X = labelled_table(*shape)
        y = X.pop("y")
        model = tabaug.TabAugClassifier(
            method=method, pretrain_epochs=1, finetune_epochs=1, verbose=False
        )
        row = {"rows, numbers, categories": str(shape), "method": method}
        row["fit"] = time_call(partial(model.fit, X, y))
        row["predict"] = time_call(partial(model.predict, X))
        row["transform"] = time_call(partial(model.transform, X))
        with tempfile.TemporaryDirectory() as folder:
            row["save"] = time_call(partial(model.save, Path(folder, "model")))
            row["load"] = time_call(partial(tabaug.load, Path(folder, "model")))
            loaded = tabaug.load(Path(folder, "model"))
        found.append(
            row | {"one row, ms": 1e3 * measure_seconds(partial(loaded.predict, X.head(1)))}
        )
    return pd.DataFrame(found)


def sweep_commands() -> pd.DataFrame:
    """Seconds in a new process, with one epoch of each stage."""
    commands = {
        "--help": "",
        "inspect": "table.csv",
        "pretrain": "table.csv --out encoder --pretrain-epochs 1",
        "fit": "table.csv --target y --out model --pretrain-epochs 1 --finetune-epochs 1",
        "predict": "model table.csv --out predictions.csv",
        "embed": "model table.csv --out vectors.parquet",
    }
    found = []
    for rows in 200, 100_000, 1_000_000:
        with tempfile.TemporaryDirectory() as folder:
            labelled_table(rows, 15, 5).to_csv(Path(folder, "table.csv"), index=False)
            run = partial(subprocess.run, cwd=folder, capture_output=True, check=True)
            times = {
                name: time_call(partial(run, [sys.executable, "-m", "tabaug", name, *args.split()]))
                for name, args in commands.items()
            }
        found.append({"rows": rows} | times)
    return pd.DataFrame(found)


if __name__ == "__main__":
    sweeps = {"ops": sweep_ops, "estimators": sweep_estimators, "commands": sweep_commands}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", nargs="*", choices=sweeps, help="default: all")
    for name in parser.parse_args().sweeps or sweeps:
        print(markdown(sweeps[name]()), end="\n\n", flush=True)
