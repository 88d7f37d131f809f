"""k-means in random subsets of the columns."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tabaug.backends.codes import Stream
from tabaug.ops import checks
from tabaug.ops.dispatch import BACKENDS, define, resolve_backend
from tabaug.ops.random import Seed, random_words, seed_tensor

_subset_kmeans = define(
    "subset_kmeans(Tensor x, Tensor subsets, Tensor init, int iters, str backend)"
    " -> (Tensor, Tensor)",
    fake=lambda x, subsets, init, *_: (
        init.new_empty((init.shape[0], x.shape[0])),
        x.new_empty((*init.shape, x.shape[1]), dtype=torch.float32),
    ),
)


def _words(seed: Seed, rows: int, columns: int, stream: Stream, device: torch.device) -> Tensor:
    backend = resolve_backend("auto", device)
    return random_words(seed_tensor(seed, device), rows, columns, int(stream), backend)


def random_subsets(
    n_features: int,
    n_subsets: int,
    *,
    seed: Seed = None,
    device: torch.device | str | None = None,
) -> Tensor:
    """Deals the columns at random into subsets that differ in size by at most one.

    Returns int64 [S, ceil(F / S)], padded with -1.

    >>> (random_subsets(7, 3) >= 0).sum(1)
    tensor([3, 2, 2])
    """
    n_features = checks.integer("n_features", n_features, 1)
    n_subsets = checks.integer("n_subsets", n_subsets, 1, n_features)
    if device is None and isinstance(seed, Tensor):
        device = seed.device
    device = torch.empty(0, device=device).device  # "cuda" becomes "cuda:0"
    order = _words(seed, 1, n_features, Stream.SUBSETS, device)[0].argsort(stable=True)
    return F.pad(order, (0, -n_features % n_subsets), value=-1).view(-1, n_subsets).T.contiguous()


def subset_kmeans(
    x: Tensor,
    subsets: Tensor,
    n_clusters: int,
    *,
    iters: int = 10,
    init: Tensor | None = None,
    seed: Seed = None,
    backend: str = "auto",
) -> tuple[Tensor, Tensor]:
    """Runs Lloyd's k-means on the rows of `x` [B, F], once in each subset of its columns.

    Args:
        subsets: [S, W] column indices. An entry outside [0, F) is padding.
        iters: the most centroid updates. A last assignment follows them.
        init: [S, C] rows to start from, clamped into range. By default distinct random rows.
        backend: "auto", "triton", "native", "reference" or "faiss".

    Returns:
        labels [S, B] in int64, with ties going to the lower cluster, and centers [S, C, F] in
        fp32: the mean of each cluster's whole rows, or zeros if it is empty.

    >>> x = torch.tensor([[0.0, 1.0], [0.2, 3.0], [9.0, 5.0]])
    >>> labels, centers = subset_kmeans(x, torch.tensor([[0]]), 2, init=torch.tensor([[0, 2]]))
    >>> labels, centers[0, 0]
    (tensor([[0, 0, 1]]), tensor([0.1000, 2.0000]))
    """
    checks.tensor("x", x, "BF", checks.FLOATS)
    checks.not_empty("x", x)
    device = x.device
    backend = resolve_backend(backend, device, (*BACKENDS, "faiss"))
    checks.tensor("subsets", subsets, "SW", checks.INDICES, device)
    checks.not_empty("subsets", subsets, batch_dim=None)
    n_clusters = checks.integer("n_clusters", n_clusters, 1)
    iters = checks.integer("iters", iters, 0, 2**31 - 1)
    if init is None:  # with fewer rows than clusters, the surplus is clamped to the last row
        words = _words(seed, subsets.shape[0], max(x.shape[0], n_clusters), Stream.STARTS, device)
        init = words.topk(n_clusters).indices
    else:
        checks.tensor("init", init, "SC", checks.INDICES, device)
        checks.size("init", init, 0, subsets.shape[0], "the number of subsets")
        checks.size("init", init, 1, n_clusters, "n_clusters")
    return _subset_kmeans(checks.no_grad(x), subsets.long(), init.long(), iters, backend)
