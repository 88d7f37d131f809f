"""Microbenchmarks of the ops against plain PyTorch, for `tabaug bench` and pytest-benchmark.

This module imports nothing, so that the command can list the ops without loading torch.
"""

DEFAULT_SHAPES = {
    "agata": (256, 28),
    "agata_qk": (256, 28),
    "subset_kmeans": (256, 54),
    "info_nce": (256, 64),
    "tabcontrast_loss": (256, 64),
    "neighbours": (4096, 16),
    "mlp": (256, 64),
    "embed_cells": (256, 28),
    "adamw": (128, 128),
}
"""Each op's default (rows, columns). The builders in `cases.py` define what the two count."""
