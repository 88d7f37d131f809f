"""Fine-tuning on labels."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from tabaug.methods.corruption import Corruption
from tabaug.nn.protocol import layout_of

if TYPE_CHECKING:  # It loads pandas, which the methods do without.
    from tabaug.tables.targets import Targets


class Supervised(nn.Module):
    """Rows [B, F], encoded targets [B, T] and weights [B] -> the mean weighted loss.

    A `row_share` of the rows first have 40% of their cells corrupted, in AGATa's three modes. That
    takes a `predictor` with a `backbone`.
    """

    def __init__(self, predictor: Any, targets: "Targets", row_share: float = 0.0) -> None:
        super().__init__()
        self.predictor, self.targets, self.row_share = predictor, targets, row_share
        self.augment = Corruption(layout_of(predictor.backbone) if row_share else None)

    def scores(self, x: Tensor) -> Tensor | None:
        """Of the cells to corrupt. None is at random, which attention has not been found to beat."""
        return None

    def forward(self, x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        if n_rows := round(self.row_share * x.shape[0]):  # A batch is in random order.
            chosen, backbone = x[:n_rows], self.predictor.backbone
            fill, backend = (
                getattr(backbone, "mask_value", 0.0),
                getattr(backbone, "backend", "auto"),
            )
            view, _ = self.augment(
                chosen, self.scores(chosen), donors=x, fill=fill, backend=backend
            )
            x = torch.cat([view, x[n_rows:]])
        return (self.targets.losses(self.predictor(x), y) * weight[:, None]).mean()
