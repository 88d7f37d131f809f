"""The two contrastive losses."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tabaug.backends.reference.precision import matmul


def unit(z: Tensor) -> Tensor:
    """Rows of length 1, in fp32. A zero row has no direction: it stays zero, with no gradient."""
    squares = z.float().square().sum(-1, keepdim=True)
    return z * torch.where(squares <= 1e-24, 0.0, squares.clamp(min=1e-24).rsqrt())


def info_nce(anchors: Tensor, positives: Tensor, temperature: float, offset: int) -> Tensor:
    """[B, D], [N, D] -> a scalar."""
    logits = matmul(unit(anchors), unit(positives).T) / temperature
    own = torch.arange(anchors.shape[0], device=anchors.device) + offset
    return F.cross_entropy(logits, own, reduction="sum") / max(1, anchors.shape[0])


def tabcontrast_loss(
    z: Tensor, center_z: Tensor, labels: Tensor, temperature: float, min_shared: int, n_scored: int
) -> Tensor:
    """[B, D], [S, C, D], [S, B] -> a scalar: the mean loss of the first `n_scored` rows."""
    z, center_z, labels = unit(z), unit(center_z), labels.clamp(0, center_z.shape[1] - 1)
    own, own_labels = z[:n_scored], labels[:, :n_scored]
    shared = (own_labels[:, :, None] == labels[:, None, :]).sum(0)
    # A finite stand-in for -inf, so that a row with no negatives gets zero gradient, not NaN.
    negatives = (matmul(own, z.T) / temperature).masked_fill(shared >= min_shared, -1e30)
    positive = matmul(center_z, own.T).gather(1, own_labels[:, None])[:, 0] / temperature
    return F.softplus(negatives.logsumexp(1) - positive).sum() / max(1, own_labels.numel())
