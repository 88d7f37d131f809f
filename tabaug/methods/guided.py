"""The default's fine-tuning: supervised, while the columns that matter least are corrupted."""

from typing import Any

import torch
from torch import Tensor, nn

from tabaug.methods.corruption import Corruption
from tabaug.nn.ensemble import Ensemble

FLOOR = 0.1  # on an importance of mean 1, so that no column is corrupted nearly always


class Guided(nn.Module):
    """Rows [B, M, F], targets [B, M, T] and weights [B, M] for M members -> their mean loss.

    A random `row_share` of the rows have `ratio` of their cells swapped for other rows'. The columns
    are sampled, at odds of 1 / (importance + FLOOR): always to take the lowest would keep the
    network from ever learning that one of them matters.

    Attributes:
        importance: of each of the layout's wholes, with mean 1. It starts even, and `sensitivity`
            gives better values.
    """

    def __init__(
        self, network: Ensemble, row_share: float, *, ratio: float = 0.4, backend: str = "auto"
    ) -> None:
        super().__init__()
        self.network, self.row_share, self.ratio, self.backend = network, row_share, ratio, backend
        self.augment = Corruption(network.backbone.layout)
        self.importance = nn.Buffer(torch.ones(self.augment.n_wholes))

    def corrupt(self, x: Tensor) -> Tensor:
        """[N, F] -> [N, F]. A batch is in random order, so its first rows will do for a sample."""
        chosen = x[: round(self.row_share * len(x))]
        # The earliest of exponential waiting times are a weighted sample without replacement.
        logs = x.new_empty(len(chosen), len(self.importance)).uniform_().log_()
        waits = logs * -(self.importance + FLOOR)
        options: Any = {"ratio": self.ratio, "mode": "shuffle", "backend": self.backend}
        return torch.cat([self.augment(chosen, waits, donors=x, **options)[0], x[len(chosen) :]])

    def forward(self, x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        view, network = self.corrupt(x.flatten(0, 1)).view_as(x), self.network
        if network.rank:
            each = map(network.targets.losses, network.one_by_one(view), y.unbind(1))
            losses = torch.stack([*each], dim=1)
        else:
            losses = network.targets.losses(network.members(view), y)
        return (losses * weight[..., None]).mean()


@torch.enable_grad()
def sensitivity(network: Ensemble, x: Tensor, augment: Corruption) -> Tensor:
    """For each whole, how far the outputs on `x` [B, F] move if it is another row's. The mean is 1.

    It is a first-order estimate, so one backward pass scores every column, however many there are.
    """
    cells = network.backbone.cells
    features = (
        cells(x[:, None].expand(-1, network.backbone.n_members, -1)).detach().requires_grad_()
    )
    outputs = network.read_out(features)
    direction = network.targets.random_residuals(outputs)
    # As `grad_outputs`, the direction would make torch import sympy, for half a second.
    (slopes,) = torch.autograd.grad((outputs * direction.detach()).sum(), features)
    moves = (slopes * (features - features.roll(1, 0))).detach()
    by_column = moves.new_zeros(*moves.shape[:2], x.shape[1]).index_add(2, cells.owners, moves)
    squares = augment.summed(by_column).abs().mean((0, 1)).square() + 1e-30
    return squares / squares.mean()
