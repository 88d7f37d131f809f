"""Lloyd's k-means in column subsets, around a nearest-centroid search that the caller supplies."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def cluster_means(points: Tensor, labels: Tensor, if_empty: Tensor) -> Tensor:
    """[S, B, W], [S, B] -> [S, C, W], taken from `if_empty` where a cluster has no member."""
    members = labels[:, None] == torch.arange(if_empty.shape[1], device=labels.device)[:, None]
    counts = members.sum(-1, keepdim=True)
    return torch.where(counts > 0, members.float() @ points / counts, if_empty)


def lloyd(
    x: Tensor,
    subsets: Tensor,
    init: Tensor,
    iters: int,
    nearest: Callable[[Tensor, Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    """x [B, F], subsets [S, W], init [S, C] -> labels [S, B] int64, centers [S, C, F] fp32.

    `nearest` maps points [S, B, W] and centroids [S, C, W] to labels [S, B].
    """
    (rows, features), x = x.shape, x.float()
    columns = subsets.where((subsets >= 0) & (subsets < features), features)
    # Centring keeps a large common offset out of the sums. Padding reads the added zero column.
    points = F.pad(x - x.nanmean(0), (0, 1))[:, columns].transpose(0, 1).contiguous()
    centroids = points.take_along_dim(init.clamp(0, rows - 1)[..., None], dim=1)
    with torch.autocast(x.device.type, enabled=False):
        for _ in range(iters):
            centroids = cluster_means(points, nearest(points, centroids), if_empty=centroids)
        labels = nearest(points, centroids)
        return labels, cluster_means(x, labels, if_empty=x.new_zeros(*init.shape, features))
