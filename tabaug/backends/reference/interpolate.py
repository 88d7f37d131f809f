import torch
from torch import Tensor


def interpolate(values: Tensor, knots: Tensor, levels: Tensor) -> Tensor:
    """`np.interp` of each column of `values` [N, F] through its knots and levels [F, K], in fp32."""
    columns = values.T.contiguous()
    at = torch.searchsorted(knots[:, 1:-1].contiguous(), columns, right=True)
    (low, high), (first, last) = (
        [own.gather(1, at + i) for i in (0, 1)] for own in (knots, levels)
    )
    share = (columns / 2 - low / 2) / (high / 2 - low / 2)  # halves cannot overflow
    scaled = first + share.where(share > 0, 0).clamp(max=1) * (last - first)
    return scaled.where(~columns.isnan(), columns).T.float()
