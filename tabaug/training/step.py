"""One optimiser step. On a GPU the whole of it is replayed as a CUDA graph."""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from tabaug import distributed
from tabaug.ops.dispatch import load, resolve_backend
from tabaug.training.batches import Batch
from tabaug.training.whitening import Whitening

WARM_UP_STEPS = 1


class AdamW(nn.Module):
    """A fused AdamW kernel, called directly, which also keeps any running `averages` of the weights.

    `torch.optim` imports the compiler, which takes seconds, and its bookkeeping is a tenth of a small
    model's step. As a module, this also has its state where a checkpoint looks for it.

    Args:
        averaged_share: of the steps so far, the last that an average covers.
        whitened: those of `weights` whose gradients go through a `Whitening` first.
    """

    def __init__(
        self,
        weights: list[Tensor],
        betas: tuple[float, float],
        weight_decay: float,
        backend: str = "auto",
        averages: Sequence[Tensor] = (),
        averaged_share: float = 0.0,
        whitened: Set[Tensor] = frozenset(),
    ) -> None:
        super().__init__()
        self.weights, device = weights, weights[0].device
        self.options = *map(float, (*betas, weight_decay)), [*averages], float(averaged_share)
        self.update = load(resolve_backend(backend, device)).adamw
        self.steps = nn.Buffer(torch.zeros((), device=device))
        self.rate = nn.Buffer(torch.zeros((), device=device))  # a tensor, so that a graph reads it
        self.moments = nn.Buffer(torch.zeros(2, sum(map(Tensor.numel, weights)), device=device))
        self.whitenings: Any = nn.ModuleDict(
            {str(i): Whitening(weight) for i, weight in enumerate(weights) if weight in whitened}
        )

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        for place, whiten in self.whitenings.items():
            gradients[int(place)] = whiten(gradients[int(place)])
        steps = self.steps.add_(1)
        self.update(self.weights, gradients, self.moments, self.rate, steps, *self.options)

    def between_steps(self, n_steps: int) -> None:
        """The work that only some steps have, which a CUDA graph cannot hold."""
        for whitening in self.whitenings.values():
            whitening.learn(n_steps)


def gradients_of(loss: Tensor, weights: list[Tensor]) -> list[Tensor]:
    """Averaged over the ranks in one exchange, which a CUDA graph can hold as it does any kernel."""
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    if not distributed.is_joined:
        return [gradient.contiguous() for gradient in gradients]
    joined = distributed.mean(torch.cat([gradient.flatten() for gradient in gradients]))
    parts = joined.split([weight.numel() for weight in weights])
    return [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]


def train_step(objective: nn.Module, optimizer: AdamW, bf16: bool, batch: Batch) -> Tensor:
    """Updates the weights, and returns the loss on the device."""
    weights = optimizer.weights
    # Any thread may clear the cache of casts, and a weight that is cast twice rounds its gradient
    # otherwise than one that is cast once.
    with torch.autocast(weights[0].device.type, torch.bfloat16, bf16, cache_enabled=False):
        loss = objective(*batch)
    if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
        found = f"the shape {list(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise ValueError(f"a method must return one loss with a gradient, and gave {found}")
    optimizer.step(gradients_of(loss, weights))
    return loss.detach()


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all fits, since cuBLAS keeps tens of megabytes for each stream that it has met."""
    return torch.cuda.Stream(device)


class Replayed:
    """Runs a step as a CUDA graph per batch shape, once that shape has had an ordinary step.

    That is a real training step. It also compiles the kernels, which a capture could not do.
    The next call may overwrite the returned loss.
    """

    def __init__(self, step: Callable[[Batch], Tensor], device: torch.device) -> None:
        self.step, self.stream = step, _capture_stream(device)
        self.seen: Counter[torch.Size] = Counter()
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Batch, Tensor]] = {}
        self.pool = torch.cuda.graph_pool_handle()  # no graph's output outlives its replay

    def __call__(self, batch: Batch) -> Tensor:
        shape = batch[0].shape
        self.seen[shape] += 1
        if self.seen[shape] <= WARM_UP_STEPS:
            # Copies are aligned as the graph's inputs will be, and kernels are compiled by alignment.
            return self._warm_up(tuple(tensor.clone() for tensor in batch))
        if shape not in self.graphs:
            graph, inputs = torch.cuda.CUDAGraph(), tuple(tensor.clone() for tensor in batch)
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                loss = self.step(inputs)
            self.graphs[shape] = graph, inputs, loss
        graph, inputs, loss = self.graphs[shape]
        for static, tensor in zip(inputs, batch, strict=True):
            static.copy_(tensor)
        graph.replay()
        return loss

    def _warm_up(self, batch: Batch) -> Tensor:
        """On the capture's stream, so that libraries set up their workspaces for it."""
        main = torch.cuda.current_stream()
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream):
            loss = self.step(batch)
        main.wait_stream(self.stream)
        return loss
