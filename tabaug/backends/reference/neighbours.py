import torch
from torch import Tensor

BLOCK_CELLS = 1 << 26  # differences at once. Some devices store them all.


def neighbours(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """[B, D], [N, D] -> the k least squared distances [B, k], and the indices of those points."""
    squares, indices = [], []
    for block in queries.split(max(1, BLOCK_CELLS // (len(points) * max(16, points.shape[1])))):
        distances = torch.cdist(block, points, compute_mode="donot_use_mm_for_euclid_dist")
        nearest, order = distances.sort(stable=True)
        squares.append(nearest[:, :k].square())
        indices.append(order[:, :k].clone())
    return torch.cat(squares), torch.cat(indices)
