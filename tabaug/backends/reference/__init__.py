"""Every op in plain PyTorch. This is the specification that the other back ends are tested against.

Arguments arrive checked and non-empty. The differentiable ops are left to autograd here, so they
have no backward functions, and the losses store their whole matrix of logits.
"""

from tabaug.backends.reference.adamw import adamw
from tabaug.backends.reference.cells import embed_cells
from tabaug.backends.reference.corrupt import corrupt, feature_scores, feature_scores_qk
from tabaug.backends.reference.interpolate import interpolate
from tabaug.backends.reference.kmeans import subset_kmeans
from tabaug.backends.reference.layers import add_norm, attention, mlp, reglu
from tabaug.backends.reference.losses import info_nce, tabcontrast_loss
from tabaug.backends.reference.neighbours import neighbours
from tabaug.backends.reference.random import random_words

__all__ = [
    "adamw",
    "add_norm",
    "attention",
    "corrupt",
    "embed_cells",
    "feature_scores",
    "feature_scores_qk",
    "info_nce",
    "interpolate",
    "mlp",
    "neighbours",
    "random_words",
    "reglu",
    "subset_kmeans",
    "tabcontrast_loss",
]
