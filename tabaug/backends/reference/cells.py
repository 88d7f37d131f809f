"""The features of encoded cells."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def embed_cells(
    x: Tensor,
    weights: Sequence[Tensor],
    ties: Tensor,
    starts: Tensor,
    with_missing: Tensor,
    tie_gain: float,
    tie_tolerance: float,
) -> Tensor:
    """[B, M, F] -> [B, M, P]: scaled numbers, missing flags, mixes of cosines, and categories."""
    scale, frequency, phase, mix, tie_vectors, table = weights
    n_numeric, n_periodic = scale.shape[1], mix.shape[1]
    values, codes = x.nan_to_num(0.0).split([n_numeric, x.shape[2] - n_numeric], dim=2)
    flags = x[..., with_missing.clamp(0, x.shape[2] - 1)].isnan().float()

    periodic = values[..., :n_periodic]
    cosines = (phase + 2 * math.pi * frequency * periodic[..., None]).cos()
    with torch.autocast(x.device.type, enabled=False):
        mixes = torch.einsum("mpkw,bmpw->bmpk", mix, cosines) * scale[:, :n_periodic, None]
    if ties.numel():
        column = periodic.detach().flatten(0, 1).T.contiguous()  # [p, B * M]
        places = torch.searchsorted(ties, column - tie_tolerance).clamp(max=ties.shape[1] - 1)
        nearest = ties.gather(1, places)
        is_tied = (nearest >= column - tie_tolerance) & (nearest <= column + tie_tolerance)
        places = places.T + ties.shape[1] * torch.arange(n_periodic, device=x.device)
        vectors = _looked_up(tie_vectors.flatten(1, 2), places.reshape(periodic.shape))
        mixes = mixes + vectors * (tie_gain * is_tied.T.reshape(periodic.shape))[..., None]

    last = table.shape[1] - 1
    firsts, lasts = starts.clamp(0, last), F.pad(starts - 1, (0, 1), value=last)[1:].clamp(0, last)
    places = (firsts + codes.clamp(0, 2**40).long()).minimum(lasts.maximum(firsts))
    parts = values * scale, flags, mixes.flatten(2), _looked_up(table, places).flatten(2)
    return torch.cat(parts, dim=2)


def _looked_up(table: Tensor, places: Tensor) -> Tensor:
    """Each member's rows of `table` [M, V, E] at its `places` [B, M, C] -> [B, M, C, E]."""
    members = torch.arange(len(table), device=table.device)[:, None]
    return F.embedding(places + members * table.shape[1], table.flatten(0, 1))
