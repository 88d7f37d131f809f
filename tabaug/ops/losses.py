"""The contrastive losses.

A fused back end returns the gradients with the loss, while the normalised rows are at hand, so the
backward pass only scales them.
"""

from typing import Any

import torch
from torch import Tensor

from tabaug.backends import reference
from tabaug.ops import checks
from tabaug.ops.dispatch import define, fastest_backend

MIN_TEMPERATURE = 1e-6
MOST_TRITON_WIDTH = 1024


def _define_loss(name: str, arguments: str) -> Any:
    """An op from two embeddings to (loss, their fp32 gradients), which are empty if not asked for."""

    def fake(first: Tensor, second: Tensor, *args: Any) -> tuple[Tensor, ...]:
        shapes = (first.shape, second.shape) if args[-2] else ((0,), (0,))
        return tuple(first.new_empty(shape, dtype=torch.float32) for shape in ((), *shapes))

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(*output[1:])

    def backward(ctx: Any, grad: Tensor, *_: None) -> tuple[Tensor | None, ...]:
        first, second = ctx.saved_tensors
        return first * grad, second * grad, *[None] * (len(ctx.needs_input_grad) - 2)

    schema = f"{name}({arguments}, bool with_grad, str backend) -> (Tensor, Tensor, Tensor)"
    return define(schema, fake, autograd=(save, backward))


_info_nce = _define_loss(
    "info_nce", "Tensor anchors, Tensor positives, float temperature, SymInt offset"
)
_tabcontrast_loss = _define_loss(
    "tabcontrast_loss",
    "Tensor z, Tensor center_z, Tensor labels, float temperature, SymInt min_shared, SymInt n_scored",
)


def _is_wide(rows: Tensor) -> bool:
    """Triton goes through such rows a few columns at a time, and their logits are smaller than they."""
    return rows.shape[1] > max(MOST_TRITON_WIDTH, rows.shape[0])


def _wants_grad(first: Tensor, second: Tensor) -> bool:
    return torch.is_grad_enabled() and (first.requires_grad or second.requires_grad)


def info_nce(
    anchors: Tensor,
    positives: Tensor,
    *,
    temperature: float = 0.7,
    offset: int = 0,
    backend: str = "auto",
) -> Tensor:
    """The mean InfoNCE loss on cosines, as an fp32 scalar. An empty batch gives 0.

    Row i of `anchors` [B, D] must pick row i + offset out of all of `positives` [N, D]. The offset
    lets one rank score its rows against everyone's.

    >>> info_nce(torch.eye(2), torch.eye(2), temperature=1.0)
    tensor(0.3133)
    """
    checks.tensor("anchors", anchors, "BD", checks.FLOATS)
    checks.not_empty("anchors", anchors)
    checks.tensor("positives", positives, "ND", checks.FLOATS, anchors.device)
    checks.size("positives", positives, 1, anchors.shape[1], "the width of anchors")
    spare = positives.shape[0] - anchors.shape[0]
    if spare < 0:
        raise ValueError(
            f"positives needs a row for each of the {anchors.shape[0]} anchors, "
            f"but its shape is {list(positives.shape)}"
        )
    temperature = checks.number("temperature", temperature, MIN_TEMPERATURE)
    args = anchors, positives, temperature, checks.integer("offset", offset, 0, spare)
    backend = fastest_backend(backend, anchors.device, _is_wide(positives))
    if backend == "reference":
        return reference.info_nce(*args)
    return _info_nce(*args, _wants_grad(anchors, positives), backend)[0]


def tabcontrast_loss(
    z: Tensor,
    center_z: Tensor,
    labels: Tensor,
    *,
    temperature: float = 0.7,
    min_shared: int | None = None,
    n_scored: int | None = None,
    backend: str = "auto",
) -> Tensor:
    """TabContrast's loss: the mean over rows and subsets, as an fp32 scalar.

    In subset s, the positive of row i of `z` [B, D] is `center_z[s, labels[s, i]]`. Its negatives
    are the rows that share fewer than `min_shared` labels with it, max(1, S // 2) by default. A row
    with no negatives adds 0. `center_z` is [S, C, D]; `labels` [S, B] is clamped into [0, C).

    With `n_scored`, the mean is over that many first rows, and the others serve only as negatives.
    That lets one rank score its rows against everyone's.
    """
    checks.tensor("z", z, "BD", checks.FLOATS)
    checks.not_empty("z", z)
    checks.tensor("center_z", center_z, "SCD", checks.FLOATS, z.device)
    checks.not_empty("center_z", center_z, batch_dim=None)
    checks.size("center_z", center_z, 2, z.shape[1], "the width of z")
    n_subsets = center_z.shape[0]
    checks.tensor("labels", labels, "SB", checks.INDICES, z.device)
    checks.size("labels", labels, 0, n_subsets, "the subsets of center_z")
    checks.size("labels", labels, 1, z.shape[0], "the rows of z")
    temperature = checks.number("temperature", temperature, MIN_TEMPERATURE)
    if min_shared is None:
        min_shared = max(1, n_subsets // 2)
    min_shared = checks.integer("min_shared", min_shared, 0, 2**31 - 1)
    n_rows = z.shape[0]
    n_scored = n_rows if n_scored is None else checks.integer("n_scored", n_scored, 1, n_rows)
    args = z, center_z, labels.long(), temperature, min_shared, n_scored
    backend = fastest_backend(backend, z.device, _is_wide(z))
    if backend == "reference":
        return reference.tabcontrast_loss(*args)
    return _tabcontrast_loss(*args, _wants_grad(z, center_z), backend)[0]
