import torch
from torch import Tensor

from tabaug.backends.lloyd import lloyd


def nearest(points: Tensor, centroids: Tensor) -> Tensor:
    return torch.cdist(points, centroids, compute_mode="donot_use_mm_for_euclid_dist").argmin(-1)


def subset_kmeans(x: Tensor, subsets: Tensor, init: Tensor, iters: int) -> tuple[Tensor, Tensor]:
    return lloyd(x, subsets, init, iters, nearest)
