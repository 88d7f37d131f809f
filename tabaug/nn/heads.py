"""What sits on top of a backbone."""

from typing import Any

from torch import Tensor, nn

from tabaug import ops
from tabaug.nn import protocol


class ReluHead(nn.Module):
    """The backbone's embeddings [B, width] -> [B, n_outputs], through one hidden layer."""

    def __init__(self, backbone: Any, n_outputs: int) -> None:
        super().__init__()
        width, self.backend = backbone.width, getattr(backbone, "backend", "auto")
        self.hidden, self.out = nn.Linear(width, width), nn.Linear(width, n_outputs)

    def forward(self, x: Tensor) -> Tensor:
        layers = [(layer.weight, layer.bias) for layer in (self.hidden, self.out)]
        return ops.mlp(x, layers, backend=self.backend)


def projection_head(backbone: Any) -> nn.Module:
    """Maps embeddings to where the contrastive loss compares them. It is dropped afterwards."""
    return ReluHead(backbone, max(1, backbone.width // 2))


class Predictor(nn.Module):
    """Encoded rows [B, F] -> logits [B, classes], or standardised values [B, 1]."""

    def __init__(self, backbone: Any, n_outputs: int) -> None:
        super().__init__()
        protocol.check(backbone)
        self.backbone, self.head = backbone, ReluHead(backbone, n_outputs)
        self.n_outputs = n_outputs
        self.row_size = max(getattr(backbone, "row_size", backbone.width), n_outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(protocol.embed(self.backbone, x))
