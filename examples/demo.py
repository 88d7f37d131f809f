"""What `make demo` shows: the fused op beside plain PyTorch, then learning from few labels."""

import argparse
import statistics
import time

import torch
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import tabaug
from tabaug import ops
from tabaug.ops.dispatch import resolve_backend

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
N_LABELS = 100
SMALL_TRANSFORMER = {"d_model": 32, "n_layers": 2, "n_heads": 4}  # so that this takes a minute
NETWORKS = {
    "tabaug's default": {},
    "TabContrast": {"method": "tabcontrast", "pretrain_epochs": 100},
    "AGATa, on a small transformer": {
        "method": "agata",
        "pretrain_epochs": 30,
        **SMALL_TRANSFORMER,
    },
    "An MLP with no pretraining": {"method": None},
}


def plain_agata(x, q, k):
    """`ops.agata_qk(x, q, k, mode="shuffle")` as one would write it in PyTorch."""
    attention = (q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1)
    scores = attention[:, :, 1:, 1:].mean((1, 2))
    lowest = scores.topk(round(0.4 * x.shape[1]), largest=False).indices
    mask = torch.zeros_like(x, dtype=torch.bool).scatter_(1, lowest, True)
    donors = torch.randint(len(x), x.shape, device=x.device)
    return torch.where(mask, x.gather(0, donors), x), mask


def milliseconds(call, repeats=5):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.get_device_module(DEVICE).synchronize()
    return 1e3 * (time.perf_counter() - start) / repeats


def race_the_op(n_columns):
    x = torch.randn(256, n_columns, device=DEVICE)
    q, k = torch.randn(2, 256, 8, n_columns + 1, 8, device=DEVICE)
    calls = [lambda: plain_agata(x, q, k), lambda: ops.agata_qk(x, q, k, mode="shuffle")]
    rounds = [[milliseconds(call) for call in calls] for _ in range(12)][1:]  # the first warms up
    plain, fused = map(statistics.median, zip(*rounds, strict=True))
    print(f"Scoring and corrupting 256 rows of {n_columns} columns, from Q and K:")
    print(f"  plain PyTorch, eager  {plain:.3f} ms")
    print(f"  tabaug.ops.agata_qk   {fused:.3f} ms, a speed-up of {plain / fused:.1f}x\n")


def accuracies(X, y, seed, **overrides):
    """Each model's test accuracy on one split."""
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=seed)
    X, X_rest, y, _ = train_test_split(X, y, train_size=N_LABELS, stratify=y, random_state=seed)
    models = {
        name: tabaug.TabAugClassifier(**keywords | overrides, random_state=seed, verbose=False)
        for name, keywords in NETWORKS.items()
    }
    for model in models.values():
        model.fit(X, y, X_unlabeled=X_rest)
    # The usual leaves of 20 rows would be too coarse for so few labels.
    trees = HistGradientBoostingClassifier(min_samples_leaf=5, max_features=0.1, random_state=seed)
    models["scikit-learn's boosted trees"] = trees.fit(X, y)
    return {name: model.score(X_test, y_test) for name, model in models.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, help="of pretraining, for every network")
    parser.add_argument("--splits", type=int, default=3, help="random splits, from seed 0 up")
    args = parser.parse_args()
    overrides = {} if args.epochs is None else {"pretrain_epochs": args.epochs}
    X, y = load_digits(return_X_y=True)

    print(f"Back end: {resolve_backend('auto', DEVICE)}, on {DEVICE}\n")
    race_the_op(30)
    print(f"Handwritten digits: {len(X):,} rows of {X.shape[1]} columns, a quarter for the test.")
    print(
        f"Of the others {N_LABELS} keep their labels. Fitting takes about a minute...", flush=True
    )
    splits = [accuracies(X, y, seed, **overrides) for seed in range(args.splits)]
    print(f"\n  {'':30}  Test accuracy  Each split")
    for name in splits[0]:
        found = [split[name] for split in splits]
        each = ", ".join(f"{score:.3f}" for score in found)
        print(f"  {name:30}  {statistics.mean(found):13.3f}  {each}")


if __name__ == "__main__":
    main()
