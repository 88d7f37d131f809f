"""Which rows to label next: doubtful ones that are unlike each other.

As in Zhdanov's *Diverse mini-batch Active Learning* (2019), the most doubtful rows are clustered, and
each cluster gives one.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import kmeans_plusplus
from torch import Tensor

from tabaug import ops

CANDIDATES = 40  # for each suggestion
LEAST_SHARE = 0.02  # of all rows, since a large table's most doubtful ones may be all of a kind
LEAST_DOUBT = 0.5  # of that of the row ranked 3n, since a label teaches little where all is clear
MOST_CANDIDATES, MOST_CLUSTERS = 20_000, 1000


def check_count(n: Any, n_rows: int) -> None:
    if isinstance(n, bool) or not isinstance(n, Integral) or int(n) < 1:
        raise ValueError(f"the number of suggestions must be a whole number from 1, not {n!r}")
    if int(n) > n_rows:
        raise ValueError(f"{n:,} suggestions were asked for, and there are only {n_rows:,} rows")


def suggested(
    x: Tensor, doubts: np.ndarray | None, embed: Callable[[Tensor], Tensor], n: int, seed: int
) -> np.ndarray:
    """`n` positions among the encoded rows `x`, best first. Without `doubts`, all rows count alike."""
    order, size = np.random.default_rng(seed).permutation(len(x)), MOST_CANDIDATES
    if doubts is not None and doubts.any():
        order = order[np.argsort(-doubts[order], kind="stable")]
        size = min(size, max(CANDIDATES * n, int(LEAST_SHARE * len(x))))
    else:
        doubts = np.ones(len(x))
    hashes = pd.util.hash_pandas_object(pd.DataFrame(x.numpy(), copy=False), index=False)
    is_copy = hashes.iloc[order].duplicated().to_numpy()
    rows = order[~is_copy][: max(size, n)]
    rows = rows[doubts[rows] >= LEAST_DOUBT * doubts[rows[: 3 * n][-1]]]
    weights = doubts[rows].astype(np.float64) + 1e-9
    best = _spread_out(embed(x[rows]), weights, min(n, len(rows), MOST_CLUSTERS), seed)
    return np.r_[rows[best], order[is_copy]][:n]


def _spread_out(points: Tensor, weights: np.ndarray, n_clusters: int, seed: int) -> np.ndarray:
    """All positions: the best of each cluster, from the weightiest cluster down, then the second..."""
    # Random starts could put two centres among near copies. These keep away from each other.
    _, starts = kmeans_plusplus(
        points.double().numpy(), n_clusters, sample_weight=weights, random_state=seed
    )
    columns, init = torch.arange(points.shape[1])[None], torch.from_numpy(starts)[None]
    (labels,), (centers,) = ops.subset_kmeans(points, columns, n_clusters, init=init)
    costs = (points - centers[labels]).norm(dim=1).numpy() / weights  # central, and in doubt
    rows = pd.DataFrame({"cluster": labels.numpy(), "cost": costs, "weight": weights})
    clusters = rows.sort_values("cost", kind="stable").groupby("cluster")
    rows = rows.assign(turn=clusters.cumcount(), total=-clusters["weight"].transform("sum"))
    return rows.sort_values(["turn", "total"]).index.to_numpy()
