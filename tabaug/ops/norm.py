"""A residual addition and the layer norm after it."""

from typing import Any

import torch
from torch import Tensor

from tabaug.backends import reference
from tabaug.ops import checks
from tabaug.ops.dispatch import define, fastest_backend

LAUNCH_BOUND_CELLS = 1 << 22  # up to here, an eager call is mostly Python, of which torch has less


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[0], inputs[2])
    ctx.backend = inputs[4]


def _backward(ctx: Any, total_grad: Tensor, normed_grad: Tensor) -> tuple[Tensor | None, ...]:
    d_x, *d_weights = _add_norm_backward(*ctx.saved_tensors, total_grad, normed_grad, ctx.backend)
    return d_x, d_x, *d_weights, None


_add_norm = define(
    "add_norm(Tensor x, Tensor update, Tensor weight, Tensor bias, str backend) -> (Tensor, Tensor)",
    fake=lambda x, *_: (x.new_empty(x.shape), x.new_empty(x.shape)),
    autograd=(_save, _backward),
)
_add_norm_backward = define(
    "add_norm_backward(Tensor total, Tensor weight, Tensor total_grad, Tensor normed_grad,"
    " str backend) -> (Tensor, Tensor, Tensor)",
    fake=lambda total, weight, *_: tuple(t.new_empty(t.shape) for t in (total, weight, weight)),
)


def add_norm(
    x: Tensor, update: Tensor, weight: Tensor, bias: Tensor, *, backend: str = "auto"
) -> tuple[Tensor, Tensor]:
    """`x + update` [N, W] and its layer norm, in their dtype. `weight` and `bias` are fp32 [W].

    >>> add_norm(torch.tensor([[1.0, 3.0]]), torch.ones(1, 2), torch.ones(2), torch.zeros(2))
    (tensor([[2., 4.]]), tensor([[-1.0000,  1.0000]]))
    """
    checks.tensor("x", x, "NW", checks.FLOATS)
    checks.not_empty("x", x)
    device, width = x.device, x.shape[1]
    checks.tensor("update", update, "NW", (x.dtype,), device)
    if update.shape != x.shape:
        raise ValueError(f"update must be {list(x.shape)} like x, not {list(update.shape)}")
    for name, value in ("weight", weight), ("bias", bias):
        checks.tensor(name, value, "W", (torch.float32,), device)
        checks.size(name, value, 0, width, "the width of x")
    backend = fastest_backend(backend, device, x.numel() <= LAUNCH_BOUND_CELLS)
    if backend == "reference":
        return reference.add_norm(x, update, weight, bias)
    return _add_norm(x, update, weight, bias, backend)
