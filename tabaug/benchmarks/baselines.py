"""The baselines of the ops: the same work in the fastest plain PyTorch that we could write."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

TEMPERATURE = 0.7
RATIO = 0.4
KMEANS_ITERATIONS = 10


def agata(x: Tensor, attention: Tensor) -> Tensor:
    rows, features = x.shape
    # Summing everything and taking [CLS] back out is quicker than summing a slice.
    received = attention.flatten(1, 2).sum(1) - attention[:, :, 0].sum(1)
    count = max(1, int(RATIO * features + 0.5))
    chosen = received[:, 1:].topk(count, largest=False, sorted=False).indices
    steps = torch.randint(1, max(2, rows), (rows, count), device=x.device)
    donors = (steps + torch.arange(rows, device=x.device).unsqueeze(1)) % rows
    return x.scatter(1, chosen, x[donors, chosen])


def agata_qk(x: Tensor, q: Tensor, k: Tensor) -> Tensor:
    return agata(x, torch.softmax((q / q.shape[-1] ** 0.5) @ k.mT, dim=-1))


def _build_membership(labels: Tensor, n_clusters: int) -> Tensor:
    return (
        torch.arange(n_clusters, device=labels.device).unsqueeze(1) == labels.unsqueeze(1)
    ).float()


def _compute_centers(x: Tensor, labels: Tensor, n_clusters: int) -> Tensor:
    members = _build_membership(labels, n_clusters)
    return (members @ x.float()) / members.sum(2, keepdim=True).clamp_min(1)


def subset_kmeans(x: Tensor, subsets: Tensor, init: Tensor) -> tuple[Tensor, Tensor]:
    """All subsets at once, in batched products."""
    points = F.pad(x.float(), (0, 1))[:, subsets].permute(1, 0, 2).contiguous()
    centroids = points.take_along_dim(init.unsqueeze(2), dim=1)
    for step in range(KMEANS_ITERATIONS + 1):
        lengths = (centroids * centroids).sum(2).unsqueeze(1)
        labels = torch.baddbmm(lengths, points, centroids.mT, alpha=-2).argmin(2)
        if step < KMEANS_ITERATIONS:
            members = _build_membership(labels, init.shape[1])
            sizes = members.sum(2, keepdim=True)
            centroids = ((members @ points) / sizes.clamp_min(1)).where(sizes > 0, centroids)
    return labels, _compute_centers(x, labels, init.shape[1])


def faiss_kmeans(x: Tensor, subsets: Tensor, init: Tensor) -> tuple[Tensor, Tensor]:
    """`faiss.Kmeans` on each subset, with its subsampling off."""
    import faiss

    table, n_clusters, subset_labels = x.float().cpu().numpy(), init.shape[1], []
    limits = {"min_points_per_centroid": 1, "max_points_per_centroid": len(x)}
    for subset, start in zip(subsets.tolist(), init.tolist(), strict=True):
        points = table.take([column for column in subset if column >= 0], axis=1)
        kmeans = faiss.Kmeans(
            points.shape[1], n_clusters, niter=KMEANS_ITERATIONS, gpu=x.is_cuda, **limits
        )
        kmeans.train(points, init_centroids=points[start])
        subset_labels.append(kmeans.assign(points)[1])
    labels = torch.from_numpy(np.stack(subset_labels)).to(x.device)
    return labels, _compute_centers(x, labels, n_clusters)


def info_nce(anchors: Tensor, positives: Tensor) -> Tensor:
    logits = F.linear(F.normalize(anchors) / TEMPERATURE, F.normalize(positives))
    return F.cross_entropy(logits, torch.arange(logits.shape[0], device=logits.device))


def tabcontrast_loss(z: Tensor, center_z: Tensor, labels: Tensor) -> Tensor:
    z = F.normalize(z)
    scaled = z / TEMPERATURE
    in_common = (labels.unsqueeze(1) == labels.unsqueeze(2)).sum(0, dtype=torch.uint8)
    is_negative = in_common < max(1, labels.shape[0] // 2)
    negatives = F.linear(scaled, z).where(is_negative, -1e4).logsumexp(1)
    to_centers = F.normalize(center_z, dim=2) @ scaled.T
    return F.softplus(negatives - to_centers.gather(1, labels.unsqueeze(1)).squeeze(1)).mean()


def neighbours(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    return torch.cdist(queries.float(), points.float()).topk(k, largest=False)


def pair_parameters(parameters: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Group alternating weights and biases into a (weight, bias) for each layer."""
    return list(zip(parameters[::2], parameters[1::2], strict=True))


def mlp(x: Tensor, *parameters: Tensor) -> Tensor:
    """One `baddbmm` for each layer of all members. `x` is [rows, members, width]."""
    x = x.transpose(0, 1)
    for index, (weight, bias) in enumerate(pair_parameters(parameters)):
        x = torch.baddbmm(bias[:, None], x.relu_() if index else x, weight.mT)
    return x.transpose(0, 1)
