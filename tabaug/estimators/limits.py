"""Refuses, before anything is allocated, a network too large to train in this memory.

The estimates are lower bounds, so as to refuse nothing that fits.
"""

import torch

from tabaug.layout import Layout
from tabaug.nn.ensemble import MEMBER_WIDTH
from tabaug.recipes import Plan
from tabaug.recipes.default.plan import DefaultPlan
from tabaug.recipes.distill import DistillPlan
from tabaug.training.hardware import get_total_memory

BYTES_PER_WEIGHT = 16  # itself, its gradient and AdamW's two moments
BYTES_PER_TOKEN_FEATURE = 40  # about 10 floats that a block keeps for the backward pass
BYTES_PER_LAYER = 10_000  # the Python objects of its module, tensors and optimizer state


def check_memory(
    plan: Plan, layout: Layout, n_rows: int, device: torch.device, finetunes: bool = True
) -> None:
    """Raise ValueError if the fit cannot fit in the memory of `device`."""
    width, depth = int(plan.sizes.get("d_model", 64)), int(plan.sizes.get("n_layers", 3))
    batch_size = min(n_rows, int(plan.pretrain.batch_size))
    if plan.backbone == "transformer":
        weights = width * (8 * width * depth + 4 * layout.n_numeric + sum(layout.cardinalities))
        per_row = width * layout.n_columns * max(1, depth - 1) * BYTES_PER_TOKEN_FEATURE
        needed = weights * BYTES_PER_WEIGHT + batch_size * per_row
    else:
        needed = _estimate_mlp_bytes(layout, width, depth, batch_size)
    if finetunes and isinstance(plan, DefaultPlan):
        member_count = plan.n_folds * sum(family.is_informed for family in plan.families)
        width = int(plan.sizes.get("d_model", MEMBER_WIDTH))
        needed = max(needed, member_count * _estimate_mlp_bytes(layout, width, depth, 1))
    task = f"training on {layout.n_columns:,} columns at these sizes"
    _check_bytes(
        needed, device, task, "lower batch_size, d_model or n_layers, or use fewer columns"
    )


def check_distillation_memory(plan: DistillPlan, layout: Layout, device: torch.device) -> None:
    """Raise ValueError if the student cannot be trained in the memory of `device`."""
    width, depth = int(plan.sizes["d_model"]), int(plan.sizes["n_layers"])
    needed = _estimate_mlp_bytes(layout, width, depth, plan.distill.batch_size)
    task = f"distilling with d_model={width:,} and n_layers={depth:,}"
    _check_bytes(needed, device, task, "lower d_model or n_layers")


def _estimate_mlp_bytes(layout: Layout, width: int, depth: int, batch_size: int) -> int:
    weights = width * (width * (depth - 1) + layout.n_columns)
    activations = batch_size * (width * depth + layout.n_columns)
    return weights * BYTES_PER_WEIGHT + 4 * activations + depth * BYTES_PER_LAYER


def _check_bytes(needed: int, device: torch.device, task: str, remedy: str) -> None:
    if needed > (available := get_total_memory(device)):
        raise ValueError(
            f"{task} needs at least {needed / 1e9:,.1f} GB, and the limit is the "
            f"{available / 1e9:,.1f} GB of {device}: {remedy}"
        )
