"""Training the members: each one's rows, and its averaged weights.

There are G families and K folds. Member g * K + k is of family g, and never trains on fold k, so
that the families can be compared on the same rows.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from tabaug.methods.guided import Guided, sensitivity
from tabaug.nn.ensemble import Ensemble
from tabaug.training.batches import Batch
from tabaug.training.evaluate import in_chunks
from tabaug.training.examples import Examples
from tabaug.training.monitors import Monitor

N_GUIDINGS = 10

type Measure = Callable[[Tensor, Tensor], Tensor]
"""Outputs [V, K, G, width] and the targets [V, K, T] -> something small for each row [V, K, ...]."""


class MemberBatches:
    """Batches [B, M, ...] in which member m meets its `rows[m]`, in an order of its own.

    A member with fewer rows than another meets some of them twice in an epoch.
    """

    def __init__(self, examples: Examples, rows: Sequence[Tensor], batch_size: int) -> None:
        self.examples, self.rows, self.batch_size = examples, rows, batch_size
        self.n_rows = max(map(len, rows))

    def __len__(self) -> int:
        return -(-self.n_rows // self.batch_size)

    def epoch(self, seed: int, skip: int) -> Iterator[Batch]:
        device = self.examples.x.device
        generator = torch.Generator(device).manual_seed(seed)
        orders = [
            own[torch.randperm(len(own), generator=generator, device=device)].repeat(
                -(-self.n_rows // len(own))
            )[: self.n_rows]
            for own in self.rows
        ]
        for rows in torch.stack(orders, dim=1).tensor_split(len(self))[skip:]:
            flat = rows.flatten()  # `index_select` takes a third of the time of indexing
            yield tuple(own.index_select(0, flat).unflatten(0, rows.shape) for own in self.examples)


def for_members(x: Tensor, network: Ensemble) -> Tensor:
    """Each fold's rows [V, K, F] -> [V, M, F], for the members that hold them out."""
    return x.repeat(1, network.backbone.n_members // x.shape[1], 1)


def by_fold(outputs: Tensor, n_folds: int) -> Tensor:
    """[V, M, width] -> [V, K, G, width]."""
    return outputs.unflatten(1, (-1, n_folds)).transpose(1, 2)


def over_folds(network: Ensemble, held: Examples, measure: Measure) -> Tensor:
    """`measure` of the rows `held` [V, K, ...], by the members that hold them out.

    With many classes, the outputs for all rows at once would not fit in memory.
    """
    x, y, _ = held

    def measured(rows: Tensor) -> Tensor:
        outputs = network.members(for_members(x[rows], network))
        return measure(by_fold(outputs, x.shape[1]), y[rows])

    return in_chunks(measured, torch.arange(len(x), device=x.device), network.row_size, x.device)


class BestAverages(Monitor):
    """Averages the weights as they train, and keeps each member's best average.

    The judge is the squared error, or Brier score. Log loss would stop training once a few rows are
    confidently wrong, while accuracy still rises. Now and then the averages also tell the objective
    which columns matter.

    Args:
        held: the rows [V, K, ...] that the members hold out.
        x: the rows on which to measure the columns.
    """

    def __init__(
        self, objective: Guided, held: Examples, x: Tensor, n_epochs: int, patience: int
    ) -> None:
        super().__init__()
        network, self.importance = objective.network, objective.importance.detach()
        self.weights = [weight.detach() for weight in network.parameters()]
        self.average = copy.deepcopy(network).requires_grad_(False).eval()
        self.averages: dict[Tensor, Tensor] = dict(
            zip(network.parameters(), self.average.parameters(), strict=True)
        )
        self.best = copy.deepcopy(self.average)
        self.held, self.x, self.patience, self.wholes = held, x, patience, objective.augment
        self.guide_every = math.ceil(n_epochs / N_GUIDINGS)
        self.best_losses = nn.Buffer(torch.full_like(network.shares, math.inf))
        self.epochs, self.waited = nn.Buffer(torch.tensor(0)), nn.Buffer(torch.tensor(0))

    def averages_of(self, weights: list[Tensor]) -> list[Tensor]:
        return [self.averages[weight] for weight in weights]

    def after_epoch(self) -> tuple[dict[str, float], bool]:
        targets, weight = self.average.targets, self.held.weight

        def squared_errors(outputs: Tensor, y: Tensor) -> Tensor:
            return targets.residuals(outputs, y[:, :, None]).square().sum(-1) / len(targets)

        errors = over_folds(self.average, self.held, squared_errors)
        own = (errors * weight[..., None]).sum(0).T / weight.sum(0).mean()  # [G, K]
        # A member keeps its weights when the others of its family do best. Were its own fold to
        # choose, that fold would flatter it afterwards: on random labels, with an accuracy of 0.6.
        losses = (own.sum(1, keepdim=True) - own).flatten()
        improved = (losses < self.best_losses).nonzero()[:, 0]
        self.best_losses[improved] = losses[improved]
        for best, average in zip(self.best.parameters(), self.average.parameters(), strict=True):
            best[improved] = average[improved]
        self.waited.fill_(0 if len(improved) else self.waited + 1)
        if self.epochs.add_(1) % self.guide_every == 0:
            rows = torch.randint(len(self.x), (128,), device=self.x.device)
            self.importance.copy_(sensitivity(self.average, self.x[rows], self.wholes))
        return {"validation_loss": own.mean().item()}, bool(self.waited >= self.patience)

    def finish(self) -> None:
        for weight, best in zip(self.weights, self.best.parameters(), strict=True):
            weight.copy_(best)
