"""Networks over encoded tables. See `tabaug.layout.Layout` for their input."""

from collections.abc import Callable

from tabaug.layout import Layout
from tabaug.nn.backbone import MASKED, Backbone
from tabaug.nn.ensemble import Ensemble, PackedMLP
from tabaug.nn.heads import Predictor, projection_head
from tabaug.nn.mlp import MLP, BlockMLP
from tabaug.nn.transformer import Transformer

BACKBONES: dict[str, Callable[..., Backbone]] = {
    "transformer": Transformer,
    "mlp": MLP,
    "block_mlp": BlockMLP,
    "packed_mlp": PackedMLP,
}

__all__ = [
    "BACKBONES",
    "MASKED",
    "MLP",
    "Backbone",
    "BlockMLP",
    "Ensemble",
    "Layout",
    "PackedMLP",
    "Predictor",
    "Transformer",
    "projection_head",
]
